"""Reading a moved message."""

import time
from email.utils import formatdate

import pytest

from milterd.config import Config, DnsConfig
from milterd.corrections.correction import read_saved_marks
from milterd.decisions.records import RANDOM_BITS
from tests.corrections.office import signed_until
from tests.rigs.dns import Dnsmasq, dkim_records, signed

DAY = 86400


@pytest.fixture(scope="module")
def config():
    with Dnsmasq(dkim_records("news.example")) as dns:
        yield Config(dns=DnsConfig((dns.nameserver,)))


@pytest.mark.parametrize(("days_ago", "is_signed"), [(4, True), (1, False)])
def test_a_signatures_expiry_is_judged_at_the_time_of_receipt(config, days_ago, is_signed):
    raw = signed_until(time.time() - 2 * DAY, b"From: editor@news.example\nSubject: 1\n\nText.\n", "news.example")
    received = time.time() - days_ago * DAY
    for ours in (
        f"X-Milterd: ref={int(received * 1000) << RANDOM_BITS:016x}",
        f"Received: by mx; {formatdate(received)}",
    ):
        assert read_saved_marks(config, f"{ours}\n".encode() + raw).is_signed == is_signed


def test_each_signature_is_checked_against_the_whole_body(config):
    raw = b"From: editor@news.example\nSubject: 1\n\nText.\n"
    relaxed = signed(raw, "news.example", canonicalize="relaxed/relaxed")
    respaced = signed(relaxed, "news.example", canonicalize="relaxed/simple").replace(b"Text.", b"Text. ")
    assert read_saved_marks(config, respaced).is_signed
