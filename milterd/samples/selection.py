"""Which samples a build uses, and which leave a full store. Lists are oldest first."""

from collections import Counter, deque
from collections.abc import Sequence

from milterd.samples.reports import Rank
from milterd.samples.tables import Entry
from milterd.samples.taste import without_personal

MAX_PER_REPORTER = 150
MIN_FOR_ALL_USERS = 400
SHARE_FOR_ALL_USERS = 0.25


def _allowed(newest_first: Sequence[Entry], allowance: int) -> list[str]:
    """Users share the allowance in turns, so one who sends many labels does not crowd out one who sends few."""
    taken: Counter[str] = Counter()
    turns: list[tuple[int, int, str]] = []
    for entry in newest_first:
        if taken[entry.reporter] < MAX_PER_REPORTER:
            taken[entry.reporter] += 1
            turns.append((taken[entry.reporter], len(turns), entry.digest))
    return [digest for *_, digest in sorted(turns)[:allowance]]


def over_bounds(entries: Sequence[Entry]) -> set[str]:
    """Return the digests of the users' labels that are too many. Spam and ham are counted apart."""
    from_users = [entry for entry in reversed(entries) if entry.rank != Rank.ADMIN]
    allowance = max(MIN_FOR_ALL_USERS, int((len(entries) - len(from_users)) * SHARE_FOR_ALL_USERS))
    classes = ([entry for entry in from_users if entry.spam == spam] for spam in (False, True))
    return {entry.digest for entry in from_users}.difference(*(_allowed(members, allowance) for members in classes))


def within_bounds(entries: Sequence[Entry]) -> list[Entry]:
    """Return what a build uses: every admin's label and the newest of each user's, less those that are personal."""
    unused = over_bounds(entries)
    return [entry for entry in without_personal(entries) if entry.digest not in unused]


def aged_out(entries: Sequence[Entry], limit: int) -> list[Entry]:
    """Choose what must go for `limit` to hold: first the users' labels that no build uses, then from the larger class.

    There the oldest go first, from whichever are more numerous: corrections, or mail trained in bulk.
    """
    excess = len(entries) - limit
    if excess <= 0:
        return []
    unused = over_bounds(entries)
    used = [entry for entry in entries if entry.digest not in unused]
    leaving = [entry for entry in entries if entry.digest in unused][:excess]
    classes = [
        [deque(entry for entry in used if (entry.spam, entry.bulk) == (spam, bulk)) for bulk in (False, True)]
        for spam in (False, True)
    ]
    while len(leaving) < excess:
        larger = max(classes, key=lambda queues: sum(map(len, queues)))
        leaving.append(max(larger, key=len).popleft())
    return leaving
