"""The one way that every message takes, whichever socket it came by: scan, look up, decide, hold, edit, record.

The slow steps run on threads of their own and share the message's one time limit, so that no caller can hang.
"""

import logging
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from milterd.bayes.scale import MAX_POINTS
from milterd.config import Config
from milterd.corrections.moves import MOVE_OUTBOX, read_move
from milterd.decisions.records import Record, new_reference
from milterd.errors import MilterdError
from milterd.filtering.counters import Counters
from milterd.filtering.edits import Edits, edits_for, other_filter_says_spam
from milterd.filtering.model_source import ModelSource
from milterd.filtering.policy import Decision, Obstacles, Policy, Scan
from milterd.filtering.recorder import Recorder
from milterd.mail.authors import author_of
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header, bare, first_values
from milterd.mail.message import read_outline
from milterd.mail.outline import Outline
from milterd.quarantine.spool import MEGABYTE, HeldEnvelope, hold
from milterd.samples.reports import LABEL_OUTBOX, SPAM_TRAP, Rank, Report, Reporter, Sample
from milterd.senders.activity import Match
from milterd.senders.lookup import Senders
from milterd.senders.sent import Fields, is_from_mail_system, what_to_remember
from milterd.senders.standing import STRANGER, Standing
from milterd.senders.verification import Claim, verify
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

    @property
    def size(self) -> int: ...

    def outline(self) -> Outline: ...

    def original(self) -> Iterator[bytes]:
        """Give the bytes as they were received, or raise MilterdError if they were not all kept."""

    def body(self) -> Iterable[bytes]:
        """Give those that follow the headers, or raise MilterdError likewise."""


class Result(NamedTuple):
    reference: str
    scan: Scan
    decision: Decision
    edits: Edits
    """The changes to the copy that is delivered."""


class Pipeline:
    def __init__(self, config: Config, counters: Counters, model_store: Store) -> None:
        self.store = Store(config.store)
        self.counters = counters
        self.models = ModelSource(model_store, counters)
        self.models.follow()
        self.scanning = ThreadPool("scan")
        self.disk = ThreadPool("disk", _DISK_THREADS)
        self.recorder = Recorder(self.store, counters)
        self.in_flight: set[object] = set()
        """The messages and requests under way, which a stopping worker waits for."""
        self._senders = Senders(self.store)
        self._host = socket.gethostname()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config, self._policy = config, Policy(config.policy)

    def needs_bytes(self, envelope: Envelope, headers: Sequence[Header]) -> bool:
        """Tell whether a large message's bytes must be kept once they are split. Only the scan thread may ask."""
        if self._policy.reason_to_skip(envelope):
            return False
        if self.config.policy.holds_mail or is_from_mail_system(envelope):
            return True
        fields = first_values(headers)
        if "dkim-signature" not in fields:
            return False
        standing = self._senders.standing(envelope, headers, fields, tuple, self.config.policy.trust_replies, True)
        return bool(standing.rules or standing.correspondents)

    def filter(self, envelope: Envelope, message: Received) -> Result:
        """Decide about a message. If the decision is to hold it for anyone, it is on the disk when this returns."""
        policy, started, reference = self._policy, time.monotonic(), new_reference()
        is_own_mail, fields = bool(policy.reason_to_skip(envelope)), first_values(message.headers)
        scan, standing = self._examine_in_time(envelope, message, fields, is_own_mail)
        if policy.needs_proof(scan, envelope, standing):
            standing = standing._replace(proof=self._verify(envelope, message, standing.author))
        decision = policy.decide(scan, envelope, message.obstacles, standing)
        if decision.held_for and (fault := self._hold(reference, envelope, message, scan, decision)):
            obstacles = message.obstacles._replace(hold=f"could not hold it: {fault}")
            decision = policy.decide(scan, envelope, obstacles, standing)
        if policy.is_trapped(envelope) and not (is_own_mail or scan.fault or scan.gtube):
            self._learn_trapped(envelope, message)
        if is_own_mail and policy.config.trust_replies:
            self._remember(envelope, message, fields)
        edits = edits_for(policy.config, decision.overall, scan, reference, message.headers, decision.shown_reasons)
        result = Result(reference, scan, decision, edits)
        self._record(result, envelope, message, fields, standing, time.monotonic() - started)
        return result

    def learn(self, message: Received, spam: bool | None, reporter: Reporter) -> None:
        """Return once the label, and a user's move, are on the disk. Raises MilterdError or OSError if they are not."""
        sample = self.scanning.call(message.time_limit, lambda: Sample.of(message.outline()))
        move = None
        if reporter.rank == Rank.USER:
            move = read_move(self.config, message.headers, message.body, spam, reporter, sample, message.time_limit)
        report = Report(sample, spam, reporter, personal=bool(move and move.will_allow))
        self.disk.call(message.time_limit, LABEL_OUTBOX.put, self.store, report)
        if move:
            self.disk.call(message.time_limit, MOVE_OUTBOX.put, self.store, move)

    def _examine_in_time(
        self, envelope: Envelope, message: Received, fields: Fields, is_own_mail: bool
    ) -> tuple[Scan, Standing]:
        """A fault of ours is given in the scan, and never raised."""
        config = self.config.policy
        # In shadow mode the other filter is what we are compared with, so its verdict must not become ours.
        heeds_other = config.previous_filter and not (config.shadow or is_own_mail)
        is_flagged = heeds_other and other_filter_says_spam(message.headers)

        def examine() -> tuple[Scan, Standing]:
            scan = self._scan_or_fault(message, gtube_only=is_own_mail)
            if is_own_mail:
                return scan, STRANGER
            may_be_spam = is_flagged or scan.may_be_spam
            return scan, self._senders.standing(
                envelope, message.headers, fields, message.body, config.trust_replies, may_be_spam
            )

        try:
            scan, standing = self.scanning.call(message.time_limit, examine)
        except TimeoutError:
            scan, standing = Scan(fault="the scan passed its deadline"), STRANGER
        except Exception as error:  # Without its sender's standing, a message that is allowed could be taken for spam.
            log.exception("looking up a sender failed")
            scan, standing = Scan(fault=f"looking up the sender failed with {type(error).__name__}"), STRANGER
        return scan, standing._replace(previous_filter=True) if is_flagged else standing

    def _scan_or_fault(self, message: Received, gtube_only: bool) -> Scan:
        try:
            return self._scan(message, gtube_only)
        except TimeoutError:  # It came while a large message was being split.
            return Scan(fault="the scan passed its deadline")
        except MilterdError as error:
            return Scan(fault=error.cause)
        except Exception as error:
            log.exception("a scan failed")
            return Scan(fault=f"the scan failed with {type(error).__name__}")

    def _scan(self, received: Received, gtube_only: bool) -> Scan:
        message, generation = read_outline(received.outline()), self.models.generation
        if message.gtube:
            return Scan(MAX_POINTS, 1.0, generation.manifest.id if generation else "none", gtube=True)
        if gtube_only or generation is None or not generation.manifest.ready:
            return Scan(fault=self.models.fault, samples=self.models.samples)
        verdict = generation.model.judge(message)
        return Scan(verdict.score, verdict.probability, generation.manifest.id, generation.model.scale.can_enforce)

    def _verify(self, envelope: Envelope, message: Received, author: str) -> str:
        # SPF tells where mail may come from, and a relay's address is not where its mail came from.
        client_address = "" if self._policy.is_relayed(envelope) else envelope.client_address
        claim = Claim(author, message.headers, message.body, envelope.sender, client_address)
        return verify(claim, self.config.dns.nameservers, message.time_limit)

    def _remember(self, envelope: Envelope, message: Received, fields: Fields) -> None:
        if sent := what_to_remember(envelope, fields, author_of(message.headers)):
            self.recorder.add(sent)

    def _hold(self, reference: str, envelope: Envelope, message: Received, scan: Scan, decision: Decision) -> str:
        """Put the message on the disk, or say why that failed."""
        limits, held_for = self.config.quarantine, decision.held_for
        held = HeldEnvelope(
            id=reference,
            host=self._host,
            queue_id=envelope.queue_id,
            client_address=envelope.client_address,
            client_name=envelope.client_name,
            sender=envelope.sender,
            sender_options=envelope.sender_options,
            recipients={recipient: envelope.recipients[recipient] for recipient in held_for},
            delivered_to=[recipient for recipient, outcome in decision.recipients.items() if outcome.action != "hold"],
            mailers={to: envelope.mailers[to] for to in held_for if to in envelope.mailers},
            score=min(decision.recipients[recipient].score or 0.0 for recipient in held_for),
            model=scan.model,
        )
        try:
            if message.size > limits.max_message_mb * MEGABYTE:
                raise MilterdError("it is over quarantine.max_message_mb")
            self.disk.call(message.time_limit, hold, self.store, limits, held, message.original(), message.size)
        except (MilterdError, OSError) as error:
            self.counters.count("hold_failures")
            return str(getattr(error, "strerror", None) or error)
        return ""

    def _learn_trapped(self, envelope: Envelope, message: Received) -> None:
        try:
            self.learn(message, True, SPAM_TRAP)
        except (MilterdError, OSError) as error:
            queue_id = printable(envelope.queue_id)
            log.warning("%s: reached a spam trap, but was not learned: %s", queue_id, printable(error))

    def _record(
        self, result: Result, envelope: Envelope, message: Received, fields: Fields, standing: Standing, seconds: float
    ) -> None:
        overall, outcomes = result.decision.overall, list(result.decision.recipients.values())
        config, is_scored = self.config.policy, overall.score is not None and overall.action not in ("skip", "defer")
        is_compared = is_scored and (config.shadow or config.previous_filter)
        other_says = other_filter_says_spam(message.headers) if is_compared else None
        unlisted = outcomes[MAX_RECORDED_RECIPIENTS:]
        record = Record(
            reference=result.reference,
            host=self._host,
            queue_id=envelope.queue_id,
            client=envelope.client_address,
            sender=envelope.sender,
            recipients=list(map(envelope.address_of, envelope.recipients))[:MAX_RECORDED_RECIPIENTS],
            author=bare(fields.get("from", b"")),
            message_id=bare(fields.get("message-id", b"")),
            action=overall.action,
            reason=overall.reason,
            score=overall.score,
            model=result.scan.model,
            seconds=seconds,
            other_filter=other_says if config.shadow else None,
            outcomes=outcomes[:MAX_RECORDED_RECIPIENTS] if outcomes.count(overall) < len(outcomes) else [],
            adjustments=overall.adjustments,
            tag_at=overall.tag_at,
            login=envelope.login,
            previous_filter=None if config.shadow else other_says,
            unlisted=dict(Counter(outcome.action for outcome in unlisted)) if unlisted else {},
            proof=standing.proof,
            reply_to=bare(fields["reply-to"]) if "reply-to" in fields else "",
        )
        self.recorder.add(record)
        for rule in result.decision.matched_rules:
            self.recorder.add(Match(rule.sender, rule.recipient, rule.kind, time.time()))
