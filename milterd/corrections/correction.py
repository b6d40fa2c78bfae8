"""What a person says about a message. It is read where the message is at hand, and may then wait in the outbox."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import StrEnum

import msgspec

from milterd.config import Config
from milterd.decisions.records import reference_time, references_in
from milterd.mail.addresses import canonical, domain_of
from milterd.mail.authors import authors_of, sole_author
from milterd.mail.headers import SUBJECT_TAG, Header, bare, first_values, split_headers
from milterd.samples.reports import Reporter, Sample
from milterd.senders.rule import reply_address
from milterd.senders.verification import VERIFIED, Claim, verify
from milterd.storage.outbox import Outbox
from milterd.system.threads import TimeLimit

MAX_WAITING = 10_000
_MAX_REFERENCES = 5
_PIECE_BYTES = 1 << 16
_OUR_TAG = re.compile(rb"^( ?)%b " % re.escape(SUBJECT_TAG.encode()))


class Way(StrEnum):
    """How the correction was given, which decides what it may do to rules."""

    LABEL = "label"
    """It makes no rule."""
    MOVE = "move"
    APPEND = "append"
    """A copy was put into a folder. It counts as a move only if it is one."""
    PROGRAM = "program"
    """A mail program's own filter moved the message. It makes no rule, and is one user's own affair."""
    ALLOW = "allow"
    """A reviewer asked that the sender be allowed, in place of any block."""


class Marks(msgspec.Struct, frozen=True, kw_only=True):
    """What a message says of its sender and its delivery. All but `is_signed` may be forged."""

    authors: list[str] = []
    reply_to: str = ""
    is_signed: bool = False
    """DKIM proves the From address. If it does not, the decision about the message may still show another proof."""
    references: list[str] = []
    message_id: str = ""
    delivered_to: str = ""
    original_to: str = ""


class Correction(msgspec.Struct, frozen=True, kw_only=True):
    """This is a stored format, as are its parts: a new field needs a default."""

    sample: Sample | None
    """Without one, only rules can change."""
    spam: bool | None
    """None takes the reporter's word back."""
    reporter: Reporter
    way: Way = Way.LABEL
    marks: Marks = Marks()
    origin: str = ""
    """`take_back` withdraws the label by this."""
    reference: str = ""
    """The decision that is corrected, if the caller knows it for sure."""
    recipients: Sequence[str] = ()
    """The recipients whose copies a reviewer means. If there are none, a user means their own copy."""
    time: float = msgspec.field(default_factory=time.time)


CORRECTION_OUTBOX = Outbox("corrections", Correction, limit=MAX_WAITING, durable=True)


def _as_signed(header: Header) -> Header:
    name, value = header
    return (name, _OUR_TAG.sub(rb"\1", value)) if name.lower() == "subject" else header


def _received(references: Sequence[str], trace: bytes) -> float:
    """A signature's expiry is judged at the time of receipt (RFC 6376, 3.5), which a move may follow by days."""
    with suppress(ValueError, OverflowError):
        stamp = trace[-200:].rpartition(b";")[2].decode(errors="replace")
        return reference_time(references[0]) if references else parsedate_to_datetime(stamp).timestamp()
    return time.time()


def read_marks(
    config: Config,
    headers: Sequence[Header],
    body: Callable[[], Iterable[bytes]] | None,
    limit: TimeLimit | None = None,
) -> Marks:
    """With a body, this waits for DNS if the message is signed."""
    authors, fields = authors_of(headers), first_values(headers)
    references = references_in(headers)[-_MAX_REFERENCES:]
    is_signed = False
    if body and "dkim-signature" in fields:
        received = _received(references, fields.get("received", b""))
        claim = Claim(domain_of(sole_author(authors)), list(map(_as_signed, headers)), body, received=received)
        is_signed = verify(claim, config.dns.nameservers, limit) in VERIFIED
    return Marks(
        authors=authors,
        reply_to=reply_address(headers, sole_author(authors)),
        is_signed=is_signed,
        references=references,
        message_id=bare(fields.get("message-id", b"")),
        delivered_to=canonical(bare(fields.get("delivered-to", b""))),
        original_to=canonical(bare(fields.get("x-original-to", b""))),
    )


def read_saved_marks(config: Config, raw: bytes, verify: bool = True) -> Marks:
    headers, start = split_headers(raw)

    def body() -> Iterator[bytes]:
        return (raw[at : at + _PIECE_BYTES] for at in range(start, len(raw), _PIECE_BYTES))

    return read_marks(config, headers, body if verify else None)
