"""What Postfix and Sendmail have in common: listeners with milters, and the times that they wait for them."""

import os
import socket
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from milterd.config import Config
from milterd.doctor.findings import Finding, warning
from milterd.durations import parse_seconds
from milterd.errors import MilterdError
from milterd.system.sockets import Address, HostPort, parse_host_port, parse_socket

SUBMISSION_PORTS = (465, 587)
_MAX_WAIT_SECONDS = 60


class Milter(NamedTuple):
    name: str
    """Postfix knows a milter by its socket, and Sendmail by a name."""
    socket: str
    options: Mapping[str, str]
    is_ours: bool
    """The mail server reaches milterd through it."""
    is_meant: bool
    """It names milterd's socket, though perhaps in a way that the mail server cannot follow."""


class Lookup(NamedTuple):
    """An access table or a policy service in a listener's restrictions."""

    restriction: str
    table: str
    text: str | None
    """The table's rules, or None if they are in a database or a server."""


class Listener(NamedTuple):
    """A service that takes mail over SMTP. The last four fields are Postfix's alone."""

    service: str
    port: int | None
    milters: list[Milter]
    chroot: bool = False
    overrides: Mapping[str, str] = {}
    settings: Mapping[str, str] = {}
    lookups: Sequence[Lookup] = ()

    @property
    def ours(self) -> list[Milter]:
        return [milter for milter in self.milters if milter.is_ours]

    @property
    def before_ours(self) -> list[Milter]:
        return self.milters[: self.milters.index(self.ours[0])] if self.ours else []

    @property
    def after_ours(self) -> list[Milter]:
        return [milter for milter in self.milters[len(self.before_ours) :] if self.ours and not milter.is_ours]

    def is_for_releases(self, config: Config) -> bool:
        return bool(config.quarantine.smtp and self.port == parse_host_port(config.quarantine.smtp).port)


def port_number(service: str) -> int | None:
    with suppress(OSError):
        return int(service) if service.isdecimal() else 25 if service == "smtp" else socket.getservbyname(service)
    return None


def _addresses(host: str) -> set[object]:
    with suppress(OSError, UnicodeError):
        return {answer[4][0] for answer in socket.getaddrinfo(host, None)}
    return {host}


def reaches(spec: str, ours: Address, start: Path = Path(), chroot: bool = False) -> bool:
    """Tell whether a socket, as the settings of a mail server that works in `start` name it, is milterd's."""
    try:
        dialled = parse_socket(spec)
    except MilterdError:
        return False
    if isinstance(dialled, HostPort) and isinstance(ours, HostPort):
        everywhere = ours.host in ("0.0.0.0", "::")
        return dialled.port == ours.port and (everywhere or bool(_addresses(dialled.host) & _addresses(ours.host)))
    if isinstance(dialled, str) and isinstance(ours, str):
        path = Path(os.path.realpath(start / (dialled.lstrip("/") if chroot else dialled)))
        if chroot and not path.is_relative_to(start):
            return False
        with suppress(OSError):  # A bind mount gives one socket two paths.
            return path.samefile(ours)
        return str(path) == os.path.realpath(ours)
    return False


def timeout_problems(config: Config, timeouts: Mapping[str, str], for_verdict: Set[str], fix: str) -> Iterator[Finding]:
    """`timeouts` are by name, as the mail server's settings write them. `for_verdict` names the waits for a verdict."""
    for name, text in timeouts.items():
        wait = parse_seconds(text) or 0
        if wait > _MAX_WAIT_SECONDS:
            yield warning("timeouts", f"{name} is {wait} s: a frozen milterd delays mail that long", fix)
        elif name in for_verdict and wait <= config.milter.scan_seconds:
            yield warning("timeouts", f"{name} is {wait} s, no longer than milter.scan_seconds", fix)
