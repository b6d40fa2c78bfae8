"""A message for people to read: its text as a mail program shows it, and its links. All of it is the sender's text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin

from milterd.mail.body import read_body
from milterd.mail.budget import Budget
from milterd.mail.html.page import BREAK, CELL, HALF_LINE, PARAGRAPH, Page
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
_GAP = re.compile(f"[ \t\n\f\r\xa0{CELL}{BREAK}{PARAGRAPH}{HALF_LINE}]+")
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


def _pieces(page: Page) -> list[str]:
    pieces = page.pieces.copy()
    for picture in page.pictures:
        if label := picture.label.strip():
            pieces[picture.position] = f"[{label}]"
    return pieces


def _links_of_page(page: Page) -> Iterator[Link]:
    pieces, base = _pieces(page), page.base
    for link in page.links:
        target = cleaned(link.target)
        if base and not _SCHEME.match(target):
            with suppress(ValueError):
                target = urljoin(cleaned(base[:MAX_TARGET_CHARACTERS]), target)
        if target and not target.startswith("#"):
            text = "" if link.is_form else "".join(pieces[link.start : link.end])
            yield _link(target, text[: 50 * MAX_LINK_TEXT_CHARACTERS])


def _gap(found: re.Match[str]) -> str:
    gap = found[0]
    return "\n\n" if PARAGRAPH in gap else "\n" * (gap.count(HALF_LINE) // 2 + (BREAK in gap)) or " "


def _text_of_page(page: Page) -> str:
    """Past the first MAX_TEXT_CHARACTERS words, which are more than is shown, the gaps are left as they are."""
    return _GAP.sub(_gap, "".join(_pieces(page)), MAX_TEXT_CHARACTERS).strip()


def display(outline: Outline) -> Display:
    """Text that may or may not show is included, since it may be why the message was taken for spam."""
    texts: list[str] = []
    links: dict[Link, None] = {}
    for source in read_body(outline, set(), Budget()).sources:
        if isinstance(source, Page):
            texts.append(_text_of_page(source))
            found = _links_of_page(source)
        else:
            texts.append("\n".join([line.rstrip() for line in source.split("\n")]))
            found = _links_in_text(source)
        links |= {link: None for link, _ in zip(found, range(_MAX_LINKS_READ - len(links)), strict=False)}
    text = _BLANK_LINES.sub("\n\n", "\n\n".join(dict.fromkeys(texts))).strip("\n")
    listed = list(links)[:MAX_LINKS]
    return Display(text[:MAX_TEXT_CHARACTERS], len(text) > MAX_TEXT_CHARACTERS, listed, len(links) - len(listed))
