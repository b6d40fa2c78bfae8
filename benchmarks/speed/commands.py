"""The commands, each timed from the start of its process to the end."""

import os
from functools import partial

from benchmarks.measure import Cost, cost_of, cpu_seconds, interleaved
from benchmarks.peers import bogofilter
from benchmarks.peers.rspamd import Redis, Rspamd
from benchmarks.speed import report

PROMPT_SECONDS = 0.4
MAX_SLOW_ROUNDS = 3


def bulk_score(bench):
    """`score` on the whole corpus, beside bogofilter's bulk mode."""
    wordlist = bench.new_folder()
    bogofilter.train(wordlist, bench.training)
    command = (bench.run, bench.store, "score", "--index", bench.new_index(bench.scored))
    ours, with_json, theirs = interleaved(
        bench.rounds,
        partial(cost_of, *command),
        partial(cost_of, *command, "--json"),
        partial(cost_of, bogofilter.score, wordlist, bench.scored),
    )
    count = len(bench.scored)
    for what, cost in (("messages per CPU-second", ours), ("the same with --json", with_json)):
        report.ratio(what, count / cost.cpu, "bogofilter", count / theirs.cpu, at_least=1.5)
    report.ratio("messages per second", count / ours.wall, "bogofilter", count / theirs.wall)
    report.figure(f"cores in use, of {os.cpu_count()}", ours.cpu / ours.wall)


def rspamds_training(entries):
    with Redis() as redis, Rspamd(redis) as rspamd:
        before = cpu_seconds(rspamd.pids + redis.pids)
        wall = cost_of(rspamd.train, entries).wall
        return Cost(cpu_seconds(rspamd.pids + redis.pids) - before, wall)


def train(bench):
    """`train` into an empty store, beside rspamd learning the same mail."""
    ours, theirs = interleaved(
        min(bench.rounds, MAX_SLOW_ROUNDS),
        partial(cost_of, bench.new_store, bench.new_index(bench.training)),
        partial(rspamds_training, bench.training),
    )
    report.ratio(f"CPU for {len(bench.training):,} messages, s", ours.cpu, "rspamd", theirs.cpu, at_most=0.5)
    report.ratio("time taken, s", ours.wall, "rspamd", theirs.wall)


def report_start_up(bench, store):
    """Time the commands that someone waits for. This adds labels to the store."""
    path = bench.test[0].path
    unseen = iter(bench.test)

    def learn():
        entry = next(unseen)
        return cost_of(bench.run, store, "learn", f"--{entry.label}", entry.path)

    *promised, explain = interleaved(
        bench.rounds,
        partial(cost_of, bench.run, store, "score", path),
        learn,
        partial(cost_of, bench.run, store, "status"),
        partial(cost_of, bench.run, store, "explain", path),
    )
    for command, cost in zip(("score", "learn", "status"), promised, strict=True):
        report.figure(f"{command}, s", cost.wall, at_most=PROMPT_SECONDS)
    report.figure("explain, s", explain.wall)


def start_up(bench):
    """How long a command takes on one message."""
    report_start_up(bench, bench.copy_of_store())


def evaluate(bench):
    """`evaluate` on the whole corpus."""
    command = (bench.run, bench.store, "evaluate", "--index", bench.new_index(bench.labelled))
    plain, plotted = interleaved(
        min(bench.rounds, MAX_SLOW_ROUNDS),
        partial(cost_of, *command),
        partial(cost_of, *command, "--report", bench.new_folder() / "report.html"),
    )
    report.figure(f"CPU for {len(bench.labelled):,} messages, s", plain.cpu)
    report.figure("time taken, s", plain.wall)
    report.figure("time taken with --report, s", plotted.wall)
