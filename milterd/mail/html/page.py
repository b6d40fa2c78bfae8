"""A page's text and links, each with how visible it is."""

import re

import msgspec
from msgspec.structs import replace

from milterd.mail.budget import Budget, TooComplexError
from milterd.mail.html import entities, tags
from milterd.mail.html.elements import FOREIGN, HEADINGS
from milterd.mail.html.sheet import Sheet
from milterd.mail.html.style import NO_EFFECTS, Effects, Style, inherit
from milterd.mail.html.syntax import lower
from milterd.mail.html.tags import Tag, read_tag, tag_price
from milterd.mail.html.tree import IMPLIED_TAGS, STEPS_PER_TAG, Element, Tree
from milterd.mail.html.values import DOUBTFUL, HIDDEN, SHOWN, attribute_colour

CELL, BREAK, PARAGRAPH, HALF_LINE = "\x1c", "\x1d", "\x1e", "\x1f"
"""These stand at each end of a cell, a block, a paragraph and a line break. Python takes them for white space."""
_EDGES = {"td": CELL, "th": CELL, "br": HALF_LINE, **dict.fromkeys((*HEADINGS, "p", "pre", "blockquote"), PARAGRAPH)}

MAX_TAGS = 40_000
_STEPS_PER_PAGE = 60
_TAG_SHARE = 0.7  # Of the budget that is left. The rest is for nesting, rules and styles.
_MAX_LINK_PIECES = 50
_LONG_TAG = 1000
_DOUBT_START, _DOUBT_END = "\x01", "\x02"
_DROPPED = ("\0", _DOUBT_START, _DOUBT_END)
_DOUBTFUL_RUN = re.compile("\x01[^\x02]*+\x02")
_DOUBTFUL_WORDS = re.compile(
    "(?<![^\\s\x02])[^\\s\x01]*+\x01[^\x02]*+\x02(?:[^\\s\x01]*+\x01[^\x02]*+\x02)*[^\\s\x01]*+"
)
_WORD = re.compile(r"(?<![&#\w])[^\W\d]{2,}")  # This leaves out the entities that pad a preview line.
_MAX_COUNTED_CHARACTERS = 100_000
_MODERN_DOCTYPE = re.compile(r"\W*<!doctype\s+html\s*(?:>|[^>]*(?:\.dtd|strict|about:legacy))", re.IGNORECASE)
_HOLDS_TEXT = re.compile(r"textarea|xmp|plaintext|noscript|(?:s|title)[^<]*+<(?!/style|/script|/title)", re.IGNORECASE)
_RESTYLES = re.compile(r"<(?:style|body|html)", re.IGNORECASE)
_STYLE_ELEMENT = re.compile(r"<style[^<>]*+>(.*?)(?:</style|\Z)", re.IGNORECASE | re.DOTALL)
_FOR_OUTLOOK = re.compile(r"!--\[if(?![^]]*![ (]*mso)[^]]*mso[^]]*\]>", re.IGNORECASE)
_OFFICE_SETTINGS = re.compile(r"<xml>.*?(?:</xml>|\Z)", re.IGNORECASE | re.DOTALL)
_TEXT_BETWEEN_TAGS = re.compile(r">\s*+(?!&nbsp;)[^<\s]")
_LINKING = {"a": "href", "area": "href", "form": "action", "v:roundrect": "href", FOREIGN + "a": "href"}
_PICTURES = {"img": "alt", "image": "alt", "input": "value"}
_NOTABLE = {*_LINKING, *_PICTURES}
_CODE = ("style", "script", "title", "iframe", "noembed", "noframes")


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


def _window_style(parent: Style, element: Element) -> Style:
    """The overflow of html or body may be that of the window, which has room whatever their size."""
    style = inherit(parent, element.effects) if element.effects else parent
    return inherit(replace(style, placed=DOUBTFUL), NO_EFFECTS) if style.placed == HIDDEN else style


class Page:
    """Reads a page. What does not fit the budget is kept as doubtful text."""

    def __init__(self, html: str, budget: Budget) -> None:
        self.pieces: list[str] = []
        """The text that is shown or doubtful, in order, with its character references unresolved."""
        self.links: list[Link] = []
        self.pictures: list[Picture] = []
        self.tags: list[Tag] = []
        """Each distinct tag that was read."""
        self.for_outlook = ""
        """The markup in comments that Outlook alone shows."""
        self.is_complete = True
        self._doubtful: list[int] = []
        self._hidden: list[str] = []
        self._budget = budget
        self._styles: dict[tuple[Style, Effects], Style] = {}
        for character in _DROPPED:
            if character in html:
                html = html.replace(character, "")
        pieces = tags.split(html, max(min(MAX_TAGS, budget.left), 10))
        try:
            self._read(pieces, is_quirky=not _MODERN_DOCTYPE.match(html, 0, 300))
        except (TooComplexError, RecursionError):
            self.pieces, self.links, self.pictures, self._doubtful = [], [], [], []
            self._add_unread(pieces)

    def _read(self, pieces: list[str], is_quirky: bool) -> None:
        self._budget.spend(_STEPS_PER_PAGE)
        in_order = self._read_tags(pieces[1::2])
        texts = pieces[: 2 * len(in_order) + 1 : 2]
        tree = Tree(self._budget, is_quirky)
        unread = pieces[2 * tree.build(in_order, texts) + 1 :]
        if unread and _RESTYLES.search("<".join(["", *unread])):
            raise TooComplexError
        self._apply_sheets(tree)
        root = _window_style(Style(), tree.root)
        if tree.head.effects is not tree.head.tag.look.effects:  # A rule may have revealed it.
            self._add_children(replace(tree.root, children=[tree.head]), root)
        body = _window_style(replace(root, root_size=root.size), tree.body)
        self._add_children(tree.body, replace(body, quirk_colours=body.colours) if is_quirky else body)
        if unread:
            self._add_unread(["", *unread])
        comments = [
            _OFFICE_SETTINGS.sub("", comment) for comment in tree.comments if _FOR_OUTLOOK.match(comment, 0, 200)
        ]
        if any(map(_TEXT_BETWEEN_TAGS.search, comments)):
            self.for_outlook = "".join([comment.partition(">")[2].removesuffix("-->") for comment in comments])

    def _read_tags(self, sources: list[str]) -> list[Tag]:
        """Read as many tags as the budget pays for."""
        room = allowed = int(self._budget.left * _TAG_SHARE)
        distinct: dict[str, Tag] = {}
        count = min(len(sources), room // STEPS_PER_TAG)
        for source in dict.fromkeys(sources):
            if room < 0 or (len(source) > _LONG_TAG and (len(source) > 64 * room or tag_price(source) > room)):
                count = min(count, sources.index(source))
                break
            distinct[source] = tag = read_tag(source)
            room -= tag.cost + STEPS_PER_TAG
        count = min(count, len(distinct) + max(room, allowed // 4) // STEPS_PER_TAG)
        self._budget.spend(allowed - room + STEPS_PER_TAG * max(count - len(distinct), 0))
        self.tags = list(distinct.values())
        return list(map(distinct.__getitem__, sources[:count]))

    def _apply_sheets(self, tree: Tree) -> None:
        link_colour = attribute_colour(tree.body.tag.attributes.get("link", ""))
        if not (tree.sheets or link_colour):
            return
        sheet = Sheet([*self.tags, *IMPLIED_TAGS], self._budget)
        if link_colour:
            sheet.set_link_colour(link_colour)
        for tag in tree.sheets:
            if tag.name == "noscript":
                for rules in _STYLE_ELEMENT.findall(tag.content):
                    self._budget.spend(10)
                    sheet.read(rules, "(scripting: none)")
            elif lower(tag.attributes.get("type", "")) in ("", "text/css"):
                self._budget.spend(tag.cost + 10)
                sheet.read(tag.content, tag.attributes.get("media", ""))
        sheet.apply(tree.root)
        for text in filter(_WORD.search, sheet.generated):
            self._add_doubtful(BREAK + text + BREAK)

    def _add_doubtful(self, text: str) -> None:
        self._doubtful.append(len(self.pieces))
        self.pieces.append(text)

    def _add_unread(self, pieces: list[str]) -> None:
        """Add the text between tags that were not read."""
        self.is_complete = False
        pieces[-1] = tags.without_tags(pieces[-1])
        self.pieces.append(BREAK)
        # An element such as a textarea comes as one piece with all that it holds.
        pieces[1::2] = [
            tags.without_tags("<" + source) if _HOLDS_TEXT.match(source) else " " for source in pieces[1::2]
        ]
        self._add_doubtful("".join(pieces))

    def _add_children(self, element: Element, style: Style) -> None:
        pieces, styles = self.pieces, self._styles
        is_plain = style.sight == SHOWN and not style.is_preformatted
        for child in element.children:
            if isinstance(child, str):
                if is_plain:
                    pieces.append(child)
                else:
                    self._add_text(child, style, element.name)
                continue
            inner, is_block = style, False
            if effects := child.effects:
                if not (known := styles.get((style, effects))):
                    self._budget.spend(effects.steps + len(style.variables) // 2)
                    known = styles[style, effects] = inherit(style, effects)
                inner, is_block = known, known.is_block
            if is_block:
                pieces.append(edge := _EDGES.get(child.name, BREAK))
            if child.name in _NOTABLE:
                (self._add_link if child.name in _LINKING else self._add_picture)(child, inner)
            elif child.children:
                self._add_children(child, inner)
            if is_block:
                pieces.append(edge)

    def _add_text(self, text: str, style: Style, name: str) -> None:
        if style.is_preformatted:
            text = text.replace("\n", 2 * HALF_LINE)
        if style.sight == SHOWN or (style.sight == DOUBTFUL and text.isspace()):
            self.pieces.append(text)
        elif style.sight == DOUBTFUL:
            self._add_doubtful(text)
        elif name not in _CODE:
            self._hidden.append(text)
            if style.leaves_gap:
                self.pieces.append(" ")

    def _add_picture(self, element: Element, style: Style) -> None:
        value = element.tag.attributes.get
        if style.picture_sight and not (element.name == "input" and lower(value("type", "")) == "hidden"):
            label = value(_PICTURES[element.name], "")
            self.pictures.append(Picture(value("src", ""), style.picture_sight, len(self.pieces), label))
            self.pieces.append("")

    def _add_link(self, element: Element, style: Style) -> None:
        """A link is surely shown only if something in it is."""
        start, pictures, doubtful = len(self.pieces), len(self.pictures), len(self._doubtful)
        self._add_children(element, style)
        attributes = element.tag.attributes
        if style.displayed and (target := attributes.get(_LINKING[element.name]) or attributes.get("xlink:href")):
            inside = self.pieces[start : start + _MAX_LINK_PIECES]
            has_text = len(self._doubtful) == doubtful and any(map(str.strip, inside))
            is_seen = style.picture_sight == SHOWN and (
                has_text or len(self.pictures) > pictures or element.name == "area"
            )
            self.links.append(
                Link(target, SHOWN if is_seen else DOUBTFUL, start, len(self.pieces), element.name == "form")
            )

    def text(self) -> tuple[str, str]:
        """Return the text that is shown, and the words that are doubtful in whole or in part."""
        if not self._doubtful:
            return entities.in_text("".join(self.pieces), self._budget), ""
        marked = self.pieces.copy()
        for position in self._doubtful:
            marked[position] = _DOUBT_START + marked[position] + _DOUBT_END
        text = "".join(marked)
        doubtful = " ".join(_DOUBTFUL_WORDS.findall(text)).replace(_DOUBT_START, "").replace(_DOUBT_END, "")
        return entities.in_text(_DOUBTFUL_RUN.sub("", text), self._budget), entities.in_text(doubtful, self._budget)

    def hidden_words(self) -> int:
        return len(_WORD.findall(" ".join(self._hidden)[:_MAX_COUNTED_CHARACTERS])) if self._hidden else 0
