"""Recipients' own digests, their links, and which digests let mail expire."""

import email
import email.policy
import re
import time
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from milterd.config import PolicyConfig, RecipientConfig, WebConfig
from milterd.quarantine import links
from milterd.quarantine.digest import HOUR_OF_DAY, send_daily_digest, send_digests
from milterd.quarantine.digest_text import without_links
from milterd.quarantine.expiry import expire
from milterd.quarantine.reviewers import Reviewer
from tests import made_up
from tests.quarantine.support import DAY, change_settings, entry_of, listed, open_site, put, put_hostile, states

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


def token_in(text):
    return re.search(rf"{PAGE}/my/([^/]+)/", text)[1]


def test_each_recipient_gets_one_digest_of_their_own_mail(site, listener):
    put(site, made_up.compose("Jo <jo@shop.example>", "For both", "x"), to=["Ann+a@example.test", ANN, BOB])
    put(site, made_up.compose("jo@shop.example", "Für Ann", "x"), to=[ANN], delivered_to=[BOB])

    assert [send_digests(site, time.time()).recipients for _ in range(2)] == [2, 0]

    ann, bob = digests(listener)[ANN], digests(listener)[BOB]
    assert [mail["Subject"] for mail in (ann, bob)] == ["2 messages held as spam", "1 message held as spam"]
    for kind in ("plain", "html"):
        assert "Für Ann" in body(ann, kind) and "jo@shop.example" in body(bob, kind)
        assert "ann" not in body(bob, kind).replace(token_in(body(bob, kind)), "").lower()
        assert links.verify(site, token_in(body(bob, kind))) == Reviewer.recipient(BOB)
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
    put(one_site, to=["a@from-inside.test"], client_address="10.0.0.1")
    put(one_site, to=["a@by-smart-host.test"], client_address="10.0.0.1", mailers={"a@by-smart-host.test": "relay"})

    sent = send_digests(one_site, time.time())

    assert set(digests(listener)) == {ANN, "a@named.test", "a@example.org"}
    assert sent.other_domains == ["@by-smart-host.test", "@from-inside.test", "@relayed.test"]


@pytest.mark.parametrize("mailers", [{}, {ANN: "relay"}])
@pytest.mark.parametrize("client", ["192.0.2.1", "2001:db8::1", "127.0.0.1", "", "10.0.0.7"])
def test_an_outsiders_mail_shows_a_domain_to_be_the_sites_own(one_site, listener, client, mailers):
    one_site.config = replace(one_site.config, policy=PolicyConfig(internal_networks=(), relays=("10.0.0.7",)))
    put(one_site, to=[ANN], client_address=client, mailers=mailers)

    assert send_digests(one_site, time.time()).other_domains == []
    assert set(digests(listener)) == {ANN}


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
        with pytest.raises(links.BadLink, match="not valid"):
            links.verify(site, token)
    with pytest.raises(links.ExpiredLink):
        links.verify(site, ann, time.time() + links.LINK_DAYS * DAY + 5)

    assert links.revoke(site, ["Ann+x@example.test"]) == 1

    assert [links.verify(site, token).name for token in (bob, token_in(links.link_for(site, ANN)))] == [BOB, ANN]
    with pytest.raises(links.BadLink):
        links.verify(site, ann)
    assert links.revoke(site, ["@example.test"]) == 2


def test_only_a_copy_whose_recipient_was_told_expires(site, listener):
    held_id = put(site, to=[ANN, BOB, "cy@example.test"])
    links.set_digest(site, Reviewer.recipient(BOB), wanted=False)
    listener.refuse("cy@", "550 unknown")

    send_digests(site, time.time())
    expire(site, time.time() + 40 * DAY)

    assert states(site, held_id) == {"ann": "expired", "bob": "held", "cy": "held"}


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
