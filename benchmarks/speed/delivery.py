"""What milterd's script adds to a delivery by Dovecot, for ordinary mail and for mail that needs a personal answer."""

import grp
import smtplib
import statistics
import time
from contextlib import ExitStack

from benchmarks.speed import report
from benchmarks.speed.workbench import spread
from tests.rigs.dovecot import Dovecot, ReportingDovecot
from tests.rigs.mta import SENDER, wire_form
from tests.spamd.site import SpamdSite

USER = "user@example.test"
WITH_SIEVE = {
    "2.3": "protocol lmtp {\n  mail_plugins = sieve\n}",
    "2.4": "protocol lmtp {\n  mail_plugins {\n    sieve = yes\n  }\n}",
}


def as_delivered(site, raw, *recipients):
    reply = site.send(raw, recipients=recipients)
    added = "".join(f"{edit.name}:{edit.value}\n" for edit in reply.edits if edit.kind in ("add", "insert"))
    return wire_form(added.encode()) + wire_form(raw)


def milliseconds(session, raw):
    started = time.perf_counter()
    session.sendmail(SENDER, [USER], raw)
    return 1000 * (time.perf_counter() - started)


def delivery(bench):
    """Held-out good mail over LMTP, beside a Dovecot with Sieve but none of our scripts."""
    blocker, mails = "blocker@example.test", [entry.read() for entry in spread(bench.test, 200) if entry.label == "ham"]
    with ExitStack() as running:
        site = running.enter_context(SpamdSite(bench.copy_of_store(), gid=grp.getgrnam("mail").gr_gid))
        servers = Dovecot(WITH_SIEVE[Dovecot().version]), ReportingDovecot(site)
        plain, wired = (
            running.enter_context(smtplib.LMTP(running.enter_context(server).lmtp, local_hostname="mx.example.test"))
            for server in servers
        )
        ordinary = [as_delivered(site, raw, USER) for raw in mails]
        site.run("senders", "block", f"@{SENDER.partition('@')[2]}", "--for", blocker)
        site.wait_until(lambda: b"X-Milterd-Ask" in as_delivered(site, mails[0], USER, blocker), "the rule")
        personal = [as_delivered(site, raw, USER, blocker) for raw in mails]
        laps = [
            (milliseconds(plain, usual), milliseconds(wired, usual), milliseconds(wired, asking))
            for _ in range(bench.rounds)
            for usual, asking in zip(ordinary, personal, strict=True)
        ]
        site.wait_for_log(f"is not spam for {USER}", len(laps) // 2)
    without, usual, asking = map(statistics.median, zip(*laps, strict=True))
    report.figure("a delivery without our scripts, median, ms", without)
    report.figure("added for ordinary mail, ms", usual - without)
    report.figure("added for a personal answer, ms", asking - without, at_most=10)
