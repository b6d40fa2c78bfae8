"""Finds the few elements that could hide text, and works out styles only for those and for what surrounds them."""

from collections.abc import Sequence
from itertools import chain
from typing import cast

from turbohtml import Document, Element, Node

from milterd.mail.budget import Budget
from milterd.mail.caching import cached_large
from milterd.mail.html.cascade import Declarations, declarations
from milterd.mail.html.elements import DEFAULTS, PRESENTATIONAL, presentation
from milterd.mail.html.sheet import Sheet
from milterd.mail.html.style import Effects, Style, effects, inherit, may_hide
from milterd.mail.html.syntax import masked, price

_STEPS_PER_STYLE, _MAX_CACHED = 20, 30
_SAFE_CHARACTERS = 20_000_000
_FORMATTING = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_MAX_REOPENED = 16  # Where formatting goes on in the next block, the parser reopens so many, and a browser all.
_UNKNOWN = effects("", declarations("all:unset"))
_MODERN, _QUIRKY = Style(), Style(table_colours=Style().colours)
_SUSPECT_KINDS = [
    tag for tag, found in DEFAULTS.items() if may_hide(it for it in found if it.value not in ("block", "table"))
]


@cached_large
def _read_style(style: str) -> tuple[Declarations, bool]:
    found = declarations(masked(style, is_sheet=False))
    return found, may_hide(found)


def _size(document: Document, length: int, budget: Budget) -> int:
    """Pay for a page's elements and for the length of their attributes, and return the price."""
    before = budget.left
    budget.spend((elements := int(cast(float, document.xpath("count(//*)")))) + length // 200)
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
    # Browsers differ on whether a table ends a select that is still open.
    return deep | {table.parent for table in document.select("td select ~ table")}


class Looks:
    def __init__(self, document: Document, length: int, is_quirky: bool, budget: Budget) -> None:
        """Raises TooComplexError if the page's styles do not fit the budget."""
        self.sheet = sheet = Sheet(document, _size(document, length, budget), budget)
        self._budget = budget
        self._styles: dict[object, Style] = {document: _QUIRKY if is_quirky else _MODERN}
        self._known: dict[object, Style] = {}
        self._misplaced = _misplaced(document)
        styled = document.select("[style]")
        styles = [element.attr("style") or "" for element in styled]
        if styles:
            listed = ";".join(set(styles)).split(";")
            budget.spend(len(listed) // 2 + price(";".join(set(listed))))
        hinted = document.select(PRESENTATIONAL)
        self._hints = dict(zip(hinted, map(presentation, hinted), strict=True))
        styles += self._hints.values()
        budget.spend(4 * len(set(styles)))
        hiding = {number for number, found in enumerate(sheet.rules) if may_hide(found)}
        self.suspects = {
            *[element for element, style in zip(styled + hinted, styles, strict=True) if _read_style(style)[1]],
            *[element for element, rules in sheet.matched.items() if not hiding.isdisjoint(rules)],
            *document.iter_elements(_SUSPECT_KINDS),
            *self._misplaced,
        }
        """Inside an element whose style is plain, only these can have one that is not."""

    def style_around(self, element: Element) -> Style:
        """Work out the parent's style, where it was not needed until now."""
        unknown, ancestor = [], cast(Element, element.parent)
        while not (style := self._styles.get(ancestor)):
            unknown.append(ancestor)
            ancestor = cast(Element, ancestor.parent)
        for ancestor in reversed(unknown):
            style = self.style(ancestor, style)
        return style

    def style(self, element: Element, parent: Style) -> Style:
        tag, rules = element.tag, self.sheet.matched.get(element, ())
        if tag == "a" and element.attr("href") is None:
            tag = "span"
        hints = self._hints.get(element) or (presentation(element) if tag == "font" else "")
        inline = element.attr("style") or ""
        key = (parent, tag, hints, inline, *rules)
        style = inherit(parent, _UNKNOWN) if element in self._misplaced else self._known.get(key)
        if not style:
            style = self._known[key] = inherit(parent, self._effects(tag, hints, inline, rules))
        self._styles[element] = style
        return style

    def _effects(self, tag: str, hints: str, inline: str, rules: Sequence[int]) -> Effects:
        declared = DEFAULTS.get(tag, ()) + _read_style(hints)[0]
        declared += (*chain.from_iterable(map(self.sheet.rules.__getitem__, rules)), *_read_style(inline)[0])
        self._budget.spend(_STEPS_PER_STYLE + len(declared))
        # Only short lists are worth their room in the cache.
        read = effects if len(declared) <= _MAX_CACHED else effects.__wrapped__
        return read(tag if tag in ("html", "body", "table") else "", declared)
