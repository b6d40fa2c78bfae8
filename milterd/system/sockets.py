"""Socket addresses as admins write them. Every command reads some, so this does not import `socket`."""

import os
import re
from typing import NamedTuple

from milterd.errors import MilterdError

_MAX_PATH_BYTES = 107
_FORMS = "unix:PATH, inet:PORT@HOST or inet:HOST:PORT"
_SENDMAIL_FORM = re.compile(r"(?P<port>\d{1,6})(?:@\[?(?P<host>[\w.:-]+)\]?)?")
_POSTFIX_FORM = re.compile(r"\[?(?P<host>[\w.:-]+?)(?:\]|(?<!:)):(?P<port>\d{1,6})")


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Address = str | HostPort
"""A unix socket's path, or a TCP address. Either goes to `socket.connect` as it is."""


def parse_host_port(text: str, loopback: str = "127.0.0.1") -> HostPort:
    """Read HOST:PORT or PORT@HOST. A bare port is on loopback."""
    found = _SENDMAIL_FORM.fullmatch(text) or _POSTFIX_FORM.fullmatch(text)
    if not found or not 0 < int(found["port"]) < 65536:
        raise MilterdError(f"{text!r} is not an address", "write HOST:PORT, with a port from 1 to 65535")
    return HostPort(found["host"] or loopback, int(found["port"]))


def parse_socket(spec: str) -> Address:
    kind, _, rest = spec.partition(":")
    if kind.lower() == "inet":
        return parse_host_port(rest)
    if kind.lower() == "inet6":
        return parse_host_port(rest, "::1")
    if kind.lower() not in ("unix", "local") or not rest or "\0" in rest:
        raise MilterdError(f"{spec!r} is not a socket", f"write {_FORMS}")
    if len(os.fsencode(rest)) > _MAX_PATH_BYTES:
        raise MilterdError(
            f"{spec!r} is longer than the {_MAX_PATH_BYTES} bytes of a unix socket", "use a shorter path"
        )
    return rest


def describe(address: Address) -> str:
    return f"unix:{address}" if isinstance(address, str) else f"inet:{address}"
