"""SpamAssassin's spamd protocol, from bytes to a request and from a verdict to bytes. Nothing here does I/O.

A request gives the same result, or the same error, whatever pieces it arrives in.
"""

import re
import zlib
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from milterd.text import printable

COMMANDS = ("PING", "CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "HEADERS", "PROCESS", "TELL")
MAX_LINE_BYTES = 4096
MAX_HEADER_LINES = 100
MAX_MESSAGE_BYTES = 256 << 20  # The most that spamc can be told to send, and five times Exim's default limit.
PIECE_BYTES = 1 << 16
PONG = b"SPAMD/1.5 0 PONG\r\n"

_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/([0-9]{1,3})\.([0-9]{1,3})")
_KNOWN_HEADERS = ("content-length", "compress", "user", "message-class", "set", "remove")


class Code(IntEnum):
    """The protocol takes these from sysexits.h."""

    EX_DATAERR = 65
    EX_NOUSER = 67
    EX_SOFTWARE = 70
    EX_TEMPFAIL = 75
    EX_PROTOCOL = 76
    EX_NOPERM = 77
    EX_TIMEOUT = 79


class Refusal(Exception):
    """A request that gets the protocol's error."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(printable(reason))
        self.code = code

    def reply(self) -> bytes:
        # One line only: spamc ignores the code, and would take a blank line to mean "already learned".
        return f"SPAMD/1.0 {self.code.value} {self.code.name}: {self}\r\n".encode()


class Request(NamedTuple):
    command: str
    version: tuple[int, int]
    headers: dict[str, str]
    """Those that we act on, by lower-cased name."""

    @property
    def user(self) -> tuple[str, str]:
        """spamc can add no header, so after the name Dovecot's scripts say what the user did, or that mail has come."""
        name = self.headers.get("user", "anonymous")
        found = re.fullmatch(r"(.*) \((move|append|program|delivery)\)", name)
        return (found[1], found[2]) if found else (name, "move")


def _too_large() -> Refusal:
    return Refusal(Code.EX_DATAERR, f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")


class RequestParser:
    """Passes the message to `write`, unpacked and in pieces, so that it need not fit in memory."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._request: Request | None = None
        self._line = b""
        self._lines = 0
        self._in_message = False
        self._length: int | None = None  # Without it, the message ends when the client stops sending.
        self._received = self._written = 0
        self._inflater: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Request | None:
        """Take the next bytes, or b"" for the end. Returns the request once it is whole. Raises Refusal."""
        if not data:
            return self._end()
        while not self._in_message:
            part, newline, data = data.partition(b"\n")
            self._line += part
            if len(self._line) > MAX_LINE_BYTES:
                raise Refusal(Code.EX_PROTOCOL, f"a line is over {MAX_LINE_BYTES} bytes")
            if not newline:
                return None
            line, self._line = self._line.removesuffix(b"\r").decode(errors="surrogateescape"), b""
            if self._request:
                self._read_header(self._request.headers, line)
                continue
            self._request = _read_request_line(line)
            if self._request.command == "PING":  # Older clients send no blank line after it.
                return self._request
        self._read_message(data if self._length is None else data[: self._length - self._received])
        return self._end() if self._received == self._length else None

    def _read_header(self, headers: dict[str, str], line: str) -> None:
        if not line:
            self._start_message(headers)
            return
        self._lines += 1
        if self._lines > MAX_HEADER_LINES:
            raise Refusal(Code.EX_PROTOCOL, f"the request has over {MAX_HEADER_LINES} header lines")
        name, colon, value = line.partition(":")
        name = name.strip().lower()
        if not colon or name in headers:
            raise Refusal(
                Code.EX_PROTOCOL, f"bad or repeated header line {line[:40]!r}; write each once, as Name: value"
            )
        if name in _KNOWN_HEADERS:
            headers[name] = value.strip()

    def _start_message(self, headers: dict[str, str]) -> None:
        self._in_message = True
        if (length := headers.get("content-length")) is not None:
            if not (length.isascii() and length.isdigit()):
                raise Refusal(Code.EX_PROTOCOL, f"Content-length is {length[:40]!r}; give a number of bytes")
            self._length = int(length)
            if self._length > MAX_MESSAGE_BYTES:
                raise _too_large()
        if (method := headers.get("compress")) is not None:
            if method.lower() != "zlib":
                raise Refusal(Code.EX_PROTOCOL, f"Compress is {method[:40]!r}; use zlib, or leave it out")
            self._inflater = zlib.decompressobj()

    def _read_message(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > MAX_MESSAGE_BYTES:
            raise _too_large()
        if not self._inflater:
            self._write(data)
            return
        try:
            while not self._inflater.eof and (piece := self._inflater.decompress(data, PIECE_BYTES)):
                self._written += len(piece)
                if self._written > MAX_MESSAGE_BYTES:
                    raise _too_large()
                self._write(piece)
                data = self._inflater.unconsumed_tail
        except zlib.error:
            raise Refusal(Code.EX_PROTOCOL, "the message is not valid zlib data") from None

    def _end(self) -> Request:
        if not self._request or not self._in_message:
            raise Refusal(Code.EX_PROTOCOL, "the request ended before the blank line after its headers")
        if self._length not in (None, self._received):
            raise Refusal(Code.EX_PROTOCOL, f"Content-length is {self._length}, but {self._received} bytes came")
        if self._inflater and not self._inflater.eof:
            raise Refusal(Code.EX_PROTOCOL, "the zlib data is cut short")
        return self._request


def _read_request_line(line: str) -> Request:
    found = _REQUEST_LINE.fullmatch(line)
    if not found or found[1] not in COMMANDS:
        raise Refusal(Code.EX_PROTOCOL, f"bad request line {line[:40]!r}; write {'|'.join(COMMANDS)} SPAMC/1.5")
    return Request(found[1], (int(found[2]), int(found[3])), {})


def told_label(request: Request) -> bool | None:
    """Return whether a TELL says spam, or None to forget. "remote" means shared blocklists, which we do not feed."""
    sets, removes = (
        "local" in request.headers.get(name, "").lower().replace(",", " ").split() for name in ("set", "remove")
    )
    if sets == removes:
        raise Refusal(Code.EX_PROTOCOL, "TELL needs exactly one of 'Set: local' and 'Remove: local'")
    if removes:
        return None
    label = request.headers.get("message-class", "").lower()
    if label not in ("spam", "ham"):
        raise Refusal(Code.EX_PROTOCOL, f"Message-class is {label[:40]!r}; write spam or ham")
    return label == "spam"


def told_reply(spam: bool | None) -> bytes:
    return b"SPAMD/1.1 0 EX_OK\r\n%b: local\r\n\r\n" % (b"DidRemove" if spam is None else b"DidSet")


def verdict_reply(request: Request, score: float, tag_at: float, body_bytes: int) -> bytes:
    """Return a reply up to its body."""
    lines = ["SPAMD/1.1 0 EX_OK", f"Spam: {score >= tag_at} ; {score:.1f} / {tag_at}"]
    # spamc needs the length. Exim, which speaks 1.2, expects the report straight after the Spam line.
    if request.command in ("PROCESS", "HEADERS") or (request.command != "CHECK" and request.version >= (1, 3)):
        lines.append(f"Content-length: {body_bytes}")
    return "\r\n".join([*lines, "", ""]).encode()
