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
ROOM = ("height", "max-height", "width", "max-width")
MORE_ROOM = ("min-height", "min-width", "padding", "padding-bottom", "padding-right")
_NO_ROOM_PIXELS, _LITTLE_ROOM_PIXELS, _FAR_PIXELS, _OFF_SCREEN_PIXELS = 2, 40, 300, 2000

_KINDS_OF_DISPLAY: dict[Value, str] = {
    "none": "none",
    "inline": "inline ruby ruby-text math",
    "block": "block flow flow-root list-item table-caption flex grid -webkit-box -webkit-flex",
    "inline-block": "inline-block inline-table inline-flex inline-grid -webkit-inline-box -webkit-inline-flex",
    "table": "table table-row table-cell table-row-group table-header-group table-footer-group",
    DOUBTFUL: "contents table-column table-column-group",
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


def _one_of(**groups: str) -> Callable[[str], Value | None]:
    return {word: SHOWN if result == "shown" else HIDDEN for result in groups for word in groups[result].split()}.get


def _unless_nothing(value: str) -> Value:
    return DOUBTFUL if value != "none" and re.search("[1-9(]", value) else HIDDEN


def _clip(value: str) -> Value:
    is_empty = re.fullmatch(r"rect\([01](px)?((, ?[01](px)?){3}|( [01](px)?){3})\)", value)
    return HIDDEN if is_empty else SHOWN if value == "auto" else DOUBTFUL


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


def _offset(value: str, most: float = _FAR_PIXELS, far_back: int = DOUBTFUL) -> Value | None:
    """`far_back` is the result of a negative offset that is larger than any screen."""
    if (size := 0 if value == "auto" else pixels(value)) is None:
        return None
    return far_back if size <= -_OFF_SCREEN_PIXELS else SHOWN if -_FAR_PIXELS < size < most else DOUBTFUL


_indent = partial(_offset, most=3 * _FAR_PIXELS)
READERS: dict[str, tuple[Callable[[str], Value | None], Value]] = {
    # Each property has its reader and its initial value.
    "display": (lambda value: DOUBTFUL if " " in value else _DISPLAYS.get(value), "inline"),
    "float": (_one_of(hidden="left right inline-start inline-end", shown="none"), SHOWN),
    "visibility": (_one_of(hidden="hidden collapse", shown="visible"), SHOWN),
    "opacity": (_opacity, "1"),
    "font-size": (_font_size, "16"),
    "line-height": (lambda value: DOUBTFUL if value.strip("0.") in ("", "px", "em", "%") else SHOWN, SHOWN),
    "text-indent": (_indent, SHOWN),
    "color": (_colour, Colour(0, 0, 0)),
    "background-color": (_colour, Colour(0, 0, 0, 0)),
    "background-image": (_image, ()),
    "position": ({word: word for word in ("static", "relative", "absolute", "fixed", "sticky")}.get, "static"),
    "clip": (_clip, SHOWN),
    **dict.fromkeys(("left", "top"), (partial(_offset, far_back=HIDDEN), SHOWN)),
    **dict.fromkeys(("right", "bottom"), (_offset, SHOWN)),
    **dict.fromkeys(ROOM, (_room, SHOWN)),
    **dict.fromkeys(("overflow-x", "overflow-y"), (_one_of(hidden="hidden clip auto scroll", shown="visible"), SHOWN)),
    # A shadow can draw letters whose own colour is hidden, and padding can give room in a box that has none.
    "text-shadow": (lambda value: HIDDEN if value == "none" else DOUBTFUL, HIDDEN),
    **dict.fromkeys(MORE_ROOM, (_unless_nothing, HIDDEN)),
}
INHERITED = {"visibility", "font-size", "color", "text-indent", "line-height"}

# These can hide or reveal text in ways that we do not follow, unless they have one of their usual values.
_NEAR, _NEAR_ONE = r"-?[0-9]{1,2}(\.[0-9]+)?(px|%)?", r"(1(\.[0-9]+)?|0?\.[5-9][0-9]*)"
_SMALL_MARGINS = r"((-?[0-9]{1,2}(\.[0-9]+)?(px|pt)?|auto)( +|$))+"
_USUAL_VALUES = {
    "animation animation-name clip-path mask mask-image mix-blend-mode translate rotate scale": "none|normal",
    "inset inset-block inset-inline inset-block-start inset-inline-start inset-block-end inset-inline-end": "auto",
    "inline-size block-size max-inline-size max-block-size contain content-visibility": "none|visible|layout|style",
    "text-stroke text-stroke-width text-fill-color": "0|0px|currentcolor",
    "margin margin-left margin-top margin-block margin-inline margin-block-start margin-inline-start": _SMALL_MARGINS,
    "all": "",
    "background-clip": "[a-z]+-box|padding",
    "letter-spacing": r"normal|[0-9.]+[a-z%]*|-([0-3]?(\.[0-9]+)?(px|pt)?|0?\.[01][0-9]*r?em)",
    "z-index": "auto|[0-9]+",
    "zoom": f"normal|100%|{_NEAR_ONE}",
    "filter": r"none|(progid|alpha|glow|shadow|dropshadow)\b.*|(drop-shadow|grayscale|sepia|saturate)\([^()]*\)",
    "transform": rf"none|((rotate\(-?[0-9.]+deg|scale[xy]?\({_NEAR_ONE}|translate[xy]?\({_NEAR}(, ?{_NEAR})?)\) ?)+",
}
USUAL = {name: f"initial|unset|inherit|{usual}" for names, usual in _USUAL_VALUES.items() for name in names.split()}


def is_usual(name: str, value: str) -> bool:
    if re.fullmatch(USUAL[name], value):
        return True
    return name.startswith("margin") and "(" not in value and DOUBTFUL not in map(_indent, words(value)[:4])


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
    "overflow": (_overflow, ("overflow-x", "overflow-y")),
    "font": (_font, ("font-size", "line-height")),
    "background": (_background, ("background-color", "background-image")),
}
