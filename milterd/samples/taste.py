"""Keep one user's taste out of the model that all users share.

A user who junks a newsletter that others read has said nothing about spam. The rule that the move makes for that user
serves them. The label is kept, and it starts to count when enough other users agree with it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from milterd.decisions import history
from milterd.mail.addresses import mailbox_of
from milterd.mail.headers import first_values
from milterd.samples.labels import user_behind
from milterd.samples.reports import Rank, Report, stored_outline
from milterd.samples.tables import Entry
from milterd.storage.site import Site

_DECISIONS_SEARCHED = 200
_DAY = 86400
# A spammer can write these too, but gains only that the label waits for a second user's.
_REGULAR_HEADERS = frozenset(("list-id", "list-unsubscribe", "dkim-signature"))


def same_user(first: str, second: str) -> bool:
    """Compare two names, each of which may be an address or a login name without a domain."""
    if "@" in first and "@" in second:
        return first == second
    return first.partition("@")[0] == second.partition("@")[0]


def _is_among(name: str, names: Iterable[str]) -> bool:
    return any(same_user(name, other) for other in names if other)


def others_receive_it(site: Site, report: Report) -> bool:
    """Tell from the log of decisions whether another user gets the mail of a sender whom this report calls spam.

    A spam goes to many users too, but at one moment. So the sender must be a regular one: a mailing list, one
    that signs its mail, one that has written twice to some user, or one whose mail has lain for a day.
    """
    author, reporter = report.sample.sender.partition(" ")[0], report.reporter.name
    if not author:
        return False
    passed = {
        (mailbox_of(recipient), record.message_id or record.reference): record.time
        for record in history.trace(site, author, _DECISIONS_SEARCHED)
        if record.author.lower() == author
        for recipient, outcome in record.outcome_by_recipient().items()
        if outcome.action == "pass"
    }
    if not passed:
        return False
    readers = {name for name, _ in passed}
    fields = first_values(stored_outline(report.sample.outline).headers)
    looks_regular = not _REGULAR_HEADERS.isdisjoint(fields)
    if not (looks_regular or len(passed) > len(readers) or min(passed.values()) < report.time - _DAY):
        return False
    others = [name for name in readers if not _is_among(name, (reporter, report.sample.owner))]
    # A login name that is like no address may belong to any one of the readers.
    reporter_is_known = "@" in reporter or len(others) < len(readers)
    return len(others) > (0 if reporter_is_known else 1)


def _user(entry: Entry) -> str:
    return user_behind(entry.rank, entry.reporter, entry.owner)


def _personal_among(entries: Sequence[Entry]) -> Iterable[Entry]:
    """Yield those of one sender's samples that the model should not learn."""
    junked = [entry for entry in entries if entry.spam and _user(entry)]
    rescued = [entry for entry in entries if not entry.spam and entry.rank == Rank.USER]
    junkers, rescuers = set(map(_user, junked)), set(map(_user, rescued))
    junkers_names = junkers | {entry.owner for entry in junked}
    holders = {_user(entry) or entry.owner for entry in entries if not entry.spam} - {""}
    keepers = [name for name in holders if not _is_among(name, junkers_names)]
    others_get_it = any(entry.personal for entry in junked)
    rescuers_names = rescuers | {entry.owner for entry in rescued}
    allowed_since = min((entry.position for entry in rescued if entry.personal), default=math.inf)
    for entry in entries:
        if not entry.spam:
            # What the rescuer's own rule has let into the inbox since says no more than the rescue did.
            is_let_in = entry.bulk and entry.position > allowed_since and _is_among(entry.owner, rescuers_names)
            is_personal = (entry.personal or is_let_in) and len(rescuers) < 2
        elif entry.bulk and entry.owner and _is_among(entry.owner, rescuers_names):
            is_personal = True  # The owner has rescued this sender's mail, so the rest of it in Junk is our mistake.
        else:
            is_personal = bool(_user(entry)) and len(junkers) <= max(len(keepers), int(others_get_it))
        if is_personal:
            yield entry


def without_personal(entries: Sequence[Entry]) -> list[Entry]:
    """Leave out the labels that hold only for the user who gave them."""
    of_spam, of_ham = ({entry.sender for entry in entries if entry.spam == spam} for spam in (True, False))
    disputed = (of_spam & of_ham) | {entry.sender for entry in entries if entry.personal}
    by_sender: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.sender in disputed:
            by_sender[entry.sender or entry.digest].append(entry)
    personal = {entry.digest for members in by_sender.values() for entry in _personal_among(members)}
    return [entry for entry in entries if entry.digest not in personal]
