"""Find the addresses in From. Nothing here does I/O."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from milterd.mail.addresses import canonical, domain_of
from milterd.mail.headers import Header, header_text

MAX_AUTHORS = 10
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
_UP_TO_BAD_LABEL = re.compile(r"\A.*[^a-z0-9_.-][^.]*", re.DOTALL)
_SHOWN_DOMAIN = re.compile(r"@\s*+([\w.-]++)")


def _addresses_in(text: str) -> list[str]:
    """A display name or a comment is never taken for an address. Whatever is malformed adds an empty one."""
    found: list[str] = []
    angled: list[str] = []
    bare: list[str] = []
    for token in _TOKEN.finditer(text + ","):
        if len(found) >= MAX_AUTHORS:  # Each quote or bracket that never closes costs a search of all that follows.
            break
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


def from_values(headers: Sequence[Header]) -> list[bytes]:
    return [value for name, value in headers if name in _FROM_IN_ANY_CASE]


@lru_cache(1024)
def _usual_author(value: bytes) -> str:
    usual = _USUAL_FROM.fullmatch(value.decode(errors="replace"))
    return canonical(usual[1] or usual[2]) if usual else ""


def authors_of(headers: Sequence[Header]) -> list[str]:
    return authors_in(from_values(headers))


def authors_in(values: Sequence[bytes]) -> list[str]:
    """List the canonical addresses in all From headers. An empty one stands for something that could not be read."""
    if len(values) == 1 and len(values[0]) <= _MAX_FROM_BYTES and (author := _usual_author(values[0])):
        return [author]
    found: list[str] = []
    for value in values[:MAX_AUTHORS]:
        if len(value) > _MAX_FROM_BYTES:
            found.append("")
        found += _addresses_in(value[-_MAX_FROM_BYTES:].decode(errors="replace"))
    return [canonical(address) for address in found[:MAX_AUTHORS]]


def claimed_domains(headers: Sequence[Header], authors: Sequence[str]) -> list[str]:
    """List the domains of the From addresses. Of a malformed From, a mail program may show any that it names."""
    addresses = list(authors)
    if "" in authors:
        text = " ".join(map(header_text, from_values(headers)[:MAX_AUTHORS]))
        addresses += [f"@{domain}" for domain in _SHOWN_DOMAIN.findall(text)]
    # A label that DNS cannot hold gives way to one that does not exist, which leaves the policy of the domain above.
    domains = (_UP_TO_BAD_LABEL.sub("_", domain_of(address)[-240:]) for address in addresses)
    return list(filter(None, dict.fromkeys(domains)))


def sole_author(authors: Sequence[str]) -> str:
    """Only a message with exactly one From address can earn trust. For any other, the result is empty."""
    return authors[0] if len(authors) == 1 else ""


def author_of(headers: Sequence[Header]) -> str:
    return sole_author(authors_of(headers))
