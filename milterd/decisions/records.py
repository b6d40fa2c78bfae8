"""The record of one decision, and leaving records on disk for the database. Records hold no message text."""

import random
import re
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from milterd.bayes.scale import TAG_AT
from milterd.decisions.adjustments import Adjustment
from milterd.mail.headers import Header
from milterd.storage.outbox import Outbox

Action = Literal["pass", "tag", "hold", "reject", "skip", "defer", "not-ready", "unscanned"]
"""`skip` and `defer` are for the site's own mail, and `unscanned` is for a fault of ours. Only the records of earlier
releases hold `not-ready`."""

RANDOM_BITS = 21
_REFERENCE = "[0-7][0-9a-f]{15}"
GATHER_SECONDS = 0.2
"""A busy worker collects records for this long before it writes them to the outbox."""


def new_reference() -> str:
    """Return 16 hexadecimal digits that name one decision, and sort by time."""
    return f"{time.time_ns() // 1_000_000 << RANDOM_BITS | random.getrandbits(RANDOM_BITS):016x}"


def is_reference(text: str) -> bool:
    return re.fullmatch(_REFERENCE, text) is not None


def references_in(headers: Sequence[Header]) -> list[str]:
    """List those that a message's X-Milterd headers give. A sender may have written any of them."""
    ours = b" ".join(value[:1000] for name, value in headers if name.lower() == "x-milterd")
    return re.findall(rf"\bref=({_REFERENCE})\b", ours.decode("latin-1"))


def reference_time(reference: str) -> float:
    return (int(reference, 16) >> RANDOM_BITS) / 1000


class Outcome(NamedTuple):
    """What became of a message for one recipient, and why. This is a stored format, as Record is."""

    action: Action
    reason: str = ""
    score: float | None = None
    tag_at: float = TAG_AT
    adjustments: tuple[Adjustment, ...] = ()

    @property
    def is_spam(self) -> bool:
        return self.action in ("tag", "hold", "reject")


class Delivery(NamedTuple):
    """What one mailbox decided at delivery. This is a stored format, as Record is."""

    mailbox: str
    came_by: str
    """The recipient that led to the mailbox, if that is known."""
    outcome: Outcome


class Record(msgspec.Struct, array_like=True, gc=False):
    """This is a stored format: add fields only at the end, with a default."""

    reference: str
    host: str
    queue_id: str
    client: str
    sender: str
    recipients: list[str]
    """These are canonical addresses, as the mail server resolved them. Only the first 1,000 are kept."""
    author: str
    """The address in From."""
    message_id: str
    action: Action
    reason: str
    score: float | None
    model: str
    seconds: float
    other_filter: bool | None = None
    """In shadow mode, whether the site's other filter called it spam."""
    outcomes: list[Outcome] = []
    """Each recipient's outcome, in order. The list is empty if the record's own fields hold for them all."""
    adjustments: tuple[Adjustment, ...] = ()
    tag_at: float = TAG_AT
    login: str = ""
    previous_filter: bool | None = None
    """Outside shadow mode, whether a filter that the site runs before ours called it spam."""
    unlisted: dict[Action, int] = {}
    """The number of recipients who had each action, among those whom `recipients` has no room for."""
    proof: str = ""
    """One of PROOFS or DOUBTS for the From address. It is empty if nothing depended on it."""
    origin: str = ""
    """The client that a listed relay had the message from."""
    reply_to: str = ""
    deliveries: tuple[Delivery, ...] = ()

    @classmethod
    def bare(cls, reference: str, delivery: Delivery) -> "Record":
        """Make a record that only adds a delivery to the decision with this reference."""
        action, reason, score, *_ = delivery.outcome
        return cls(reference, "", "", "", "", [], "", "", action, reason, score, "", 0.0, deliveries=(delivery,))

    @property
    def is_bare(self) -> bool:
        return bool(self.deliveries) and not self.host

    @property
    def overall(self) -> Outcome:
        return Outcome(self.action, self.reason, self.score, self.tag_at, self.adjustments)

    @property
    def recipient_count(self) -> int:
        return len(self.recipients) + sum(self.unlisted.values())

    def outcome_by_recipient(self) -> dict[str, Outcome]:
        return dict(zip(self.recipients, self.outcomes or [self.overall] * len(self.recipients), strict=True))

    def final_outcomes(self) -> dict[str, Outcome]:
        """Add what mailboxes decided at delivery. An alias then has the strictest outcome of its mailboxes."""
        outcomes = self.outcome_by_recipient()
        if not self.deliveries:
            return outcomes
        mildest_first = sorted(self.deliveries, key=lambda delivery: delivery.outcome.is_spam)
        outcomes |= {delivery.came_by: delivery.outcome for delivery in mildest_first if delivery.came_by in outcomes}
        return outcomes | {delivery.mailbox: delivery.outcome for delivery in self.deliveries}

    @property
    def labels(self) -> list[str]:
        """List the reasons that any recipient had for a change of points, each once."""
        if not (self.adjustments or self.outcomes):
            return []
        own = [adjustment for outcome in self.outcomes for adjustment in outcome.adjustments]
        return list(dict.fromkeys(adjustment.label for adjustment in (*self.adjustments, *own)))

    @property
    def time(self) -> float:
        return reference_time(self.reference)


DECISION_OUTBOX = Outbox("decisions", list[Record], limit=100_000, durable=False)
