"""Postfix's settings as each of its SMTP listeners sees them, read through `postconf`."""

import re
import shutil
import subprocess
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from milterd.doctor.endpoints import port_number
from milterd.errors import MilterdError

_PATIENCE_SECONDS = 30


class Milter(NamedTuple):
    """An entry of a list such as smtpd_milters, with the settings in its braces."""

    socket: str
    options: Mapping[str, str]


class Listener(NamedTuple):
    """An smtpd service of master.cf."""

    service: str
    """As `postconf -P` names it, such as smtp/inet."""
    chroot: bool
    overrides: Mapping[str, str]
    settings: Mapping[str, str]

    @property
    def port(self) -> int | None:
        name, _, kind = self.service.rpartition("/")
        # Behind postscreen, smtpd is passed its connections.
        return 25 if kind == "pass" else port_number(name.rpartition(":")[2])

    @property
    def milters(self) -> list[Milter]:
        if "no_milters" in self.settings["receive_override_options"]:
            return []
        return parse_milters(self.settings["smtpd_milters"])

    def option(self, milter: Milter, name: str) -> str:
        return milter.options.get(name, self.settings[f"milter_{name}"])


class Postfix(NamedTuple):
    settings: Mapping[str, str]
    listeners: list[Listener]
    written_milters: str
    """smtpd_milters with its $names as main.cf has them."""


def words(value: str) -> list[str]:
    return value.replace(",", " ").split()


def parse_milters(value: str) -> list[Milter]:
    milters = []
    for entry in re.findall(r"\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,{}]+", value):
        if parts := words(re.sub(r"\s*=\s*", "=", re.sub("[{}]", " ", entry))):
            milters.append(Milter(parts[0], dict(part.partition("=")[::2] for part in parts[1:])))
    return milters


def find_postconf() -> str | None:
    return shutil.which("postconf") or shutil.which("postconf", path="/usr/sbin")


def _ask(directory: Path | None, *options: str) -> dict[str, str]:
    program = find_postconf()
    if not program:
        raise MilterdError("there is no `postconf`", "install Postfix, or leave out --postfix-config")
    command = [program, *(["-c", str(directory)] if directory else []), *options]
    try:
        result = subprocess.run(command, capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise MilterdError("`postconf` did not finish", "run `postfix check`") from None
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise MilterdError(f"{cause}", "mend Postfix's configuration, or name its folder with --postfix-config")
    lines = (line.partition(" =") for line in result.stdout.splitlines())
    return {name: value.strip() for name, _, value in lines}


def read_postfix(directory: Path | None) -> Postfix:
    """Without a `directory`, postconf uses MAIL_CONFIG or its own default."""
    settings, fields, overrides = (_ask(directory, option) for option in ("-x", "-xF", "-xP"))
    chroot_by_default = settings["compatibility_level"] == "0"
    listeners = []
    for name, command in fields.items():
        service, _, field = name.rpartition("/")
        if field == "command" and command.split()[:1] == ["smtpd"]:
            own = {key.rpartition("/")[2]: value for key, value in overrides.items() if key.startswith(f"{service}/")}
            chroot = {"y": True, "n": False}.get(fields[f"{service}/chroot"], chroot_by_default)
            listeners.append(Listener(service, chroot, own, ChainMap(own, settings)))
    return Postfix(settings, listeners, _ask(directory, "smtpd_milters")["smtpd_milters"])
