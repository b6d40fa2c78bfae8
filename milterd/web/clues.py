"""Put the model's evidence into words for someone who does not know how the filter works, and mark it in the text."""

import re
from collections import defaultdict
from collections.abc import Sequence

from milterd.bayes.explain import Evidence
from milterd.mail.disguise import plain_words
from milterd.mail.signs import SIGNS

_MAX_MARKED_WORDS, _MAX_SPAM_WORDS, _MAX_HAM_WORDS, _MAX_SIGNS = 20, 8, 4, 4
_WEAKEST_SHARE = 0.15  # Of the strongest word's contribution.
_WORD = re.compile(r"((?:[A-Za-z0-9$']|[^\x00-\x7f\s])+)")
_WORDS = ("subject", "text")
_DAMAGED = "It is not put together as mail should be"
_FACTS = {
    "link": "It links to {}",
    "file": "It has an attachment named {}",
    "attached": "It has an attachment of the type {}",
    "signed": "It carries a signature in the name of {}",
}
_HEADERS = {
    "from": "The sender's name or address is like those of spam",
    "reply-to": "Its address for replies is like those of spam",
    **dict.fromkeys(("x-priority", "x-msmail-priority", "importance"), "Its priority is marked as spam's often is"),
}
_PROGRAM = "It was made by a mail program like those that send spam"


def _sign(item: Evidence) -> str:
    if item.where == "sign":
        return SIGNS.get(f"sign:{item.text}", _DAMAGED)
    if item.where in _FACTS:
        return _FACTS[item.where].format(item.text)
    return _HEADERS.get(item.where, _PROGRAM)


class Clues:
    """The evidence has its strongest items first."""

    def __init__(self, evidence: Sequence[Evidence]) -> None:
        totals: defaultdict[str, float] = defaultdict(float)
        for where, word, contribution in evidence:
            if where in _WORDS and not word.startswith("("):
                totals[word] += contribution
        strongest = sorted(totals, key=lambda word: -abs(totals[word]))[:_MAX_MARKED_WORDS]
        floor = _WEAKEST_SHARE * abs(totals[strongest[0]]) if strongest else 0
        self._words = {word: totals[word] for word in strongest if abs(totals[word]) >= floor}
        self.spam_words = [word for word, weight in self._words.items() if weight > 0][:_MAX_SPAM_WORDS]
        self.ham_words = [word for word, weight in self._words.items() if weight < 0][:_MAX_HAM_WORDS]
        others = (item for item in evidence if item.where not in _WORDS and item.contribution > floor)
        self.signs = list(dict.fromkeys(map(_sign, others)))[:_MAX_SIGNS]
        """Whole sentences, for whatever else speaks for spam."""

    def _word(self, written: str) -> list[tuple[str, float]]:
        plain = " ".join(plain_words(written, set())).lower().split()
        if len(plain) == 1:
            return [(written, self._words.get(plain[0], 0.0))]
        # Scripts without spaces, and words that touch a symbol.
        deciding = "|".join(map(re.escape, self._words.keys() & plain))
        parts = re.split(f"({deciding})", written, flags=re.IGNORECASE) if deciding else [written]
        return [(part, self._words.get(part.lower(), 0.0)) for part in parts]

    def pieces(self, line: str) -> list[tuple[str, float]]:
        """Split a line into pieces that join to it again, each with its weight, however a word is disguised."""
        found: list[tuple[str, float]] = []
        for position, part in enumerate(_WORD.split(line)):
            found += self._word(part) if position % 2 else [(part, 0.0)]
        return found
