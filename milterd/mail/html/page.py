"""A page's text and links, each with how visible it is."""

import re
from typing import Any

import msgspec
import turbohtml
from turbohtml import Comment, Element, Text

from milterd.mail.budget import Budget, TooComplexError
from milterd.mail.caching import cached_large
from milterd.mail.html.cascade import Declarations, declarations
from milterd.mail.html.elements import DEFAULTS, PRESENTATIONAL, presentation
from milterd.mail.html.sheet import Sheet
from milterd.mail.html.style import Effects, Style, effects, inherit
from milterd.mail.html.syntax import lower, masked, price
from milterd.mail.html.values import DOUBTFUL, SHOWN

CELL, BREAK, PARAGRAPH, HALF_LINE = "\x1c", "\x1d", "\x1e", "\x1f"
"""These stand at each end of a cell, a block, a paragraph and a line break. Python takes them for white space."""
_EDGES = {"td": CELL, "th": CELL, "br": HALF_LINE}
_EDGES |= dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "p", "pre", "blockquote"), PARAGRAPH)

MAX_TAGS, MAX_DEPTH = 12_000, 400
_STEPS_PER_PAGE, _STEPS_PER_TAG, _STEPS_PER_STYLE = 100, 3, 30
_MAX_LINK_PIECES = 50
_MAX_COUNTED_CHARACTERS = 100_000
_DOUBT_START, _DOUBT_END = "\ud800", "\ud801"  # No decoded text has half of a surrogate pair.
_DOUBTFUL_RUN = re.compile("\ud800[^\ud801]*+\ud801")
_DOUBTFUL_WORDS = re.compile(f"(?<![^\\s\ud801])(?:[^\\s\ud800]*+{_DOUBTFUL_RUN.pattern})+[^\\s\ud800]*+")
_WORD = re.compile(r"(?<!\w)[^\W\d]{2,}")
_ANY_TAG = re.compile(r"<[^<>]*+>")
_MODERN_DOCTYPE = re.compile(r"\W*<!doctype\s+html\s*(?:>|[^>]*(?:\.dtd|strict|about:legacy))", re.IGNORECASE)
_RESTYLES = re.compile(r"<(?:style|body|html)", re.IGNORECASE)
_FOR_OUTLOOK = re.compile(r"\[if(?![^]]*![ (]*mso)[^]]*mso[^]]*\]>", re.IGNORECASE)
_OFFICE_SETTINGS = re.compile(r"<xml>.*?(?:</xml>|\Z)", re.IGNORECASE | re.DOTALL)
_TEXT_BETWEEN_TAGS = re.compile(r">\s*+(?!&nbsp;)[^<\s]")
# Where formatting goes on in the next block, the parser reopens only 16 elements, and a browser reopens them all.
_REOPENED = ">".join(16 * [":is(a,b,big,code,em,font,i,nobr,s,small,strike,strong,tt,u)"])
_LINKING = {"a": "href", "area": "href", "form": "action", "v:roundrect": "href"}
_PICTURES = {"img": "alt", "image": "alt", "input": "value"}
_CODE = ("style", "script", "title", "iframe", "noembed", "noframes")
_NOTABLE = {*_LINKING, *_PICTURES, "noscript", "base"}

_KINDS = {tag: effects(tag, declared) for tag, declared in DEFAULTS.items()}
_UNKNOWN = effects("", declarations("all:inherit"))
_MODERN, _QUIRKY = Style(), Style(table_colours=Style().colours)


class Link(msgspec.Struct, gc=False):
    target: str
    sight: int
    start: int
    end: int
    """Its text is `Page.pieces[start:end]`."""
    is_form: bool


class Picture(msgspec.Struct, gc=False):
    """An image or a form's field, which has a piece of its own that holds no text."""

    source: str
    sight: int
    position: int
    label: str


def _parse(html: str) -> turbohtml.Document:
    document = turbohtml.parse(html, positions=False, scripting=True, allow_declarative_shadow_roots=False)
    if any(document.iter_elements("frameset")):  # A browser drops all that follows one, but webmail shows it.
        return _parse(re.sub("(?i)<frameset", "<x", html))
    return document


def _declared(look: str, ruled: Declarations = ()) -> Declarations:
    """A look is an element's name, the CSS that its other attributes stand for, and its style attribute."""
    tag, hints, style = look.split("\0")
    return DEFAULTS.get(tag, ()) + declarations(hints) + ruled + declarations(masked(style, is_sheet=False))


@cached_large
def _effects_and_price(look: str) -> tuple[Effects, int]:
    return effects(look.partition("\0")[0], declared := _declared(look)), price(look) + len(declared) + _STEPS_PER_STYLE


class Page:
    """Reads a page. What does not fit the budget is kept as doubtful text."""

    def __init__(self, html: str, budget: Budget) -> None:
        self.pieces: list[str] = []
        """The text that is shown or doubtful, in order."""
        self.links: list[Link] = []
        self.pictures: list[Picture] = []
        self.base = ""
        self.is_complete = True
        self._doubtful: list[int] = []
        self._hidden: list[str] = []
        self._comments: list[str] = []
        self._budget = budget
        self._own: dict[Element, Effects] = {}
        self._styles: dict[tuple[Style, Effects], Style] = {}
        room = max(min(MAX_TAGS, budget.left // (2 * _STEPS_PER_TAG)), 0)
        rest = "<" + html.split("<", room + 1)[-1] if (tags := html.count("<")) > room else ""
        budget.left -= _STEPS_PER_PAGE + _STEPS_PER_TAG * min(tags, room)
        document = _parse(html := html[: len(html) - len(rest)])
        try:
            if rest and _RESTYLES.search(rest):
                raise TooComplexError
            budget.spend(elements := int(document.xpath("count(//*)")))  # type: ignore[arg-type]
            self._find_effects(document, Sheet(document, elements + len(html) // 200, budget))
        except TooComplexError:
            self._add_unread(document)
        else:
            self._add_children(document, _MODERN if _MODERN_DOCTYPE.match(html, 0, 300) else _QUIRKY, MAX_DEPTH)
        if rest:
            self.is_complete = False
            self._add_markup(rest)

    def _find_effects(self, document: turbohtml.Document, sheet: Sheet) -> None:
        """Work out the effects of the few elements that have other looks than their kind has."""
        for anchor in document.select("a:not([href])"):
            anchor.tag = "a" if anchor.attr("xlink:href") else "span"
        presentational, matched = set(document.select(PRESENTATIONAL)), sheet.matched
        known: dict[object, Effects] = {}
        for element in dict.fromkeys([*document.select(PRESENTATIONAL + ",[style]"), *matched]):
            tag = element.tag
            hints = presentation(element, tag) if element in presentational else ""
            look = f"{tag}\0{hints}\0{element.attr('style') or ''}"
            rules = matched.get(element)
            key = (look, *rules) if rules else look
            self._own[element] = known.get(key) or known.setdefault(key, self._new_effects(look, rules or [], sheet))
        self._own |= dict.fromkeys(document.select(_REOPENED), _UNKNOWN)
        for text in filter(_WORD.search, sheet.generated):
            self._add_doubtful(BREAK + text + BREAK)

    def _new_effects(self, look: str, rules: list[int], sheet: Sheet) -> Effects:
        if self._budget.left < (price(look) + 15 * look.lower().count("all") if len(look) > 1000 else 0):
            self.is_complete = False
            return _UNKNOWN
        own, steps = _effects_and_price(look)
        if rules or sheet.has_animations:
            declared = _declared(look, tuple(found for number in rules for found in sheet.rules[number]))
            own, steps = effects(look.partition("\0")[0], declared + sheet.animated(declared)), steps + len(declared)
        self._budget.left -= steps
        return own

    def _new_style(self, parent: Style, own: Effects) -> Style:
        self._budget.left -= _STEPS_PER_STYLE // 2
        if self._budget.left < 0:
            self.is_complete = False
            return inherit(parent, _UNKNOWN)
        return self._styles.setdefault((parent, own), inherit(parent, own))

    def _add_children(self, element: Any, style: Style, depth: int) -> None:
        """This runs for every node, so it does the least that it can."""
        pieces, is_plain = self.pieces, style.sight == SHOWN and not style.is_preformatted
        if not depth:
            self._add_unread(element)
            return
        for child in element:
            kind = type(child)
            if kind is Text:
                if is_plain:
                    pieces.append(child.data)
                else:
                    self._add_text(child.data, style, element)
            elif kind is Element:
                tag, inner, edge = child.tag, style, ""
                if own := self._own.get(child) or _KINDS.get(tag):
                    inner = self._styles.get((style, own)) or self._new_style(style, own)
                    if inner.is_block:
                        pieces.append(edge := _EDGES.get(tag, BREAK))
                if tag in _NOTABLE:
                    self._add_notable(child, tag, inner, depth - 1)
                else:
                    self._add_children(child, inner, depth - 1)
                if edge:
                    pieces.append(edge)
            elif kind is Comment:
                self._comments.append(child.data)

    def _add_doubtful(self, text: str) -> None:
        self._doubtful.append(len(self.pieces))
        self.pieces.append(text)

    def _add_unread(self, node: turbohtml.Node) -> None:
        self.is_complete = False
        self._add_doubtful(" ".join(["", *node.remove("style,script").strings, ""]))

    def _add_markup(self, markup: str) -> None:
        self._add_doubtful(BREAK + turbohtml.unescape(_ANY_TAG.sub(" ", markup)) + BREAK)

    def _add_text(self, text: str, style: Style, parent: Element) -> None:
        if style.is_preformatted:
            text = text.replace("\n", 2 * HALF_LINE)
        if style.sight == SHOWN or (style.sight == DOUBTFUL and text.isspace()):
            self.pieces.append(text)
        elif style.sight == DOUBTFUL:
            self._add_doubtful(text)
        elif parent.tag not in _CODE:
            self._hidden.append(text)
            self.pieces.append(" " if style.leaves_gap else "")

    def _add_notable(self, element: Element, tag: str, style: Style, depth: int) -> None:
        value, start, pictures, doubtful = element.attr, len(self.pieces), len(self.pictures), len(self._doubtful)
        if tag == "noscript":  # It is parsed as text, since some programs do so.
            self._add_markup(element.text)
            return
        if tag == "base":
            self.base = self.base or value("href") or ""
        elif (
            tag in _PICTURES and style.picture_sight and not (tag == "input" and lower(value("type") or "") == "hidden")
        ):
            self.pictures.append(Picture(value("src") or "", style.picture_sight, start, value(_PICTURES[tag]) or ""))
            self.pieces.append("")
        self._add_children(element, style, depth)
        if tag in _LINKING and style.displayed and (target := value(_LINKING[tag]) or value("xlink:href")):
            # A link is surely shown only if something in it is.
            has_text = len(self._doubtful) == doubtful and any(
                map(str.strip, self.pieces[start : start + _MAX_LINK_PIECES])
            )
            is_seen = style.picture_sight == SHOWN and (has_text or len(self.pictures) > pictures or tag == "area")
            self.links.append(Link(target, SHOWN if is_seen else DOUBTFUL, start, len(self.pieces), tag == "form"))

    def text(self) -> tuple[str, str]:
        """Return the text that is shown, and the words that are doubtful in whole or in part."""
        if not self._doubtful:
            return "".join(self.pieces), ""
        marked = self.pieces.copy()
        for position in self._doubtful:
            marked[position] = _DOUBT_START + marked[position] + _DOUBT_END
        text = "".join(marked)
        doubtful = " ".join(_DOUBTFUL_WORDS.findall(text)).replace(_DOUBT_START, "").replace(_DOUBT_END, "")
        return _DOUBTFUL_RUN.sub("", text), doubtful

    def hidden_words(self) -> int:
        return len(_WORD.findall(" ".join(self._hidden)[:_MAX_COUNTED_CHARACTERS])) if self._hidden else 0

    def for_outlook(self) -> str:
        """Return the markup in comments that Outlook alone shows, if it holds any text."""
        comments = [_OFFICE_SETTINGS.sub("", text) for text in self._comments if _FOR_OUTLOOK.match(text, 0, 200)]
        has_text = any(map(_TEXT_BETWEEN_TAGS.search, comments))
        return "".join([comment.partition(">")[2] for comment in comments]) if has_text else ""
