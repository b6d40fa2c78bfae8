"""Reviewing on a large site: the page, `quarantine` and `trace`, with much held mail and a long log of decisions."""

import random
import re
import statistics
import time
from functools import partial
from http.cookiejar import CookieJar
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import msgspec

from benchmarks.measure import cost_of
from benchmarks.speed import report
from milterd.decisions import history
from milterd.decisions.records import RANDOM_BITS, Record
from milterd.quarantine import links, queries
from milterd.quarantine.digest import send_digests
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter
from milterd.quarantine.spool import HeldEnvelope
from milterd.web import logins
from tests import made_up
from tests.quarantine.support import ADMIN, DAY, change_settings, open_site
from tests.rigs.machine import LOOPBACK
from tests.rigs.mta import wire_form
from tests.rigs.postfix import Postfix
from tests.web.support import NAME, PASSWORD, WEB_URL, Page

HELD = 100_000
RECIPIENTS = 5000
DECISIONS = 1_000_000
TARGET_MILLISECONDS = 200
RECIPIENTS_TARGET_MILLISECONDS = 100
DIGESTS_TARGET_SECONDS = 120
_DAYS = 29
_RECORDS_AT_ONCE = 20_000


def _references(count):
    """Spread evenly over the last weeks, oldest first."""
    start = time.time() - _DAYS * DAY
    return [f"{int((start + _DAYS * DAY * number / count) * 1000) << RANDOM_BITS:016x}" for number in range(count)]


def _fill_spool(store, chance):
    """A fifth of the messages are copies from long runs; the rest are all different, the worst case for grouping."""
    for number, reference in enumerate(references := _references(HELD)):
        envelope = HeldEnvelope(
            id=reference,
            host="mx.example.test",
            queue_id=f"4A{number:08X}",
            client_address="192.0.2.25",
            client_name="mail.example.net",
            sender=f"bounce-{number}@example.net",
            sender_options=[],
            recipients={f"user{chance.randrange(RECIPIENTS)}@example.test": []},
            score=round(chance.uniform(8, 30), 1),
            model="none",
        )
        message = wire_form(made_up.message(True, number if number % 5 else number // 5000 * 5000))
        (store.held_new / reference).write_bytes(msgspec.json.encode(envelope) + b"\n" + message)
    return references


def _fill_log(site, chance):
    def record(number):
        score, sender = round(chance.expovariate(0.25), 1), f"sender{chance.randrange(100_000)}@example.net"
        action = "pass" if score < 5 else "tag" if score < 8 else "hold"
        recipient = f"user{chance.randrange(RECIPIENTS)}@example.test"
        envelope = (f"4A{number:08X}", "192.0.2.25", sender, [recipient], sender)
        return Record(references[number], "mx", *envelope, f"{number}@example.net", action, "", score, "none", 0.001)

    references = _references(DECISIONS)
    for start in range(0, DECISIONS, _RECORDS_AT_ONCE):
        history.add_records(site, [record(number) for number in range(start, start + _RECORDS_AT_ONCE)])
    return references


def _milliseconds(bench, function):
    return 1000 * statistics.median(cost_of(function).wall for _ in range(bench.rounds))


def _admins_pages(site, held_id):
    far_page = queries.page(site, ADMIN, Filter(), size=50_000).next
    return {
        "first page of the queue": "/",
        "page 1,000": f"/?after={far_page}",
        "newest first": "/?sort=time",
        "search for a recipient": "/?q=user7@example.test",
        "search for an unknown address": "/?q=nobody@example.org",
        "search that matches all": "/?q=example",
        "one group of copies": f"/?family={held_id}",
    }


def _recipients_pages(site):
    address = "user7@example.test"
    link = "/" + links.link_for(site, address).removeprefix(WEB_URL)
    held_id = queries.find(site, Reviewer.recipient(address), Filter())[0].id
    return {
        "a recipient's page": link,
        "a recipient's search": f"{link}?q=casino",
        "a recipient's message": f"{link}message/{held_id}",
        "a recipient's settings": f"{link}settings",
    }


def _time_page(bench, site, held_id):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    with Page("--store", site.store.path) as page:

        def fetch(path, form=None):
            with browser.open(page.url + path, form and urlencode(form).encode()) as answer:
                return answer.read().decode()

        def post(path, **fields):
            token = re.search(r'name="csrf" value="(\w+)"', fetch("/login"))[1]
            return fetch(path, {"csrf": token, **fields})

        def measure(pages, target=None):
            for what, path in pages.items():
                report.figure(f"{what}, ms", _milliseconds(bench, partial(fetch, path)), at_most=target)

        measure(_recipients_pages(site), RECIPIENTS_TARGET_MILLISECONDS)
        assert f"{HELD:,} messages held" in post("/login", name=NAME, password=PASSWORD)
        measure(_admins_pages(site, held_id), TARGET_MILLISECONDS)
        measure({"one message": f"/message/{held_id}", "the overview": "/overview"})
        post("/logout")
        assert f"{HELD:,} messages held" in post("/login", name="domain", password=PASSWORD)
        measure({"first page for a login limited to the domain": "/", "its overview": "/overview"})


def _time_digests(site):
    with Postfix() as postfix:
        change_settings(site, smtp=f"{LOOPBACK}:{postfix.release_port}")
        seconds = cost_of(send_digests, site, time.time()).wall
        postfix.wait_for_mail(count=RECIPIENTS, timeout=600)
    report.figure(f"digests for {RECIPIENTS:,} recipients, through Postfix, s", seconds, at_most=DIGESTS_TARGET_SECONDS)


def _time_trace(bench, site, reference):
    def trace(term):
        assert history.trace(site, term, 100)

    terms = {"reference": reference, "queue ID": "4A00000007", "Message-ID": "7@example.net"}
    for what, term in (terms | {"recipient": "user7@example.test"}).items():
        milliseconds = _milliseconds(bench, partial(trace, term))
        report.figure(f"trace query by {what}, ms", milliseconds, at_most=TARGET_MILLISECONDS)


def large_site(bench):
    """The page, digests, `quarantine` and `trace`, with 100,000 held messages and a million decisions in SQLite."""
    site, chance = open_site(bench.copy_of_store(), web_url=WEB_URL), random.Random(1)
    logins.set_password(site, NAME, PASSWORD)
    logins.set_password(site, "domain", PASSWORD, ["@example.test"])
    held = _fill_spool(site.store, chance)
    report.figure("small messages indexed per second", HELD / cost_of(index_spool, site).wall)
    references = _fill_log(site, chance)
    _time_page(bench, site, held[0])
    _time_digests(site)
    _time_trace(bench, site, references[7])
    for command in (("trace", "4A00000007"), ("quarantine", "list", "--limit", "50")):
        run = partial(bench.run, site.store.path, *command)
        report.figure(f"`{' '.join(command)}` with start-up, ms", _milliseconds(bench, run))
    site.close()
