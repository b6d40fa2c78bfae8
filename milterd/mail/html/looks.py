"""Finds the few elements that could hide text, and works out styles only for those and for what they depend on."""

from itertools import chain, compress, islice
from typing import cast

from msgspec.structs import astuple
from turbohtml import Document, Element, Node, XPath

from milterd.mail.budget import Budget
from milterd.mail.caching import cached_large
from milterd.mail.html.cascade import Declarations, declarations, name_of, winners
from milterd.mail.html.elements import DEFAULTS, PRESENTATIONAL, UNDISPLAYED, presentation
from milterd.mail.html.sheet import Sheet
from milterd.mail.html.style import MAY_HIDE, Style, inherit, may_hide
from milterd.mail.html.syntax import masked, price
from milterd.mail.html.values import HIDDEN

MAX_DEPTH = 400
CHARACTERS_PER_STEP = 200
"""Text is paid for each time that it is copied, since hundreds of nested elements may all hold the same."""

_STEPS_PER_STYLE = 20
_STEPS_PER_DEEP_ELEMENT = 8  # The parser searches all the open elements for each new one.
_SAFE_CHARACTERS = 20_000_000
_FEW_STRINGS = 8
_FORMATTING = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_MAX_REOPENED = 16  # Where formatting goes on in the next block, the parser reopens so many, and a browser all.
_COUNT = XPath("count(//*)")
_TOO_DEEP = XPath("/*" * MAX_DEPTH)  # A browser flattens what lies not much deeper.
_STYLED_KINDS = ["font", "table", *[tag for tag, found in DEFAULTS.items() if any(it[1] != "display" for it in found)]]
_NOT_DISPLAYED = Style(sight=HIDDEN, is_plain=False, displayed=HIDDEN)
_MODERN, _QUIRKY = Style(), Style(table_colours=Style().colours)
_SUSPECT_KINDS = [
    tag for tag, found in DEFAULTS.items() if may_hide(it for it in found if it[2] not in ("block", "table"))
]


@cached_large
def _read_style(style: str) -> Declarations:
    return declarations(masked(style, is_sheet=False))


@cached_large
def _is_suspect(piece: str) -> bool:
    """A piece is what lies between two semicolons. If a string or a comment runs on, it could be part of anything."""
    name = piece.partition(":")[0]
    if name_of(name) not in MAY_HIDE and "/" not in name and "\\" not in name:
        return False
    text = masked(piece + ";", is_sheet=False)
    return text[-1] != ";" or may_hide(declarations(text[:-1]))


def _suspect_styles(styles: list[str], budget: Budget) -> set[str]:
    pieces_of = {style: style.split(";") for style in set(styles)}
    pieces = set().union(*pieces_of.values())
    budget.spend(4 * len(pieces_of) + sum(map(len, pieces_of.values())) // 2 + price(";".join(pieces)))
    suspect = set(filter(_is_suspect, pieces))
    return {style for style, own in pieces_of.items() if not suspect.isdisjoint(own)} if suspect else suspect


def _size(document: Document, length: int, budget: Budget) -> int:
    """Pay for a page's elements and for the length of their attributes, and return the price."""
    before = budget.left
    budget.spend((elements := int(cast(float, _COUNT(document)))) + length // 200)
    if elements * length > _SAFE_CHARACTERS:  # Each time that an element is reopened, its attributes come again.
        for element in document.iter_elements(_FORMATTING):
            budget.spend(sum([20 + len(element.attr(name) or "") for name in element.attrs]) // 100)
    return before - budget.left


def _misplaced(document: Document) -> set[Node | None]:
    """Find the elements whose contents a browser may put elsewhere."""
    formatting = list(document.iter_elements(_FORMATTING))
    depths: dict[Node | None, int] = {}
    for element in formatting if len(formatting) > 2 * _MAX_REOPENED else ():
        depths[element] = depths.get(element.parent, 0) + 1
    deep = {element for element, depth in depths.items() if depth >= _MAX_REOPENED}
    if next(document.iter_elements("select"), None) is None:
        return deep
    # Browsers differ on whether a table ends a select that is still open.
    return deep | {table.parent for table in document.select("td select ~ table")}


def _may_have_text(element: Element, budget: Budget) -> bool:
    text = "".join(strings := list(islice(element.strings, _FEW_STRINGS)))
    budget.spend(len(text) // CHARACTERS_PER_STEP)
    return len(strings) == _FEW_STRINGS or bool(text.strip())


class Looks:
    def __init__(self, document: Document, length: int, is_quirky: bool, budget: Budget) -> None:
        """Raises TooComplexError if the page's styles do not fit the budget."""
        size = _size(document, length, budget)
        self.too_deep = cast(list[Element], _TOO_DEEP(document)) if size >= MAX_DEPTH else []
        budget.spend(_STEPS_PER_DEEP_ELEMENT * size if self.too_deep else 0)
        self.sheet = sheet = Sheet(document, size, budget)
        self._budget = budget
        self._top = _QUIRKY if is_quirky else _MODERN
        self._around: dict[object, Style] = {document: self._top}
        self._known: dict[object, Style] = {}
        self._misplaced = _misplaced(document)
        styled, hinted = document.select("[style]"), document.select(PRESENTATIONAL)
        self._hints = dict(zip(hinted, map(presentation, hinted), strict=True))
        styles = [*[element.attr("style") or "" for element in styled], *self._hints.values()]
        are_suspect = map(_suspect_styles(styles, budget).__contains__, styles)
        self._declaring = {*compress(styled + hinted, are_suspect), *sheet.suspects, *self._misplaced}
        self.suspects = self._declaring.union(document.iter_elements(_SUSPECT_KINDS))
        """Inside an element whose style is plain, only these can have one that is not."""
        self.styled = {*styled, *hinted, *sheet.matched, *document.iter_elements(_STYLED_KINDS), *self.suspects}
        """The others have their parent's style."""

    def style_of_suspect(self, element: Element) -> Style:
        """Its parent is plain. That one's colours and size matter only to text, and only then are they worked out."""
        if element.tag in UNDISPLAYED and element not in self._declaring and element not in self.sheet.matched:
            return _NOT_DISPLAYED
        return self.style(element, self._style_around(element) if _may_have_text(element, self._budget) else self._top)

    def _style_around(self, element: Element) -> Style:
        unknown, ancestor = [], cast(Element, element.parent)
        while not (style := self._around.get(ancestor)):
            unknown.append(ancestor)
            ancestor = cast(Element, ancestor.parent)
        for ancestor in reversed(unknown):
            style = self._around[ancestor] = self.style(ancestor, style) if ancestor in self.styled else style
        return style

    def style(self, element: Element, parent: Style) -> Style:
        tag, rules = element.tag, self.sheet.matched.get(element, ())
        if tag == "a" and element.attr("href") is None:
            tag = "span"
        hints = self._hints.get(element) or (presentation(element) if tag == "font" else "")
        inline = "all:unset" if element in self._misplaced else element.attr("style") or ""
        if style := self._known.get(key := (parent, tag, hints, inline, *rules)):
            return style
        declared = [*DEFAULTS.get(tag, ()), *_read_style(hints)]
        if rules:
            declared += chain.from_iterable(map(self.sheet.rules.__getitem__, rules))
        declared += _read_style(inline)
        self._budget.spend(_STEPS_PER_STYLE + len(declared))
        style = inherit(parent, tag, winners(declared))
        style = self._known[key] = self._known.setdefault(astuple(style), style)  # Equal styles share their children's.
        return style
