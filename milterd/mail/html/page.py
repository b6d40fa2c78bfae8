"""A page's text and links, each with how visible it is.

Python visits only what lies in a suspect element: it takes hidden text out of the tree, and marks doubtful text.
turbohtml then collects all that is left.
"""

import re
from itertools import islice
from typing import Any

import turbohtml
from turbohtml import Comment, Element, Text

from milterd.mail.budget import Budget, TooComplexError
from milterd.mail.html.elements import BLOCKS
from milterd.mail.html.looks import CHARACTERS_PER_STEP, Looks
from milterd.mail.html.style import Style
from milterd.mail.html.syntax import lower
from milterd.mail.html.values import DOUBTFUL, SHOWN

DOUBT = "\0"
"""It stands at each end of doubtful text. The parser lets no sender write one."""
MAX_TAGS = 12_000

_STEPS_PER_PAGE, _STEPS_PER_TAG = 100, 3
_MAX_LINK_STRINGS = 50
_MAX_COUNTED_CHARACTERS = 100_000
_INNER_WORDS = re.compile(r"\s(?:.*\s)?", re.DOTALL)
_WORD = re.compile(r"\b[^\W\d]{2,}")
_ANY_TAG = re.compile(r"<[^<>]*+>")
_MODERN_DOCTYPE = re.compile(r"\W*<!doctype\s+html\s*(?:>|[^>]*(?:\.dtd|strict|about:legacy))", re.IGNORECASE)
_RESTYLES = re.compile(r"<(?:style|body|html)", re.IGNORECASE)
_FOR_OUTLOOK = re.compile(r"\[if(?![^]]*![ (]*mso)[^]]*mso[^]]*\]>", re.IGNORECASE)
_OFFICE_SETTINGS = re.compile(r"<xml>.*?(?:</xml>|\Z)", re.IGNORECASE | re.DOTALL)
_TEXT_BETWEEN_TAGS = re.compile(r">\s*+(?!&nbsp;)[^<\s]")
_LINKING = {"a": "href", "area": "href", "form": "action", "v:roundrect": "href"}
_PICTURES = {"img": "alt", "image": "alt", "input": "value"}
_CODE = ("style", "script", "title", "iframe", "noembed", "noframes")
_ANY_CODE = ",".join(_CODE)
_BLOCKS = frozenset(BLOCKS)
_OTHER_BLOCKS = _BLOCKS - {"div", "p"}


def _parse(html: str) -> turbohtml.Document:
    document = turbohtml.parse(html, positions=False, scripting=True, allow_declarative_shadow_roots=False)
    # A browser drops all that follows a frameset, but webmail shows it.
    return _parse(re.sub("(?i)<frameset", "<x", html)) if any(document.iter_elements("frameset")) else document


def _without_tags(markup: str) -> str:
    return turbohtml.unescape(_ANY_TAG.sub(" ", markup))


def _for_outlook(document: turbohtml.Document) -> str:
    """Return the markup in comments that Outlook alone shows, if it holds any text."""
    comments = [node.data for node in document.descendants if type(node) is Comment]
    comments = [_OFFICE_SETTINGS.sub("", text) for text in comments if _FOR_OUTLOOK.match(text, 0, 200)]
    has_text = any(map(_TEXT_BETWEEN_TAGS.search, comments))
    # Each ends in "<![endif]", which left open would swallow the first tag of the next.
    return "".join([comment.partition(">")[2] + ">" for comment in comments]) if has_text else ""


def text_in(element: Element) -> str:
    return "".join(islice(element.strings, _MAX_LINK_STRINGS))


class Page:
    """Reads a page. What does not fit the budget is kept as doubtful text."""

    def __init__(self, html: str, budget: Budget) -> None:
        room = max(min(MAX_TAGS, budget.left // (2 * _STEPS_PER_TAG)), 0)
        rest = "<" + html.split("<", room + 1)[-1] if (tags := html.count("<")) > room else ""
        budget.left -= _STEPS_PER_PAGE + _STEPS_PER_TAG * min(tags, room)
        self.document = document = _parse(html := html[: len(html) - len(rest)])
        self.for_outlook = _for_outlook(document) if "<!--[" in html else ""
        self.base = next((href for element in document.iter_elements("base") if (href := element.attr("href"))), "")
        self.is_complete = not rest
        self.apart: list[str] = []
        """Doubtful text that has no place in the tree."""
        self.links: list[tuple[Element, str, int]] = []
        """Each has its target and its sight."""
        self.pictures: dict[Element, tuple[str, str, int]] = {}
        """Images and a form's fields, each with its source, its label and its sight."""
        self._styles: dict[Element, Style] = {}
        self._renamed: dict[Element, str] = {}
        self._hidden: list[str] = []
        try:
            if rest and _RESTYLES.search(rest):
                raise TooComplexError
            self._read(Looks(document, len(html), not _MODERN_DOCTYPE.match(html, 0, 300), budget), budget)
        except TooComplexError:
            self._leave_unread(_parse(html) if self._styles else document)
            self.document, self.links, self.pictures = _parse(""), [], {}
        if rest:
            self.apart.append(_without_tags(rest))

    def _leave_unread(self, node: turbohtml.Node) -> None:
        self.is_complete = False
        self.apart.append(" ".join(node.remove("style,script").strings))

    def _read(self, looks: Looks, budget: Budget) -> None:
        self.apart += filter(_WORD.search, looks.sheet.generated)
        for element in looks.too_deep:
            self._leave_unread(element.extract())
        for element in list(self.document.iter_elements("noscript")):  # It is parsed as text, as some programs do.
            self.apart.append(_without_tags(element.extract().text))
        for element in list(filter(looks.suspects.__contains__, self.document.iter_elements())):
            if element not in self._styles:
                self._examine(element, looks.style_of_suspect(element), looks)
        self._find_links(budget)
        for element, tag in self._renamed.items():
            element.tag = tag

    def _examine(self, element: Any, style: Style, looks: Looks) -> None:
        self._styles[element] = style
        if not style.displayed:
            self._styles.update(dict.fromkeys(element.iter_elements(), style))
            self._hidden += () if element.tag in _CODE else element.remove(_ANY_CODE).strings
            element.extract()
            return
        if element in looks.suspects and style.is_block != (element.tag in _BLOCKS):
            self._renamed[element] = "div" if style.is_block else "span"
        for child in () if style.is_plain else element.children:
            if type(child) is Element:
                self._examine(child, looks.style(child, style) if child in looks.styled else style, looks)
            elif type(child) is Text and style.sight != SHOWN:
                child.data = self._marked(child.data, style)

    def _marked(self, text: str, style: Style) -> str:
        if not style.sight:
            self._hidden.append(text)
            return " " if style.leaves_gap else ""
        return text if text.isspace() else DOUBT + text + DOUBT

    def _find_links(self, budget: Budget) -> None:
        styles = self._styles
        for element in self.document.iter_elements(_PICTURES):
            sight, value, tag = styles[element].picture_sight if element in styles else SHOWN, element.attr, element.tag
            if sight and not (tag == "input" and lower(value("type") or "") == "hidden"):
                self.pictures[element] = value("src") or "", value(_PICTURES[tag]) or "", sight
        for element in self.document.iter_elements(_LINKING):
            if target := element.attr(_LINKING[element.tag]) or element.attr("xlink:href"):
                self.links.append((element, target, SHOWN if self._is_seen(element, budget) else DOUBTFUL))

    def _is_seen(self, link: Element, budget: Budget) -> bool:
        """A link is surely shown only if something in it is."""
        text = text_in(link)
        budget.spend(len(text) // CHARACTERS_PER_STEP)
        if DOUBT in text or (link in self._styles and self._styles[link].picture_sight != SHOWN):
            return False
        if text.strip() or link.tag == "area":
            return True
        return not self.pictures.keys().isdisjoint(link.iter_elements(_PICTURES))

    def text(self) -> tuple[str, str]:
        """Return the text that is shown, and the words that are doubtful in whole or in part. It uses the tree up."""
        # turbohtml parts the words of some kinds of block only, and only where no inline element holds them.
        for block in self.document.iter_elements(_OTHER_BLOCKS):
            block.tag = "div"
        pieces = self.document.strip_tags(":not(div,p)").to_text().split(DOUBT)
        shown = "".join(pieces[::2])
        # Of the stretches that are shown, only the letters that touch a doubtful piece are kept.
        pieces[0], pieces[-1] = " " + pieces[0], pieces[-1] + " "
        pieces[::2] = [_INNER_WORDS.sub(" ", text, 1) for text in pieces[::2]] if len(pieces) > 1 else [""]
        return shown, " ".join(["".join(pieces), *self.apart]).strip()

    def hides_more_words_than(self, count: int) -> bool:
        hidden = " ".join(" ".join(self._hidden)[:_MAX_COUNTED_CHARACTERS].split())
        return len(hidden) > 3 * count and any(islice(_WORD.finditer(hidden), count, None))
