"""The CSS properties that can hide text, and what each of their values does.

A reader of a value returns None if a browser would drop the declaration. Most return how visible the value leaves the
text if the other properties that it needs are set too: a height of 0 hides text only where overflow is cut off.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial

from milterd.mail.html.syntax import comma_separated, words
from milterd.mail.html.values import (
    BLACK,
    DOUBTFUL,
    HIDDEN,
    NORMAL_PIXELS,
    SHOWN,
    TRANSPARENT,
    Colour,
    Size,
    UnknownValueError,
    colour,
    font_size,
    fraction,
    pixels,
)

Value = int | str | Size | Colour | tuple[Colour, ...]
"""Any property may have HIDDEN, DOUBTFUL or SHOWN, which stands for a value that has that result."""

INHERIT, CURRENT_COLOUR, PICTURE = "inherit", "currentcolor", "picture"
DRAWN = "drawn"
"""A property of our own, which no style can change: whether this kind of element shows its text at all."""
TABLE_QUIRK = "table-quirk"
"""In a page that has no modern DOCTYPE, a table may start again from the body's colour and the normal size."""
SIDES = ("top", "right", "bottom", "left")

_NO_ROOM_PIXELS, _LITTLE_ROOM_PIXELS = 2, 40
_OFF_SCREEN_PIXELS, _FAR_PIXELS = 2000, 300
_AUTOMATIC_SIZES = {"auto", "none", "min-content", "max-content", "fit-content", "stretch", "-webkit-fill-available"}
_KINDS_OF_DISPLAY = {
    "none": "none",
    "contents": "contents",
    "inline": "inline, ruby, ruby-text, math, inline flow, flow inline",
    "block": "block, flow, flow-root, list-item, table-caption, block flow, block flow-root",
    "inline-block": "inline-block, inline-table, inline flow-root",
    "flex": "flex, grid, -webkit-box, -webkit-flex, block flex, block grid",
    "inline-flex": "inline-flex, inline-grid, -webkit-inline-box, -webkit-inline-flex, inline flex, inline grid",
    "table": "table, table-row, table-cell, table-row-group, table-header-group, table-footer-group, block table",
}
_DISPLAYS: dict[str, Value] = {
    **{value: kind for kind, values in _KINDS_OF_DISPLAY.items() for value in values.split(", ")},
    **dict.fromkeys(("table-column", "table-column-group"), DOUBTFUL),
}
_FONT_SIZES = {
    **{name: Size(size) for name, size in {"xx-small": 9, "x-small": 10, "small": 13, "medium": 16}.items()},
    **{name: Size(size) for name, size in {"large": 18, "x-large": 24, "xx-large": 32, "xxx-large": 48}.items()},
    "smaller": Size(0, 1 / 1.2),
    "larger": Size(0, 1.2),
    "math": Size(0, 1),
}
_SYSTEM_FONTS = ("caption", "icon", "menu", "message-box", "small-caption", "status-bar")
_FONT = re.compile(
    r"(?:(?:normal|italic|oblique|small-caps|bold|bolder|lighter|[1-9][0-9]{0,2}|[a-z-]*(?:condensed|expanded)) ){0,4}"
    r"([^ /(]+(?:\(.*\))?)(?: ?/ ?(normal|\.?[0-9][^ ]*|calc\(.*\)))? (?:[\"a-z_]|-[a-z]|[^\0-\x7f])[^!/#%]*"
)
_BACKGROUND_WORDS = {*SIDES, "center", "repeat", "repeat-x", "repeat-y", "no-repeat", "space", "round", "cover"}
_BACKGROUND_WORDS |= {"contain", "auto", "scroll", "fixed", "local", "border-box", "padding-box", "content-box", "none"}
_ONLY_ZEROS = re.compile(r"[0. a-z%]*")
_IMAGE = re.compile(r"(?:url|[a-z-]*(?:gradient|image-set|image|cross-fade|paint))\(")
_FUNCTION = re.compile(r"([a-z0-9-]+)\((.*)\)", re.DOTALL)
_HARMLESS_FILTER = re.compile(r"(?:drop-shadow|grayscale|sepia|saturate|hue-rotate)\(|blur\([0-2](?:px)?\)")
_WHOLLY_CLIPPED = re.compile(r"(?:inset\((?:[5-9][0-9]|100)%|circle\(0(?:px|%)?)\)")


def _one_of(**groups: str) -> Callable[[str], Value | None]:
    results = {"hidden": HIDDEN, "doubtful": DOUBTFUL, "shown": SHOWN}
    return {word: results[result] for result, listed in groups.items() for word in listed.split()}.get


def _display(value: str) -> Value | None:
    listed = words(value)
    if len(listed) > 1 and " ".join(listed) not in _DISPLAYS and all(word in _DISPLAYS for word in listed):
        raise UnknownValueError
    return _DISPLAYS.get(" ".join(listed))


def _colour(value: str) -> Value | None:
    return CURRENT_COLOUR if value == CURRENT_COLOUR else colour(value)


def _image(value: str) -> Value | None:
    """Return a gradient's colours. A picture may have any, and mail programs seldom load it."""
    if value == "none":
        return ()
    if not _IMAGE.match(value):
        return None
    if "gradient(" not in value:
        return PICTURE
    stops = [colour(word) for word in words(value.partition("(")[2][:-1]) if word != ","]
    if len(comma_separated(value)) > 1 or CURRENT_COLOUR in value:
        raise UnknownValueError
    return tuple(filter(None, stops))


def _opacity(value: str) -> Value | None:
    share = fraction(value)
    return None if share is None else Size(0, min(max(share, 0), 1))


def _room(value: str) -> Value | None:
    if value in _AUTOMATIC_SIZES:
        return SHOWN
    size = pixels(value)
    if size is None or value.startswith("-"):
        return None
    if size <= _NO_ROOM_PIXELS and "%" not in value:  # A share of a parent that has no fixed size counts as "auto".
        return HIDDEN
    return DOUBTFUL if size <= _LITTLE_ROOM_PIXELS else SHOWN


def _extra_room(value: str) -> Value | None:
    """Padding and a least size can give text room in a box that has no height."""
    return HIDDEN if _ONLY_ZEROS.fullmatch(value) else DOUBTFUL


def _offset(value: str, off_screen: int = 0) -> Value | None:
    """`off_screen` is the sign of the offsets that move text to where no scrolling can reach it."""
    size = 0 if value == "auto" else pixels(value)
    if size is None:
        return None
    return HIDDEN if size * off_screen >= _OFF_SCREEN_PIXELS else DOUBTFUL if abs(size) >= _FAR_PIXELS else SHOWN


def _margin(value: str) -> Value | None:
    """A margin or an indent also makes the lines longer, so the end of a long text may come back into view."""
    size = 0 if value == "auto" else pixels(value)
    return None if size is None else SHOWN if -_FAR_PIXELS < size < 3 * _FAR_PIXELS else DOUBTFUL


def _letter_spacing(value: str) -> Value | None:
    size = 0 if value == "normal" else pixels(value, NORMAL_PIXELS)
    return None if size is None else SHOWN if -4 < size < _FAR_PIXELS else DOUBTFUL


def _scale(value: str) -> Value | None:
    factors = [fraction(word) for word in words(value.replace(",", " "))[:2]] if value != "none" else [1]
    if not factors or None in factors:
        return None
    least = min(abs(factor or 0) for factor in factors)
    return HIDDEN if least == 0 else SHOWN if 0.5 <= least <= 2 else DOUBTFUL


def _translate(value: str) -> Value | None:
    offsets = [_offset(word, -1) for word in words(value.replace(",", " "))] if value != "none" else [SHOWN]
    return None if not offsets or None in offsets else SHOWN if set(offsets) == {SHOWN} else DOUBTFUL


def _transform_function(word: str) -> Value | None:
    if not (found := _FUNCTION.fullmatch(word)):
        return None
    if found[1] in ("scale", "scalex", "scaley"):
        return _scale(found[2])
    if found[1].startswith("translate"):
        return _translate(found[2])
    return SHOWN if found[1] == "rotate" else DOUBTFUL


def _transform(value: str) -> Value | None:
    results = {_transform_function(word) for word in words(value)} if value != "none" else {SHOWN}
    return None if None in results else HIDDEN if HIDDEN in results else DOUBTFUL if DOUBTFUL in results else SHOWN


def _zoom(value: str) -> Value | None:
    result = SHOWN if value == "normal" else _scale(value)
    return SHOWN if result == HIDDEN else result  # Browsers take 0 for 1.


def _clip(value: str) -> Value | None:
    if not value.startswith("rect("):
        return SHOWN if value == "auto" else None
    edges = [pixels(word) for word in words(value[5:-1]) if word != ","]
    is_empty = len(edges) == 4 and all(edge is not None and abs(edge) <= _NO_ROOM_PIXELS for edge in edges)
    return HIDDEN if is_empty else DOUBTFUL


def _shape(value: str) -> Value | None:
    if "(" not in value:
        return SHOWN if value == "none" else None
    return HIDDEN if _WHOLLY_CLIPPED.fullmatch(value) else DOUBTFUL


def _filter(value: str) -> Value | None:
    if "(" not in value or value.startswith(("progid", "alpha")):  # Those are Internet Explorer's.
        return SHOWN if value == "none" else None
    if value in ("opacity(0)", "opacity(0%)"):
        return HIDDEN
    return SHOWN if all(map(_HARMLESS_FILTER.match, words(value))) else DOUBTFUL


def _outline(value: str) -> Value | None:
    """A shadow or a stroke can draw letters whose own colour is hidden."""
    return HIDDEN if value in ("none", "0", "0px") else DOUBTFUL


READERS: dict[str, tuple[Callable[[str], Value | None], Value]] = {
    # Each property has its reader and its initial value.
    "display": (_display, "inline"),
    "float": (_one_of(hidden="left right inline-start inline-end", shown="none"), SHOWN),
    "visibility": (_one_of(hidden="hidden collapse", shown="visible"), SHOWN),
    "content-visibility": (_one_of(hidden="hidden", shown="visible auto"), SHOWN),
    "white-space": ({"pre": "pre", "pre-wrap": "pre", "pre-line": "pre", "normal": "", "nowrap": ""}.get, ""),
    "opacity": (_opacity, Size(0, 1)),
    "font-size": (lambda value: _FONT_SIZES.get(value) or font_size(value), Size(NORMAL_PIXELS)),
    "letter-spacing": (_letter_spacing, SHOWN),
    "color": (_colour, BLACK),
    "-webkit-text-fill-color": (_colour, CURRENT_COLOUR),
    "background-color": (_colour, TRANSPARENT),
    "background-image": (_image, ()),
    "background-clip": (lambda value: DOUBTFUL if "text" in value else HIDDEN, HIDDEN),
    **dict.fromkeys(("text-shadow", "-webkit-text-stroke", "-webkit-text-stroke-width"), (_outline, HIDDEN)),
    "mix-blend-mode": (lambda value: SHOWN if value == "normal" else DOUBTFUL, SHOWN),
    "position": ({word: word for word in ("static", "relative", "absolute", "fixed", "sticky")}.get, "static"),
    "z-index": (lambda value: DOUBTFUL if value.startswith("-") else SHOWN, SHOWN),
    **dict.fromkeys(("left", "top"), (partial(_offset, off_screen=-1), SHOWN)),
    **dict.fromkeys(("right", "bottom"), (partial(_offset, off_screen=1), SHOWN)),
    **dict.fromkeys(("margin-left", "margin-top", "text-indent"), (_margin, SHOWN)),
    **dict.fromkeys(("height", "max-height", "width", "max-width"), (_room, SHOWN)),
    **dict.fromkeys(("min-height", "min-width", "padding", "padding-bottom", "padding-right"), (_extra_room, HIDDEN)),
    **dict.fromkeys(("overflow-x", "overflow-y"), (_one_of(hidden="hidden clip auto scroll", shown="visible"), SHOWN)),
    "line-height": (lambda value: DOUBTFUL if value.strip("0.") in ("", "px", "em", "%") else SHOWN, SHOWN),
    "contain": (lambda value: DOUBTFUL if "size" in value or "strict" in value or "paint" in value else SHOWN, SHOWN),
    "clip": (_clip, SHOWN),
    **dict.fromkeys(("clip-path", "mask", "mask-image"), (_shape, SHOWN)),
    "filter": (_filter, SHOWN),
    "transform": (_transform, SHOWN),
    "translate": (_translate, SHOWN),
    "scale": (_scale, SHOWN),
    "rotate": (lambda value: DOUBTFUL if " " in value else SHOWN, SHOWN),
    "zoom": (_zoom, SHOWN),
}
INHERITED = {"visibility", "white-space", "font-size", "letter-spacing", "color", "-webkit-text-fill-color"}
INHERITED |= {"text-indent", "line-height"}
ALIASES = {
    "inline-size": "width",
    "block-size": "height",
    "max-inline-size": "max-width",
    "max-block-size": "max-height",
    "inset-inline-start": "left",
    "inset-block-start": "top",
    "inset-inline-end": "right",
    "inset-block-end": "bottom",
    "margin-inline-start": "margin-left",
    "margin-block-start": "margin-top",
    **{f"-webkit-{name}": name for name in ("opacity", "transform", "filter", "clip-path", "mask", "mask-image")},
    "-webkit-background-clip": "background-clip",
    "-webkit-animation": "animation",
}


def _four_sides(prefix: str, value: str) -> Mapping[str, str] | None:
    listed = words(value)
    if not 1 <= len(listed) <= 4 or any(_margin(word) is None for word in listed):
        return None
    top, right, bottom, left = (*listed, listed[1]) if len(listed) == 3 else (4 * listed)[:4]
    return {f"{prefix}top": top, f"{prefix}right": right, f"{prefix}bottom": bottom, f"{prefix}left": left}


def _overflow(value: str) -> Mapping[str, str] | None:
    listed = words(value)
    return {"overflow-x": listed[0], "overflow-y": listed[-1]} if 1 <= len(listed) <= 2 else None


def _font(value: str) -> Mapping[str, str] | None:
    found = _FONT.fullmatch(" ".join(value.split()))
    if not found:
        return {"font-size": "small", "line-height": "normal"} if value in _SYSTEM_FONTS else None
    return {"font-size": found[1], "line-height": found[2] or "normal"}


def _background(value: str) -> Mapping[str, str] | None:
    colours, images = [], []
    for word in words(value):
        if _IMAGE.match(word):
            images.append(word)
        elif _colour(word) is not None:
            colours.append(word)
        elif word != "," and any(
            part not in _BACKGROUND_WORDS and pixels(part) is None for part in word.split("/") if part
        ):
            if word == "text":
                raise UnknownValueError
            return None
    if len(colours) > 1:
        return None
    return {"background-color": "".join(colours) or "transparent", "background-image": ",".join(images) or "none"}


SHORTHANDS: dict[str, tuple[Callable[[str], Mapping[str, str] | None], tuple[str, ...]]] = {
    # Each has what cuts its value into those of other properties, and the ones among these that can hide text.
    "margin": (partial(_four_sides, "margin-"), ("margin-left", "margin-top")),
    "inset": (partial(_four_sides, ""), SIDES),
    "overflow": (_overflow, ("overflow-x", "overflow-y")),
    "font": (_font, ("font-size", "line-height")),
    "background": (_background, ("background-color", "background-image")),
}
