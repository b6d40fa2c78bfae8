"""One saved message, not yet read: a file, a place in an mbox, or bytes that came through a pipe."""

import codecs
import mmap
import os
import re
from collections.abc import Iterator

import msgspec

from milterd.errors import MilterdError
from milterd.mail.headers import split_headers
from milterd.mail.outline import Outline, Splitter

CHUNK_BYTES = 1 << 20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
WHAT_TO_GIVE = "give a message, an mbox, a Maildir or a folder"

# What editors put first, then an mbox's From line, which an export may repeat.
_PREFACE = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ \t]*\r?\n)*((?:From (?![ \t]*:).*\n)*)")
_MAX_PREFACE_BYTES = 8192
_QUOTED_FROM = re.compile(rb"\n>(>*From )")
_PACKED = (b"\x1f\x8b", b"\xfd7zXZ", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"BZh9", b"!BDN", b"\xd0\xcf\x11\xe0")


class Source(msgspec.Struct, gc=False):
    name: str
    path: str = ""
    received: int = 0
    """When it was delivered, in seconds since 1970, if the mailbox tells."""
    span: tuple[int, int] | None = None
    """Its place in an mbox."""
    content: bytes | None = None
    problem: str = ""
    in_junk: bool = False
    """Found by descending into a Junk or Trash subfolder."""
    deleted: bool = False
    """Marked as gone but not yet expunged, as is the original of a message moved to another folder."""

    def _chunks(self) -> Iterator[bytes]:
        if self.problem:
            raise MilterdError(self.problem)
        if self.content is not None:
            yield self.content
            return
        try:
            file = os.open(self.path, os.O_RDONLY)  # A file object costs as much as reading a small message does.
            try:
                start, end = self.span or (0, os.fstat(file).st_size)
                while start < end and (chunk := os.pread(file, min(end - start, CHUNK_BYTES), start)):
                    if self.span and start + len(chunk) < end:  # Quoting is undone by the line.
                        chunk = chunk[: chunk.rfind(b"\n", 1)] if b"\n" in chunk[1:] else chunk
                    start += len(chunk)
                    yield unquoted(chunk) if self.span else chunk
            finally:
                os.close(file)
        except OSError as error:
            raise MilterdError(unreadable(self.name, error)) from None

    def _opening(self, chunk: bytes) -> bytes:
        if chunk.startswith(_PACKED):
            raise MilterdError(f"{self.name} is compressed, or an Outlook file", "unpack it, or export it as mbox")
        if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise MilterdError(
                f"{self.name} is saved as UTF-16", "save the message again from the mail program, as .eml"
            )
        chunk = chunk[from_lines(chunk)[1] :]
        if not chunk or chunk.isspace():
            raise MilterdError(f"{self.name} is empty", f"{WHAT_TO_GIVE}")
        return chunk

    def read(self) -> bytes:
        return self._opening(b"".join(self._chunks()))

    def outline(self) -> Outline:
        """Read in chunks, so that a large attachment takes no memory."""
        chunks = self._chunks()
        opening = self._opening(next(chunks, b""))
        headers, body = split_headers(opening)
        splitter, pending = Splitter(headers), opening[body:]
        for chunk in chunks:
            splitter.feed(pending)
            pending = chunk
        return splitter.finish(pending)


def unreadable(name: object, error: OSError) -> str:
    return f"cannot read {name}: {error.strerror}; check the path and its permissions"


def reading_fault(name: str, error: Exception) -> MilterdError:
    """Describe a fault of ours that one message brought out, so that the rest of a batch can go on."""
    if isinstance(error, MilterdError):
        return error
    return MilterdError(f"{name} could not be read ({error!r:.200})", "leave it out, and report this as a bug")


def from_lines(data: bytes | mmap.mmap) -> tuple[int, int]:
    """Return where an mbox's opening From lines start and end. In any other file, both are the message's start."""
    preface = _PREFACE.match(data, 0, _MAX_PREFACE_BYTES)
    assert preface  # The pattern also matches nothing.
    return preface.span(1)


def unquoted(message: bytes) -> bytes:
    return _QUOTED_FROM.sub(rb"\n\1", message) if b">From " in message else message
