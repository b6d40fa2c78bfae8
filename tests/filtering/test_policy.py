import pytest

from milterd.config import PolicyConfig
from milterd.filtering.policy import Decision, Policy, Scan
from milterd.mail.headers import header_text

STRICT = Policy(PolicyConfig(quarantine_at=8, reject_at=15, tag_subject=True, spam_traps=("@trap.example",)))


@pytest.mark.parametrize(
    ("score", "action"), [(0, "pass"), (4.9, "pass"), (5, "tag"), (8, "hold"), (14.9, "hold"), (15, "reject")]
)
def test_the_score_picks_the_action(score, action):
    assert STRICT.decide(Scan(score, can_enforce=True)).action == action


def test_by_default_nothing_is_held_or_rejected():
    assert Policy(PolicyConfig()).decide(Scan(50, can_enforce=True)) == Decision("tag")


def test_a_model_with_little_ham_only_tags():
    assert STRICT.decide(Scan(30)) == Decision("tag", "too few ham samples to reject")


@pytest.mark.parametrize("exempt", ["Postmaster", "abuse@example.com", "abuse+web@example.com"])
def test_one_exempt_recipient_gets_the_message_to_all(exempt):
    assert STRICT.decide(Scan(30, can_enforce=True), ["bob@example.com", exempt]).action == "tag"


@pytest.mark.parametrize(
    ("client", "is_internal"),
    [("127.0.0.2", True), ("::1", True), ("::ffff:127.0.0.1", True), ("192.0.2.1", False), ("", False)],
)
def test_internal_clients(client, is_internal):
    assert bool(STRICT.reason_to_skip(client, authenticated=False)) == is_internal


def test_a_trap_learns_only_mail_that_is_for_nobody_else():
    assert STRICT.is_trapped("a@b", ["x@trap.example"])
    assert not STRICT.is_trapped("a@b", ["x@trap.example", "bob@example.com"])
    assert not STRICT.is_trapped("", ["x@trap.example"])


@pytest.mark.parametrize(
    ("score", "flag", "status", "stars"), [(4.9, None, "No, score=4.9", 4), (5.0, "YES", "Yes, score=5.0", 5)]
)
def test_flag_status_and_stars_agree(score, flag, status, stars):
    added = dict(STRICT.edits(STRICT.decide(Scan(score)), Scan(score), "ref", []).add)
    assert (added.get("X-Spam-Flag"), added["X-Spam-Status"], added["X-Spam-Level"]) == (
        flag,
        f"{status} required=5.0",
        "*" * stars,
    )


@pytest.mark.parametrize(
    ("subject", "tagged"),
    [
        (b" =?utf-8?Q?caf=C3=A9?=", "***SPAM*** café"),
        (b" caf\xe9 cr\xe8me et th\xe9", "***SPAM*** café crème et thé"),
        (b" ***SPAM*** again", None),
    ],
)
def test_a_tagged_subject_still_decodes_and_has_one_tag(subject, tagged):
    written = STRICT.edits(Decision("tag"), Scan(6), "ref", [("Subject", subject)]).subject
    assert (written and header_text(written.encode())) == tagged
