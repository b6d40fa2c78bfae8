"""Forged senders and their honest twins, through Postfix."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.dangers.site import ANN, STRICT, Site, flagged_for, letter
from tests.rigs.daemon import Milterd
from tests.rigs.dns import signed, slow_resolver
from tests.rigs.mail import is_tagged
from tests.rigs.postfix import Postfix
from tests.senders.proof.zone import BRANDS, GOOD_CLIENT, LISTED_CLIENT, OTHER_CLIENT, RELAY

BANK = "alerts@bank.example"
FOOTER = b"-- \nA footer that was added on the way.\n"
PADDING = (b"X-Padding: " + b"x" * 900 + b"\n") * 1200
SRS = "SRS0=k3Xa=TQ=bank.example=alerts@old.example"


def relayed(raw, client):
    return f"Received: from out (out [{client}])\n\tby old.example (Postfix) id 4Zk1\n".encode() + raw


def with_dummy_signature(author, selector="rsa"):
    tags = f"v=1; a=rsa-sha256; d={author.partition('@')[2]}; s={selector}; h=from; bh=AAAA; b=AAAA"
    return f"DKIM-Signature: {tags}\n".encode() + letter(author)


FORGED = {
    "unsigned": (lambda: letter(BANK), {}),
    "under quarantine": (lambda: letter("a@shop.example"), {}),
    "a record in capitals": (lambda: letter("a@loud.example"), {}),
    "capitals and a last dot": (lambda: letter("Alerts@BANK.Example."), {"sender": "x@evil.example"}),
    "the forger's own proof": (lambda: signed(letter(BANK), "evil.example"), {"sender": "x@evil.example"}),
    "the null sender": (lambda: letter(BANK), {"sender": ""}),
    "a sender whose DNS fails": (lambda: letter(BANK), {"sender": "x@failing.example"}),
    "a subdomain": (lambda: letter("a@secure.bank.example"), {}),
    "a subdomain under sp": (lambda: letter("a@www.child.example"), {}),
    "a name that does not exist under np": (lambda: letter("a@none.ghost.example"), {}),
    "a changed body": (lambda: signed(letter(BANK), "bank.example") + FOOTER, {}),
    "a made-up key": (lambda: signed(letter(BANK), "bank.example", "gone"), {}),
    "a subdomain's key under strict": (lambda: signed(letter("a@strict.example"), "mail.strict.example"), {}),
    "another tenant's key": (lambda: signed(letter("a@b.service.example"), "a.service.example"), {}),
    "a second address": (lambda: letter(f"{BANK}, x@evil.example"), {}),
    "a second From": (lambda: f"From: {BANK}\n".encode() + signed(letter("x@evil.example"), "evil.example"), {}),
    "a space in the address": (lambda: letter("Bank <alerts@ bank.example>"), {}),
    "a source route": (lambda: letter(f"Bank <@evil.example:{BANK}>"), {}),
    "an encoded address": (lambda: letter("=?utf-8?q?Bank_=3Calerts=40bank.example=3E?="), {}),
    **{
        f"a label that DNS cannot hold ({number})": (partial(letter, f"a@{label}.bank.example"), {"sender": ""})
        for number, label in enumerate(("x!y", "x" * 70, "x." * 150 + "x", "x.", "", "xn--", "_"))
    },
    **{
        f"a selector that DNS cannot hold ({number})": (partial(with_dummy_signature, BANK, selector), {})
        for number, selector in enumerate(("a+b", "é" * 300, "a" * 300, "a." * 120 + "a", "\\", ""))
    },
    "a dummy signature on a large body": (lambda: with_dummy_signature(BANK) + b"Padding.\n" * 200_000, {}),
    "true headers, padded, on another body": (
        lambda: signed(letter(BANK), "bank.example").replace(b"\n\n", b"\n" + PADDING + b"\nPay here.\n", 1),
        {},
    ),
    "a stranger behind a private gateway": (lambda: relayed(letter(BANK), OTHER_CLIENT), {"client": "10.0.0.5"}),
    "a first address whose DNS fails": (lambda: letter(f"a@failing.example, {BANK}"), {}),
    "forged results": (lambda: b"Authentication-Results: mx.example.test; dmarc=pass\n" + letter(BANK), {}),
    "a list's headers": (lambda: letter(BANK, List_Id="<dev.evil.example>", Precedence="list"), {}),
    "a forged Received": (lambda: relayed(letter(BANK), GOOD_CLIENT), {}),
    "a stranger behind the relay": (lambda: relayed(letter(BANK), OTHER_CLIENT), {"client": RELAY, "sender": SRS}),
}
HONEST = {
    "signed": (lambda: signed(letter(BANK), "bank.example"), {"sender": "bounces@mailer.example"}),
    "by SPF": (lambda: letter(BANK), {"client": GOOD_CLIENT}),
    "by SPF of the HELO name": (lambda: letter("a@by-helo.example"), {"client": GOOD_CLIENT}),
    "by SPF with a broken signature": (lambda: signed(letter(BANK), "bank.example") + FOOTER, {"client": GOOD_CLIENT}),
    "signed by the parent": (lambda: signed(letter("a@news.bank.example"), "bank.example"), {}),
    "signed and forwarded": (lambda: signed(letter(BANK, "me@old.example"), "bank.example"), {"sender": SRS}),
    "by SPF behind the relay": (lambda: relayed(letter(BANK), GOOD_CLIENT), {"client": RELAY, "sender": SRS}),
    "from a relay that records nothing": (lambda: letter(BANK), {"client": RELAY}),
    "signed and large": (lambda: signed(letter(BANK) + b"See you then.\n" * 150_000, "bank.example"), {}),
    "signed with a key under test": (lambda: signed(letter(BANK), "bank.example", "test"), {}),
    "under +all": (lambda: letter("a@open.example"), {}),
    "under p=none": (lambda: letter("a@watching.example"), {}),
    "under a trial": (lambda: letter("a@trial.example"), {}),
    "under a policy for a share of the mail": (lambda: letter("a@sampled.example"), {}),
    "under sp=none": (lambda: letter("a@www.parent.example"), {}),
    "a name that exists under np": (lambda: letter("a@real.ghost.example"), {}),
    "no record": (lambda: letter("a@unknown.example"), {}),
    "DNS fails": (lambda: letter("a@failing.example"), {}),
}


@pytest.mark.parametrize("name", FORGED)
def test_a_forgery_is_tagged(mail, name):
    make, how = FORGED[name]
    assert mail.verdict(make(), **how) == "forged"


def test_no_danger_rejects_by_itself(mail):
    assert mail.verdict(letter(BANK), to=STRICT, client=LISTED_CLIENT) == "forged,blocklist"


@pytest.mark.parametrize("name", HONEST)
def test_honest_mail_passes(mail, name):
    make, how = HONEST[name]
    assert mail.verdict(make(), **how) == ""


@pytest.mark.parametrize("domain", ["example.test", "it.example.test", "lax.test", "spf-only.test"])
def test_the_sites_own_name_needs_proof_whatever_its_policy(mail, domain):
    to = f"ann@{domain.removeprefix('it.')}"
    assert mail.verdict(letter(f"desk@{domain}", to), to=to) == "own-name"


def test_a_domain_is_the_sites_own_once_outside_mail_has_come_for_it_and_not_because_a_user_writes_as_it(mail):
    mail.receive(letter("kim@far.example"), to="ann@lax.test")
    mail.receive(letter("a@watching.example"), client=None)
    assert mail.verdict(letter("desk@lax.test")) == "own-name"
    assert mail.verdict(signed(letter("Marit Oyelaran <marit@lax.test>"), "lax.test")) == ""
    assert mail.verdict(letter("a@watching.example", "b@watching.example")) == ""


def test_the_sites_own_name_passes_with_proof_or_where_no_proof_is_possible(mail):
    assert mail.verdict(signed(letter("rota@lax.test", "ann@lax.test"), "lax.test"), to="ann@lax.test") == ""
    assert mail.verdict(letter("rota@example.test"), client=GOOD_CLIENT) == ""
    assert mail.verdict(letter("rota@example.test"), client=None) == ""
    assert mail.verdict(letter("scanner@example.test"), client="192.168.1.20") == ""
    assert mail.verdict(relayed(letter("root@db.example.test"), "127.0.0.1"), client="10.0.0.7") == ""
    assert mail.verdict(letter("rota@silent.test", "ann@silent.test"), to="ann@silent.test") == ""


@pytest.mark.parametrize(
    ("route", "client", "sender", "authors"),
    [
        ("list", "198.18.1.1", "dev-bounces@lists.example", (BANK, "a@shop.example")),
        ("forwarder", "198.18.2.1", SRS, (BANK, "a@shop.example")),
        ("post", "198.18.3.1", "dev-bounces@lists.example", ("post@example.test",) * 2),
        ("form", "198.18.4.1", "www-data@hosting.example", ("web@example.test", "visitor@shop.example")),
    ],
)
def test_one_rescue_mends_a_route_for_that_user(mail, route, client, sender, authors):
    user, how = f"{route}@example.test", {"sender": sender, "client": client}
    copy = mail.receive(letter(authors[0]), to=user, **how)
    assert flagged_for(copy)
    mail.daemon.wait_until(lambda: mail.daemon.run("trace", user, check=False).stdout.count(client), "the record")
    mail.daemon.run("learn", "--ham", "--reporter", user, "-", stdin=copy)
    mail.wait_until_passed(lambda: letter(authors[1]), to=user, **how)
    assert mail.verdict(letter(authors[1]), to=user, sender=sender)
    assert mail.verdict(letter(authors[1]), to=ANN, **how)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_simple_signature_holds_under_an_old_milter_protocol(mail, protocol):
    with Postfix(mail.daemon.address, main_cf=f"milter_protocol = {protocol}") as postfix:
        old, raw = Site(mail.daemon, postfix), signed(letter(BANK), "bank.example", canonicalize="simple/simple")
        assert (old.verdict(raw), old.verdict(raw + FOOTER)) == ("", "forged")


def test_a_crowd_of_sessions_is_verified_through_a_slow_resolver(dns, trained_store):
    sessions = 800
    start = threading.Barrier(sessions)

    def session(number):
        with daemon.connect(client_address=OTHER_CLIENT) as client:
            start.wait()
            return [client.send(letter(f"a@{name}{number}.bank.example")) for name in "ab"]

    config = {"dns": {"nameservers": [slow_resolver(dns, 0.1)]}, "milter": {"scan_seconds": 25}}
    with Milterd(trained_store, config, workers=2) as daemon, ThreadPoolExecutor(sessions) as clients:
        replies = [reply for pair in clients.map(session, range(sessions)) for reply in pair]
    assert sum("forged" in reply.header("X-Milterd") for reply in replies) == 2 * sessions


def send(daemon, raw, client=OTHER_CLIENT):
    with daemon.connect(client_address=client) as session:
        return session.send(raw, sender="a@" + raw.partition(b"From: a@")[2].split()[0].decode())


def test_the_check_can_be_turned_off_and_then_asks_nothing(dns, trained_store):
    config = {"dns": {"nameservers": [dns.nameserver]}, "policy": {"tag_forgeries": False}}
    with Milterd(trained_store, config) as daemon:
        before = len(dns.queries)
        assert not is_tagged(send(daemon, letter("a@bank.example")))
        assert dns.queries[before:] == []


def unsigned(domain):
    return letter(f"a@{domain}")


def with_footer(domain):
    return signed(letter(f"a@{domain}"), domain, "ed") + FOOTER


def with_tagged_subject(domain):
    return signed(letter(f"a@{domain}"), domain, "ed").replace(b"Subject:", b"Subject: [EXTERNAL]")


def passed_on(domain):
    return relayed(letter(f"a@{domain}"), GOOD_CLIENT)


def test_mail_that_a_gateway_breaks_is_excused_until_that_is_mended(dns, trained_store):
    with Milterd(trained_store, {"dns": {"nameservers": [dns.nameserver]}}) as daemon:

        def comes_to_pass(make, domains=BRANDS * 4, client=OTHER_CLIENT):
            return not [is_tagged(send(daemon, make(domain), client)) for domain in domains][-1]

        def is_mended():
            assert comes_to_pass(unsigned, client=GOOD_CLIENT)
            return is_tagged(send(daemon, with_footer("bank.example")))

        assert not comes_to_pass(unsigned)
        assert comes_to_pass(passed_on)  # Nothing has ever been verified here.
        assert f"came through {OTHER_CLIENT}" in daemon.run("status", "--json", check=False).stdout
        assert is_mended()

        daemon.restart()
        assert not comes_to_pass(passed_on)
        assert not comes_to_pass(lambda domain: with_dummy_signature(f"a@{domain}"))
        assert not comes_to_pass(with_footer, BRANDS[:1] * 24)

        assert comes_to_pass(with_footer)
        assert "changed after they were signed" in daemon.run("doctor", "--json", check=False).stdout
        # A stranger can send such mail too, so it must open no door for a plain forgery.
        for forgery in (unsigned("bank.example"), passed_on("bank.example"), with_dummy_signature("a@bank.example")):
            assert is_tagged(send(daemon, forgery))
        assert is_mended()
        assert comes_to_pass(with_tagged_subject)
        assert is_mended()
        assert comes_to_pass(passed_on, client="10.0.0.5")
