"""Read Sendmail's filters and listeners from sendmail.cf."""

import re
from pathlib import Path

from milterd.config import Config
from milterd.doctor.mail_server import Listener, Milter, Sendmail, port_number, reaches, read_endpoint
from milterd.system.sockets import parse_socket

DEFAULT_CF = Path("/etc/mail/sendmail.cf")


def _fields(text: str) -> dict[str, str]:
    """Sendmail reads only the first letter of a field's name."""
    pairs = (field.partition("=") for field in text.split(","))
    return {name.strip()[:1].upper(): value.strip() for name, _, value in pairs}


def _options(text: str, name: str) -> list[str]:
    return re.findall(rf"(?im)^O[ \t]+{name}[ \t]*=(.*)", text)


def read_sendmail(config: Config, path: Path) -> Sendmail:
    text, defined = re.sub(r"\n[ \t]+", " ", path.read_text(errors="replace")), {}
    for name, rest in re.findall(r"(?m)^X([^\s,]+)\s*,(.*)", text):
        options = _fields(rest)
        is_ours = reaches(read_endpoint(options.get("S", "")), parse_socket(config.milter.socket))
        defined[name] = Milter(name, options.get("S", ""), options, is_ours, is_ours)
    everywhere, listeners = " ".join(_options(text, "InputMailFilters")[-1:]), []
    for fields in map(_fields, _options(text, "DaemonPortOptions") or [""]):
        names = re.findall(r"[^\s,;]+", fields.get("I") or everywhere)  # An empty list means the global one.
        milters = [defined.get(name) or Milter(name, "", {}, False, False) for name in names]
        listeners.append(Listener(fields.get("N", ""), port_number(fields.get("P", "25")), milters))
    return Sendmail(listeners, path, list(defined.values()))
