"""The daemon under strain: hostile mail and crowds of large messages within a memory cap, and a long run."""

import itertools
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.measure import cost_of, cpu_seconds, peak_mebibytes, pss_mebibytes
from benchmarks.speed import report
from benchmarks.speed.race import scored
from scripts.milter_client import Mail, MilterClient
from tests.rigs import hostile
from tests.rigs.daemon import Milterd
from tests.rigs.machine import need_program

CAP_MIB = 1024
CROWD = 20
SLOW_CROWD = 8
ORDINARY_MESSAGES = 60
IDLE_CONNECTIONS = 1000
SOAK_MESSAGES = 200_000
SOAK_STEPS = 10


def capped_milterd(bench):
    return Milterd(bench.store, wrapper=[need_program("prlimit", "util-linux"), f"--as={CAP_MIB << 20}"])


def hostile_mail(bench):
    """Seconds to a verdict, at worst, with each process's address space capped at 1 GiB."""
    with capped_milterd(bench) as milterd:
        scored(milterd, bench.typical_mail[0])
        processes = set(milterd.pids)
        for name, generate in hostile.MESSAGES.items():
            mail, waits = Mail.parse(generate()), []
            try:
                for _ in range(bench.rounds):
                    start = time.perf_counter()
                    scored(milterd, mail)
                    waits.append(time.perf_counter() - start)
            except (OSError, RuntimeError) as error:
                report.failure(name, error)
            else:
                report.figure(name, max(waits), at_most=1)
        scored(milterd, bench.typical_mail[0])
        report.figure("processes that ended meanwhile", len(processes - set(milterd.pids)), at_most=0)


def slow_mail(bench):
    """The daemon's CPU seconds for the slowest mail of up to 3 MB, and what eight of the worst do to other mail."""
    with capped_milterd(bench) as milterd, ThreadPoolExecutor(SLOW_CROWD) as threads:
        scored(milterd, bench.typical_mail[0])
        seconds = {}
        for name, generate in hostile.SLOW_MESSAGES.items():
            mail, before = Mail.parse(generate()), cpu_seconds(milterd.pids)
            scored(milterd, mail)
            seconds[name] = cpu_seconds(milterd.pids) - before
        # libmilter takes about 5 µs to hand over each header, whatever the filter does with it.
        slowest = sorted(seconds, key=seconds.get, reverse=True)
        for name in slowest[:5]:
            report.figure(name, seconds[name], at_most=0.25)

        worst = Mail.parse(hostile.SLOW_MESSAGES[slowest[0]]())
        crowd = [threads.submit(milterd.send, worst) for _ in range(SLOW_CROWD)]
        replies = []
        while len(replies) < ORDINARY_MESSAGES or not all(sent.done() for sent in crowd):
            replies.append(milterd.send(bench.typical_mail[len(replies) % len(bench.typical_mail)]))
        unscanned = sum(not reply.header("X-Spam-Score") for reply in replies)
        report.figure(f"unscanned, of {len(replies):,} sent beside eight of the worst", unscanned, at_most=0)


def looked_into(bench):
    """The milliseconds to a verdict for the attachments that are looked into: PDFs and ZIPs."""
    lines = b"".join(b"(Line %d of the figures for the quarter, as promised) Tj T* " % line for line in range(50))
    raws = {
        "a PDF of one full page": hostile.with_pdf(hostile.pdf(b"BT /F 9 Tf %b ET" % lines)),
        "a 10 MB ZIP": hostile.with_zip(1, 7_400_000),
        "a ZIP of 20,000 files": hostile.with_zip(20_000, 0),
    }
    with Milterd(bench.store) as milterd:
        for name, raw in raws.items():
            scored(milterd, mail := Mail.parse(raw))  # The first PDF starts the helper.
            report.figure(name, 1000 * min(cost_of(scored, milterd, mail).wall for _ in range(bench.rounds)))


def many_large_messages(bench):
    """Twenty 25 MB messages, all in flight before any ends, under the same cap."""
    mail = Mail.parse(hostile.with_attachment(25_000_000))

    def begin(client):
        client.begin(mail)
        client.flush()

    with capped_milterd(bench) as milterd, ExitStack() as stack, ThreadPoolExecutor(CROWD) as threads:
        clients = [stack.enter_context(milterd.connect()) for _ in range(CROWD)]
        start = time.perf_counter()
        try:
            list(threads.map(begin, clients))
            replies = list(threads.map(MilterClient.finish, clients))
        except OSError as error:
            report.failure("messages scored", f"{error}\n{milterd.log[-2000:]}")
            return
        report.figure("time for all of them, s", time.perf_counter() - start)
        report.figure("messages scored", sum(bool(reply.header("X-Spam-Score")) for reply in replies), at_least=CROWD)
        report.figure("sum of each process's peak, MiB", sum(map(peak_mebibytes, milterd.pids)), at_most=CAP_MIB)


def soak(bench):
    """Memory over 200,000 messages, with 1,000 idle connections open."""
    with Milterd(bench.store) as milterd, ExitStack() as stack:
        # Raised only now, so that the daemon has to make do with the limit that it was started under.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        idle = [stack.enter_context(milterd.connect()) for _ in range(IDLE_CONNECTIONS)]
        mails, memory = itertools.cycle(bench.typical_mail), []
        step = SOAK_MESSAGES // SOAK_STEPS
        for sent in range(step, SOAK_MESSAGES + 1, step):
            for mail in itertools.islice(mails, step):
                scored(milterd, mail)
            memory.append(pss_mebibytes(milterd.pids))
            report.figure(f"PSS after {sent:,} messages, MiB", memory[-1])
        report.ratio("PSS at the end, MiB", memory[-1], "first step", memory[0], at_most=1.05)
        answered = sum(bool(client.send(next(mails)).header("X-Spam-Score")) for client in idle)
        report.figure("idle connections that still get a verdict", answered, at_least=IDLE_CONNECTIONS)
