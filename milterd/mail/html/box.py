"""What an element's layout does to its text: whether its box is drawn, cut off, or moved out of sight."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from milterd.mail.html.cascade import DRAWN, INHERIT, Values
from milterd.mail.html.properties import MORE_ROOM, ROOM, SIDES
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN

LETTERS = ("visibility", "text-indent", "line-height")  # A descendant can undo each of these.


class Box(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Each number is HIDDEN, DOUBTFUL or SHOWN, and None is inherited."""

    displayed: int
    """No descendant can undo this. If it is in doubt, so is all the text that it may display."""
    placed: int
    """Whether it lies where it can be seen."""
    is_positioned: bool
    is_absolute: bool
    parts_words: bool
    spills: bool
    """It is too small for its text, which may then lie on what is behind it."""
    has_shadow: bool
    is_preformatted: bool | None
    letters: tuple[Values | None, ...]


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

    def unless(name: str, *wanted: str) -> int:
        values = won.get(name, [SHOWN])
        return agreed([it if isinstance(it, int) else HIDDEN if it in wanted else SHOWN for it in values])

    # A property hides text only in some kinds of box. Each of these is HIDDEN where the box is of that kind.
    if_positioned = unless("position", "relative", "absolute", "fixed")
    if_absolute = unless("position", "absolute", "fixed")
    if_taken_out = min(if_absolute, lowest("float"))
    if_block = min(unless("display", "block", "inline-block"), if_taken_out)

    kinds = won.get("display", frozenset())
    may_grow = if_block or "table" in kinds or any(sight_of(won.get(name), HIDDEN) for name in MORE_ROOM)
    cut_off = max(lowest(*ROOM), lowest("overflow-x", "overflow-y"), DOUBTFUL if may_grow else HIDDEN)
    if "text-indent" in won and if_block and kinds != {"table"}:  # An inline box lies in its parent's line.
        won["text-indent"] |= {INHERIT}
    return Box(
        displayed=min(unless("display", "none"), lowest(DRAWN)),
        placed=min(cut_off, max(lowest(*SIDES), if_positioned), max(lowest("clip"), if_absolute)),
        is_positioned=if_positioned != SHOWN,
        is_absolute=if_absolute == HIDDEN,
        parts_words=not kinds.isdisjoint(("block", "table")) or if_taken_out == HIDDEN,
        spills=lowest(*ROOM) == HIDDEN,
        has_shadow=sight_of(won.get("text-shadow"), HIDDEN) != HIDDEN,
        is_preformatted="pre" in won["white-space"] if "white-space" in won else None,
        letters=tuple(map(won.get, LETTERS)),
    )
