"""Read Postfix's settings as each of its SMTP listeners sees them, with Postfix's own commands."""

import re
import subprocess
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from milterd.config import Config
from milterd.doctor.mail_server import Listener, Lookup, Milter, Postfix, port_number, reaches, read_endpoint
from milterd.errors import MilterdError
from milterd.system.processes import find_program
from milterd.system.sockets import Address, parse_socket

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


def _dialled(spec: str, queue: Path, chroot: bool) -> Address | None:
    """Postfix works in its queue directory, which in a chroot is also its root."""
    address = read_endpoint(spec)
    if not isinstance(address, str):
        return None if "@" in spec else address  # That form is Sendmail's.
    path = queue / (address.lstrip("/") if chroot else address)
    return None if chroot and not path.resolve().is_relative_to(queue) else str(path)


def _milters(value: str, ours: Address, queue: Path, chroot: bool) -> list[Milter]:
    milters = []
    for entry in re.findall(rf"{_BRACED}|[^\s,{{}}]+", value):
        if parts := words(re.sub(r"\s*=\s*", "=", re.sub("[{}]", " ", entry))):
            spec, options = parts[0], dict(part.partition("=")[::2] for part in parts[1:])
            is_ours = reaches(_dialled(spec, queue, chroot), ours)
            is_meant = is_ours or reaches(read_endpoint(spec), ours) or reaches(_dialled(spec, queue, False), ours)
            milters.append(Milter(spec, spec, options, is_ours, is_meant))
    return milters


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


class _Aliases:
    """Follows an address through Postfix's virtual aliases, and then through its local ones."""

    def __init__(self, instance: list[str], settings: Mapping[str, str]) -> None:
        self._instance, self._settings, self._origin = instance, settings, settings["myorigin"]
        if self._origin.startswith("/"):  # Debian keeps the name in a file.
            self._origin = Path(self._origin).read_text().strip()
        self._local_domains = {domain.lower() for domain in words(settings["mydestination"])}
        self._seen: set[str] = set()

    def _look_up(self, program: str, setting: str, key: str) -> list[str]:
        for table in re.findall(rf"(?:{_BRACED}|[^\s,{{}}])+", self._settings[setting]):
            if found := _run(program, *self._instance, "-q", key, "--", table.removeprefix("proxy:")).stdout.strip():
                return [target.strip() for target in found.split(",")]
        return []

    def _is_new(self, step: str) -> bool:
        is_new = step not in self._seen and len(self._seen) < _MAX_ALIASES
        self._seen.add(step)
        return is_new

    def ends(self, address: str) -> list[str]:
        """Return where mail to an address ends. A mailbox on the mail server itself has no domain."""
        if address.startswith(("/", "|", '"|', ":include:")):
            return [address]
        user, _, domain = address.lower().partition("@")
        domain = domain or self._origin.lower()
        whole, is_local = f"{user}@{domain}", domain in self._local_domains
        if self._is_new(whole):
            for key in (whole, *[user] * (is_local or domain == self._origin.lower()), "@" + domain):
                if targets := self._look_up("postmap", "virtual_alias_maps", key):
                    return [end for target in targets for end in self.ends(user * target.startswith("@") + target)]
        return self._local_ends(user) if is_local else [whole]

    def _local_ends(self, user: str) -> list[str]:
        targets = self._look_up("postalias", "alias_maps", user) if self._is_new(user) else []
        return [end for target in targets for end in self.ends(target)] or [user]


def read_postfix(config: Config, directory: Path | None) -> Postfix:
    """Without a `directory`, postconf uses MAIL_CONFIG or its own default."""
    instance = ["-c", str(directory.absolute())] if directory else []
    settings, fields, overrides = (_postconf(*instance, option) for option in ("-x", "-xF", "-xP"))
    ours, queue = parse_socket(config.milter.socket), Path(settings["queue_directory"]).resolve()

    def listener(service: str) -> Listener:
        own = {key.rpartition("/")[2]: value for key, value in overrides.items() if key.startswith(f"{service}/")}
        seen = ChainMap(own, settings)
        chroot = {"y": True, "n": False}.get(fields[f"{service}/chroot"], settings["compatibility_level"] == "0")
        milters = "" if "no_milters" in seen["receive_override_options"] else seen["smtpd_milters"]
        name, _, kind = service.rpartition("/")
        port = 25 if kind == "pass" else port_number(name.rpartition(":")[2])  # postscreen passes on port 25's mail.
        return Listener(service, port, _milters(milters, ours, queue, chroot), chroot, own, seen)

    commands = {name.removesuffix("/command"): value for name, value in fields.items() if name.endswith("/command")}
    listeners = [listener(service) for service, command in commands.items() if command.split()[:1] == ["smtpd"]]
    digest_to = config.quarantine.digest_to if config.policy.holds_mail else ()
    return Postfix(
        listeners=listeners,
        settings=settings,
        queue=queue,
        instance=instance,
        written_milters=_postconf(*instance, "smtpd_milters")["smtpd_milters"],
        is_in_main_cf=any(milter.is_meant for milter in _milters(settings["smtpd_milters"], ours, queue, False)),
        non_smtpd_milters=_milters(settings["non_smtpd_milters"], ours, queue, False),
        lookups={each.service: _lookups(each.settings) for each in listeners},
        digest_ends={to: list(dict.fromkeys(_Aliases(instance, settings).ends(to))) for to in digest_to},
    )
