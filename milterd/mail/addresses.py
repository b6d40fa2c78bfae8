"""The one way in which addresses, scopes and networks are spelled and compared. Nothing here does I/O."""

import ipaddress
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from milterd.errors import MilterdError

MAX_ADDRESS_CHARACTERS = 320

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_SYNTAX = re.compile(r'[\s"\\()<>:;]')
_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*+)"?|\\(.)|(\[[^\[\]]*+\])|(.)', re.DOTALL)
_SCOPE_NAME = re.compile(r"[^\s@<>,*]*@[^\s@<>,*]+")


def without_syntax(address: str) -> str:
    """Leave what Postfix would deliver to: no quotes, comments, spaces, display name, group or source route."""
    kept, depth = "", 0
    for quoted, escaped, literal, plain in _TOKEN.findall(address):
        if plain == "(" or (plain == ")" and depth):
            depth += 1 if plain == "(" else -1
        elif depth or plain.isspace():
            continue
        elif plain in ("<", ":"):
            kept = ""
        elif plain in (">", ";"):
            break
        else:
            kept += re.sub(r"\\(.)", r"\1", quoted) or escaped or literal or plain
    return kept


def _quoted_if_need_be(part: str) -> str:
    """Without its quotes, "a b"@example.com would become another address when it is read again."""
    if not _SYNTAX.search(part) or re.fullmatch(r"\[[\w:.]*\]", part):
        return part
    return '"' + re.sub(r'["\\]', r"\\\g<0>", part) + '"'


@lru_cache(1024)  # A message's few addresses are asked for at each of its steps.
def canonical(address: str) -> str:
    """Return an address, a bare name or an @domain in lower case, with its domain as DNS spells it."""
    if _SYNTAX.search(address):
        address = "@".join(map(_quoted_if_need_be, without_syntax(address).rstrip(".").rsplit("@", 1)))
    plain = address.lower().rstrip(".")
    if plain.isascii():
        return plain
    user, at, domain = unicodedata.normalize("NFC", plain[:MAX_ADDRESS_CHARACTERS]).rpartition("@")
    if not at:
        return domain
    labels = (label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in domain.split("."))
    return f"{user}@{'.'.join(labels)}"


def domain_of(address: str) -> str:
    """Return the canonical domain without its @, or nothing for a bare name."""
    _, at, domain = canonical(address).rpartition("@")
    return domain if at else ""


def _parts(address: str) -> tuple[str, str, str]:
    """Return the user, the user without a +extension, and "@domain". Each may be empty."""
    plain = canonical(address)
    user, at, domain = plain.rpartition("@") if "@" in plain else (plain, "", "")
    return user, user.partition("+")[0] or user, at + domain


def mailbox_of(address: str) -> str:
    """Return the canonical address without its +extension.

    This is a guess, since only the mail server knows whether it has that delimiter. It must never give anyone access.
    """
    _, base, domain = _parts(address)
    return base + domain


def patterns_for(address: str) -> list[str]:
    """List the ways to name an address, the most specific first: user+x@domain, user@domain, user+x, user, @domain."""
    user, base, domain = _parts(address)
    return [pattern for pattern in dict.fromkeys((user + domain, base + domain, user, base, domain)) if pattern]


@dataclass(frozen=True)
class Scope:
    """The recipients whose mail and rules someone may see and change. With no names it covers nobody."""

    names: tuple[str, ...] = ()
    """Canonical addresses and @domains. An address covers only itself, since bob+sales may be another mailbox."""
    is_whole_site: bool = False

    @classmethod
    def of(cls, patterns: Iterable[str]) -> "Scope":
        """Read addresses and @domains as a person typed them."""
        names = []
        for pattern in map(str.strip, patterns):
            name = canonical(pattern)
            # Without its syntax, `@.` would name no domain, and `""@example.com` a whole one.
            is_same_kind = domain_of(name) and name.startswith("@") == pattern.startswith("@")
            if not (_SCOPE_NAME.fullmatch(pattern) and pattern.isprintable() and is_same_kind):
                raise MilterdError(f"{pattern[:80]!r} is not a recipient", "write user@domain or @domain")
            names.append(name)
        return cls(tuple(dict.fromkeys(names)))

    def covers(self, recipient: str) -> bool:
        """The recipient is an address or an @domain. An empty one stands for the whole site."""
        return self.is_whole_site or canonical(recipient) in self.names or f"@{domain_of(recipient)}" in self.names

    def __str__(self) -> str:
        return "the whole site" if self.is_whole_site else ", ".join(self.names)


WHOLE_SITE = Scope(is_whole_site=True)


@lru_cache(4096)
def parse_network(text: str) -> Network:
    """Also reads Postfix's bracketed form, so that `mynetworks` can be pasted."""
    try:
        network = ipaddress.ip_network(re.sub(r"[][]", "", text), strict=False)
    except ValueError:
        raise MilterdError(f"{text!r} is not a network", "write it like 192.0.2.0/24 or ::1") from None
    # Debian's mynetworks repeats 127.0.0.0/8 as [::ffff:127.0.0.0]/104.
    if isinstance(network, ipaddress.IPv6Network) and (address := network.network_address.ipv4_mapped):
        return ipaddress.IPv4Network((address, network.prefixlen - 96))
    return network


def ip_address_of(client: str) -> IpAddress | None:
    """Read a client's address as a mail server gives it. The result is None if the server does not know it."""
    try:
        address = ipaddress.ip_address(client.lower().removeprefix("ipv6:").partition("%")[0])
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address


def is_in_networks(client: str, networks: Iterable[str]) -> bool:
    address = ip_address_of(client)
    return address is not None and any(address in parse_network(network) for network in networks)
