"""Sends the same mail to several running filters in turn, and finds what each message costs them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks.measure import cpu_seconds, interleaved, percentile
from benchmarks.speed import report
from benchmarks.speed.workbench import spread

# milterd writes its decision log about once a second, from another process. That work is part of its cost.
LOG_WRITE_SECONDS = 1.3
HANG_UP_SECONDS = 0.05
WARM_UP_MESSAGES = 200


class Entrant(NamedTuple):
    send: Callable
    servers: Sequence  # Those whose processes pay for the scan.
    settle_seconds: float = HANG_UP_SECONDS

    @property
    def pids(self):
        return [pid for server in self.servers for pid in server.pids]


class Lap(NamedTuple):
    cpu_ms: float
    median_ms: float
    p99_ms: float


def milterd_entrant(milterd, send):
    return Entrant(send, [milterd], LOG_WRITE_SECONDS)


def rspamd_entrant(rspamd, send):
    return Entrant(send, [rspamd, rspamd.redis])


def scored(milterd, mail):
    """Send a message, and refuse to count it unless it was scored: giving up early would look fast."""
    reply = milterd.send(mail)
    if not any(edit.name == "X-Spam-Score" and edit.value for edit in reply.edits):
        raise RuntimeError(f"milterd did not score a message: {reply.action}, {reply.edits}\n{milterd.log[-2000:]}")
    return reply


def timed_ms(send, mail):
    start = time.perf_counter()
    send(mail)
    return 1000 * (time.perf_counter() - start)


def lap(entrant, mails, sessions):
    before = cpu_seconds(entrant.pids)
    with ThreadPoolExecutor(sessions) as clients:
        latencies = list(clients.map(partial(timed_ms, entrant.send), mails))
    time.sleep(entrant.settle_seconds)
    cpu_ms = 1000 * (cpu_seconds(entrant.pids) - before) / len(mails)
    return Lap(cpu_ms, percentile(latencies, 0.5), percentile(latencies, 0.99))


def race(rounds, mails, *entrants, sessions=1):
    """Each entrant's median Lap, with `sessions` messages at a time and a new connection for each."""
    for entrant in entrants:
        lap(entrant, spread(mails, WARM_UP_MESSAGES), sessions)
    return interleaved(rounds, *(partial(lap, entrant, mails, sessions) for entrant in entrants))


def report_laps(ours, rspamds, *, speed_at_least=None, p99_at_most=None):
    report.ratio(
        "messages per CPU-second", 1000 / ours.cpu_ms, "rspamd", 1000 / rspamds.cpu_ms, at_least=speed_at_least
    )
    report.ratio("CPU per message, ms", ours.cpu_ms, "rspamd", rspamds.cpu_ms)
    report.ratio("median latency, ms", ours.median_ms, "rspamd", rspamds.median_ms)
    report.ratio("p99 latency, ms", ours.p99_ms, "rspamd", rspamds.p99_ms, at_most=p99_at_most)
