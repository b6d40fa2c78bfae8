"""What a move does to the rules of the user who makes it."""

import pytest

from milterd.corrections import applying, regulars
from milterd.corrections.correction import CORRECTION_OUTBOX, Way
from milterd.senders import aliases, correspondents, rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Sent
from tests.corrections.office import ANN, BOB, CLIENT, NETWORK, X
from tests.teaching import ADMIN

ALLOWED, BLOCKED = f"{X} is allowed for {ANN}: verified mail.", f"{X} is blocked for {ANN}: all mail."
FORGERS_BLOCKED = f"{X} is blocked for {ANN}: unverified mail."
ALLOWED_FROM_THERE = f"{X} is allowed for {ANN}: verified mail, and mail sent from {NETWORK}."
ROUTE = f"{NETWORK} is an honest route for {ANN}: its mail is not taken for a forgery."


def test_the_opposite_move_replaces_a_rule_and_a_forgery_leaves_the_real_sender_alone(either_office):
    office = either_office
    for spam, proof, effect, expected in [
        (False, "dkim", "made", [ALLOWED]),
        (True, "no-proof", "made", [ALLOWED, FORGERS_BLOCKED]),
        (True, "spf", "made", [BLOCKED]),
        (True, "replayed", "unchanged", [BLOCKED]),
        (False, "no-proof", "made", [ALLOWED_FROM_THERE]),
        (True, "no-proof", "made", [FORGERS_BLOCKED]),
        (None, "dkim", "removed", []),
    ]:
        assert (office.move(office.deliver(proof=proof), spam).rule, office.rules) == (effect, expected)


def test_a_rescued_forgery_mends_its_route_until_the_move_is_reversed(office):
    post = office.deliver(proof="bad-signature", action="tag", reason="forged")
    office.move(post, False)
    assert office.rules == [ROUTE, ALLOWED_FROM_THERE]
    assert office.published.named(office.published.networks_of(CLIENT)) == [NETWORK]
    office.move(post, True)
    assert office.rules == [FORGERS_BLOCKED]


@pytest.mark.parametrize("rule", [("@far.example", ""), ("@*.example", "@example.test"), (X, ANN)])
def test_a_rescue_does_not_outrank_the_admins_block(office, rule):
    (block,) = office.put("block", *rule).made
    for way, recipients in ((Way.MOVE, ()), (Way.ALLOW, [ANN])):
        effect = office.move(office.deliver(action="tag"), False, way=way, recipients=recipients)
        assert (effect.rule, effect.rules, office.rules) == ("overruled", (block,), [block.description])
    assert office.move(office.deliver(), False, ADMIN, Way.ALLOW, recipients=[ANN]).rule == "made"
    assert ALLOWED in office.rules


def test_a_rule_set_by_hand_stands_and_gains_only_a_rescues_network(office):
    office.put("allow", X, ANN, made_by=ANN)
    assert (office.move(office.deliver(), True).rule, office.rules) == ("overruled", [ALLOWED])
    unproved = office.deliver(proof="no-proof")
    office.move(unproved, False)
    assert office.rules == [ALLOWED_FROM_THERE]
    office.move(unproved, True)
    assert office.rules == [ALLOWED, FORGERS_BLOCKED]


def test_a_network_that_the_admin_names_is_proof(office):
    office.put("allow", X, networks=[CLIENT])
    office.move(office.deliver(proof="no-proof"), True)
    assert BLOCKED in office.rules


def test_a_move_blocks_nobody_to_whom_the_user_has_written(office):
    ACTIVITY_OUTBOX.put(office.site.store, Activity([Sent(ANN, [X], "id@example.test", True)]))
    correspondents.keep_up(office.site)
    effect = office.move(office.deliver(), True)
    assert (effect.rule, office.rules) == ("correspondent", [])
    assert (effect.label, office.taught) == ("personal", [])  # Nor does that user's word alone teach the model.


def test_junking_a_correspondents_unverified_mail_leaves_a_rule_that_was_set_by_hand(office):
    ACTIVITY_OUTBOX.put(office.site.store, Activity([Sent(ANN, [X], "id@example.test", True)]))
    office.put("allow", X, ANN, made_by=ANN)
    unproved = office.deliver(proof="no-proof")
    for spam in (False, True):
        office.move(unproved, spam)
    assert office.rules == [ALLOWED]


@pytest.mark.parametrize("keeps_its_mail", [True, False])
def test_a_move_on_a_shared_service_concerns_the_person_in_reply_to(office, keeps_its_mail):
    if keeps_its_mail:
        office.deliver(BOB)
    for crook in ("a@crooks.example", "b@crooks.example"):
        office.move(office.deliver(more=f"Reply-To: Accounts <{crook}>\n"), True)
    second = f"b@crooks.example via {X}" if keeps_its_mail else X
    assert [rule.partition(" is ")[0] for rule in office.rules] == [f"a@crooks.example via {X}", second]
    assert rules.remove_rules(office.site, [f"A@crooks.example via {X}"], ANN)


@pytest.mark.parametrize(
    ("reply_to", "proof"), [("desk@mail.far.example", "dkim"), (BOB, "no-proof"), ('""@b.c', "dkim")]
)
def test_any_other_reply_to_changes_nothing(office, reply_to, proof):
    assert office.move(office.deliver(proof=proof, more=f"Reply-To: {reply_to}\n"), True).rules[0].sender == X


@pytest.mark.parametrize("address", ['""@far.example', '" "@far.example', '"<"@far.example', '"<x"@far.example'])
def test_a_quoted_address_makes_no_rule_about_a_domain_or_another_address(office, address):
    raw = office.deliver(author=address, proof="no-proof")
    assert [office.move(raw, spam).rule for spam in (True, False)] == ["refused"] * 2
    office.move(office.deliver(), False, ADMIN, Way.ALLOW, recipients=[address])
    assert office.rules == []


@pytest.mark.parametrize("alias", ["shopping@example.test", "ann+shop@example.test", "anything@catch-all.test"])
def test_a_move_shows_an_alias(either_office, alias):
    office = either_office
    office.move(office.deliver(alias, action="tag"), False)
    assert (office.rules, office.published.users_at(alias.upper())) == ([ALLOWED], [ANN])
    with office.site.database.reading() as connection:
        assert aliases.addresses_of(connection, ANN) == [alias]
    applying.undo(office.site, ANN)
    assert office.published.users_at(alias) == []


def test_among_several_recipients_only_the_delivered_copy_can_name_the_alias(office):
    office.move(office.deliver("a@example.test", BOB), True)
    office.move(office.deliver("b@example.test", BOB, more="X-Original-To: b@example.test\n"), True)
    office.move(office.deliver(ANN, BOB, more=f"X-Original-To: {BOB}\n"), True)
    office.move(office.deliver(BOB, more=f"Delivered-To: {BOB}\n"), True)
    assert [office.published.users_at(to) for to in ("a@example.test", "b@example.test", BOB)] == [[], [ANN], []]


def test_a_login_without_a_domain_has_its_rules_under_its_address_once_that_is_known(office):
    office.move(office.deliver("shopping@example.test"), True, "ann")
    assert (office.rules, office.published.names_of("Ann")) == ([BLOCKED.replace(ANN, "ann")], ["ann"])
    office.move(office.deliver(ANN), False, "ann")
    assert (office.rules, set(office.published.names_of("ann"))) == ([ALLOWED], {ANN, "ann"})


def test_a_name_that_is_no_users_makes_no_rule(office):
    for user in ("@example.test", "anonymous", "ann"):
        office.move(b"From: x@far.example\n\nText.", True, user)
    for user in ("anonymous", "<>"):
        office.move(office.deliver(), True, user)
    assert office.rules == []


@pytest.mark.parametrize("odd", ["a\0b@far.example", "é" * 3000 + "@far.example", "%_'@far.example", "@", ""])
def test_no_address_stops_the_corrections_behind_it(either_office, odd):
    office = either_office
    raw = office.deliver(odd or BOB, author=odd, more=f"Reply-To: {odd}\nList-Id: <{odd}>\n", days_ago=1)
    for way in (Way.MOVE, Way.APPEND):
        applying.apply(office.site, [office.correction(raw, spam, way=way) for spam in (True, False, None)])
    regulars.keep_up(office.site)
    assert office.move(office.deliver(), True).rule == "made"


def test_a_forged_reference_names_no_delivery(office):
    ours = office.deliver(BOB).partition(b"\n")[0]
    office.move(ours + b"\nFrom: y@evil.example\n\nText.", False)
    assert (office.rules, office.published.users_at(BOB)) == ([], [])


def test_a_mail_programs_own_filter_makes_no_rules_and_teaches_nothing(office):
    for number in range(3):
        office.move(office.deliver(author=f"{number}@far.example"), True, way=Way.PROGRAM)
    assert (office.rules, office.taught) == ([], [])


def test_undo_takes_back_a_move_that_is_still_in_the_outbox(office):
    CORRECTION_OUTBOX.put(office.site.store, office.correction(office.deliver(), True))
    assert applying.undo(office.site, ANN) == (1, 1)
    applying.hand_over(office.site)
    assert (office.rules, office.taught) == ([], [])


def test_a_move_that_waited_does_not_undo_a_later_one(office):
    waited = office.correction(raw := office.deliver(), True)
    office.move(raw, False)
    assert (applying.apply(office.site, [waited])[0].rule, office.rules) == ("overruled", [ALLOWED])


def test_a_fault_in_the_rule_leaves_no_label_behind(either_office, monkeypatch):
    monkeypatch.setattr(rules, "insert_rules", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        either_office.move(either_office.deliver(), True)
    assert either_office.taught == []


def test_at_the_limit_the_oldest_blocks_make_room(office, monkeypatch):
    monkeypatch.setattr(rules, "MAX_PER_RECIPIENT", 2)
    office.move(office.deliver(), False)
    for author in ("a@spam.example", "b@spam.example"):
        office.move(office.deliver(author=author), True)
    assert office.rules == [BLOCKED.replace(X, "b@spam.example"), ALLOWED]
    office.put("block", "@a.example", ANN), office.put("block", "@b.example", ANN)
    assert office.move(office.deliver(), True).rule == "refused"
