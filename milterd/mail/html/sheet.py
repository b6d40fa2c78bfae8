"""A page's style sheets: reading their rules, and finding those of each element."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from msgspec import Struct
from turbohtml import Document, Element, Namespace, XPath

from milterd.mail.budget import Budget
from milterd.mail.caching import cached_large
from milterd.mail.html.cascade import ALWAYS, NEVER, PERHAPS, Declarations, declarations, under_condition
from milterd.mail.html.selectors import UNKNOWN_SPECIFICITY, items, media, read_selectors
from milterd.mail.html.style import may_hide
from milterd.mail.html.syntax import SPACE, UNMASK, lower, masked, price
from milterd.mail.html.values import attribute_colour

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"'\"\\/{}(["))
_AT_RULE = re.compile(r"@([-\w]*)(.*)", re.DOTALL)
_BEFORE_RULE = re.compile(rf"(?:[{SPACE}]++|<!--|-->|@[^;]*+;)*")
_STYLE_ELEMENT = re.compile(r"<style[^<>]*+>(.*?)(?:</style|\Z)", re.IGNORECASE | re.DOTALL)
_CONTENT = re.compile(r"(?<![-\w])content\s*:([^;]*)", re.IGNORECASE)
_CLASS_OR_ID = re.compile(r"[.#]([-\w]++)")
_GROUPS = ("supports", "layer", "container", "scope")
_DEPTH = 60
_DEEP = XPath("/*" * _DEPTH)


class _Block(Struct):
    """What the text between a pair of braces is under."""

    when: int
    selectors: str = ""


def _inner_block(outer: _Block, prelude: str) -> _Block:
    if prelude[:1] == "@" and (at_rule := _AT_RULE.match(prelude)):
        name = lower(at_rule[1])
        when = media(at_rule[2]) if name == "media" else PERHAPS if name in _GROUPS else NEVER
        return _Block(min(outer.when, when), outer.selectors)
    if not outer.selectors:
        return _Block(outer.when, prelude or "!")
    # Of a nested rule we read only what it asks of the element itself.
    own = [outer.selectors if item.endswith("&") else item.lstrip(" >+~") for item in items(prelude)]
    return _Block(min(outer.when, PERHAPS), ",".join(own)[:1000])


def _blocks(text: str, when: int, budget: Budget) -> Iterator[tuple[_Block, str]]:
    """Yield each run of declarations with the block that it is in."""
    budget.spend(10 + len(text) // 16 + 2 * len(text.encode().translate(None, _NOT_PUNCTUATION)))
    pieces = masked(text, is_sheet=True).replace("}", "{}").split("{")
    blocks, stray = [_Block(when)], ""
    for piece, following in pairwise([*pieces, "}"]):
        block, piece = blocks[-1], piece.removeprefix("}")
        if following[:1] == "}":
            if block.when and block.selectors and ":" in piece:
                yield block, piece
            stray = "" if len(blocks) > 1 and blocks.pop() else "}"  # A brace that closes nothing spoils the next rule.
            continue
        if block.selectors:
            declared, _, piece = piece.rpartition(";")
            budget.spend(price(piece) + (1 + piece.count(",")) * len(block.selectors) // 8)
            if block.when and ":" in declared:
                yield block, declared
        elif "@" in piece or "--" in piece:
            budget.spend(price(piece := _BEFORE_RULE.sub("", piece, 1)))
        blocks.append(_inner_block(block, stray + piece.strip(SPACE)))
        stray = ""


@cached_large
def _read_body(body: str) -> tuple[Declarations, list[str]]:
    """Return a rule's declarations, and the texts that it puts into the page."""
    contents = _CONTENT.findall(body) if "content" in body.lower() else ()
    return declarations(body), ["".join(text.split('"')[1::2]).translate(UNMASK) for text in contents]


class Sheet:
    def __init__(self, document: Document, size: int, budget: Budget) -> None:
        """`size` is the number of elements, with something added for long attributes."""
        self.generated: list[str] = []
        """The text that rules put before or after elements."""
        self.rules: list[Declarations] = []
        self.matched: defaultdict[Element, list[int]] = defaultdict(list)
        """The indexes of each element's rules, the weakest first."""
        self.suspects: set[Element] = set()
        """The elements of the rules that could hide text."""
        self._document, self._budget = document, budget
        ranked: list[tuple[tuple[int, int, int], int, str]] = []
        for block, body in self._read():
            if not self._may_be_in_use(block.selectors):
                continue
            budget.spend(price(body))
            found, texts = _read_body(body)
            self.generated += texts
            if found:
                budget.spend(len(block.selectors) + (8 + len(found)) * (1 + block.selectors.count(",")))
                for text, specificity, when in read_selectors(block.selectors):
                    # Nesting or a layer may have made a rule stronger.
                    rank = UNKNOWN_SPECIFICITY if block.when == PERHAPS else specificity
                    ranked.append((rank, len(self.rules), text))
                    self.rules.append(under_condition(found, min(when, block.when)))
        # An element's ancestors may all be tried for each combinator.
        depth = 500 if ranked and size > _DEPTH and _DEEP(document) else 20
        for _, number, text in sorted(ranked):
            budget.spend(2 + size * (len(text) + depth * text.count(" ")) // 800)
            elements = document.select(text)
            budget.spend(len(elements) // 4)
            for element in elements:
                self.matched[element].append(number)
            if elements and may_hide(self.rules[number]):
                self.suspects.update(elements)

    @cached_property
    def _names(self) -> set[str]:
        values = [f"{it.attr('class')} {it.attr('id')}" for it in self._document.select("[class],[id]")]
        return set(" ".join(set(values)).lower().split())

    def _may_be_in_use(self, selectors: str) -> bool:
        """Templates bring many rules for classes that the page lacks. This is much quicker than reading them."""
        self._budget.spend(1 + len(selectors) // 16 + selectors.count(","))
        names_none = "." not in selectors and "#" not in selectors
        if names_none or "(" in selectors or "[" in selectors or not selectors.isascii():
            return True
        return any(map(self._names.issuperset, map(_CLASS_OR_ID.findall, selectors.lower().split(","))))

    def _read(self) -> Iterator[tuple[_Block, str]]:
        for element in self._document.iter_elements(("body", "style", "noscript")):
            if element.tag == "body":
                if colour := attribute_colour(element.attr("link") or ""):
                    yield _Block(ALWAYS, ":where(a):where([href])"), f"color:{colour}"
            elif element.namespace is Namespace.MATHML or element.closest("template"):
                continue
            elif element.tag == "noscript":
                for sheet in _STYLE_ELEMENT.findall(element.text):
                    yield from _blocks(sheet, PERHAPS, self._budget)
            elif lower(element.attr("type") or "text/css") == "text/css":
                yield from _blocks(element.text, media(element.attr("media") or ""), self._budget)
