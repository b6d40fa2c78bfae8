"""How visible an element's text is, from its own properties and its parent's."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from milterd.mail.html.box import Won, if_absolute, if_block, lowest, placed, sight_of, unless
from milterd.mail.html.cascade import DRAWN, INHERIT, NAMES, UNSET, Declaration, Values
from milterd.mail.html.paint import Colours, bounded, colours_of, is_dark, is_light, legibility, painted
from milterd.mail.html.properties import MORE_ROOM, ROOM, SIDES
from milterd.mail.html.values import BLACK, DOUBTFUL, HIDDEN, NORMAL_PIXELS, SHOWN, WHITE, pixels

Range = tuple[float, float]
"""The least and the most that something may be."""

MAY_HIDE = NAMES - {*SIDES, *ROOM, *MORE_ROOM, "text-shadow"}
"""The others do so only together with one of these."""

_HIDDEN_PIXELS, _SHOWN_PIXELS = 2, 6
_LETTERS = ("visibility", "text-indent", "line-height")  # A descendant can undo each of these.
_LAYOUT = {"position", "float", "overflow-x", "overflow-y", DRAWN}
_BLOCKS = [frozenset(["block"]), frozenset(["table"])]
_INLINE = frozenset(["inline"])


class Style(msgspec.Struct, eq=False, gc=False):
    sight: int = SHOWN
    """The result of all the rest."""
    is_plain: bool = True
    """Its text is dark on light and of a normal size, so only a declaration that `may_hide` can change its sight."""
    is_block: bool = False
    displayed: int = SHOWN
    """No descendant can undo this. If it is in doubt, so is all the text that it may display."""
    placed: int = SHOWN
    letters: tuple[int, ...] = (SHOWN,) * len(_LETTERS)
    has_shadow: bool = False
    opacity: Range = (1, 1)
    size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    root_size: Range = (NORMAL_PIXELS, NORMAL_PIXELS)
    colours: Colours = frozenset([BLACK, SHOWN])  # In dark mode the default is light.
    backgrounds: Colours = frozenset([WHITE])
    table_colours: Colours = frozenset()
    """In a page without a modern DOCTYPE, a table may start again from the body's colours and the normal size."""

    @property
    def leaves_gap(self) -> bool:
        """Its hidden text takes up room, and so looks like a space."""
        return HIDDEN not in (self.displayed, self.placed) and self.size[1] > _HIDDEN_PIXELS

    @property
    def picture_sight(self) -> int:
        if self.displayed != SHOWN:
            return self.displayed
        return min(self.placed, self.letters[0]) if self.opacity[1] else HIDDEN


def _may_hide(declared: Declaration) -> bool:
    _, name, value, _ = declared
    if name in ("color", "background-color", "background-image"):
        return not (is_dark if name == "color" else is_light)(value)
    if name == "font-size" and isinstance(value, str) and value != INHERIT:
        return (pixels(value, _SHOWN_PIXELS, _SHOWN_PIXELS, 0) or 0) < _SHOWN_PIXELS
    is_unset = name != "display" and value == UNSET.get(name)
    return not (value == SHOWN or is_unset) and (name in MAY_HIDE or name == DRAWN)


def may_hide(found: Iterable[Declaration]) -> bool:
    """Tell whether these could take an element out of a plain style, or change whether it parts words."""
    return any(map(_may_hide, found))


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
def _is_dark_on_light(colours: Colours, table_colours: Colours, backgrounds: Colours) -> bool:
    return all(map(is_dark, colours | table_colours)) and all(map(is_light, backgrounds))


def _paint(style: Style, parent: Style, tag: str, won: Won) -> None:
    if own := won.get("opacity"):
        style.opacity = _scaled(own, parent.opacity, parent.opacity, parent.opacity[1], is_share=True)
    if tag == "table" and parent.table_colours:
        style.size = min(parent.size[0], NORMAL_PIXELS), max(parent.size[1], NORMAL_PIXELS)
        style.colours = bounded(parent.colours | parent.table_colours)
    if own := won.get("font-size"):
        style.size = least, most = _scaled(own, style.size, parent.root_size, NORMAL_PIXELS)
        is_shrunk = 0 < most < _SHOWN_PIXELS <= parent.size[1]
        if is_shrunk and any(isinstance(value, str) and not pixels(value, 0, 0, 0) for value in own):
            style.size = least, _SHOWN_PIXELS  # Browsers have a least size for text whose size is relative.
        style.root_size = style.size if tag == "html" else parent.root_size
    if own := won.get("color"):
        style.colours = colours_of(own, style.colours, style.colours)
        if tag in ("html", "body") and parent.table_colours:
            style.table_colours = style.colours
    for name in ("background-color", "background-image"):
        if own := won.get(name):
            style.backgrounds = painted(own, style.backgrounds, style.colours)
            if not won.keys().isdisjoint(ROOM) and lowest(won, *ROOM) == HIDDEN:  # The text spills out of its box.
                style.backgrounds = bounded(style.backgrounds | parent.backgrounds)
    if "text-shadow" in won:
        style.has_shadow |= sight_of(won["text-shadow"], HIDDEN) != HIDDEN


def _lay_out(style: Style, parent: Style, tag: str, won: Won) -> None:
    kinds = won.get("display", _INLINE)
    style.is_block = kinds in _BLOCKS
    if not (style.is_block or kinds == _INLINE):
        style.is_block = not kinds.isdisjoint(("block", "table"))
        style.displayed = min(parent.displayed, unless(won, "display", "none"))
    if not _LAYOUT.isdisjoint(won):
        style.is_block |= HIDDEN in (if_absolute(won), lowest(won, "float"))
        style.displayed = min(style.displayed, lowest(won, DRAWN))
        # The overflow of html and body may be that of the window, which has room whatever their size.
        own = max(placed(won), DOUBTFUL if tag in ("html", "body") else HIDDEN)
        is_positioned = unless(won, "position", "relative", "absolute", "fixed") != SHOWN
        style.placed = min(own, max(parent.placed, DOUBTFUL) if is_positioned else parent.placed)
    if not won.keys().isdisjoint(_LETTERS):
        if "text-indent" in won and if_block(won) and kinds != {"table"}:  # An inline box lies in its parent's line.
            won["text-indent"] |= {INHERIT}
        style.letters = tuple(map(sight_of, map(won.get, _LETTERS), parent.letters))


def inherit(parent: Style, tag: str, won: Won) -> Style:
    style = msgspec.structs.replace(parent)
    _paint(style, parent, tag, won)
    _lay_out(style, parent, tag, won)
    if style.displayed == SHOWN:
        contrast = legibility(style.colours, style.backgrounds, style.opacity)
        if style.has_shadow and style.opacity[1]:
            contrast = max(contrast, DOUBTFUL)
        least, most = style.size
        sized = HIDDEN if most <= _HIDDEN_PIXELS else SHOWN if least >= _SHOWN_PIXELS else DOUBTFUL
        style.sight = min(style.placed, contrast, sized, *style.letters)
    else:
        style.sight = style.displayed
    if style.sight == HIDDEN and HIDDEN in (style.displayed, if_absolute(won)):
        style.is_block = False
    is_usual = style.sight == SHOWN and style.opacity == (1, 1)
    style.is_plain = is_usual and _is_dark_on_light(style.colours, style.table_colours, style.backgrounds)
    return style
