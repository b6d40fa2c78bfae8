"""How soon a correction is in effect in a running daemon, in a store of the usual size and in one ten times that."""

import itertools
import re
import shutil
import time
from functools import partial
from typing import NamedTuple

from benchmarks.measure import cost_of, interleaved, peak_mebibytes
from benchmarks.speed import report
from benchmarks.speed.commands import MAX_SLOW_ROUNDS, report_start_up
from benchmarks.speed.race import scored
from tests.rigs.corpora import Entry
from tests.rigs.daemon import Milterd
from tests.rigs.machine import wait_until


class Correction(NamedTuple):
    seconds: float
    peak_mib: float


def grown_store(bench, samples):
    """A store trained on the training mail, topped up with variants of it, and what training it cost."""
    folder, writer = bench.new_folder(), bench.new_writer()
    entries = bench.training[:samples]
    for number, entry in zip(range(len(entries), samples), itertools.cycle(bench.training)):
        entries.append(Entry(entry.label, folder / str(number)))
        entries[-1].path.write_bytes(writer.variant(entry))
    store = bench.new_folder() / "store"
    cost = cost_of(bench.run, store, "train", "--index", bench.new_index(entries))
    shutil.rmtree(folder)
    return store, cost


def correct(milterd, unseen):
    entry = next(unseen)
    peaks = []

    def model_in_use():
        peaks.extend(map(peak_mebibytes, milterd.pids))
        return re.search(r"model=(\S+)", scored(milterd, entry.read()).header("X-Milterd"))[1]

    old_model, start = model_in_use(), time.perf_counter()
    milterd.run("learn", f"--{entry.label}", entry.path)
    wait_until(
        lambda: model_in_use() != old_model, lambda: f"a new model:\n{milterd.log[-2000:]}", timeout=600, interval=0.1
    )
    return Correction(time.perf_counter() - start, max(peaks))


def measure_store(bench, samples, live_within):
    store, training = grown_store(bench, samples)
    with Milterd(store) as milterd:
        report.figure("samples kept", sum(milterd.status()["samples"][label] for label in ("spam", "ham")))
        report.figure("CPU to train on them, s", training.cpu)
        # From the far end, since timing `learn` below uses the first few.
        [correction] = interleaved(min(bench.rounds, MAX_SLOW_ROUNDS), partial(correct, milterd, reversed(bench.test)))
    report.figure("from `learn` until the new model scores mail, s", correction.seconds, at_most=live_within)
    report.figure("peak of the largest process (the trainer), MiB", correction.peak_mib, at_most=400)
    report_start_up(bench, store)
    return store


def report_sizes(bench, store):
    """Make builds until the store keeps as many generations as it ever will."""
    for entry in bench.test[-110:-100]:
        bench.run(store, "learn", f"--{entry.label}", "--wait", entry.path)
    backup = bench.new_folder() / "backup.zip"
    bench.run(store, "database", "backup", backup)
    size = sum(path.lstat().st_size for path in store.rglob("*"))
    report.figure("the store after ten builds, MB", size / 1e6, at_most=150)
    report.figure("its backup, MB", backup.stat().st_size / 1e6, at_most=30)


def usual_store(bench):
    """A correction, the commands and the store's size, with 5,000 samples."""
    report_sizes(bench, measure_store(bench, 5_000, live_within=8))


def large_store(bench):
    """A correction, and the commands, with 50,000 samples."""
    measure_store(bench, 50_000, live_within=8)
