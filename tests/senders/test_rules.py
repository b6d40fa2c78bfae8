"""Rules, correspondents and moves, from the database through the snapshot to a decision, on each database."""

import time

import pytest
from msgspec.structs import replace

from milterd.config import Config, DnsConfig, PolicyConfig
from milterd.corrections.moves import Move
from milterd.corrections.rule_making import erase_user, record_moves
from milterd.decisions import history
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.records import Record, new_reference
from milterd.errors import MilterdError
from milterd.filtering.policy import Policy, Scan
from milterd.mail.addresses import WHOLE_SITE, Scope
from milterd.mail.authors import authors_of
from milterd.mail.envelope import Envelope
from milterd.mail.headers import first_values, split_headers
from milterd.senders import correspondents, rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Match, Sent
from milterd.senders.lookup import Senders
from milterd.senders.sent import what_to_remember
from milterd.storage.site import Site
from tests.rigs.daemon import json_lines, run_milterd
from tests.senders.support import GOOD_CLIENT, OTHER_CLIENT

ANN, BOB, X = "ann@example.test", "bob@example.test", "x@far.example"


def labels(site, author=X, to=ANN, proof="dkim", sender="bounce@esp.example", client=OTHER_CLIENT, more=""):
    """Return the reasons that a newly started worker would give for a message."""
    headers, _ = split_headers(f"From: {author}\n{more}".encode())
    envelope = Envelope(queue_id="Q", client_address=client, sender=sender, recipients={to: []})
    standing = Senders(site.store).standing(envelope, headers, first_values(headers), tuple, True, True)
    outcome = Policy(PolicyConfig()).decide(Scan(3.0), envelope, standing=standing._replace(proof=proof)).overall
    return " ".join(adjustment.label for adjustment in outcome.adjustments)


def listed(site, *scope, **how):
    with site.database.reading() as connection:
        return [
            (rule.kind, rule.sender, rule.recipient)
            for rule in rules.list_rules(connection, Scope.of(scope) if scope else WHOLE_SITE, **how)
        ]


def put(site, kind, *names, **options):
    return rules.set_rule(site, kind, *names, made_by="root", **options)


def send(site, writer=ANN, to=X, message_id="id@example.test"):
    ACTIVITY_OUTBOX.put(site.store, Activity([Sent(writer, [to], message_id, True)]))
    correspondents.Publisher(site).keep_up()


def move(site, spam, is_signed, user=ANN, authors=(X,), references=()):
    made = Move(
        user=user,
        spam=spam,
        authors=list(authors),
        is_signed=is_signed,
        references=references,
        message_id="",
        digest="",
    )
    record_moves(site, [made])


def test_the_most_specific_rule_wins(site):
    pairs = [(sender, to) for to in ("", "@example.test", ANN) for sender in ("@far.example", X)]
    for number, pair in enumerate(pairs):
        rule = put(site, "allow" if number % 2 else "block", *pair)
        assert labels(site, "X+tag@FAR.example", "Ann+shop@Example.test") == ["blocked", "allowed:dkim"][number % 2]
        with site.database.reading() as connection:
            assert rules.rule_for(connection, X, ANN) == rule
    assert labels(site, "x@sub.far.example") == labels(site, f'"{X}" <y@evil.example>') == ""
    assert labels(site, proof="no-proof") == "allow-ignored:no-proof blocked"


def test_a_block_holds_for_any_from_and_the_envelope_but_an_allow_only_for_the_one_from(site):
    put(site, "block", X)
    put(site, "allow", "@good.example", unverified=True)
    assert labels(site, f"y@evil.example, {X}") == labels(site, "y@evil.example", sender=X) == "blocked"
    assert labels(site, "a@good.example", proof="") == "allowed:waived"
    assert labels(site, "y@evil.example", sender="a@good.example") == ""
    assert labels(site, "a@good.example", more="From: y@evil.example\n") == "allow-ignored:no-single-from"


def test_named_networks_stand_in_for_proof(site):
    put(site, "allow", X, networks=["2001:db8::/32", "192.0.2.0/28"])
    assert labels(site, proof="", client=GOOD_CLIENT) == "allowed:network"
    assert labels(site, proof="no-proof") == "allow-ignored:no-proof"


def test_junking_a_forgery_spares_the_sender_whom_a_network_proves(site):
    put(site, "allow", X, networks=[GOOD_CLIENT])
    move(site, spam=True, is_signed=False)
    assert labels(site, proof="no-proof") == "blocked-unverified:no-proof"
    assert labels(site, proof="no-proof", client=GOOD_CLIENT) == "allowed:network"

    reference, proved = new_reference(), (Adjustment("allowed", -3.0, "network", X, ""),)
    facts = (GOOD_CLIENT, X, [ANN], X, "", "pass", "", 0.0, "", 0.0)
    history.add_records(site, [Record(reference, "host", "Q", *facts, adjustments=proved)])
    move(site, spam=True, is_signed=False, references=[reference])
    assert labels(site, proof="no-proof", client=GOOD_CLIENT) == "blocked"


@pytest.mark.parametrize("name", ["ann", "@example.test", "<@example.test>"])
def test_only_one_user_is_erased_at_a_time(tmp_path, name):
    with pytest.raises(MilterdError, match=r"write user@domain$"):
        erase_user(Site(Config(store=str(tmp_path))), name)


@pytest.mark.parametrize("address", ['""@far.example', '" "@far.example', '"<"@far.example', '"<x"@far.example'])
def test_a_quoted_address_makes_no_rule_about_a_domain_or_another_address(tmp_path, address):
    site, headers = Site(Config(store=str(tmp_path))), [("From", address.encode())]
    move(site, spam=True, is_signed=False, authors=authors_of(headers))
    move(site, spam=True, is_signed=False, user=address)
    for arguments in ((headers, [ANN]), ([("From", X.encode())], [address])):
        with pytest.raises(MilterdError, match="is not one"):
            rules.allow_author(site, *arguments, "root")
    assert listed(site) == []


def test_a_scope_sees_and_changes_only_its_own_rules(site):
    for recipient in ("", "@example.test", ANN, "ann+x@example.test", "a_n@example.test", "ann@myexample.test"):
        put(site, "block", X, recipient)
    assert sorted(rule[2] for rule in listed(site, ANN)) == ["ann+x@example.test", ANN]
    assert [len(listed(site, scope)) for scope in ("@example.test", "a_n@example.test")] == [4, 1]
    assert [len(listed(site, search=text)) for text in ("MYEX", "%", "\0")] == [1, 0, 0]
    for recipient in ("", "@example.test", BOB):
        with pytest.raises(MilterdError, match="you cannot change"):
            put(site, "allow", X, recipient, scope=Scope.of([ANN]))
        with pytest.raises(MilterdError, match="you cannot change"):
            rules.remove_rule(site, X, recipient, scope=Scope.of([ANN]))


def test_the_opposite_move_replaces_a_rule_and_a_forgery_leaves_the_real_sender_alone(site):
    def both():
        return labels(site), labels(site, proof="no-proof").rpartition(" ")[2]

    move(site, False, False)
    assert listed(site) == []
    move(site, False, True)
    move(site, True, False)
    assert both() == ("allowed:dkim", "blocked-unverified:no-proof")
    move(site, True, True)
    move(site, True, False)
    assert both() == ("blocked", "blocked")
    assert labels(site, to=BOB) == ""
    move(site, False, True)
    assert both() == ("allowed:dkim", "allow-ignored:no-proof")
    move(site, None, False)
    assert listed(site) == []


def test_a_move_changes_no_rule_set_by_hand_and_writing_lifts_its_block(site):
    put(site, "allow", X, BOB)
    for user in (ANN, BOB):
        move(site, True, True, user)
    assert (labels(site), labels(site, to=BOB)) == ("blocked", "allowed:dkim")
    send(site)
    assert labels(site) == "correspondent:dkim"
    assert rules.withdraw_corrections(site, ANN) == 1


def test_a_user_sets_rules_only_for_an_own_address(site, dns):
    site.config = replace(site.config, dns=DnsConfig((dns.nameserver,)))
    record = Record(new_reference(), "mx", "Q", "", "", [ANN, "bob@a.test", "bob@b.test"], X, "", "tag", "", 9, "m", 0)
    history.add_records(site, [record])
    for user in ("@example.test", "anonymous", "bob", "a b@example.test"):
        move(site, True, False, user, references=[record.reference])
    move(site, True, False, "ann", ["y@evil.example"], [record.reference])
    assert listed(site) == []
    move(site, True, False, "ann", references=[record.reference])
    assert listed(site) == [("block", X, ANN)]


def test_at_the_limit_the_oldest_corrections_make_room(site, monkeypatch):
    monkeypatch.setattr(rules, "MAX_PER_RECIPIENT", 2)
    move(site, False, True)
    for author in ("a@spam.example", "b@spam.example"):
        move(site, True, True, authors=[author])
    assert listed(site) == [("block", "b@spam.example", ANN), ("allow", X, ANN)]
    put(site, "block", "@a.example", ANN), put(site, "block", "@b.example", ANN)
    with pytest.raises(MilterdError, match="at most 2 rules"):
        put(site, "block", "@c.example", ANN)


def test_sent_mail_is_kept_as_hashes_and_is_bounded_by_number_and_age(site, monkeypatch):
    monkeypatch.setattr(correspondents, "MAX_LATE_HASHES", 15)
    monkeypatch.setattr(correspondents, "MAX_HASHES", 22)
    others = [f"p{number}@far.example" for number in range(20)]
    for other in others:
        send(site, to=other, message_id=other)
    assert {labels(site, other) for other in others} == {"correspondent:dkim"}
    assert not any(b"far.example" in path.read_bytes() for path in site.store.senders.iterdir())

    def known():
        correspondents.prune(site)
        correspondents.publish_hashes(site)
        return [other for other in others if labels(site, other, BOB, more=f"References: <a@b> <{other}> <c@d>\n")]

    assert known() == others[10:]
    next_year = time.time_ns() + 366 * 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: next_year)
    assert known() == []


def test_a_damaged_snapshot_is_written_anew(site):
    put(site, "block", "pest@far.example")
    send(site)
    for path in site.store.senders.iterdir():
        path.write_bytes(path.read_bytes()[:-3])
    assert labels(site) == ""
    rules.publish_rules(site)
    correspondents.publish_hashes(site)
    assert (labels(site, "pest@far.example"), labels(site)) == ("blocked", "correspondent:dkim")


@pytest.mark.parametrize(
    ("sender", "recipients", "more", "expected"),
    [
        (ANN, 25, "Auto-Submitted: no", "personal"),
        (ANN, 26, "", "ID only"),
        (ANN, 1, "List-Unsubscribe: <mailto:u@example.test>\nPrecedence: bulk", "ID only"),
        ("www-data@host.test", 1, "", "ID only"),
        ("", 1, "", None),
        ("MAILER-DAEMON@example.test", 1, "", None),
        ("SRS0=ab=cd=far.example=x@example.test", 1, "", None),
        (ANN, 1, "Auto-Submitted: Auto-Replied (vacation)", None),
        (ANN, 1, "Precedence: bulk", None),
        (ANN, 1, "X-Autoreply: yes", None),
        (ANN, 1, "X-Auto-Response-Suppress: All\nIn-Reply-To: <a@b>", None),
        (ANN, 1, "Content-Type: multipart/report; report-type=disposition-notification", None),
        (ANN, 1, "Resent-From: ann@example.test", None),
        (ANN, 1, "Delivered-To: ann@example.test", None),
    ],
)
def test_only_what_a_person_writes_to_a_few_makes_correspondents(sender, recipients, more, expected):
    envelope = Envelope(queue_id="Q", sender=sender, recipients={f"r{n}@far.example": [] for n in range(recipients)})
    sent = what_to_remember(envelope, first_values(split_headers(more.encode())[0]), ANN)
    assert (sent and ("personal" if sent.is_personal else "ID only")) == expected


def test_the_commands_set_list_and_remove_rules(tmp_path):
    site = Site(Config(store=str(tmp_path)))

    def senders(*arguments, **options):
        return run_milterd("senders", *arguments, "--store", tmp_path, **options)

    assert "verified mail" in senders("allow", "<Billing@Bücher.example>", "--for", "@Example.test").stdout
    now = time.time()
    ACTIVITY_OUTBOX.put(
        site.store, Activity([], [Match("billing@xn--bcher-kva.example", "@example.test", "allow", now)])
    )
    (rule,) = json_lines(senders("list", "--json").stdout)
    assert (rule["last_matched"], bool(rule["made_by"])) == (now, True)
    refused = senders("remove", "billing@bücher.example", check=False)
    assert (refused.returncode, "there is no rule" in refused.stderr) == (1, True)
    senders("remove", "billing@bücher.example", "--for", "@example.test")
    assert listed(site) == []


def test_a_list_is_taken_as_people_save_it_and_whole_or_not_at_all(tmp_path):
    def block(text):
        return run_milterd("senders", "block", "-", "--store", tmp_path / "new", stdin=text, check=False)

    refused = block(b"ok@c.example\n\nblacklist_from *@c.example\n")
    assert (refused.returncode, "line 3" in refused.stderr) == (1, True)
    assert "2 senders" in block(b"\xef\xbb\xbf# Pests\r\nA@a.example \r\n\r\n@b.example  # all\r\na@a.example").stdout
    site = Site(Config(store=str(tmp_path / "new")))
    assert listed(site) == [("block", "@b.example", ""), ("block", "a@a.example", "")]
    removed = run_milterd("senders", "remove", "-", "--store", tmp_path / "new", stdin=b"@B.example\nno@rule.example\n")
    assert ("Removed 1 rule " in removed.stdout, listed(site)) == (True, [("block", "a@a.example", "")])


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        *((name, "write @far.example for") for name in ("far.example", "*@far.example", ".far.example")),
        *((name, "write one user@") for name in ("", "@", "x", "a@b@c", "A <a@b.example>", "a@b,c@d", "\udcff@b")),
        *((name, "the mail server's own") for name in ("192.0.2.1", "192.0.2.0/24", "[2001:db8::1]")),
        ("*.far.example", "a rule for each subdomain"),
        ("@xyz", "would not cover the domains under it"),
    ],
)
def test_what_is_not_a_sender_is_refused_with_the_fix(tmp_path, name, fix):
    with pytest.raises(MilterdError, match=fix):
        put(Site(Config(store=str(tmp_path))), "block", name)
