"""A message for people to read: its text as a mail program shows it, and its links. All of it is the sender's text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin

from turbohtml import Text

from milterd.mail.body import read_body
from milterd.mail.budget import Budget
from milterd.mail.html.elements import BLOCKS
from milterd.mail.html.page import DOUBT, Page, text_in
from milterd.mail.links import cleaned
from milterd.mail.parts import Outline

MAX_TEXT_CHARACTERS = 20_000
MAX_LINKS = 100
MAX_TARGET_CHARACTERS = 2000
MAX_LINK_TEXT_CHARACTERS = 200
_MAX_LINKS_READ = 5000

_ADDRESS = re.compile(r"""\b(?:(?:https?|ftp)://|mailto:|(?<![@./-])www\.(?=\w))[^\s<>"]+""", re.IGNORECASE)
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]*:")
_BRACKETS = {")": "(", "]": "[", "}": "{"}
# These stand at each end of a cell, a block, a paragraph and a line break. Python takes them for white space.
_CELL, _BREAK, _PARAGRAPH, _HALF_LINE = "\x1c", "\x1d", "\x1e", "\x1f"
_EDGES = {"td": _CELL, "th": _CELL, "br": _HALF_LINE}
_EDGES |= dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "p", "pre", "blockquote"), _PARAGRAPH)
_PREFORMATTED = "pre, textarea, xmp, listing, plaintext, [style*='space:pre' i], [style*='space: pre' i]"
_GAP = re.compile("[ \t\n\f\r\xa0\x1c-\x1f]+")
_BLANK_LINES = re.compile(r"\n{3,}")


class Link(NamedTuple):
    target: str
    text: str
    """What the reader clicks on, as one line."""
    is_cut: bool
    """The target is longer than this."""


class Display(NamedTuple):
    text: str
    is_cut: bool
    links: list[Link]
    more_links: int
    """How many were left off."""


def _link(target: str, text: str) -> Link:
    text = " ".join(text.split())
    if len(text) > MAX_LINK_TEXT_CHARACTERS:
        text = text[: MAX_LINK_TEXT_CHARACTERS - 1] + "…"
    return Link(target[:MAX_TARGET_CHARACTERS], text, len(target) > MAX_TARGET_CHARACTERS)


def _without_punctuation(address: str) -> str:
    """Drop what ends the sentence around an address, and a bracket that the address did not open."""
    address = address.rstrip(".,;:!?'")
    if (opening := _BRACKETS.get(address[-1])) and address.count(opening) < address.count(address[-1]):
        return address[:-1].rstrip(".,;:!?'")
    return address


def _links_in_text(text: str) -> Iterator[Link]:
    for found in _ADDRESS.finditer(text):
        address = _without_punctuation(found[0])
        yield _link(address, address)


def _links_of_page(page: Page) -> Iterator[Link]:
    for element, written, _ in page.links:
        target = cleaned(written)
        if page.base and not _SCHEME.match(target):
            with suppress(ValueError):
                target = urljoin(cleaned(page.base[:MAX_TARGET_CHARACTERS]), target)
        if target and not target.startswith("#"):
            is_form = not (element.attr("href") or element.attr("xlink:href"))  # Its tag may have been changed.
            text = "" if is_form else text_in(element).replace(DOUBT, "")
            yield _link(target, text[: 50 * MAX_LINK_TEXT_CHARACTERS])


def _gap(found: re.Match[str]) -> str:
    gap = found[0]
    return "\n\n" if _PARAGRAPH in gap else "\n" * (gap.count(_HALF_LINE) // 2 + (_BREAK in gap)) or " "


def _laid_out(page: Page) -> str:
    """Write the line breaks and the labels of pictures into the page, and return its text."""
    document = page.document
    preformatted: set[object] = set(document.select(_PREFORMATTED))
    for node in list(document.descendants) if preformatted else ():
        if node.parent in preformatted:
            preformatted.add(node)
            if isinstance(node, Text):
                node.data = node.data.replace("\n", 2 * _HALF_LINE)
    for element, (_, label, _) in page.pictures.items():
        if label.strip():
            element.insert_after(Text(f"[{label.strip()}]"))
    for block in list(document.iter_elements(BLOCKS)):
        edge = _EDGES.get(block.tag, _BREAK)
        block.insert(0, Text(edge))
        block.append(Text(edge))
    # Past the first MAX_TEXT_CHARACTERS words, which are more than is shown, the gaps are left as they are.
    return _GAP.sub(_gap, _BREAK.join([document.text.replace(DOUBT, ""), *page.apart]), MAX_TEXT_CHARACTERS).strip()


def display(outline: Outline) -> Display:
    """Text that may or may not show is included, since it may be why the message was taken for spam."""
    texts: list[str] = []
    links: dict[Link, None] = {}
    budget = Budget()
    for is_page, source in read_body(outline, set(), Budget()).sources:
        if is_page:
            texts.append(_laid_out(page := Page(source, budget)))
            found = _links_of_page(page)
        else:
            texts.append("\n".join([line.rstrip() for line in source.split("\n")]))
            found = _links_in_text(source)
        links |= {link: None for link, _ in zip(found, range(_MAX_LINKS_READ - len(links)), strict=False)}
    text = _BLANK_LINES.sub("\n\n", "\n\n".join(dict.fromkeys(texts))).strip("\n")
    listed = list(links)[:MAX_LINKS]
    return Display(text[:MAX_TEXT_CHARACTERS], len(text) > MAX_TEXT_CHARACTERS, listed, len(links) - len(listed))
