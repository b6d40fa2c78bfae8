"""Reading many messages on every core, carrying on past those that cannot be read."""

import gc
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

from milterd.cli.common import progress, warn
from milterd.errors import MilterdError
from milterd.mailboxes.sources import Source, reading_fault
from milterd.system.owner import as_caller

_CHUNK = 192
_CHUNKS_AHEAD = 2  # For each core. Without a bound, results would pile up before a slow database.
_MIN_FOR_PROCESSES = 256
_job: list[Any] = []  # Set before the fork, so that neither the model nor the sources are pickled.


@as_caller()
def _work_on(start: int) -> list[Any]:
    """Take a chunk through one step at a time: that keeps the step's code in the CPU's cache, and saves a fifth."""
    steps, sources = _job
    results = list(sources[start : start + _CHUNK])
    for step in steps:
        for position, result in enumerate(results):
            try:
                results[position] = result if isinstance(result, MilterdError) else step(result)
            except Exception as error:
                results[position] = reading_fault(sources[start + position].name, error)
    return results


def _chunks(count: int) -> Generator[list[Any], None, None]:
    starts = range(0, count, _CHUNK)
    cores = min(len(os.sched_getaffinity(0)), len(starts))
    if cores < 2 or count < _MIN_FOR_PROCESSES:
        yield from map(_work_on, starts)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(cores, get_context("fork"), _start_reading) as pool:
        try:
            submitted = (pool.submit(_work_on, start) for start in starts)
            waiting = deque(islice(submitted, _CHUNKS_AHEAD * cores))
            while waiting:
                yield waiting.popleft().result()
                waiting.extend(islice(submitted, 1))
        except BrokenProcessPool:
            raise MilterdError("a reading process was killed, perhaps for want of memory", "run this again") from None


def _start_reading() -> None:
    from milterd.system.processes import die_with_parent

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()


class Reader:
    """Reports each unreadable message as it is met. `finish` then makes the exit status non-zero."""

    def __init__(self) -> None:
        self.failures = 0

    def each(
        self, description: str, sources: Sequence[Source], *steps: Callable[[Any], Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yield each source's position and its result, in order. Each step takes the result of the one before."""
        _job[:] = steps, sources
        gc.freeze()  # The collector would otherwise visit every module again, and so copy the pages that a fork shares.
        with closing(_chunks(len(sources))) as chunks:
            first = next(chunks, [])  # Fork before the progress bar starts its thread.
            with progress(description, len(sources)) as advance:
                for position, result in enumerate(chain(first, chain.from_iterable(chunks))):
                    advance()
                    if isinstance(result, MilterdError):
                        self.report(result)
                    else:
                        yield position, result

    def report(self, error: MilterdError) -> None:
        warn(error)
        self.failures += 1

    def finish(self) -> None:
        if self.failures:
            what = "1 message or mailbox" if self.failures == 1 else f"{self.failures:,} messages or mailboxes"
            raise MilterdError(f"{what} could not be used, as listed above")
