"""CSS's lengths and colours. Input is masked and lower-cased, and None means that a browser would refuse it."""

import re
from typing import NamedTuple

from tinycss2 import color3

from milterd.mail.caching import cached
from milterd.mail.html.syntax import comma_separated, words

HIDDEN, DOUBTFUL, SHOWN = range(3)
"""How visible a text is. Where two causes must meet to hide it, the higher counts; where one is enough, the lower."""


class Colour(NamedTuple):
    red: float
    green: float
    blue: float
    alpha: float = 1


class Size(NamedTuple):
    """A font size: the sum of a fixed part and of multiples of the parent's size and the root's."""

    pixels: float
    of_parent: float = 0
    of_root: float = 0


class UnknownValueError(Exception):
    """The value may be valid, but we cannot work it out."""


NORMAL_PIXELS = 16.0
TRANSPARENT = Colour(0, 0, 0, 0)
BLACK, WHITE = Colour(0, 0, 0), Colour(255, 255, 255)

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_DIMENSION = re.compile(rf"({_NUMBER})([a-z]*|%)")
_FUNCTION = re.compile(r"([a-z-]+)\((.*)\)", re.DOTALL)
_SCREEN_UNITS = [size + axis for size in ("v", "sv", "lv", "dv", "cq") for axis in ("w", "h", "i", "b", "min", "max")]
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945}
_PIXELS |= dict.fromkeys(_SCREEN_UNITS, 8)
_EMS = {"em": 1, "ex": 0.5, "ch": 0.5, "cap": 0.7, "ic": 1, "lh": 1.2}
_LARGEST = 1e6
_MAX_SEPARATORS = 8

_HEX = re.compile(r"#([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_PLAIN_RGB = re.compile(r"rgba?\( *([0-9]+) *, *([0-9]+) *, *([0-9]+) *(?:, *([0-9]*\.?[0-9]+) *)?\)")
_SPACED_CHANNELS = re.compile(r"(rgb|hsl)a?\( *(\S+?)(?:deg)? +([^\s,/]+) +([^\s,/]+) *(?:/ *([^\s,/]+) *)?\)")
_COLOUR_FUNCTIONS = {"rgb", "rgba", "hsl", "hsla", "hwb", "lab", "lch", "oklab", "oklch", "color", "color-mix"}
_COLOUR_FUNCTIONS |= {"light-dark", "contrast-color"}
_NAMED_COLOURS = {
    **dict.fromkeys(("canvastext", "windowtext", "buttontext", "fieldtext", "menutext", "infotext"), BLACK),
    **dict.fromkeys(("captiontext", "marktext", "activeborder", "inactiveborder", "windowframe"), BLACK),
    **dict.fromkeys(("canvas", "window", "field", "menu", "background", "infobackground", "appworkspace"), WHITE),
    **dict.fromkeys(("activecaption", "inactivecaption", "scrollbar", "highlighttext", "selecteditemtext"), WHITE),
    **dict.fromkeys(("buttonface", "threedface", "buttonhighlight", "buttonshadow"), Colour(239, 239, 239)),
    **dict.fromkeys(("linktext", "visitedtext", "highlight", "selecteditem", "accentcolor"), Colour(0, 0, 238)),
    "graytext": Colour(128, 128, 128),
    "mark": Colour(255, 255, 0),
    "rebeccapurple": Colour(102, 51, 153),
}
_NOT_HEX = re.compile(r"[^0-9a-f]")


def fraction(value: str) -> float | None:
    """Read a number, or a percentage as its share of 1."""
    if "(" in value:
        raise UnknownValueError
    found = _DIMENSION.fullmatch(value)
    if not found or found[2] not in ("", "%"):
        return None
    return max(-_LARGEST, min(float(found[1]), _LARGEST)) / (100 if found[2] else 1)


def _calculate(name: str, arguments: str, whole: float, em: float, rem: float) -> float:
    """Work out sums, and the least or greatest of them."""
    sums = []
    for argument in comma_separated(arguments):
        terms = ["+", *words(argument)]
        signs, sizes = (
            terms[::2],
            [pixels(term, whole, em, rem) for term in terms[1::2] if term[-1] not in "0123456789"],
        )
        if len(signs) != len(sizes) or None in sizes or not set(signs) <= {"+", "-"}:
            raise UnknownValueError
        sums.append(sum(size if sign == "+" else -size for sign, size in zip(signs, sizes, strict=True) if size))
    if name == "clamp" and len(sums) == 3:
        return max(sums[0], min(sums[1:]))
    if name in ("min", "max") or (name == "calc" and len(sums) == 1):
        return min(sums) if name == "min" else max(sums)
    raise UnknownValueError


def pixels(value: str, whole: float = 800, em: float = NORMAL_PIXELS, rem: float = NORMAL_PIXELS) -> float | None:
    """Read a length. `whole` is the size of 100%."""
    found = _DIMENSION.fullmatch(value)
    if not found:
        if not (function := _FUNCTION.fullmatch(value)):
            return None
        if "(" in function[2] or function[2].count(" ") + function[2].count(",") > _MAX_SEPARATORS:
            raise UnknownValueError
        return _calculate(function[1], function[2], whole, em, rem)
    number, unit = max(-_LARGEST, min(float(found[1]), _LARGEST)), found[2]
    if unit in _PIXELS:
        return number * _PIXELS[unit]
    if unit in _EMS:
        return number * _EMS[unit] * em
    if unit[0] == "r" and unit[1:] in _EMS:
        return number * _EMS[unit[1:]] * rem
    return number * whole / 100 if unit == "%" else None


def font_size(value: str) -> Size | None:
    fixed = pixels(value, 0, 0, 0)
    if fixed is None:
        return None
    if fixed > 0 and "(" not in value:  # Only a sum can have a relative part as well.
        return Size(fixed)
    of_parent = ((pixels(value, NORMAL_PIXELS, NORMAL_PIXELS, 0) or 0) - fixed) / NORMAL_PIXELS
    of_root = ((pixels(value, 0, 0, NORMAL_PIXELS) or 0) - fixed) / NORMAL_PIXELS
    if "," in value and of_parent and of_root:  # The least of two sizes is no sum of multiples of them.
        raise UnknownValueError
    return None if value.startswith("-") and (fixed or of_parent or of_root) else Size(fixed, of_parent, of_root)


def _within_range(red: float, green: float, blue: float, alpha: float) -> Colour:
    return Colour(min(max(red, 0), 255), min(max(green, 0), 255), min(max(blue, 0), 255), min(max(alpha, 0), 1))


def _with_commas(spaced: re.Match[str]) -> str:
    """Rewrite `rgb(1 2 3 / 50%)` in the older form, which is the one that tinycss2 turns into red, green and blue."""
    alpha = fraction(spaced[5] or "1")
    if alpha is None:
        raise UnknownValueError
    return f"{spaced[1]}a({spaced[2]},{spaced[3]},{spaced[4]},{alpha})"


@cached
def colour(value: str) -> Colour | None:
    if found := _HEX.fullmatch(value):
        digits = found[1] if len(found[1]) > 4 else "".join([2 * digit for digit in found[1]])
        red, green, blue, *alpha = bytes.fromhex(digits)
        return Colour(red, green, blue, alpha[0] / 255 if alpha else 1)
    if found := _PLAIN_RGB.fullmatch(value):
        return _within_range(*map(float, found.groups("1")))
    name, bracket, arguments = value.partition("(")
    if not (name in _COLOUR_FUNCTIONS if bracket else value.isalpha()):
        return None
    if "(" in arguments or len(arguments) > 40:
        raise UnknownValueError
    if "," not in value and (found := _SPACED_CHANNELS.fullmatch(value)):
        value = _with_commas(found)
    if isinstance(parsed := color3.parse_color(value), color3.RGBA):
        return _within_range(parsed.red * 255, parsed.green * 255, parsed.blue * 255, parsed.alpha)
    if bracket:
        raise UnknownValueError
    return _NAMED_COLOURS.get(value)


@cached
def attribute_colour(value: str) -> str:
    """Return the CSS for a colour attribute, in which HTML gives any text at all a meaning, or "" for none."""
    value = value.strip()[:128].lower()
    if not value or value == "transparent":
        return ""
    is_name = value.isalpha() and value not in _NAMED_COLOURS and colour(value)
    if is_name or (len(value) in (4, 7) and _HEX.fullmatch(value)):
        return value
    digits = _NOT_HEX.sub("0", value.removeprefix("#"))
    length = max(-(-len(digits) // 3), 1)
    channels = [digits[at : at + length].ljust(length, "0")[-8:] for at in range(0, 3 * length, length)]
    length = max(2, *[len(channel.lstrip("0")) for channel in channels])
    return "#" + "".join([channel.zfill(2)[-length:][:2] for channel in channels])
