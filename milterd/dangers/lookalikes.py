"""Tell whether two names or domains look the same to a person. Nothing here does I/O."""

import re
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from milterd.mail.disguise import plain_text

_SAME_SHAPE = str.maketrans("01i5|", "ollsl")
_NOT_LATIN = re.compile("[^\0-\u024f\u1e00-\u1eff]")
_MIN_MISSPELLED_LETTERS = 6


@lru_cache(4096)
def _as_latin(character: str) -> str:
    """Return the ASCII that Unicode lists as confusable with it, in either case, or else the character itself."""
    if character.isascii():
        return character
    from confusable_homoglyphs.confusables import confusables_data  # The table is large, and ASCII never needs it.

    for form in (character, character.upper()):
        for twin in confusables_data.get(form, ()):
            if (letters := _without_marks(twin["c"])).isascii() and letters.isalnum():
                return letters
    return character


def _without_marks(text: str) -> str:
    return "".join([part for part in unicodedata.normalize("NFKD", text) if not unicodedata.combining(part)])


def skeleton(text: str) -> str:
    """Return a form that is the same for texts which differ only in case, accents and look-alike letters."""
    if not text.isascii():
        text = _without_marks(plain_text(text, set()))
        text = "".join(map(_as_latin, text))
    return text.casefold().translate(_SAME_SHAPE).replace("rn", "m").replace("vv", "w")


def odd_letters(text: str) -> list[tuple[str, str, str]]:
    """List the characters that pose as Latin letters, each with that letter and its own name in Unicode.

    A word that is wholly in another alphabet is taken to be meant, unless it is part of an address.
    """
    words = (word for word in re.findall(r"[\w.@-]+", text) if re.search(r"[A-Za-z]|[.@]\w", word))
    letters = dict.fromkeys(_NOT_LATIN.findall("".join(word for word in words if skeleton(word).isascii())))
    return [
        (letter, "".join(map(_as_latin, _without_marks(letter))), unicodedata.name(letter, "")) for letter in letters
    ]


def readable(domain: str) -> str:
    """Spell a domain in its own script, as a mail program shows it."""
    with suppress(UnicodeError):
        return re.sub(r"\bxn--([^.]{1,59})", lambda label: label[1].encode().decode("punycode"), domain)
    return domain


@cache
def _suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(4096)
def registered_domain(host: str) -> str:
    return _suffix_list().privatesuffix(host) or host if host.count(".") > 1 else host


def _is_misspelling(name: str, own: str) -> bool:
    """Two neighbours are swapped, or one letter more or less stands inside. Another letter makes another name."""
    if len(own) < _MIN_MISSPELLED_LETTERS or abs(len(name) - len(own)) > 1:
        return False
    if len(name) == len(own):
        return any(own[:at] + own[at + 1] + own[at] + own[at + 2 :] == name for at in range(len(own) - 1))
    shorter, longer = sorted((name, own), key=len)
    return any(longer[:at] + longer[at + 1 :] == shorter for at in range(1, len(longer) - 1))


def _letters(domain: str) -> str:
    return skeleton(readable(domain) if "xn--" in domain else domain).replace("-", "")


@lru_cache(4096)
def _halves(own_domain: str) -> tuple[str, str]:
    """Every imitation keeps one of these ends of the name, since a misspelling touches at most two neighbours."""
    name = _letters(registered_domain(own_domain).partition(".")[0])
    middle = len(name) // 2
    return name[:middle], name[middle + 1 :]


@lru_cache(1024)
def imitates(domain: str, own_domain: str) -> bool:
    """The same name under another suffix is no imitation, since firms that are strangers to each other have those."""
    letters, (start, end) = _letters(domain), _halves(own_domain)
    if start not in letters and end not in letters:  # This spares most mail the list of suffixes, which is large.
        return False
    theirs, ours = registered_domain(domain), registered_domain(own_domain)
    if theirs == ours or "." not in ours:
        return False
    (name, _, suffix), (own_name, _, own_suffix) = (readable(each).partition(".") for each in (theirs, ours))
    plain, own_plain = skeleton(name).replace("-", ""), skeleton(own_name).replace("-", "")
    if skeleton(suffix) == skeleton(own_suffix):
        if plain == own_plain or _is_misspelling(plain, own_plain):
            return True
    elif name != own_name and skeleton(name) == skeleton(own_name):
        return True
    # The whole of our domain may also be made the start of another: example-com.net, example.com.evil.net.
    whole = skeleton(readable(ours))
    return skeleton(name) == whole.replace(".", "-") or (
        name != own_name and skeleton(readable(domain)).startswith(f"{whole}.")
    )
