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
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.spool import HeldEnvelope
from milterd.web import logins
from tests import made_up
from tests.quarantine.support import DAY, open_site
from tests.rigs.mta import wire_form
from tests.web.support import NAME, PASSWORD, Page

HELD = 100_000
DECISIONS = 1_000_000
TARGET_MILLISECONDS = 200
_DAYS = 29
_USERS = 500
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
            recipients={f"user{chance.randrange(_USERS)}@example.test": []},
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
        envelope = (f"4A{number:08X}", "192.0.2.25", sender, [f"user{chance.randrange(_USERS)}@example.test"], sender)
        return Record(references[number], "mx", *envelope, f"{number}@example.net", action, "", score, "none", 0.001)

    references = _references(DECISIONS)
    for start in range(0, DECISIONS, _RECORDS_AT_ONCE):
        history.add_records(site, [record(number) for number in range(start, start + _RECORDS_AT_ONCE)])
    return references


def _milliseconds(bench, function):
    return 1000 * statistics.median(cost_of(function).wall for _ in range(bench.rounds))


def _time_page(bench, store, held_id):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    with Page("--store", store.path) as page:

        def fetch(path, form=None):
            with browser.open(page.url + path, form and urlencode(form).encode()) as answer:
                return answer.read().decode()

        token = re.search(r'name="csrf" value="(\w+)"', fetch("/login"))[1]
        assert f"{HELD:,} messages held" in fetch("/login", {"csrf": token, "name": NAME, "password": PASSWORD})
        for what, path in {
            "first page of the queue": "/",
            "page 1,000": "/?page=1000",
            "newest first": "/?sort=time",
            "search for a recipient": "/?q=user7@",
            "search that matches all": "/?q=example",
            "one group of copies": f"/?family={held_id}",
        }.items():
            report.figure(f"{what}, ms", _milliseconds(bench, partial(fetch, path)), at_most=TARGET_MILLISECONDS)
        for what, path in {"one message": f"/message/{held_id}", "the overview": "/overview"}.items():
            report.figure(f"{what}, ms", _milliseconds(bench, partial(fetch, path)))


def _time_trace(bench, site, reference):
    def trace(term):
        assert history.trace(site, term, 100)

    terms = {"reference": reference, "queue ID": "4A00000007", "Message-ID": "7@example.net"}
    for what, term in (terms | {"recipient": "user7@example.test"}).items():
        milliseconds = _milliseconds(bench, partial(trace, term))
        report.figure(f"trace query by {what}, ms", milliseconds, at_most=TARGET_MILLISECONDS)


def large_site(bench):
    """The review page, `quarantine` and `trace`, with 100,000 held messages and a million decisions in SQLite."""
    site, chance = open_site(bench.copy_of_store()), random.Random(1)
    logins.set_password(site, NAME, PASSWORD)
    held = _fill_spool(site.store, chance)
    report.figure("small messages indexed per second", HELD / cost_of(index_spool, site).wall)
    references = _fill_log(site, chance)
    _time_page(bench, site.store, held[0])
    _time_trace(bench, site, references[7])
    for command in (("trace", "4A00000007"), ("quarantine", "list", "--limit", "50")):
        run = partial(bench.run, site.store.path, *command)
        report.figure(f"`{' '.join(command)}` with start-up, ms", _milliseconds(bench, run))
    site.close()
