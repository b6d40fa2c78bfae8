"""Which samples a build uses, and which leave a full store. Lists are oldest first."""

from collections import Counter, deque
from collections.abc import Sequence

from milterd.learning.reports import Rank
from milterd.learning.samples import Entry

MAX_PER_REPORTER = 150
MIN_FOR_ALL_USERS = 400
SHARE_FOR_ALL_USERS = 0.25


def within_bounds(entries: Sequence[Entry]) -> list[Entry]:
    """Keep every admin's label, and the newest of each user's.

    Users share their allowance in turns, so one who sends many labels does not crowd out one who sends few.
    """
    trusted = sum(entry.rank == Rank.ADMIN for entry in entries)
    taken: Counter[str] = Counter()
    turns: list[tuple[int, int, str]] = []
    for entry in reversed(entries):
        if entry.rank != Rank.ADMIN and taken[entry.reporter] < MAX_PER_REPORTER:
            taken[entry.reporter] += 1
            turns.append((taken[entry.reporter], len(turns), entry.digest))
    allowance = max(MIN_FOR_ALL_USERS, int(trusted * SHARE_FOR_ALL_USERS))
    allowed = {digest for *_, digest in sorted(turns)[:allowance]}
    return [entry for entry in entries if entry.rank == Rank.ADMIN or entry.digest in allowed]


def aged_out(entries: Sequence[Entry], limit: int) -> list[Entry]:
    """Choose what must go for `limit` to hold: first the users' labels that no build uses, then from the larger class.

    There the oldest go first, from whichever are more numerous: corrections, or mail trained in bulk.
    """
    excess = len(entries) - limit
    if excess <= 0:
        return []
    used = within_bounds(entries)
    digests = {entry.digest for entry in used}
    leaving = [entry for entry in entries if entry.digest not in digests][:excess]
    classes = [
        [deque(entry for entry in used if (entry.spam, entry.bulk) == (spam, bulk)) for bulk in (False, True)]
        for spam in (False, True)
    ]
    while len(leaving) < excess:
        larger = max(classes, key=lambda queues: sum(map(len, queues)))
        leaving.append(max(larger, key=len).popleft())
    return leaving
