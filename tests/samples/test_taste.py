"""Which users' labels reach the model that all share."""

import pytest

from milterd.decisions import history
from milterd.decisions.records import Record, new_reference
from milterd.mail.outline import split_message
from milterd.samples import samples
from milterd.samples.reports import MAIL_SERVER, Report, Reporter, Sample
from milterd.samples.selection import within_bounds
from tests.teaching import entries, teach

NEWS = "news@shop.example"


def issue(number, to, headers="", host="mx.shop.example"):
    return (
        f"Delivered-To: {to}\nFrom: Shop <{NEWS}>\nSubject: issue {number}\nMessage-ID: <{number}@{host}>\n"
        f"{headers}\nThe offers of week {number}.\n"
    ).encode()


def used(site):
    return {entry.name: entry.spam for entry in within_bounds(entries(site))}


def from_mailbox(site, spam, raw, owner):
    return samples.record(site, [Report(Sample.of(split_message(raw), owner=owner), spam, MAIL_SERVER)], bulk=True)


def delivered(site, number, *recipients):
    facts = (list(recipients), NEWS, f"{number}@mx.shop.example", "pass", "", 0.1, "", 0.0)
    history.add_records(site, [Record(new_reference(), "host", "queue", "", NEWS, *facts)])


def test_junking_what_another_keeps_counts_only_once_the_junkers_are_more(site):
    teach(site, False, issue(1, "bob@b.example"), bulk=True)
    teach(site, True, issue(2, "ann@a.example"), by="ann@a.example")
    assert used(site) == {"issue 1": False}

    teach(site, True, issue(3, "cy@a.example"), by="cy@a.example")
    assert used(site) == {"issue 1": False, "issue 2": True, "issue 3": True}


@pytest.mark.parametrize("name", ["ann@a.example", "ann", "u1234"])
def test_a_site_with_one_user_learns_from_every_move(site, name):
    teach(site, False, issue(1, "ann@a.example"), bulk=True)
    for number in (1, 2, 3):
        delivered(site, number, "ann@a.example")
    teach(site, True, issue(3, "ann+news@a.example"), by=name)
    assert used(site)["issue 3"]


def test_a_forgery_of_a_kept_sender_is_learned(site):
    teach(site, False, issue(1, "bob@b.example"), bulk=True)
    teach(site, True, issue(2, "ann@a.example", host="botnet.example"), by="ann@a.example")
    assert used(site)["issue 2"]


@pytest.mark.parametrize(
    ("messages", "headers", "counts"),
    [(1, "", True), (2, "", False), (1, "List-Id: <a>\n", False), (1, "DKIM-Signature: d=shop.example\n", False)],
)
def test_the_log_shows_that_another_user_gets_the_senders_mail(site, messages, headers, counts):
    for number in range(messages):
        delivered(site, number, "ann@a.example", "bob@b.example")
    teach(site, True, issue(0, "ann@a.example", headers), by="ann@a.example")
    assert bool(used(site)) == counts

    teach(site, True, issue(0, "bob@b.example", headers), by="bob@b.example")
    assert used(site) == {"issue 0": True}


def test_a_message_in_one_users_inbox_and_anothers_junk_is_no_spam(site):
    from_mailbox(site, False, issue(1, "all@a.example"), "bob")
    from_mailbox(site, True, issue(1, "all@a.example"), "ann")
    assert used(site) == {}


def test_a_rescue_also_withdraws_that_senders_other_mail_in_the_owners_junk(site):
    teach(site, True, issue(1, "ann@a.example"), issue(2, "ann@a.example"), issue(3, "bob@a.example"), bulk=True)
    teach(site, False, issue(2, "ann@a.example"), by="ann")
    assert used(site) == {"issue 2": False, "issue 3": True}


def test_a_personal_rescue_waits_for_a_second_user(site):
    teach(site, False, issue(1, "ann@a.example"), by="ann")
    samples.make_personal(site, entries(site)[0].digest, Reporter.user("ann"))
    assert used(site) == {}

    teach(site, False, issue(2, "bob@a.example"), by="bob")
    assert used(site) == {"issue 1": False, "issue 2": False}


def test_a_refresh_does_not_teach_what_a_personal_rescue_has_let_in(site):
    from_mailbox(site, False, issue(1, "ann@a.example"), "ann")
    samples.record(
        site, [Report(Sample.of(split_message(issue(2, "ann"))), False, Reporter.user("ann"), personal=True)]
    )
    from_mailbox(site, False, issue(3, "ann@a.example"), "ann")
    from_mailbox(site, False, issue(4, "bob@a.example"), "bob")
    assert used(site) == {"issue 1": False, "issue 4": False}


def test_once_another_user_is_known_to_get_the_mail_the_junkers_other_copies_stop_counting_too(site):
    from_mailbox(site, True, issue(1, "ann@a.example"), "ann@a.example")
    teach(site, True, issue(2, "ann@a.example"), by="ann@a.example")
    assert len(used(site)) == 2
    delivered(site, 3, "ann@a.example", "bob@b.example")
    teach(site, True, issue(3, "ann@a.example", "List-Id: <news.shop.example>\n"), by="ann@a.example")
    assert used(site) == {}


def test_a_mailbox_does_not_lift_its_owners_report_to_the_admins_rank(site):
    teach(site, True, issue(1, "ann@a.example"), by="ann")
    from_mailbox(site, True, issue(1, "ann@a.example"), "ann")
    from_mailbox(site, True, issue(2, "ann@a.example"), "ann")
    assert [entry.reporter for entry in entries(site)] == ["ann", MAIL_SERVER.name]
    assert samples.undo(site, "ann") == 2


def test_a_sender_who_wrote_twice_to_the_junker_and_once_to_another_is_a_regular_one(site):
    delivered(site, 1, "ann@a.example")
    delivered(site, 2, "ann@a.example", "bob@b.example")
    teach(site, True, issue(2, "ann@a.example"), by="ann@a.example")
    assert used(site) == {}
