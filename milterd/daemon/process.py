"""What every process of the daemon shares: its limits, and its line to the supervisor."""

import ctypes
import os
import resource
import signal
import time
from multiprocessing.connection import Connection
from typing import Literal

from milterd.config import Config
from milterd.system.processes import die_with_parent

REPORT_SECONDS = 1.0
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}

Ending = Literal["stop", "retire"]
"""All stop when the daemon does. A worker retires when the others go on."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_THREAD_STACK_BYTES = 2 << 20
_libc = ctypes.CDLL(None)


def set_limits() -> None:
    """Allow a descriptor for every SMTP session, and keep libmilter's many threads from reserving gigabytes."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    _libc.mallopt(_M_ARENA_MAX, 1)
    # Body chunks come and go at a high rate: handing their memory back each time costs a page fault per 4 KB.
    _libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
    _libc.mallopt(_M_TRIM_THRESHOLD, 8 << 20)
    attributes = ctypes.create_string_buffer(128)
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_THREAD_STACK_BYTES))
    _libc.pthread_setattr_default_np(attributes)


def release_memory() -> None:
    _libc.malloc_trim(0)


class Link:
    """A child's end of its pipe. The supervisor sends new settings or an ending; the child sends signs of life."""

    def __init__(self, pipe: Connection, supervisor: int, config: Config) -> None:
        self.config = config
        self.ending: Ending | None = None
        self._pipe, self._next_report = pipe, 0.0
        die_with_parent()
        if os.getppid() != supervisor:
            os._exit(1)
        # Signals are for the supervisor, even when they are sent to the whole group: libmilter would stop without
        # draining. While the main thread ignores them, the kernel never passes them to libmilter's thread.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.set_wakeup_fd(-1)

    def report(self, state: Literal["alive", "stuck"]) -> None:
        self._pipe.send(state)
        self._next_report = time.monotonic() + REPORT_SECONDS
        release_memory()  # What is freed between two reports is used again, and the rest goes back to the system.

    def wait(self, seconds: float = REPORT_SECONDS) -> bool:
        """Give a sign of life if one is due, and wait for an order. Tells whether the process is to go on."""
        if time.monotonic() >= self._next_report:
            self.report("alive")
        if self._pipe.poll(seconds):
            if isinstance(order := self._pipe.recv(), Config):
                self.config = order
            else:
                self.ending = order
        return not self.ending
