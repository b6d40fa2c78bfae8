"""Divide labelled mail into a part to train on and a part to test on. No message is in both. Lists are oldest first."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from milterd.bayes.scale import MIN_SAMPLES
from milterd.errors import MilterdError
from milterd.models.building import by_class, class_counts
from milterd.samples.samples import Entry

Split = Literal["future", "holdout"]

MIN_PER_PART = 10


class Parts(NamedTuple):
    split: Split
    train: list[Entry]
    test: list[Entry]
    repeats: int = 0
    """Messages left out of the training part because the test part has them too."""


def _is_tested(split: Split, number: int, total: int) -> bool:
    return number % 10 >= 7 if split == "holdout" else number >= int(0.7 * total)


def distinct(entries: Iterable[Entry]) -> list[Entry]:
    """Collapse copies as `train` does: the first stands."""
    first: dict[str, Entry] = {}
    for entry in entries:
        first.setdefault(entry.identity, entry)
    return list(first.values())


def split_index(entries: Sequence[Entry], listed: int, split: Split) -> Parts:
    """Cut by position among the `listed` messages of an index, so that any other tool can test on the same ones."""
    test = [entry for entry in entries if _is_tested(split, entry.position, listed)]
    train = distinct(entry for entry in entries if not _is_tested(split, entry.position, listed))
    tested = {entry.identity for entry in test}
    unseen = [entry for entry in train if entry.identity not in tested]
    return Parts(split, unseen, test, len(train) - len(unseen))


def split_classes(entries: Sequence[Entry], split: Split) -> Parts:
    """Cut within each class, since a site may have years of Inbox and only a month of Junk.

    Corrections are mostly a model's mistakes and users' labels are unchecked, so neither is tested on if there is
    enough mail trained in bulk. In the future split, those that came after their class's cut are not used at all.
    """
    entries = distinct(entries)
    fair = [entry for entry in entries if entry.bulk and entry.is_trusted]
    if min(map(len, by_class(fair))) < MIN_SAMPLES:
        fair = entries
    tested = {
        entry.identity
        for members in by_class(fair)
        for number, entry in enumerate(members)
        if _is_tested(split, number, len(members))
    }
    parts, past_the_cut = Parts(split, [], []), set[bool]()
    for entry in entries:
        if entry.identity in tested:
            parts.test.append(entry)
            past_the_cut.add(entry.spam)
        elif split == "holdout" or entry.spam not in past_the_cut:
            parts.train.append(entry)
    return parts


def require_enough(parts: Parts) -> None:
    split, train, test = parts.split, class_counts(parts.train), class_counts(parts.test)
    if min(train.spam, train.ham, test.spam, test.ham) >= MIN_PER_PART:
        return
    fix = f"give at least {4 * MIN_PER_PART} different messages of each class"
    if min(train.spam + test.spam, train.ham + test.ham) >= 4 * MIN_PER_PART:
        fix = "put the index in order of arrival" + (", or use --split holdout" if split == "future" else "")
    raise MilterdError(
        f"the {split} split leaves {train.spam:,} spam and {train.ham:,} ham to train on, and {test.spam:,} spam and "
        f"{test.ham:,} ham to test on, but each must be {MIN_PER_PART} or more",
        fix,
    )
