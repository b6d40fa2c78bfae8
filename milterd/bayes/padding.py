"""Find the stretch of a text that favours spam most, so that good text put before or after it does not hide it."""

from typing import NamedTuple

import numpy as np

from milterd.bayes.tokens import Tokens, hash_message
from milterd.bayes.weighted import Floats, Weighted
from milterd.mail.message import Message

_FEWEST_WORDS = 30
# A stretch's own divisors are not known until it is chosen, so the search uses those of a usual message.
_USUAL_SHARES = np.array([1 / 35, 1 / 100, 0, 0], np.float32)


class Stretch(NamedTuple):
    text: str
    cuts: int
    """How many ends of the text it leaves out."""


def _values(classifier: Weighted, slots: Tokens) -> Floats:
    """Take the lower of each token's two values, as padding may be the site's own good text or any ordinary text."""
    values: Floats = classifier.ratios.rows(slots).dot(_USUAL_SHARES)
    if classifier.resemblance:
        np.minimum(values, classifier.resemblance.rows(slots).dot(_USUAL_SHARES), out=values)
    return values


def worst_stretch(classifier: Weighted, text: str, cut_cost: float) -> Stretch:
    """Go by words and word pairs alone. An end is left out only if its evidence against spam exceeds `cut_cost`."""
    hashed = hash_message(Message("", "", text, [], False), classifier.bits)
    words = len(hashed.edges) // 2
    if words <= _FEWEST_WORDS:
        return Stretch(text, 0)
    values = _values(classifier, hashed.slots[: 2 * words - 1])
    values[1:words] += values[words:]  # Each pair goes with its second word.
    totals = np.zeros(words + 1, np.float32)
    np.add.accumulate(values[:words], out=totals[1:])
    # Only the stretch that starts at the first word, or ends at the last, is spared the cost of a cut.
    totals[0] -= cut_cost
    totals[-1] += cut_cost
    lowest_before = np.minimum.accumulate(totals[:-_FEWEST_WORDS])
    end = int((totals[_FEWEST_WORDS:] - lowest_before).argmax()) + _FEWEST_WORDS
    start = int(totals[: end - _FEWEST_WORDS + 1].argmin())
    *earlier, encoded = hashed.sections
    offset = sum(len(section) + 1 for section in earlier)
    first = hashed.edges[2 * start] - offset if start else 0
    last = hashed.edges[2 * end] - offset if end < words else len(encoded)
    cuts = (start > 0) + (end < words)
    return Stretch(encoded[first:last].decode(errors="ignore").strip(), cuts)


def facts_for_spam(classifier: Weighted, facts: list[str]) -> list[str]:
    """Keep the facts that favour spam."""
    slots = hash_message(Message("", "", "", facts, False), classifier.bits).slots  # The last fact comes first.
    values = _values(classifier, slots).tolist()
    return [fact for fact, value in zip(reversed(facts), values, strict=False) if value > 0]
