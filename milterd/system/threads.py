"""Run work on a thread that Python owns, with a deadline.

libmilter moves a connection between its threads while pymilter keeps one thread state for it, so an extension that
looks up the calling thread, as numpy does to warn, deadlocks or aborts inside a callback.
"""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class ThreadPool:
    """ThreadPoolExecutor does this too, at three times the cost for each message."""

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
            del job, function, arguments  # They may hold a whole message.

    def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """Return the result, or raise what the function raised, or TimeoutError."""
        done = threading.Lock()
        done.acquire()
        job: list[Any] = [done, function, arguments]
        self._jobs.put(job)
        if not done.acquire(True, seconds):
            job[1] = None  # If it has not started, nobody wants it now.
            raise TimeoutError(f"no result within {seconds:g} s")
        if job[2]:
            raise job[2]
        result: T = job[1]
        return result

    def busy_seconds(self) -> float:
        """How long the present job of a one-thread lane has run."""
        started = self._started
        return time.monotonic() - started if started else 0.0
