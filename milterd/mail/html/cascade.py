"""Declarations, and which of them win.

We often cannot tell whether a declaration applies, so each property ends with the set of values that it may have.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from milterd.mail.caching import cached, cached_large
from milterd.mail.html.properties import ALIASES, DRAWN, INHERIT, INHERITED, READERS, SHORTHANDS, Value
from milterd.mail.html.syntax import SPACE, lower, masked
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, UnknownValueError

NEVER, ELSEWHERE, PERHAPS, ALWAYS = range(4)
"""When a rule applies. ELSEWHERE is only for some readers, such as those with a phone or in dark mode."""


class Deferred(NamedTuple):
    """A declaration that uses variables, which are known only once the element's ancestors are."""

    name: str
    text: str


Values = frozenset[Value | Deferred]


class Declaration(msgspec.Struct, frozen=True, gc=False):
    is_important: bool
    name: str
    values: Values
    is_certain: bool = True
    """If not, its values are added to the weaker ones and do not replace them."""
    has_variables: bool = False


UNKNOWN: Values = frozenset([DOUBTFUL])

_MAX_VALUE = 300
_MAX_VALUES = 8
_KEYWORDS = ("inherit", "initial", "unset", "revert", "revert-layer")
_ONLY: dict[int, Values] = {sight: frozenset([sight]) for sight in (HIDDEN, DOUBTFUL, SHOWN)}  # Most values are these.
_HIDING: set[Values] = {frozenset([HIDDEN]), frozenset(["none"])}
UNSET: dict[str, Values] = {
    name: frozenset([INHERIT if name in INHERITED else initial]) for name, (_, initial) in READERS.items()
} | {DRAWN: frozenset([SHOWN])}
_IS_IMPORTANT = attrgetter("is_important")
_IMPORTANT = re.compile(r"![ \t\n\f\r]*important\Z", re.IGNORECASE | re.ASCII)
# Browsers accept a length without its unit, or a colour without its "#", only in a page that has no modern DOCTYPE.
_QUIRK = re.compile(r"[-+]?[0.]*+[1-9][0-9.]*|[0-9a-f]{6}|[0-9a-f]{3}")
_TAKES_NUMBERS = ("opacity", "zoom", "scale", "z-index", "line-height")


def read_values(name: str, value: str) -> Mapping[str, Values] | None:
    """Return the properties that a declaration without variables sets, or None if it is invalid."""
    expand, names = SHORTHANDS.get(name, (None, (name,)))
    if value == "inherit" and name == "display":
        return {name: frozenset(["inline", "block"])}
    if value == "initial":
        return {name: frozenset([READERS[name][1]]) for name in names}
    if value in _KEYWORDS:
        return {name: UNSET[name] for name in names}
    try:
        if len(value) > _MAX_VALUE:
            raise UnknownValueError
        if (parts := expand(value) if expand else {name: value}) is None:
            return None
        found = {}
        for part in names:
            if (result := READERS[part][0](parts[part])) is None:
                return None
            found[part] = _ONLY[result] if isinstance(result, int) else frozenset([result])
    except UnknownValueError:
        return dict.fromkeys(names, UNKNOWN)
    return found


@cache
def _all(keyword: str, is_important: bool) -> tuple[Declaration, ...]:
    """Read the property `all`, which sets every other."""
    if not keyword:
        return ()
    found = {name: (read_values(name, keyword) or {})[name] if keyword in _KEYWORDS else UNKNOWN for name in READERS}
    found["animation"] = frozenset(["none"])
    is_certain = not keyword.startswith("revert")
    return tuple(Declaration(is_important, name, values, is_certain) for name, values in found.items())


@cached
def _property(written_name: str) -> tuple[str, bool]:
    """Return a property's standard name, or "" if it has no bearing on hiding, and whether its value stays as text."""
    name = lower(written_name)
    name = ALIASES.get(name, name)
    is_text = name.startswith(("--", "animation")) or name == "content"
    return name if name in READERS or name in SHORTHANDS or is_text or name == "all" else "", is_text


@cached_large
def _declaration(text: str) -> tuple[Declaration, ...]:
    written_name, _, value = text.partition(":")
    written_name = written_name.strip(SPACE)
    name, is_text = _property(written_name)
    if not name:
        return ()
    value, important = _IMPORTANT.subn("", value.rstrip(SPACE)) if "!" in value else (value, 0)
    value, is_important = value.strip(SPACE), bool(important)
    if not value or "!" in value:
        return ()
    if is_text:  # The case of a variable's name and of an animation's matters.
        values = frozenset([value]) if len(value) <= _MAX_VALUE or name == "content" else UNKNOWN
        return (
            Declaration(is_important, written_name, values, True, True)
            if name.startswith("--")
            else Declaration(is_important, name, values),
        )
    lowered = lower(value)
    if name == "all":
        return _all(lowered if lowered in _KEYWORDS else "var" if "var(" in lowered else "", is_important)
    if "var(" in lowered:
        deferred = frozenset([Deferred(name, value)]) if len(value) <= _MAX_VALUE else UNKNOWN
        return tuple(
            Declaration(is_important, part, deferred, True, True) for part in SHORTHANDS.get(name, (0, (name,)))[1]
        )
    is_quirk = name not in _TAKES_NUMBERS and _QUIRK.fullmatch(lowered) is not None
    found = read_values(name, "#" + lowered if is_quirk and name.endswith("color") else lowered) or {}
    is_certain = not (is_quirk or lowered.startswith("revert"))
    return tuple([Declaration(is_important, part, values, is_certain) for part, values in found.items()])


def _masked_declarations(text: str) -> tuple[Declaration, ...]:
    """Read the body of a rule, leaving out what has no bearing on hiding."""
    return tuple(chain.from_iterable(map(_declaration, text.split(";"))))


masked_declarations = cached(_masked_declarations)


def declarations(text: str) -> tuple[Declaration, ...]:
    """Read a style attribute."""
    return _masked_declarations(masked(text, is_sheet=False))


def under_condition(found: Iterable[Declaration], when: int) -> list[Declaration]:
    """A rule that applies only for some readers can reveal text, but does not hide it from the rest."""
    if when == ELSEWHERE:
        return [
            Declaration(declared.is_important, declared.name, _ONLY[SHOWN], False)
            for declared in found
            if declared.name in READERS and declared.values not in _HIDING
        ]
    return list(found) if when == ALWAYS else [replace(declared, is_certain=False) for declared in found]


def winners(weakest_first: Iterable[Declaration]) -> dict[str, Values]:
    won: dict[str, Values] = {}
    for declared in sorted(weakest_first, key=_IS_IMPORTANT):
        if declared.is_certain:
            won[declared.name] = declared.values
        else:
            values = declared.values | (won.get(declared.name) or UNSET.get(declared.name, UNKNOWN))
            won[declared.name] = values if len(values) <= _MAX_VALUES else UNKNOWN
    return won
