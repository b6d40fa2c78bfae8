"""The one way that every message takes, whichever socket it came by: scan, look up, verify, decide, hold, edit, record.

The slow steps run on threads of their own and share the message's one time limit, so that no caller can hang.
"""

import logging
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from milterd.bayes.explain import explanation
from milterd.bayes.scale import MAX_POINTS
from milterd.config import Config
from milterd.corrections.correction import CORRECTION_OUTBOX, Correction, Way, read_marks
from milterd.dangers.checks import Checks, Inquiry
from milterd.decisions.records import Outcome, Record, new_reference
from milterd.errors import MilterdError
from milterd.filtering import delivery
from milterd.filtering.counters import Counters
from milterd.filtering.edits import TICKET_HEADER, Edits, edits_for, has_spam_flag, other_filter_says_spam, our_headers
from milterd.filtering.model_source import ModelSource
from milterd.filtering.policy import Decision, Obstacles, Policy, Scan, readers_of, same_for_all
from milterd.filtering.recorder import Recorder
from milterd.mail.authors import author_of
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header, bare, first_values
from milterd.mail.message import Message, read_outline
from milterd.mail.outline import Outline, Split
from milterd.outgoing.guard import is_spam, refusal, sure_level
from milterd.quarantine.spool import MAX_EVIDENCE, HeldEnvelope, hold
from milterd.samples.reports import SPAM_TRAP, Reporter, Sample
from milterd.senders import sent
from milterd.senders.lookup import find_sender, find_standing
from milterd.senders.published import Published
from milterd.senders.standing import STRANGER, Sender, Standing
from milterd.storage.layout import Store
from milterd.system.threads import ThreadPool, TimeLimit
from milterd.text import printable

log = logging.getLogger(__name__)

MAX_RECORDED_RECIPIENTS = 1000
_DISK_THREADS = 4
_PDF_SHARE = 0.3  # A message waits this much of its time for its PDFs, and is then scored without them.
_HOST = socket.gethostname()

Examined = tuple[Scan, Standing, Inquiry | None]


class Received(Protocol):
    """A message as one of the sockets has collected it."""

    time_limit: TimeLimit
    obstacles: Obstacles
    headers: list[Header]

    def split(self) -> Split:
        """It may be called only once."""

    def body(self) -> Iterable[bytes]:
        """Give the bytes that follow the headers, or raise MilterdError if they were not all kept."""

    def for_holding(self, held_for: Sequence[str]) -> tuple[Iterator[bytes], int]:
        """Give the bytes as received and their size, or raise MilterdError if these copies cannot be withheld."""


class Result(Struct, frozen=True):
    reference: str
    scan: Scan
    decision: Decision
    edits: Edits
    """The changes to the copy that is delivered."""


class Pipeline:
    """What all the messages in a worker share."""

    def __init__(self, config: Config, counters: Counters) -> None:
        self.store = Store(config.store)
        self.counters = counters
        self.models = ModelSource(self.store, counters)
        self.models.follow()
        self.scanning = ThreadPool("scan")
        self.pdfs = ThreadPool("pdf")
        self.disk = ThreadPool("disk", _DISK_THREADS)
        self.recorder = Recorder(self.store, counters)
        self.in_flight: set[object] = set()
        """The messages and requests under way, which a stopping worker waits for."""
        self.published = Published(self.store)
        """Only the scan thread may use it."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config, self.policy, self.checks = config, Policy(config.policy), Checks(config, self.store)

    def needs_bytes(self, envelope: Envelope, headers: Sequence[Header]) -> bool:
        """Tell whether a large message's bytes must be kept once they are split, to be held or verified."""
        return not self.policy.reason_to_skip(envelope) and (
            self.config.policy.holds_mail
            or sent.is_from_mail_system(envelope)
            or "dkim-signature" in first_values(headers)
        )

    def filter(self, envelope: Envelope, message: Received) -> Result:
        """Decide about a message. If the decision is to hold it for anyone, it is on the disk when this returns."""
        return _Passage(self, envelope, message).run()

    def learn(self, message: Received, spam: bool | None, reporter: Reporter, way: Way) -> None:
        """Return once the correction is on the disk. Raises MilterdError or OSError if it is not."""
        limit = message.time_limit
        sample = self.disk.call(limit, lambda: Sample.of(message.split().with_pdfs()))  # Its PDFs must delay no scan.
        marks = read_marks(self.config, message.headers, None if spam is None else message.body, limit)
        correction = Correction(sample=sample, spam=spam, reporter=reporter, way=way, marks=marks)
        self.disk.call(limit, CORRECTION_OUTBOX.put, self.store, correction)

    def answer(self, question: bytes, login: str, limit: TimeLimit) -> delivery.Answer:
        """Decide for the mailbox into which Dovecot is delivering. Raises MilterdError or TimeoutError."""
        answer = self.scanning.call(limit, delivery.answer, self.policy, self.published, question, login)
        self.recorder.add(Record.bare(answer.reference, answer.delivery))
        if answer.rule:
            self.recorder.add(answer.rule)
        verdict = "spam" if answer.outcome.is_spam else "not spam"
        log.info("ref=%s is %s for %s", answer.reference, verdict, printable(login))
        return answer


class _Passage:
    """One message on its way, with what has been found out so far."""

    def __init__(self, pipeline: Pipeline, envelope: Envelope, message: Received) -> None:
        self.pipeline, self.config, self.policy = pipeline, pipeline.config, pipeline.policy
        self.settings, self.generation = self.policy.config, pipeline.models.generation
        self.is_untrained = bool(self.generation and self.generation.manifest.tags_only)
        self.envelope, self.message, self.headers, self.limit = envelope, message, message.headers, message.time_limit
        self.reference, self.fields = new_reference(), first_values(self.headers)
        self.is_own = bool(self.policy.reason_to_skip(envelope))
        hears_other = (self.settings.previous_filter or self.settings.shadow) and not self.is_own
        self.other_says_spam = other_filter_says_spam(self.headers) if hears_other else None
        # In shadow mode the other filter is what we are compared with, so its verdict must not become ours.
        self.is_flagged = bool(self.other_says_spam) and not self.settings.shadow
        self.outline = Outline(self.headers, [], [])  # It has no parts until the message has been split.
        self.content: Message | None = None
        self.scan, self.standing = Scan(), STRANGER

    def run(self) -> Result:
        started, settings = time.monotonic(), self.settings
        self.scan, self.standing, inquiry = self._examine_in_time()
        decision = self._let_out() if self.is_own else self._let_in(inquiry)
        # Until the site has a model of its own, its other filter must go on working, even if our scan fails.
        keeps_others = self.is_untrained and not settings.previous_filter
        ours = our_headers(settings, decision.overall, self.scan, self.reference, decision.shown_reasons)
        if decision.is_personal:
            ours |= self._ticket_header(decision, keeps_others)
        edits = edits_for(settings, ours, self.outline, keeps_others)
        self._record(decision, time.monotonic() - started)
        return Result(self.reference, self.scan, decision, edits)

    def _warn(self, what: str, error: Exception) -> None:
        log.warning("%s: %s: %s", printable(self.envelope.queue_id), what, printable(error))

    def _examine_in_time(self) -> Examined:
        """A fault of ours is given in the scan, and never raised."""
        try:
            found = self.pipeline.scanning.call(self.limit, self._split_and_examine)
            if not isinstance(found, Split):
                return found
            self._read_pdfs(found)
            return self.pipeline.scanning.call(self.limit, lambda: self._examine(self._scan()))
        except Exception as error:  # Without its sender's standing, a message that is allowed could be taken for spam.
            return _failed("looking up the sender", error), Standing(Sender(previous_filter=self.is_flagged)), None

    def _split_and_examine(self) -> Examined | Split:
        """One visit to the scan thread serves most mail. A message with PDFs comes back split, to have them read."""
        try:
            split = self.message.split()
        except Exception as error:
            return self._examine(_failed("the scan", error))
        self.outline = split.outline
        return split if split.pdfs else self._examine(self._scan())

    def _read_pdfs(self, split: Split) -> None:
        """They have a thread of their own, so that a flood of slow ones keeps no other mail waiting."""
        share = TimeLimit(seconds := _PDF_SHARE * self.limit.seconds)
        try:
            self.pipeline.pdfs.call(share, split.with_pdfs)
        except Exception as error:
            self._warn("its PDFs were not read", error)
        self.limit.seconds -= seconds - share.seconds

    def _scan(self) -> Scan:
        generation = self.generation
        try:
            self.content = read_outline(self.outline)
            if self.content.gtube:
                return Scan(MAX_POINTS, 1.0, generation.manifest.id if generation else "none", gtube=True)
            if generation is None:
                return Scan(fault="no model can be read")
            verdict = generation.model.judge(self.content)
        except Exception as error:
            return _failed("the scan", error)
        return Scan(verdict.score, verdict.probability, generation.manifest.id, generation.model.scale.can_enforce)

    def _examine(self, scan: Scan) -> Examined:
        """Rules and dangers count even if the scan has failed."""
        if self.is_own:
            return scan, STRANGER, None
        standing = self._standing(scan)
        return scan, standing, self._inquiry(scan, standing)

    def _standing(self, scan: Scan) -> Standing:
        envelope, published, checks = self.envelope, self.pipeline.published, self.pipeline.checks
        published.refresh()
        dangers = checks.on_sight(envelope, self.outline, self.headers)
        # A blocklist may yet name a trusted sender, whose mail must then not be held.
        may_be_spam = (scan.score or 0) >= self.policy.lowest_tag or self.is_flagged or checks.has_blocklists
        may_be_spam |= bool(dangers)
        sender = find_sender(published, envelope, self.headers, self.settings.relays, may_be_spam)
        if not (may_be_spam or sender.names or sender.envelope_names or sent.is_from_mail_system(envelope)):
            return Standing(sender)  # Trust would change nothing.
        sender, answers = replace(sender, dangers=dangers, previous_filter=self.is_flagged), {}
        if self.settings.trust_replies and published.knows_sent:
            body = self.message.body
            found = sent.answers(published.was_sent, published.secret, envelope, self.fields, sender.author, body)
            answers = {envelope.address_of(recipient): kind for recipient, kind in found.items()}
        return find_standing(published, sender, readers_of(envelope).values(), answers, self.settings.trust_replies)

    def _inquiry(self, scan: Scan, standing: Standing) -> Inquiry | None:
        """Prepare the questions for DNS, if there are any. The scan thread never waits for an answer."""
        checks, needs_proof = self.pipeline.checks, self.policy.needs_proof(scan, self.envelope, standing)
        if not (needs_proof or checks.needs_dns):
            return None
        inquiry = Inquiry(checks, self.envelope, self.headers, self.message.body, needs_proof)
        facts = self.content.facts if self.content else ()
        inquiry.seek_dangers(fact.removeprefix("link:") for fact in facts if fact.startswith("link:"))
        return inquiry

    def _let_out(self) -> Decision:
        """The site's own mail is never changed, but a login that sends spam is stopped. A fault stops nobody."""
        pipeline, envelope, fields, score = self.pipeline, self.envelope, self.fields, self.scan.score
        sure = sure_level(self.is_untrained, self.scan.can_enforce)
        try:
            why = pipeline.disk.call(self.limit, refusal, pipeline.store, self.config, envelope, fields, score, sure)
            if why:
                return same_for_all(envelope, Outcome("defer", why, score))
        except Exception as error:
            self._warn("not counted as outgoing mail", error)
        if self.settings.trust_replies and (mail := sent.what_to_remember(envelope, fields, author_of(self.headers))):
            pipeline.recorder.add(mail._replace(is_personal=False) if is_spam(score) else mail)
        return self.policy.decide(self.scan, envelope)

    def _let_in(self, inquiry: Inquiry | None) -> Decision:
        if inquiry:
            self._hear(inquiry)
        decision = self._decide(self.message.obstacles)
        if decision.held_for:
            try:
                self._hold(decision)
            except (MilterdError, OSError) as error:
                self.pipeline.counters.count("hold_failures")
                fault = f"could not hold it: {getattr(error, 'strerror', None) or error}"
                decision = self._decide(self.message.obstacles._replace(hold=fault))
        if self.policy.is_trapped(self.envelope) and not (self.scan.fault or self.scan.gtube):
            try:
                self.pipeline.disk.call(self.limit, self._learn_from_trap)
            except (MilterdError, OSError) as error:
                self._warn("reached a spam trap, but was not learned", error)
        return decision

    def _learn_from_trap(self) -> None:
        correction = Correction(sample=Sample.of(self.outline), spam=True, reporter=SPAM_TRAP)
        CORRECTION_OUTBOX.put(self.pipeline.store, correction)

    def _decide(self, obstacles: Obstacles) -> Decision:
        return self.policy.decide(self.scan, self.envelope, obstacles, self.standing, self._delivery_asks)

    def _delivery_asks(self) -> bool:
        return self._can_be_asked() and self.pipeline.store.dovecot.exists()

    def _can_be_asked(self) -> bool:
        """Dovecot needs this host's spamd socket, or another host's."""
        return bool(self.config.spamd.socket or self.config.database)

    def _hear(self, inquiry: Inquiry) -> None:
        found = inquiry.findings(self.limit)
        if found.proof or found.dangers:
            self.standing = self.standing.given(found.proof, found.dangers)

    def _hold(self, decision: Decision) -> None:
        """Put the message on the disk, or raise MilterdError or OSError."""
        pipeline, envelope, held_for = self.pipeline, self.envelope, decision.held_for
        if not self.standing.sender.proof:  # Whoever reviews it is told who really sent it.
            self._hear(Inquiry(pipeline.checks, envelope, self.headers, self.message.body, needs_proof=True))
        evidence, notes = self._evidence()
        held = HeldEnvelope(
            id=self.reference,
            host=_HOST,
            queue_id=envelope.queue_id,
            client_address=envelope.client_address,
            client_name=envelope.client_name,
            helo=envelope.helo,
            sender=envelope.sender,
            sender_options=envelope.sender_options,
            recipients={to: envelope.recipients[to] for to in held_for},
            delivered_to=[to for to, outcome in decision.recipients.items() if outcome.action != "hold"],
            mailers={to: envelope.mailers[to] for to in held_for if to in envelope.mailers},
            resolved={to: address for to in envelope.recipients if (address := envelope.address_of(to)) != to},
            score=min(decision.recipients[to].score or 0.0 for to in held_for),
            model=self.scan.model,
            outcomes={to: decision.recipients[to] for to in held_for},
            proof=self.standing.sender.proof,
            evidence=evidence,
            notes=notes,
        )
        limits = self.config.quarantine
        pipeline.disk.call(self.limit, lambda: hold(pipeline.store, limits, held, *self.message.for_holding(held_for)))

    def _evidence(self) -> tuple[list[tuple[str, str, float]], list[str]]:
        try:
            if self.generation and self.content:
                found = self.pipeline.scanning.call(self.limit, explanation, self.generation.model, self.content)
                return [*found.evidence[:MAX_EVIDENCE]], found.notes
        except Exception as error:
            self._warn("its score was not explained", error)
        return [], []

    def _ticket_header(self, decision: Decision, keeps_others: bool) -> dict[str, str]:
        if self.envelope.from_headers or self.settings.shadow or not self._can_be_asked():
            return {}
        delivered = [to for to, outcome in decision.recipients.items() if outcome.action != "hold"]
        ticket = delivery.Ticket(
            reference=self.reference,
            scan=self.scan,
            sender=self.standing.sender,
            answers=dict(self.standing.answers),
            addresses=list(dict.fromkeys(map(self.envelope.address_of, delivered))),
            is_flag_ours=decision.overall.is_spam and not (keeps_others and has_spam_flag(self.headers)),
        )
        try:
            secret = self.pipeline.published.secret
            return {TICKET_HEADER: self.pipeline.scanning.call(self.limit, delivery.seal, ticket, secret)}
        except (MilterdError, TimeoutError) as error:
            self._warn("its headers will decide for all", error)
            return {}

    def _record(self, decision: Decision, seconds: float) -> None:
        envelope, fields, sender, is_shadow = self.envelope, self.fields, self.standing.sender, self.settings.shadow
        overall, outcomes = decision.overall, list(decision.recipients.values())
        other_says_spam = None if overall.score is None else self.other_says_spam
        unlisted = outcomes[MAX_RECORDED_RECIPIENTS:]
        record = Record(
            reference=self.reference,
            host=_HOST,
            queue_id=envelope.queue_id,
            client=envelope.client_address,
            sender=envelope.sender,
            recipients=list(map(envelope.address_of, islice(envelope.recipients, MAX_RECORDED_RECIPIENTS))),
            author=bare(fields.get("from", b"")),
            message_id=bare(fields.get("message-id", b"")),
            action=overall.action,
            reason=overall.reason,
            score=overall.score,
            model=self.scan.model,
            seconds=seconds,
            other_filter=other_says_spam if is_shadow else None,
            outcomes=outcomes[:MAX_RECORDED_RECIPIENTS] if outcomes.count(overall) < len(outcomes) else [],
            adjustments=overall.adjustments,
            tag_at=overall.tag_at,
            login=envelope.login,
            previous_filter=None if is_shadow else other_says_spam,
            unlisted=dict(Counter(outcome.action for outcome in unlisted)) if unlisted else {},
            proof=sender.proof,
            origin=sender.clients[-1] if len(sender.clients) > 1 else "",
            reply_to=bare(fields["reply-to"]) if "reply-to" in fields else "",
        )
        self.pipeline.recorder.add(record)
        for rule in decision.matched_rules:
            self.pipeline.recorder.add(rule)


def _failed(step: str, error: Exception) -> Scan:
    if isinstance(error, TimeoutError):
        return Scan(fault="the scan passed its deadline")
    if isinstance(error, MilterdError):
        return Scan(fault=error.cause)
    log.error("%s failed", step, exc_info=error)
    return Scan(fault=f"{step} failed with {type(error).__name__}")
