"""What rules and remembered mail cost the messages that match none of them."""

import os
import statistics
import time
from contextlib import closing
from pathlib import Path

from benchmarks.measure import cost_of, cpu_seconds, peak_mebibytes
from benchmarks.speed import report
from benchmarks.speed.race import LOG_WRITE_SECONDS, milterd_entrant, race, scored
from milterd.config import Config
from milterd.senders import correspondents, rules
from milterd.senders.activity import Sent
from milterd.senders.published import Published
from milterd.senders.rule import sender_names
from milterd.senders.sent import correspondent_hash
from milterd.storage.site import Site
from tests.made_up import GTUBE
from tests.rigs.daemon import Milterd
from tests.rigs.dns import Dnsmasq, dkim_records, signed
from tests.rigs.mail import SPAM

RULES = 100_000
MESSAGES = 1_000_000
USERS = 200
_AT_ONCE = 50_000


def _user(number):
    return f"user{number % USERS}@example.com"


def _rule(number):
    sender = f"name{number}@domain{number}.example" if number % 4 else f"@domain{number}.example"
    return (
        sender,
        _user(number) if number % 3 else "",
        "block" if number % 2 else "allow",
        False,
        "",
        False,
        "",
        0,
        None,
    )


def _report_lookups(site):
    known = Published(site.store)
    known.refresh()
    names = [sender_names(f"stranger{number}@mail.domain{number * 4 + 1}.example") for number in range(20_000)]
    hashes = [correspondent_hash(known.secret, _user(number), "stranger") for number in range(20_000)]
    for what, look_up, values in (("a sender's rules", known.named, names), ("a hash", known.was_sent, hashes)):
        started = time.process_time()
        if any(map(look_up, values)):
            raise RuntimeError("a stranger was found")
        report.figure(f"CPU to look up {what}, µs", (time.process_time() - started) / len(values) * 1e6)
    with site.database.writing() as connection:
        correspondents.remember(connection, [Sent(_user(0), ["late@far.example"], "late@example.com", True)])
    started = time.process_time()
    correspondents.publish_hashes(site)
    report.figure("CPU to publish one more sent message, ms", (time.process_time() - started) * 1000)


def fill(store):
    """Each message goes to a new correspondent, which is the most that so many can take."""
    with closing(Site(Config(store=str(store)))) as site:
        with site.database.writing() as connection:
            site.database.insert_many(connection, rules.table, list(map(_rule, range(RULES))))
        for start in range(0, MESSAGES, _AT_ONCE):
            numbers = range(start, start + _AT_ONCE)
            with site.database.writing() as connection:
                sent = [Sent(_user(n), [f"friend{n}@far.example"], f"{n}@example.com", True) for n in numbers]
                correspondents.remember(connection, sent)
        started = time.process_time()
        correspondents.publish_hashes(site)
        report.figure("CPU to publish all hashes anew, s", time.process_time() - started)
        started = time.process_time()
        rules.set_rules(site, "allow", ["desk@prize.example.com"], "signed@example.com", made_by="benchmark")
        report.figure("CPU to publish all rules anew, s", time.process_time() - started)
        _report_lookups(site)


def _move_to_one_core(worker):
    """Two workers on cores of their own can differ by more than what is measured here."""
    for thread in Path(f"/proc/{worker}/task").iterdir():
        os.sched_setaffinity(int(thread.name), [min(os.sched_getaffinity(0))])


def _cpu_ratio(full, empty, mails):
    """The two take turns message by message, since the machine's speed drifts by more than they differ."""
    before = [cpu_seconds(milterd.pids) for milterd in (full, empty)]
    for number, mail in enumerate(mails):
        for milterd in (full, empty) if number % 2 else (empty, full):
            scored(milterd, mail)
    time.sleep(LOG_WRITE_SECONDS)
    return (cpu_seconds(full.pids) - before[0]) / (cpu_seconds(empty.pids) - before[1])


def many_rules(bench):
    """Held-out mail at a site with 100,000 rules and a million remembered messages, against one with none."""
    store = bench.copy_of_store()
    fill(store)
    with Dnsmasq(dkim_records("prize.example.com")) as dns:
        config = {"dns": {"nameservers": [dns.nameserver]}}
        with Milterd(store, config) as full, Milterd(bench.copy_of_store(), config) as empty:
            for milterd in (full, empty):
                _move_to_one_core(milterd.children[0])
            ratios = [_cpu_ratio(full, empty, bench.typical_mail) for _ in range(bench.rounds + 1)][1:]
            report.figure("CPU per message, against the site with none", statistics.median(ratios), at_most=1.05)

            def more_memory():
                return peak_mebibytes(full.children[0]) - peak_mebibytes(empty.children[0])

            report.figure("a worker's added memory (peak RSS), MiB", more_memory(), at_most=20)
            to_verify = signed(SPAM + GTUBE, "prize.example.com")

            def send_signed(mail):
                if "allowed:dkim" not in full.send(mail, recipients=["signed@example.com"]).header("X-Milterd"):
                    raise RuntimeError(f"the sender was not verified:\n{full.log[-2000:]}")

            (verified,) = race(bench.rounds, [to_verify] * 200, milterd_entrant(full, send_signed))
            report.figure("CPU per message that must be verified, ms", verified.cpu_ms)
            report.figure("the same worker's, once it has verified, MiB", more_memory(), at_most=20)
            for command in (("block", "x@far.example"), ("list", "--json")):
                report.figure(f"CPU of `senders {command[0]}`, s", cost_of(full.run, "senders", *command).cpu)
