"""Character references, such as `&eacute;` and `&#233;`."""

import re
from html import unescape
from html.entities import html5

from milterd.mail.budget import Budget
from milterd.mail.caching import cached

_NUMBER, _NAME = "#[0-9]++|#[xX][0-9a-fA-F]++", "[a-zA-Z][a-zA-Z0-9]{1,31}+"
_REFERENCE = re.compile(rf"(&(?:{_NUMBER}|{_NAME});?)")
_REFERENCE_IN_ATTRIBUTE = re.compile(rf"&(?:{_NUMBER}|{_NAME}(?!=));?")
_LONG_NUMBER = re.compile(r"(?<=[#xX])0*+([0-9a-fA-F]{1,8})[0-9a-fA-F]*")  # int() refuses thousands of digits.
_ALWAYS_RESOLVED = 10  # A page gets these even when the budget is used up.
_STEPS_PER_KIND = 5


@cached
def _character(reference: str) -> str:
    return unescape(_LONG_NUMBER.sub(r"\1", reference) if len(reference) > 9 and "#" in reference else reference)


def in_text(text: str, budget: Budget) -> str:
    """Resolve as many references as the budget pays for."""
    if "&" not in text:
        return text
    pieces = _REFERENCE.split(text.replace("&nbsp;", " "), max(4 * budget.left_for_words(), _ALWAYS_RESOLVED))
    kinds = list(dict.fromkeys(pieces[1::2]))[: max(budget.left_for_words() // _STEPS_PER_KIND, _ALWAYS_RESOLVED)]
    budget.left -= len(pieces) // 8 + _STEPS_PER_KIND * len(kinds)
    characters = dict(zip(kinds, map(_character, kinds), strict=True))
    pieces[1::2] = map(characters.get, pieces[1::2], pieces[1::2])
    return "".join(pieces)


def _in_attribute(found: re.Match[str]) -> str:
    reference = found[0]
    return _character(reference) if reference[1] == "#" else html5.get(reference[1:], reference)


def in_attribute(value: str) -> str:
    """Here a name must be whole, and one without its semicolon stays before "=", as in `?a=1&copy=2&region=3`."""
    return _REFERENCE_IN_ATTRIBUTE.sub(_in_attribute, value)
