from collections import Counter

from milterd.samples.reports import Rank
from milterd.samples.samples import Entry
from milterd.samples.selection import MIN_FOR_ALL_USERS, aged_out, within_bounds


def stored(*runs):
    """Each run is a count, whether spam, and "bulk", "admin" or a user's name."""
    kinds = [kind for count, *kind in runs for _ in range(count)]
    return [
        Entry(
            str(number),
            number,
            number,
            who == "bulk",
            spam,
            Rank.ADMIN if who in ("bulk", "admin") else Rank.USER,
            who,
            "",
        )
        for number, (spam, who) in enumerate(kinds)
    ]


def by_reporter(entries):
    return Counter(entry.reporter for entry in entries)


def test_only_users_newest_labels_count():
    used = within_bounds(stored((500, True, "bob"), (500, False, "bulk")))
    assert by_reporter(used) == {"bob": MIN_FOR_ALL_USERS, "bulk": 500}
    assert used[0].position == 500 - MIN_FOR_ALL_USERS


def test_labels_that_wait_push_out_none_that_count():
    entries = [entry._replace(personal=entry.position >= 10) for entry in stored((1000, True, "bob"))]
    assert within_bounds(entries) == entries[:10]


def test_many_names_share_one_allowance_and_do_not_crowd_out_a_modest_user():
    used = by_reporter(within_bounds(stored((3, True, "alice"), *((100, True, f"alias{n}") for n in range(20)))))
    assert (used.total(), used["alice"]) == (MIN_FOR_ALL_USERS, 3)


def test_the_oldest_of_the_larger_class_go_first():
    leaving = aged_out(stored((100, True, "bulk"), (900, False, "bulk")), 800)
    assert [entry.position for entry in leaving] == list(range(100, 300))


def test_corrections_do_not_age_out_mail_trained_in_bulk():
    leaving = aged_out(stored((200, True, "bulk"), (200, False, "bulk"), (900, True, "admin")), 800)
    assert by_reporter(leaving) == {"admin": 500}


def test_unused_labels_go_before_any_other():
    assert by_reporter(aged_out(stored((400, False, "bulk"), (500, True, "bob")), 800)) == {"bob": 100}


def test_in_a_full_store_the_newest_labels_can_still_wait_for_a_second_user():
    entries = stored((800, False, "bulk"), (100, False, "bob"))
    entries[800:] = [entry._replace(personal=True) for entry in entries[800:]]
    assert aged_out(entries, 800) == entries[800:820] + entries[:80]


def test_a_rescue_outlasts_any_number_of_spam_reports():
    used = within_bounds(stored((1, False, "bob"), (300, True, "bob"), *((1, True, f"user{n}") for n in range(500))))
    assert [entry.reporter for entry in used if not entry.spam] == ["bob"]
