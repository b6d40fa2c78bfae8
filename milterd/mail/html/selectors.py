"""When a rule applies: its media query, and its selectors as turbohtml can match them. Input is masked."""

import re
from typing import NamedTuple

from turbohtml import SelectorSyntaxError
from turbohtml.convert import css_specificity

from milterd.mail.caching import cached, cached_large
from milterd.mail.html.cascade import ALWAYS, ELSEWHERE, NEVER, PERHAPS
from milterd.mail.html.syntax import UNMASK
from milterd.mail.html.values import pixels

# The reader whom we judge for has a desktop's screen and a light theme.
_NARROWEST_PHONE, _NARROWEST_DESKTOP, _WIDEST_DESKTOP, _WIDEST_SCREEN = 240, 770, 1920, 4000
_WIDTH = re.compile(r"\( ?(min|max)-(?:device-)?width ?: ?([0-9.]+(?:px|r?em)) ?\)")
_FOR_SOME_READERS = re.compile(r"\( ?(?:prefers-color-scheme ?: ?dark|prefers-reduced-motion ?: ?reduce) ?\)")
_FOR_MOST_READERS = re.compile(r"screen|all|\( ?(?:prefers-color-scheme ?: ?light|[a-z-]+ ?: ?no-preference) ?\)")

_NAME = r"(?!-?[0-9]|-(?![-\w]))[^\0-,./:-@\[-^`{-\x7f]++"  # Any character beyond ASCII may be in a name.
_SIMPLE = rf'[.#]{_NAME}|\[{_NAME}(?:[~|^$*]?=(?:{_NAME}|"[^"]*")(?: i)?)?\]'
_KNOWN_PSEUDO = (
    rf":(?:(?:not|is|where)\((?:(?:{_SIMPLE}|{_NAME})(?:, ?(?!\))|(?=\))))+\)"
    r"|nth-(?:last-)?(?:child|of-type)\((?:odd|even|[0-9]n?)\)"
    r"|(?:(?:first|last|only)-(?:child|of-type)|root|any-link)(?![-\w(]))"
)
_PSEUDO = re.compile(rf"({_KNOWN_PSEUDO})|(::?{_NAME}(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?|&)")
_CONDITION = re.compile(_SIMPLE)
# This is a selector of up to eight compounds, once each condition on an element has been replaced with a zero byte.
_KNOWN = re.compile(rf"(?:(?:\*|{_NAME}|\0)\0*+(?:(?: ?[>+~] ?| )(?!\Z)|\Z)){{1,8}}")
_ITEM = re.compile(r"(?:^|,)((?:[^,(]++|\((?:[^()]++|\([^()]*+\))*\)|\()*)")
_ON_INTERACTION = re.compile(r":(?:hover|active|focus|focus-within|focus-visible|visited|target)")
_PSEUDO_ELEMENT = re.compile(r"::?(?:before|after)|::(?:marker|selection|placeholder|-webkit-.*)")
_ESCAPED = {private: f"\\{code:06x}" for private, code in UNMASK.items()}
_ANYTHING = ":is(*)"


class Selector(NamedTuple):
    text: str
    specificity: tuple[int, int, int]
    when: int


UNKNOWN_SPECIFICITY = (1 << 20, 0, 0)


def _query(query: str) -> int:
    if query.startswith("not "):
        return (ALWAYS, PERHAPS, PERHAPS, ELSEWHERE)[_query(query[4:].removeprefix("not "))]
    when, least, most = ALWAYS, 0.0, float(_WIDEST_SCREEN)
    for term in query.removeprefix("only ").split(" and "):
        if (width := _WIDTH.fullmatch(term)) and (size := pixels(width[2])) is not None:
            least, most = (max(least, size), most) if width[1] == "min" else (least, min(most, size))
        elif not _FOR_MOST_READERS.fullmatch(term):
            when = min(when, ELSEWHERE if _FOR_SOME_READERS.fullmatch(term) else PERHAPS if "(" in term else NEVER)
    if most < max(least, _NARROWEST_DESKTOP):
        return NEVER if most < max(least, _NARROWEST_PHONE) else min(when, ELSEWHERE)
    return when if least <= _NARROWEST_DESKTOP and most >= _WIDEST_DESKTOP else min(when, PERHAPS)


@cached
def media(queries: str) -> int:
    if len(queries) > 400:
        return PERHAPS
    return max(_query(" ".join(query.split())) for query in queries.lower().split(",")) if queries.strip() else ALWAYS


def items(text: str) -> list[str]:
    return [" ".join(item.split()) for item in _ITEM.findall(text)]


@cached_large
def read_selectors(text: str) -> list[Selector]:
    """What we do not know is taken to match anything, and puts the rule in doubt, since a browser may refuse it."""
    selectors, most = [], ALWAYS
    for item in items(text.replace(":link", ":any-link")):
        others = [other.lower() for _, other in _PSEUDO.findall(item) if other]
        plain = _PSEUDO.sub(lambda found: found[1] or _ANYTHING, item)
        is_generated = bool(others and _PSEUDO_ELEMENT.fullmatch(others[-1]) and item.lower().endswith(others[-1]))
        is_known = all(map(_ON_INTERACTION.fullmatch, others[:-1] if is_generated else others))
        if not (is_known and _KNOWN.fullmatch(_CONDITION.sub("\0", _PSEUDO.sub("\0", item)))):
            most = PERHAPS
        try:
            (specificity,) = css_specificity(plain := plain.translate(_ESCAPED))
        except (SelectorSyntaxError, ValueError):
            return []
        if not is_generated:  # That styles something other than the text.
            when = ELSEWHERE if any(map(_ON_INTERACTION.fullmatch, others)) else ALWAYS
            selectors.append(Selector(plain, UNKNOWN_SPECIFICITY if others else specificity, when))
    return [selector._replace(when=min(selector.when, most)) for selector in selectors]
