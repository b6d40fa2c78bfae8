"""What an element's layout does to its text: whether its box is drawn, cut off, or moved out of sight."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from milterd.mail.html.cascade import INHERIT, Values
from milterd.mail.html.elements import DRAWN
from milterd.mail.html.properties import SIDES
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN

LETTERS = ("visibility", "letter-spacing", "text-indent", "line-height")  # A descendant can undo each of these.


class Box(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Each number is HIDDEN, DOUBTFUL or SHOWN, and None is inherited."""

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


def agreed(sights: Iterable[int]) -> int:
    distinct = set(sights)
    return distinct.pop() if len(distinct) == 1 else DOUBTFUL


def sight_of(values: Values | None, default: int) -> int:
    return agreed([value if isinstance(value, int) else default for value in values]) if values else default


@lru_cache(maxsize=1024)
def read_box(settings: frozenset[tuple[str, Values]]) -> Box:
    won = dict(settings)

    def lowest(*names: str) -> int:
        return min([SHOWN, *[sight_of(won[name], SHOWN) for name in names if name in won]])

    def any_of(*names: str) -> bool:
        return any(sight_of(won[name], HIDDEN) for name in names if name in won)

    def unless(name: str, *wanted: str) -> int:
        values = won.get(name, [SHOWN])
        return agreed([it if isinstance(it, int) else HIDDEN if it in wanted else SHOWN for it in values])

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
        letters=tuple(map(won.get, LETTERS)),
        sets_variables="--" in won,
    )
