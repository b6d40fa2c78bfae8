"""A page's text and links, each with how visible it is."""

import re
from itertools import islice, pairwise
from typing import Any

import msgspec
import turbohtml
from turbohtml import Comment, Element, Text

from milterd.mail.budget import Budget, TooComplexError
from milterd.mail.html.elements import BLOCKS
from milterd.mail.html.looks import Looks
from milterd.mail.html.style import Style
from milterd.mail.html.syntax import lower
from milterd.mail.html.values import DOUBTFUL, SHOWN

CELL, BREAK, PARAGRAPH, HALF_LINE = "\x1c", "\x1d", "\x1e", "\x1f"
"""These stand at each end of a cell, a block, a paragraph and a line break. Python takes them for white space."""
_EDGES = dict.fromkeys(BLOCKS, BREAK) | {"td": CELL, "th": CELL, "br": HALF_LINE}
_EDGES |= dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "p", "pre", "blockquote"), PARAGRAPH)

MAX_TAGS, MAX_DEPTH = 12_000, 400
_STEPS_PER_PAGE, _STEPS_PER_TAG = 100, 3
_MAX_LINK_PIECES = 50
_MAX_COUNTED_CHARACTERS = 100_000
_INNER_WORDS = re.compile(r"\s(?:.*\s)?", re.DOTALL)
_WORD = re.compile(r"(?<!\w)[^\W\d]{2,}")
_ANY_TAG = re.compile(r"<[^<>]*+>")
_MODERN_DOCTYPE = re.compile(r"\W*<!doctype\s+html\s*(?:>|[^>]*(?:\.dtd|strict|about:legacy))", re.IGNORECASE)
_RESTYLES = re.compile(r"<(?:style|body|html)", re.IGNORECASE)
_FOR_OUTLOOK = re.compile(r"\[if(?![^]]*![ (]*mso)[^]]*mso[^]]*\]>", re.IGNORECASE)
_OFFICE_SETTINGS = re.compile(r"<xml>.*?(?:</xml>|\Z)", re.IGNORECASE | re.DOTALL)
_TEXT_BETWEEN_TAGS = re.compile(r">\s*+(?!&nbsp;)[^<\s]")
_LINKING = {"a": "href", "area": "href", "form": "action", "v:roundrect": "href"}
_PICTURES = {"img": "alt", "image": "alt", "input": "value"}
_CODE = ("style", "script", "title", "iframe", "noembed", "noframes")
_NOTABLE = {*_LINKING, *_PICTURES, "noscript", "base"}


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
    # A browser drops all that follows a frameset, but webmail shows it.
    if any(isinstance(node, Element) and node.tag == "frameset" for node in document.root or ()):
        return _parse(re.sub("(?i)<frameset", "<x", html))
    return document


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
        room = max(min(MAX_TAGS, budget.left // (2 * _STEPS_PER_TAG)), 0)
        rest = "<" + html.split("<", room + 1)[-1] if (tags := html.count("<")) > room else ""
        budget.left -= _STEPS_PER_PAGE + _STEPS_PER_TAG * min(tags, room)
        document = _parse(html := html[: len(html) - len(rest)])
        try:
            if rest and _RESTYLES.search(rest):
                raise TooComplexError
            is_quirky = not _MODERN_DOCTYPE.match(html, 0, 300)
            looks = Looks(document, len(html), is_quirky, budget)
            self._add_children(document, None, looks, MAX_DEPTH)
            for text in filter(_WORD.search, looks.sheet.generated):
                self._add_doubtful(BREAK + text + BREAK)
        except TooComplexError:
            self.pieces, self.links, self.pictures, self._doubtful = [], [], [], []
            self._add_unread(document)
        if rest:
            self.is_complete = False
            self._add_markup(rest)

    def _add_children(self, element: Any, style: Style | None, looks: Looks, depth: int) -> None:
        """This runs for every node, so it does the least that it can. The style is None where it is plain."""
        if not depth:
            self._add_unread(element)
            return
        add, suspects = self.pieces.append, looks.suspects
        for child in element:
            kind = type(child)
            if kind is Text:
                if style:
                    self._add_text(child.data, style, element)
                else:
                    add(child.data)
            elif kind is Element:
                tag, inner = child.tag, style
                if not style and child not in suspects:
                    edge = _EDGES.get(tag)
                elif style and not style.displayed:
                    edge = None
                else:
                    inner = looks.style(child, style or looks.style_around(child))
                    edge = _EDGES.get(tag, BREAK) if inner.is_block else None
                    inner = None if inner.is_plain else inner
                if edge:
                    add(edge)
                if tag in _NOTABLE:
                    self._add_notable(child, tag, inner, looks, depth - 1)
                elif tag != "br":
                    self._add_children(child, inner, looks, depth - 1)
                if edge:
                    add(edge)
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

    def _add_notable(self, element: Element, tag: str, style: Style | None, looks: Looks, depth: int) -> None:
        value, start, sight = element.attr, len(self.pieces), style.picture_sight if style else SHOWN
        if tag in _LINKING:
            pictures, doubtful = len(self.pictures), len(self._doubtful)
            self._add_children(element, style, looks, depth)
            if (not style or style.displayed) and (target := value(_LINKING[tag]) or value("xlink:href")):
                # A link is surely shown only if something in it is.
                inside = self.pieces[start : start + _MAX_LINK_PIECES] if len(self._doubtful) == doubtful else ()
                is_filled = len(self.pictures) > pictures or any(map(str.strip, inside)) or tag == "area"
                is_seen = is_filled and sight == SHOWN
                self.links.append(Link(target, SHOWN if is_seen else DOUBTFUL, start, len(self.pieces), tag == "form"))
        elif tag == "noscript":  # It is parsed as text, since some programs do so.
            self._add_markup(element.text)
        elif tag == "base":
            self.base = self.base or value("href") or ""
        elif sight and not (tag == "input" and lower(value("type") or "") == "hidden"):
            self.pictures.append(Picture(value("src") or "", sight, start, value(_PICTURES[tag]) or ""))
            self.pieces.append("")

    def text(self) -> tuple[str, str]:
        """Return the text that is shown, and the words that are doubtful in whole or in part."""
        if not self._doubtful:
            return "".join(self.pieces), ""
        pieces, doubtful = self.pieces, self._doubtful
        shown = ["".join(pieces[last + 1 : at]) for last, at in pairwise([-1, *doubtful, len(pieces)])]
        # Of the stretches that are shown, only the letters that touch a doubtful piece are kept.
        ends = [_INNER_WORDS.sub(" ", text, 1) for text in (" " + shown[0], *shown[1:-1], shown[-1] + " ")]
        words = "".join([end + pieces[at] for end, at in zip(ends, doubtful, strict=False)]) + ends[-1]
        return "".join(shown), words.strip()

    def hides_more_words_than(self, count: int) -> bool:
        words = _WORD.finditer(" ".join(self._hidden)[:_MAX_COUNTED_CHARACTERS])
        return any(islice(words, count, None))

    def for_outlook(self) -> str:
        """Return the markup in comments that Outlook alone shows, if it holds any text."""
        comments = [_OFFICE_SETTINGS.sub("", text) for text in self._comments if _FOR_OUTLOOK.match(text, 0, 200)]
        has_text = any(map(_TEXT_BETWEEN_TAGS.search, comments))
        # Each ends in "<![endif]", which left open would swallow the first tag of the next.
        return "".join([comment.partition(">")[2] + ">" for comment in comments]) if has_text else ""
