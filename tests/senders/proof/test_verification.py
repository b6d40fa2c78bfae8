"""What proves a From address and what does not, against a real name server."""

import base64
import hashlib
import os
import signal
import socket
import time
from dataclasses import replace

import pytest
from dkim.canonicalization import Relaxed, Simple
from hypothesis import given
from hypothesis import strategies as st

from milterd.errors import MilterdError
from milterd.mail.addresses import domain_of
from milterd.mail.authors import author_of, authors_of
from milterd.mail.headers import split_headers
from milterd.senders.dkim_check import hash_body
from milterd.senders.relayed import Origin
from milterd.senders.resolver import MAX_SECONDS, resolver_for
from milterd.senders.verification import Claim, verify
from milterd.system.threads import TimeLimit
from tests.rigs.dns import Dnsmasq, signed
from tests.rigs.machine import LOOPBACK, wait_until
from tests.rigs.mail import HAM
from tests.senders.proof.zone import GOOD_CLIENT, OTHER_CLIENT, zone
from tests.senders.support import mail_from

BANK = mail_from("The Bank <alerts@bank.example>", HAM)


def claim_of(raw, sender="", client="", helo="", **more):
    headers, start = split_headers(raw)
    return Claim(domain_of(author_of(headers)), headers, lambda: [raw[start:]], Origin(client, helo, sender), **more)


def proof(dns, *message):
    return verify(claim_of(*message), [dns.nameserver])


@pytest.mark.parametrize("form", ["simple/simple", "relaxed/relaxed", "relaxed/simple"])
@pytest.mark.parametrize("selector", ["rsa", "ed"])
def test_a_signature_of_the_from_domain_is_proof_with_either_line_end(dns, selector, form):
    raw = signed(BANK, "bank.example", selector, form)
    assert proof(dns, raw) == proof(dns, raw.replace(b"\n", b"\r\n")) == "dkim"


@pytest.mark.parametrize("selector", ["both", "exact", "mail"])
def test_a_key_whose_limits_are_kept_is_proof(dns, selector):
    assert proof(dns, signed(BANK, "bank.example", selector)) == "dkim"


def test_a_signature_expires_by_the_time_of_receipt(dns):
    raw = signed(BANK, "bank.example", expires=1_000_000_000)
    assert verify(claim_of(raw), [dns.nameserver]) == "bad-signature"
    assert verify(claim_of(raw, received=999_999_000), [dns.nameserver]) == "dkim"


def test_a_good_signature_counts_among_others(dns):
    raw = signed(signed(signed(BANK, "bank.example", length=True), "bank.example", "bad"), "evil.example")
    assert proof(dns, raw) == "dkim"


FORGERIES = {
    "unsigned": (lambda: BANK, "no-proof"),
    "another domain's signature": (lambda: signed(BANK, "evil.example"), "no-proof"),
    "changed body": (lambda: signed(BANK, "bank.example") + b"Pay here.\n", "bad-signature"),
    "lengthened body": (lambda: signed(BANK, "bank.example", length=True) + b"Pay here.\n", "partly-signed"),
    "changed subject": (lambda: signed(BANK, "bank.example").replace(b"Subject: ", b"Subject: !"), "bad-signature"),
    "second subject": (
        lambda: b"Subject: Pay\n" + signed(BANK, "bank.example", include_headers=[b"from", b"subject"]),
        "partly-signed",
    ),
    "second From above": (lambda: b"From: boss@evil.example\n" + signed(BANK, "bank.example"), "no-single-from"),
    "two addresses": (
        lambda: signed(mail_from("alerts@bank.example, x@evil.example", HAM), "bank.example"),
        "no-single-from",
    ),
    "forged results": (
        lambda: b"Authentication-Results: mx; dkim=pass header.d=bank.example; spf=pass; dmarc=pass\n" + BANK,
        "no-proof",
    ),
    "SHA-1": (lambda: signed(BANK, "bank.example", signature_algorithm=b"rsa-sha1"), "bad-signature"),
    "missing key": (lambda: signed(BANK, "bank.example", "gone"), "bad-signature"),
    "malformed key": (lambda: signed(BANK, "bank.example", "bad"), "bad-signature"),
    "malformed signature": (lambda: b"DKIM-Signature: d=bank.example; s=..; \xff\n" + BANK, "bad-signature"),
    "revoked key": (lambda: signed(BANK, "bank.example", "revoked"), "bad-signature"),
    "key under test": (lambda: signed(BANK, "bank.example", "test"), "weak-proof"),
    "key for SHA-1": (lambda: signed(BANK, "bank.example", "sha1"), "bad-signature"),
    "key for another service": (lambda: signed(BANK, "bank.example", "web"), "bad-signature"),
    "key not for subdomains": (
        lambda: signed(BANK, "bank.example", "exact", identity=b"@news.bank.example"),
        "bad-signature",
    ),
    "selector that cannot be asked for": (lambda: signed(BANK, "bank.example", "a" * 70), "bad-signature"),
    "endless signature": (lambda: b"DKIM-Signature: d=bank.example; b=" + b" " * 500_000 + b"!\n" + BANK, "no-proof"),
    "endless spaces": (lambda: signed(BANK, "bank.example") + b" " * 2_000_000 + b"x\n", "bad-signature"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_is_no_proof_though_its_own_domain_passes_spf(dns, name):
    make, doubt = FORGERIES[name]
    assert proof(dns, make(), "bounce@evil.example", OTHER_CLIENT) == doubt


@pytest.mark.parametrize(
    ("from_domain", "signer", "expected"),
    [
        ("bank.example", "mail.bank.example", "dkim"),
        ("news.bank.example", "bank.example", "dkim"),
        ("BANK.example", "Bank.Example", "dkim"),
        ("strict.example", "strict.example", "dkim"),
        ("strict.example", "mail.strict.example", "no-proof"),
        ("news.strict.example", "strict.example", "no-proof"),
        ("bank.co.uk", "evil.co.uk", "no-proof"),
        ("bank.co.uk", "co.uk", "no-proof"),
        ("otherbank.example", "bank.example", "no-proof"),
        ("a.b.c.d.e.f.g.h.i.bank.example", "bank.example", "dkim"),
        ("b.tenants.example", "a.tenants.example", "no-proof"),
        ("tenants.example", "a.tenants.example", "no-proof"),
        ("b.service.example", "a.service.example", "no-proof"),
        ("service.example", "a.service.example", "no-proof"),
        ("a.service.example", "service.example", "no-proof"),
        ("a.service.example", "mail.a.service.example", "dkim"),
        ("lab.uni.example", "mail.lab.uni.example", "dkim"),
        ("uni.example", "mail.lab.uni.example", "no-proof"),
        ("lab.uni.example", "uni.example", "no-proof"),
        ("plain.example", "plain.example", "dkim"),
        ("plain.example", "mail.plain.example", "dns-failed"),
    ],
)
def test_domains_align_as_in_dmarc(dns, from_domain, signer, expected):
    assert proof(dns, signed(mail_from(f"a@{from_domain}", HAM), signer)) == expected


@pytest.mark.parametrize(
    ("author", "sender", "client", "expected"),
    [
        ("a@bank.example", "b@bank.example", GOOD_CLIENT, "spf"),
        ("a@bank.example", "b@OUT.bank.example", f"::ffff:{GOOD_CLIENT}", "spf"),
        ("a@bank.example", "b@bank.example", OTHER_CLIENT, "no-proof"),
        ("a@bank.example", "b@bank.example", "2001:db8::1", "no-proof"),
        ("a@bank.example", "b@bank.example", "unknown", "no-proof"),
        ("a@bank.example", "", GOOD_CLIENT, "no-proof"),
        ("a@shop.example", "a@shop.example", OTHER_CLIENT, "no-proof"),
        ("a@strict.example", "b@mail.strict.example", GOOD_CLIENT, "no-proof"),
        ("a@broken.example", "a@broken.example", GOOD_CLIENT, "no-proof"),
        ("a@unlisted.example", "a@unlisted.example", GOOD_CLIENT, "no-proof"),
        ("a@open.example", "a@open.example", GOOD_CLIENT, "spf"),
        ("a@open.example", "a@open.example", OTHER_CLIENT, "weak-proof"),
        ("a@includes-open.example", "a@includes-open.example", OTHER_CLIENT, "weak-proof"),
        ("a@halves.example", "a@halves.example", OTHER_CLIENT, "weak-proof"),
        ("a@by-mx.example", "a@by-mx.example", GOOD_CLIENT, "spf"),
        ("a@by-a.example", "a@by-a.example", "2001:db8::1", "spf"),
        ("a@by-user.example", "ann@by-user.example", OTHER_CLIENT, "spf"),
        ("a@by-user.example", "ann+a=b@by-user.example", OTHER_CLIENT, "no-proof"),
        ("a@by-ptr.example", "a@by-ptr.example", OTHER_CLIENT, "no-proof"),
        ("a@by-user.example", "bob@by-user.example", OTHER_CLIENT, "no-proof"),
        ("a@failing.example", "a@failing.example", GOOD_CLIENT, "dns-failed"),
    ],
)
def test_spf_is_proof_only_if_it_passes_for_an_aligned_domain(dns, author, sender, client, expected):
    assert proof(dns, mail_from(author, HAM), sender, client) == expected


@pytest.mark.parametrize(
    ("author", "sender", "helo", "expected"),
    [
        ("a@by-helo.example", "a@by-helo.example", "Host.example", "spf"),
        ("a@by-helo.example", "a@by-helo.example", "other.example", "no-proof"),
        ("a@by-helo.example", "a@by-helo.example", "[192.0.2.10] \\", "no-proof"),
        ("mailer-daemon@bank.example", "", "out.bank.example", "spf"),
        ("mailer-daemon@bank.example", "", "shop.example", "no-proof"),
        ("a@bank.example", "a@shop.example", "out.bank.example", "no-proof"),
    ],
)
def test_spf_knows_the_helo_name(dns, author, sender, helo, expected):
    assert proof(dns, mail_from(author, HAM), sender, GOOD_CLIENT, helo) == expected


@pytest.mark.parametrize(
    ("to", "sender", "client", "expected"),
    [
        ("ann@example.test", "srs0=a=b=c=d@evil.example", OTHER_CLIENT, "dkim"),
        ("crook@evil.example", "bounces@evil.example", OTHER_CLIENT, "replayed"),
        ("crook@evil.example", "alerts@bank.example", OTHER_CLIENT, "replayed"),
        ("crook@evil.example", "", OTHER_CLIENT, "replayed"),
        ("friend@far.example", "alerts@bank.example", GOOD_CLIENT, "dkim"),
        ("undisclosed-recipients:;", "bounces@mailer.example", OTHER_CLIENT, "dkim"),
        ("customers@bank.example", "bounces@mailer.example", OTHER_CLIENT, "dkim"),
    ],
)
def test_mail_that_was_signed_for_strangers_must_come_from_the_signer(dns, to, sender, client, expected):
    raw = signed(mail_from("alerts@bank.example", HAM, To=to), "bank.example")
    assert verify(claim_of(raw, sender, client, own_domains=["example.test"]), [dns.nameserver]) == expected


@pytest.mark.parametrize("added", [b"Cc: ann@example.test\n", b"To: ann@example.test\n", b"List-Id: <a.example>\n"])
def test_no_added_header_makes_a_replay_ours(dns, added):
    raw = added + signed(mail_from("alerts@bank.example", HAM, To="crook@evil.example"), "bank.example")
    claim = claim_of(raw, "x@evil.example", OTHER_CLIENT, own_domains=["example.test"])
    assert verify(claim, [dns.nameserver]) in ("replayed", "partly-signed")


def test_an_answer_is_kept_for_its_ttl():
    raw = signed(BANK, "bank.example")
    with Dnsmasq(zone(), "local-ttl=2") as dns:
        started = time.monotonic()
        wait_until(lambda: proof(dns, raw) == "dkim" and len(dns.queries) > 1, "a second question")
        assert time.monotonic() - started > 1
        assert dns.queries == ["rsa._domainkey.bank.example"] * 2


def test_dead_dns_is_waited_for_once_and_used_again_when_it_answers():
    raw = signed(BANK, "bank.example")
    with Dnsmasq(zone()) as dns:
        dns.signal(signal.SIGSTOP)
        first, second = TimeLimit(2), TimeLimit(10)
        assert [verify(claim_of(raw), [dns.nameserver], limit) for limit in (first, second)] == ["dns-failed"] * 2
        assert first.seconds > 0  # The message may yet have to be held.
        assert second.seconds > 10 - MAX_SECONDS
        dns.signal(signal.SIGCONT)
        wait_until(lambda: proof(dns, raw) == "dkim", "the resolver to be used again")


def test_one_dead_zone_does_not_make_the_resolver_count_as_dead():
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((LOOPBACK, 0))
        with Dnsmasq({}, f"server=/bank.example/{LOOPBACK}#{silent.getsockname()[1]}") as dns:
            assert verify(claim_of(signed(BANK, "bank.example")), [dns.nameserver], TimeLimit(2)) == "dns-failed"
            assert not resolver_for((dns.nameserver,), os.getpid()).is_silent


def test_a_silent_first_server_leaves_time_for_the_second(dns):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((LOOPBACK, 0))
        nameservers = [f"{LOOPBACK}:{silent.getsockname()[1]}", dns.nameserver]
        claim = claim_of(mail_from("a@bank.example", HAM), "b@bank.example", GOOD_CLIENT)  # It takes two look-ups.
        assert verify(claim, nameservers) == "spf"


def test_a_body_that_was_not_kept_leaves_the_sender_in_doubt(dns):
    def lost():
        raise MilterdError("it is too large")

    assert verify(replace(claim_of(signed(BANK, "bank.example")), body=lost), [dns.nameserver]) == "not-checked"


@given(st.lists(st.sampled_from([b" ", b"\t", b"\r\n", b"a", b"\r"])), st.integers(1, 9), st.booleans())
def test_the_body_hash_is_dkimpys_in_pieces_of_any_size(atoms, size, relaxed):
    body = b"".join(atoms) + b"\r\n"  # SMTP ends every line.
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    whole = (Relaxed if relaxed else Simple).canonicalize_body(body)
    assert hash_body(pieces, relaxed) == base64.b64encode(hashlib.sha256(whole).digest()).decode()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (" Ann <Ann@A.example>", ["ann@a.example"]),
        (" ann@a.example (Ann (the) boss@b.example)", ["ann@a.example"]),
        (' "Doe, Ann"\n\t<ann@a.example>', ["ann@a.example"]),
        (" Doe, Ann <ann@a.example>", ["ann@a.example"]),
        (" ann@a.example <ann@a.example>", ["ann@a.example"]),
        (' "boss@bank.example" <x@evil.example>', ["x@evil.example"]),
        (' "Boss <boss@bank.example>" <x@evil.example>', ["x@evil.example"]),
        (" boss@bank.example <x@evil.example>", ["x@evil.example"]),
        (" =?utf-8?q?=3Cboss=40bank.example=3E?= <x@evil.example>", ["x@evil.example"]),
        (" (a (b) <boss@bank.example>) x@evil.example", ["x@evil.example"]),
        (" <boss@bank.example> <x@evil.example>", ["boss@bank.example", "x@evil.example"]),
        (" boss@bank.example, <x@evil.example>", ["boss@bank.example", "x@evil.example"]),
        (' "Boss <boss@bank.example>', ["", "boss@bank.example"]),
        (' "boss@bank.example"', [""]),
        (' <"boss@bank.example"@evil.example>', [""]),
        (" Ann <ann@Bücher.example>", ["ann@xn--bcher-kva.example"]),
        ("", [""]),
    ],
)
def test_a_name_or_a_comment_is_never_taken_for_the_address(value, expected):
    assert authors_of([("FROM", value.encode())]) == expected
