"""How much good mail the checks for danger flag, and what milterd and rspamd make of the dangerous stories."""

import json
from collections import Counter
from email.utils import getaddresses

from benchmarks.peers.rspamd import StockRspamd
from benchmarks.speed import report
from benchmarks.speed.workbench import Workbench
from milterd.config import Config, DnsConfig
from milterd.dangers.checks import Checks, Inquiry
from milterd.mail.envelope import Envelope
from milterd.mail.headers import bare, first_values, split_headers
from milterd.mail.outline import split_message
from milterd.storage.layout import Store
from milterd.system.threads import TimeLimit
from tests.rigs import corpora
from tests.rigs.daemon import Milterd
from tests.rigs.dns import Dnsmasq, nameless_resolver
from tests.rigs.machine import CHECKOUT

HAM_CORPORA = ("spamassassin", "enron", "list", "spanish", "bounces", "notices")
STORIES = ("own-address", "display-name", "attachment", "fake-bounce")
EVERY_HOST_EXISTS = "address=/#/198.51.100.7"  # rspamd gives points for a host that has no address.
FOLDER = CHECKOUT / "tests/cases/stories"


def dangers_in(checks, raw):
    """Every domain in To and Cc is taken for the site's own, which gives the checks the most to find."""
    headers, start = split_headers(raw, raw.index(b"\n") + 1 if raw.startswith(b"From ") else 0)
    fields = first_values(headers)
    addressed = getaddresses([fields.get(name, b"").decode(errors="replace") for name in ("to", "cc")])
    envelope = Envelope(
        queue_id="",
        client_address="192.0.2.25",
        sender=bare(fields.get("from", b"")),
        recipients={address: [] for _, address in addressed},
    )
    inquiry = Inquiry(checks, envelope, headers, lambda: [raw[start:]], needs_proof=False)
    inquiry.seek_dangers(())
    return (*checks.on_sight(envelope, split_message(raw), headers), *inquiry.findings(TimeLimit(10)).dangers)


def good_mail(folder):
    print("Percent of ham in which the default checks find a danger, under a resolver that knows no names")
    config, store = Config(dns=DnsConfig((nameless_resolver(),))), Store(folder)
    for name in HAM_CORPORA:
        found = [
            dangers_in(Checks(config, store), entry.read()) for entry in corpora.entries(name) if not entry.is_spam
        ]
        codes = Counter(dangers[0].code for dangers in found if dangers)
        what = f"{name}: {codes.total()} of {len(found)} {dict(codes) or ''}"
        report.figure(what, 100 * codes.total() / len(found), at_most=0.1)


def _verdict(milter, step):
    with milter.connect(client_address=step["client"]) as client:
        reply = client.send((FOLDER / step["file"]).read_bytes(), sender=step["from"], recipients=step["to"])
    return "spam" if reply.action != "accept" or reply.header("X-Spam-Flag") or reply.header("X-Spam") else "good"


def stories(bench):
    print(f"\n{'Story':<36}{'Right':<9}{'milterd':<9}rspamd")
    cases = [case for case in json.loads((FOLDER / "cases.json").read_text()) if case["name"] in STORIES]
    policy = {name: value for case in cases for name, value in case.get("config", {}).get("policy", {}).items()}
    with (
        Dnsmasq({}, (FOLDER / "dns.conf").read_text() + EVERY_HOST_EXISTS) as dns,
        Milterd(bench.store, {"policy": policy, "dns": {"nameservers": [dns.nameserver]}}) as milterd,
        StockRspamd(bench.redis, dns) as rspamd,
    ):
        for step in (step for case in cases for step in case["steps"] if "login" not in step):
            right = "good" if "INBOX" in step["want"] else "spam"
            print(f"{step['file']:<36}{right:<9}{_verdict(milterd, step):<9}{_verdict(rspamd, step)}")


def run():
    with Workbench(corpora.mixed_site(), 1) as bench:
        good_mail(bench.new_folder())
        stories(bench)
