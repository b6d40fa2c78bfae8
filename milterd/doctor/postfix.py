"""Check that Postfix passes each outside message to milterd once, and keeps mail flowing when milterd is down."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.access import describe_access, find_user, group_name, obstacle
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.mail_server import SUBMISSION_PORTS, Listener, timeout_problems
from milterd.doctor.postconf import Postfix, words
from milterd.errors import MilterdError
from milterd.mail.addresses import Network, parse_network
from milterd.system.sockets import describe

OPTIONS = "default_action=accept, connect_timeout=5s, command_timeout=10s, content_timeout=30s"
_NAMES = ("default_action", "connect_timeout", "command_timeout", "content_timeout")
_IN_CHROOT = "milterd/milter.sock"
_LOOPBACK = ("127.", "localhost:")


def _path_in_queue(postfix: Postfix) -> Path | None:
    """Return the path of our socket from Postfix's queue directory, if it lies there."""
    path = Path(postfix.ours).resolve() if isinstance(postfix.ours, str) else None
    return path.relative_to(postfix.queue) if path and path.is_relative_to(postfix.queue) else None


def _entry(postfix: Postfix) -> str:
    """Word our milter as smtpd_milters should name it."""
    spec = f"unix:{path}" if (path := _path_in_queue(postfix)) else describe(postfix.ours)
    return f"{{ {spec}, {OPTIONS} }}"


def _wiring_problems(postfix: Postfix, scanning: list[Listener]) -> Iterator[Finding]:
    listeners, queue, entry, is_unix = postfix.listeners, postfix.queue, _entry(postfix), isinstance(postfix.ours, str)
    move = ""  # This is the fix if no path would let Postfix reach the socket.
    if is_unix and not _path_in_queue(postfix) and any(listener.chroot for listener in listeners):
        move = f"set milter.socket to unix:{queue / _IN_CHROOT}, and name it unix:{_IN_CHROOT} in smtpd_milters"
    if misnamed := [(at, milter) for at in listeners for milter in at.milters if milter.is_meant != milter.is_ours]:
        for listener, milter in misnamed:
            in_chroot = (
                f"{listener.service} runs in a chroot at {queue}, where {milter.socket} does not lead to milterd"
            )
            message = in_chroot if is_unix else f"smtpd_milters has {milter.socket}, which is Sendmail's form"
            yield failure("postfix", message, move or f"write it as {entry}")
    elif not scanning and not any(milter.is_meant for milter in postfix.milters["smtpd_milters"]):
        wanted = ", ".join(filter(None, (postfix.written_milters, entry)))
        message = f"smtpd_milters does not name milterd's socket, {describe(postfix.ours)}"
        yield failure("postfix", message, move or postfix.commands_to_edit("-e", f"smtpd_milters = {wanted}"))
    elif not listeners:
        yield failure("postfix", "master.cf has no smtpd service", "enable its `smtp inet` line")
    else:
        for listener in listeners:
            if not listener.ours and (listener.port == 25 or not scanning):
                fix = f"add {entry} to its smtpd_milters, and take no_milters from receive_override_options"
                yield failure("postfix", f"mail that arrives through {listener.service} is not scanned", fix)


def _socket_problems(postfix: Postfix) -> Iterator[Finding]:
    user = find_user(postfix.settings["mail_owner"])
    if not (user and isinstance(postfix.ours, str) and (path := Path(postfix.ours).resolve()).exists()):
        return
    if blocked := obstacle(user, path, os.W_OK, postfix.queue if _path_in_queue(postfix) else Path("/")):
        group, folder = group_name(user.pw_gid), shlex.quote(str(path.parent))
        fix = f"chmod o+x {shlex.quote(str(blocked))}"
        if blocked in (path, path.parent):
            fix = f"chgrp {group} {folder} && chmod 2750 {folder}, leave milter.group unset, and restart milterd"
        yield failure("socket", f"Postfix's user {user.pw_name} may not use {describe_access(blocked)}", fix)


def _option_problems(config: Config, scanning: list[Listener], fix: str) -> Iterator[Finding]:
    for listener in scanning:
        options = {name: listener.ours[0].options.get(name, listener.settings[f"milter_{name}"]) for name in _NAMES}
        if (action := options.pop("default_action")).lower() != "accept":
            message = f"the default action is {action}, so mail stops whenever milterd is down"
            yield failure("default action", message, fix)
        yield from timeout_problems(config, options, {"content_timeout"}, fix)
        if "auth_authen" not in listener.settings["milter_mail_macros"]:
            message = "milterd is not told who has authenticated, so it scans their mail"
            yield failure("macros", message, "add {auth_authen} to milter_mail_macros")
        if "rcpt_addr" not in listener.settings["milter_rcpt_macros"]:
            message = "milterd is not told how Postfix reads a recipient, so an odd spelling can dodge a rule"
            yield failure("macros", message, "add {rcpt_addr} and {rcpt_mailer} to milter_rcpt_macros")


def _path_problems(postfix: Postfix, scanning: list[Listener]) -> Iterator[Finding]:
    if any(milter.is_meant for milter in postfix.milters["non_smtpd_milters"]):
        message = "non_smtpd_milters names milterd: requeued mail is scanned twice, and a rejection there bounces"
        yield failure("paths", message, "take milterd out of non_smtpd_milters, listing any others by name")
    filtered = [listener for listener in scanning if listener.settings["content_filter"]]
    for listener in scanning:
        if len(listener.ours) > 1:
            yield failure("paths", "smtpd_milters names milterd twice, so it scans mail twice", "remove one")
        if listener.settings["smtpd_proxy_filter"]:
            message = f"{listener.service} has an smtpd_proxy_filter, so its milters see no message"
            yield failure("paths", message, "make that filter a content_filter")
        # A filter hands mail back to a listener of its own, which is marked by turning the filter off.
        takes_back = listener.overrides.get("content_filter") == "" or listener.service.startswith(_LOOPBACK)
        if filtered and takes_back and listener not in filtered and listener.port not in (25, *SUBMISSION_PORTS):
            message = f"mail that the content_filter returns to {listener.service} is scanned twice, and may bounce"
            yield failure("paths", message, postfix.commands_to_edit("-P", f"{listener.service}/smtpd_milters="))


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
    scanning = [listener for listener in postfix.listeners if listener.ours]
    services = ", ".join(listener.service for listener in scanning)
    yield from or_else(_wiring_problems(postfix, scanning), ok("postfix", f"milterd scans the mail of {services}"))
    yield from _socket_problems(postfix)
    if scanning:
        options = _option_problems(config, scanning, f"in smtpd_milters, write {_entry(postfix)}")
        yield from or_else(options, ok("default action", "mail flows on when milterd is down"))
    yield from or_else(_path_problems(postfix, scanning), ok("paths", "none scans mail twice or bounces it"))
    networks = _network_problems(config, words(postfix.settings["mynetworks"]))
    yield from or_else(networks, ok("networks", "policy.internal_networks agrees with mynetworks"))
