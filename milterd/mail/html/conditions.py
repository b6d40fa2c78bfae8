"""When a media query holds. The reader whom we judge for has a desktop's screen and a light theme."""

import math
import re

from milterd.mail.caching import cached
from milterd.mail.html.cascade import ALWAYS, ELSEWHERE, NEVER, PERHAPS
from milterd.mail.html.values import UnknownValueError, pixels

_NARROWEST_PHONE, _NARROWEST_DESKTOP, _WIDEST_DESKTOP, _WIDEST_SCREEN = 240, 770, 1920, 4000
_WIDTH = re.compile(r"\( ?(?:(min|max)-(?:device-)?width ?:|width ?([<>])=?) ?([^ ()]+) ?\)")
_FOR_SOME_READERS = re.compile(r"\( ?(?:prefers-color-scheme ?: ?dark|prefers-reduced-motion ?: ?reduce) ?\)")
_FOR_MOST_READERS = re.compile(r"screen|all|\( ?(?:prefers-color-scheme ?: ?light|[a-z-]+ ?: ?no-preference) ?\)")


def _for_widths(least: float, most: float) -> int:
    if least > min(most, _WIDEST_SCREEN) or most < _NARROWEST_PHONE:
        return NEVER
    if least <= _NARROWEST_DESKTOP and most >= _WIDEST_DESKTOP:
        return ALWAYS
    return ELSEWHERE if most < _NARROWEST_DESKTOP else PERHAPS


def _query(query: str) -> int:
    if query.startswith("not "):
        return (ALWAYS, PERHAPS, PERHAPS, ELSEWHERE)[_query(query[4:].removeprefix("not "))]
    when, least, most = ALWAYS, 0.0, math.inf
    for term in query.removeprefix("only ").split(" and "):
        if width := _WIDTH.fullmatch(term):
            try:
                size = None if width[3].strip("0").isdigit() else pixels(width[3])
            except UnknownValueError:
                size = None
            if size is None or "%" in term:
                when = min(when, PERHAPS)
            elif width[1] == "min" or width[2] == ">":
                least = max(least, size)
            else:
                most = min(most, size)
        elif _FOR_SOME_READERS.fullmatch(term):
            when = min(when, ELSEWHERE)
        elif not _FOR_MOST_READERS.fullmatch(term):
            when = min(when, PERHAPS if "(" in term else NEVER)
    return min(when, _for_widths(least, most))


@cached
def media(queries: str) -> int:
    """Return NEVER, ELSEWHERE, PERHAPS or ALWAYS."""
    if len(queries) > 400:
        return PERHAPS
    return max(_query(" ".join(query.split())) for query in queries.lower().split(",")) if queries.strip() else ALWAYS
