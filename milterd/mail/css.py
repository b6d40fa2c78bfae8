"""The part of CSS that can hide text: what a declaration does, and which declaration wins. All input is lower-cased.

It covers inline styles and rules on one tag, class or id. What it cannot judge counts as visible.
"""

import re
from collections.abc import Container, Iterable, Iterator
from operator import itemgetter

from milterd.mail.memo import remembered

Colour = tuple[int, int, int]
Declaration = tuple[bool, str, bool | Colour | None]
"""Whether it is !important, a property, and its effect: whether it hides, or a colour, None where that is unknown."""
Effects = tuple[tuple[str, bool | Colour | None], ...]
"""What an element sets, of "gone", "invisible", "tiny", "outdented", "colour" and "background"."""

WHITE = (255, 255, 255)
TRANSPARENT = (-1, -1, -1)
_MAX_TINY_PIXELS = 2.7
_MAX_DECLARATION = 120
_NAMED = {"white": WHITE, "snow": (255, 250, 250), "ivory": (255, 255, 240), "black": (0, 0, 0)}
_PIXELS = {"em": 16.0, "rem": 16.0, "%": 0.16, "pt": 1.33, "in": 96.0, "cm": 38.0, "mm": 3.8, "vw": 8.0, "vh": 8.0}
_OFFSETS = ("left", "top")
_HEIGHTS = ("height", "max-height")
_REMOVING = ("display", "opacity", "margin-left")
_INHERITED = ("invisible", "tiny", "outdented", "colour", "background")
_GROW_TO_FIT = ("table", "tr", "td", "th")

_UNKNOWN = 1000  # The specificity of a selector that we read only the end of.

_LENGTH = re.compile(r"(-?\d*\.?\d+)\s*([a-z%]*)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})\b")
_RGB = re.compile(r"rgba?\(\s*(\d+)[\s,]+(\d+)[\s,]+(\d+)(?:[\s,/]+(\d*\.?\d+))?")
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_SIMPLE_SELECTOR = re.compile(r"\*|\w*(?:[.#][\w-]+)?")
_LAST_SIMPLE = re.compile(r"(\*|(?:[.#]|(?<![\w-]))[\w-]++)(?::[\w:()-]*+|\[[^]]*+\])*\Z")


def _colour(value: str) -> Colour | None:
    if digits := _HEX.match(value):
        red, green, blue = bytes.fromhex(digits[1] if len(digits[1]) == 6 else "".join(2 * d for d in digits[1]))
        return red, green, blue
    if rgb := _RGB.match(value):
        return int(rgb[1]), int(rgb[2]), int(rgb[3])
    return _NAMED.get(value.partition(" ")[0])


def _opacity(value: str) -> float:
    rgb = _RGB.match(value)
    return 0 if value == "transparent" else float(rgb[4]) if rgb and rgb[4] else 1


def _size_effect(name: str, value: str) -> tuple[str, bool] | None:
    length = _LENGTH.match(value)
    pixels = float(length[1]) * _PIXELS.get(length[2], 1.0) if length else float("inf")
    if name in ("font", "font-size"):
        is_tiny = pixels <= _MAX_TINY_PIXELS
        # A size relative to the parent's is as visible as the parent is.
        return None if length and length[2] in ("em", "%") and not is_tiny else ("tiny", is_tiny)
    if name in _HEIGHTS:
        return name, pixels <= 1
    if name in (*_OFFSETS, "margin-left", "text-indent"):
        return "outdented" if name == "text-indent" else name, pixels <= -500
    return (name, pixels < 0.1) if name == "opacity" else None


def _effect(name: str, value: str) -> tuple[str, bool | Colour | None] | None:
    if not value or value == "inherit":
        return None
    if name == "color":
        return "colour", TRANSPARENT if _opacity(value) < 0.1 else _colour(value)
    if name in ("background", "background-color", "background-image"):
        if "url(" in value or "gradient(" in value:
            return "plain", False
        if value in ("none", "initial") or not _opacity(value):
            return None
        return "background", _colour(value) if _opacity(value) >= 1 else None
    if name == "display":
        return name, value == "none"
    if name == "visibility":
        return "invisible", value != "visible"
    if name == "position":
        return name, value != "static"
    if name == "overflow":
        return name, value == "hidden"
    return _size_effect(name, value)


@remembered
def _declaration(text: str) -> Declaration | None:
    name, _, value = text.strip()[:_MAX_DECLARATION].partition(":")
    effect = _effect(name.strip(), value.partition("!")[0].strip())
    return effect and ("!" in text, *effect)


@remembered
def declarations(text: str) -> tuple[Declaration, ...]:
    """Read a style attribute or the body of a rule, leaving out what has no bearing on hiding."""
    return tuple(filter(None, map(_declaration, _COMMENT.sub("", text).split(";"))))


def effects(tag_name: str, weakest_first: Iterable[Declaration]) -> Effects:
    won = {name: effect for _, name, effect in sorted(weakest_first, key=itemgetter(0))}
    if "plain" in won:  # An image covers the colour.
        won["background"] = None
    is_clipped = won.get("overflow") and tag_name not in _GROW_TO_FIT and any(map(won.get, _HEIGHTS))
    is_moved_off = won.get("position") and any(map(won.get, _OFFSETS))
    if is_clipped or is_moved_off or any(map(won.get, _REMOVING)):
        return (("gone", True),)
    return tuple([effect for effect in won.items() if effect[0] in _INHERITED])


def _rules(sheet: str) -> Iterator[tuple[str, str, bool]]:
    """Yield selectors, declarations, and whether they are under a condition, such as the width of the screen."""
    conditions = [False]
    for block in _COMMENT.sub(" ", sheet).replace("<!--", " ").replace("-->", " ").split("}"):
        *openers, body = block.split("{")
        if not openers:
            del conditions[max(len(conditions) - 1, 1) :]
            continue
        for opener in openers[:-1]:
            conditions.append("(" in opener or "print" in opener or conditions[-1])
        yield openers[-1].rpartition(";")[2], body, conditions[-1]


@remembered
def _target(selector: str) -> tuple[str, int]:
    """Return the tag, class or id that a selector ends with, and its specificity."""
    selector = selector.strip()[-100:]
    if _SIMPLE_SELECTOR.fullmatch(selector):
        return selector, 100 * ("#" in selector) + 10 * ("." in selector) + selector[:1].isalpha()
    last = _LAST_SIMPLE.search(selector.rpartition(" ")[2])
    return last[1] if last else "", _UNKNOWN


def _in_doubt(found: Iterable[Declaration]) -> list[Declaration]:
    """A rule that may or may not apply can reveal text, but never hide it."""
    return [(important, name, effect and None) for important, name, effect in found if effect is not True]


class Sheet:
    """The rules for the tags, classes and ids that a page has `in_use`. Templates bring many more."""

    def __init__(self, text: str, in_use: Container[str]) -> None:
        # Only the strongest of each property is kept for a target, so many rules times many tags cannot be slow.
        self._targets: dict[str, dict[str, tuple[bool, int, int, Declaration]]] = {}
        for position, (selectors, body, is_conditional) in enumerate(_rules(text)):
            targets = [target for target in map(_target, selectors.split(",")) if target[0] in in_use]
            if not targets:
                continue
            certain = {found[:2]: found for found in declarations(body)}.values()
            doubtful = _in_doubt(certain)
            for target, specificity in targets if certain else ():
                strongest = self._targets.setdefault(target, {})
                for found in doubtful if is_conditional or specificity == _UNKNOWN else certain:
                    ranked = (found[0], specificity, position, found)
                    if ranked[:3] >= strongest.get(found[1], ranked)[:3]:
                        strongest[found[1]] = ranked

    def matching(self, selectors: Iterable[str]) -> list[Declaration]:
        """Return what the rules say of an element that these selectors name, the weakest first."""
        found = [ranked for selector in self._targets.keys() & selectors for ranked in self._targets[selector].values()]
        return [ranked[3] for ranked in sorted(found, key=itemgetter(1, 2))]
