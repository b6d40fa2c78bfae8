"""What an element's layout does to its text: whether its box is cut off, or moved out of sight."""

from collections.abc import Iterable

from milterd.mail.html.cascade import Values
from milterd.mail.html.properties import MORE_ROOM, ROOM, SIDES
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN

Won = dict[str, Values]


def agreed(sights: Iterable[int]) -> int:
    distinct = set(sights)
    return distinct.pop() if len(distinct) == 1 else DOUBTFUL


def sight_of(values: Values | None, default: int) -> int:
    return agreed([value if isinstance(value, int) else default for value in values]) if values else default


def lowest(won: Won, *names: str) -> int:
    return min([SHOWN, *[sight_of(won[name], SHOWN) for name in names if name in won]])


def unless(won: Won, name: str, *wanted: str) -> int:
    """A property hides text only in some kinds of box. The result is HIDDEN where the box is of the wanted kind."""
    if name not in won:
        return SHOWN
    return agreed([it if isinstance(it, int) else HIDDEN if it in wanted else SHOWN for it in won[name]])


def if_absolute(won: Won) -> int:
    return unless(won, "position", "absolute", "fixed")


def if_block(won: Won) -> int:
    return min(unless(won, "display", "block", "inline-block"), if_absolute(won), lowest(won, "float"))


def placed(won: Won) -> int:
    """Tell whether the box lies where it can be seen."""
    cut_off = max(lowest(won, *ROOM), lowest(won, "overflow-x", "overflow-y"))
    if if_block(won) or "table" in won.get("display", ()) or any(sight_of(won.get(it), HIDDEN) for it in MORE_ROOM):
        cut_off = max(cut_off, DOUBTFUL)  # The box may grow.
    moved = max(lowest(won, *SIDES), unless(won, "position", "relative", "absolute", "fixed"))
    return min(cut_off, moved, max(lowest(won, "clip"), if_absolute(won)))
