"""The decision is a pure function, so these tests need neither a socket nor a store."""

import pytest

from milterd.config import PolicyConfig, RecipientConfig
from milterd.filtering.policy import NO_OBSTACLES, Obstacles, Policy, Scan
from milterd.mail.envelope import Envelope

STRICT = {"quarantine_at": 8, "reject_at": 15}
DOMAINS = {
    "@strict.test": RecipientConfig(**STRICT),
    "@rejects.test": RecipientConfig(reject_at=10),
    "sales@strict.test": RecipientConfig(tag_at=10, quarantine_at=None, reject_at=None),
}


def envelope(*recipients, **fields):
    usual = {"queue_id": "Q", "client_address": "192.0.2.1", "sender": "a@example.net"}
    return Envelope(recipients={recipient: [] for recipient in recipients or ["bob@example.test"]}, **usual | fields)


def outcome(scan, sent=None, **settings):
    return Policy(PolicyConfig(**settings)).decide(scan, sent or envelope()).overall[:2]


def actions(score, *recipients, obstacles=NO_OBSTACLES):
    decision = Policy(PolicyConfig(recipients=DOMAINS)).decide(
        Scan(score, can_enforce=True), envelope(*recipients), obstacles
    )
    return decision.overall.action, [outcome.action for outcome in decision.recipients.values()]


@pytest.mark.parametrize(
    ("score", "action"), [(0, "pass"), (4.9, "pass"), (5, "tag"), (8, "hold"), (14.9, "hold"), (15, "reject")]
)
def test_the_score_picks_the_action(score, action):
    assert outcome(Scan(score, can_enforce=True), **STRICT) == (action, "")


def test_by_default_nothing_is_held_or_rejected():
    assert outcome(Scan(50, can_enforce=True)) == ("tag", "")


def test_a_model_with_little_ham_only_tags():
    assert outcome(Scan(30), **STRICT) == ("tag", "too few ham samples to reject")


def test_mail_below_the_tagging_level_is_not_held_by_an_inherited_level():
    lenient = {"bob@example.test": RecipientConfig(tag_at=12)}
    assert outcome(Scan(11, can_enforce=True), recipients=lenient, **STRICT) == ("pass", "")


@pytest.mark.parametrize(
    ("score", "recipients", "overall", "each"),
    [
        (20, ["a@strict.test", "b@rejects.test"], "reject", ["reject", "reject"]),
        (12, ["a@strict.test", "b@rejects.test"], "tag", ["hold", "tag"]),
        (20, ["a@strict.test", "c@other.test"], "tag", ["hold", "tag"]),
        (20, ["b@rejects.test", "c@other.test"], "tag", ["tag", "tag"]),
        (9, ["a@strict.test", "b@strict.test"], "hold", ["hold", "hold"]),
        (9, ["a@strict.test", "Sales+fair@strict.test"], "pass", ["hold", "pass"]),
        (9, ["c@other.test", "sales@strict.test"], "tag", ["tag", "tag"]),
        (20, ["a@strict.test", "Postmaster@strict.test"], "tag", ["hold", "tag"]),
        (20, ["b@rejects.test", "abuse+web@rejects.test"], "tag", ["tag", "tag"]),
    ],
)
def test_each_recipient_gets_their_own_outcome_in_either_order(score, recipients, overall, each):
    assert actions(score, *recipients) == (overall, each)
    assert actions(score, *reversed(recipients)) == (overall, each[::-1])


def test_mail_that_cannot_be_held_is_tagged():
    full = Obstacles(hold="the disk is full")
    assert actions(9, "a@strict.test", "c@other.test", obstacles=full) == ("tag", ["tag", "tag"])


@pytest.mark.parametrize("client", ["192.0.2.7", "127.0.0.1"])
def test_a_relays_mail_is_scanned_but_never_rejected(client):
    spam, relayed, relays = Scan(30, can_enforce=True), envelope(client_address=client), ("192.0.2.7", "127.0.0.1")
    assert outcome(spam, relayed, relays=relays, **STRICT) == ("hold", "a relay's mail is not rejected")
    assert outcome(spam, relayed, relays=relays, reject_at=15) == ("tag", "a relay's mail is not rejected")


@pytest.mark.parametrize("origin", [{"login": "bob"}, {"client_address": "::1"}])
@pytest.mark.parametrize("settings", [STRICT, {"quarantine_at": 8}])
def test_the_test_string_only_tags_the_sites_own_mail(origin, settings):
    assert outcome(Scan(50, gtube=True), envelope(**origin), **settings)[0] == "tag"


@pytest.mark.parametrize(
    ("client", "action"),
    [("127.0.0.2", "skip"), ("::ffff:127.0.0.1", "skip"), ("192.0.2.1", "pass"), ("", "pass"), ("unknown", "pass")],
)
def test_internal_clients(client, action):
    assert outcome(Scan(0), envelope(client_address=client))[0] == action


@pytest.mark.parametrize("spelling", ["postmaster", "@relay.test:Postmaster@x.test", "x.test!postmaster"])
def test_an_exemption_holds_for_the_address_that_the_mail_server_resolved(spelling):
    sent = envelope(spelling, resolved={"x.test!postmaster": "postmaster@x.test"})
    assert outcome(Scan(30, can_enforce=True), sent, **STRICT) == ("tag", "exempt recipient")


def test_a_level_holds_for_both_forms_of_an_international_domain():
    lenient = {"@bücher.example": RecipientConfig(tag_at=10)}
    assert outcome(Scan(7), envelope("a@xn--bcher-kva.example"), recipients=lenient) == ("pass", "")


def test_addresses_from_headers_choose_no_level():
    claimed = envelope("sales@strict.test", from_headers=True)
    assert outcome(Scan(7), claimed, recipients=DOMAINS) == ("tag", "")


def test_a_trap_learns_only_mail_that_is_for_nobody_else():
    policy = Policy(PolicyConfig(spam_traps=("@trap.example",)))
    assert policy.is_trapped(envelope("x@trap.example"))
    assert not policy.is_trapped(envelope("x@trap.example", "bob@example.com"))
    assert not policy.is_trapped(envelope("x@trap.example", sender=""))
    assert not policy.is_trapped(envelope("x@trap.example", from_headers=True))
