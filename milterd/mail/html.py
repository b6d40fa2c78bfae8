"""HTML to the text that a reader sees, in time linear in its size. No tree is built."""

import re
from html import unescape
from typing import NamedTuple

from milterd.mail.css import Sheet
from milterd.mail.hidden import hidden_runs, may_hide
from milterd.mail.tags import Tag, read_tag

MAX_TAGS = 50_000

# Each alternative may end at the end of the input, so a match never fails after a long scan.
_ATTRIBUTES = r"""[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+'|)[^>=]*+)*"""
_UNSHOWN = "|".join(rf"{name}\b[^<]*+(?:<(?!/{name})[^<]*+)*[^>]*+>?" for name in ("style", "script", "title"))
_TAG = re.compile(
    rf"<(/[^>=]*+>|(?=[sStT][tTcCiI])(?i:{_UNSHOWN})"
    rf"|/?[a-zA-Z][^ \t\n\f\r/>]*+(?:>|{_ATTRIBUTES}>?)"
    r"|!--(?:-?>|(?s:.*?)(?:--!?>|\Z))|[!?/][^>]*+>?)"
)
_WORD = re.compile(r"(?<![&#\w])[^\W\d]{2,}")  # Not the entities that pad a preview line.
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*")  # int() refuses thousands of digits.
_IMPLIED = (read_tag("html>"), read_tag("body>"))


class Page(NamedTuple):
    text: str
    hidden_words: int


def _resolve_entities(text: str) -> str:
    if "&" not in text:
        return text
    text = text.replace("&nbsp;", " ")
    return unescape(_LONG_NUMBER.sub(r"&#\1", text) if "&#" in text else text)


def render(html: str) -> Page:
    pieces = _TAG.split(html, MAX_TAGS)  # Text and tags, by turns.
    sources = pieces[1::2]
    distinct = {source: read_tag(source) for source in set(sources)}
    outermost: tuple[Tag, ...] = ()
    if styles := {source for source, tag in distinct.items() if tag.rules}:
        rules = " ".join([distinct[source].rules for source in filter(styles.__contains__, sources)])
        sheet = Sheet(rules, {name for tag in (*_IMPLIED, *distinct.values()) for name in tag.selectors})
        distinct = {source: tag.under(sheet) for source, tag in distinct.items()}
        outermost = tuple(tag.under(sheet) for tag in _IMPLIED)
    tags = list(map(distinct.__getitem__, sources))
    hidden_words = 0
    if may_hide((*outermost, *distinct.values())):
        for position in hidden_runs(outermost, tags):
            hidden_words += len(_WORD.findall(pieces[2 * position + 2]))
            pieces[2 * position + 2] = ""
    pieces[1::2] = [tag.gap for tag in tags]
    return Page(_resolve_entities("".join(pieces)), hidden_words)
