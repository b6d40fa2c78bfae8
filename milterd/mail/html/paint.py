"""The colours of text and of what lies behind it, and whether they differ enough to be read."""

from functools import lru_cache

from milterd.mail.html.box import agreed
from milterd.mail.html.cascade import INHERIT, Values
from milterd.mail.html.properties import CURRENT_COLOUR, PICTURE, Value
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, Colour

Colours = frozenset[Colour | int]
"""The colours that something may have. SHOWN stands for one that contrasts with all, and DOUBTFUL for any."""

_HIDDEN_CONTRAST, _SHOWN_CONTRAST = 12, 40  # Of 255, in the channel that differs most.
_DARK = 160  # Dark text has a channel that is no higher, and so stands out on every light background.
_MAX_COLOURS = 4


def is_dark(value: Value) -> bool:
    return value.alpha == 1 and min(value[:3]) <= _DARK if isinstance(value, Colour) else value in (SHOWN, INHERIT)


def is_light(value: Value) -> bool:
    if isinstance(value, Colour):
        return not value.alpha or min(value[:3]) >= _DARK + _SHOWN_CONTRAST
    return value in (SHOWN, PICTURE, ())


@lru_cache(maxsize=512)
def colours_of(values: Values, inherited: Colours, current: Colours) -> Colours:
    found: set[Colour | int] = set()
    for value in values:
        if isinstance(value, (Colour, int)):
            found.add(value)
        elif isinstance(value, tuple):  # It holds the colours of a gradient.
            found |= {stop for stop in value if isinstance(stop, Colour)} or inherited
        else:
            found |= current if value == CURRENT_COLOUR else inherited | {SHOWN} if value == PICTURE else inherited
    return bounded(found)


def bounded(found: set[Colour | int] | Colours) -> Colours:
    return frozenset(found if len(found) <= _MAX_COLOURS else [DOUBTFUL])


def _over(front: Colour | int, back: Colour | int) -> Colour | int:
    if isinstance(front, int) or front.alpha == 1:
        return front
    if isinstance(back, int):
        return back
    return Colour(*[front.alpha * front[channel] + (1 - front.alpha) * back[channel] for channel in range(3)])


@lru_cache(maxsize=512)
def painted(layer: Values, backgrounds: Colours, current: Colours) -> Colours:
    return bounded({_over(front, back) for front in colours_of(layer, backgrounds, current) for back in backgrounds})


def _contrast(colour: Colour | int, background: Colour | int, opacity: float) -> int:
    opacity *= 1 if isinstance(colour, int) else colour.alpha
    if isinstance(colour, int) or isinstance(background, int):
        if opacity and DOUBTFUL in (colour, background):
            return DOUBTFUL
        difference = 255 * opacity
    else:
        difference = opacity * max(abs(colour[channel] - background[channel]) for channel in range(3))
    return HIDDEN if difference < _HIDDEN_CONTRAST else SHOWN if difference >= _SHOWN_CONTRAST else DOUBTFUL


@lru_cache(maxsize=512)
def legibility(colours: Colours, backgrounds: Colours, opacity: tuple[float, float]) -> int:
    return agreed([_contrast(text, back, share) for text in colours for back in backgrounds for share in {*opacity}])
