"""How visible an element's text is, from its own properties and its parent's."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

import msgspec

from milterd.mail.html import paint
from milterd.mail.html.box import LETTERS, Box, agreed, read_box
from milterd.mail.html.cascade import UNSET, Declaration, Deferred, Values, winners
from milterd.mail.html.paint import Colours
from milterd.mail.html.properties import INHERIT, TABLE_QUIRK
from milterd.mail.html.values import BLACK, DOUBTFUL, HIDDEN, NORMAL_PIXELS, SHOWN, WHITE, Size
from milterd.mail.html.variables import resolved

Range = tuple[float, float]
"""The least and the most that something may be."""

_HIDDEN_PIXELS, _SHOWN_PIXELS = 2, 6
_STEPS_PER_STYLE, _STEPS_PER_VARIABLE, _STEPS_PER_USE = 25, 1, 120
_HAS_VARIABLES = attrgetter("has_variables")
_NEEDED = {
    # These matter only together with another property.
    **dict.fromkeys(("padding", "padding-bottom", "padding-right", "min-height", "min-width"), "overflow-y"),
    **dict.fromkeys(("top", "right", "bottom", "left", "clip", "z-index"), "position"),
}


class Effects(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What an element sets. Elements that differ only in what cannot hide text have equal effects."""

    box: Box
    opacity: Values | None = None
    size: Values | None = None
    colour: Values | None = None
    fill: Values | None = None
    background: Values | None = None
    image: Values | None = None
    unresolved: frozenset[tuple[str, Values]] | None = None
    """If it sets or uses variables, this holds all its properties and the other fields do not count."""
    steps: int = _STEPS_PER_STYLE
    """The most that it can cost to work out a style from these effects."""


class Style(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    sight: int = SHOWN
    """The result of all the rest: HIDDEN, DOUBTFUL or SHOWN."""
    is_block: bool = False
    """The element parts the words before it from those in it and after it."""
    leaves_gap: bool = True
    """Its hidden text takes up room, and so looks like a space."""
    is_preformatted: bool = False
    picture_sight: int = SHOWN
    """That of an image, which has no colour or font."""
    is_flex: bool = False
    displayed: int = SHOWN
    placed: int = SHOWN
    letters: tuple[int, ...] = (SHOWN,) * len(LETTERS)
    may_be_redrawn: bool = False
    opacity: Range = (1, 1)
    size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    root_size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    colours: Colours = frozenset([BLACK, SHOWN])  # In dark mode the default is light.
    fills: Colours = paint.UNFILLED
    backgrounds: Colours = frozenset([WHITE])
    quirk_colours: Colours = paint.NO_COLOURS
    """The body's colours if the page has no modern DOCTYPE, and otherwise none."""
    variables: frozenset[tuple[str, Values]] = frozenset()


def _effects(won: dict[str, Values]) -> Effects:
    own = {
        name: values
        for name, values in won.items()
        if values != UNSET.get(name, values) and (name not in _NEEDED or _NEEDED[name] in won)
    }
    take = own.pop
    opacity, size, colour = take("opacity", None), take("font-size", None), take("color", None)
    fill, background = take("-webkit-text-fill-color", None), take("background-color", None)
    image = take("background-image", None)
    return Effects(read_box(frozenset(own.items())), opacity, size, colour, fill, background, image)


NO_EFFECTS = _effects({})


def effects(weakest_first: Sequence[Declaration]) -> Effects | None:
    """Return what an element's declarations come to, or None if that is nothing."""
    won = winners(weakest_first)
    if any(map(_HAS_VARIABLES, weakest_first)):
        uses = sum(Deferred in map(type, values) for values in won.values())
        steps = _STEPS_PER_STYLE + _STEPS_PER_VARIABLE * len(won) + _STEPS_PER_USE * uses
        return Effects(NO_EFFECTS.box, unresolved=frozenset(won.items()), steps=steps)
    found = _effects(won)
    return None if found == NO_EFFECTS else found


def _scaled(values: Values, parent: Range, root: Range, normal: float) -> Range:
    ends: list[float] = []
    for value in values:
        if isinstance(value, Size):
            ends.append(value.pixels + value.of_parent * parent[0] + value.of_root * root[0])
            ends.append(value.pixels + value.of_parent * parent[1] + value.of_root * root[1])
        else:
            ends += parent if value in (INHERIT, TABLE_QUIRK) else (normal,) if value == SHOWN else (0, normal)
    return max(min(ends), 0), max(*ends, 0)


def _size(values: Values, parent: Style) -> Range:
    least, most = _scaled(values, parent.size, parent.root_size, NORMAL_PIXELS)
    if parent.quirk_colours and TABLE_QUIRK in values:
        return min(least, NORMAL_PIXELS), max(most, NORMAL_PIXELS)
    if 0 < most < _SHOWN_PIXELS <= parent.size[1] and any(
        isinstance(size, Size) and not size.pixels for size in values
    ):
        return least, _SHOWN_PIXELS  # Browsers have a least size for text that is sized by its parent's.
    return least, most


def _letters(values: Values | None, inherited: int) -> int:
    return agreed([value if isinstance(value, int) else inherited for value in values]) if values else inherited


def _backgrounds(own: Effects, behind: Colours, colours: Colours) -> Colours:
    painted = paint.painted_over(own.background, behind, colours) if own.background else behind
    if own.image:
        painted = paint.painted_over(own.image, painted, colours)
    return paint.colours(painted | behind, behind, colours) if own.box.spills or own.box.exists != SHOWN else painted


def _inherit(parent: Style, own: Effects) -> Style:
    variables = parent.variables
    if own.unresolved:
        known = dict(variables) | {name: values for name, values in own.unresolved if name.startswith("--")}
        variables = frozenset(known.items())
        own = _effects({name: resolved(name, values, known) for name, values in own.unresolved if name not in known})
    box = own.box
    displayed = min(parent.displayed, box.displayed)
    placed = box.placed_as_item if parent.is_flex else box.placed
    placed = min(placed, max(parent.placed, DOUBTFUL) if box.escapes else parent.placed)
    letters = tuple(map(_letters, box.letters, parent.letters)) if box.letters else parent.letters
    size = _size(own.size, parent) if own.size else parent.size
    opacity, colours, backgrounds = parent.opacity, parent.colours, parent.backgrounds
    if own.opacity and box.exists:
        least, most = _scaled(own.opacity, opacity, opacity, opacity[1])
        opacity = (least, most if box.exists == SHOWN else opacity[1])
    if own.colour:
        colours = paint.colours(own.colour, colours, colours, parent.quirk_colours)
    if (own.background or own.image) and box.exists:
        backgrounds = _backgrounds(own, backgrounds, colours)
    fills = paint.colours(own.fill, parent.fills, paint.UNFILLED) if own.fill else parent.fills

    contrast = paint.contrast(colours, fills, backgrounds, opacity)
    sized = HIDDEN if size[1] <= _HIDDEN_PIXELS else SHOWN if size[0] >= _SHOWN_PIXELS else DOUBTFUL
    may_be_redrawn = parent.may_be_redrawn or box.redraws
    if may_be_redrawn and opacity[1] and size[1]:
        contrast, sized = max(contrast, DOUBTFUL), max(sized, DOUBTFUL)
    sight = min(displayed, placed, contrast, sized, *letters)
    return Style(
        sight=sight,
        is_block=box.parts_words and displayed != HIDDEN and not (box.is_absolute and sight == HIDDEN),
        leaves_gap=HIDDEN not in (displayed, placed, sized),
        is_preformatted=parent.is_preformatted if box.is_preformatted is None else box.is_preformatted,
        picture_sight=min(displayed, placed, letters[0]) if opacity[1] else HIDDEN,
        is_flex=box.is_flex or (parent.is_flex and box.exists != SHOWN),
        displayed=displayed,
        placed=placed,
        letters=letters,
        may_be_redrawn=may_be_redrawn,
        opacity=opacity,
        size=size,
        root_size=parent.root_size,
        colours=colours,
        fills=fills,
        backgrounds=backgrounds,
        quirk_colours=parent.quirk_colours,
        variables=variables,
    )


_inherit_cached = lru_cache(maxsize=1024)(_inherit)


def inherit(parent: Style, own: Effects) -> Style:
    # Variables can be of any number, so a cache of styles that have them could be made to fill the memory.
    return _inherit(parent, own) if own.unresolved or parent.variables else _inherit_cached(parent, own)
