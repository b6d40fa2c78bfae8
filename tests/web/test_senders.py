"""Rules for senders on the page, and what they did to a held message."""

import re
from html import unescape

import pytest

from milterd.decisions import history
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.records import Outcome, Record
from milterd.quarantine import links
from milterd.senders import rules
from milterd.web import logins, senders
from tests.quarantine.support import because, put
from tests.web.support import NAME, PASSWORD, WEB_URL

ANN, BOB = "ann@example.test", "bob@example.org"


def stored(site):
    with site.database.reading() as connection:
        return [(rule.kind, rule.sender, rule.recipient, rule.unverified) for rule in rules.list_rules(connection)]


def test_an_admin_adds_and_removes_rules(site, browser, url):
    browser.visit(url + "/senders")

    browser.fill(sender="example.net")
    browser.click("[value=block]")
    browser.follow("#add button")
    assert "write @example.net for the whole domain" in browser.one("[role=alert]").text
    assert browser.one("#add [name=sender]").get_attribute("value") == "example.net"
    browser.fill(sender="@Example.net")
    browser.follow("#add button")
    browser.fill(sender="scanner@example.net", recipient=ANN)
    browser.click("[name=unverified]")
    browser.follow("#add button")

    assert stored(site) == [("block", "@example.net", "", False), ("allow", "scanner@example.net", ANN, True)]
    assert all(f"by {NAME}" in rule and "not matched yet" in rule for rule in browser.texts(".rule"))
    browser.follow(".rule button")
    assert len(stored(site)) == len(browser.texts(".rule")) == 1


def test_rules_that_cover_an_address_are_found_and_only_the_one_meant_is_changed(site, browser, url):
    rules.set_rules(site, "allow", ["@pests.example"], made_by=NAME, networks=["192.0.2.0/24"])
    rules.set_rules(site, "block", ["@pests.example"], made_by=NAME, unverified=True)
    browser.visit(url + "/senders?q=bob@pests.example")
    assert browser.texts(".rule .tag") == ["Allowed", "Blocked"]

    browser.follow(".rule:has(.block) button")
    browser.fill(sender="@pests.example")
    browser.follow("#add button")
    (left,) = browser.texts(".rule")
    assert "Allowed" in left and "192.0.2.0/24" in left

    browser.fill(sender="@pests.example")
    browser.click("[value=block]")
    browser.follow("#add button")
    assert "Before, mail from @pests.example was allowed" in browser.one("#outcome").text


def test_rules_are_paged_and_searched(site, admin, monkeypatch):
    monkeypatch.setattr(senders, "PAGE", 2)
    for number in range(3):
        rules.set_rules(site, "block", [f"s{number}@example.net"], made_by=NAME)

    def shown(query):
        return re.findall(r'name="sender" value="s(\d)', admin.get(f"/senders?{query}").text)

    assert [shown(query) for query in ("", "page=2", "page=9", "q=S1@")] == [["0", "1"], ["2"], ["2"], ["1"]]


def test_a_limited_login_sets_rules_only_for_its_own_and_cannot_waive_proof(site, visit):
    logins.set_password(site, "carol", PASSWORD, ["@example.test"])
    carol = visit()
    carol.log_in("carol")
    form = carol.hidden_fields("/senders") | {"kind": "allow", "sender": "a@example.net", "unverified": "on"}

    answers = [carol.post("/senders/add", data=form | {"recipient": to}) for to in ("", BOB, "@example.org", ANN)]

    assert [answer.status_code for answer in answers] == [400, 400, 400, 303]
    assert stored(site) == [("allow", "a@example.net", ANN, False)]


def test_each_recipient_sees_only_their_own_reasons(site, admin):
    held_id = put(site, to=[ANN, BOB])
    ignored = Adjustment("allow-ignored", 0.0, "no-proof", "a`b`@example.net", ANN)
    blocked = Adjustment("blocked", 2.5, "", "@example.net", BOB)
    outcomes = [Outcome("hold", adjustments=(adjustment,)) for adjustment in (ignored, blocked)]
    record = Record(held_id, "", "", "", "", [ANN, BOB], "", "", "hold", "", 9.0, "", 0, outcomes=outcomes)
    history.add_records(site, [record])

    admins = unescape(admin.get(f"/message/{held_id}").text)
    anns = unescape(admin.get(f"/{links.link_for(site, ANN).removeprefix(WEB_URL)}message/{held_id}").text)

    assert f"For {ANN}: {ignored.sentence}" in admins and f"For {BOB}: {blocked.sentence} Points: +2.5." in admins
    assert "did not count: nothing proves who sent this message" in anns and BOB not in anns and "blocked" not in anns


@pytest.mark.parametrize(
    ("author", "is_offered"),
    [
        ("new@example.net", True),
        ("known@example.net", False),
        *((odd, False) for odd in ("<@example.net>", '""@example.net', "*@example.net", "a@[192.0.2.1]")),
    ],
)
def test_releasing_offers_to_allow_one_address_that_is_not_yet_allowed(site, admin, author, is_offered):
    rules.set_rules(site, "allow", ["known@example.net"], made_by=NAME, networks=["192.0.2.0/24"])
    held_id = put(site, f"From: {author}\n\ncasino\n".encode(), to=[ANN])
    form = admin.hidden_fields("/") | {"action": "release", "id": held_id}

    page = admin.post("/act", data=form, follow_redirects=True).text

    assert "Released 1 message" in page and ("Always allow this sender" in page) == is_offered
    assert len(stored(site)) == 1


def test_an_admin_is_not_invited_to_trust_a_forgers_network(site, admin):
    held_id = put(site, proof="no-proof", outcomes=because("forged"))
    assert "also trusts the server" in admin.get(f"/message/{held_id}").text

    form = admin.hidden_fields(f"/message/{held_id}") | {"action": "release", "agreed": "yes", "ids": held_id}
    page = admin.post("/act", data=form, follow_redirects=True).text

    assert "Released 1 message" in page and "Always allow" not in page


@pytest.mark.parametrize("is_forged", [True, False])
def test_blocking_a_forgery_spares_the_genuine_sender(site, admin, is_forged):
    outcomes = because(*["forged"] * is_forged, to=[ANN])
    held_id = put(site, b"From: security@bank.example\n\nSign in\n", to=[ANN], proof="no-proof", outcomes=outcomes)
    form = admin.hidden_fields("/") | {"kind": "block", "recipient": ANN}

    page = admin.post(f"/senders/add-for-message?held_id={held_id}", data=form, follow_redirects=True).text

    assert stored(site) == [("block", "security@bank.example", ANN, is_forged)]
    assert ("unless it is proved to be theirs" in page) == is_forged
