"""What the checks know of the mail server. `postconf` and `sendmail_cf` each read one kind into these values."""

import os
import socket
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from milterd.config import Config
from milterd.doctor.findings import Finding, warning
from milterd.durations import parse_seconds
from milterd.errors import MilterdError
from milterd.system.sockets import Address, HostPort, parse_socket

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


class Listener(NamedTuple):
    """A service that takes mail over SMTP. The last three fields are Postfix's alone."""

    service: str
    port: int | None
    milters: list[Milter]
    chroot: bool = False
    overrides: Mapping[str, str] = {}
    settings: Mapping[str, str] = {}

    @property
    def ours(self) -> list[Milter]:
        return [milter for milter in self.milters if milter.is_ours]

    @property
    def before_ours(self) -> list[Milter]:
        return self.milters[: self.milters.index(self.ours[0])] if self.ours else []

    @property
    def after_ours(self) -> list[Milter]:
        return [milter for milter in self.milters[len(self.before_ours) :] if self.ours and not milter.is_ours]


class Lookup(NamedTuple):
    """An access table or a policy service in a listener's restrictions."""

    restriction: str
    table: str
    text: str | None
    """The table's rules, or None if they are in a database or a server."""


class Postfix(NamedTuple):
    listeners: list[Listener]
    settings: Mapping[str, str]
    queue: Path
    instance: list[str]
    """The options with which Postfix's commands name this instance."""
    written_milters: str
    """smtpd_milters with its $names as main.cf has them."""
    is_in_main_cf: bool
    """That setting names milterd, whatever the listeners put in its place."""
    non_smtpd_milters: list[Milter]
    lookups: Mapping[str, list[Lookup]]
    """Those of each listener, by its service."""
    digest_ends: Mapping[str, list[str]]
    """Where the aliases lead each address in `quarantine.digest_to`."""


class Sendmail(NamedTuple):
    listeners: list[Listener]
    path: Path
    defined: list[Milter]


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
    """Tell whether a socket, as a mail server's settings name it, is the one that milterd listens on."""
    if isinstance(dialled, HostPort) and isinstance(ours, HostPort):
        everywhere = ours.host in ("0.0.0.0", "::")
        return dialled.port == ours.port and (everywhere or bool(_addresses(dialled.host) & _addresses(ours.host)))
    if isinstance(dialled, str) and isinstance(ours, str):
        with suppress(OSError):  # A bind mount gives one socket two paths.
            return Path(dialled).samefile(ours)
        return os.path.realpath(dialled) == os.path.realpath(ours)
    return False


def timeout_problems(config: Config, timeouts: Mapping[str, str], for_verdict: Set[str], fix: str) -> Iterator[Finding]:
    """`timeouts` are by name, as the mail server's settings write them. `for_verdict` names the waits for a verdict."""
    for name, text in timeouts.items():
        wait = parse_seconds(text) or 0
        if wait > _MAX_WAIT_SECONDS:
            yield warning("timeouts", f"{name} is {wait} s: a frozen milterd delays mail that long", fix)
        elif name in for_verdict and wait <= config.milter.scan_seconds:
            yield warning("timeouts", f"{name} is {wait} s, no longer than milter.scan_seconds", fix)
