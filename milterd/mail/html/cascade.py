"""Declarations, and which of them win.

We often cannot tell whether a declaration applies, so each property ends with the set of values that it may have.
"""

import re
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

from milterd.mail.caching import cached, cached_large
from milterd.mail.html.properties import INHERITED, READERS, SHORTHANDS, USUAL, Value, is_usual
from milterd.mail.html.syntax import SPACE, lower
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, UnknownValueError

NEVER, ELSEWHERE, PERHAPS, ALWAYS = range(4)
"""When a rule applies. ELSEWHERE is only for some readers, such as those with a phone or in dark mode."""
INHERIT = "inherit"
DRAWN = "drawn"
"""A property of our own, which no style can reset: whether an element shows its text in a way that we follow."""

Values = frozenset[Value]
Declaration = tuple[bool, str, Value, bool]
"""Whether it is important, its name and value, and whether it is certain. If not, the weaker values stay possible."""
Declarations = tuple[Declaration, ...]

IN_DOUBT: Declarations = ((False, DRAWN, DOUBTFUL, True),)
UNSET = {name: INHERIT if name in INHERITED else initial for name, (_, initial) in READERS.items()}
NAMES = {*READERS, *SHORTHANDS, *USUAL}

_MAX_VALUE, _MAX_VALUES = 300, 8
_KEYWORDS = (INHERIT, "initial", "unset", "revert", "revert-layer")
# Browsers accept a length without its unit, or a colour without its "#", only in a page that has no modern DOCTYPE.
_QUIRK = re.compile(r"[-+]?[0.]*+[1-9][0-9.]*|[0-9a-f]{6}|[0-9a-f]{3}")
_TAKES_NUMBERS = ("opacity", "line-height")


@cached
def name_of(text: str) -> str:
    name = lower(text.strip(SPACE))
    return plain if (plain := name.removeprefix("-webkit-")) in USUAL or plain == "opacity" else name


def _values(name: str, value: str) -> dict[str, Value | None]:
    """Return the properties that a declaration sets. If it is invalid, there are none, or one of them is None."""
    expand, names = SHORTHANDS.get(name, (None, (name,)))
    try:
        if len(value) > _MAX_VALUE or "var(" in value or (value == INHERIT and name == "display"):
            raise UnknownValueError
        if value in _KEYWORDS:
            return {part: READERS[part][1] if value == "initial" else UNSET[part] for part in names}
        if not expand:
            return {name: READERS[name][0](value)}
        return {part: READERS[part][0](text) for part, text in (expand(value) or {}).items()}
    except UnknownValueError:
        return dict.fromkeys(names, DOUBTFUL)


@cached_large
def _declaration(text: str) -> Declarations:
    written, _, value = text.partition(":")
    if (name := name_of(written)) not in NAMES:
        return ()
    value, bang, priority = lower(value).partition("!")
    is_important = bang == "!"
    if not (value := value.strip(SPACE)) or (is_important and priority.strip(SPACE) != "important"):
        return ()
    if name == "all":
        return (*IN_DOUBT, (is_important, "display", DOUBTFUL, True))
    if name in USUAL:
        return () if len(value) <= _MAX_VALUE and is_usual(name, value) else IN_DOUBT
    is_quirk = name not in _TAKES_NUMBERS and _QUIRK.fullmatch(value) is not None
    found = _values(name, "#" + value if is_quirk and name.endswith("color") else value)
    if None in found.values():
        return ()
    # Where we cannot tell that a value is valid, it must not wipe out the one before it.
    is_certain = not (is_quirk or value.startswith("revert") or ("(" in value and SHOWN in found.values()))
    return tuple([(is_important, part, result, is_certain) for part, result in found.items() if result is not None])


def declarations(masked_text: str) -> Declarations:
    """Read a style attribute or the body of a rule, leaving out what has no bearing on hiding."""
    return tuple(chain.from_iterable(map(_declaration, masked_text.split(";"))))


def under_condition(found: Declarations, when: int) -> Declarations:
    """A rule that applies only for some readers can reveal text, but does not hide it from the rest."""
    if when == ELSEWHERE:
        revealing = [it for it in found if it[1] in READERS and it[2] not in (HIDDEN, "none")]
        return tuple([(is_important, name, SHOWN, False) for is_important, name, _, _ in revealing])
    return found if when == ALWAYS else tuple([(*it[:3], False) for it in found])


def winners(weakest_first: Sequence[Declaration]) -> dict[str, Values]:
    """Important declarations come last, in their own order."""
    won: dict[str, Values] = {}
    for _, name, value, is_certain in sorted(weakest_first, key=itemgetter(0)):
        if is_certain:
            won[name] = frozenset((value,))
        else:
            values = (won.get(name) or frozenset([UNSET.get(name, DOUBTFUL)])) | {value}
            won[name] = values if len(values) <= _MAX_VALUES else frozenset([DOUBTFUL])
    return won
