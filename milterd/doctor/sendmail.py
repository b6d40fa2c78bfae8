"""Check in sendmail.cf that milterd is defined, is used, and does not stop mail when it is down."""

import re
from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.endpoints import port_number, reaches, read_endpoint
from milterd.doctor.findings import Finding, failure, ok, or_else
from milterd.doctor.release import sendmail_release_problems
from milterd.doctor.timeouts import timeout_problems
from milterd.system.sockets import Address, parse_socket

DEFAULT_CF = Path("/etc/mail/sendmail.cf")
TIMEOUTS = "C:5s;S:10s;R:30s;E:30s"
_DEFAULT_TIMEOUTS = "C:5m;S:10s;R:10s;E:5m"
_REBUILD = "run sendmailconfig"


def _fields(text: str) -> dict[str, str]:
    """Sendmail reads only the first letter of a field's name."""
    pairs = (field.partition("=") for field in text.split(","))
    return {name.strip()[:1].upper(): value.strip() for name, _, value in pairs}


def _spec(address: Address) -> str:
    if isinstance(address, str):
        return f"unix:{address}"
    return f"inet{'6' if ':' in address.host else ''}:{address.port}@{address.host}"


def _options(text: str, name: str) -> list[str]:
    return re.findall(rf"(?im)^O[ \t]+{name}[ \t]*=(.*)", text)


def _names(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _problems(config: Config, text: str) -> Iterator[Finding]:
    address = parse_socket(config.milter.socket)
    defined = {name: _fields(rest) for name, rest in re.findall(r"(?m)^X([^\s,]+)\s*,(.*)", text)}
    ours = {name: fields for name, fields in defined.items() if reaches(read_endpoint(fields.get("S", "")), address)}
    definition = f"`S={_spec(address)}, T={TIMEOUTS}'"
    if not ours:
        fix = f"add INPUT_MAIL_FILTER(`milterd', {definition}) to sendmail.mc, and {_REBUILD}"
        yield failure("sendmail", f"no filter has milterd's socket, {_spec(address)}", fix)
        return
    for name, fields in ours.items():
        fix = f"in sendmail.mc, define it as {definition}, and {_REBUILD}"
        if fields.get("F"):
            yield failure("default action", f"{name} has F={fields['F']}, so mail stops whenever milterd is down", fix)
        terms = f"{_DEFAULT_TIMEOUTS};{fields.get('T', '')}"
        timeouts = {f"the timeout {letter}": text for letter, text in re.findall(r"([CSRE])\s*:\s*(\w+)", terms)}
        # Sendmail waits R for each reply, the verdict among them, and E for all the replies to a message's end.
        yield from timeout_problems(config, timeouts, {"the timeout R", "the timeout E"}, fix)

    everywhere = _names(" ".join(_options(text, "InputMailFilters")[-1:]))
    scanning = False
    for listener in map(_fields, _options(text, "DaemonPortOptions") or [""]):
        filters = _names(listener.get("I", "")) or everywhere  # An empty list means the global one.
        times = sum(name in ours for name in filters)
        scanning |= times > 0
        if times > 1:
            yield failure("paths", "a list of filters names milterd twice, so it scans mail twice", "remove one")
        yield from sendmail_release_problems(config, port_number(listener.get("P", "25")), filters, ours)
    if not scanning:
        fix = f"use INPUT_MAIL_FILTER, or name it in the listener's InputMailFilters, and {_REBUILD}"
        yield failure("sendmail", "milterd is defined, but no listener uses it", fix)


def check_sendmail(config: Config, path: Path) -> Iterator[Finding]:
    text = re.sub(r"\n[ \t]+", " ", path.read_text(errors="replace"))
    yield from or_else(_problems(config, text), ok("sendmail", f"{path} uses milterd, and mail flows on without it"))
