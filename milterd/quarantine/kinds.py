"""Sum up a selection for the person who must agree to it, so that an odd message among many alike is seen first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from milterd.mail.addresses import domain_of
from milterd.quarantine.index import Entry

# Differences smaller than these are no sign of anything, however alike the other messages are.
_SIZE_TOLERANCE = 0.02
_SCORE_TOLERANCE = 0.5


class Kind(NamedTuple):
    author: str
    subject: str
    ids: list[str]


def _rarity(values: Sequence[str]) -> list[float]:
    counts = Counter(values)
    return [math.log(len(values) / counts[value]) for value in values]


def _distance(values: Sequence[float], tolerance: float) -> list[float]:
    """Measure from the median, in units of the usual distance from it."""
    middle = median(values)
    usual = median(abs(value - middle) for value in values) + tolerance
    return [math.log1p(abs(value - middle) / usual) for value in values]


def kinds(entries: Iterable[Entry]) -> list[Kind]:
    """Group by author and subject, the least typical first: by who wrote it, about what, how long and how certain."""
    entries = list(entries)
    if not entries:
        return []
    summaries = [entry.summary for entry in entries]
    measures = (
        _rarity([summary.subject.casefold() for summary in summaries]),
        _rarity([summary.author.casefold() for summary in summaries]),
        _rarity([domain_of(summary.author_address) for summary in summaries]),
        _rarity([domain_of(summary.sender) for summary in summaries]),
        _distance([math.log(entry.size) for entry in entries], _SIZE_TOLERANCE),
        _distance([entry.score for entry in entries], _SCORE_TOLERANCE),
    )
    oddness = dict(zip((entry.id for entry in entries), map(sum, zip(*measures, strict=True)), strict=True))
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (-oddness[entry.id], entry.score)):
        groups[entry.summary.author or entry.summary.sender, entry.summary.subject].append(entry.id)
    return [Kind(author, subject, ids) for (author, subject), ids in groups.items()]
