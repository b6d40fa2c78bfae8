"""Reading a moved message."""

import time
from email.utils import formatdate

import dkim
import pytest

from milterd.config import Config, DnsConfig
from milterd.corrections.correction import read_saved_marks
from milterd.decisions.records import RANDOM_BITS
from tests.rigs.dns import Dnsmasq, dkim_records, signed

DAY = 86400


@pytest.fixture(scope="module")
def config():
    with Dnsmasq(dkim_records("news.example")) as dns:
        yield Config(dns=DnsConfig((dns.nameserver,)))


@pytest.mark.parametrize(("days_ago", "is_signed"), [(4, True), (1, False)])
def test_a_signatures_expiry_is_judged_at_the_time_of_receipt(config, monkeypatch, days_ago, is_signed):
    now, write_header = time.time(), dkim.DKIM.gen_header

    def with_expiry(signer, fields, *rest, **more):
        times = [(b"t", b"%d" % (now - 5 * DAY)), (b"x", b"%d" % (now - 2 * DAY))]
        return write_header(
            signer, [fields[0], *times, *(each for each in fields[1:] if each[0] != b"t")], *rest, **more
        )

    monkeypatch.setattr(dkim.DKIM, "gen_header", with_expiry)
    raw, received = (
        signed(b"From: editor@news.example\nSubject: Issue 1\n\nText.\n", "news.example"),
        now - days_ago * DAY,
    )
    for ours in (
        f"X-Milterd: ref={int(received * 1000) << RANDOM_BITS:016x}",
        f"Received: by mx; {formatdate(received)}",
    ):
        assert read_saved_marks(config, f"{ours}\n".encode() + raw).is_signed == is_signed
