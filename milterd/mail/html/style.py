"""How visible an element's text is, from its own properties and its parent's."""

from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter

import msgspec

from milterd.mail.html.cascade import INHERIT, UNSET, Declaration, Declarations, Values, winners
from milterd.mail.html.elements import DRAWN
from milterd.mail.html.properties import CURRENT_COLOUR, PICTURE, SIDES, Value
from milterd.mail.html.values import BLACK, DOUBTFUL, HIDDEN, NORMAL_PIXELS, SHOWN, WHITE, Colour, pixels

Range = tuple[float, float]
"""The least and the most that something may be."""
Colours = frozenset[Colour | int]
"""The colours that something may have. SHOWN stands for one that contrasts with all, and DOUBTFUL for any."""

_HIDDEN_PIXELS, _SHOWN_PIXELS = 2, 6
_HIDDEN_CONTRAST, _SHOWN_CONTRAST = 12, 40  # Of 255, in the channel that differs most.
_DARK = 160  # Dark text has a channel that is no higher, and so stands out on every light background.
_MAX_COLOURS = 4
_HARMLESS_ALONE = (*SIDES, "height", "width", "max-", "min-", "padding", "text-s")
_LETTERS = ("visibility", "letter-spacing", "text-indent", "line-height")  # A descendant can undo each of these.
_PAINT = ("opacity", "font-size", "color", "-webkit-text-fill-color", "background-color", "background-image")
_WITHOUT_EFFECT = {(name, frozenset([value])) for name, value in UNSET.items()}
_UNFILLED: Colours = frozenset([HIDDEN])  # The letters have the element's own colour.


class Box(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What an element's layout does to its text. Each number is HIDDEN, DOUBTFUL or SHOWN, and None is inherited."""

    exists: int
    """With `display: contents` there is no box, and so no background or opacity."""
    displayed: int
    """What no descendant can undo."""
    placed: int
    """Whether it lies where it can be seen."""
    placed_as_item: int
    """The same if its parent is a flex or grid container, which makes a block of it."""
    is_flex: bool
    is_positioned: bool
    is_absolute: bool
    parts_words: bool
    spills: bool
    """It is too small for its text, which may then lie on what is behind it."""
    redraws: bool
    """An outline, a filter or an enlargement may show text that its colour or size would hide."""
    is_preformatted: bool | None
    letters: tuple[Values | None, ...]
    sets_variables: bool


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
    letters: tuple[int, ...] = (SHOWN,) * len(_LETTERS)
    may_be_redrawn: bool = False
    opacity: Range = (1, 1)
    size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    root_size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    colours: Colours = frozenset([BLACK, SHOWN])  # In dark mode the default is light.
    fills: Colours = _UNFILLED
    backgrounds: Colours = frozenset([WHITE])
    table_colours: Colours = frozenset()
    """In a page without a modern DOCTYPE, a table may start again from the body's colours and the normal size."""
    has_variables: bool = False


def _is_dark(value: Value) -> bool:
    return value.alpha == 1 and min(value[:3]) <= _DARK if isinstance(value, Colour) else value in (SHOWN, INHERIT)


def _is_light(value: Value) -> bool:
    if isinstance(value, Colour):
        return not value.alpha or min(value[:3]) >= _DARK + _SHOWN_CONTRAST
    return value in (SHOWN, PICTURE, ())


@lru_cache(maxsize=4096)
def _may_hide(declared: Declaration) -> bool:
    name, value = declared.name, declared.value
    if declared.uses_variables:
        return True
    if name in ("color", "background-color", "background-image"):
        return not (_is_dark if name == "color" else _is_light)(value)
    if name == "font-size" and isinstance(value, str) and value != INHERIT:
        return (pixels(value, _SHOWN_PIXELS, _SHOWN_PIXELS, 0) or 0) < _SHOWN_PIXELS
    return not (
        value == SHOWN or name.startswith(_HARMLESS_ALONE) or (name != "display" and value in (UNSET.get(name), ""))
    )


def may_hide(found: Iterable[Declaration]) -> bool:
    """Tell whether these could take an element out of a plain style, or change whether it parts words."""
    return any(map(_may_hide, found))


def _agreed(sights: Iterable[int]) -> int:
    distinct = set(sights)
    return distinct.pop() if len(distinct) == 1 else DOUBTFUL


def _sight(values: Values | None, default: int) -> int:
    return _agreed([value if isinstance(value, int) else default for value in values]) if values else default


@lru_cache(maxsize=1024)
def _box(settings: frozenset[tuple[str, Values]]) -> Box:
    won = dict(settings)

    def lowest(*names: str) -> int:
        return min([SHOWN, *[_sight(won[name], SHOWN) for name in names if name in won]])

    def any_of(*names: str) -> bool:
        return any(_sight(won[name], HIDDEN) for name in names if name in won)

    def unless(name: str, *wanted: str) -> int:
        values = won.get(name, [SHOWN])
        return _agreed([it if isinstance(it, int) else HIDDEN if it in wanted else SHOWN for it in values])

    # A property hides text only in some kinds of box. Each of these is HIDDEN where the box is of that kind.
    if_drawn = SHOWN - unless("display", "contents")
    if_positioned = max(unless("position", "relative", "absolute", "fixed"), if_drawn)
    if_absolute = max(unless("position", "absolute", "fixed"), if_drawn)
    if_taken_out = max(min(if_absolute, lowest("float")), if_drawn)
    if_block = min(unless("display", "block", "inline-block", "flex", "inline-flex"), if_taken_out)
    if_block_or_table = min(if_block, unless("display", "table"))

    kinds, room = won.get("display", frozenset()), lowest("height", "max-height", "width", "max-width")
    may_grow = "table" in kinds or any_of("min-height", "min-width", "padding", "padding-bottom", "padding-right")
    cut_off = max(room, lowest("overflow-x", "overflow-y"), DOUBTFUL if may_grow else HIDDEN)
    transformed = lowest("transform", "translate", "scale", "rotate", "contain")
    placed = min(
        max(cut_off, if_block),
        max(lowest(*SIDES, "z-index"), if_positioned),
        max(transformed, if_block_or_table),
        max(lowest("clip"), if_absolute),
        max(lowest("clip-path", "filter"), if_drawn),
        lowest("margin-left", "margin-top", "mask", "mask-image", "zoom", "mix-blend-mode"),
    )
    # A button is a block whatever its style says, so content-visibility leaves a doubt even in an inline box.
    skipped = max(lowest("content-visibility"), min(if_block, DOUBTFUL))
    if "text-indent" in won and if_block_or_table != HIDDEN:  # An inline box lies in its parent's line.
        won["text-indent"] |= {INHERIT}
    return Box(
        exists=SHOWN - if_drawn,
        displayed=min(unless("display", "none"), skipped, lowest(DRAWN)),
        placed=placed,
        placed_as_item=min(placed, max(min(cut_off, transformed), DOUBTFUL)),
        is_flex=not kinds.isdisjoint(("flex", "inline-flex", DOUBTFUL)),
        is_positioned=if_positioned != SHOWN or placed == DOUBTFUL,
        is_absolute=if_absolute == HIDDEN,
        parts_words=not kinds.isdisjoint(("block", "flex", "table")) or if_taken_out == HIDDEN,
        spills=room == HIDDEN or if_drawn != HIDDEN,
        redraws=any_of("text-shadow", "text-stroke", "text-stroke-width", "background-clip")
        or lowest("transform", "scale", "zoom", "filter", "mix-blend-mode") == DOUBTFUL,
        is_preformatted="pre" in won["white-space"] if "white-space" in won else None,
        letters=tuple(map(won.get, _LETTERS)),
        sets_variables="--" in won,
    )


def effects(tag: str, weakest_first: Declarations, with_variables: bool = False) -> Effects:
    won = winners(weakest_first, with_variables)
    paint = tuple([won.pop(name, None) for name in _PAINT])
    box = _box(frozenset([setting for setting in won.items() if setting not in _WITHOUT_EFFECT]))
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


def _colours(values: Values, inherited: Colours, current: Colours) -> Colours:
    found: set[Colour | int] = set()
    for value in values:
        if isinstance(value, (Colour, int)):
            found.add(value)
        elif isinstance(value, tuple):  # It holds the colours of a gradient.
            found.update(value or inherited)
        else:
            found |= current if value == CURRENT_COLOUR else inherited | {SHOWN} if value == PICTURE else inherited
    return _bounded(found)


def _bounded(found: set[Colour | int] | Colours) -> Colours:
    return frozenset(found if len(found) <= _MAX_COLOURS else [DOUBTFUL])


def _over(front: Colour | int, back: Colour | int) -> Colour | int:
    if isinstance(front, int) or front.alpha == 1:
        return front
    if isinstance(back, int):
        return back
    return Colour(*[front.alpha * front[channel] + (1 - front.alpha) * back[channel] for channel in range(3)])


def _contrast(colour: Colour | int, background: Colour | int, opacity: float) -> int:
    opacity *= 1 if isinstance(colour, int) else colour.alpha
    if isinstance(colour, int) or isinstance(background, int):
        if opacity and DOUBTFUL in (colour, background):
            return DOUBTFUL
        difference = 255 * opacity
    else:
        difference = opacity * max(abs(colour[channel] - background[channel]) for channel in range(3))
    return HIDDEN if difference < _HIDDEN_CONTRAST else SHOWN if difference >= _SHOWN_CONTRAST else DOUBTFUL


@lru_cache(maxsize=512)
def _legibility(colours: Colours, fills: Colours, backgrounds: Colours, opacity: Range) -> int:
    drawn = fills - _UNFILLED | colours if fills >= _UNFILLED else fills
    return _agreed([_contrast(colour, back, share) for colour in drawn for back in backgrounds for share in {*opacity}])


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
        size, colours = (
            (min(size[0], NORMAL_PIXELS), max(size[1], NORMAL_PIXELS)),
            _bounded(colours | parent.table_colours),
        )
    if own_size:
        size = _scaled(own_size, size, parent.root_size, NORMAL_PIXELS)
        is_relative = any(isinstance(value, str) and not pixels(value, 0, 0, 0) for value in own_size)
        if is_relative and 0 < size[1] < _SHOWN_PIXELS <= parent.size[1]:  # Browsers have a least size for such text.
            size = size[0], _SHOWN_PIXELS
    colours = _colours(own_colour, colours, colours) if own_colour else colours
    fills = _colours(own_fill, parent.fills, _UNFILLED) if own_fill else parent.fills
    for layer in filter(None, layers if box.exists else ()):
        painted = {_over(front, back) for front in _colours(layer, backgrounds, colours) for back in backgrounds}
        backgrounds = _bounded(painted | parent.backgrounds if box.spills else painted)

    displayed = min(parent.displayed, box.displayed)
    placed = box.placed_as_item if parent.is_flex else box.placed
    if own.role in ("html", "body"):  # Their overflow may be that of the window, which has room whatever their size.
        placed = max(placed, DOUBTFUL)
    placed = min(placed, max(parent.placed, DOUBTFUL) if box.is_positioned else parent.placed)
    letters = tuple(map(_sight, box.letters, parent.letters))
    contrast = _legibility(colours, fills, backgrounds, opacity)
    sized = HIDDEN if size[1] <= _HIDDEN_PIXELS else SHOWN if size[0] >= _SHOWN_PIXELS else DOUBTFUL
    may_be_redrawn = parent.may_be_redrawn or box.redraws
    if may_be_redrawn and opacity[1] and size[1]:
        contrast, sized = max(contrast, DOUBTFUL), max(sized, DOUBTFUL)
    sight = min(displayed, placed, contrast, sized, *letters)
    table_colours = colours if own.role == "body" and parent.table_colours else parent.table_colours
    is_preformatted = parent.is_preformatted if box.is_preformatted is None else box.is_preformatted
    is_flex = box.is_flex or (parent.is_flex and box.exists != SHOWN)
    is_usual = sight == SHOWN and opacity == (1, 1) and fills == _UNFILLED and not (is_preformatted or is_flex)
    return Style(
        sight=sight,
        is_plain=is_usual and all(map(_is_dark, colours | table_colours)) and all(map(_is_light, backgrounds)),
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
