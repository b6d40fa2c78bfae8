"""The one way that every message takes, whichever socket it came by: scan, look up, verify, decide, hold, edit, record.

The slow steps run on threads of their own and share the message's one time limit, so that no caller can hang.
"""

import logging
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import msgspec

from milterd.bayes.explain import explanation
from milterd.bayes.model import Model
from milterd.bayes.scale import MAX_POINTS
from milterd.config import Config
from milterd.corrections.correction import CORRECTION_OUTBOX, Correction, Marks, Way, read_marks
from milterd.dangers.checks import Checks
from milterd.decisions.records import Outcome, Record, new_reference
from milterd.errors import MilterdError
from milterd.filtering import delivery
from milterd.filtering.counters import Counters
from milterd.filtering.edits import Edits, edits_for, other_filter_says_spam
from milterd.filtering.model_source import ModelSource
from milterd.filtering.policy import Decision, Obstacles, Policy, Scan, readers_of
from milterd.filtering.recorder import Recorder
from milterd.mail.authors import author_of
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header, bare, first_values
from milterd.mail.message import Message, read_outline
from milterd.mail.outline import Outline
from milterd.outgoing.guard import is_spam, refusal
from milterd.quarantine.spool import MAX_EVIDENCE, HeldEnvelope, hold
from milterd.samples.reports import SPAM_TRAP, Reporter, Sample
from milterd.senders import sent
from milterd.senders.activity import Match
from milterd.senders.lookup import find_sender, find_standing
from milterd.senders.published import Published
from milterd.senders.relayed import origin
from milterd.senders.rule import Rule
from milterd.senders.standing import STRANGER, Reader, Standing
from milterd.storage.layout import Store
from milterd.system.threads import ThreadPool, TimeLimit
from milterd.text import printable

log = logging.getLogger(__name__)

MAX_RECORDED_RECIPIENTS = 1000
_DISK_THREADS = 4


class Received(Protocol):
    """A message as one of the sockets has collected it."""

    time_limit: TimeLimit

    @property
    def obstacles(self) -> Obstacles: ...

    @property
    def headers(self) -> Sequence[Header]: ...

    def outline(self) -> Outline: ...

    def body(self) -> Iterable[bytes]:
        """Give the bytes that follow the headers, or raise MilterdError if they were not all kept."""

    def for_holding(self, held_for: Sequence[str]) -> tuple[Iterator[bytes], int]:
        """Give the bytes as received and their size, or raise MilterdError if these copies cannot be withheld."""


class Result(NamedTuple):
    reference: str
    scan: Scan
    decision: Decision
    edits: Edits
    """The changes to the copy that is delivered."""


class _Passage(msgspec.Struct, gc=False):
    """One message on its way, with what has been found out so far."""

    envelope: Envelope
    message: Received
    fields: sent.Fields
    readers: Sequence[Reader]
    is_own: bool
    reference: str
    scan: Scan = Scan()
    standing: Standing = STRANGER
    content: Message | None = None
    model: Model | None = None


class Pipeline:
    def __init__(self, config: Config, counters: Counters) -> None:
        self.store = Store(config.store)
        self.counters = counters
        self.models = ModelSource(self.store, counters)
        self.models.follow()
        self.scanning = ThreadPool("scan")
        self.disk = ThreadPool("disk", _DISK_THREADS)
        self.recorder = Recorder(self.store, counters)
        self.in_flight: set[object] = set()
        """The messages and requests under way, which a stopping worker waits for."""
        self._published = Published(self.store)
        """Only the scan thread may use it."""
        self._host = socket.gethostname()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config, self._policy, self._checks = config, Policy(config.policy), Checks(config, self.store)

    def needs_bytes(self, envelope: Envelope, headers: Sequence[Header]) -> bool:
        """Tell whether a large message's bytes must be kept once they are split, to be held or verified."""
        return not self._policy.reason_to_skip(envelope) and (
            self.config.policy.holds_mail
            or sent.is_from_mail_system(envelope)
            or "dkim-signature" in first_values(headers)
        )

    def filter(self, envelope: Envelope, message: Received) -> Result:
        """Decide about a message. If the decision is to hold it for anyone, it is on the disk when this returns."""
        started, policy, readers = time.monotonic(), self._policy, list(readers_of(envelope).values())
        is_own = bool(policy.reason_to_skip(envelope))
        passage = _Passage(envelope, message, first_values(message.headers), readers, is_own, new_reference())
        self._examine_in_time(passage)
        decision = self._let_out(passage) if is_own else self._let_in(passage)
        scan, reasons = passage.scan, decision.shown_reasons
        ticket = self._ticket(passage, decision) if decision.is_personal else ""
        edits = edits_for(policy.config, decision.overall, scan, passage.reference, message.headers, reasons, ticket)
        self._record(passage, decision, time.monotonic() - started)
        return Result(passage.reference, scan, decision, edits)

    def learn(self, message: Received, spam: bool | None, reporter: Reporter, way: Way = Way.LABEL) -> None:
        """Return once the correction is on the disk. Raises MilterdError or OSError if it is not."""
        limit, marks = message.time_limit, Marks()
        sample = self.scanning.call(limit, lambda: Sample.of(message.outline()))
        if way != Way.LABEL:
            marks = read_marks(self.config, message.headers, None if spam is None else message.body, limit)
        correction = Correction(sample=sample, spam=spam, reporter=reporter, way=way, marks=marks)
        self.disk.call(limit, CORRECTION_OUTBOX.put, self.store, correction)

    def answer(self, question: bytes, login: str, limit: TimeLimit) -> tuple[Outcome, Edits]:
        """Decide for the mailbox into which Dovecot is delivering. Raises MilterdError or TimeoutError."""
        reference, outcome, rule, edits = self.scanning.call(
            limit, delivery.answer, self._policy, self._published, question, login
        )
        self._note_matches([rule] if rule else [])
        log.info("ref=%s is %s for %s", reference, "spam" if outcome.is_spam else "not spam", printable(login))
        return outcome, edits

    def _examine_in_time(self, passage: _Passage) -> None:
        """A fault of ours is given in the scan, and never raised."""
        try:
            passage.scan, passage.standing = self.scanning.call(passage.message.time_limit, self._examine, passage)
        except TimeoutError:
            passage.scan = Scan(fault="the scan passed its deadline")
        except Exception as error:  # Without its sender's standing, a message that is allowed could be taken for spam.
            log.exception("looking up a sender failed")
            passage.scan = Scan(fault=f"looking up the sender failed with {type(error).__name__}")
        if passage.standing is STRANGER and self._is_flagged(passage):
            passage.standing = Standing(STRANGER.sender._replace(previous_filter=True))

    def _is_flagged(self, passage: _Passage) -> bool:
        """In shadow mode the other filter is what we are compared with, so its verdict must not become ours."""
        config = self.config.policy
        heeds_other = config.previous_filter and not (config.shadow or passage.is_own)
        return heeds_other and other_filter_says_spam(passage.message.headers)

    def _examine(self, passage: _Passage) -> tuple[Scan, Standing]:
        envelope, headers, config = passage.envelope, passage.message.headers, self.config.policy
        outline, scan = None, Scan()
        try:
            outline = passage.message.outline()
            scan = self._scan(passage, outline)
        except TimeoutError:  # It came while a large message was being split.
            scan = Scan(fault="the scan passed its deadline")
        except MilterdError as error:
            scan = Scan(fault=error.cause)
        except Exception as error:
            log.exception("a scan failed")
            scan = Scan(fault=f"the scan failed with {type(error).__name__}")
        if passage.is_own:
            return scan, STRANGER
        published, answers = self._published, {}
        published.refresh()
        clients = envelope.client_address, origin(envelope, headers, config.relays).address
        dangers = self._checks.on_sight(envelope, outline, headers) if outline else ()
        is_flagged = self._is_flagged(passage)
        may_be_spam = (scan.score or 0) >= 1 or is_flagged or bool(dangers)  # No level can be set below one point.
        sender = find_sender(published, envelope, headers, tuple(dict.fromkeys(clients)), may_be_spam)
        if is_flagged or dangers:
            sender = sender._replace(dangers=dangers, previous_filter=is_flagged)
        if not (may_be_spam or sender.names or sender.envelope_names or sent.is_from_mail_system(envelope)):
            return scan, Standing(sender)
        if config.trust_replies and published.knows_sent:
            found = sent.answers(
                published.was_sent, published.secret, envelope, passage.fields, sender.author, passage.message.body
            )
            answers = {envelope.address_of(recipient): kind for recipient, kind in found.items()}
        return scan, find_standing(published, sender, passage.readers, answers, config.trust_replies)

    def _scan(self, passage: _Passage, outline: Outline) -> Scan:
        passage.content, generation = read_outline(outline), self.models.generation
        if passage.content.gtube:
            return Scan(MAX_POINTS, 1.0, generation.manifest.id if generation else "none", gtube=True)
        if generation is None:
            return Scan(fault=self.models.fault)
        passage.model, manifest = generation.model, generation.manifest
        verdict = passage.model.judge(passage.content)
        can_enforce = passage.model.scale.can_enforce
        return Scan(verdict.score, verdict.probability, manifest.id, can_enforce, tags_only=manifest.tags_only)

    def _let_out(self, passage: _Passage) -> Decision:
        """The site's own mail is never changed, but a login that sends spam is stopped. A fault stops nobody."""
        envelope, message, score = passage.envelope, passage.message, passage.scan.score
        try:
            why = self.disk.call(message.time_limit, refusal, self.store, self.config, envelope, passage.fields, score)
        except Exception as error:
            why = ""
            log.warning("%s: not counted as outgoing mail: %s", printable(envelope.queue_id), printable(error))
        if why:
            deferred = Outcome("defer", why, score)
            return Decision(deferred, dict.fromkeys(envelope.recipients, deferred))
        if self.config.policy.trust_replies and (
            mail := sent.what_to_remember(envelope, passage.fields, author_of(message.headers))
        ):
            self.recorder.add(mail._replace(is_personal=False) if is_spam(score) else mail)
        return self._policy.decide(passage.scan, envelope)

    def _let_in(self, passage: _Passage) -> Decision:
        policy, envelope, message, scan = self._policy, passage.envelope, passage.message, passage.scan

        def decide(obstacles: Obstacles) -> Decision:
            return policy.decide(scan, envelope, obstacles, passage.standing, self.store.dovecot.exists)

        self._verify(passage, policy.needs_proof(scan, passage.readers, passage.standing), dangers=True)
        decision = decide(message.obstacles)
        if decision.held_for and not passage.standing.sender.proof:  # Whoever reviews it is told who really sent it.
            self._verify(passage, proof=True, dangers=False)
        if decision.held_for and (fault := self._hold(passage, decision)):
            decision = decide(message.obstacles._replace(hold=f"could not hold it: {fault}"))
        if policy.is_trapped(envelope) and not (scan.fault or scan.gtube):
            try:
                self.learn(message, True, SPAM_TRAP)
            except (MilterdError, OSError) as error:
                queue_id = printable(envelope.queue_id)
                log.warning("%s: reached a spam trap, but was not learned: %s", queue_id, printable(error))
        return decision

    def _verify(self, passage: _Passage, proof: bool, dangers: bool) -> None:
        message, facts = passage.message, passage.content.facts if passage.content else ()
        links = (fact.removeprefix("link:") for fact in facts if fact.startswith("link:"))
        found = self._checks.ask(
            passage.envelope, message.headers, message.body, links, message.time_limit, proof=proof, dangers=dangers
        )
        if found.proof or found.dangers:
            passage.standing = passage.standing.given(*found)

    def _hold(self, passage: _Passage, decision: Decision) -> str:
        """Put the message on the disk, or say why that failed."""
        envelope, message, held_for = passage.envelope, passage.message, decision.held_for
        evidence, notes = self._evidence(passage)
        held = HeldEnvelope(
            id=passage.reference,
            host=self._host,
            queue_id=envelope.queue_id,
            client_address=envelope.client_address,
            client_name=envelope.client_name,
            sender=envelope.sender,
            sender_options=envelope.sender_options,
            recipients={recipient: envelope.recipients[recipient] for recipient in held_for},
            delivered_to=[to for to, outcome in decision.recipients.items() if outcome.action != "hold"],
            mailers={to: envelope.mailers[to] for to in held_for if to in envelope.mailers},
            resolved={to: address for to in envelope.recipients if (address := envelope.address_of(to)) != to},
            score=min(decision.recipients[recipient].score or 0.0 for recipient in held_for),
            model=passage.scan.model,
            outcomes={recipient: decision.recipients[recipient] for recipient in held_for},
            proof=passage.standing.sender.proof,
            evidence=evidence,
            notes=notes,
        )
        try:
            limits = self.config.quarantine
            self.disk.call(message.time_limit, lambda: hold(self.store, limits, held, *message.for_holding(held_for)))
        except (MilterdError, OSError) as error:
            self.counters.count("hold_failures")
            return str(getattr(error, "strerror", None) or error)
        return ""

    def _evidence(self, passage: _Passage) -> tuple[list[tuple[str, str, float]], list[str]]:
        try:
            if passage.model and passage.content:
                found = self.scanning.call(passage.message.time_limit, explanation, passage.model, passage.content)
                return [*found.evidence[:MAX_EVIDENCE]], found.notes
        except Exception as error:
            log.warning("%s: its score was not explained: %s", printable(passage.envelope.queue_id), printable(error))
        return [], []

    def _ticket(self, passage: _Passage, decision: Decision) -> str:
        """Only a Dovecot with this host's spamd socket, or with another host's, can ask."""
        if passage.envelope.from_headers or not (self.config.spamd.socket or self.config.database):
            return ""
        readers = [to for to, outcome in decision.recipients.items() if outcome.action != "hold"]
        addresses, standing = list(dict.fromkeys(map(passage.envelope.address_of, readers))), passage.standing
        ticket = delivery.Ticket(passage.reference, passage.scan, standing.sender, dict(standing.answers), addresses)
        try:
            return self.scanning.call(passage.message.time_limit, delivery.seal, ticket, self._published.secret)
        except (MilterdError, TimeoutError) as error:
            log.warning("%s: its headers will decide for all: %s", printable(passage.envelope.queue_id), error)
            return ""

    def _note_matches(self, rules: Iterable[Rule]) -> None:
        for rule in rules:
            self.recorder.add(Match(rule.sender, rule.recipient, rule.kind, time.time()))

    def _record(self, passage: _Passage, decision: Decision, seconds: float) -> None:
        envelope, fields, sender, config = passage.envelope, passage.fields, passage.standing.sender, self.config.policy
        overall, outcomes = decision.overall, list(decision.recipients.values())
        is_compared = (config.shadow or config.previous_filter) and overall.score is not None and not passage.is_own
        other_says_spam = other_filter_says_spam(passage.message.headers) if is_compared else None
        unlisted = outcomes[MAX_RECORDED_RECIPIENTS:]
        record = Record(
            reference=passage.reference,
            host=self._host,
            queue_id=envelope.queue_id,
            client=envelope.client_address,
            sender=envelope.sender,
            recipients=list(map(envelope.address_of, islice(envelope.recipients, MAX_RECORDED_RECIPIENTS))),
            author=bare(fields.get("from", b"")),
            message_id=bare(fields.get("message-id", b"")),
            action=overall.action,
            reason=overall.reason,
            score=overall.score,
            model=passage.scan.model,
            seconds=seconds,
            other_filter=other_says_spam if config.shadow else None,
            outcomes=outcomes[:MAX_RECORDED_RECIPIENTS] if outcomes.count(overall) < len(outcomes) else [],
            adjustments=overall.adjustments,
            tag_at=overall.tag_at,
            login=envelope.login,
            previous_filter=None if config.shadow else other_says_spam,
            unlisted=dict(Counter(outcome.action for outcome in unlisted)) if unlisted else {},
            proof=sender.proof,
            origin=sender.clients[-1] if len(sender.clients) > 1 else "",
            reply_to=bare(fields["reply-to"]) if "reply-to" in fields else "",
        )
        self.recorder.add(record)
        self._note_matches(decision.matched_rules)
