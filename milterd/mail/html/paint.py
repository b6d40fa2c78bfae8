"""The colours of text and of what lies behind it, and whether they differ enough to be read."""

from functools import lru_cache

from milterd.mail.html.box import agreed
from milterd.mail.html.cascade import Values
from milterd.mail.html.properties import CURRENT_COLOUR, PICTURE, TABLE_QUIRK
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, Colour

Colours = frozenset[Colour | int]
"""The colours that something may have. SHOWN stands for one that contrasts with all, and DOUBTFUL for any."""

NO_COLOURS: Colours = frozenset()
UNFILLED: Colours = frozenset([HIDDEN])
"""As a fill, this says that the letters have the element's own colour."""

_HIDDEN_CONTRAST, _SHOWN_CONTRAST = 12, 40  # Of 255, in the channel that differs most.
_MAX_COLOURS = 4


def _bounded(found: set[Colour | int]) -> Colours:
    return frozenset(found if len(found) <= _MAX_COLOURS else [DOUBTFUL])


def colours(values: Values, inherited: Colours, current: Colours, in_quirks: Colours = NO_COLOURS) -> Colours:
    """Return the colours that a property's values stand for."""
    found: set[Colour | int] = set()
    for value in values:
        if isinstance(value, (Colour, int)):
            found.add(value)
        elif isinstance(value, tuple):  # It holds the colours of a gradient.
            found |= {stop for stop in value if isinstance(stop, Colour)} or inherited
        elif value == CURRENT_COLOUR:
            found |= current
        else:
            found |= inherited
            found |= {SHOWN} if value == PICTURE else in_quirks if value == TABLE_QUIRK else NO_COLOURS
    return _bounded(found)


def _over(front: Colour | int, back: Colour | int) -> Colour | int:
    if isinstance(front, int) or front.alpha == 1:
        return front
    if isinstance(back, int):
        return back
    red, green, blue = (front.alpha * front[channel] + (1 - front.alpha) * back[channel] for channel in range(3))
    return Colour(red, green, blue)


def painted_over(values: Values, behind: Colours, current: Colours) -> Colours:
    return _bounded({_over(front, back) for front in colours(values, behind, current) for back in behind})


def _contrast(colour: Colour | int, background: Colour | int, opacity: float) -> int:
    if not isinstance(colour, int):
        opacity *= colour.alpha
    if isinstance(colour, int) or isinstance(background, int):
        if opacity and DOUBTFUL in (colour, background):
            return DOUBTFUL
        difference = 255 * opacity
    else:
        red, green, blue, _ = background
        difference = opacity * max(abs(colour.red - red), abs(colour.green - green), abs(colour.blue - blue))
    return HIDDEN if difference < _HIDDEN_CONTRAST else SHOWN if difference >= _SHOWN_CONTRAST else DOUBTFUL


@lru_cache(maxsize=512)
def contrast(own: Colours, fills: Colours, backgrounds: Colours, opacity: tuple[float, float]) -> int:
    drawn = own if fills == UNFILLED else _bounded({*(fills - UNFILLED), *own}) if fills > UNFILLED else fills
    return agreed([_contrast(colour, back, share) for colour in drawn for back in backgrounds for share in {*opacity}])
