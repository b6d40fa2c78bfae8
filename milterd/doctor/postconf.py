"""Read Postfix's settings as each of its SMTP listeners sees them, with Postfix's own commands."""

import re
import shlex
import subprocess
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path

from milterd.config import Config
from milterd.doctor.mail_server import Listener, Lookup, Milter, port_number, reaches
from milterd.errors import MilterdError
from milterd.system.processes import find_program
from milterd.system.sockets import parse_socket

_PATIENCE_SECONDS = 30
_MAX_ALIASES = 50
_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"  # Inside braces, commas and spaces part nothing.
_LOOKUP = re.compile(rf"\b(check_\w+_access|check_policy_service)[\s,]+(\w+:{_BRACED}|[^\s,{{]+)")
_STAGES = ("client", "helo", "sender", "relay", "recipient", "data", "end_of_data")
_TEXT_TABLES = ("btree", "cdb", "cidr", "dbm", "hash", "lmdb", "pcre", "regexp", "texthash")


def words(value: str) -> list[str]:
    return value.replace(",", " ").split()


def _run(name: str, *options: str) -> subprocess.CompletedProcess[str]:
    if not (program := find_program(name)):
        raise MilterdError(f"there is no `{name}`", "install Postfix, or leave out --postfix-config")
    try:
        return subprocess.run([program, *options], capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise MilterdError(f"`{name} {options[-1]}` did not finish", "run `postfix check`") from None


def _postconf(*options: str) -> dict[str, str]:
    result = _run("postconf", *options)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise MilterdError(cause, "mend Postfix's configuration, or name its folder with --postfix-config")
    lines = (line.partition(" =") for line in result.stdout.splitlines())
    return {name: value.strip() for name, _, value in lines}


def _table_text(table: str) -> str | None:
    kind, _, name = table.removeprefix("proxy:").partition(":")
    if kind in ("inline", "static") or name.startswith("{"):
        return table
    with suppress(OSError):
        return Path(name).read_text(errors="replace") if kind in _TEXT_TABLES else None
    return None


def _lookups(settings: Mapping[str, str]) -> list[Lookup]:
    """List the access tables and policy services that a listener asks, also through restriction classes."""
    classes = set(words(settings["smtpd_restriction_classes"]))
    texts = [settings[f"smtpd_{stage}_restrictions"] for stage in _STAGES]
    found: dict[tuple[str, str], Lookup] = {}
    while texts:
        text = texts.pop()
        named = classes.intersection(re.findall(r"\w+", text))
        classes -= named
        texts += [settings.get(name, "") for name in named]
        for restriction, table in _LOOKUP.findall(text):
            if (restriction, table) not in found:
                lookup = found[restriction, table] = Lookup(restriction, table, _table_text(table))
                texts.append(lookup.text or "")
    return list(found.values())


class Postfix:
    """All that the checks know of one instance. Without a `directory`, postconf uses MAIL_CONFIG or its own default."""

    def __init__(self, config: Config, directory: Path | None) -> None:
        self._instance = ["-c", str(directory.absolute())] if directory else []
        self.settings, fields, overrides = (_postconf(*self._instance, option) for option in ("-x", "-xF", "-xP"))
        self.queue, self.ours = Path(self.settings["queue_directory"]).resolve(), parse_socket(config.milter.socket)
        commands = {key.removesuffix("/command"): value for key, value in fields.items() if key.endswith("/command")}
        services = [service for service, command in commands.items() if command.split()[:1] == ["smtpd"]]
        self.listeners = [self._listener(service, fields[f"{service}/chroot"], overrides) for service in services]
        self.milters = {name: self._milters(self.settings[name]) for name in ("smtpd_milters", "non_smtpd_milters")}
        """These are main.cf's, whatever the listeners put in their place."""
        self.written_milters = _postconf(*self._instance, "smtpd_milters")["smtpd_milters"]
        """That setting with its $names, as main.cf has them."""
        digest_to = config.quarantine.digest_to if config.policy.holds_mail else ()
        self.digest_ends = {to: list(dict.fromkeys(self._ends(to, set()))) for to in digest_to}
        """Where the aliases lead each address in `quarantine.digest_to`."""

    def commands_to_edit(self, *arguments: str) -> str:
        commands = (["postconf", *self._instance, *arguments], ["postfix", *self._instance, "reload"])
        return " && ".join(map(shlex.join, commands))

    def _listener(self, service: str, chroot_field: str, overrides: Mapping[str, str]) -> Listener:
        own = {key.rpartition("/")[2]: value for key, value in overrides.items() if key.startswith(f"{service}/")}
        seen = ChainMap(own, self.settings)
        chroot = {"y": True, "n": False}.get(chroot_field, self.settings["compatibility_level"] == "0")
        milters = "" if "no_milters" in seen["receive_override_options"] else seen["smtpd_milters"]
        name, _, kind = service.rpartition("/")
        port = 25 if kind == "pass" else port_number(name.rpartition(":")[2])  # postscreen passes on port 25's mail.
        return Listener(service, port, self._milters(milters, chroot), chroot, own, seen, _lookups(seen))

    def _milters(self, value: str, chroot: bool = False) -> list[Milter]:
        """Postfix works in its queue directory, which in a chroot is also its root."""
        milters = []
        for entry in re.findall(rf"{_BRACED}|[^\s,{{}}]+", value):
            if parts := words(re.sub(r"\s*=\s*", "=", re.sub("[{}]", " ", entry))):
                spec, options = parts[0], dict(part.partition("=")[::2] for part in parts[1:])
                is_sendmails_form = "@" in spec and not isinstance(self.ours, str)
                is_ours = reaches(spec, self.ours, self.queue, chroot) and not is_sendmails_form
                is_meant = is_ours or reaches(spec, self.ours, self.queue) or reaches(spec, self.ours)
                milters.append(Milter(spec, spec, options, is_ours, is_meant))
        return milters

    def _look_up(self, program: str, setting: str, keys: list[str]) -> list[str]:
        """Return the targets of the first key that a table has."""
        for key, table in product(keys, re.findall(rf"(?:{_BRACED}|[^\s,{{}}])+", self.settings[setting])):
            if found := _run(program, *self._instance, "-q", key, "--", table.removeprefix("proxy:")).stdout.strip():
                return [target.strip() for target in found.split(",")]
        return []

    def _ends(self, address: str, seen: set[str]) -> list[str]:
        """Follow an address through the virtual aliases, and then the local ones. A local mailbox has no domain."""
        if address.startswith(("/", "|", '"|', ":include:")) or len(seen) > _MAX_ALIASES:
            return [address]
        if (origin := self.settings["myorigin"]).startswith("/"):  # Debian keeps the name in a file.
            origin = Path(origin).read_text().strip()
        user, _, domain = address.lower().partition("@")
        domain = domain or origin.lower()
        whole, is_local, targets = f"{user}@{domain}", domain in words(self.settings["mydestination"].lower()), []
        if whole not in seen:
            seen.add(whole)
            keys = [whole, user, "@" + domain] if is_local or domain == origin.lower() else [whole, "@" + domain]
            targets = [user * to.startswith("@") + to for to in self._look_up("postmap", "virtual_alias_maps", keys)]
        if is_local and not targets and user not in seen:
            seen.add(user)
            targets = self._look_up("postalias", "alias_maps", [user])
        return [end for target in targets for end in self._ends(target, seen)] or [user if is_local else whole]
