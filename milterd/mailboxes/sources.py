"""One saved message, not yet read: a file, a place in an mbox, or bytes that came through a pipe."""

import mmap
import os
import re
from collections.abc import Iterator
from itertools import chain, islice

import msgspec

from milterd.errors import MilterdError
from milterd.mail.headers import split_headers
from milterd.mail.outline import Outline, Splitter
from milterd.mailboxes.formats import MAX_UNPACKED_BYTES, is_wrapped, unwrapped
from milterd.mailboxes.names import Role

CHUNK_BYTES = 1 << 20
WHAT_TO_GIVE = "give a message, an mbox, a Maildir or a folder"

# This matches what editors put first, then an mbox's From line, which an export may repeat.
_PREFACE = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ \t]*\r?\n)*(From (?![ \t]*:).*\n(?:>?From (?![ \t]*:).*\n)*|)")
_MAX_PREFACE_BYTES = 8192
_QUOTED_FROM = re.compile(rb"\n>(>*From )")


class Source(msgspec.Struct, gc=False):
    name: str
    path: str = ""
    received: int = 0
    """The time of its delivery, in seconds since 1970, if the mailbox tells."""
    span: tuple[int, int] | None = None
    """Its start and end in an mbox."""
    content: bytes | None = None
    """Its bytes, if they came through a pipe."""
    problem: str = ""
    folder: str = ""
    """The mbox, Maildir or folder that holds it."""
    is_below: bool = False
    """Its folder was found below the path that was given, and was not named itself."""
    role: Role = "other"
    """What its folder is for, as far as the names below the given path, or Gmail's labels, tell."""
    from_gmail: bool = False
    is_stray: bool = False
    """It lies among mailboxes, but is no mail: a log, an index or a script."""
    deleted: bool = False
    """It is marked as gone but not yet expunged, as is the original of a message moved to another folder."""

    def _chunks(self) -> Iterator[bytes]:
        if self.problem:
            raise MilterdError(self.problem)
        if self.content is not None:
            yield self.content
            return
        try:
            file = os.open(self.path, os.O_RDONLY)  # A file object costs as much as reading a small message does.
            try:
                start, end = self.span or (0, os.lseek(file, 0, os.SEEK_END))
                while start < end and (chunk := os.pread(file, min(end - start, CHUNK_BYTES), start)):
                    if start + len(chunk) < end and (last_line := chunk.rfind(b"\n")) > 0:
                        chunk = chunk[:last_line]  # An mbox's quoting is undone by the line.
                    start += len(chunk)
                    yield chunk
            finally:
                os.close(file)
        except OSError as error:
            raise MilterdError(unreadable(self.name, error)) from None

    def _message(self) -> Iterator[bytes]:
        """Return the message in chunks, without what a mailbox put around it. A wrapped message comes whole."""
        chunks = self._chunks()
        first = next(chunks, b"")
        if is_wrapped(first):
            first = unwrapped(self.name, b"".join([first, *islice(chunks, MAX_UNPACKED_BYTES // CHUNK_BYTES)]))
            if next(chunks, b""):
                raise MilterdError(f"{self.name} holds more than 128 MiB", "save its messages as files or as an mbox")
        start, end = from_lines(first)
        if not (first := first[end:]) or first.isspace():
            raise MilterdError(f"{self.name} is empty", WHAT_TO_GIVE)
        chunks = chain([first], chunks)
        return map(_unquoted, chunks) if start < end else chunks

    def read(self) -> bytes:
        return b"".join(self._message())

    def outline(self) -> Outline:
        """Read in chunks, so that a large attachment takes no memory."""
        chunks = self._message()
        first = next(chunks)
        headers, body = split_headers(first)
        splitter, pending = Splitter(headers), first[body:]
        for chunk in chunks:
            splitter.feed(pending)
            pending = chunk
        return splitter.finish(pending).with_pdfs()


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


def _unquoted(message: bytes) -> bytes:
    return _QUOTED_FROM.sub(rb"\n\1", message) if b">From " in message else message
