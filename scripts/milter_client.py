"""The mail server's side of the milter protocol, version 6, for the demonstration, the tests and the benchmarks.

Events, macros and writes come in the order and batches that Postfix uses, so a milter
behaves, and costs, much as it does behind a real server. Faults are OSErrors.
"""

import re
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

Address = str | tuple[str, int]
Answer = Literal["accept", "reject", "tempfail", "discard"]

VERSION = 6
EVERY_ACTION = 0x1FF
EVERY_OPTION = 0x1FFFFF
KEEP_LEADING_SPACE = 0x100000
CHUNK_BYTES = 65535
MAX_PACKET_BYTES = 1 << 20
SERVER_NAME = "mx.example.test"

_HEADER = re.compile(rb"([\x21-\x39\x3b-\x7e]+)[ \t]*:(.*(?:\n[ \t].*)*)\n")
_ACTIONS: dict[bytes, Answer] = {b"a": "accept", b"r": "reject", b"t": "tempfail", b"d": "discard"}
_CONTINUE, _SKIP, _PROGRESS, _SMTP_REPLY, _REMOVE_RECIPIENT = b"c", b"s", b"p", b"y", b"-"


class MilterError(OSError):
    """The milter hung up, or answered with something that is not the protocol."""


class _Stage(NamedTuple):
    command: bytes
    unwanted: int  # The option by which a milter declines this event,
    unanswered: int  # and the one by which it says that it will not reply.
    macro_list: int
    default_macros: str


_CONNECT = _Stage(b"C", 0x1, 0x1000, 0, "j {daemon_name} {daemon_addr} v _")
_HELO = _Stage(b"H", 0x2, 0x2000, 1, "")
_MAIL = _Stage(b"M", 0x4, 0x4000, 2, "{auth_type} {auth_authen} {mail_addr} {mail_host} {mail_mailer}")
_RCPT = _Stage(b"R", 0x8, 0x8000, 3, "{rcpt_addr} {rcpt_host} {rcpt_mailer}")
_DATA = _Stage(b"T", 0x200, 0x10000, 4, "i")
_HEADERS = _Stage(b"L", 0x20, 0x80, 6, "i")
_END_OF_HEADERS = _Stage(b"N", 0x40, 0x40000, 6, "i")
_BODY = _Stage(b"B", 0x10, 0x80000, 5, "i")
_END = _Stage(b"E", 0, 0, 5, "i")


def _packet(command: bytes, data: bytes = b"") -> bytes:
    return (len(data) + 1).to_bytes(4) + command + data


def _strings(*words: str) -> bytes:
    return "".join(word + "\0" for word in words).encode(errors="surrogateescape")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@dataclass(frozen=True)
class Mail:
    """A message as an MTA hands it over. Reuse one to send it again without parsing or packing it again."""

    headers: Sequence[tuple[bytes, bytes]]  # Each value is all that follows the colon, folded with LF.
    body: bytes

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        text = raw.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf")
        if not text.endswith(b"\n"):
            text += b"\n"
        offset = text.index(b"\n") + 1 if text.startswith(b"From ") and not _HEADER.match(text) else 0
        headers = []
        while header := _HEADER.match(text, offset):
            headers.append((header[1], header[2].split(b"\0")[0]))
            offset = header.end()
        return cls(headers, text[offset:].removeprefix(b"\n").replace(b"\n", b"\r\n"))

    @cached_property
    def spaced_header_packets(self) -> list[bytes]:
        return [_packet(b"L", b"%s\0%s\0" % header) for header in self.headers]

    @cached_property
    def trimmed_header_packets(self) -> list[bytes]:
        return [_packet(b"L", b"%s\0%s\0" % (name, value.removeprefix(b" "))) for name, value in self.headers]

    @cached_property
    def body_packets(self) -> list[bytes]:
        return [_packet(b"B", self.body[at : at + CHUNK_BYTES]) for at in range(0, len(self.body), CHUNK_BYTES)]


class HeaderEdit(NamedTuple):
    kind: Literal["add", "insert", "change", "delete"]
    name: str
    value: str  # Exactly as sent, with any leading space.
    position: int  # From 0 among all headers for an insert; from 1 among its namesakes for a change or delete.


@dataclass
class Reply:
    """What the milter made of one message."""

    mail: Mail
    action: Answer = "accept"
    smtp_reply: str = ""
    edits: list[HeaderEdit] = field(default_factory=list)
    removed_recipients: list[str] = field(default_factory=list)

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The message's headers once the edits are made, each value without its leading space."""
        headers = [(_text(name), _text(value)) for name, value in self.mail.headers]
        for kind, name, value, position in self.edits:
            namesakes = [at for at, header in enumerate(headers) if header[0].lower() == name.lower()]
            if kind == "insert":
                headers.insert(position, (name, value))
            elif kind != "add" and 1 <= position <= len(namesakes):
                at = namesakes[position - 1]
                headers[at : at + 1] = [(name, value)] if kind == "change" else []
            elif kind != "delete":
                headers.append((name, value))
        return [(name, value.removeprefix(" ")) for name, value in headers]

    def all_headers(self, name: str) -> list[str]:
        return [value for found, value in self.headers if found.lower() == name.lower()]

    def header(self, name: str) -> str | None:
        return next(iter(self.all_headers(name)), None)


class MilterClient:
    """One SMTP client's session, as a milter sees it. A lone surrogate in any string is sent as its raw byte."""

    def __init__(
        self,
        address: Address,
        *,
        timeout: float = 30,
        client_address: str = "192.0.2.25",
        client_name: str = "mail.example.net",
    ) -> None:
        self._socket = _connect(address, timeout)
        self._replies = self._socket.makefile("rb")
        self._unsent = bytearray()
        self._options = 0
        self._asked_macros: dict[int, str] = {}
        self._macros = {
            "j": SERVER_NAME,
            "{daemon_name}": SERVER_NAME,
            "{daemon_addr}": "192.0.2.1",
            "v": "Postfix 3.7",
            "_": f"{client_name} [{client_address}]",
            "{client_name}": client_name,
            "{client_addr}": client_address,
        }
        self._reply = Reply(Mail([], b""))
        self._decided = False
        family = b"6" if ":" in client_address else b"4"
        try:
            self._negotiate()
            self._event(_CONNECT, _strings(client_name) + family + (40000).to_bytes(2) + _strings(client_address))
            self._event(_HELO, _strings(client_name))
        except OSError:
            self.hang_up()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, mail: Mail | bytes, **envelope: Any) -> Reply:
        """Send a whole message. The envelope is as for `begin`."""
        self.begin(mail, **envelope)
        return self.finish()

    def begin(
        self,
        mail: Mail | bytes,
        *,
        sender: str = "sender@example.net",
        recipients: Sequence[str] = ("user@example.test",),
        auth: str | None = None,
        queue_id: str = "4A0000001",
    ) -> None:
        """Queue all but the end of the message. `flush` makes sure that it has gone; `finish` or `abort` ends it."""
        if isinstance(mail, bytes):
            mail = Mail.parse(mail)
        self._reply, self._decided = Reply(mail), False
        for name in ("i", "{auth_type}", "{auth_authen}"):
            self._macros.pop(name, None)
        if auth is not None:
            self._macros |= {"{auth_type}": "PLAIN", "{auth_authen}": auth}
        self._macros |= {"{mail_addr}": sender, "{mail_host}": sender.rpartition("@")[2], "{mail_mailer}": "smtp"}
        self._event(_MAIL, _strings(f"<{sender}>"))
        for recipient in recipients:
            self._macros |= {"{rcpt_addr}": recipient, "{rcpt_host}": SERVER_NAME, "{rcpt_mailer}": "local"}
            self._event(_RCPT, _strings(f"<{recipient}>"))
        self._macros["i"] = queue_id  # Postfix has none until it has accepted a recipient.
        self._event(_DATA)
        spaced = self._options & KEEP_LEADING_SPACE
        self._events(_HEADERS, mail.spaced_header_packets if spaced else mail.trimmed_header_packets)
        self._event(_END_OF_HEADERS)
        self._events(_BODY, mail.body_packets)

    def finish(self) -> Reply:
        self._event(_END)
        self.abort()  # Postfix does so after every message, whatever became of it.
        return self._reply

    def abort(self) -> None:
        self._unsent += _packet(b"A")

    def flush(self) -> None:
        self._socket.sendall(self._unsent)
        self._unsent.clear()

    def close(self) -> None:
        self._unsent += _packet(b"Q")
        with suppress(OSError):  # The milter is free to hang up first.
            self.flush()
        self.hang_up()

    def hang_up(self) -> None:
        """Drop the connection without a word, as a crashing MTA would."""
        self._replies.close()
        self._socket.close()

    def _negotiate(self) -> None:
        self._unsent += _packet(b"O", struct.pack("!III", VERSION, EVERY_ACTION, EVERY_OPTION))
        code, data = self._read()
        if code != b"O" or len(data) < 12:
            raise MilterError(f"the peer is not a milter: it opened with {code + data[:20]!r}")
        self._options = int.from_bytes(data[8:12])
        for number, names in re.findall(rb"(?s)(....)(.*?)\0", data[12:]):
            self._asked_macros[int.from_bytes(number)] = _text(names).replace(",", " ")

    def _event(self, stage: _Stage, data: bytes = b"") -> None:
        self._events(stage, [_packet(stage.command, data)])

    def _events(self, stage: _Stage, packets: list[bytes]) -> None:
        if self._decided:
            return
        names = self._asked_macros.get(stage.macro_list, stage.default_macros).split()
        pairs = b"".join(_strings(name, self._macros[name]) for name in names if name in self._macros)
        macros = _packet(b"D", stage.command + pairs)
        if self._options & stage.unwanted:
            # Postfix sends the macros of an SMTP command even to a milter that declines the command.
            if stage not in (_HEADERS, _END_OF_HEADERS, _BODY):
                self._unsent += macros
            return
        for packet in packets:
            self._unsent += macros
            self._unsent += packet
            if not self._options & stage.unanswered:
                if self._await_answer() != _CONTINUE:
                    return
            elif len(self._unsent) >= CHUNK_BYTES:
                self.flush()

    def _await_answer(self) -> bytes:
        """Read up to the answer to one event, noting edits and any verdict, and return the answer's code."""
        while True:
            code, data = self._read()
            if code in (_CONTINUE, _SKIP):
                return code
            if code in _ACTIONS:
                self._reply.action, self._decided = _ACTIONS[code], True
                return code
            if code == _SMTP_REPLY:
                self._reply.action, self._decided = "tempfail" if data.startswith(b"4") else "reject", True
                self._reply.smtp_reply = _text(data).rstrip("\0").replace("%%", "%")
                return code
            if code == _REMOVE_RECIPIENT:
                self._reply.removed_recipients.append(_text(data).strip("<>\0"))
            elif code != _PROGRESS:
                self._reply.edits.append(_header_edit(code, data))

    def _read(self) -> tuple[bytes, bytes]:
        if self._unsent:
            self.flush()
        length = int.from_bytes(self._replies.read(4))
        if length > MAX_PACKET_BYTES:
            raise MilterError(f"the peer is not a milter: it announced a packet of {length} bytes")
        packet = self._replies.read(length)
        if not packet or len(packet) < length:
            raise MilterError("the milter closed the connection")
        return packet[:1], packet[1:]


def _header_edit(code: bytes, data: bytes) -> HeaderEdit:
    if code not in (b"h", b"i", b"m"):
        raise MilterError(f"the milter answered {code!r}, which is neither a verdict nor a header edit")
    position, strings = (0, data) if code == b"h" else (int.from_bytes(data[:4]), data[4:])
    name, _, value = _text(strings).removesuffix("\0").partition("\0")
    if code == b"m":
        return HeaderEdit("change" if value else "delete", name, value, position)
    return HeaderEdit("add" if code == b"h" else "insert", name, value, position)


def _connect(address: Address, timeout: float) -> socket.socket:
    if not isinstance(address, str):
        connection = socket.create_connection(address, timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection
    connection = socket.socket(socket.AF_UNIX)
    try:
        # Under Python's own timeout a full listen queue fails at once. Under the kernel's, it is waited for.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(timeout) + 1, 0))
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    connection.settimeout(timeout)
    return connection
