"""SpamAssassin's spamd protocol, from bytes to a request and from a verdict to bytes. Nothing here does I/O.

A request gives the same result, or the same error, whatever pieces it arrives in.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import chain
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


def _read_line(rest: bytes, pieces: Iterator[bytes]) -> tuple[str, bytes]:
    """Return the line that starts with `rest`, and the bytes that have come after it."""
    while b"\n" not in rest and len(rest) <= MAX_LINE_BYTES:
        if not (piece := next(pieces, b"")):
            raise Refusal(Code.EX_PROTOCOL, "the request ended before the blank line after its headers")
        rest += piece
    line, _, rest = rest.partition(b"\n")
    if len(line) > MAX_LINE_BYTES:
        raise Refusal(Code.EX_PROTOCOL, f"a line is over {MAX_LINE_BYTES} bytes")
    return line.removesuffix(b"\r").decode(errors="surrogateescape"), rest


def _read_headers(rest: bytes, pieces: Iterator[bytes], headers: dict[str, str]) -> bytes:
    """Fill in `headers`, and return the bytes that have come after the blank line."""
    for _ in range(MAX_HEADER_LINES + 1):
        line, rest = _read_line(rest, pieces)
        if not line:
            return rest
        name, colon, value = line.partition(":")
        name = name.strip().lower()
        if not colon or name in headers:
            raise Refusal(Code.EX_PROTOCOL, f"bad or repeated header line {line[:40]!r}; write each Name: value once")
        if name in _KNOWN_HEADERS:
            headers[name] = value.strip()
    raise Refusal(Code.EX_PROTOCOL, f"the request has over {MAX_HEADER_LINES} header lines")


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise Refusal(Code.EX_DATAERR, f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")


def _bounded(pieces: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for piece in pieces:
        size += len(piece)
        _check_size(size)
        yield piece


def _measured(pieces: Iterator[bytes], length: str) -> Iterator[bytes]:
    if not (length.isascii() and length.isdigit()):
        raise Refusal(Code.EX_PROTOCOL, f"Content-length is {length[:40]!r}; give a number of bytes")
    _check_size(missing := int(length))
    for piece in pieces:
        yield piece[:missing]
        if (missing := missing - len(piece)) <= 0:
            return
    raise Refusal(Code.EX_PROTOCOL, f"Content-length is {int(length)}, but {int(length) - missing} bytes came")


def _unpacked(pieces: Iterator[bytes], method: str) -> Iterator[bytes]:
    if method.lower() != "zlib":
        raise Refusal(Code.EX_PROTOCOL, f"Compress is {method[:40]!r}; use zlib, or leave it out")
    inflater = zlib.decompressobj()
    try:
        for data in pieces:
            while not inflater.eof and (piece := inflater.decompress(data, PIECE_BYTES)):
                yield piece
                data = inflater.unconsumed_tail
    except zlib.error:
        raise Refusal(Code.EX_PROTOCOL, "the message is not valid zlib data") from None
    if not inflater.eof:
        raise Refusal(Code.EX_PROTOCOL, "the zlib data is cut short")


def read_request(first: bytes, pieces: Iterator[bytes], write: Callable[[bytes], object]) -> Request:
    """Take no more pieces than the request needs. The message goes to `write`, so that it need not fit in memory."""
    line, rest = _read_line(first, pieces)
    found = _REQUEST_LINE.fullmatch(line)
    if not found or found[1] not in COMMANDS:
        raise Refusal(Code.EX_PROTOCOL, f"bad request line {line[:40]!r}; write {'|'.join(COMMANDS)} SPAMC/1.5")
    request = Request(found[1], (int(found[2]), int(found[3])), {})
    if request.command == "PING":  # Older clients send no blank line after it.
        return request
    message: Iterator[bytes] = chain([_read_headers(rest, pieces, request.headers)], pieces)
    length, method = request.headers.get("content-length"), request.headers.get("compress")
    # Without a length, the message ends when the client stops sending.
    message = _bounded(message) if length is None else _measured(message, length)
    for piece in message if method is None else _bounded(_unpacked(message, method)):
        write(piece)
    return request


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
