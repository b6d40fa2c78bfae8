"""A user's move into Junk or out of it, on its way to becoming a rule. It is read where the message is at hand."""

import re
import time
from collections.abc import Sequence

import msgspec

from milterd.config import Config
from milterd.mail.authors import authors_of, sole_author
from milterd.mail.headers import SUBJECT_TAG, Header, bare, first_values, split_headers
from milterd.samples.reports import Reporter, Sample
from milterd.senders.lookup import Body
from milterd.senders.verification import VERIFIED, Claim, verify
from milterd.storage.outbox import Outbox
from milterd.system.threads import TimeLimit

_REFERENCE = re.compile(rb"\bref=([0-9a-f]{16})\b")
_MAX_REFERENCES = 5
_PIECE_BYTES = 1 << 16
_OUR_TAG = re.compile(rb"^( ?)%b " % re.escape(SUBJECT_TAG.encode()))


class Move(msgspec.Struct, frozen=True, kw_only=True):
    """This is a stored format: a new field needs a default."""

    user: str
    """The name under which the user logs in."""
    spam: bool | None
    """None takes the user's word back."""
    authors: list[str]
    is_signed: bool
    """DKIM proves the From address. If it does not, the decision about the message may still show another proof."""
    references: list[str]
    """These come from X-Milterd headers, and may be forged."""
    message_id: str
    digest: str
    time: float = msgspec.field(default_factory=time.time)

    @property
    def will_allow(self) -> bool:
        """Tell whether it is clear, even without the database, that the move allows the sender."""
        return self.spam is False and self.is_signed and "@" in self.user


MOVE_OUTBOX = Outbox("moves", Move, limit=10_000, durable=True)


def _as_signed(header: Header) -> Header:
    name, value = header
    return (name, _OUR_TAG.sub(rb"\1", value)) if name.lower() == "subject" else header


def read_move(
    config: Config,
    headers: Sequence[Header],
    body: Body,
    spam: bool | None,
    reporter: Reporter,
    sample: Sample,
    limit: TimeLimit | None = None,
) -> Move:
    """It waits for DNS if the From domain has signed the message."""
    authors, fields = authors_of(headers), first_values(headers)
    is_signed = False
    if spam is not None and "dkim-signature" in fields:
        claim = Claim(sole_author(authors), list(map(_as_signed, headers)), body)
        is_signed = verify(claim, config.dns.nameservers, limit) in VERIFIED
    ours = b" ".join(value[:1000] for name, value in headers if name.lower() == "x-milterd")
    return Move(
        user=reporter.name,
        spam=spam,
        authors=authors,
        is_signed=is_signed,
        references=[found.decode() for found in _REFERENCE.findall(ours)[-_MAX_REFERENCES:]],
        message_id=bare(fields.get("message-id", b"")),
        digest=sample.digest,
    )


def read_saved_move(config: Config, raw: bytes, spam: bool | None, reporter: Reporter, sample: Sample) -> Move:
    headers, start = split_headers(raw)
    pieces = (raw[at : at + _PIECE_BYTES] for at in range(start, len(raw), _PIECE_BYTES))
    return read_move(config, headers, lambda: pieces, spam, reporter, sample)
