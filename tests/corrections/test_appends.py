"""When a copy that is added to a folder counts as a move."""

import pytest

from milterd.corrections import applying
from milterd.corrections.appends import MIGRATION_COPIES, PAUSE_SECONDS
from milterd.corrections.correction import Way
from tests.corrections.office import ANN, BOB


def append(office, raw, spam, **more):
    return office.move(raw, spam, way=Way.APPEND, **more)


@pytest.mark.parametrize(
    ("to", "action", "more", "spam", "counts"),
    [
        (ANN, "pass", "", True, True),
        (ANN, "tag", "", False, True),
        (ANN, "pass", "", False, False),
        (ANN, "tag", "", True, False),
        (BOB, "pass", f"Delivered-To: {BOB}\n", True, False),
        ("shopping@example.test", "pass", f"Delivered-To: {ANN}\n", True, True),
    ],
)
def test_it_counts_if_we_judged_it_for_that_user_and_it_changes_sides(office, to, action, more, spam, counts):
    effect = append(office, office.deliver(to, action=action, more=more), spam)
    assert (effect.label != "ignored", bool(office.rules)) == (counts, counts)


def test_the_way_back_counts_too(office):
    raw = office.deliver()
    assert [append(office, raw, spam).rule for spam in (True, True, False)] == ["made", "none", "made"]


def test_mail_that_the_users_own_rule_filed_in_junk_can_be_rescued(office):
    office.move(office.deliver(), True, time=1.0)
    assert append(office, office.deliver(), False).rules[0].kind == "allow"


@pytest.mark.parametrize("at_once", [1, 100])
def test_a_migration_teaches_nothing_even_if_junk_comes_first_and_moves_count_after_it(either_office, at_once):
    office = either_office
    copies = [
        office.correction(office.deliver(author=f"{number}@far.example"), number < 5, way=Way.APPEND)
        for number in range(2 * MIGRATION_COPIES)
    ]
    for start in range(0, len(copies), at_once):
        applying.apply(office.site, copies[start : start + at_once])
    assert (office.rules, office.taught) == ([], [])
    assert append(office, office.deliver(BOB), True, by=BOB).rule == "made"
    assert append(office, office.deliver(), True, time=copies[-1].time + PAUSE_SECONDS + 1).rule == "made"


def test_junking_many_messages_at_once_is_no_migration(office):
    mail = [office.deliver(author=f"{number}@far.example") for number in range(2 * MIGRATION_COPIES)]
    applying.apply(office.site, [office.correction(raw, True, way=Way.APPEND) for raw in mail])
    assert len(office.rules) == len(mail)
