"""Run work on a thread that Python owns, within a time limit.

libmilter moves a connection between its threads while pymilter keeps one thread state for it, so an extension that
looks up the calling thread, as numpy does to warn, deadlocks or aborts inside a callback.
"""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class TimeLimit:
    """The seconds that are left for all the waiting on behalf of one message or request."""

    __slots__ = ("seconds",)

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class ThreadPool:
    """ThreadPoolExecutor does this job too, but at three times the cost for each message."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._jobs: SimpleQueue[list[Any]] = SimpleQueue()
        self._started = 0.0
        for _ in range(threads):
            threading.Thread(target=self._run, name=name, daemon=True).start()

    def _run(self) -> None:
        while True:
            job = self._jobs.get()
            done, function, arguments = job
            if function is not None:
                self._started = time.monotonic()
                try:
                    job[1:] = function(*arguments), None
                except Exception as error:
                    job[1:] = None, error
                self._started = 0.0
            done.release()
            del job, function, arguments  # These names may hold a whole message while the thread waits.

    def call(self, limit: TimeLimit, function: Callable[..., T], *arguments: object) -> T:
        """Return the result, or raise what the function raised, or TimeoutError. The wait is taken off `limit`."""
        if limit.seconds <= 0:
            raise TimeoutError("its time is up")
        done = threading.Lock()
        done.acquire()
        job: list[Any] = [done, function, arguments]
        started = time.monotonic()
        self._jobs.put(job)
        is_done = done.acquire(True, limit.seconds)
        limit.seconds -= time.monotonic() - started
        if not is_done:
            job[1] = None  # A job that has not started yet is skipped.
            raise TimeoutError("its time is up")
        if job[2]:
            raise job[2]
        result: T = job[1]
        return result

    def busy_seconds(self) -> float:
        """Tell how long the present job of a one-thread pool has run."""
        started = self._started
        return time.monotonic() - started if started else 0.0
