"""Share a number of samples fairly among users and their folders. There is no I/O here."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import NamedTuple


class Offer(NamedTuple):
    """The messages that one folder could give."""

    user: str
    spam: bool
    recent: int
    older: int


def _in_turns(givers: Iterable[Iterator[int]]) -> Iterator[int]:
    """Take one item from each in turn, until all have run out."""
    queue = deque(givers)
    while queue:
        giver = queue.popleft()
        if (item := next(giver, None)) is not None:
            yield item
            queue.append(giver)


def _of_class(offers: Sequence[Offer], spam: bool) -> Iterator[int]:
    """Yield the position of an offer once for each of its messages, in the order in which they are to be taken."""
    for is_recent in (True, False):
        folders_by_user = defaultdict(list)
        for at, offer in enumerate(offers):
            if offer.spam == spam:
                folders_by_user[offer.user].append(repeat(at, offer.recent if is_recent else offer.older))
        yield from _in_turns(map(_in_turns, folders_by_user.values()))


def fair_numbers(total: int, offers: Sequence[Offer]) -> list[int]:
    """Return how many of its newest messages each folder gives.

    The classes take turns, and within a class the users, and then a user's folders. Older mail waits for all recent.
    """
    given = Counter(islice(_in_turns(_of_class(offers, spam) for spam in (True, False)), total))
    return [given[at] for at in range(len(offers))]
