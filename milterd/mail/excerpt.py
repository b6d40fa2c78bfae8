"""The bounded part of a text that is used as evidence."""

import re
from itertools import filterfalse

from milterd.mail.budget import Budget
from milterd.mail.disguise import plain_words

HEAD_CHARACTERS = 4000
TAIL_CHARACTERS = 1000
_SLICE = 1000
_MIN_SLICES, _MAX_SLICES = 6, 250  # From each end. The least is read even when the budget is used up.
_FILLER_WORDS = 8  # A slice that brings fewer new words than this is filler.

_ARMOURED = re.compile(r"-----BEGIN PGP (?!SIGNED).*?(?:-----END PGP|\Z)", re.DOTALL)
# Only what is long enough to be encoded goes, with the short last line and the checksum, so no word can hide here.
_ARMOUR = re.compile(r"(?<!\S)(?:[A-Za-z0-9+/]{60,80}+[\s>]++)+(?:[A-Za-z0-9+/]++={0,2}[\s>]++)?(?:=\S{4})?")
_MAX_ARMOURED = 20


def _without_armour(text: str) -> str:
    """Drop the encoded lines of PGP messages, signatures and keys, which are random letters."""
    return _ARMOURED.sub(lambda block: _ARMOUR.sub("", block[0]), text, _MAX_ARMOURED)


def _word_edge(text: str, position: int) -> int:
    return text.find(" ", position, position + 40) + 1 or position if position else 0


def _fill(text: str, starts: range, room: int, seen: set[str], signs: set[str], budget: Budget) -> list[str]:
    """Read slices until they have given `room` characters. Filler gives only its new words."""
    slices: list[str] = []
    for start in starts[:_MAX_SLICES]:
        if room <= 0 or (budget.left < 0 and len(slices) >= _MIN_SLICES):
            break
        words = plain_words(text[_word_edge(text, start) : _word_edge(text, start + _SLICE)], signs, budget)
        budget.left -= len(words) // 8
        fresh = set(filterfalse(seen.__contains__, words))
        seen |= fresh
        if len(fresh) < _FILLER_WORDS:
            words = [word[:40] for word in dict.fromkeys(words) if word in fresh]
        slices.append(" ".join(words)[: 2 * HEAD_CHARACTERS])
        room -= len(slices[-1])
    return slices


def excerpt(text: str, signs: set[str], budget: Budget) -> str:
    """Return the start and the end of a long text, so that nothing put first can use up all the room."""
    if "-----BEGIN PGP" in text:
        text = _without_armour(text)
    text = text.strip()
    if len(text) <= HEAD_CHARACTERS:
        return " ".join(plain_words(text, signs))[: 4 * HEAD_CHARACTERS]
    seen: set[str] = set()
    starts = range(0, len(text), _SLICE)
    head = _fill(text, starts, HEAD_CHARACTERS - _SLICE // 2, seen, signs, budget)
    tail = _fill(text, starts[len(head) :][::-1], TAIL_CHARACTERS, seen, signs, budget)
    return " ".join(filter(None, head + tail[::-1]))
