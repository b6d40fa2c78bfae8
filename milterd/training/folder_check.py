"""Find the ham folders that are really junk folders, under names that no list has.

Each folder is judged by a model that has seen none of its mail. Several users may have such a folder, and a model that
took the others for ham would clear this one. So a first model, which knows only the surest ham, picks the suspects, and
the models that decide are fitted without them.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import TypeVar

from milterd.bayes.build import TrainingSet
from milterd.bayes.fitting import Example
from milterd.mail.message import Message
from milterd.models.building import by_class
from milterd.samples import samples
from milterd.storage.site import Site
from milterd.training.intake import Intake, PlanLine

T = TypeVar("T")

MIN_JUDGED = 5
_MAX_JUDGED = 30
_MIN_FITTED, _MAX_FITTED = 20, 1500  # These count the samples of one class.
_GROUPS = 3
_SPAM_LIKE_POINTS = 3.0


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Take up to `most` items, evenly from the first to the last."""
    return items if len(items) <= most else [items[at * len(items) // most] for at in range(most)]


def _known_mail(site: Site | None, intake: Intake) -> list[tuple[PlanLine | None, bool, Message]]:
    """Choose the samples to judge by: each one's folder if it is of this run, whether it is spam, and its message."""
    spam, ham = ([each for each in intake.waiting if each.folder.use == use] for use in ("spam", "ham"))
    sure, unsure = ([each for each in ham if each.folder.is_unsure == is_unsure] for is_unsure in (False, True))
    known: list[tuple[PlanLine | None, bool, Message]] = []
    if site:
        being_read = {sample.identity for sample in intake.read(ham)}
        with site.database.reading() as connection:
            trusted = [entry for entry in samples.entries(connection) if entry.is_trusted]
            others = [entry for entry in trusted if entry.identity not in being_read]
            for is_spam, members in zip((True, False), by_class(others), strict=True):
                known += [(None, is_spam, each) for each in samples.messages(connection, spread(members, _MAX_FITTED))]
    fitted = [each for members in (spam, sure, unsure) for each in spread(members, _MAX_FITTED)]
    for (folder, *_), sample in zip(fitted, intake.read(fitted), strict=True):
        known.append((folder, folder.use == "spam", sample.message))
    return known


def leave_out_spam_folders(site: Site | None, intake: Intake) -> None:
    """Leave out each ham folder that was not named outright, and that the rest of the samples find mostly spam."""
    unnamed = [folder for folder in intake.folders if folder.use == "ham" and not folder.is_named]
    if not (doubted := [folder for folder in unnamed if len(folder.taken) >= MIN_JUDGED]):
        return
    folders, is_spam, messages = zip(*_known_mail(site, intake), strict=True)
    training = TrainingSet(list(map(Example, is_spam)), messages)
    del messages  # Only their tokens are needed from here on.

    def spam_shares(judged: Sequence[PlanLine], without: set[PlanLine]) -> dict[PlanLine, float]:
        """Return each folder's share of spam-like mail, or nothing if too few samples remain to judge by."""
        chosen = [at for at, folder in enumerate(folders) if folder not in without]
        spam = sum(is_spam[at] for at in chosen)
        if not judged or min(spam, len(chosen) - spam) < _MIN_FITTED:
            return {}
        model, shares = training.build(chosen).model, {}
        for folder in judged:
            tried = intake.read(spread(folder.taken, _MAX_JUDGED))
            shares[folder] = fmean(model.judge(sample.message).score >= _SPAM_LIKE_POINTS for sample in tried)
        return shares

    unsure = {folder for folder in unnamed if folder.is_unsure}
    shares = spam_shares([folder for folder in doubted if folder.is_unsure], without=unsure)
    suspects = {folder for folder, share in shares.items() if share > 0.5}
    for group in (doubted[number::_GROUPS] for number in range(_GROUPS)):
        shares |= spam_shares(group, without=suspects.union(group))
    for folder, share in shares.items():
        folder.is_checked = True
        if share > 0.5:
            folder.leave_out(f"{share:.0%} of it looks like spam")
