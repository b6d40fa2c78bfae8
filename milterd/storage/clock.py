"""A time by which things may be deleted. It follows the machine's clock only as far as time has been seen to pass.

A clock that is set a year ahead for a moment must not expire all that is held.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from milterd.storage.files import open_private
from milterd.storage.layout import Store

TICK_SECONDS = 600
_CATCHING_UP = 2  # After the daemon has been stopped, the time runs this much faster until it is right again.


def _path(store: Store) -> Path:
    return store.path / "clock"


def _last_proven(store: Store) -> float:
    """A store that was upgraded or restored has no such time yet. Its held mail then shows when it was last in use."""
    with suppress(FileNotFoundError, ValueError):
        return float(_path(store).read_bytes())
    with suppress(FileNotFoundError), os.scandir(store.held_indexed) as files:
        if any(files):
            return store.held_indexed.stat().st_mtime
    return time.time()


def proven_time(store: Store) -> float:
    """It is never later than the machine's clock."""
    return min(time.time(), _last_proven(store))


class Clock:
    """The daemon calls `tick` every TICK_SECONDS."""

    def __init__(self, store: Store) -> None:
        self._store, self._last_tick = store, time.monotonic()

    def tick(self) -> None:
        before, self._last_tick = self._last_tick, time.monotonic()
        proven, passed = _last_proven(self._store), min(self._last_tick - before, TICK_SECONDS)
        proven = max(proven, min(time.time(), proven + passed * _CATCHING_UP))
        # Overwriting takes no room, so held mail still expires on a full disk.
        with os.fdopen(open_private(_path(self._store)), "r+b") as file:
            file.write(repr(proven).encode().ljust(32))
