"""Check that Postfix passes each outside message to milterd once, and keeps mail flowing when milterd is down."""

import os
import shlex
from collections.abc import Iterator
from itertools import chain, starmap
from pathlib import Path

from milterd.config import Config
from milterd.doctor.access import describe_access, find_user, group_name, obstacle
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.mail_server import SUBMISSION_PORTS, Listener, Milter, Postfix, timeout_problems
from milterd.doctor.postconf import words
from milterd.errors import MilterdError
from milterd.mail.addresses import Network, parse_network
from milterd.system.sockets import describe, parse_socket

OPTIONS = "default_action=accept, connect_timeout=5s, command_timeout=10s, content_timeout=30s"
_LOOPBACK = ("127.", "localhost:")


def _option(listener: Listener, milter: Milter, name: str) -> str:
    return milter.options.get(name, listener.settings[f"milter_{name}"])


class _Site:
    def __init__(self, config: Config, postfix: Postfix) -> None:
        self.config, self.postfix = config, postfix
        self.listeners, self.queue = postfix.listeners, postfix.queue
        self.address = parse_socket(config.milter.socket)
        self.path = Path(self.address).resolve() if isinstance(self.address, str) else None
        self.in_queue = bool(self.path and self.path.is_relative_to(self.queue))
        spec = f"unix:{self.path.relative_to(self.queue)}" if self.path and self.in_queue else describe(self.address)
        self.entry = f"{{ {spec}, {OPTIONS} }}"
        self.scanning = [listener for listener in self.listeners if listener.ours]

    def _edit(self, *arguments: str) -> str:
        """Give the commands that change a setting of this instance of Postfix."""
        commands = (["postconf", *self.postfix.instance, *arguments], ["postfix", *self.postfix.instance, "reload"])
        return " && ".join(map(shlex.join, commands))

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
            if milter.is_meant and not milter.is_ours
        ]
        yield from misnamed
        if misnamed:
            return
        if not self.scanning and not self.postfix.is_in_main_cf:
            wanted = ", ".join(filter(None, (self.postfix.written_milters, self.entry)))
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
        user = find_user(self.postfix.settings["mail_owner"])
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
        if (action := _option(listener, milter, "default_action")).lower() != "accept":
            message = f"the default action is {action}, so mail stops whenever milterd is down"
            yield failure("default action", message, fix)
        names = ("connect_timeout", "command_timeout", "content_timeout")
        timeouts = {name: _option(listener, milter, name) for name in names}
        yield from timeout_problems(self.config, timeouts, {"content_timeout"}, fix)
        if "auth_authen" not in listener.settings["milter_mail_macros"]:
            message = "milterd is not told who has authenticated, so it scans their mail"
            yield failure("macros", message, "add {auth_authen} to milter_mail_macros")
        if "rcpt_addr" not in listener.settings["milter_rcpt_macros"]:
            message = "milterd is not told how Postfix reads a recipient, so an odd spelling can dodge a rule"
            yield failure("macros", message, "add {rcpt_addr} and {rcpt_mailer} to milter_rcpt_macros")

    def path_problems(self) -> Iterator[Finding]:
        if any(milter.is_meant for milter in self.postfix.non_smtpd_milters):
            message = "non_smtpd_milters names milterd: requeued mail is scanned twice, and a rejection there bounces"
            yield failure("paths", message, "take milterd out of non_smtpd_milters, listing any others by name")
        filtered = [listener for listener in self.scanning if listener.settings["content_filter"]]
        for listener in self.scanning:
            if len(listener.ours) > 1:
                yield failure("paths", "smtpd_milters names milterd twice, so it scans mail twice", "remove one")
            if listener.settings["smtpd_proxy_filter"]:
                message = f"{listener.service} has an smtpd_proxy_filter, so its milters see no message"
                yield failure("paths", message, "make that filter a content_filter")
            # A filter hands mail back to a listener of its own, which is marked by turning the filter off.
            takes_back = listener.overrides.get("content_filter") == "" or listener.service.startswith(_LOOPBACK)
            if filtered and takes_back and listener not in filtered and listener.port not in (25, *SUBMISSION_PORTS):
                message = f"mail that the content_filter returns to {listener.service} is scanned twice, and may bounce"
                yield failure("paths", message, self._edit("-P", f"{listener.service}/smtpd_milters="))


def _beyond(networks: list[Network], others: list[Network]) -> list[Network]:
    return [
        network
        for network in dict.fromkeys(networks)
        if not any(network.network_address in other and network.broadcast_address in other for other in others)
    ]


def _network_problems(config: Config, mynetworks: list[str]) -> Iterator[Finding]:
    """Compare the clients that milterd leaves alone with those that Postfix trusts."""
    internal = [parse_network(entry) for entry in config.policy.internal_networks]
    relays = [parse_network(entry) for entry in config.policy.relays]
    trusted, unread = [], []
    for entry in mynetworks:
        try:
            trusted.append(parse_network(entry))
        except MilterdError:
            unread.append(entry)
    if unread:
        message = f"mynetworks holds {', '.join(unread)}, which doctor cannot compare"
        yield warning("networks", message, "check that policy.internal_networks lists the same clients")
    for network in _beyond(trusted, internal + relays):
        yield warning(
            "networks",
            f"{network} is in mynetworks but not in policy.internal_networks, so its outgoing mail is scanned",
            f"add {network} to policy.internal_networks, or to policy.relays if it passes on mail from outside",
        )
    for network in _beyond(internal, trusted + relays):
        message = f"{network} is in policy.internal_networks but not in mynetworks, and its mail is never scanned"
        if network.prefixlen == 0:
            yield failure("networks", message, f"remove {network} from policy.internal_networks")
        elif not (unread or network.is_loopback):
            yield warning("networks", message, "remove it, unless it sends only your own mail")
    for network in relays:
        if network.prefixlen == 0:
            message = f"{network} is in policy.relays, so every client counts as a relay, and no mail is rejected"
            yield warning("networks", message, "list only your backup MX, proxy or forwarder")


def check_postfix(config: Config, postfix: Postfix) -> Iterator[Finding]:
    site = _Site(config, postfix)
    services = ", ".join(listener.service for listener in site.scanning)
    yield from or_else(site.wiring_problems(), ok("postfix", f"milterd scans the mail of {services}"))
    yield from site.socket_problems()
    if used := [(listener, milter) for listener in site.scanning for milter in listener.ours]:
        options = chain.from_iterable(starmap(site.option_problems, used))
        yield from or_else(options, ok("default action", "mail flows on when milterd is down"))
    yield from or_else(site.path_problems(), ok("paths", "none scans mail twice or bounces it"))
    networks = _network_problems(config, words(postfix.settings["mynetworks"]))
    yield from or_else(networks, ok("networks", "policy.internal_networks agrees with mynetworks"))
