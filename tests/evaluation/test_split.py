"""Which messages train and which test."""

import pytest

from milterd.errors import MilterdError
from milterd.evaluation.split import class_counts, require_enough, split_classes, split_index
from milterd.samples.reports import Rank
from milterd.samples.samples import Counts, Entry


def entries(labels):
    return [Entry(f"d{at}", at, at, True, spam, Rank.ADMIN, "", f"m{at}") for at, spam in enumerate(labels)]


def positions(part):
    return [entry.position for entry in part]


def test_an_index_is_cut_by_line_number_even_if_a_line_is_unreadable():
    readable = entries([True, False] * 10)[1:]

    assert positions(split_index(readable, 20, "holdout").test) == [7, 8, 9, 17, 18, 19]
    assert positions(split_index(readable, 20, "future").test) == [14, 15, 16, 17, 18, 19]
    assert positions(split_index(readable, 20, "future").train) == list(range(1, 14))


def test_copies_in_an_index_collapse_in_training_and_never_leak_into_the_test():
    listed = entries([False] * 10)
    listed[2] = listed[2]._replace(identity="d0", spam=True)
    listed[9] = listed[9]._replace(identity="d1")

    parts = split_index(listed, 10, "future")

    assert (positions(parts.train), positions(parts.test), parts.repeats) == ([0, 3, 4, 5, 6], [7, 8, 9], 1)
    assert not parts.train[0].spam, "as in `train`, the first of two labels stands"


@pytest.mark.parametrize("split", ["future", "holdout"])
def test_years_of_ham_before_a_month_of_spam_leave_both_classes_on_both_sides(split):
    listed = entries([False] * 1000 + [True] * 100)

    parts = split_classes(listed + listed[:500], split)

    assert (class_counts(parts.train), class_counts(parts.test)) == (Counts(70, 700), Counts(30, 300))


def test_corrections_are_not_tested_on_and_none_is_borrowed_from_the_future():
    listed = entries([True, False] * 101)
    listed[0], listed[200] = listed[0]._replace(bulk=False), listed[200]._replace(bulk=False, rank=Rank.USER)

    future, holdout = split_classes(listed, "future"), split_classes(listed, "holdout")

    assert {0, 200} & set(positions(future.test + holdout.test)) == set()
    assert {0, 200} & set(positions(future.train)) == {0}
    assert {0, 200} <= set(positions(holdout.train))


def test_a_store_of_nothing_but_corrections_can_still_be_evaluated():
    listed = [entry._replace(bulk=False) for entry in entries([True, False] * 100)]

    assert class_counts(split_classes(listed, "future").test) == Counts(30, 30)


def test_an_index_sorted_by_label_is_told_the_fix():
    with pytest.raises(MilterdError, match=r"0 spam and 60 ham to test on.*order of arrival, or use --split holdout"):
        require_enough(split_index(entries([True] * 100 + [False] * 100), 200, "future"))
