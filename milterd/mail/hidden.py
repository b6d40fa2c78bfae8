"""Follow the nesting of an HTML page's tags, to find the text that its styles hide."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import sub

import msgspec
from msgspec.structs import replace

from milterd.mail.css import TRANSPARENT, WHITE, Colour, Effects
from milterd.mail.tags import Tag

MAX_DEPTH = 500

_MIN_CONTRAST = 24  # Of 255, in the channel that differs most.
_MAX_COLOURS = 64
_HIDING = {("colour", TRANSPARENT), ("gone", True), ("invisible", True), ("tiny", True), ("outdented", True)}
_CELL = {"td", "th", "table"}
_ENDS_PARAGRAPH = ("p", "div", "table", "ul", "ol", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "center", "pre")
# An opening tag ends an open element of the first set, unless one of the second lies between (HTML's implied end tags).
_IMPLIED_END = dict.fromkeys(_ENDS_PARAGRAPH, ({"p"}, _CELL)) | {
    "li": ({"li"}, {"ul", "ol"}),
    "td": ({"td", "th"}, {"table", "tr"}),
    "th": ({"td", "th"}, {"table", "tr"}),
    "tr": ({"tr"}, {"table"}),
    "a": ({"a"}, _CELL),
}
_REACH = 20  # How many unclosed elements a tag may end.


class _Style(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    hides: bool = False
    gone: bool = False
    invisible: bool = False
    tiny: bool = False
    outdented: bool = False
    colour: Colour | None = None  # The default is unknown: dark mode changes it.
    background: Colour | None = WHITE


@lru_cache(maxsize=4096)
def _blends(colour: Colour | None, background: Colour | None) -> bool:
    if not (colour and background) or colour == TRANSPARENT:
        return colour == TRANSPARENT
    return bool(max(map(abs, map(sub, colour, background))) < _MIN_CONTRAST)


@lru_cache(maxsize=4096)
def _inherit(parent: _Style, own: Effects) -> _Style:
    style = replace(parent, **dict(own))
    is_unseen = style.gone or style.invisible or style.tiny or style.outdented
    return replace(style, hides=is_unseen or _blends(style.colour, style.background))


def may_hide(tags: Iterable[Tag]) -> bool:
    """Tell cheaply whether some nesting of these tags could hide text. In most mail none could."""
    effects = {effect for tag in tags for effect in tag.effects}
    if len(effects) > _MAX_COLOURS or not _HIDING.isdisjoint(effects):
        return True
    backgrounds = [WHITE, *(value for name, value in effects if name == "background")]
    return any(_blends(value, behind) for name, value in effects if name == "colour" for behind in backgrounds)


def _depth_after_implied_end(name: str, open_names: list[str]) -> int:
    ends, barriers = _IMPLIED_END[name]
    depth = len(open_names)
    for outer in range(depth - 1, max(depth - _REACH, 0), -1):
        if open_names[outer] in ends:
            return outer
        if open_names[outer] in barriers:
            break
    return depth


def hidden_runs(outermost: Iterable[Tag], tags: Sequence[Tag]) -> list[int]:
    """Return the positions of the tags that hidden text follows. `outermost` enclose the page, written or not."""
    style = _Style()
    for tag in outermost:
        style = _inherit(style, tag.effects)
    open_names, parents = [""], [style]
    found = []
    for position, tag in enumerate(tags):
        if name := tag.closes:
            if name == open_names[-1]:
                open_names.pop()
                style = parents.pop()
            elif name in open_names:
                depth = len(open_names) - 1 - open_names[::-1].index(name)
                style = parents[depth]
                del open_names[depth:], parents[depth:]
        elif (name := tag.opens) and len(parents) < MAX_DEPTH:
            if name in _IMPLIED_END and open_names[-1] not in _IMPLIED_END[name][1]:
                depth = _depth_after_implied_end(name, open_names)
                if depth < len(parents):
                    style = parents[depth]
                    del open_names[depth:], parents[depth:]
            open_names.append(name)
            parents.append(style)
            if tag.effects:
                style = _inherit(style, tag.effects)
        if style.hides:
            found.append(position)
    return found
