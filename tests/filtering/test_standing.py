"""What a sender's standing does to each recipient's outcome, and what the shared headers may tell of it."""

import pytest

from milterd.config import PolicyConfig, RecipientConfig
from milterd.decisions.adjustments import LABELS, Adjustment
from milterd.filtering.edits import other_filter_says_spam, our_headers
from milterd.filtering.policy import NO_OBSTACLES, Obstacles, Policy, Scan
from milterd.mail.envelope import Envelope
from milterd.senders.rule import Rule
from milterd.senders.standing import Sender, Standing

ANN, BOB, X, CLIENT = "ann@example.test", "bob@example.test", "x@far.example", "192.0.2.1"
STRICT = PolicyConfig(quarantine_at=8, reject_at=15)
FORGED, PROGRAM = Adjustment("forged", proof="no-proof"), Adjustment("program", detail="a.exe")


def known(*rules, answer="", correspondents=(), **facts):
    by_recipient = {rule.recipient: [own for own in rules if own.recipient == rule.recipient] for rule in rules}
    personal = frozenset((rule.kind, rule.unverified) for rule in rules if rule.recipient)
    answers = {ANN: answer} if answer else {}
    return Standing(Sender(X, (CLIENT,), **facts), by_recipient, answers, frozenset(correspondents), {}, personal)


def moved(kind, **how):
    return Rule(X, ANN, kind, is_correction=True, made_by=ANN, **how)


ALLOW, BLOCK = Rule(X, ANN, "allow"), Rule(X, ANN, "block")


def to(*recipients):
    return Envelope(queue_id="Q", client_address=CLIENT, recipients={recipient: [] for recipient in recipients})


def decide(score, standing, *recipients, config=STRICT, obstacles=NO_OBSTACLES, can_enforce=True):
    return Policy(config).decide(Scan(score, can_enforce=can_enforce), to(*recipients), obstacles, standing)


@pytest.mark.parametrize(
    ("score", "standing", "expected"),
    [
        (40, known(ALLOW, proof="spf"), ("pass", 0)),
        (40, known(ALLOW, proof="no-proof"), ("reject", 40)),
        (40, known(ALLOW, proof="dns-failed"), ("tag", 40)),
        (40, known(proof="dns-failed"), ("reject", 40)),
        (1, known(BLOCK), ("tag", 5)),
        (20, known(BLOCK), ("reject", 20)),
        (None, known(BLOCK), ("tag", 5)),
        (1, known(BLOCK, answer="reply", proof="dkim"), ("tag", 5)),
        (1, known(moved("allow"), Rule(X, "", "block"), proof="dkim"), ("tag", 5)),
        (1, known(moved("allow", networks=(CLIENT,)), Rule(X, "", "block", True), proof="no-proof"), ("tag", 5)),
        (1, known(moved("block", unverified=True), proof="dns-failed"), ("pass", 1)),
        (1, known(moved("block"), Rule(X, "", "allow"), proof="dkim"), ("tag", 5)),
        (9, known(ALLOW, Rule(X, "", "block"), proof="dkim"), ("pass", 0)),
        (12.3, known(answer="reply", proof="dkim"), ("pass", 2.3)),
        (12.3, known(answer="reply", proof="no-proof"), ("hold", 12.3)),
        (12.3, known(answer="delivery-report", dangers=(FORGED,)), ("pass", 2.3)),
        (40, known(answer="reply", correspondents=[ANN], is_regular=True, proof="dkim"), ("tag", 30)),
        (9, known(correspondents=[ANN], proof="no-proof"), ("hold", 9)),
        (9, known(is_regular=True, proof="dkim"), ("pass", 0)),
        (9, known(is_regular=True, proof="no-proof"), ("hold", 9)),
        (9, known(is_regular=True, proof="dns-failed"), ("tag", 9)),
        (None, known(answer="delivery-report"), ("unscanned", None)),
        (None, known(previous_filter=True), ("tag", 5)),
        (9, known(answer="delivery-report", previous_filter=True), ("tag", 5)),
        (None, known(ALLOW, previous_filter=True, proof="dkim"), ("pass", 0)),
        (None, known(dangers=(PROGRAM,)), ("tag", 5)),
        (0, known(correspondents=[ANN], proof="dkim", dangers=(PROGRAM,)), ("tag", 5)),
        (0, known(ALLOW, proof="dkim", dangers=(PROGRAM,)), ("pass", 0)),
        (0, known(Rule(X, ANN, "allow", unverified=True), proof="no-proof", dangers=(FORGED,)), ("pass", 0)),
        (0, known(Rule(X, ANN, "allow", unverified=True), proof="no-proof", dangers=(PROGRAM,)), ("tag", 5)),
        (0, known(moved("allow", networks=(CLIENT,)), proof="no-proof", dangers=(PROGRAM,)), ("tag", 5)),
        (1, known(moved("route"), proof="no-proof", dangers=(FORGED,)), ("pass", 1)),
        (9, known(moved("route"), proof="no-proof", dangers=(FORGED,)), ("hold", 9)),
    ],
)
def test_standing_changes_the_points_and_limits_the_action(score, standing, expected):
    outcome = decide(score, standing, ANN).overall
    assert (outcome.action, outcome.score) == expected
    assert all(adjustment.label in LABELS and adjustment.sentence for adjustment in outcome.adjustments)


@pytest.mark.parametrize("standing", [known(BLOCK), known(previous_filter=True), known(dangers=(FORGED, PROGRAM))])
def test_added_points_reach_the_recipients_own_level_and_never_reject(standing):
    outcome = decide(1, standing, ANN, config=PolicyConfig(tag_at=12, reject_at=12)).overall
    assert (outcome.action, outcome.score) == ("tag", 12)


def test_only_the_admins_rule_holds_for_an_address_with_an_extension():
    assert decide(1, known(moved("block")), "ann+sales@example.test").overall.action == "pass"
    assert decide(1, known(BLOCK), "ann+sales@example.test").overall.action == "tag"


@pytest.mark.parametrize(
    ("score", "standing", "expected"),
    [
        (9, known(ALLOW), True),
        (4, known(ALLOW), False),
        (4, known(ALLOW, previous_filter=True), True),
        (4, known(Rule(X, "", "allow"), dangers=(PROGRAM,)), True),
        (9, known(Rule(X, BOB, "allow")), True),
        (9, known(BLOCK), False),
        (9, known(correspondents=[ANN]), True),
        (9, known(correspondents=[ANN], answer="delivery-report"), False),
        (1, known(Rule(X, "", "block", unverified=True)), True),
        (9, known(Rule(X, "", "block", unverified=True)), False),
        (9, known(Rule(X, ANN, "allow", unverified=True)), False),
    ],
)
def test_proof_is_sought_only_if_it_could_change_an_outcome(score, standing, expected):
    assert Policy(STRICT).needs_proof(Scan(score), to(ANN), standing) == expected


@pytest.mark.parametrize(
    ("how", "anns"),
    [
        ({}, "hold"),
        ({"obstacles": Obstacles(hold="full")}, "pass"),
        ({"config": PolicyConfig()}, "pass"),
        ({"can_enforce": False}, "pass"),
    ],
)
def test_without_dovecot_one_recipients_block_is_held_where_it_can_be_and_never_shows_to_another(how, anns):
    decision = decide(1, known(BLOCK), ANN, BOB, **how)
    assert [outcome.action for outcome in decision.recipients.values()] == [anns, "pass"]
    assert (decision.overall.score, decision.shown_reasons) == (1, [])


def test_one_recipients_block_does_not_take_a_domains_level_from_the_others():
    config = PolicyConfig(recipients={"@example.test": RecipientConfig(tag_at=10)})
    shown = decide(7, known(BLOCK), ANN, BOB, config=config).overall
    assert (shown.action, shown.score, shown.tag_at) == ("pass", 7, 10)


def test_shared_headers_name_only_reasons_that_all_readers_have():
    assert decide(6, known(Rule(X, "@example.test", "allow"), proof="dkim"), ANN, BOB).shown_reasons == ["allowed:dkim"]
    assert decide(6, known(ALLOW, Rule(X, BOB, "allow"), proof="dkim"), ANN, BOB).shown_reasons == ["per-recipient"]
    for standing in (
        known(ALLOW, proof="dkim"),
        known(correspondents=[ANN], proof="dkim"),
        known(ALLOW, proof="no-proof"),
    ):
        decision = decide(6, standing, ANN, BOB)
        assert (decision.overall.action, decision.overall.score, decision.shown_reasons) == ("tag", 6, [])
    assert decide(9, known(ALLOW, proof="dkim"), ANN, BOB).shown_reasons == ["allowed:dkim"]  # Bob's is held.


def test_the_previous_filters_spam_is_tagged_even_if_our_scan_failed():
    scan = Scan(fault="the scan failed")
    decision = Policy(STRICT).decide(scan, to(ANN), standing=known(previous_filter=True))
    added = our_headers(STRICT, decision.overall, scan, "f0", decision.shown_reasons)
    assert (added["X-Spam-Flag"], added["X-Milterd"]) == ("YES", "not scanned; ref=f0 reason=previous-filter")


@pytest.mark.parametrize(
    ("name", "spam", "ham"),
    [
        ("X-Spam-Status", b" Yes, score=9", b" No, score=1"),
        ("X-Spamd-Result", b" default: True [16 / 15]", b" default: False [1 / 15]"),
        ("X-Rspamd-Action", b" add header", b" no action"),
        ("X-DSPAM-Result", b" Spam", b" Innocent"),
        ("X-CRM114-Status", b" SPAM ( -20 )", b" Good ( 20 )"),
        ("X-Example-MailScanner-SpamCheck", b" spam, SpamAssassin", b" not spam, SpamAssassin"),
    ],
)
def test_each_filters_verdict_is_read(name, spam, ham):
    assert other_filter_says_spam([(name, ham), (name, spam)])
    assert not other_filter_says_spam([(name, ham)])
