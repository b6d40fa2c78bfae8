"""The labels on one sample: what a report does to them, and which of them is in force. There is no I/O here.

No label is lost when another outranks it, so taking a label back restores exactly what held before it.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Literal, NamedTuple

from milterd.mail.addresses import mailbox_of
from milterd.samples.reports import MAIL_SERVER, Rank, Report

Outcome = Literal["learned", "moved", "unchanged", "outranked", "forgotten", "unknown", "forgery"]

_MOMENT = 0.001
_precedence = attrgetter("rank", "time", "reporter")


class Label(NamedTuple):
    """A row of the table `labels`."""

    identity: str
    rank: int
    reporter: str
    spam: bool
    time: float
    bulk: bool
    """The label came with a whole folder. Other labels were given singly."""
    origin: str
    """The act that gave the label, if that act can be taken back: a run of `train`, or a reviewer's Confirm."""
    owner: str
    """The user whose mailbox held the message, or else the recipient that its headers name."""
    personal: bool
    """The label is one user's own affair, so the model learns it only once a second user agrees."""

    @classmethod
    def of(cls, report: Report, bulk: bool, now: float) -> "Label":
        sample, name, rank = report.sample, report.reporter.name, Rank.FOLDER if bulk else report.reporter.rank
        origin, time = report.origin or ("train" if bulk else ""), min(report.time, now)
        return cls(
            sample.identity, int(rank), name, bool(report.spam), time, bulk, origin, sample.owner, report.personal
        )

    @property
    def user(self) -> str:
        return user_behind(self.rank, self.reporter, self.owner)


def user_behind(rank: int, reporter: str, owner: str) -> str:
    """Name the user whose judgement a label is. The name is empty for the admin's labels and the spam trap's."""
    if rank == Rank.USER:
        return reporter
    return owner if (rank, reporter) == (MAIL_SERVER.rank, MAIL_SERVER.name) else ""


def same_user(first: str, second: str) -> bool:
    """Compare two names, each of which may be an address or a login name without a domain."""
    if "@" in first and "@" in second:
        return mailbox_of(first) == mailbox_of(second)
    return first.partition("@")[0] == second.partition("@")[0]


def are_several(users: Iterable[str]) -> bool:
    return any(not same_user(*pair) for pair in combinations(set(users), 2))


def in_force(labels: Sequence[Label]) -> Label:
    """Return the latest label of the highest rank. It counts as a bulk label if it only repeats what a folder said."""
    winner = max(labels, key=_precedence)
    from_folder = max((label for label in labels if label.bulk), key=_precedence, default=None)
    if from_folder and from_folder.spam == winner.spam:
        winner = winner._replace(bulk=True) if winner.rank == Rank.ADMIN else from_folder
    last_words = {label.user: label.spam for label in sorted(labels, key=_precedence)}
    if not winner.user or are_several(user for user, spam in last_words.items() if user and spam == winner.spam):
        return winner._replace(personal=False)
    # What one user alone says takes nothing from the model that others have taught it.
    others = [
        label
        for label in labels
        if label.spam != winner.spam
        and not label.personal
        and not same_user(winner.user, label.owner if label.bulk else label.reporter)
        and (winner.personal or (winner.spam and label.reporter == MAIL_SERVER.name))
    ]
    return in_force(others) if others else winner


def _same_voice(first: Label, second: Label) -> bool:
    """All admins count as one reporter."""
    return first.rank == second.rank and (first.rank == Rank.ADMIN or first.reporter == second.reporter)


def _with_bulk_label(labels: list[Label], new: Label) -> list[Label]:
    before = in_force(labels)
    if new.user:  # A mailbox that repeats a user's report must not lift that report over the users' bounds.
        is_known = before.rank == Rank.USER or any((old.user, old.spam) == (new.user, new.spam) for old in labels)
    else:
        is_known = before.bulk and before.reporter != MAIL_SERVER.name
    if is_known and before.spam == new.spam:
        return labels
    return [*(old for old in labels if (old.origin, old.owner) != (new.origin, new.owner)), new]


def with_report(labels: list[Label], report: Report, bulk: bool, now: float) -> tuple[list[Label], Outcome]:
    """Return the labels that a sample has after a report, and what the report did."""
    new = Label.of(report, bulk, now)
    if report.spam and report.sample.is_forgery:  # All that it does is to take back the reporter's own rescue.
        return [old for old in labels if old.spam or (old.rank, old.reporter) != (new.rank, new.reporter)], "forgery"
    if not labels:
        return ([], "unknown") if report.spam is None else ([new], "learned")
    # A label that was given while a clock ran fast is dated to just before the report, so that it can be corrected.
    labels = [old._replace(time=new.time - _MOMENT) if old.time > now else old for old in labels]
    own = [old for old in labels if _same_voice(old, new)]
    if bulk and report.spam is not None:
        after = _with_bulk_label(labels, new)
    elif any(old.time > new.time for old in own):  # It waited on a host that was cut off, and is outdated.
        after = labels
    elif report.spam is None:  # An admin's forgetting removes everybody's labels.
        after = [old for old in labels if not (new.rank == Rank.ADMIN or old in own or old.user == new.reporter)]
    else:
        after = [*(old for old in labels if not (old in own and new.origin in ("", old.origin))), new]
    if report.spam is None:
        return after, "forgotten" if after != labels else "outranked"
    if in_force(after).spam != report.spam:
        return after, "outranked"
    return after, "unchanged" if in_force(labels).spam == report.spam else "moved"
