"""CSS's lengths and colours. Input is masked and lower-cased, and None means that a browser would refuse it."""

import re
from typing import NamedTuple

from tinycss2 import color3

from milterd.mail.caching import cached

HIDDEN, DOUBTFUL, SHOWN = range(3)
"""How visible a text is. Where two causes must meet to hide it, the higher counts; where one is enough, the lower."""


class Colour(NamedTuple):
    red: float
    green: float
    blue: float
    alpha: float = 1


class UnknownValueError(Exception):
    """The value may be valid, but we cannot work it out."""


NORMAL_PIXELS = 16.0
BLACK, WHITE = Colour(0, 0, 0), Colour(255, 255, 255)

_DIMENSION = re.compile(r"([-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]+)?)([a-z]*|%)")
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945}
_PIXELS |= {size + axis: 8 for size in ("v", "sv", "lv", "dv", "cq") for axis in ("w", "h", "i", "b", "min", "max")}
_EMS = {"em": 1, "ex": 0.5, "ch": 0.5, "cap": 0.7, "ic": 1, "lh": 1.2}
_HEX = re.compile(r"#([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_BYTES = re.compile(r"rgba?\(([0-9]{1,3}), ?([0-9]{1,3}), ?([0-9]{1,3})(?:, ?([01]|0?\.[0-9]+))?\)")
_SPACED_CHANNELS = re.compile(r"(rgb|hsl)a?\( *([^\s,]+?)(?:deg)? +([^\s,/]+) +([^\s,/]+) *(?:/ *([0-9.]+) *)?\)")
_NAMED_COLOURS = {
    **dict.fromkeys(("canvastext", "windowtext", "buttontext", "fieldtext", "menutext", "infotext"), BLACK),
    **dict.fromkeys(("captiontext", "marktext", "activeborder", "inactiveborder", "windowframe"), BLACK),
    **dict.fromkeys(("canvas", "window", "field", "menu", "background", "infobackground", "appworkspace"), WHITE),
    **dict.fromkeys(("activecaption", "inactivecaption", "scrollbar", "highlighttext", "selecteditemtext"), WHITE),
    **dict.fromkeys(("buttonface", "threedface", "buttonhighlight", "buttonshadow"), Colour(239, 239, 239)),
    **dict.fromkeys(("linktext", "visitedtext", "highlight", "selecteditem", "accentcolor"), Colour(0, 0, 238)),
} | {"graytext": Colour(128, 128, 128), "mark": Colour(255, 255, 0), "rebeccapurple": Colour(102, 51, 153)}


def pixels(value: str, whole: float = 800, em: float = NORMAL_PIXELS, rem: float = NORMAL_PIXELS) -> float | None:
    """Read a length. `whole` is the size of 100%."""
    if found := _DIMENSION.fullmatch(value):
        number, unit = max(-1e6, min(float(found[1]), 1e6)), found[2]
        if unit.removeprefix("r") in _EMS:
            return number * _EMS[unit.removeprefix("r")] * (rem if unit[0] == "r" else em)
        return number * whole / 100 if unit == "%" else number * _PIXELS[unit] if unit in _PIXELS else None
    if "(" in value:
        raise UnknownValueError
    return None


@cached
def colour(value: str) -> Colour | None:
    if found := _HEX.fullmatch(value):
        red, green, blue, *alpha = bytes.fromhex(found[1] if len(found[1]) > 4 else re.sub("(.)", r"\1\1", found[1]))
        return Colour(red, green, blue, alpha[0] / 255 if alpha else 1)
    if found := _BYTES.fullmatch(value):
        red, green, blue = (min(int(channel), 255) for channel in found.group(1, 2, 3))
        return Colour(red, green, blue, float(found[4] or 1))
    if found := _SPACED_CHANNELS.fullmatch(value):  # tinycss2 gives red, green and blue only for the older form.
        value = f"{found[1]}a({found[2]},{found[3]},{found[4]},{found[5] or 1})"
    if len(value) < 50 and value.count("(") < 2 and isinstance(parsed := color3.parse_color(value), color3.RGBA):
        red, green, blue, opacity = (min(max(channel, 0), 1) for channel in parsed)
        return Colour(255 * red, 255 * green, 255 * blue, opacity)
    if "(" in value:
        raise UnknownValueError
    return _NAMED_COLOURS.get(value)


@cached
def attribute_colour(value: str) -> str:
    """Return the CSS for a colour attribute, in which HTML gives any text at all a meaning, or "" for none."""
    value = value.strip()[:128].lower()
    if not value or value == "transparent":
        return ""
    if (value.isalpha() and color3.parse_color(value)) or (len(value) in (4, 7) and _HEX.fullmatch(value)):
        return value
    digits = re.sub("[^0-9a-f]", "0", value.removeprefix("#"))
    length = max(-(-len(digits) // 3), 1)
    channels = [digits[at : at + length].ljust(length, "0")[-8:] for at in range(0, 3 * length, length)]
    length = max(2, *[len(channel.lstrip("0")) for channel in channels])
    return "#" + "".join([channel.zfill(2)[-length:][:2] for channel in channels])
