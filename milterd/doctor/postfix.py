"""Check that Postfix passes each outside message to milterd once, and keeps mail flowing when milterd is down."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.access import describe_access, find_user, group_name, obstacle
from milterd.doctor.endpoints import reaches, read_endpoint
from milterd.doctor.findings import Finding, failure, ok, or_else
from milterd.doctor.networks import network_problems
from milterd.doctor.postconf import Listener, Milter, parse_milters, read_postfix, words
from milterd.doctor.timeouts import timeout_problems
from milterd.system.sockets import Address, describe, parse_socket

OPTIONS = "default_action=accept, connect_timeout=5s, command_timeout=10s, content_timeout=30s"
_SUBMISSION_PORTS = (465, 587)


class _Site:
    def __init__(self, config: Config, directory: Path | None) -> None:
        self.config = config
        self.settings, self.listeners, self._written_milters = read_postfix(directory)
        self._instance = ["-c", str(directory.absolute())] if directory else []
        self.address = parse_socket(config.milter.socket)
        self.queue = Path(self.settings["queue_directory"]).resolve()
        self.path = Path(self.address).resolve() if isinstance(self.address, str) else None
        self.in_queue = bool(self.path and self.path.is_relative_to(self.queue))
        spec = f"unix:{self.path.relative_to(self.queue)}" if self.path and self.in_queue else describe(self.address)
        self.entry = f"{{ {spec}, {OPTIONS} }}"
        self.scanning = [listener for listener in self.listeners if self.ours(listener)]

    def _dialled(self, milter: Milter, chroot: bool) -> Address | None:
        """Postfix works in its queue directory, which in a chroot is also its root."""
        address = read_endpoint(milter.socket)
        if not isinstance(address, str):
            return None if "@" in milter.socket else address  # That form is Sendmail's.
        path = self.queue / (address.lstrip("/") if chroot else address)
        return None if chroot and not path.resolve().is_relative_to(self.queue) else str(path)

    def ours(self, listener: Listener) -> list[Milter]:
        return [milter for milter in listener.milters if reaches(self._dialled(milter, listener.chroot), self.address)]

    def is_meant(self, milter: Milter) -> bool:
        """Whether an entry names our socket, though perhaps in a way that Postfix cannot follow."""
        return any(
            reaches(address, self.address) for address in (read_endpoint(milter.socket), self._dialled(milter, False))
        )

    def _edit(self, *arguments: str) -> str:
        """The commands that change a setting of this instance of Postfix."""
        commands = (["postconf", *self._instance, *arguments], ["postfix", *self._instance, "reload"])
        return " && ".join(map(shlex.join, commands))

    def _without_milters(self, listener: Listener) -> str:
        return self._edit("-P", f"{listener.service}/smtpd_milters=")

    def _move_into_chroot(self) -> str | None:
        """The fix for a socket that no path would let Postfix reach."""
        if not self.path or self.in_queue or not any(listener.chroot for listener in self.listeners):
            return None
        inside = "milterd/milter.sock"
        return f"set milter.socket to unix:{self.queue / inside}, and name it unix:{inside} in smtpd_milters"

    def _unreachable(self, listener: Listener, milter: Milter) -> Finding:
        fix = f"write it as {self.entry}"
        if not self.path:
            return failure("postfix", f"smtpd_milters has {milter.socket}, which is Sendmail's form", fix)
        message = f"{listener.service} runs in a chroot at {self.queue}, where {milter.socket} does not lead to milterd"
        return failure("postfix", message, self._move_into_chroot() or fix)

    def wiring_problems(self) -> Iterator[Finding]:
        misnamed = [
            self._unreachable(listener, milter)
            for listener in self.listeners
            for milter in listener.milters
            if self.is_meant(milter) and milter not in self.ours(listener)
        ]
        yield from misnamed
        if misnamed:
            return
        if not self.scanning and not any(map(self.is_meant, parse_milters(self.settings["smtpd_milters"]))):
            wanted = ", ".join(filter(None, (self._written_milters, self.entry)))
            message = f"smtpd_milters does not name milterd's socket, {describe(self.address)}"
            yield failure("postfix", message, self._move_into_chroot() or self._edit("-e", f"smtpd_milters = {wanted}"))
            return
        for listener in self.listeners:
            if listener not in self.scanning and (listener.port == 25 or not self.scanning):
                message = f"mail that arrives through {listener.service} is not scanned"
                fix = f"add {self.entry} to its smtpd_milters, and take no_milters from receive_override_options"
                yield failure("postfix", message, fix)
        if not self.listeners:
            yield failure("postfix", "master.cf has no smtpd service", "enable its `smtp inet` line")

    def socket_problems(self) -> Iterator[Finding]:
        user = find_user(self.settings["mail_owner"])
        if not (self.path and user and self.path.exists()):
            return
        if blocked := obstacle(user, self.path, os.W_OK, self.queue if self.in_queue else Path("/")):
            group, folder = group_name(user.pw_gid), shlex.quote(str(self.path.parent))
            fix = f"chmod o+x {shlex.quote(str(blocked))}"
            if blocked in (self.path, self.path.parent):
                fix = f"chgrp {group} {folder} && chmod 2750 {folder}, leave milter.group unset, and restart milterd"
            yield failure("socket", f"Postfix's user {user.pw_name} may not use {describe_access(blocked)}", fix)

    def option_problems(self, listener: Listener, milter: Milter) -> Iterator[Finding]:
        fix = f"in smtpd_milters, write {self.entry}"
        if (action := listener.option(milter, "default_action")).lower() != "accept":
            message = f"the default action is {action}, so mail stops whenever milterd is down"
            yield failure("default action", message, fix)
        names = ("connect_timeout", "command_timeout", "content_timeout")
        timeouts = {name: listener.option(milter, name) for name in names}
        yield from timeout_problems(self.config, timeouts, {"content_timeout"}, fix)
        if "auth_authen" not in listener.settings["milter_mail_macros"]:
            message = "milterd is not told who has authenticated, so it scans their mail"
            yield failure("macros", message, "add {auth_authen} to milter_mail_macros")

    def path_problems(self) -> Iterator[Finding]:
        if any(map(self.is_meant, parse_milters(self.settings["non_smtpd_milters"]))):
            message = "non_smtpd_milters names milterd: requeued mail is scanned twice, and a rejection there bounces"
            yield failure("paths", message, "take milterd out of non_smtpd_milters, listing any others by name")
        filtered = [listener for listener in self.scanning if listener.settings["content_filter"]]
        for listener in self.scanning:
            if len(self.ours(listener)) > 1:
                yield failure("paths", "smtpd_milters names milterd twice, so it scans mail twice", "remove one")
            if listener.settings["smtpd_proxy_filter"]:
                message = f"{listener.service} has an smtpd_proxy_filter, so its milters see no message"
                yield failure("paths", message, "make that filter a content_filter")
            # A filter hands mail back to a listener of its own, which is marked by turning the filter off.
            takes_back = listener.overrides.get("content_filter") == "" or re.match(
                r"127\.|localhost:", listener.service
            )
            if filtered and takes_back and listener not in filtered and listener.port not in (25, *_SUBMISSION_PORTS):
                message = f"mail that the content_filter returns to {listener.service} is scanned twice, and may bounce"
                yield failure("paths", message, self._without_milters(listener))


def check_postfix(config: Config, directory: Path | None) -> Iterator[Finding]:
    site = _Site(config, directory)
    services = ", ".join(listener.service for listener in site.scanning)
    yield from or_else(site.wiring_problems(), ok("postfix", f"milterd scans the mail of {services}"))
    yield from site.socket_problems()
    if site.scanning:
        options = (
            finding
            for listener in site.scanning
            for milter in site.ours(listener)
            for finding in site.option_problems(listener, milter)
        )
        yield from or_else(options, ok("default action", "mail flows on when milterd is down"))
    yield from or_else(site.path_problems(), ok("paths", "none scans mail twice or bounces it"))
    networks = network_problems(config, words(site.settings["mynetworks"]))
    yield from or_else(networks, ok("networks", "policy.internal_networks agrees with mynetworks"))
