"""What proves a From address and what does not, against a real name server."""

import base64
import hashlib
import signal
import socket

import pytest
from dkim.canonicalization import Relaxed, Simple
from hypothesis import given
from hypothesis import strategies as st

from milterd.errors import MilterdError
from milterd.mail.authors import author_of, authors_of
from milterd.mail.headers import split_headers
from milterd.senders.dkim_check import BodyHash
from milterd.senders.relayed import Origin
from milterd.senders.verification import Claim, verify
from milterd.system.threads import TimeLimit
from tests.rigs.dns import Dnsmasq, signed
from tests.rigs.machine import LOOPBACK
from tests.rigs.mail import HAM
from tests.senders.support import GOOD_CLIENT, OTHER_CLIENT, mail_from, zone

BANK = mail_from("The Bank <alerts@bank.example>", HAM)


def claim_of(raw, sender="", client=""):
    headers, start = split_headers(raw)
    return Claim(author_of(headers), headers, lambda: [raw[start:]], Origin(client, "", sender))


def proof(dns, *message):
    return verify(claim_of(*message), [dns.nameserver])


@pytest.mark.parametrize("form", ["simple/simple", "relaxed/relaxed", "relaxed/simple"])
@pytest.mark.parametrize("selector", ["rsa", "ed"])
def test_a_signature_of_the_from_domain_is_proof_with_either_line_end(dns, selector, form):
    raw = signed(BANK, "bank.example", selector, form)
    assert proof(dns, raw) == proof(dns, raw.replace(b"\n", b"\r\n")) == "dkim"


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
    "malformed signature": (lambda: b"DKIM-Signature: d=bank.example; s=..; \xff\n" + BANK, "no-proof"),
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
    ],
)
def test_spf_is_proof_only_if_it_passes_for_an_aligned_domain(dns, author, sender, client, expected):
    assert proof(dns, mail_from(author, HAM), sender, client) == expected


def test_spf_follows_a_and_mx_records():
    hosts = f"mx-host=by-mx.example,host.example\nhost-record=host.example,{GOOD_CLIENT},2001:db8::1"
    with Dnsmasq({"by-mx.example": "v=spf1 mx -all", "by-a.example": "v=spf1 a:host.example -all"}, hosts) as dns:
        for address, client in (("a@by-mx.example", GOOD_CLIENT), ("a@by-a.example", "2001:db8::1")):
            assert proof(dns, mail_from(address, HAM), address, client) == "spf"


def test_dead_dns_leaves_the_sender_in_doubt_and_spares_time_for_the_rest():
    with Dnsmasq(zone()) as dns:
        dns.signal(signal.SIGSTOP)
        for claim in (claim_of(signed(BANK, "bank.example")), claim_of(BANK, "a@bank.example", GOOD_CLIENT)):
            limit = TimeLimit(0.6)
            assert verify(claim, [dns.nameserver], limit) == "dns-failed"
            assert limit.seconds < 0.4


def test_a_silent_first_server_leaves_time_for_the_second(dns):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((LOOPBACK, 0))
        nameservers = [f"{LOOPBACK}:{silent.getsockname()[1]}", dns.nameserver]
        claim = claim_of(mail_from("a@bank.example", HAM), "b@bank.example", GOOD_CLIENT)  # It takes two look-ups.
        assert verify(claim, nameservers) == "spf"


def test_a_body_that_was_not_kept_leaves_the_sender_in_doubt(dns):
    def lost():
        raise MilterdError("it is too large")

    assert verify(claim_of(signed(BANK, "bank.example"))._replace(body=lost), [dns.nameserver]) == "not-checked"


@given(st.lists(st.sampled_from([b" ", b"\t", b"\r\n", b"a", b"\r"])), st.integers(1, 9), st.booleans())
def test_the_body_hash_is_dkimpys_in_pieces_of_any_size(atoms, size, relaxed):
    body = b"".join(atoms) + b"\r\n"  # SMTP ends every line.
    hasher = BodyHash(relaxed)
    for start in range(0, len(body), size):
        hasher.feed(body[start : start + size])
    whole = (Relaxed if relaxed else Simple).canonicalize_body(body)
    assert hasher.finish() == base64.b64encode(hashlib.sha256(whole).digest())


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
