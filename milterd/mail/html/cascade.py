"""Declarations, and which of them win.

We often cannot tell whether a declaration applies, so each property ends with the set of values that it may have.
"""

import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from milterd.mail.caching import cached_large
from milterd.mail.html.properties import INHERITED, READERS, SHORTHANDS, USUAL, Value, is_usual
from milterd.mail.html.syntax import SPACE, lower
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, UnknownValueError

NEVER, ELSEWHERE, PERHAPS, ALWAYS = range(4)
"""When a rule applies. ELSEWHERE is only for some readers, such as those with a phone or in dark mode."""
INHERIT = "inherit"
DRAWN = "drawn"
"""A property of our own, which no style can reset: whether an element shows its text in a way that we follow."""
Values = frozenset[Value]


class Declaration(NamedTuple):
    is_important: bool
    name: str
    value: Value
    is_certain: bool = True
    """If not, its value is added to the weaker ones and does not replace them."""


Declarations = tuple[Declaration, ...]
IN_DOUBT = (Declaration(False, DRAWN, DOUBTFUL),)
UNSET = {name: INHERIT if name in INHERITED else initial for name, (_, initial) in READERS.items()}

_MAX_VALUE, _MAX_VALUES = 300, 8
_KEYWORDS = (INHERIT, "initial", "unset", "revert", "revert-layer")
_IMPORTANT = re.compile(rf"![{SPACE}]*important\Z")
# Browsers accept a length without its unit, or a colour without its "#", only in a page that has no modern DOCTYPE.
_QUIRK = re.compile(r"[-+]?[0.]*+[1-9][0-9.]*|[0-9a-f]{6}|[0-9a-f]{3}")
_TAKES_NUMBERS = ("opacity", "line-height")


def _values(name: str, value: str) -> dict[str, Value]:
    """Return the properties that a declaration sets, which are none if it is invalid."""
    expand, names = SHORTHANDS.get(name, (None, (name,)))
    try:
        if len(value) > _MAX_VALUE or "var(" in value or (value == INHERIT and name == "display"):
            raise UnknownValueError
        if value in _KEYWORDS:
            return {part: READERS[part][1] if value == "initial" else UNSET[part] for part in names}
        parts = expand(value) if expand else {name: value}
        found = {part: result for part in names if parts and (result := READERS[part][0](parts[part])) is not None}
    except UnknownValueError:
        return dict.fromkeys(names, DOUBTFUL)
    return found if len(found) == len(names) else {}


@cached_large
def _declaration(text: str) -> Declarations:
    name, _, written = text.partition(":")
    name = lower(name.strip(SPACE))
    name = "opacity" if name == "-webkit-opacity" else name
    if not (is_read := name in READERS or name in SHORTHANDS) and name.removeprefix("-webkit-") not in USUAL:
        return ()
    value, important = _IMPORTANT.subn("", lower(written.strip(SPACE)))
    if not (value := value.rstrip(SPACE)) or "!" in value:
        return ()
    if name == "all":
        return (*IN_DOUBT, Declaration(bool(important), "display", DOUBTFUL))
    if not is_read:
        return () if len(value) <= _MAX_VALUE and is_usual(name.removeprefix("-webkit-"), value) else IN_DOUBT
    is_quirk = name not in _TAKES_NUMBERS and _QUIRK.fullmatch(value) is not None
    found = _values(name, "#" + value if is_quirk and name.endswith("color") else value)
    # Where we cannot tell that a value is valid, it must not wipe out the one before it.
    is_certain = not (is_quirk or value.startswith("revert") or ("(" in value and SHOWN in found.values()))
    return tuple([Declaration(bool(important), *setting, is_certain) for setting in found.items()])


def declarations(masked_text: str) -> Declarations:
    """Read a style attribute or the body of a rule, leaving out what has no bearing on hiding."""
    return tuple(chain.from_iterable(map(_declaration, masked_text.split(";"))))


def under_condition(found: Declarations, when: int) -> Declarations:
    """A rule that applies only for some readers can reveal text, but does not hide it from the rest."""
    if when == ELSEWHERE:
        revealing = [it for it in found if it.name in READERS and it.value not in (HIDDEN, "none")]
        return tuple([Declaration(it.is_important, it.name, SHOWN, False) for it in revealing])
    return found if when == ALWAYS else tuple([it._replace(is_certain=False) for it in found])


def winners(weakest_first: Iterable[Declaration]) -> dict[str, Values]:
    won: dict[str, Values] = {}
    for _, name, value, is_certain in sorted(weakest_first, key=lambda it: it.is_important):
        values = frozenset([value])
        if not is_certain:
            values |= won.get(name) or {UNSET.get(name, DOUBTFUL)}
        won[name] = values if len(values) <= _MAX_VALUES else frozenset([DOUBTFUL])
    return won
