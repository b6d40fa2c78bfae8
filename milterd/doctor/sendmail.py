"""Check that Sendmail has milterd defined, uses it, and does not stop mail when it is down."""

import re
from collections.abc import Iterator

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, or_else
from milterd.doctor.mail_server import Sendmail, timeout_problems
from milterd.doctor.release import sendmail_digest_problems, sendmail_release_problems
from milterd.system.sockets import Address, parse_socket

TIMEOUTS = "C:5s;S:10s;R:30s;E:30s"
_DEFAULT_TIMEOUTS = "C:5m;S:10s;R:10s;E:5m"
_REBUILD = "run sendmailconfig"


def _spec(address: Address) -> str:
    if isinstance(address, str):
        return f"unix:{address}"
    return f"inet{'6' if ':' in address.host else ''}:{address.port}@{address.host}"


def _problems(config: Config, sendmail: Sendmail) -> Iterator[Finding]:
    spec, ours = _spec(parse_socket(config.milter.socket)), [milter for milter in sendmail.defined if milter.is_ours]
    definition = f"`S={spec}, T={TIMEOUTS}'"
    if not ours:
        fix = f"add INPUT_MAIL_FILTER(`milterd', {definition}) to sendmail.mc, and {_REBUILD}"
        yield failure("sendmail", f"no filter has milterd's socket, {spec}", fix)
        return
    for milter in ours:
        fix = f"in sendmail.mc, define it as {definition}, and {_REBUILD}"
        if flags := milter.options.get("F"):
            yield failure("default action", f"{milter.name} has F={flags}, so mail stops whenever milterd is down", fix)
        terms = f"{_DEFAULT_TIMEOUTS};{milter.options.get('T', '')}"
        timeouts = {f"the timeout {letter}": text for letter, text in re.findall(r"([CSRE])\s*:\s*(\w+)", terms)}
        # Sendmail waits R for each reply, the verdict among them, and E for all the replies to a message's end.
        yield from timeout_problems(config, timeouts, {"the timeout R", "the timeout E"}, fix)
    for listener in sendmail.listeners:
        if len(listener.ours) > 1:
            yield failure("paths", "a list of filters names milterd twice, so it scans mail twice", "remove one")
        yield from sendmail_release_problems(config, listener)
    yield from sendmail_digest_problems(config, sendmail)
    if not any(listener.ours for listener in sendmail.listeners):
        fix = f"use INPUT_MAIL_FILTER, or name it in the listener's InputMailFilters, and {_REBUILD}"
        yield failure("sendmail", "milterd is defined, but no listener uses it", fix)


def check_sendmail(config: Config, sendmail: Sendmail) -> Iterator[Finding]:
    all_well = ok("sendmail", f"{sendmail.path} uses milterd, and mail flows on without it")
    yield from or_else(_problems(config, sendmail), all_well)
