"""Socket addresses as admins write them, and listening on one."""

import errno
import grp
import os
import re
import socket
from pathlib import Path
from typing import NamedTuple

from milterd.errors import MilterdError

BACKLOG = 1024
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


def _clear_stale(path: Path) -> None:
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
    if not path.is_socket():
        if os.path.lexists(path):
            raise OSError(errno.EEXIST, "a file that is not a socket is there")
        return
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
    path.unlink()


def give_to_group(path: str, group: str) -> None:
    try:
        os.chown(path, -1, grp.getgrnam(group).gr_gid)
    except KeyError:
        raise MilterdError(
            f"cannot give {path} to the group {group!r}: there is none", "name one that exists"
        ) from None
    except PermissionError:
        raise MilterdError(f"cannot give {path} to the group {group!r}", "add milterd's user to that group") from None


def listen(address: Address, group: str | None = None) -> socket.socket:
    """Listen on `address`. A unix socket is open to its owner and its group."""
    try:
        if not isinstance(address, str):
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            return socket.create_server(address, family=family, backlog=BACKLOG)
        _clear_stale(Path(address))
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        Path(address).chmod(0o660)
        if group:
            give_to_group(address, group)
        listener.listen(BACKLOG)
    except OSError as error:
        fix = "stop the program that has it, or choose" if error.errno == errno.EADDRINUSE else "mend that, or choose"
        raise MilterdError(
            f"cannot listen on {describe(address)}: {error.strerror}", f"{fix} another address"
        ) from None
    return listener
