"""How visible an element's text is, from its own properties and its parent's."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from milterd.mail.html.box import LETTERS, Box, read_box, sight_of
from milterd.mail.html.cascade import INHERIT, UNSET, Declaration, Declarations, Values, winners
from milterd.mail.html.paint import Colours, bounded, colours_of, is_dark, is_light, legibility, painted
from milterd.mail.html.properties import MORE_ROOM, ROOM, SIDES
from milterd.mail.html.values import BLACK, DOUBTFUL, HIDDEN, NORMAL_PIXELS, SHOWN, WHITE, pixels

Range = tuple[float, float]
"""The least and the most that something may be."""

_HIDDEN_PIXELS, _SHOWN_PIXELS = 2, 6
_HARMLESS_ALONE = {*SIDES, *ROOM, *MORE_ROOM, "text-shadow"}
_PAINT = ("opacity", "font-size", "color", "background-color", "background-image")
_WITHOUT_EFFECT = {(name, frozenset([value])) for name, value in UNSET.items()}


class Effects(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What an element sets. Elements that differ only in what cannot hide text have equal effects."""

    role: str
    """The element's name if it is html, body or table, which are special in what they pass on."""
    box: Box
    paint: tuple[Values | None, ...]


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
    displayed: int = SHOWN
    placed: int = SHOWN
    letters: tuple[int, ...] = (SHOWN,) * len(LETTERS)
    has_shadow: bool = False
    opacity: Range = (1, 1)
    size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    root_size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    colours: Colours = frozenset([BLACK, SHOWN])  # In dark mode the default is light.
    backgrounds: Colours = frozenset([WHITE])
    table_colours: Colours = frozenset()
    """In a page without a modern DOCTYPE, a table may start again from the body's colours and the normal size."""


@lru_cache(maxsize=4096)
def _may_hide(declared: Declaration) -> bool:
    name, value = declared.name, declared.value
    if name in ("color", "background-color", "background-image"):
        return not (is_dark if name == "color" else is_light)(value)
    if name == "font-size" and isinstance(value, str) and value != INHERIT:
        return (pixels(value, _SHOWN_PIXELS, _SHOWN_PIXELS, 0) or 0) < _SHOWN_PIXELS
    is_unset = name != "display" and value in (UNSET.get(name), "")
    return not (value == SHOWN or is_unset or name in _HARMLESS_ALONE)


def may_hide(found: Iterable[Declaration]) -> bool:
    """Tell whether these could take an element out of a plain style, or change whether it parts words."""
    return any(map(_may_hide, found))


@lru_cache(maxsize=1024)
def effects(role: str, weakest_first: Declarations) -> Effects:
    won = winners(weakest_first)
    paint = tuple([won.pop(name, None) for name in _PAINT])
    box = read_box(frozenset([setting for setting in won.items() if setting not in _WITHOUT_EFFECT]))
    return Effects(role, box, paint)


@lru_cache(maxsize=512)
def _scaled(values: Values, parent: Range, root: Range, normal: float, is_share: bool = False) -> Range:
    ends: list[float] = []
    for value in values:
        if isinstance(value, str) and value != INHERIT:
            for size, root_size in zip(parent, root, strict=True):
                ends.append(float(value) * size if is_share else pixels(value, size, size, root_size) or 0)
        else:
            ends += parent if value == INHERIT else (normal,) if value == SHOWN else (0, normal)
    return max(min(ends), 0), max(*ends, 0)


@lru_cache(maxsize=512)
def _is_dark_on_light(colours: Colours, backgrounds: Colours) -> bool:
    return all(map(is_dark, colours)) and all(map(is_light, backgrounds))


@lru_cache(maxsize=2048)
def inherit(parent: Style, own: Effects) -> Style:
    box, (own_opacity, own_size, own_colour, *layers) = own.box, own.paint
    opacity, size, colours, backgrounds = parent.opacity, parent.size, parent.colours, parent.backgrounds
    if own_opacity:
        opacity = _scaled(own_opacity, opacity, opacity, opacity[1], is_share=True)
    if own.role == "table" and parent.table_colours:
        size = min(size[0], NORMAL_PIXELS), max(size[1], NORMAL_PIXELS)
        colours = bounded(colours | parent.table_colours)
    if own_size:
        size = _scaled(own_size, size, parent.root_size, NORMAL_PIXELS)
        is_relative = any(isinstance(value, str) and not pixels(value, 0, 0, 0) for value in own_size)
        if is_relative and 0 < size[1] < _SHOWN_PIXELS <= parent.size[1]:  # Browsers have a least size for such text.
            size = size[0], _SHOWN_PIXELS
    colours = colours_of(own_colour, colours, colours) if own_colour else colours
    for layer in filter(None, layers):
        backgrounds = painted(layer, backgrounds, colours)
        backgrounds = bounded(backgrounds | parent.backgrounds) if box.spills else backgrounds

    displayed = min(parent.displayed, box.displayed)
    # The overflow of html and body may be that of the window, which has room whatever their size.
    placed = max(box.placed, DOUBTFUL) if own.role in ("html", "body") else box.placed
    placed = min(placed, max(parent.placed, DOUBTFUL) if box.is_positioned else parent.placed)
    letters = tuple(map(sight_of, box.letters, parent.letters)) if any(box.letters) else parent.letters
    contrast = legibility(colours, backgrounds, opacity)
    sized = HIDDEN if size[1] <= _HIDDEN_PIXELS else SHOWN if size[0] >= _SHOWN_PIXELS else DOUBTFUL
    if (has_shadow := parent.has_shadow or box.has_shadow) and opacity[1]:
        contrast = max(contrast, DOUBTFUL)
    sight = min(placed, contrast, sized, *letters) if displayed == SHOWN else displayed
    table_colours = colours if own.role == "body" and parent.table_colours else parent.table_colours
    is_preformatted = parent.is_preformatted if box.is_preformatted is None else box.is_preformatted
    is_usual = sight == SHOWN and opacity == (1, 1) and not is_preformatted
    return Style(
        sight=sight,
        is_plain=is_usual and _is_dark_on_light(colours | table_colours, backgrounds),
        is_block=box.parts_words and displayed != HIDDEN and not (box.is_absolute and sight == HIDDEN),
        leaves_gap=HIDDEN not in (displayed, placed, sized),
        picture_sight=min(placed, letters[0], SHOWN if opacity[1] else HIDDEN) if displayed == SHOWN else displayed,
        is_preformatted=is_preformatted,
        displayed=displayed,
        placed=placed,
        letters=letters,
        has_shadow=has_shadow,
        opacity=opacity,
        size=size,
        root_size=size if own.role == "html" else parent.root_size,
        colours=colours,
        backgrounds=backgrounds,
        table_colours=table_colours,
    )
