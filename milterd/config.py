"""The settings, and reading them from YAML. A wrong key or value names the file, the key and the fix."""

import ipaddress
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from milterd.bayes.scale import MAX_POINTS, TAG_AT
from milterd.errors import MilterdError
from milterd.system.sockets import parse_host_port, parse_socket

DEFAULT_PATH = Path("/etc/milterd/milterd.yaml")
MAX_WORKERS = 64
_MAX_FILE_BYTES = 1 << 20

Points = Annotated[float, Meta(ge=TAG_AT, le=MAX_POINTS)]
Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Days = Annotated[int, Meta(ge=1, le=3650)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class MilterConfig(Section, frozen=True):
    socket: str = "unix:/var/spool/postfix/milterd/milter.sock"
    group: str | None = None
    workers: Annotated[int, Meta(ge=1, le=MAX_WORKERS)] = 2
    pin_workers: bool = True
    scan_seconds: Annotated[float, Meta(gt=0, le=25)] = 10.0


class PolicyConfig(Section, frozen=True):
    quarantine_at: Points | None = None
    reject_at: Points | None = None
    tag_subject: bool = False
    shadow: bool = False
    internal_networks: tuple[str, ...] = ("127.0.0.0/8", "::1")
    exempt_recipients: tuple[str, ...] = ("postmaster", "abuse")
    spam_traps: tuple[str, ...] = ()


class LearningConfig(Section, frozen=True):
    spam_prior: Annotated[float, Meta(gt=0, lt=1)] | None = None
    max_samples: Annotated[int, Meta(ge=200, le=1_000_000)] = 50_000
    keep_generations: Annotated[int, Meta(ge=2, le=1000)] = 10


class QuarantineConfig(Section, frozen=True):
    smtp: str | None = None
    keep_days: Days = 30
    max_total_mb: Count = 5000
    max_message_mb: Count = 50
    digest_to: tuple[str, ...] = ("postmaster",)


class DecisionsConfig(Section, frozen=True):
    keep_days: Days = 30
    max_entries: Count = 2_000_000


class SpamdConfig(Section, frozen=True):
    socket: str | None = None
    group: str | None = None


class MetricsConfig(Section, frozen=True):
    listen: str | None = None


class WebConfig(Section, frozen=True):
    listen: str = "127.0.0.1:9811"
    proxy: str | None = None


class Config(Section, frozen=True):
    store: str = "/var/lib/milterd"
    database: str | None = None
    milter: MilterConfig = MilterConfig()
    policy: PolicyConfig = PolicyConfig()
    learning: LearningConfig = LearningConfig()
    quarantine: QuarantineConfig = QuarantineConfig()
    decisions: DecisionsConfig = DecisionsConfig()
    spamd: SpamdConfig = SpamdConfig()
    metrics: MetricsConfig = MetricsConfig()
    web: WebConfig = WebConfig()


def _check_network(text: str) -> None:
    try:
        parse_network(text)
    except ValueError:
        raise MilterdError(f"{text!r} is not a network", "write it like 192.0.2.0/24 or ::1") from None


def parse_network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    """Also reads Postfix's bracketed form, so that `mynetworks` can be pasted."""
    network = ipaddress.ip_network(re.sub(r"[][]", "", text), strict=False)
    # Debian's mynetworks repeats 127.0.0.0/8 as [::ffff:127.0.0.0]/104.
    if isinstance(network, ipaddress.IPv6Network) and (address := network.network_address.ipv4_mapped):
        return ipaddress.IPv4Network((address, network.prefixlen - 96))
    return network


def _check_recipient(text: str) -> None:
    if not re.fullmatch(r"[^\s@<>,]*(@[^\s@<>,]+)?", text) or not text:
        raise MilterdError(f"{text!r} is not a recipient", "write user@domain, user or @domain, one to a list item")


def _check_mailbox(text: str) -> None:
    if text.startswith("@"):
        raise MilterdError(f"{text!r} is a whole domain", "write user@domain or user")
    _check_recipient(text)


def check_database_url(url: str) -> None:
    if not re.match(r"postgres(ql)?(\+psycopg)?://", url):
        raise MilterdError(
            "this is not a PostgreSQL URL", "write postgresql://USER@HOST/NAME, or leave it out for SQLite"
        )


_CHECKS: dict[str, Callable[[str], object]] = {
    "database": check_database_url,
    "milter.socket": parse_socket,
    "policy.internal_networks": _check_network,
    "policy.exempt_recipients": _check_recipient,
    "policy.spam_traps": _check_recipient,
    "quarantine.smtp": parse_host_port,
    "quarantine.digest_to": _check_mailbox,
    "spamd.socket": parse_socket,
    "metrics.listen": parse_host_port,
    "web.listen": parse_host_port,
    "web.proxy": _check_network,
}


def _keys(section: type[Section], prefix: str = "") -> list[str]:
    keys = []
    for field in msgspec.structs.fields(section):
        keys.append(prefix + field.name)
        if isinstance(field.default, Section):
            keys += _keys(type(field.default), f"{field.name}.")
    return keys


def _unknown_key(key: str) -> MilterdError:
    import difflib

    known, name = _keys(Config), key.rpartition(".")[2]
    likely = [other for other in known if other.endswith(f".{name}")] or difflib.get_close_matches(key, known, 1)
    siblings = [other for other in known if other.rpartition(".")[0] == key.rpartition(".")[0]]
    fix = f"did you mean {likely[0]}?" if likely else f"remove it, or use one of {', '.join(siblings)}"
    if key in known:
        fix = "write each part of the name on its own line, the second indented"
    return MilterdError(f"{key!r} is not a setting", f"{fix}")


def _allowed(kind: Any) -> str:
    """Describe the values of a msgspec type."""
    match kind:
        case msgspec.inspect.UnionType():
            return _allowed(kind.types[0]) + ", or leave it out"
        case msgspec.inspect.IntType():
            return f"a whole number from {kind.ge} to {kind.le}"
        case msgspec.inspect.FloatType():
            low = f"above {kind.gt}" if kind.ge is None else f"of at least {kind.ge}"
            return f"a number {low} and " + (f"below {kind.lt}" if kind.le is None else f"at most {kind.le}")
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.VarTupleType():
            return 'a list of text, like ["a", "b"]'
    return "text, in quotes if need be"


def _read_section(section: type[Section], given: object, prefix: str = "") -> Any:
    if not isinstance(given, dict | None):
        raise MilterdError(
            f"{prefix[:-1] or 'the file'} must hold settings, each written as 'key: value' on its own line"
        )
    fields = {field.name: field for field in msgspec.structs.fields(section)}
    values = {}
    for name, value in (given or {}).items():
        key = f"{prefix}{name}"
        if name not in fields:
            raise _unknown_key(key)
        if isinstance(fields[name].default, Section):
            values[name] = _read_section(type(fields[name].default), value, f"{key}.")
            continue
        if isinstance(value, str) and isinstance(fields[name].default, tuple):
            value = [value]
        try:
            values[name] = value = msgspec.convert(value, fields[name].type, strict=False)
        except msgspec.ValidationError:
            found = (
                "empty"
                if value is None
                else f"a {type(value).__name__}"
                if isinstance(value, list | dict)
                else repr(value)
            )
            allowed = _allowed(msgspec.inspect.type_info(fields[name].type))
            raise MilterdError(f"{key} is {found}", f"use {allowed}") from None
        if key in _CHECKS and value is not None:
            try:
                for item in value if isinstance(value, tuple) else [value]:
                    _CHECKS[key](item)
            except MilterdError as error:
                raise MilterdError(f"{key}: {error}") from None
    return section(**values)


def _parse_yaml(raw: bytes) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping = {}
            for key, value in node.value:
                name = str(key.value).lower() if isinstance(key, yaml.ScalarNode) else "?"
                if name in mapping:  # PyYAML would keep the last, and drop the first in silence.
                    raise MilterdError(f"line {key.start_mark.line + 1}: {name!r} appears twice", "merge the two")
                mapping[name] = self.construct_object(value, deep=True)
            return mapping

    # YAML would read 010 as 8 and 1:30 as 90.
    Loader.add_constructor(
        "tag:yaml.org,2002:int",
        lambda _, node: int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value,
    )
    try:
        return yaml.load(raw, Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        fix = "indent with spaces, and quote text that holds : [ @ or *"
        if "\u00a0".encode() in raw:  # Pasted from a web page.
            fix = "the file has no-break spaces, so retype them as plain ones"
        raise MilterdError(f"line {number + 1}: {error.problem}", f"{fix}") from None
    except yaml.YAMLError:
        raise MilterdError("this is not UTF-8 text", "save it as UTF-8") from None
    except (RecursionError, ValueError, LookupError, AttributeError, TypeError):  # PyYAML lets these through.
        raise MilterdError("a value is nested too deeply, or is not of its YAML type", "put it in quotes") from None


def _check_together(config: Config) -> None:
    hold, reject = config.policy.quarantine_at, config.policy.reject_at
    if hold is not None and config.quarantine.smtp is None:
        raise MilterdError("policy.quarantine_at needs quarantine.smtp", "set it to a listener without milters")
    if hold is not None and reject is not None and reject <= hold:
        raise MilterdError(
            f"policy.reject_at is {reject}, so nothing would be held", "put it above policy.quarantine_at"
        )
    if config.spamd.socket and parse_socket(config.spamd.socket) == parse_socket(config.milter.socket):
        raise MilterdError("spamd.socket is the same as milter.socket", "give each its own")
    if not config.store or config.store[0] == "~" or "\0" in config.store:
        raise MilterdError(f"store is {config.store!r}", "write the folder's path in full")


def read_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise MilterdError("it is over 1 MiB, so it cannot be a config file", "check the path")
        config: Config = _read_section(Config, _parse_yaml(raw))
        _check_together(config)
    except OSError as error:
        raise MilterdError(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None
    except MilterdError as error:
        raise MilterdError(f"{path}: {error}") from None
    return msgspec.structs.replace(config, store=str(path.absolute().parent / config.store))


def find_config(path: Path | None, store: Path | None) -> tuple[Config, Path | None]:
    """Apply --config and --store, and say which file was used.

    The machine's own config belongs to its own store, and is not used for another.
    """
    # Not exists(): a file that we may not look at is an error, not a reason to use the defaults.
    has_default = os.path.lexists(DEFAULT_PATH) or (
        DEFAULT_PATH.parent.is_dir() and not os.access(DEFAULT_PATH.parent, os.X_OK)
    )
    readable = has_default and (store is None or os.access(DEFAULT_PATH, os.R_OK))
    used = path or (DEFAULT_PATH if readable else None)
    config = read_config(used) if used else Config()
    if store is None:
        return config, used
    if path is None and store.resolve() != Path(config.store).resolve():
        config, used = Config(), None
    return msgspec.structs.replace(config, store=str(store.absolute())), used


def load_config(path: Path | None = None, store: Path | None = None) -> Config:
    return find_config(path, store)[0]
