"""Find the stretch of a text that favours spam most, so that good text put before or after it does not hide it."""

from typing import NamedTuple

import numpy as np

from milterd.bayes.tokens import hash_message
from milterd.bayes.weighted import Weighted
from milterd.mail.message import Message

CUT_COST = 5.0
"""The log-odds that it costs to leave out one end of a text. Good mail, too, has stretches that favour spam."""
_FEWEST_WORDS = 30
# A stretch's own divisors are not known until it is chosen, so the search uses those of a usual message.
_USUAL_SHARES = np.array([1 / 35, 1 / 100, 0, 0], np.float32)


class Stretch(NamedTuple):
    text: str
    cuts: int
    """How many ends of the text it leaves out."""


def worst_stretch(classifier: Weighted, text: str) -> Stretch:
    """Go by words and word pairs alone. An end is left out only if its evidence against spam exceeds CUT_COST."""
    hashed = hash_message(Message("", "", text, [], False), classifier.bits)
    words = len(hashed.edges) // 2
    if words <= _FEWEST_WORDS:
        return Stretch(text, 0)
    values = classifier.ratios.rows(hashed.slots[: 2 * words - 1]).dot(_USUAL_SHARES)
    values[1:words] += values[words:]  # Each pair goes with its second word.
    totals = np.zeros(words + 1, np.float32)
    np.add.accumulate(values[:words], out=totals[1:])
    # Only the stretch that starts at the first word, or ends at the last, is spared the cost of a cut.
    totals[0] -= CUT_COST
    totals[-1] += CUT_COST
    lowest_before = np.minimum.accumulate(totals[:-_FEWEST_WORDS])
    end = int((totals[_FEWEST_WORDS:] - lowest_before).argmax()) + _FEWEST_WORDS
    start = int(totals[: end - _FEWEST_WORDS + 1].argmin())
    *earlier, encoded = hashed.sections
    offset = sum(len(section) + 1 for section in earlier)
    first = hashed.edges[2 * start] - offset if start else 0
    last = hashed.edges[2 * end] - offset if end < words else len(encoded)
    return Stretch(encoded[first:last].decode(errors="ignore").strip(), (start > 0) + (end < words))


def facts_for_spam(classifier: Weighted, facts: list[str]) -> list[str]:
    """Keep the facts that favour spam."""
    slots = hash_message(Message("", "", "", facts, False), classifier.bits).slots  # The last fact comes first.
    values = classifier.ratios.rows(slots).dot(_USUAL_SHARES).tolist()
    return [fact for fact, value in zip(reversed(facts), values, strict=False) if value > 0]
