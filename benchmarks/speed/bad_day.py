"""A bad day: `report` on a long log, `recall` on a full Dovecot, and good mail that must stop nobody."""

import os
import random
import re
import statistics
import time
from contextlib import closing

from benchmarks.measure import cost_of
from benchmarks.speed import report
from benchmarks.speed.workbench import spread
from milterd.config import Config
from milterd.decisions import history
from milterd.decisions.corrected import note_correction
from milterd.decisions.records import RANDOM_BITS, Record
from milterd.storage.site import Site
from tests.outgoing.support import replay
from tests.recall.support import BANK, PHISHER, genuine, near_copy
from tests.rigs import corpora
from tests.rigs.daemon import Milterd
from tests.rigs.dovecot import Dovecot
from tests.rigs.machine import NOBODY
from tests.rigs.postfix import Postfix
from tests.rigs.processes import wait_until

DECISIONS, CORRECTED_SHARE = 1_000_000, 0.01
MAILBOXES, MESSAGES_EACH, COPIES = 200, 1000, 30
_AT_ONCE = 20_000
_DAY = 86_400


def _fill_log(site):
    chance, start = random.Random(1), time.time() - 29 * _DAY

    def record(number):
        reference = f"{int((start + 29 * _DAY * number / DECISIONS) * 1000) << RANDOM_BITS:016x}"
        score, sender = round(chance.expovariate(0.2), 1), f"sender{chance.randrange(100_000)}@example.net"
        users = chance.sample(range(5000), 3 if number % 10 == 0 else 1)
        envelope = (f"{number:X}", "192.0.2.25", sender, [f"user{user}@site{user % 4}.test" for user in users], sender)
        return Record(
            reference, "mx", *envelope, f"{number}@example.net", "pass" if score < 5 else "tag", "", score, "", 0
        )

    for first in range(0, DECISIONS, _AT_ONCE):
        records = [record(number) for number in range(first, first + _AT_ONCE)]
        history.add_records(site, records)
        with site.database.writing() as connection:
            for one in chance.sample(records, int(_AT_ONCE * CORRECTED_SHARE)):
                note_correction(connection, one.reference, one.recipients[:1], one.recipients[0], one.action == "pass")


def long_log(bench):
    """`report` on a million decisions of 29 days for 5,000 users in 4 domains, with 1% corrected."""
    store = bench.new_folder() / "store"
    with closing(Site(Config(store=str(store)))) as site:
        _fill_log(site)
    for scope in ([], ["@site1.test"], ["user7@site3.test"], ["@site1.test", "@site2.test"]):
        options = [word for name in scope for word in ("--for", name)]
        costs = [cost_of(bench.run, store, "report", *options) for _ in range(bench.rounds)]
        report.figure(f"{' and '.join(scope) or 'the site'}, s", statistics.median(c.wall for c in costs), at_most=1)


def _fill_mailboxes(dovecot, users, mail, days):
    """Every user has the same files, as hard links, dated evenly over so many days."""
    pool = dovecot.directory / "pool"
    pool.mkdir()
    for number, entry in enumerate(mail):
        raw, arrival = entry.read(), time.time() - days * _DAY * number / len(mail)
        path = pool / f"{int(arrival)}.M{number}.pool,S={len(raw)}:2,S"
        path.write_bytes(raw)
        os.utime(path, (arrival, arrival))
        os.chown(path, NOBODY, NOBODY)
    for user in users:
        inbox = dovecot.maildir(user, "INBOX")
        for path in pool.iterdir():
            (inbox / path.name).hardlink_to(path)


def _recall(bench, days):
    users = [f"user{number}@example.test" for number in range(MAILBOXES)]
    with (
        Milterd(bench.copy_of_store(), {"policy": {"tag_at": 49}}) as daemon,
        Dovecot(users=users) as dovecot,
        Postfix(daemon.address, lmtp=dovecot.lmtp) as postfix,
    ):
        mail = spread(bench.labelled, MESSAGES_EACH)
        _fill_mailboxes(dovecot, users, (mail * MESSAGES_EACH)[:MESSAGES_EACH], days)
        for number, user in enumerate(users[:COPIES]):
            postfix.send(near_copy(user.partition("@")[0], number), recipients=[user], client=PHISHER)
            postfix.send(genuine(), recipients=[user], client=BANK)
        wait_until(lambda: not postfix.queued(), "the deliveries")
        command = ("recall", re.search(r"ref=(\w+)", daemon.log)[1], "--dovecot-config", dovecot.config)
        for option, in_junk in (("--yes", COPIES), ("--undo", 0)):
            cost = cost_of(daemon.run, *command, option)
            moved = [raw for user in users for raw in _in_junk(dovecot, user)]
            what = f"{option}, the other mail from {days} days"
            if len(moved) != in_junk or not all(b"harbour-secure" in raw for raw in moved):
                report.failure(what, f"{len(moved)} messages are in Junk")
            report.figure(f"{what}, s", cost.wall)
            report.figure(f"{what}, CPU s", cost.cpu)


def _in_junk(dovecot, user):
    return [path.read_bytes() for path in dovecot.home(user).glob("Maildir/.Junk/[cn]*/*")]


def full_dovecot(bench):
    """`recall` of 30 near copies among 200,000 messages in 200 Maildirs, which Dovecot has not yet indexed."""
    for days in (365, 5):
        _recall(bench, days)


def good_mail_as_own(bench):
    """All the ham of three corpora, sent by one login in an hour to as many strangers as each message names."""
    for name in ("list", "enron", "notices"):
        ham = [entry for entry in corpora.entries(name) if not entry.is_spam]
        for model, store in (("untrained", bench.new_folder() / "store"), ("trained", bench.copy_of_store())):
            what = f"{name}, {model}: most with sure spam among the last 200"
            report.figure(what, replay(Site(Config(store=str(store))), ham), at_most=49)
