"""Which senders are regular."""

import pytest

from milterd.corrections import regulars
from milterd.corrections.correction import Way
from milterd.mail.outline import split_message
from milterd.samples import samples
from milterd.samples.reports import Report, Sample
from tests.corrections.office import ANN, BOB, CY, X
from tests.teaching import ADMIN

CROOK = "crook@free.example"


def is_regular(office, reply_to=""):
    regulars.keep_up(office.site)
    return office.published.is_regular(X, reply_to)


def test_a_sender_is_regular_once_its_mail_has_passed_on_three_days(either_office):
    seen = []
    for days_ago in (9, 9, 5, 5, 2):
        either_office.deliver(days_ago=days_ago)
        seen.append(is_regular(either_office))
    assert seen == [False] * 4 + [True]


@pytest.mark.parametrize("outcome", [{"action": "tag"}, {"action": "skip"}, {"reason": "allowed", "change": -9.0}])
def test_only_mail_that_passed_by_its_content_counts(office, outcome):
    for days_ago in (3, 2, 1):
        office.deliver(days_ago=days_ago, **outcome)
    assert not is_regular(office)


def test_good_mail_that_is_trained_counts_too(either_office):
    reports = [Report(Sample.of(split_message(either_office.deliver())), False, ADMIN) for _ in range(3)]
    samples.record(either_office.site, reports, bulk=True)
    assert is_regular(either_office)


@pytest.mark.parametrize(("by", "expected"), [(ADMIN, True), (ANN, False)])
def test_one_good_message_is_enough_on_the_admins_word(office, by, expected):
    office.move(office.deliver(action="tag"), False, by, Way.LABEL)
    assert is_regular(office) == expected


@pytest.mark.parametrize(
    ("junkers", "how", "expected"),
    [
        ([ANN, ANN, ANN], {}, (True, True)),
        ([ANN, BOB], {}, (False, False)),
        ([ADMIN], {}, (False, False)),
        ([ANN, BOB, CY, ADMIN], {"proof": "no-proof"}, (True, True)),
        ([ANN, BOB, CY], {"more": f"Reply-To: {CROOK}\n"}, (True, False)),
    ],
)
def test_only_its_own_mail_that_is_agreed_to_be_spam_counts_against_it(office, junkers, how, expected):
    for days_ago in (3, 2, 1):
        office.deliver(days_ago=days_ago)
    for by in junkers:
        office.move(office.deliver(**how), True, by, Way.LABEL)
    assert (is_regular(office), is_regular(office, CROOK)) == expected
