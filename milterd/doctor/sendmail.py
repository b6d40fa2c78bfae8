"""Read sendmail.cf, and check that Sendmail uses milterd, and does not stop mail when it is down."""

import re
from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.mail_server import SUBMISSION_PORTS, Listener, Milter, port_number, reaches, timeout_problems
from milterd.system.sockets import Address, parse_socket

DEFAULT_CF = Path("/etc/mail/sendmail.cf")
TIMEOUTS = "C:5s;S:10s;R:30s;E:30s"
_DEFAULT_TIMEOUTS = "C:5m;S:10s;R:10s;E:5m"
_REBUILD = "run sendmailconfig"


def _fields(text: str) -> dict[str, str]:
    """Sendmail reads only the first letter of a field's name."""
    pairs = (field.partition("=") for field in text.split(","))
    return {name.strip()[:1].upper(): value.strip() for name, _, value in pairs}


def _options(text: str, name: str) -> list[str]:
    return re.findall(rf"(?im)^O[ \t]+{name}[ \t]*=(.*)", text)


class Sendmail:
    """All that the checks know of it: the filters that are defined, by name, and the listeners."""

    def __init__(self, config: Config, path: Path) -> None:
        self.path, self.defined, self.listeners = path, {}, []
        text = re.sub(r"\n[ \t]+", " ", path.read_text(errors="replace"))
        for name, rest in re.findall(r"(?m)^X([^\s,]+)\s*,(.*)", text):
            options = _fields(rest)
            is_ours = reaches(options.get("S", ""), parse_socket(config.milter.socket))
            self.defined[name] = Milter(name, options.get("S", ""), options, is_ours, is_ours)
        everywhere = " ".join(_options(text, "InputMailFilters")[-1:])
        for fields in map(_fields, _options(text, "DaemonPortOptions") or [""]):
            names = re.findall(r"[^\s,;]+", fields.get("I") or everywhere)  # An empty list means the global one.
            milters = [self.defined.get(name) or Milter(name, "", {}, False, False) for name in names]
            self.listeners.append(Listener(fields.get("N", ""), port_number(fields.get("P", "25")), milters))


def _spec(address: Address) -> str:
    if isinstance(address, str):
        return f"unix:{address}"
    return f"inet{'6' if ':' in address.host else ''}:{address.port}@{address.host}"


def _release_problems(config: Config, sendmail: Sendmail) -> Iterator[Finding]:
    """Sendmail cannot be told the original client, so released mail passes no filter, and milterd must come last."""
    for listener in sendmail.listeners:
        if listener.is_for_releases(config) and listener.milters:
            message = "the release listener has filters, which may hold or sign released mail"
            yield failure("release", message, "use MAIL_FILTER, and name the filters on the other listeners alone")
        elif config.quarantine.smtp and listener.port not in SUBMISSION_PORTS and listener.after_ours:
            message = f"held mail never passes the filter {listener.after_ours[-1].name}, which follows milterd"
            yield failure("release", message, "name milterd last in InputMailFilters")
    signers = [name for name, milter in sendmail.defined.items() if "dkim" in f"{name} {milter.socket}".lower()]
    if signers and config.policy.holds_mail and config.web.url and not config.quarantine.digest_smtp:
        message = f"digests leave through the release listener, where {signers[0]} does not sign them"
        yield warning("release", message, "add the listener for quarantine.digest_smtp from docs/quarantine.md")


def _problems(config: Config, sendmail: Sendmail) -> Iterator[Finding]:
    spec = _spec(parse_socket(config.milter.socket))
    definition = f"`S={spec}, T={TIMEOUTS}'"
    if not (ours := [milter for milter in sendmail.defined.values() if milter.is_ours]):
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
    if any(len(listener.ours) > 1 for listener in sendmail.listeners):
        yield failure("paths", "a list of filters names milterd twice, so it scans mail twice", "remove one")
    yield from _release_problems(config, sendmail)
    if not any(listener.ours for listener in sendmail.listeners):
        fix = f"use INPUT_MAIL_FILTER, or name it in the listener's InputMailFilters, and {_REBUILD}"
        yield failure("sendmail", "milterd is defined, but no listener uses it", fix)


def check_sendmail(config: Config, sendmail: Sendmail) -> list[Finding]:
    all_well = ok("sendmail", f"{sendmail.path} uses milterd, and mail flows on without it")
    return or_else(_problems(config, sendmail), all_well)
