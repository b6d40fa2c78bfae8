"""Which samples a build uses, and which leave a full store. Lists are oldest first."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from milterd.samples.labels import are_several, same_user
from milterd.samples.tables import Entry

MIN_FOR_ALL_USERS = 400
SHARE_FOR_ALL_USERS = 0.25
SHARE_THAT_MAY_WAIT = 0.1


def _sender(entry: Entry) -> str:
    """Mail without a sender stands for itself alone."""
    return entry.sender or entry.identity


def _sources(entry: Entry) -> list[str]:
    """To junk a post is to speak of its list as much as of its author, while a rescue vouches for the author alone."""
    return [_sender(entry), entry.list_id] if entry.spam and entry.list_id else [_sender(entry)]


def personal(entries: Sequence[Entry]) -> set[str]:
    """Return the samples whose labels wait for a second user to say the same of their sender.

    A move is marked as personal when it is made. What is trained from a user's folders is judged here, as a move would
    be: spam waits if somebody else keeps the sender's mail, and after a rescue the sender's mail follows that rescue.
    """
    voices: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)
    keepers: defaultdict[str, set[str]] = defaultdict(set)
    rescues: dict[str, Entry] = {}
    for entry in entries:
        if entry.spam or not entry.bulk:
            for name in _sources(entry):
                voices[name, entry.spam].add(entry.user)
        if not entry.spam and entry.personal:
            rescues.setdefault(_sender(entry), entry)
        elif not entry.spam:
            for name in filter(None, (_sender(entry), entry.list_id)):
                keepers[name].add(entry.owner)

    def waits(entry: Entry) -> bool:
        if not entry.user or any(are_several(voices[name, entry.spam]) for name in _sources(entry)):
            return False
        if not entry.bulk:
            return entry.personal
        if (rescue := rescues.get(_sender(entry))) and same_user(rescue.reporter, entry.user):
            return entry.spam or entry.position > rescue.position
        return entry.spam and not all(same_user(entry.user, one) for name in _sources(entry) for one in keepers[name])

    return {entry.identity for entry in entries if waits(entry)}


def within_bounds(entries: Sequence[Entry]) -> list[Entry]:
    """Return what a build uses: all but the labels that wait, and those that exceed what users may teach of a class.

    Users take turns, with their newest first.
    """
    unused, taken = personal(entries), Counter[tuple[str, bool]]()
    turns: dict[bool, list[tuple[int, int, str]]] = {False: [], True: []}
    for age, entry in enumerate(reversed(entries)):
        if not entry.is_trusted and entry.identity not in unused:
            taken[entry.reporter, entry.spam] += 1
            turns[entry.spam].append((taken[entry.reporter, entry.spam], age, entry.identity))
    allowance = max(MIN_FOR_ALL_USERS, int(sum(entry.is_trusted for entry in entries) * SHARE_FOR_ALL_USERS))
    unused.update(identity for members in turns.values() for *_, identity in sorted(members)[allowance:])
    return [entry for entry in entries if entry.identity not in unused]


def aged_out(entries: Sequence[Entry], limit: int) -> list[Entry]:
    """Choose what must go for `limit` to hold: first the users' labels that no build uses, then from the larger class.

    There the oldest go first, from whichever are more numerous: corrections, or mail trained in bulk. The newest
    labels that wait are spared, or in a full store each would be gone before a second user could agree.
    """
    excess = len(entries) - limit
    if excess <= 0:
        return []
    used, waiting = within_bounds(entries), personal(entries)
    moves_last = sorted((entry for entry in entries if entry.identity in waiting), key=lambda entry: not entry.bulk)
    staying = {*used, *moves_last[::-1][: int(limit * SHARE_THAT_MAY_WAIT)]}
    leaving = [entry for entry in entries if entry not in staying][:excess]
    classes = [
        [deque(entry for entry in used if (entry.spam, entry.bulk) == (spam, bulk)) for bulk in (False, True)]
        for spam in (False, True)
    ]
    while len(leaving) < excess:
        larger = max(classes, key=lambda queues: sum(map(len, queues)))
        leaving.append(max(larger, key=len).popleft())
    return leaving
