"""Recipients' own digests, their links, and which digests let mail expire."""

import email
import email.policy
import re
import time
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from milterd.config import PolicyConfig, RecipientConfig, WebConfig
from milterd.mail.addresses import Scope
from milterd.quarantine import links
from milterd.quarantine.digest import HOUR_OF_DAY, other_domains, send_daily_digest, send_digests
from milterd.quarantine.digest_faults import digest_problem
from milterd.quarantine.digest_text import without_links
from milterd.quarantine.expiry import expire
from milterd.quarantine.reviewers import Reviewer
from tests import made_up
from tests.quarantine.support import (
    DAY,
    because,
    change_settings,
    decide,
    entry_of,
    listed,
    open_site,
    put,
    put_hostile,
    states,
)

PAGE = "https://mail.example.org/milterd"
ANN, BOB = "ann@example.test", "bob@example.test"


@pytest.fixture
def site(site):
    site.config = replace(site.config, web=WebConfig(url=PAGE))
    change_settings(site, digest_to=())
    return site


@pytest.fixture
def one_site(tmp_path, listener):
    return open_site(tmp_path, listener=listener, web_url=PAGE, digest_to=())


def digests(listener):
    return {
        mail.recipients[0][9:-1]: email.message_from_bytes(mail.data, policy=email.policy.default)
        for mail in listener.received
    }


def body(mail, kind="plain"):
    return mail.get_body([kind]).get_content()


def problem(site):
    with site.database.reading() as connection:
        return digest_problem(connection)


def token_in(text):
    return re.search(rf"{PAGE}/my/([^/]+)/", text)[1]


def test_each_recipient_gets_one_digest_of_their_own_mail(site, listener):
    put(site, made_up.compose("Jo <jo@shop.example>", "For both", "x"), to=["Ann+a@example.test", ANN, BOB])
    put(site, made_up.compose("jo@shop.example", "Für Ann", "x"), to=[ANN], delivered_to=[BOB])

    assert [send_digests(site, time.time()).recipients for _ in range(2)] == [3, 0]

    ann, bob = digests(listener)[ANN], digests(listener)[BOB]
    assert [mail["Subject"] for mail in (ann, bob)] == ["2 messages held as spam", "1 message held as spam"]
    for kind in ("plain", "html"):
        assert "Für Ann" in body(ann, kind) and "jo@shop.example" in body(bob, kind)
        assert "ann" not in body(bob, kind).replace(token_in(body(bob, kind)), "").lower()
        assert links.verify(site, token_in(body(bob, kind))) == Reviewer.recipient(BOB)
    assert digests(listener)["ann+a@example.test"]["Subject"] == "1 message held as spam"
    assert bob["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert bob["Auto-Submitted"] == "auto-generated" and listener.received[0].mail == "MAIL FROM:<>"
    assert f"List-Unsubscribe: <{PAGE}/my/".encode() in listener.received[0].data


@pytest.mark.parametrize(
    "text",
    ["http://a.example/x", "WWW.b.example", "see c.example", "192.0.2.1/x", "пример.рф", "d\u3002example", "tel:123"],
)
def test_nothing_like_a_link_survives(text):
    assert not re.search(r"\w[.\u3002]\w|:\S", without_links(text))
    assert without_links("Re: $4.50 for 1,200.5 kg. Yes.") == "Re: $4.50 for 1,200.5 kg. Yes."


def test_the_only_links_and_markup_are_ours(one_site, listener):
    raw = (one_site.store.held_new / put_hostile(one_site)).read_bytes().partition(b"\n")[2]
    put(one_site, raw, to=[ANN])
    put(one_site, made_up.compose('"http://a.example" <www.b.example/x@c.example>', "https://d.example", "x"), to=[ANN])

    send_digests(one_site, time.time())

    (mail,) = digests(listener).values()
    assert not re.search("<script|<img|\x1b|\u202e", body(mail, "html"))
    for kind in ("plain", "html"):
        assert set(re.findall(r"\w+://[\w.]+|www\.\w+", body(mail, kind))) == {"https://mail.example.org"}


def test_digests_go_only_to_ordinary_addresses_of_the_sites_own_domains(one_site, listener):
    policy = PolicyConfig(recipients={"@named.test": RecipientConfig()}, spam_traps=("trap",))
    one_site.config = replace(one_site.config, policy=policy)
    mailers = {ANN: "virtual", "a@relayed.test": "smtp", "a@named.test": "smtp", "a@example.org": "smtp"}
    put(one_site, to=[*mailers, "trap@example.test", "x%relayed.test@example.test", "bare"], mailers=mailers)
    put(one_site, to=["a@from-inside.test"], client_address="::ffff:10.0.0.1")
    put(one_site, to=["a@by-smart-host.test"], client_address="10.0.0.1", mailers={"a@by-smart-host.test": "relay"})

    send_digests(one_site, time.time())

    assert set(digests(listener)) == {ANN, "a@named.test", "a@example.org"}
    assert other_domains(one_site) == ["@by-smart-host.test", "@from-inside.test", "@relayed.test"]


@pytest.mark.parametrize("mailers", [{}, {ANN: "relay"}])
@pytest.mark.parametrize("client", ["192.0.2.1", "2001:db8::1", "127.0.0.1", "", "::ffff:10.0.0.7"])
def test_an_outsiders_mail_shows_a_domain_to_be_the_sites_own(one_site, listener, client, mailers):
    one_site.config = replace(one_site.config, policy=PolicyConfig(internal_networks=(), relays=("10.0.0.7",)))
    put(one_site, to=[ANN], client_address=client, mailers=mailers)

    send_digests(one_site, time.time())

    assert (set(digests(listener)), other_domains(one_site)) == ({ANN}, [])


def test_a_link_ends_when_altered_old_or_revoked(site):
    ann, bob = (token_in(links.link_for(site, address)) for address in (ANN, BOB))
    name, expires, signature = ann.split(".")
    altered = [
        f"{bob.split('.')[0]}.{expires}.{signature}",
        f"{name}.{int(expires) + 1}.{signature}",
        f"{name}.0{expires}.{signature}",
        *(ann[:-1], f"{ann}é", "", "..", "AA.1.x", "\udcff.1.x", f"{name}.{'9' * 5000}.x"),
    ]
    for token in altered:
        with pytest.raises(links.BadLink, match="does not work"):
            links.verify(site, token)
    with pytest.raises(links.BadLink, match="expired"):
        links.verify(site, ann, time.time() + links.LINK_DAYS * DAY + 5)

    assert links.revoke(site, Scope.of(["Ann@example.test"])) == 1

    assert [links.verify(site, token).name for token in (bob, token_in(links.link_for(site, ANN)))] == [BOB, ANN]
    with pytest.raises(links.BadLink):
        links.verify(site, ann)
    assert links.revoke(site, Scope.of(["@example.test"])) == 2


def test_only_a_copy_whose_recipient_was_told_expires(site, listener):
    held_id = put(site, to=[ANN, BOB, "cy@example.test"])
    links.set_digest(site, Reviewer.recipient(BOB), wanted=False)
    listener.refuse("cy@", "550 unknown")

    send_digests(site, time.time())
    expire(site, time.time() + 40 * DAY)

    assert states(site, held_id) == {"ann": "expired", "bob": "held", "cy": "held"}


@pytest.mark.parametrize("stage", [".", "RCPT"])
def test_a_hang_up_on_one_digest_stops_no_other_and_is_reported(one_site, listener, stage):
    put(one_site, to=[ANN, BOB], age=2 * DAY)
    change_settings(one_site, digest_to=("it@example.test",))
    listener.answer = lambda line, to: None if line.startswith(stage) and ANN in repr((line, to)) else "250 ok"

    send_daily_digest(one_site, time.time())

    assert set(digests(listener)) == {BOB, "it@example.test"} and f"the digest for {ANN} failed" in problem(one_site)
    listener.accept_all()
    send_daily_digest(one_site, time.time())
    assert (ANN in digests(listener)) == (stage == "RCPT")  # A digest that may have arrived waits for tomorrow.
    send_digests(one_site, time.time())
    assert len(listener.received) == 3 and problem(one_site) == ""


def test_a_page_without_tls_gets_no_one_click_header(tmp_path, listener):
    site = open_site(tmp_path, listener=listener, web_url="http://mail.example.test/", digest_to=())
    put(site, to=[ANN])

    send_digests(site, time.time())

    assert "List-Unsubscribe" in digests(listener)[ANN] and "List-Unsubscribe-Post" not in digests(listener)[ANN]


def test_a_blocked_senders_mail_is_in_no_digest_comes_last_and_expires(site, listener):
    change_settings(site, digest_to=("it@example.test",))
    blocked = put(site, to=[ANN], score=5.0, outcomes=because("blocked", to=[ANN]))
    mixed, other = put(site, to=[ANN, BOB], score=6.0, outcomes=because("blocked", to=[ANN])), put(site, to=[BOB])
    spam = put(site, to=[ANN], score=20.0)

    assert (listed(site), listed(site, Reviewer.recipient(ANN))) == (
        [mixed, other, spam, blocked],
        [spam, blocked, mixed],
    )
    decide(site, "delete", spam)
    assert send_digests(site, time.time())[:2] == (2, 1) and ANN not in digests(listener)
    expire(site, time.time() + 31 * DAY)
    assert blocked in listed(site, state="expired")


def test_a_digest_says_who_wrote_and_where_replies_go(one_site, listener):
    address = "x" * 60 + "@mail.evil.example"
    raw = f'From: "PayPal <service@paypal.example>" <{address}>\nReply-To: crook@else.example\n\nx\n'
    put(one_site, raw.encode(), to=[ANN], proof="no-proof", outcomes=because("forged", to=[ANN]))
    put(one_site, b"From: jo@shop.example\n\nx\n", to=[ANN], proof="dkim")

    send_digests(one_site, time.time())

    for kind in ("plain", "html"):
        text = body(digests(listener)[ANN], kind).replace("[.]", ".")
        for words in (address, "Probably forged", "only text", "address: crook@else.example", "come from shop.example"):
            assert words in text


def test_a_recipient_gets_one_digest_a_day(site, listener):
    morning = (datetime.now() + timedelta(days=2)).replace(hour=HOUR_OF_DAY, minute=30).timestamp()
    for moment in (morning, morning + 3600, morning + DAY + 3600):
        put(site)
        send_daily_digest(site, moment)

    assert [re.search(rb"Subject: (\d)", mail.data)[1] for mail in listener.received] == [b"1", b"2"]


@pytest.mark.parametrize(
    "unread", ["postmaster", "Root@example.test", "postmaster@localhost", "postmaster@mx.example.test"]
)
def test_a_digest_to_an_unread_mailbox_lets_nothing_expire(tmp_path, listener, unread, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "mx")
    site = open_site(tmp_path, listener=listener, digest_to=(unread,))
    held_id, later = put(site), time.time() + 40 * DAY
    assert [send_digests(site, time.time()).listed for _ in range(2)] == [1, 0]
    change_settings(site, digest_to=("postmaster@example.test",))
    expire(site, later)
    assert (listed(site), entry_of(site, held_id).expires) == ([held_id], None)

    assert send_digests(site, time.time()).listed == 1
    expire(site, later)

    assert listed(site, state="expired") == [held_id]
