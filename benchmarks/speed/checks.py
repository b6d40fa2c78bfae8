"""What verifying senders costs, and what slow DNS does to a crowd of sessions."""

import re
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.peers.rspamd import StockRspamd
from benchmarks.speed import report
from benchmarks.speed.race import milterd_entrant, race, report_laps, rspamd_entrant, scored, timed_ms
from benchmarks.speed.workbench import spread
from scripts.milter_client import Mail
from tests.rigs.daemon import Milterd
from tests.rigs.dns import Dnsmasq, dkim_records, signed, slow_resolver
from tests.rigs.mail import HAM
from tests.senders.support import mail_from

MESSAGES = 400
PROVED = {"R_DKIM_ALLOW", "R_SPF_ALLOW", "DMARC_POLICY_ALLOW"}
SLOW_SECONDS = 0.1


def _zone(domains):
    """Each domain has `p=reject`, so that all its mail is verified, and a key record of its own."""
    records = {name: f"{key}; n={name}" for name, key in dkim_records(*domains).items()}
    records |= {f"_dmarc.{domain}": "v=DMARC1; p=reject" for domain in domains}
    return (
        records | dict.fromkeys(domains, "v=spf1 include:out.example -all") | {"out.example": "v=spf1 ip4:192.0.2.25"}
    )


def _signed_by(domain, raw, selector="rsa"):
    plain = re.sub(rb"\AFrom .*\n", b"", raw.replace(b"\r\n", b"\n"))
    return signed(mail_from(f"news@{domain}", plain, To="user@example.test", DKIM_Signature="-"), domain, selector)


class _FromItsDomain:
    """Sends a pair of a domain and a message, with an envelope sender of that domain."""

    def __init__(self, milter):
        self._milter = milter

    def send(self, pair):
        return self._milter.send(pair[1], sender=f"bounces@{pair[0]}")

    @property
    def log(self):
        return self._milter.log


def signed_mail(bench):
    """Held-out mail, signed by domains with p=reject, against rspamd's stock rules, Bayes, SPF, DKIM and DMARC."""
    domains = [f"sender{number}.example" for number in range(MESSAGES)]
    entries = zip(domains, spread(bench.test, MESSAGES), strict=False)
    mails = [(domain, Mail.parse(_signed_by(domain, entry.read()))) for domain, entry in entries]
    forgery = (domains[0], Mail.parse(mail_from(f"news@{domains[0]}", HAM)))
    for ttl, answers in ((300, "are in the cache"), (0, "must be fetched for each message")):
        with (
            Dnsmasq(_zone(domains) | {domains[0]: "v=spf1 -all"}, f"local-ttl={ttl}") as dns,
            Milterd(bench.store, {"dns": {"nameservers": [dns.nameserver]}}) as milterd,
            StockRspamd(bench.redis, dns) as rspamd,
        ):
            ours, theirs = _FromItsDomain(milterd), _FromItsDomain(rspamd)
            symbols = rspamd.symbols(_signed_by(domains[1], HAM), IP="192.0.2.25", From=f"a@{domains[1]}")
            if not (set(symbols) >= PROVED and "forged" in ours.send(forgery).header("X-Milterd")):
                raise RuntimeError(f"a filter does not verify senders:\n{milterd.log[-1000:]}\n{rspamd.log[-1000:]}")
            entrants = milterd_entrant(milterd, partial(scored, ours)), rspamd_entrant(rspamd, theirs.send)
            race(1, mails, *entrants)
            print(f"  when the answers of DNS {answers}:")
            report_laps(*race(bench.rounds, mails, *entrants), speed_at_least=3)


def _crowd(milterd, sessions, mails):
    """Return the replies, and how long the mail of a domain whose policy is in the cache took meanwhile."""
    start, ordinary, waits = threading.Barrier(sessions + 1), Mail.parse(HAM), []

    def session(share):
        with milterd.connect() as client:
            start.wait()
            return [client.send(mail) for mail in share]

    milterd.send(ordinary)
    with ThreadPoolExecutor(sessions) as clients:
        running = [clients.submit(session, mails[number::sessions]) for number in range(sessions)]
        start.wait()
        while not waits or not all(each.done() for each in running):
            waits.append(timed_ms(milterd.send, ordinary))
            time.sleep(0.02)
    return [reply for each in running for reply in each.result()], waits


def slow_dns(bench):
    """Crowds of sessions whose senders, each of a new domain, are verified through a resolver that takes 100 ms."""
    for sessions, count in ((200, 200), (800, 1600)):
        domains = [f"sender{number}.example" for number in range(count)]
        # Every other message is forged, which shows that each was really checked.
        raws = [_signed_by(domain, HAM, "ed") for domain in domains[::2]]
        mails = [Mail.parse(raw) for raw in (*raws, *(mail_from(f"a@{domain}", HAM) for domain in domains[1::2]))]
        with (
            Dnsmasq(_zone(domains)) as dns,
            Milterd(bench.store, {"dns": {"nameservers": [slow_resolver(dns, SLOW_SECONDS)]}}, workers=2) as milterd,
        ):
            replies, waits = _crowd(milterd, sessions, mails)
            print(f"  {count} messages over {sessions} sessions:")
            report.figure("without a verdict", sum(not reply.header("X-Spam-Score") for reply in replies), at_most=0)
            forged = sum("forged" in (reply.header("X-Milterd") or "") for reply in replies)
            report.figure("forgeries missed", count // 2 - forged, at_most=0)
            report.figure("ordinary mail meanwhile, median ms", statistics.median(waits))
            report.figure("ordinary mail meanwhile, slowest ms", max(waits))
    with Dnsmasq({}) as dns, Milterd(bench.store, {"dns": {"nameservers": [dns.nameserver]}}) as milterd:
        dns.signal(signal.SIGSTOP)
        first, *later = [timed_ms(milterd.send, mail) for mail in mails[:10]]
        report.figure("with a dead resolver, the first message, ms", first)
        report.figure("and the slowest after it, ms", max(later), at_most=300)
