"""The CSS properties that can hide text, and what each of their values does.

A reader of a value returns None if a browser would drop the declaration. Most return how visible the value leaves the
text if the other properties that it needs are set too: a height of 0 hides text only where overflow is cut off.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial

from milterd.mail.html.syntax import words
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, Colour, UnknownValueError, colour, pixels

Value = int | str | Colour | tuple[Colour, ...]
"""Any property may have HIDDEN, DOUBTFUL or SHOWN, which stands for a value that has that result."""

CURRENT_COLOUR, PICTURE = "currentcolor", "picture"
SIDES = ("top", "right", "bottom", "left")
_NO_ROOM_PIXELS, _LITTLE_ROOM_PIXELS, _FAR_PIXELS, _OFF_SCREEN_PIXELS = 2, 40, 300, 2000

_KINDS_OF_DISPLAY = {
    "none": "none",
    "contents": "contents",
    "inline": "inline ruby ruby-text math",
    "block": "block flow flow-root list-item table-caption",
    "inline-block": "inline-block inline-table",
    "flex": "flex grid -webkit-box -webkit-flex",
    "inline-flex": "inline-flex inline-grid -webkit-inline-box -webkit-inline-flex",
    "table": "table table-row table-cell table-row-group table-header-group table-footer-group",
}
_DISPLAYS = {value: kind for kind, values in _KINDS_OF_DISPLAY.items() for value in values.split()}
_FONT_SIZES = {"xx-small": "9", "x-small": "10", "small": "13", "medium": "16", "large": "18", "x-large": "24"}
_FONT_SIZES |= {"xx-large": "32", "xxx-large": "48", "smaller": "83%", "larger": "120%", "math": "100%"}
_FONT = re.compile(
    r"(?:(?:normal|italic|oblique|small-caps|bold|bolder|lighter|[1-9][0-9]{0,2}|[a-z-]*(?:condensed|expanded)) ){0,4}"
    r"([^ /(]+(?:\(.*\))?)(?: ?/ ?(normal|\.?[0-9][^ ]*|calc\(.*\)))? (?:[\"a-z_]|-[a-z]|[^\0-\x7f])[^!/#%]*"
    r"|caption|icon|menu|message-box|small-caption|status-bar"
)
_PLACEMENT = {*SIDES, "center", "repeat", "repeat-x", "repeat-y", "no-repeat", "space", "round", "cover", "contain", ""}
_PLACEMENT |= {"auto", "scroll", "fixed", "local", "border-box", "padding-box", "content-box", "none", ","}
_IMAGE = re.compile(r"(?:url|[a-z-]*(?:gradient|image-set|image|cross-fade|paint))\(")
_NEAR = r"-?[0-9]{1,2}(\.[0-9]+)?(px|%)?"
_NEAR_ONE = r"(1(\.[0-9]+)?|0?\.[5-9][0-9]*)"


def _one_of(**groups: str) -> Callable[[str], Value | None]:
    return {word: SHOWN if result == "shown" else HIDDEN for result in groups for word in groups[result].split()}.get


def _like(shown: str, hidden: str = "(?!)") -> Callable[[str], Value]:
    """Make a reader that knows the usual values by their patterns, and is in doubt about all others."""
    is_shown, is_hidden = re.compile(shown).fullmatch, re.compile(hidden).fullmatch
    return lambda value: SHOWN if is_shown(value) else HIDDEN if is_hidden(value) else DOUBTFUL


def _display(value: str) -> Value | None:
    return DOUBTFUL if " " in value or value.startswith("table-column") else _DISPLAYS.get(value)


def _colour(value: str) -> Value | None:
    return value if value == CURRENT_COLOUR else colour(value)


def _image(value: str) -> Value | None:
    """Return a gradient's colours. A picture may have any, and mail programs seldom load it."""
    if not _IMAGE.match(value):
        return () if value == "none" else None
    if "gradient(" not in value:
        return PICTURE
    if len(words(value)) > 1 or CURRENT_COLOUR in value:
        raise UnknownValueError
    return tuple(filter(None, map(colour, words(value.partition("(")[2][:-1]))))


def _font_size(value: str) -> Value | None:
    """It stays as text, since it may depend on the parent's size."""
    size = pixels(value := _FONT_SIZES.get(value, value))
    return None if size is None or (size and value[0] == "-") else value


def _opacity(value: str) -> Value | None:
    share = pixels(value, whole=1)
    return None if share is None or value[-1].isalpha() else str(min(max(share, 0), 1))


def _room(value: str) -> Value | None:
    if value in ("auto", "none", "stretch", "-webkit-fill-available", "min-content", "max-content", "fit-content"):
        return SHOWN
    if (size := pixels(value)) is None or value[0] == "-":
        return None
    if size <= _NO_ROOM_PIXELS and "%" not in value:  # A share of a parent that has no fixed size counts as "auto".
        return HIDDEN
    return DOUBTFUL if size <= _LITTLE_ROOM_PIXELS else SHOWN


def _offset(value: str, least: float = -_FAR_PIXELS, most: float = _FAR_PIXELS, off_screen: int = 0) -> Value | None:
    """`off_screen` is the sign of the offsets that move text to where no scrolling can reach it."""
    if (size := 0 if value in ("auto", "normal") else pixels(value)) is None:
        return None
    return HIDDEN if size * off_screen >= _OFF_SCREEN_PIXELS else SHOWN if least < size < most else DOUBTFUL


_UNLESS_NOTHING = _like("(?!)", "none|[0. a-z%]*0[. a-z%]*|auto")
_USUAL_TRANSFORMS = (
    rf"none|((rotate\(-?[0-9.]+deg\)|(scale[xy]?\({_NEAR_ONE}|translate[xy]?\({_NEAR}(, ?{_NEAR})?)\)) ?)+"
)
_USUAL_FILTERS = r"none|(progid|alpha|glow|shadow|dropshadow)\b.*|(drop-shadow|grayscale|sepia|saturate)\([^()]*\)"
READERS: dict[str, tuple[Callable[[str], Value | None], Value]] = {
    # Each property has its reader and its initial value.
    "display": (_display, "inline"),
    "float": (_one_of(hidden="left right inline-start inline-end", shown="none"), SHOWN),
    "visibility": (_one_of(hidden="hidden collapse", shown="visible"), SHOWN),
    "content-visibility": (_one_of(hidden="hidden", shown="visible auto"), SHOWN),
    "white-space": ({"pre": "pre", "pre-wrap": "pre", "pre-line": "pre", "normal": "", "nowrap": ""}.get, ""),
    "opacity": (_opacity, "1"),
    "font-size": (_font_size, "16"),
    "letter-spacing": (partial(_offset, least=-4), SHOWN),
    "line-height": (lambda value: DOUBTFUL if value.strip("0.") in ("", "px", "em", "%") else SHOWN, SHOWN),
    "color": (_colour, Colour(0, 0, 0)),
    "-webkit-text-fill-color": (_colour, CURRENT_COLOUR),
    "background-color": (_colour, Colour(0, 0, 0, 0)),
    "background-image": (_image, ()),
    # A shadow or a stroke can draw letters whose own colour is hidden, and padding can give room in a box with none.
    "background-clip": (lambda value: DOUBTFUL if "text" in value else HIDDEN, HIDDEN),
    **dict.fromkeys(("text-shadow", "text-stroke", "text-stroke-width"), (_like("(?!)", "none|0|0px"), HIDDEN)),
    **dict.fromkeys(
        ("min-height", "min-width", "padding", "padding-bottom", "padding-right"), (_UNLESS_NOTHING, HIDDEN)
    ),
    "position": ({word: word for word in ("static", "relative", "absolute", "fixed", "sticky")}.get, "static"),
    **dict.fromkeys(("left", "top"), (partial(_offset, off_screen=-1), SHOWN)),
    **dict.fromkeys(("right", "bottom"), (_offset, SHOWN)),
    # These also make the lines longer, so the end of a long text may come back into view.
    **dict.fromkeys(("margin-left", "margin-top", "text-indent"), (partial(_offset, most=3 * _FAR_PIXELS), SHOWN)),
    **dict.fromkeys(("height", "max-height", "width", "max-width"), (_room, SHOWN)),
    **dict.fromkeys(("overflow-x", "overflow-y"), (_one_of(hidden="hidden clip auto scroll", shown="visible"), SHOWN)),
    **dict.fromkeys(("mask", "mask-image", "mix-blend-mode", "contain"), (_like("none|normal|layout|style"), SHOWN)),
    "z-index": (_like("auto|[0-9]+"), SHOWN),
    "clip": (_like("auto", r"rect\(([01](px)?, ?){3}[01](px)?\)|rect\(([01](px)? ){3}[01](px)?\)"), SHOWN),
    "clip-path": (_like("none", r"inset\(([5-9][0-9]|100)%\)|circle\(0(px|%)?\)"), SHOWN),
    "filter": (_like(_USUAL_FILTERS, r"opacity\(0%?\)"), SHOWN),
    "transform": (_like(_USUAL_TRANSFORMS, r"scale[xy]?\(0\)"), SHOWN),
    **dict.fromkeys(("translate", "rotate"), (_like(f"none|{_NEAR}(deg)?"), SHOWN)),
    "scale": (_like(f"none|{_NEAR_ONE}", "0"), SHOWN),
    "zoom": (_like(f"normal|0|100%|{_NEAR_ONE}"), SHOWN),
}
INHERITED = {"visibility", "white-space", "font-size", "letter-spacing", "color", "-webkit-text-fill-color"}
INHERITED |= {"text-indent", "line-height"}
_LOGICAL_SIDES = {"block-start": "top", "inline-end": "right", "block-end": "bottom", "inline-start": "left"}
ALIASES = {
    "inline-size": "width",
    "block-size": "height",
    "max-inline-size": "max-width",
    "max-block-size": "max-height",
}
ALIASES |= {f"inset-{logical}": side for logical, side in _LOGICAL_SIDES.items()}
ALIASES |= {f"margin-{logical}": f"margin-{side}" for logical, side in _LOGICAL_SIDES.items()}
_PREFIXED = "opacity transform filter clip-path mask mask-image background-clip text-stroke text-stroke-width animation"
ALIASES |= {f"-webkit-{name}": name for name in _PREFIXED.split()}


def _four_sides(prefix: str, value: str) -> Mapping[str, str] | None:
    listed = words(value)
    if not 1 <= len(listed) <= 4 or None in map(_offset, listed):
        return None
    sides = (*listed, listed[1]) if len(listed) == 3 else (4 * listed)[:4]
    return {prefix + side: size for side, size in zip(SIDES, sides, strict=True)}


def _overflow(value: str) -> Mapping[str, str] | None:
    listed = words(value)
    return {"overflow-x": listed[0], "overflow-y": listed[-1]} if 1 <= len(listed) <= 2 else None


def _font(value: str) -> Mapping[str, str] | None:
    found = _FONT.fullmatch(" ".join(value.split()))
    return found and {"font-size": found[1] or "small", "line-height": found[2] or "normal"}


def _background(value: str) -> Mapping[str, str] | None:
    images = [word for word in words(value) if _IMAGE.match(word)]
    others = [
        part for word in words(value) if word not in images for part in ([word] if "(" in word else word.split("/"))
    ]
    others = [word for word in others if word not in _PLACEMENT and ("(" in word or pixels(word) is None)]
    if "text" in others:
        raise UnknownValueError
    found = {"background-color": "".join(others) or "transparent", "background-image": ",".join(images) or "none"}
    return found if len(others) <= 1 else None


SHORTHANDS: dict[str, tuple[Callable[[str], Mapping[str, str] | None], tuple[str, ...]]] = {
    # Each has what cuts its value into those of other properties, and the ones among these that can hide text.
    "margin": (partial(_four_sides, "margin-"), ("margin-left", "margin-top")),
    "inset": (partial(_four_sides, ""), SIDES),
    "overflow": (_overflow, ("overflow-x", "overflow-y")),
    "font": (_font, ("font-size", "line-height")),
    "background": (_background, ("background-color", "background-image")),
    "all": (lambda value: None, tuple(READERS)),
}
