"""Find a From header that poses as one of the site's people or domains. Nothing here does I/O."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import permutations, product

from milterd.dangers.lookalikes import imitates, readable, skeleton
from milterd.decisions.adjustments import Adjustment
from milterd.mail.addresses import domain_of, mailbox_of
from milterd.mail.authors import authors_in, from_values
from milterd.mail.disguise import plain_text
from milterd.mail.headers import Header, header_text
from milterd.mail.signs import FREE_MAIL
from milterd.senders.own_domains import own_domain_above
from milterd.storage.layout import Store

_MAX_WORDS = 40
_MAX_REORDERED_WORDS = 4
_WORD = re.compile(r"[^\W\d_]+")
_DIGITS = re.compile(r"\d+")
_REVERSED = re.compile("\u202e([^\u202c]*)")  # A mail program shows this stretch from right to left.
_SHOWN_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]*\w")
_ANGLED = re.compile(rb"<[^<>]*>\s*(\([^()]*\)\s*)?\Z")
_NOTICE = re.compile(r"\S[\s(\[]{1,9}via\s+\S", re.IGNORECASE)  # A service or a list writes "NAME via SERVICE".


def _display_name(value: bytes, authors: Sequence[str]) -> str:
    """Return what a mail program may show of From, less the address itself."""
    shown, count = _ANGLED.subn(rb"\1", value[-8000:])
    name = plain_text(_REVERSED.sub(lambda found: found[1][::-1], header_text(shown)), set())
    return name if count else _SHOWN_ADDRESS.sub(lambda found: "" if found[0].lower() in authors else found[0], name)


@lru_cache(4096)
def _spellings(protected_name: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return a name's words less its initials, and the ways in which they can be run together."""
    words = _WORD.findall(skeleton(protected_name.lower()))
    if not (words := [word for word in words if len(word) > 1 or not word.isascii()]):
        return frozenset(" "), frozenset()
    orders = permutations(words) if len(words) <= _MAX_REORDERED_WORDS else [tuple(words)]
    return frozenset(words), frozenset(map("".join, orders))


def _borne_name(text: str, protected_names: Sequence[str]) -> str:
    runs = set()
    # Some letters look Latin in one case only, and a digit may stand for a letter or merely follow the name.
    for form in map(skeleton, {text, text.lower(), _DIGITS.sub(" ", text)}):
        words = _WORD.findall(form)[:_MAX_WORDS]
        runs |= {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
    for name in protected_names:
        parts, joined = _spellings(name)
        if parts <= runs or not runs.isdisjoint(joined):
            return name
    return ""


def find_impostor(
    headers: Sequence[Header], addressed: Collection[str], store: Store, protected_names: Sequence[str]
) -> Adjustment | None:
    """Look-alikes are sought of the recipients' domains only, so that one customer's domain flags no other's mail."""
    values = from_values(headers)
    authors, from_value = authors_in(values), values[0] if values else b""
    for author, domain in product(authors, addressed):
        if imitates(theirs := author.rpartition("@")[2], domain) and not own_domain_above(store, addressed, theirs):
            return Adjustment("look-alike", detail=readable(domain))
    # Most From headers hold one plain address, and so cannot show another.
    if not (protected_names or from_value.count(b"@") != 1 or b"=?" in from_value or not from_value.isascii()):
        return None
    name = _display_name(from_value, authors)
    if _NOTICE.search(name) and not any(FREE_MAIL.fullmatch(domain_of(author)) for author in authors):
        return None
    for address in _SHOWN_ADDRESS.findall(name):
        shown = domain_of(address)
        is_ours = own_domain_above(store, addressed, shown) or any(imitates(shown, domain) for domain in addressed)
        if is_ours and mailbox_of(address) not in map(mailbox_of, authors):
            return Adjustment("false-address", detail=address)
    for author in authors if protected_names else ():
        borne = _borne_name(name, protected_names) or _borne_name(author.rpartition("@")[0], protected_names)
        if borne and not own_domain_above(store, addressed, domain_of(author)):
            return Adjustment("protected-name", detail=borne)
    return None
