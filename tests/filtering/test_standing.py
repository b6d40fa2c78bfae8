"""What a sender's standing does to each recipient's outcome, and what the shared headers may tell of it."""

import pytest

from milterd.config import PolicyConfig
from milterd.decisions.adjustments import LABELS
from milterd.filtering.edits import edits_for, other_filter_says_spam
from milterd.filtering.policy import NO_OBSTACLES, Obstacles, Policy, Scan
from milterd.mail.envelope import Envelope
from milterd.senders.rule import Rule
from milterd.senders.standing import Standing

ANN, BOB, X = "ann@example.test", "bob@example.test", "x@far.example"
STRICT = PolicyConfig(quarantine_at=8, reject_at=15)
ALLOWED, BLOCKED = (Standing({ANN: [Rule(X, ANN, kind)]}, author=X) for kind in ("allow", "block"))
KNOWN, REPLY = Standing(correspondents=frozenset([ANN]), author=X), Standing(answer="reply", author=X)
FLAGGED = Standing(previous_filter=True)


def to(*recipients):
    return Envelope(queue_id="Q", client_address="192.0.2.1", recipients={recipient: [] for recipient in recipients})


def decide(score, standing, *recipients, config=STRICT, obstacles=NO_OBSTACLES):
    return Policy(config).decide(Scan(score, can_enforce=True), to(*recipients), obstacles, standing)


@pytest.mark.parametrize(
    ("score", "standing", "expected"),
    [
        (40, ALLOWED._replace(proof="spf"), ("pass", 0)),
        (40, ALLOWED._replace(proof="no-proof"), ("reject", 40)),
        (40, ALLOWED._replace(proof="dns-failed"), ("tag", 40)),
        (1, BLOCKED, ("tag", 5)),
        (20, BLOCKED, ("reject", 20)),
        (None, BLOCKED, ("tag", 5)),
        (1, BLOCKED._replace(answer="reply"), ("tag", 5)),
        (12.3, REPLY, ("pass", 2.3)),
        (40, REPLY, ("tag", 30)),
        (40, KNOWN._replace(answer="reply", proof="dkim"), ("tag", 30)),
        (9, KNOWN._replace(proof="no-proof"), ("hold", 9)),
        (None, REPLY, ("not-ready", None)),
        (1, FLAGGED, ("tag", 5)),
        (None, FLAGGED, ("tag", 5)),
        (9, REPLY._replace(previous_filter=True), ("tag", 5)),
        (None, ALLOWED._replace(previous_filter=True, proof="dkim"), ("pass", 0)),
    ],
)
def test_standing_changes_the_points_and_limits_the_action(score, standing, expected):
    outcome = decide(score, standing, ANN).overall
    assert (outcome.action, outcome.score) == expected
    assert all(adjustment.label in LABELS and adjustment.sentence for adjustment in outcome.adjustments)


@pytest.mark.parametrize("standing", [BLOCKED, FLAGGED])
def test_added_points_reach_the_recipients_own_level_and_never_reject(standing):
    outcome = decide(1, standing, ANN, config=PolicyConfig(tag_at=12, reject_at=12)).overall
    assert (outcome.action, outcome.score) == ("tag", 12)


@pytest.mark.parametrize(
    ("score", "standing", "expected"),
    [
        (9, ALLOWED, True),
        (4, ALLOWED, False),
        (4, ALLOWED._replace(previous_filter=True), True),
        (9, BLOCKED, False),
        (9, KNOWN, True),
        (9, KNOWN._replace(answer="reply"), False),
        (1, Standing({ANN: [Rule(X, ANN, "block", unverified=True)]}, author=X), True),
        (9, Standing({ANN: [Rule(X, ANN, "block", unverified=True)]}, author=X), False),
        (9, Standing({ANN: [Rule(X, ANN, "allow", unverified=True)]}, author=X), False),
    ],
)
def test_proof_is_sought_only_if_it_would_change_the_outcome(score, standing, expected):
    assert Policy(STRICT).needs_proof(Scan(score, can_enforce=True), to(ANN), standing) == expected


@pytest.mark.parametrize(
    ("config", "obstacles", "anns"),
    [(STRICT, NO_OBSTACLES, "hold"), (STRICT, Obstacles(hold="full"), "pass"), (PolicyConfig(), NO_OBSTACLES, "pass")],
)
def test_one_recipients_block_is_held_where_it_can_be_and_never_shows_to_another(config, obstacles, anns):
    decision = decide(1, BLOCKED, ANN, BOB, config=config, obstacles=obstacles)
    assert [outcome.action for outcome in decision.recipients.values()] == [anns, "pass"]
    assert (decision.overall.score, decision.shown_reasons) == (1, [])


def test_shared_headers_name_only_reasons_that_all_readers_have():
    for_all = Standing({to: [Rule(X, "@example.test", "allow")] for to in (ANN, BOB)}, author=X, proof="dkim")
    assert decide(6, for_all, ANN, BOB).shown_reasons == ["allowed:dkim"]
    assert decide(6, ALLOWED._replace(proof="dkim"), ANN, BOB).shown_reasons == ["per-recipient"]
    assert decide(6, KNOWN._replace(proof="dkim"), ANN, BOB).shown_reasons == ["per-recipient"]
    assert decide(6, ALLOWED._replace(proof="no-proof"), ANN, BOB).shown_reasons == []
    assert decide(9, ALLOWED._replace(proof="dkim"), ANN, BOB).shown_reasons == ["allowed:dkim"]  # Bob's is held.


def test_the_previous_filters_spam_is_tagged_even_if_our_scan_failed():
    scan = Scan(fault="the scan failed")
    decision = Policy(STRICT).decide(scan, to(ANN), standing=FLAGGED)
    added = dict(edits_for(STRICT, decision.overall, scan, "f0", [], decision.shown_reasons).add)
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
