"""How visible an element's text is, from its own properties and its parent's."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec

from milterd.mail.html.cascade import UNKNOWN, Deferred, Effects, Values, read_values
from milterd.mail.html.properties import CURRENT_COLOUR, DRAWN, INHERIT, PICTURE, SIDES, TABLE_QUIRK
from milterd.mail.html.syntax import SPACE, lower
from milterd.mail.html.values import BLACK, DOUBTFUL, HIDDEN, NORMAL_PIXELS, SHOWN, WHITE, Colour, Size

Colours = frozenset[Colour | int]
"""The colours that something may have. SHOWN stands for one that contrasts with all, and DOUBTFUL for any."""
Range = tuple[float, float]
"""The least and the most that something may be."""

_HIDDEN_CONTRAST, _SHOWN_CONTRAST = 12, 40  # Of 255, in the channel that differs most.
_HIDDEN_PIXELS, _SHOWN_PIXELS = 2, 6
_MAX_COLOURS = 4
_UNFILLED: Colours = frozenset([HIDDEN])  # The letters have the element's own colour.
_MAX_VARIABLES = 200
_MAX_SUBSTITUTIONS = 4
_VARIABLE = re.compile(r"var\( *(--[^ ,()]*) *(?:,((?:[^()]|\([^()]*\))*))?\)", re.IGNORECASE)
_LETTERS = ("visibility", "letter-spacing", "text-indent", "line-height")
_OUTLINES = ("text-shadow", "-webkit-text-stroke", "-webkit-text-stroke-width", "background-clip")
_EXTRA_ROOM = ("min-height", "min-width", "padding", "padding-bottom", "padding-right")


class Style(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    sight: int = SHOWN
    """The result of all the rest: HIDDEN, DOUBTFUL or SHOWN."""
    is_block: bool = False
    """The element parts the words before it from those in it and after it."""
    leaves_gap: bool = False
    """Its hidden text takes up room, and so looks like a space."""
    is_preformatted: bool = False
    displayed: int = SHOWN
    """What no descendant can undo."""
    placed: int = SHOWN
    """Whether it lies where it can be seen, which a descendant with a position of its own may change."""
    letters: tuple[int, ...] = (SHOWN,) * len(_LETTERS)
    may_be_redrawn: bool = False
    """An outline, a filter or an enlargement may show text that its colour or size would hide."""
    opacity: Range = (1, 1)
    size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    root_size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    colours: Colours = frozenset([BLACK, SHOWN])  # In dark mode the default is light.
    fills: Colours = _UNFILLED
    quirk_colours: Colours = frozenset()
    """The body's colours if the page has no modern DOCTYPE, and otherwise none."""
    backgrounds: Colours = frozenset([WHITE])
    variables: frozenset[tuple[str, Values]] = frozenset()


def _agreed(sights: Iterable[int]) -> int:
    distinct = set(sights)
    return distinct.pop() if len(distinct) == 1 else DOUBTFUL


def _substituted(text: str, variables: Mapping[str, Values]) -> str | None:
    """Replace the variables in a value, or return None if we cannot tell what they hold."""
    for _ in range(_MAX_SUBSTITUTIONS):
        if not (found := _VARIABLE.search(text)):
            break
        value, *others = variables.get(found[1]) or [found[2] or "!"]
        if others or not isinstance(value, str) or lower(value) in ("initial", "inherit", "unset"):
            return None
        text = f"{text[: found.start()]} {value} {text[found.end() :]}"
    return None if "var(" in lower(text) else lower(text.strip(SPACE))


def _resolved(name: str, values: Values, variables: Mapping[str, Values]) -> Values:
    deferred, *others = [value for value in values if isinstance(value, Deferred)]
    text = None if others else _substituted(deferred.text, variables)
    if text is None:
        return UNKNOWN
    found = read_values(deferred.name, text) or read_values(deferred.name, "unset") or {}
    return values - {deferred} | found[name]


class _Own:
    """The properties that one element sets."""

    def __init__(self, effects: Effects, parent: Style) -> None:
        self.values = dict(effects)
        self.variables = parent.variables
        if declared := {name: values for name, values in effects if name.startswith("--")}:
            self.variables = frozenset((dict(parent.variables) | declared).items())
        for name, values in effects:
            if TABLE_QUIRK in values:
                restarts = (
                    parent.quirk_colours if name == "color" or not parent.quirk_colours else {Size(NORMAL_PIXELS)}
                )
                self.values[name] = values = values - {TABLE_QUIRK} | {INHERIT, *restarts}
            if Deferred in map(type, values):
                is_few = len(self.variables) <= _MAX_VARIABLES
                self.values[name] = _resolved(name, values, dict(self.variables)) if is_few else UNKNOWN

    def sight(self, name: str, default: int = SHOWN) -> int:
        if name not in self.values:
            return default
        return _agreed([value if isinstance(value, int) else default for value in self.values[name]])

    def lowest(self, *names: str) -> int:
        return min([self.sight(name) for name in names if name in self.values], default=SHOWN)

    def is_one_of(self, name: str, default: str, *wanted: str) -> int:
        """Return HIDDEN if a property has one of these values, SHOWN if it has none, and else DOUBTFUL."""
        values = self.values.get(name) or [default]
        return _agreed([value if isinstance(value, int) else HIDDEN if value in wanted else SHOWN for value in values])

    def is_relative(self, name: str) -> bool:
        return any(isinstance(value, Size) and not value.pixels for value in self.values[name])

    def scaled(self, name: str, parent: Range, root: Range, normal: float) -> Range:
        if name not in self.values:
            return parent
        ends: list[float] = []
        for value in self.values[name]:
            if isinstance(value, Size):
                ends += [
                    max(value.pixels + value.of_parent * parent[end] + value.of_root * root[end], 0) for end in (0, 1)
                ]
            else:
                ends += parent if value == INHERIT else (normal,) if value == SHOWN else (0, normal)
        return min(ends), max(ends)

    def colours(self, name: str, inherited: Colours, current: Colours) -> Colours:
        if name not in self.values:
            return inherited
        found: set[Colour | int] = set()
        for value in self.values[name]:
            if isinstance(value, Colour | int):
                found.add(value)
            elif isinstance(value, tuple):
                found |= {stop for stop in value if isinstance(stop, Colour)} or inherited
            else:
                found |= current if value == CURRENT_COLOUR else inherited | {SHOWN} if value == PICTURE else inherited
        return _bounded(found)


def _bounded(colours: set[Colour | int]) -> Colours:
    return frozenset(colours if len(colours) <= _MAX_COLOURS else [DOUBTFUL])


def _over(front: Colour | int, back: Colour | int) -> Colour | int:
    if isinstance(front, int) or front.alpha == 1:
        return front
    if isinstance(back, int):
        return back
    return Colour(
        *[front.alpha * ours + (1 - front.alpha) * theirs for ours, theirs in zip(front[:3], back, strict=False)]
    )


def _backgrounds(own: _Own, behind: Colours, colours: Colours) -> Colours:
    painted = behind
    for name in ("background-color", "background-image"):
        if name in own.values:
            painted = _bounded(
                {_over(front, back) for front in own.colours(name, painted, colours) for back in painted}
            )
    # Text can spill out of a box that is too small for it.
    return (
        _bounded({*painted, *behind}) if own.lowest("height", "max-height", "width", "max-width") == HIDDEN else painted
    )


def _contrast(colour: Colour | int, background: Colour | int, opacity: float) -> int:
    if isinstance(colour, int) or isinstance(background, int):
        unknown = DOUBTFUL in (colour, background)
        difference = (_HIDDEN_CONTRAST if unknown else 255) * (1 if isinstance(colour, int) else colour.alpha)
        if unknown and difference * opacity:
            return DOUBTFUL
    else:
        channels = (colour.red - background.red, colour.green - background.green, colour.blue - background.blue)
        difference = max(map(abs, channels)) * colour.alpha
    difference *= opacity
    return HIDDEN if difference < _HIDDEN_CONTRAST else SHOWN if difference >= _SHOWN_CONTRAST else DOUBTFUL


def _placed(own: _Own, parent: Style, is_box: int, is_block: int, is_absolute: int) -> int:
    """The last three say, as `is_one_of` does, what kind of box the element has."""
    is_positioned = own.is_one_of("position", "static", "relative", "absolute", "fixed")
    is_positioned = max(is_positioned, SHOWN - own.is_one_of("display", "inline", "contents"))
    room = own.lowest("height", "max-height", "width", "max-width")
    if room == HIDDEN and any(own.sight(name, HIDDEN) for name in _EXTRA_ROOM):
        room = DOUBTFUL
    moved = own.lowest(*SIDES)
    if "right" in own.values or "bottom" in own.values:  # They give way to left and top.
        moved = max(moved, DOUBTFUL)
    placed = min(
        max(room, own.lowest("overflow-x", "overflow-y"), is_block),
        max(min(moved, own.sight("z-index")), is_positioned),
        max(own.lowest("transform", "translate", "scale", "rotate", "contain"), is_box),
        max(own.sight("clip"), is_absolute),
        own.lowest("margin-left", "margin-top", "mask", "mask-image", "zoom", "mix-blend-mode"),
    )
    escapes = is_positioned != SHOWN or (placed == DOUBTFUL and parent.placed == HIDDEN)
    return min(placed, max(parent.placed, DOUBTFUL) if escapes else parent.placed)


@lru_cache(maxsize=4096)
def inherit(parent: Style, effects: Effects) -> Style:
    own = _Own(effects, parent)
    has_box = SHOWN - own.is_one_of("display", "inline", "contents")
    is_absolute = max(own.is_one_of("position", "static", "absolute", "fixed"), has_box)
    is_taken_out = max(min(is_absolute, own.sight("float")), has_box)
    is_block = min(own.is_one_of("display", "inline", "block", "inline-block"), is_taken_out)
    is_box = min(is_block, own.is_one_of("display", "inline", "table"))
    is_none = own.is_one_of("display", "inline", "none")
    is_skipped = max(own.sight("content-visibility"), is_box, min(is_block, DOUBTFUL))
    displayed = min(parent.displayed, is_none, is_skipped, own.sight(DRAWN))
    placed = _placed(own, parent, is_box, is_block, is_absolute)
    placed = min(placed, max(own.lowest("clip-path", "filter"), has_box))

    opacity = own.scaled("opacity", parent.opacity, parent.opacity, parent.opacity[1])
    opacity = parent.opacity if has_box == SHOWN else (opacity[0], parent.opacity[1]) if has_box else opacity
    size = own.scaled("font-size", parent.size, parent.root_size, NORMAL_PIXELS)
    if 0 < size[1] < _SHOWN_PIXELS <= parent.size[1] and own.is_relative("font-size"):
        size = (size[0], _SHOWN_PIXELS)  # Browsers have a least size for text that is sized by its parent's.
    colours = own.colours("color", parent.colours, parent.colours)
    fills = own.colours("-webkit-text-fill-color", parent.fills, _UNFILLED)
    backgrounds = _backgrounds(own, parent.backgrounds, colours) if has_box != SHOWN else parent.backgrounds
    letters = tuple(map(own.sight, _LETTERS, parent.letters))
    may_be_redrawn = (
        parent.may_be_redrawn
        or any(own.sight(name, HIDDEN) for name in _OUTLINES if name in own.values)
        or own.lowest("transform", "scale", "zoom", "filter", "mix-blend-mode") == DOUBTFUL
    )

    drawn = _bounded({*(fills - _UNFILLED), *colours}) if fills >= _UNFILLED else fills
    contrast = _agreed(
        [_contrast(colour, back, share) for colour in drawn for back in backgrounds for share in set(opacity)]
    )
    sized = HIDDEN if size[1] <= _HIDDEN_PIXELS else SHOWN if size[0] >= _SHOWN_PIXELS else DOUBTFUL
    if may_be_redrawn and opacity[1] and size[1]:
        contrast, sized = max(contrast, DOUBTFUL), max(sized, DOUBTFUL)
    sight = min(displayed, placed, contrast, sized, *letters)
    kinds = own.values.get("display", ())
    parts_words = "block" in kinds or "table" in kinds or is_taken_out == HIDDEN
    return Style(
        sight=sight,
        is_block=parts_words and displayed != HIDDEN and not (is_absolute == HIDDEN and sight == HIDDEN),
        leaves_gap=min(displayed, placed, sized) != HIDDEN,
        is_preformatted="pre" in own.values["white-space"] if "white-space" in own.values else parent.is_preformatted,
        displayed=displayed,
        placed=placed,
        letters=letters,
        may_be_redrawn=may_be_redrawn,
        opacity=opacity,
        size=size,
        root_size=parent.root_size,
        colours=colours,
        fills=fills,
        quirk_colours=parent.quirk_colours,
        backgrounds=backgrounds,
        variables=own.variables,
    )
