"""What an element's layout does to its text: whether its box is drawn, cut off, or moved out of sight."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from milterd.mail.html.cascade import Values
from milterd.mail.html.properties import DRAWN, INHERIT, SIDES
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN

LETTERS = ("visibility", "letter-spacing", "text-indent", "line-height")
"""These are inherited, and a descendant can undo each."""
_SIZES = ("height", "max-height", "width", "max-width")
_EXTRA_ROOM = ("min-height", "min-width", "padding", "padding-bottom", "padding-right")
_OUTLINES = ("text-shadow", "-webkit-text-stroke", "-webkit-text-stroke-width", "background-clip")


class Box(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Each number is HIDDEN, DOUBTFUL or SHOWN."""

    exists: int
    """With `display: contents` there is no box, and so no background or opacity."""
    displayed: int
    """What no descendant can undo."""
    placed: int
    """Whether it lies where it can be seen."""
    placed_as_item: int
    """The same if its parent is a flex or grid container, which makes a block of it."""
    is_flex: bool
    escapes: bool
    """It may be seen although its parent is cut off or moved away."""
    is_absolute: bool
    parts_words: bool
    spills: bool
    """It is too small for its text, which may then lie on what is behind it."""
    redraws: bool
    """An outline, a filter or an enlargement may show text that its colour or size would hide."""
    letters: tuple[Values | None, ...] | None
    """For each of LETTERS. None is inherited, here and below."""
    is_preformatted: bool | None


def agreed(sights: Iterable[int]) -> int:
    distinct = set(sights)
    return distinct.pop() if len(distinct) == 1 else DOUBTFUL


class _Layout(dict[str, Values]):
    def sight(self, name: str, default: int = SHOWN) -> int:
        return (
            agreed([value if isinstance(value, int) else default for value in self[name]]) if name in self else default
        )

    def lowest(self, *names: str) -> int:
        return min([SHOWN, *map(self.sight, self.keys() & names)])

    def unless(self, name: str, *wanted: str) -> int:
        """Return HIDDEN if a property has one of these values, SHOWN if it has none, and else DOUBTFUL."""
        if name not in self:
            return SHOWN
        return agreed(
            [value if isinstance(value, int) else HIDDEN if value in wanted else SHOWN for value in self[name]]
        )


@lru_cache(maxsize=1024)
def read_box(properties: frozenset[tuple[str, Values]]) -> Box:
    layout = _Layout(properties)
    # A property hides text only in some kinds of box. Each of these is HIDDEN where the box is of that kind.
    if_drawn = SHOWN - layout.unless("display", "contents")
    if_positioned = max(layout.unless("position", "relative", "absolute", "fixed"), if_drawn)
    if_absolute = max(layout.unless("position", "absolute", "fixed"), if_drawn)
    if_taken_out = max(min(if_absolute, layout.sight("float")), if_drawn)
    if_block = min(layout.unless("display", "block", "inline-block", "flex", "inline-flex"), if_taken_out)
    if_block_or_table = min(if_block, layout.unless("display", "table"))

    kinds = layout.get("display", frozenset())
    room = layout.lowest(*_SIZES)
    # A table grows to fit its text.
    has_extra_room = "table" in kinds or any(layout.sight(name, HIDDEN) for name in layout.keys() & _EXTRA_ROOM)
    moved = layout.lowest(*SIDES)
    if "right" in layout or "bottom" in layout:  # They give way to left and top.
        moved = max(moved, DOUBTFUL)
    cut_off = max(room, layout.lowest("overflow-x", "overflow-y"), DOUBTFUL if has_extra_room else HIDDEN)
    transformed = layout.lowest("transform", "translate", "scale", "rotate", "contain")
    placed = min(
        max(cut_off, if_block),
        max(min(moved, layout.sight("z-index")), if_positioned),
        max(transformed, if_block_or_table),
        max(layout.sight("clip"), if_absolute),
        max(layout.lowest("clip-path", "filter"), if_drawn),
        layout.lowest("margin-left", "margin-top", "mask", "mask-image", "zoom", "mix-blend-mode"),
    )
    # A button is a block whatever its style says, so content-visibility leaves a doubt even in an inline box.
    skipped = max(layout.sight("content-visibility"), min(if_block, DOUBTFUL))
    if "text-indent" in layout and if_block_or_table != HIDDEN:  # An inline box lies in its parent's line.
        layout["text-indent"] |= {INHERIT}
    return Box(
        exists=SHOWN - if_drawn,
        displayed=min(layout.unless("display", "none"), skipped, layout.sight(DRAWN)),
        placed=placed,
        placed_as_item=min(placed, max(min(cut_off, transformed), DOUBTFUL)),
        is_flex=not kinds.isdisjoint(("flex", "inline-flex", DOUBTFUL)),
        escapes=if_positioned != SHOWN or placed == DOUBTFUL,
        is_absolute=if_absolute == HIDDEN,
        parts_words=not kinds.isdisjoint(("block", "flex", "table")) or if_taken_out == HIDDEN,
        spills=room == HIDDEN,
        redraws=any(layout.sight(name, HIDDEN) for name in layout.keys() & _OUTLINES)
        or layout.lowest("transform", "scale", "zoom", "filter", "mix-blend-mode") == DOUBTFUL,
        letters=tuple(map(layout.get, LETTERS)) if layout.keys() & LETTERS else None,
        is_preformatted="pre" in layout["white-space"] if "white-space" in layout else None,
    )
