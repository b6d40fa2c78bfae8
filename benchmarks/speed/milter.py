"""The milter beside rspamd's, and beside a pymilter filter that does nothing."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from benchmarks.measure import cpu_seconds, interleaved, pss_mebibytes
from benchmarks.peers import do_nothing
from benchmarks.peers.rspamd import Rspamd
from benchmarks.speed import report
from benchmarks.speed.race import Entrant, milterd_entrant, race, report_laps, rspamd_entrant, scored
from benchmarks.speed.workbench import spread
from milterd.config import MilterConfig
from scripts.milter_client import Mail, MilterClient
from tests.rigs.daemon import Milter, Milterd
from tests.rigs.hostile import with_attachment
from tests.rigs.postfix import Postfix

STALL_MS = 40  # What a delayed ACK costs.
CLIENT_PROCESSES = 6
NO_LOOKUPS = {"policy": {"tag_forgeries": False}}  # The peer in these sections makes none either.


class DoNothing(Milter):
    stop_signal = signal.SIGKILL  # libmilter takes up to 5 s over any other.

    def command(self):
        return [sys.executable, do_nothing.__file__, self.spec]


def entrants(milterd, rspamd):
    return milterd_entrant(milterd, partial(scored, milterd)), rspamd_entrant(rspamd, rspamd.send)


def race_with_floor(bench, milterd, rspamd, mails, sessions=1):
    with DoNothing() as idler:
        return race(bench.rounds, mails, *entrants(milterd, rspamd), Entrant(idler.send, [idler]), sessions=sessions)


def report_floor(ours, rspamds, floor):
    report.ratio("do-nothing filter: messages per CPU-second", 1000 / floor.cpu_ms, "rspamd", 1000 / rspamds.cpu_ms)
    own_ms = ours.cpu_ms - floor.cpu_ms
    report.ratio("our CPU above the do-nothing filter, ms", own_ms, "rspamd", rspamds.cpu_ms)


def typical_mail(bench):
    """The corpus's held-out mail over a unix socket, with one worker."""
    with Rspamd(bench.redis) as rspamd, Milterd(bench.store, NO_LOOKUPS) as milterd:
        ours, rspamds, floor = race_with_floor(bench, milterd, rspamd, bench.typical_mail)
        report_laps(ours, rspamds, speed_at_least=2, p99_at_most=0.5)
        report_floor(ours, rspamds, floor)
        our_memory, rspamds_memory = (pss_mebibytes(entrant.pids) for entrant in entrants(milterd, rspamd))
        report.ratio("memory of all processes (PSS), MiB", our_memory, "rspamd", rspamds_memory, at_most=0.7)


def overlapping(bench):
    """Held-out mail in eight sessions at once, with the default number of workers."""
    with Rspamd(bench.redis) as rspamd, Milterd(bench.store, NO_LOOKUPS, workers=MilterConfig().workers) as milterd:
        ours, rspamds, floor = race_with_floor(bench, milterd, rspamd, bench.typical_mail, sessions=8)
    report_laps(ours, rspamds)
    report_floor(ours, rspamds, floor)


def over_tcp(bench):
    """Held-out mail over TCP on loopback."""
    with Rspamd(bench.redis, tcp=True) as rspamd, Milterd(bench.store, NO_LOOKUPS, tcp=True) as milterd:
        ours, rspamds = race(bench.rounds, spread(bench.typical_mail, 400), *entrants(milterd, rspamd))
    report_laps(ours, rspamds)
    report.figure("p99 latency against one delayed ACK, ms", ours.p99_ms, at_most=STALL_MS)


def behind_postfix(bench):
    """Held-out mail through a real Postfix. CPU is the filter's alone; latency is the whole SMTP session's."""
    # XCLIENT would make Postfix connect to the milter twice, so the mail comes from loopback.
    config = {"policy": {"internal_networks": [], **NO_LOOKUPS["policy"]}}
    with ExitStack() as stack:
        milters = [stack.enter_context(one) for one in (Milterd(bench.store, config), Rspamd(bench.redis), DoNothing())]
        servers = [stack.enter_context(Postfix(milter.address)) for milter in milters]
        to_milterd, to_rspamd, to_idler = (partial(server.send, client=None) for server in servers)
        milterd, rspamd, idler = milters
        ours, rspamds, floor = race(
            bench.rounds,
            [entry.read() for entry in spread(bench.test, 600)],
            milterd_entrant(milterd, to_milterd),
            rspamd_entrant(rspamd, to_rspamd),
            Entrant(to_idler, [idler]),
        )
        if not all(b"\nX-Spam-Score:" in raw for raw in servers[0].wait_for_mail()):
            raise RuntimeError(f"Postfix delivered mail that milterd had not scored:\n{milterd.log[-2000:]}")
    report_laps(ours, rspamds)
    report_floor(ours, rspamds, floor)


def race_on(bench, raws, speed_at_least=None):
    with Rspamd(bench.redis) as rspamd, Milterd(bench.store, NO_LOOKUPS) as milterd:
        ours, rspamds, floor = race_with_floor(bench, milterd, rspamd, [Mail.parse(raw) for raw in raws])
    report_laps(ours, rspamds, speed_at_least=speed_at_least)
    report_floor(ours, rspamds, floor)


def newsletters(bench):
    """Generated HTML newsletters of 50 to 100 KB."""
    writer = bench.new_writer()
    race_on(bench, [writer.newsletter() for _ in range(200)])


def large_attachment(bench):
    """A 10 MB message that is nearly all attachment."""
    race_on(bench, [with_attachment(10_000_000)] * 10, speed_at_least=2)


def large_html(bench):
    """1 MB of HTML."""
    race_on(bench, [bench.new_writer().long_html(1_000_000)] * 10, speed_at_least=2)


class Load(NamedTuple):
    per_second: float
    per_busiest_cpu_second: float
    client_cores: float


def send_all(address, mails):
    """Run in a client process. Return when it started and ended, and the CPU time that it used."""
    start, cpu_before = time.monotonic(), time.process_time()
    for mail in mails:
        with MilterClient(address) as client:
            client.send(mail)
    return start, time.monotonic(), time.process_time() - cpu_before


def load(clients, milterd, mails):
    before = {pid: cpu_seconds([pid]) for pid in milterd.pids}
    jobs = [clients.submit(send_all, milterd.address, mails) for _ in range(CLIENT_PROCESSES)]
    starts, ends, client_cpu = zip(*(job.result() for job in jobs), strict=True)
    busiest = max(cpu_seconds([pid]) - used for pid, used in before.items())
    count, wall = CLIENT_PROCESSES * len(mails), max(ends) - min(starts)
    return Load(count / wall, count / busiest, sum(client_cpu) / wall)


def two_workers(bench):
    """Two workers against one, kept busy by several client processes.

    On a small machine the clients take cores from the workers. So capacity is also given as what the busiest
    process would allow if it had a core to itself, which does not depend on the clients.
    """
    mails = spread(bench.typical_mail, 700)
    with (
        Milterd(bench.store, NO_LOOKUPS, workers=1) as single,
        Milterd(bench.copy_of_store(), NO_LOOKUPS, workers=2) as double,
        ProcessPoolExecutor(CLIENT_PROCESSES, multiprocessing.get_context("spawn")) as clients,
    ):
        for milterd in (single, double):
            scored(milterd, mails[0])
            load(clients, milterd, mails[:100])
        one, two = interleaved(bench.rounds, *(partial(load, clients, milterd, mails) for milterd in (single, double)))
    capacities = (two.per_busiest_cpu_second, "one worker", one.per_busiest_cpu_second)
    report.ratio("messages per CPU-second of the busiest process", *capacities, at_least=1.8)
    report.ratio("messages per second", two.per_second, "one worker", one.per_second)
    report.ratio(f"cores that the clients took, of {os.cpu_count()}", two.client_cores, "one worker", one.client_cores)
