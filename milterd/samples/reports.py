"""A sample, who may label it, and a label on its way into the store."""

import logging
import re
import struct
import time
import zlib
from collections.abc import Iterable
from enum import IntEnum

import msgspec

from milterd.decisions.adjustments import FORGERIES
from milterd.errors import MilterdError
from milterd.mail.addresses import mailbox_of
from milterd.mail.authors import author_of
from milterd.mail.headers import bare, first_values, header_text
from milterd.mail.identity import as_sample, identity_of
from milterd.mail.message import TOKENIZER_VERSION, Message, read_outline
from milterd.mail.outline import Outline
from milterd.mailboxes.formats import ZSTD_MAGIC
from milterd.mailboxes.sources import reading_fault
from milterd.text import printable

log = logging.getLogger(__name__)

UNVERIFIED = "unverified"
MAX_REPORTER_CHARACTERS = 200
_CHECKSUM_BYTES = 12
_REASONS = re.compile(rb"\breason=([\w:,-]+)")


class Rank(IntEnum):
    """A higher rank's label stands, whatever the lower ones say."""

    AUTOMATIC = 0
    FOLDER = 1
    """A folder may hold our own mistakes, so a user's move outranks it."""
    USER = 2
    ADMIN = 3


class Reporter(msgspec.Struct, frozen=True):
    rank: Rank
    name: str

    @classmethod
    def user(cls, name: str) -> "Reporter":
        name = name.strip().lower()
        if not name or len(name) > MAX_REPORTER_CHARACTERS or not name.isprintable():
            raise MilterdError(
                f"{name[:40]!r} cannot name a reporter", f"use 1 to {MAX_REPORTER_CHARACTERS} printable characters"
            )
        return cls(Rank.USER, name)


SPAM_TRAP = Reporter(Rank.AUTOMATIC, "spam-trap")
MAIL_SERVER = Reporter(Rank.FOLDER, "mail server")
"""The reporter of the labels that `train` takes from users' folders on a server."""
ANONYMOUS = Reporter(Rank.USER, "anonymous")


def _name_in(address: str) -> str:
    return mailbox_of(address).replace("\0", "")[:MAX_REPORTER_CHARACTERS]


def shows_forgery(reasons: Iterable[str]) -> bool:
    return any(reason.partition(":")[0] in FORGERIES for reason in reasons)


class UnlearnableError(MilterdError):
    """The message was read rightly, and is no sample: it is empty, or a test."""


class Sample(msgspec.Struct, frozen=True):
    """A message, ready to be stored. This is a stored format: a new field needs a default."""

    identity: str
    name: str
    """An admin finds the message again by this: the place that it came from, or its subject."""
    received: int
    outline: bytes
    reading: bytes
    """The Message that the outline gives, so that a build need not parse mail again."""
    tokenizer: int
    """The version that made `reading`."""
    sender: str = ""
    """The mailbox in From."""
    owner: str = ""
    list_id: str = ""
    via: str = ""
    """Why the sender may not answer for it: UNVERIFIED, or the person in Reply-To for whom a service sent it."""
    is_forgery: bool = False
    """We flagged it as forged. Its text may be a genuine sender's, so it is never learned as spam."""

    @classmethod
    def of(cls, outline: Outline, name: str = "", received: int = 0, owner: str = "") -> "Sample":
        """Raises MilterdError if the message cannot be learned, whatever the cause."""
        called = name or "the message"
        try:
            reasons = _REASONS.search(first_values(outline.headers).get("x-milterd", b"")[:1000])
            outline = as_sample(outline)
            message, fields = read_outline(outline), first_values(outline.headers)
            recipient = fields.get("delivered-to") or fields.get("x-original-to") or fields.get("to", b"")
            sample = cls(
                identity_of(outline),
                name.encode(errors="replace").decode() or header_text(fields.get("subject", b""), 100),
                received or int(time.time()),
                _packed_outline(outline),
                msgspec.msgpack.encode(message),
                TOKENIZER_VERSION,
                _name_in(author_of(outline.headers)),
                owner or _name_in(bare(recipient)),
                _name_in(bare(fields.get("list-id", b""))),
                is_forgery=bool(reasons and shows_forgery(reasons[1].decode().split(","))),
            )
        except Exception as error:
            raise reading_fault(called, error) from error
        if message.gtube:
            raise UnlearnableError(f"{called} holds the GTUBE test string, which is never learned", "leave it out")
        if not outline.headers and (not message.text or "\0" in message.text):
            raise UnlearnableError(f"{called} has no headers and no text", "check that it is a mail message")
        return sample

    @property
    def message(self) -> Message:
        return msgspec.msgpack.decode(self.reading, type=Message)


def _checksum(packed: bytes) -> bytes:
    """Return a CRC in a frame that Zstandard skips (RFC 8878, 3.1.2)."""
    return struct.pack("<III", 0x184D2A50, 4, zlib.crc32(packed))


def _packed_outline(outline: Outline) -> bytes:
    import cramjam  # A daemon that is given no labels is spared its memory.

    packed = bytes(cramjam.zstd.compress(msgspec.msgpack.encode(outline), level=3))
    return packed + _checksum(packed)


def stored_outline(stored: bytes) -> Outline:
    """Outlines are packed with Zstandard. Those that version 0.1 stored are packed with zlib."""
    import cramjam

    try:
        packed = bytes(cramjam.zstd.decompress(stored)) if stored.startswith(ZSTD_MAGIC) else zlib.decompress(stored)
    except (zlib.error, cramjam.DecompressionError) as error:
        raise msgspec.DecodeError(str(error)) from None
    return msgspec.msgpack.decode(packed, type=Outline)


def is_sound(stored: bytes) -> bool:
    """Unpacking an outline takes ten times as long as its checksum, which those of earlier releases lack."""
    if not stored.endswith(_checksum(stored[:-_CHECKSUM_BYTES])):
        try:
            stored_outline(stored)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
    return True


def read_stored(known_as: str, stored: bytes) -> Sample:
    """Read a stored outline again. One that cannot be read counts as an empty message, so that builds go on."""
    try:
        return Sample.of(stored_outline(stored), f"the sample {known_as}")
    except (MilterdError, msgspec.DecodeError, UnicodeDecodeError) as error:
        log.warning("learning nothing from the sample %s: %s", known_as, printable(error))
        return Sample(
            known_as, "", 0, stored, msgspec.msgpack.encode(Message("", "", "", [], False)), TOKENIZER_VERSION
        )


class Report(msgspec.Struct, frozen=True):
    sample: Sample
    spam: bool | None
    """None takes the label back."""
    reporter: Reporter
    time: float = msgspec.field(default_factory=time.time)
    origin: str = ""
    """A label with an origin replaces no other, and can be taken back by that origin."""
    personal: bool = False
    """The label is one user's own affair, so the model learns it only once a second user agrees."""
