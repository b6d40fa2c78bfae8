"""Whether a socket, as a mail server's settings name it, is the one that milterd listens on."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from milterd.errors import MilterdError
from milterd.system.sockets import Address, HostPort, parse_socket


def read_endpoint(spec: str) -> Address | None:
    with suppress(MilterdError):
        return parse_socket(spec)
    return None


def port_number(service: str) -> int | None:
    with suppress(OSError):
        return int(service) if service.isdecimal() else 25 if service == "smtp" else socket.getservbyname(service)
    return None


def _addresses(host: str) -> set[object]:
    with suppress(OSError, UnicodeError):
        return {answer[4][0] for answer in socket.getaddrinfo(host, None)}
    return {host}


def reaches(dialled: Address | None, ours: Address) -> bool:
    if isinstance(dialled, HostPort) and isinstance(ours, HostPort):
        everywhere = ours.host in ("0.0.0.0", "::")
        return dialled.port == ours.port and (everywhere or bool(_addresses(dialled.host) & _addresses(ours.host)))
    if isinstance(dialled, str) and isinstance(ours, str):
        with suppress(OSError):  # A bind mount gives one socket two paths.
            return Path(dialled).samefile(ours)
        return os.path.realpath(dialled) == os.path.realpath(ours)
    return False
