"""Speak to a milter as a mail server would, to learn whether it works. Faults are OSErrors."""

import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple

from milterd.system.sockets import Address

# The offer names version 6 and the usual edits, and asks for an answer to each event.
_OFFER = struct.pack("!III", 6, 0xFF, 0)
_MAX_PACKET_BYTES = 1 << 20
_CONTINUE = b"c"
_VERDICTS = {_CONTINUE: "accept", b"a": "accept", b"d": "discard", b"r": "reject", b"y": "reject", b"t": "tempfail"}


class Reply(NamedTuple):
    action: str
    added: dict[str, str]
    """The headers that the milter adds."""


def _strings(*words: str) -> bytes:
    return "".join(word + "\0" for word in words).encode()


def _send(connection: socket.socket, command: bytes, data: bytes) -> None:
    connection.sendall((len(data) + 1).to_bytes(4) + command + data)


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise OSError("the milter closed the connection")
        data += piece
    return data


def _packet(connection: socket.socket) -> tuple[bytes, bytes]:
    if (size := int.from_bytes(_receive(connection, 4))) > _MAX_PACKET_BYTES:
        raise OSError("the program there is not a milter")
    packet = _receive(connection, size)
    return packet[:1], packet[1:]


def connect(address: Address, seconds: float) -> socket.socket:
    """Return a connection on which a milter has answered."""
    is_unix = isinstance(address, str)
    connection = (
        socket.socket(socket.AF_UNIX) if isinstance(address, str) else socket.create_connection(address, seconds)
    )
    try:
        if is_unix:
            # Under Python's own timeout a full listen queue fails at once. Under the kernel's, it is waited for.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(seconds) + 1, 0))
            connection.connect(address)
            connection.settimeout(seconds)
        _send(connection, b"O", _OFFER)
        if _packet(connection)[0] != b"O":
            raise OSError("the program there is not a milter")
    except OSError:
        connection.close()
        raise
    return connection


def send(connection: socket.socket, queue_id: str, recipient: str, headers: Mapping[str, str], body: str) -> Reply:
    """Send one message, with the null sender and from an outside client."""
    events = [(b"C", b"mail.example.net\x004\0\0" + _strings("192.0.2.25")), (b"H", _strings("mail.example.net"))]
    events += [(b"M", _strings("<>")), (b"R", _strings(f"<{recipient}>")), (b"T", b"")]
    events += [(b"L", _strings(*header)) for header in headers.items()]
    added, code = {}, _CONTINUE
    for command, data in (*events, (b"N", b""), (b"B", body.encode()), (b"E", b"")):
        _send(connection, b"D", command + _strings("i", queue_id))
        _send(connection, command, data)
        while (code := (answer := _packet(connection))[0]) not in _VERDICTS:
            if code in (b"h", b"i"):  # A header that is inserted has its position first.
                name, _, value = answer[1][4 * (code == b"i") :].decode(errors="replace").partition("\0")
                added[name] = value.strip("\0 ")
        if code != _CONTINUE:
            break
    return Reply(_VERDICTS[code], added)
