"""Share a number of samples fairly among users and their folders. There is no I/O here."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple


class Offer(NamedTuple):
    """The messages that one folder could give."""

    user: str
    spam: bool
    recent: int
    older: int


def in_equal_shares(total: int, wanted: Sequence[int]) -> list[int]:
    """Give each an equal share of `total`. What one does not want is shared among the others."""
    given = [0] * len(wanted)
    for place, at in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        given[at] = min(wanted[at], total // (len(wanted) - place))
        total -= given[at]
    return given


def _by_user_and_folder(total: int, users: Sequence[str], wanted: Sequence[int]) -> list[int]:
    folders: defaultdict[str, list[int]] = defaultdict(list)
    for at, user in enumerate(users):
        folders[user].append(at)
    given = [0] * len(wanted)
    totals = in_equal_shares(total, [sum(wanted[at] for at in own) for own in folders.values()])
    for own, share in zip(folders.values(), totals, strict=True):
        for at, number in zip(own, in_equal_shares(share, [wanted[at] for at in own]), strict=True):
            given[at] = number
    return given


def fair_numbers(total: int, offers: Sequence[Offer]) -> list[int]:
    """Return how many of its newest messages each folder gives.

    The classes get equal shares, and within a class the users, and within a user's share the folders. Older mail
    fills only the room that recent mail leaves.
    """
    users, given = [offer.user for offer in offers], [0] * len(offers)
    classes = [sum(offer.recent + offer.older for offer in offers if offer.spam == spam) for spam in (False, True)]
    for spam, room in zip((False, True), in_equal_shares(total, classes), strict=True):
        for available in ([offer.recent for offer in offers], [offer.older for offer in offers]):
            wanted = [number if offer.spam == spam else 0 for number, offer in zip(available, offers, strict=True)]
            more = _by_user_and_folder(room, users, wanted)
            given = [first + second for first, second in zip(given, more, strict=True)]
            room -= sum(more)
    return given
