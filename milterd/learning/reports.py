"""A label on its way to the database. The daemon leaves one on disk, so that it never waits for the database."""

import time
import zlib
from enum import IntEnum

import msgspec

from milterd.errors import MilterdError
from milterd.mail.headers import first_values, header_text
from milterd.mail.identity import as_sample, digest
from milterd.mail.message import read_outline
from milterd.mail.outline import Outline
from milterd.storage.outbox import Outbox

MAX_WAITING = 10_000
MAX_REPORTER_CHARACTERS = 200
_WORTH_PACKING_BYTES = 16_384


class Rank(IntEnum):
    """A higher rank's label stands, whatever the lower ones say."""

    AUTOMATIC = 0
    USER = 1
    ADMIN = 2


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


class Sample(msgspec.Struct, frozen=True):
    """A message, ready to be stored."""

    digest: str
    name: str
    """Where it came from, or its subject: how an admin finds it again."""
    received: int
    outline: bytes
    reading: bytes
    """The Message that the outline gives, so that a build need not parse mail again."""

    @classmethod
    def of(cls, outline: Outline, name: str = "", received: int = 0) -> "Sample":
        outline = as_sample(outline)
        message = read_outline(outline)
        if message.gtube:
            raise MilterdError(
                f"{name or 'the message'} holds the GTUBE test string, which is never learned", "leave it out"
            )
        if not outline.headers and (not message.text or "\0" in message.text):
            raise MilterdError(f"{name or 'the message'} has no headers and no text", "check that it is a mail message")
        packed = msgspec.msgpack.encode(outline)
        return cls(
            digest(outline),
            name.encode(errors="replace").decode()
            or header_text(first_values(outline.headers).get("subject", b""), 100),
            received or int(time.time()),
            zlib.compress(packed, level=1 if len(packed) > _WORTH_PACKING_BYTES else 0),
            msgspec.msgpack.encode(message),
        )


def stored_outline(stored: bytes) -> Outline:
    return msgspec.msgpack.decode(zlib.decompress(stored), type=Outline)


class Report(msgspec.Struct, frozen=True):
    sample: Sample
    spam: bool | None
    """None takes the label back."""
    reporter: Reporter
    time: float = msgspec.field(default_factory=time.time)


LABEL_OUTBOX = Outbox("labels", Report, limit=MAX_WAITING, durable=True)
