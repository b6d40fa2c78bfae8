"""Which users' labels reach the model that all share."""

import pytest

from milterd.corrections.correction import Way
from milterd.mail.outline import split_message
from milterd.samples import samples
from milterd.samples.reports import MAIL_SERVER, SPAM_TRAP, Report, Sample
from tests.corrections.office import ANN, BOB, CY
from tests.teaching import ADMIN, entries


def from_mailbox(office, spam, raw, owner):
    return samples.record(office.site, [Report(Sample.of(split_message(raw), owner=owner), spam, MAIL_SERVER)], True)


@pytest.mark.parametrize(
    ("earlier", "proof", "effect"),
    [
        (None, "dkim", "learned"),
        ({"action": "tag"}, "dkim", "learned"),
        ({}, "dkim", "personal"),
        ({}, "no-proof", "learned"),
        ({"days_ago": 2}, "no-proof", "personal"),
        ({"action": "skip"}, "no-proof", "personal"),
    ],
)
def test_spam_counts_at_once_unless_the_site_keeps_the_senders_mail(office, earlier, proof, effect):
    if earlier is not None:
        office.deliver(BOB, **earlier)
    assert office.move(office.deliver(proof=proof), True).label == effect
    assert office.taught == [True] * (effect == "learned")


@pytest.mark.parametrize("spam", [True, False])
@pytest.mark.parametrize("is_same_message", [True, False])
def test_a_label_that_waits_counts_once_a_second_user_agrees(either_office, spam, is_same_message):
    office = either_office
    first = office.deliver(ANN, BOB, CY)
    assert [office.move(first, spam, name).label for name in (ANN, "ann")] == ["personal"] * 2
    assert office.taught == []
    assert office.move(first if is_same_message else office.deliver(BOB), spam, BOB).teaches
    assert office.taught == [spam] * (1 if is_same_message else 2)


def test_a_post_to_a_list_that_the_site_keeps_waits_whoever_wrote_it(office):
    posts = [office.deliver(author=f"{n}@far.example", more="List-Id: Bees <bees.far.example>\n") for n in range(3)]
    from_mailbox(office, False, posts[0], "cy")
    assert [office.move(posts[1], True).label, office.move(posts[2], True, BOB).label] == ["personal", "learned"]


def test_the_admin_can_be_the_second(office):
    office.move(office.deliver(), False)
    office.move(office.deliver(), False, ADMIN, Way.LABEL)
    assert office.taught == [False, False]


@pytest.mark.parametrize("other", [SPAM_TRAP, BOB, "folder"])
def test_one_rescue_takes_nothing_from_what_others_have_taught(office, other):
    raw = office.deliver(ANN, BOB, proof="no-proof")
    if other == "folder":
        from_mailbox(office, True, raw, BOB)
    else:
        office.move(raw, True, other)
    assert (office.move(raw, False).label, office.taught) == ("personal", [True])
    assert (office.move(raw, False, CY).label, office.taught) == ("moved", [False])


@pytest.mark.parametrize("spam", [True, False])
@pytest.mark.parametrize("known_by", ["mailbox", "log"])
def test_a_sites_only_user_is_the_admin_until_somebody_else_has_mail(either_office, spam, known_by):
    office = either_office
    earlier = office.deliver("ann+shop@example.test", days_ago=8 if known_by == "log" else 0)
    if known_by == "mailbox":
        from_mailbox(office, False, earlier, "ann")
    assert office.move(office.deliver("shopping@example.test"), spam).label == "learned"
    office.deliver(BOB, author="y@far.example")
    assert office.move(office.deliver(author="y@far.example"), spam).label == "personal"


def test_a_junk_folder_is_judged_as_a_move_is(office):
    from_mailbox(office, False, office.deliver(BOB), "bob")
    from_mailbox(office, True, office.deliver(), "ann")
    assert office.taught == [False]
    from_mailbox(office, True, office.deliver(CY), "cy")
    assert office.taught == [False, True, True]


@pytest.mark.parametrize("order", [1, -1])
def test_a_message_in_one_users_inbox_and_anothers_junk_is_no_spam(office, order):
    raw = office.deliver(ANN, BOB)
    for spam, owner in [(False, "bob"), (True, "ann")][::order]:
        from_mailbox(office, spam, raw, owner)
    assert office.taught == [False]


def test_after_a_rescue_the_senders_mail_in_that_users_folders_follows_it(office):
    from_mailbox(office, False, office.deliver(BOB, author="friend@near.example"), "bob")
    from_mailbox(office, True, office.deliver(), "ann")
    from_mailbox(office, True, rescued := office.deliver(), "ann")
    office.move(rescued, False, "ann")
    from_mailbox(office, False, office.deliver(), "ann")
    assert office.taught == [False]


def test_a_mailbox_does_not_lift_its_owners_report_to_the_admins_rank(office):
    office.move(raw := office.deliver(), True, "ann")
    from_mailbox(office, True, raw, "ann")
    assert [entry.is_trusted for entry in entries(office.site)] == [False]


@pytest.mark.parametrize("reason", ["forged", "own-name", "look-alike", "protected-name"])
def test_a_flagged_forgery_is_never_learned_as_spam(office, reason):
    raw = office.deliver(proof="no-proof", action="tag", reason=reason)
    ours, _, as_held = raw.partition(b"\n")
    reference = ours.split()[1].removeprefix(b"ref=").decode()
    office.move(raw, False)
    assert office.move(raw, True).label == "forgery"
    assert office.move(as_held, True, ADMIN, Way.LABEL, reference=reference, origin="confirm").label == "forgery"
    assert from_mailbox(office, True, raw, "ann") == ["forgery"]
    assert entries(office.site) == []
