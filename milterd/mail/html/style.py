"""How visible an element's text is, from its own properties and its parent's."""

from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter

import msgspec

from milterd.mail.html.box import LETTERS, Box, read_box, sight_of
from milterd.mail.html.cascade import INHERIT, UNSET, Declaration, Declarations, Values, winners
from milterd.mail.html.paint import UNFILLED, Colours, bounded, colours_of, is_dark, is_light, legibility, over
from milterd.mail.html.properties import SIDES
from milterd.mail.html.values import BLACK, DOUBTFUL, HIDDEN, NORMAL_PIXELS, SHOWN, WHITE, pixels

Range = tuple[float, float]
"""The least and the most that something may be."""

_HIDDEN_PIXELS, _SHOWN_PIXELS = 2, 6
_HARMLESS_ALONE = (*SIDES, "height", "width", "max-", "min-", "padding", "text-s")
_PAINT = ("opacity", "font-size", "color", "-webkit-text-fill-color", "background-color", "background-image")
_WITHOUT_EFFECT = {(name, frozenset([value])) for name, value in UNSET.items()}


class Effects(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What an element sets. Elements that differ only in what cannot hide text have equal effects."""

    role: str
    """The element's name if it is html, body or table, which are special in what they pass on."""
    box: Box
    paint: tuple[Values | None, ...]
    with_variables: "Effects | None"


class Style(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    sight: int = SHOWN
    """The result of all the rest."""
    is_plain: bool = True
    """Its text is dark on light and of a normal size, so only a declaration that `may_hide` can change its sight."""
    is_block: bool = False
    leaves_gap: bool = True
    """Its hidden text takes up room, and so looks like a space."""
    picture_sight: int = SHOWN
    is_preformatted: bool = False
    is_flex: bool = False
    displayed: int = SHOWN
    placed: int = SHOWN
    letters: tuple[int, ...] = (SHOWN,) * len(LETTERS)
    may_be_redrawn: bool = False
    opacity: Range = (1, 1)
    size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    root_size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    colours: Colours = frozenset([BLACK, SHOWN])  # In dark mode the default is light.
    fills: Colours = UNFILLED
    backgrounds: Colours = frozenset([WHITE])
    table_colours: Colours = frozenset()
    """In a page without a modern DOCTYPE, a table may start again from the body's colours and the normal size."""
    has_variables: bool = False


@lru_cache(maxsize=4096)
def _may_hide(declared: Declaration) -> bool:
    name, value = declared.name, declared.value
    if declared.uses_variables:
        return True
    if name in ("color", "background-color", "background-image"):
        return not (is_dark if name == "color" else is_light)(value)
    if name == "font-size" and isinstance(value, str) and value != INHERIT:
        return (pixels(value, _SHOWN_PIXELS, _SHOWN_PIXELS, 0) or 0) < _SHOWN_PIXELS
    is_unset = name != "display" and value in (UNSET.get(name), "")
    return not (value == SHOWN or is_unset or name.startswith(_HARMLESS_ALONE))


def may_hide(found: Iterable[Declaration]) -> bool:
    """Tell whether these could take an element out of a plain style, or change whether it parts words."""
    return any(map(_may_hide, found))


def effects(tag: str, weakest_first: Declarations, with_variables: bool = False) -> Effects:
    won = winners(weakest_first, with_variables)
    paint = tuple([won.pop(name, None) for name in _PAINT])
    box = read_box(frozenset([setting for setting in won.items() if setting not in _WITHOUT_EFFECT]))
    uses_variables = not with_variables and any(map(attrgetter("uses_variables"), weakest_first))
    role = tag if tag in ("html", "body", "table") else ""
    return Effects(role, box, paint, effects(tag, weakest_first, True) if uses_variables else None)


def _scaled(values: Values, parent: Range, root: Range, normal: float, is_share: bool = False) -> Range:
    ends: list[float] = []
    for value in values:
        if isinstance(value, str) and value != INHERIT:
            for size, root_size in zip(parent, root, strict=True):
                ends.append(float(value) * size if is_share else pixels(value, size, size, root_size) or 0)
        else:
            ends += parent if value == INHERIT else (normal,) if value == SHOWN else (0, normal)
    return max(min(ends), 0), max(*ends, 0)


@lru_cache(maxsize=2048)
def inherit(parent: Style, own: Effects) -> Style:
    has_variables = parent.has_variables or own.box.sets_variables
    own = own.with_variables if has_variables and own.with_variables else own
    box, (own_opacity, own_size, own_colour, own_fill, *layers) = own.box, own.paint
    opacity, size, colours, backgrounds = parent.opacity, parent.size, parent.colours, parent.backgrounds
    if own_opacity and box.exists:
        least, most = _scaled(own_opacity, opacity, opacity, opacity[1], is_share=True)
        opacity = (least, most if box.exists == SHOWN else opacity[1])
    if own.role == "table" and parent.table_colours:
        size = min(size[0], NORMAL_PIXELS), max(size[1], NORMAL_PIXELS)
        colours = bounded(colours | parent.table_colours)
    if own_size:
        size = _scaled(own_size, size, parent.root_size, NORMAL_PIXELS)
        is_relative = any(isinstance(value, str) and not pixels(value, 0, 0, 0) for value in own_size)
        if is_relative and 0 < size[1] < _SHOWN_PIXELS <= parent.size[1]:  # Browsers have a least size for such text.
            size = size[0], _SHOWN_PIXELS
    colours = colours_of(own_colour, colours, colours) if own_colour else colours
    fills = colours_of(own_fill, parent.fills, UNFILLED) if own_fill else parent.fills
    for layer in filter(None, layers if box.exists else ()):
        painted = {over(front, back) for front in colours_of(layer, backgrounds, colours) for back in backgrounds}
        backgrounds = bounded(painted | parent.backgrounds if box.spills else painted)

    displayed = min(parent.displayed, box.displayed)
    placed = box.placed_as_item if parent.is_flex else box.placed
    if own.role in ("html", "body"):  # Their overflow may be that of the window, which has room whatever their size.
        placed = max(placed, DOUBTFUL)
    placed = min(placed, max(parent.placed, DOUBTFUL) if box.is_positioned else parent.placed)
    letters = tuple(map(sight_of, box.letters, parent.letters))
    contrast = legibility(colours, fills, backgrounds, opacity)
    sized = HIDDEN if size[1] <= _HIDDEN_PIXELS else SHOWN if size[0] >= _SHOWN_PIXELS else DOUBTFUL
    may_be_redrawn = parent.may_be_redrawn or box.redraws
    if may_be_redrawn and opacity[1] and size[1]:
        contrast, sized = max(contrast, DOUBTFUL), max(sized, DOUBTFUL)
    sight = min(displayed, placed, contrast, sized, *letters)
    table_colours = colours if own.role == "body" and parent.table_colours else parent.table_colours
    is_preformatted = parent.is_preformatted if box.is_preformatted is None else box.is_preformatted
    is_flex = box.is_flex or (parent.is_flex and box.exists != SHOWN)
    is_usual = sight == SHOWN and opacity == (1, 1) and fills == UNFILLED and not (is_preformatted or is_flex)
    return Style(
        sight=sight,
        is_plain=is_usual and all(map(is_dark, colours | table_colours)) and all(map(is_light, backgrounds)),
        is_block=box.parts_words and displayed != HIDDEN and not (box.is_absolute and sight == HIDDEN),
        leaves_gap=HIDDEN not in (displayed, placed, sized),
        picture_sight=min(displayed, placed, letters[0]) if opacity[1] else HIDDEN,
        is_preformatted=is_preformatted,
        is_flex=is_flex,
        displayed=displayed,
        placed=placed,
        letters=letters,
        may_be_redrawn=may_be_redrawn,
        opacity=opacity,
        size=size,
        root_size=size if own.role == "html" else parent.root_size,
        colours=colours,
        fills=fills,
        backgrounds=backgrounds,
        table_colours=table_colours,
        has_variables=has_variables,
    )
