"""Rules in the database and in the published copy, and the commands that set them."""

import time

import pytest

from milterd.cli.senders import caveat
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope
from milterd.senders import rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Match
from milterd.senders.own_domains import note_domains
from milterd.senders.published import Published
from milterd.senders.rule import Rule, parse_sender, parse_senders, recipient_names, sender_names
from milterd.storage.layout import Store
from milterd.storage.site import Site
from tests.corrections.office import Office
from tests.rigs.daemon import json_lines, run_milterd

ANN, BOB, X = "ann@example.test", "bob@example.test", "x@far.example"


def listed(site, *scope, **how):
    with site.database.reading() as connection:
        found = rules.list_rules(connection, Scope.of(scope) if scope else WHOLE_SITE, **how)
    return [(rule.kind, rule.sender, rule.recipient) for rule in found]


def put(site, kind, sender, recipient="", **options):
    return rules.set_rules(site, kind, [sender], recipient, made_by="root", **options)


def published(site):
    found = Published(site.store)
    found.refresh()
    return found


def test_the_most_specific_rule_comes_first(site):
    senders = ("@*.example", "@*.far.example", "@far.example", X, f"p@q.example via {X}")
    for to in ("", "@example.test", ANN):
        for sender in senders:
            (made,) = put(site, "block", sender, to).made
            names = published(site).named(sender_names("x+tag@far.example", "p@q.example"))
            first = published(site).rules(names, recipient_names("Ann+shop@Example.test"))[0]
            with site.database.reading() as connection:
                assert rules.rules_for(connection, X, ANN, "p@q.example")[0] == made
            assert (first.sender, first.recipient) == (sender, to)


def test_a_wide_rule_covers_all_under_a_domain_and_nothing_that_only_ends_like_it(site):
    put(site, "block", "@*.Far.example")
    covered = [published(site).named(sender_names(f"x@{domain}far.example")) for domain in ("", "a.b.", "so")]
    assert covered == [["@*.far.example"], ["@*.far.example"], []]


def test_a_network_can_be_blocked_and_not_allowed(site):
    for network in ("192.0.2.77/28", "[2001:DB8::]/32", "203.0.113.9"):
        put(site, "block", network)
    clients = ("192.0.2.65", "::ffff:192.0.2.65", "2001:db8:1::1", "203.0.113.9", "192.0.2.1", "unknown")
    found = [published(site).named(published(site).networks_of(client)) for client in clients]
    assert found == [["192.0.2.64/28"]] * 2 + [["2001:db8::/32"], ["203.0.113.9/32"], [], []]
    with pytest.raises(MilterdError, match="allow a sender with --network"):
        put(site, "allow", "192.0.2.0/24")


def test_a_new_rule_says_what_it_replaces_and_an_allow_keeps_its_networks(site):
    (block,) = put(site, "block", X).made
    assert put(site, "allow", X, networks=["192.0.2.0/28"]).replaced == [block]
    (allow,), replaced = put(site, "allow", X, networks=["2001:db8::/32"])
    assert (allow.networks, replaced) == (("192.0.2.0/28", "2001:db8::/32"), [])
    assert put(site, "allow", X).made[0].networks == allow.networks


def test_an_allow_and_a_block_of_unverified_mail_go_together_and_are_removed_singly(site):
    put(site, "allow", X, ANN)
    assert put(site, "block", X, ANN, unverified=True).replaced == put(site, "allow", X, ANN).replaced == []
    assert published(site).personal_kinds([X]) == {("allow", False), ("block", True)}
    rules.remove_rules(site, [X], ANN, kind="allow")
    assert listed(site) == [("block", X, ANN)]
    assert len(put(site, "allow", X, ANN, unverified=True).replaced) == 1


def test_a_scope_sees_and_changes_only_its_own_rules(site):
    for recipient in ("", "@example.test", ANN, "ann+x@example.test", "a_n@example.test", "ann@myexample.test"):
        put(site, "block", X, recipient)
    assert [len(listed(site, scope)) for scope in ("@example.test", "a_n@example.test", ANN)] == [4, 1, 1]
    for recipient in ("", "@example.test", BOB, "ann+x@example.test"):
        with pytest.raises(MilterdError, match="you cannot change"):
            put(site, "allow", X, recipient, scope=Scope.of([ANN]))
        with pytest.raises(MilterdError, match="you cannot change"):
            rules.remove_rules(site, [X], recipient, scope=Scope.of([ANN]))


def test_a_recipient_that_is_only_syntax_is_not_the_whole_site(site):
    put(site, "block", X)
    with pytest.raises(MilterdError, match="there is no rule"):
        rules.remove_rules(site, [X], "<>")


def test_a_search_finds_the_rules_that_cover_an_address(site):
    for sender in ("@pests.example", "@*.example", "@other.test"):
        put(site, "block", sender)
    searches = ("Bob <bob@Pests.example>", "a.pests.example", "OTHE", "%", "\0")
    assert [len(listed(site, search=text)) for text in searches] == [2, 1, 1, 0, 0]


def test_a_recipient_is_told_that_the_admins_block_stands(site):
    put(site, "block", "@far.example")
    with pytest.raises(MilterdError, match=r"the mail admin has blocked @far\.example"):
        rules.set_rules(site, "allow", [X], ANN, made_by=ANN)
    put(site, "allow", X)
    assert rules.set_rules(site, "allow", [X], ANN, made_by=ANN).made


@pytest.mark.parametrize(
    ("kind", "sender", "said"),
    [
        ("block", ANN, "milterd outgoing stop"),
        ("block", "@example.test", "milterd outgoing stop"),
        ("allow", "@far.example", "add --network 198.51.100.66"),
        ("block", X, ""),
        ("allow", ANN, ""),
    ],
)
def test_a_rule_says_what_it_will_not_do(tmp_path, kind, sender, said):
    site = Site(Config(store=str(tmp_path)))
    Office(site).deliver(ANN, proof="no-proof")
    found = caveat(site, Rule(sender, "", kind))
    assert (said in found, bool(found)) == (True, bool(said))


def test_a_rule_for_a_mistyped_domain_is_questioned(tmp_path):
    def warnings(recipient):
        return run_milterd("senders", "block", X, "--for", recipient, "--store", tmp_path).stderr

    assert "spelling" not in warnings(ANN)  # A new site has had no mail for any domain.
    note_domains(Store(str(tmp_path)), "198.51.100.66", {"example.test": "virtual"}, ())
    assert "spelling" not in warnings(BOB) + warnings("@Example.test")
    assert "check the spelling of --for" in warnings("ann@exmaple.test")


def test_a_list_in_another_encoding_is_refused_by_name():
    assert parse_senders(f"{X}  # für Ann\n".encode("cp1252")) == [X]
    with pytest.raises(MilterdError, match="line 1: it is not UTF-8 text"):
        parse_senders(X.encode("utf-16"))


def test_too_many_rules_are_refused(site, monkeypatch):
    monkeypatch.setattr(rules, "MAX_PER_RECIPIENT", 2)
    with pytest.raises(MilterdError, match="at most 2 rules"):
        rules.set_rules(site, "block", ["@a.example", "@b.example", "@c.example"], ANN, made_by="root")
    assert listed(site) == []


@pytest.mark.parametrize(
    ("recipient", "made_by", "is_correction", "by_admin"),
    [
        (ANN, ANN, False, False),
        (ANN, "ann", True, False),
        (ANN, "ann", False, True),
        (ANN, "root", True, True),
        ("", "", False, True),
    ],
)
def test_a_rule_knows_whether_its_recipient_made_it(recipient, made_by, is_correction, by_admin):
    assert Rule(X, recipient, "block", is_correction=is_correction, made_by=made_by).by_admin == by_admin


def test_the_commands_set_list_and_remove_rules(tmp_path):
    site = Site(Config(store=str(tmp_path)))

    def senders(*arguments, **options):
        return run_milterd("senders", *arguments, "--store", tmp_path, **options)

    put(site, "block", "billing@bücher.example", "@example.test")
    said = senders("allow", "Bücher <Billing@Bücher.example>", "--for", "@Example.test").stdout
    assert "verified mail.\nThis replaces a rule that root made: billing@xn--bcher-kva.example is blocked" in said
    now = time.time()
    match = Match("billing@xn--bcher-kva.example", "@example.test", "allow", now)
    ACTIVITY_OUTBOX.put(site.store, Activity([], [match]))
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


@pytest.mark.parametrize("typed", ["Shop <X@far.example>", '"Shop, y@z.example" <x@far.example>', " <x@far.example.> "])
def test_a_sender_can_be_pasted_with_its_name(typed):
    assert parse_sender(typed) == X


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        *((name, "write @far.example for") for name in ("far.example", "*@far.example")),
        *((name, r"write @\*.far.example for") for name in (".far.example", "*.far.example", "*@*.far.example")),
        *((name, "write one user@") for name in ("", "@", "@*", "@*.", "x", "a@b@c", "a@b,c@d", "\udcff@b")),
        *((name, "write one user@") for name in ("a b@c.example", '""@c.example', "<a@b.example>, <c@d.example>")),
        ("0.0.0.0/0", "too wide"),
        ("192.0.2", "is not a network"),
        ("@xyz", r"write @\*.xyz"),
    ],
)
def test_what_is_not_a_sender_is_refused_with_the_fix(name, fix):
    with pytest.raises(MilterdError, match=fix):
        parse_sender(name)
