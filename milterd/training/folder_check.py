"""Find the ham folders that are really junk folders, under names that no list has.

Each folder is judged by a model that has seen none of its mail. Several users may have such a folder, and a model that
took the others for ham would clear this one. So a first model, which knows only the surest ham, picks the suspects, and
the models that decide are fitted without them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from milterd.bayes.build import TrainingSet
from milterd.bayes.fitting import Example
from milterd.mail.message import Message
from milterd.models.building import by_class
from milterd.samples import samples
from milterd.storage.site import Site
from milterd.training.intake import Intake, PlanLine, Waiting

T = TypeVar("T")

MIN_JUDGED = 5
_MAX_JUDGED = 30
_MIN_FITTED, _MAX_FITTED = 20, 1500  # These count the samples of one class.
_GROUPS = 3
_SPAM_LIKE_POINTS = 3.0


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Take up to `most` items, evenly from the first to the last."""
    return items if len(items) <= most else [items[at * len(items) // most] for at in range(most)]


def _stored(site: Site, being_read: set[str]) -> list[tuple[bool, Message]]:
    """Return some trusted samples of each class, less those that this run reads again."""
    with site.database.reading() as connection:
        trusted = [entry for entry in samples.entries(connection) if entry.is_trusted]
        others = [entry for entry in trusted if entry.identity not in being_read]
        chosen = [entry for members in by_class(others) for entry in spread(members, _MAX_FITTED)]
        return list(zip([entry.spam for entry in chosen], samples.messages(connection, chosen), strict=True))


class _Judge:
    def __init__(self, site: Site | None, intake: Intake, by_folder: dict[PlanLine, list[Waiting]]) -> None:
        self._intake, self._by_folder = intake, by_folder
        spam = [waiting for waiting in intake.waiting if waiting.folder.use == "spam"]
        ham = [waiting for waiting in intake.waiting if waiting.folder.use == "ham"]
        sure = [waiting for waiting in ham if waiting.folder.is_named or waiting.folder.is_inbox]
        other = [waiting for waiting in ham if not (waiting.folder.is_named or waiting.folder.is_inbox)]
        fitted = [waiting for members in (spam, sure, other) for waiting in spread(members, _MAX_FITTED)]
        stored = _stored(site, {sample.identity for sample in intake.read(ham)}) if site else []
        self._folders = [None] * len(stored) + [waiting.folder for waiting in fitted]
        labels = [Example(spam) for spam, _ in stored] + [Example(each.folder.use == "spam") for each in fitted]
        self._training = TrainingSet(labels, [message for _, message in stored] + self._messages(fitted))

    def _messages(self, chosen: Sequence[Waiting]) -> list[Message]:
        return [msgspec.msgpack.decode(sample.reading, type=Message) for sample in self._intake.read(chosen)]

    def spam_shares(self, judged: Sequence[PlanLine], without: set[PlanLine]) -> dict[PlanLine, float]:
        """Return each folder's share of spam-like mail, or nothing if too few samples remain to judge by."""
        chosen = [at for at, folder in enumerate(self._folders) if folder not in without]
        spam = sum(self._training.labels[at].spam for at in chosen)
        if not judged or min(spam, len(chosen) - spam) < _MIN_FITTED:
            return {}
        model = self._training.build(chosen).model
        shares = {}
        for folder in judged:
            messages = self._messages(spread(self._by_folder[folder], _MAX_JUDGED))
            shares[folder] = sum(model.judge(each).score >= _SPAM_LIKE_POINTS for each in messages) / len(messages)
        return shares


def leave_out_spam_folders(site: Site | None, intake: Intake) -> None:
    """Leave out each ham folder that was not named outright, and that the rest of the samples find mostly spam."""
    by_folder: defaultdict[PlanLine, list[Waiting]] = defaultdict(list)
    for waiting in intake.waiting:
        if waiting.folder.use == "ham" and not waiting.folder.is_named:
            by_folder[waiting.folder].append(waiting)
    doubted = [folder for folder, members in by_folder.items() if len(members) >= MIN_JUDGED]
    if not doubted:
        return
    judge = _Judge(site, intake, by_folder)
    unsure = [folder for folder in doubted if not folder.is_inbox]
    first = judge.spam_shares(unsure, without={folder for folder in by_folder if not folder.is_inbox})
    suspects = {folder for folder, share in first.items() if share > 0.5}
    for number in range(_GROUPS):
        group = doubted[number::_GROUPS]
        shares = judge.spam_shares(group, without=suspects.union(group))
        for folder in group:
            share = shares.get(folder, first.get(folder))
            folder.is_checked = share is not None
            if share is not None and share > 0.5:
                folder.leave_out(f"{share:.0%} of it looks like spam")
