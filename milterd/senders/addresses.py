"""Find the addresses in From, and compare addresses as rules name them. Nothing here does I/O."""

import ipaddress
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from milterd.config import parse_network
from milterd.mail.envelope import mailbox_of
from milterd.mail.headers import Header

MAX_AUTHORS = 10
MAX_ADDRESS_CHARACTERS = 320
_MAX_FROM_BYTES = 4000

_FROM_IN_ANY_CASE = frozenset(map("".join, product("Ff", "Rr", "Oo", "Mm")))
_ADDRESS = r'[^\s"<>(),;:\\@]++@[^\s"<>(),;:\\@]++'
_USUAL_FROM = re.compile(
    rf'\s*+(?:(?:"[^"\\]*+"\s*+|[^"<>(),;:\\@]*+)<({_ADDRESS})>|({_ADDRESS})(?:\s++\([^()\\]*+\))?)\s*+'
)
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = r"\((?:[^()\\]|\\.|\((?:[^()\\]|\\.)*+\))*+\)"
_TOKEN = re.compile(
    rf"{_COMMENT}|<(?P<angled>(?:{_QUOTED}|[^<>\"()])*+)>|(?P<comma>[,;:])"
    rf'|(?P<word>(?:{_QUOTED}|[^\s"<>(),;:\\])++)|(?P<stray>\S)',
    re.DOTALL,
)
_WHOLE_ADDRESS = re.compile(r'(?:"[^"\\@]*+"|[^\s"<>(),;:\\@]++)@[^\s"<>(),;:\\@]++')
_network = lru_cache(4096)(parse_network)


def canonical(address: str) -> str:
    """Return the address or @domain in lower case, without quotes, and with its domain as DNS spells it."""
    plain = address.lower().replace('"', "").rstrip(".")
    if plain.isascii():
        return plain
    user, at, domain = unicodedata.normalize("NFC", plain[:MAX_ADDRESS_CHARACTERS]).rpartition("@")
    if not at:
        return domain
    labels = (label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in domain.split("."))
    return f"{user}@{'.'.join(labels)}"


def mailbox(address: str) -> str:
    """Return the canonical address without its +extension."""
    plain = canonical(address)
    return mailbox_of(plain) if "+" in plain else plain


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def is_in_networks(client_address: str, networks: Sequence[str]) -> bool:
    try:
        address = ipaddress.ip_address(client_address.removeprefix("::ffff:"))
    except ValueError:  # The mail server does not know the address.
        return False
    return any(address in _network(network) for network in networks)


def _addresses_in(text: str) -> list[str]:
    """A display name or a comment is never taken for an address. Whatever is malformed adds an empty one."""
    found: list[str] = []
    angled: list[str] = []
    bare: list[str] = []
    for token in _TOKEN.finditer(text + ","):
        if token["comma"]:
            found += angled or bare
            angled, bare = [], []
        elif token["angled"] is not None:
            angled.append(token["angled"].strip())
        elif token["stray"]:
            found.append("")
        elif token["word"] and _WHOLE_ADDRESS.fullmatch(token["word"]):
            bare.append(token["word"])
    return [address if _WHOLE_ADDRESS.fullmatch(address) else "" for address in found] or [""]


def authors_of(headers: Sequence[Header]) -> list[str]:
    """List the canonical addresses in all From headers. An empty one stands for something that could not be read."""
    values = [value for name, value in headers if name in _FROM_IN_ANY_CASE]
    is_one = len(values) == 1 and len(values[0]) <= _MAX_FROM_BYTES
    if is_one and (usual := _USUAL_FROM.fullmatch(values[0].decode(errors="replace"))):
        return [canonical(usual[1] or usual[2])]
    found: list[str] = []
    for value in values[:MAX_AUTHORS]:
        if len(value) > _MAX_FROM_BYTES:
            found.append("")
        found += _addresses_in(value[-_MAX_FROM_BYTES:].decode(errors="replace"))
    return [canonical(address) for address in found[:MAX_AUTHORS]]


def sole_author(authors: Sequence[str]) -> str:
    """Only a message with exactly one From address can earn trust. For any other, the result is empty."""
    return authors[0] if len(authors) == 1 else ""


def author_of(headers: Sequence[Header]) -> str:
    return sole_author(authors_of(headers))
