"""The bounded part of a text that is used as evidence."""

import re
from itertools import filterfalse

from milterd.mail.budget import Budget
from milterd.mail.disguise import plain_text, plain_words

HEAD_CHARACTERS = 4000
TAIL_CHARACTERS = 1000
_SLICE, _LONGEST_WORD = 1000, 200
_MIN_SLICES, _MAX_SLICES = 6, 250  # From each end. The least is read even when the budget is used up.
_FILLER_WORDS = 8  # A slice that brings fewer new words than this is filler.

_ARMOURED = re.compile(r"-----BEGIN PGP (?!SIGNED).*?(?:-----END PGP|\Z)", re.DOTALL)
# Only what is long enough to be encoded goes, with the short last line and the checksum, so no word can hide here.
_ARMOUR = re.compile(r"(?<!\S)(?:[A-Za-z0-9+/]{60,80}+[\s>]++)+(?:[A-Za-z0-9+/]++={0,2}[\s>]++)?(?:=\S{4})?")
_MAX_ARMOURED = 20
_SPACE = re.compile(r"\s")


def _without_armour(text: str) -> str:
    """Drop the encoded lines of PGP messages, signatures and keys, which are random letters."""
    return _ARMOURED.sub(lambda block: _ARMOUR.sub("", block[0]), text, _MAX_ARMOURED)


def _word_edge(text: str, position: int) -> int:
    """A link that was cut in two would name another host."""
    found = position and _SPACE.search(text, position, position + _LONGEST_WORD)
    return found.end() if found else position


class _Slices:
    """Reads a long text slice by slice. A slice that brings few new words is filler, and gives only those."""

    def __init__(self, text: str, signs: set[str], budget: Budget) -> None:
        self._text = text
        self._signs = signs
        self._budget = budget
        self._seen: set[str] = set()
        # Counting new words takes one set. Naming them takes a second, which is kept up only once filler turns up.
        self._seen_earlier: set[str] = set()
        self._not_noted: list[list[str]] = []

    def _slice(self, start: int) -> str:
        text = self._text
        words = plain_words(text[_word_edge(text, start) : _word_edge(text, start + _SLICE)], self._signs, self._budget)
        self._budget.left -= len(words) // 8
        known = len(self._seen)
        self._seen.update(words)
        if len(self._seen) - known >= _FILLER_WORDS:
            self._not_noted.append(words)
            return " ".join(words)[: 2 * HEAD_CHARACTERS]
        self._seen_earlier.update(*self._not_noted)
        fresh = dict.fromkeys(filterfalse(self._seen_earlier.__contains__, words))
        self._not_noted = [list(fresh)]
        return " ".join([word[:40] for word in fresh])

    def read(self, starts: range, room: int) -> list[str]:
        """Read slices until they have given `room` characters."""
        slices: list[str] = []
        for start in starts[:_MAX_SLICES]:
            if room <= 0 or (self._budget.left_for_words() < 0 and len(slices) >= _MIN_SLICES):
                break
            slices.append(self._slice(start))
            room -= len(slices[-1])
        return slices


def excerpt(text: str, signs: set[str], budget: Budget) -> str:
    """Return the start and the end of a long text, so that nothing put first can use up all the room."""
    if "-----BEGIN PGP" in text:
        text = _without_armour(text)
    text = text.strip()
    if len(text) <= HEAD_CHARACTERS:
        return plain_text(text, signs)[: 4 * HEAD_CHARACTERS]
    slices, starts = _Slices(text, signs, budget), range(0, len(text), _SLICE)
    head = slices.read(starts, HEAD_CHARACTERS - _SLICE // 2)
    tail = slices.read(starts[len(head) :][::-1], TAIL_CHARACTERS)
    return " ".join(filter(None, head + tail[::-1]))
