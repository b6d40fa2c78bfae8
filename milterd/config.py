"""The settings, with their defaults and the values that each allows. `config_file` reads them from YAML."""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, ClassVar, NamedTuple

import msgspec
from msgspec import UNSET, Meta, UnsetType

from milterd.bayes.scale import MAX_POINTS, TAG_AT
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, parse_network, patterns_for
from milterd.system.sockets import HostPort, parse_host_port, parse_socket

MAX_WORKERS = 64

Points = Annotated[float, Meta(ge=1.0, le=MAX_POINTS)]
Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Days = Annotated[int, Meta(ge=1, le=3650)]
Checks = dict[str, Callable[[str], object]]


def parse_nameserver(text: str) -> HostPort:
    """Read an IP address, with a port or without."""
    with suppress(ValueError):
        return HostPort(str(ipaddress.ip_address(text.strip("[]"))), 53)
    with suppress(ValueError, MilterdError):
        address = parse_host_port(text, loopback="")
        return HostPort(str(ipaddress.ip_address(address.host)), address.port)
    raise MilterdError(f"{text!r} is not a name server", "write its IP address, like 127.0.0.1 or 127.0.0.1:5353")


def _check_recipient(text: str) -> None:
    if not re.fullmatch(r"[^\s@<>,*]*(@[^\s@<>,*]+)?", text) or not text:
        raise MilterdError(f"{text!r} is not a recipient", "write user@domain, user or @domain, one to a list item")


def _check_mailbox(text: str) -> None:
    if text.startswith("@"):
        raise MilterdError(f"{text!r} is a whole domain", "write user@domain or user")
    _check_recipient(text)


def _check_web_url(text: str) -> None:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text, re.ASCII):
        raise MilterdError(f"{text!r} is not the page's address", "write it like https://mail.example.com/milterd/")


def _check_blocklist(text: str) -> None:
    if not re.fullmatch(r"([\w-]{1,63}\.)+[A-Za-z][\w-]*\.?", text, re.ASCII):
        raise MilterdError(f"{text!r} is not a blocklist", "write its DNS zone alone, like bl.example.org")


def _check_name(text: str) -> None:
    if "@" in text or "," in text or not re.search(r"[^\W\d_]{2}", text):
        fix = "write each as a list item, with no address or comma in it, like [Ann Lee, Bob Smith]"
        raise MilterdError(f"{text!r} is not one person's name", fix)


def _check_extension(text: str) -> None:
    if not re.fullmatch(r"\.?[\w-]+", text):
        raise MilterdError(f"{text!r} is not a file's extension", "write them like [exe, js, iso]")


def check_database_url(url: str) -> None:
    if not re.match(r"postgres(ql)?(\+psycopg)?://", url):
        raise MilterdError(
            "this is not a PostgreSQL URL", "write postgresql://USER@HOST/NAME, or leave it out for SQLite"
        )


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """msgspec checks each value's type and range. `checks` names the settings whose text has a form of its own."""

    checks: ClassVar[Checks] = {}

    def __post_init__(self) -> None:
        for name, check in self.checks.items():
            value = getattr(self, name)
            try:
                for text in [value] if isinstance(value, str) else value or ():
                    check(text)
            except MilterdError as error:
                section = type(self).__name__.removesuffix("Config").lower()  # WebConfig is the section `web`.
                raise error.within(f"{section}.{name}" if section else name) from None


class MilterConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {"socket": parse_socket}

    socket: str = "unix:/var/spool/postfix/milterd/milter.sock"
    group: str | None = None
    workers: Annotated[int, Meta(ge=1, le=MAX_WORKERS)] = 2
    pin_workers: bool = True
    scan_seconds: Annotated[float, Meta(gt=0, le=25)] = 10.0


class Levels(NamedTuple):
    """The points from which one recipient's mail is tagged, held and rejected."""

    tag_at: float
    quarantine_at: float | None
    reject_at: float | None


class RecipientConfig(Section, frozen=True):
    """A level that is left out comes from the less specific entries, and at last from the site."""

    tag_at: Points | UnsetType = UNSET
    quarantine_at: Points | UnsetType | None = UNSET
    reject_at: Points | UnsetType | None = UNSET

    @property
    def given(self) -> dict[str, float | None]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not UNSET}


class PolicyConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {
        **dict.fromkeys(("internal_networks", "relays"), parse_network),
        **dict.fromkeys(("recipients", "exempt_recipients", "spam_traps"), _check_recipient),
        "protected_names": _check_name,
        "blocked_attachments": _check_extension,
    }

    tag_at: Points = TAG_AT
    quarantine_at: Points | None = None
    reject_at: Points | None = None
    recipients: dict[str, RecipientConfig] = {}
    tag_subject: bool = False
    shadow: bool = False
    previous_filter: bool = False
    trust_replies: bool = True
    internal_networks: tuple[str, ...] = ("127.0.0.0/8", "::1")
    relays: tuple[str, ...] = ()
    exempt_recipients: tuple[str, ...] = ("postmaster", "abuse")
    spam_traps: tuple[str, ...] = ()
    tag_forgeries: bool = True
    protected_names: tuple[str, ...] = ()
    blocked_attachments: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        """Recipients are looked up in their canonical form, in which bücher.example is xn--bcher-kva.example."""
        super().__post_init__()
        entries = {canonical(name): entry for name, entry in self.recipients.items()}
        if len(entries) < len(self.recipients):
            raise MilterdError("policy.recipients has one name in two spellings", "merge the two")
        msgspec.structs.force_setattr(self, "recipients", entries)

    def levels_for(self, recipient: str = "") -> Levels:
        """Without a recipient, return the site's own levels."""
        return self.levels_of(patterns_for(recipient))

    def levels_of(self, patterns: list[str]) -> Levels:
        """The patterns come with the most specific first."""
        levels = Levels(self.tag_at, self.quarantine_at, self.reject_at)
        for pattern in reversed(patterns):
            if entry := self.recipients.get(pattern):
                levels = levels._replace(**entry.given)  # type: ignore[arg-type]
        return levels

    @property
    def holds_mail(self) -> bool:
        return bool(self.quarantine_at) or any(entry.quarantine_at for entry in self.recipients.values())


class LearningConfig(Section, frozen=True):
    spam_prior: Annotated[float, Meta(gt=0, lt=1)] | None = None
    max_samples: Annotated[int, Meta(ge=200, le=1_000_000)] = 50_000
    keep_generations: Annotated[int, Meta(ge=2, le=1000)] = 10


class QuarantineConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {"smtp": parse_host_port, "digest_smtp": parse_host_port, "digest_to": _check_mailbox}

    smtp: str | None = None
    digest_smtp: str | None = None
    keep_days: Days = 30
    max_total_mb: Count = 5000
    max_message_mb: Count = 50
    digest_to: tuple[str, ...] = ("postmaster",)


class DecisionsConfig(Section, frozen=True):
    keep_days: Days = 30
    max_entries: Count = 2_000_000


class DnsConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {
        "nameservers": parse_nameserver,
        **dict.fromkeys(("client_blocklists", "domain_blocklists"), _check_blocklist),
    }

    nameservers: tuple[str, ...] = ()
    client_blocklists: tuple[str, ...] = ()
    domain_blocklists: tuple[str, ...] = ()


class OutgoingConfig(Section, frozen=True):
    max_recipients_per_hour: Count | None = None


class SpamdConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {"socket": parse_socket}

    socket: str | None = None
    group: str | None = None


class MetricsConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {"listen": parse_host_port}

    listen: str | None = None


class WebConfig(Section, frozen=True):
    checks: ClassVar[Checks] = {"listen": parse_host_port, "proxy": parse_network, "url": _check_web_url}

    listen: str = "127.0.0.1:9811"
    proxy: str | None = None
    url: str | None = None


class Config(Section, frozen=True):
    checks: ClassVar[Checks] = {"database": check_database_url}

    store: str = "/var/lib/milterd"
    database: str | None = None
    milter: MilterConfig = MilterConfig()
    policy: PolicyConfig = PolicyConfig()
    learning: LearningConfig = LearningConfig()
    quarantine: QuarantineConfig = QuarantineConfig()
    decisions: DecisionsConfig = DecisionsConfig()
    dns: DnsConfig = DnsConfig()
    outgoing: OutgoingConfig = OutgoingConfig()
    spamd: SpamdConfig = SpamdConfig()
    metrics: MetricsConfig = MetricsConfig()
    web: WebConfig = WebConfig()
