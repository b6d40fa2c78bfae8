"""Values on their way to the database.

A worker never waits for the database. It leaves each value as a file on its own host's disk, and the maintenance
process, or any command that needs the value, hands the files over.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from milterd.errors import MilterdError
from milterd.storage.files import file_lock, finished_files, write_file
from milterd.storage.layout import Store

log = logging.getLogger(__name__)

T = TypeVar("T")


class OutboxFullError(MilterdError):
    """The value is sound, and may be given again later."""


class Outbox(Generic[T]):
    """One folder of `outbox/`, whose name is among `layout.OUTBOXES`.

    A durable outbox syncs each file, and refuses more than `limit` of them. Any other may lose its newest files in a
    power cut, and `drop_excess` removes its oldest.
    """

    def __init__(self, name: str, kind: type[T], limit: int, durable: bool) -> None:
        self._name, self._limit, self._durable = name, limit, durable
        self._decoder = msgspec.msgpack.Decoder(kind)

    def waiting(self, store: Store) -> list[Path]:
        """List the files, oldest first."""
        return finished_files(store.outbox / self._name)

    def peek(self, store: Store, files: int) -> list[T]:
        """Read the newest values, and leave them where they are."""
        values = []
        for path in self.waiting(store)[-files:]:
            with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
                values.append(self._decoder.decode(path.read_bytes()))
        return values

    def put(self, store: Store, value: T) -> None:
        if self._durable and len(self.waiting(store)) >= self._limit:
            raise OutboxFullError(
                f"{self._limit:,} {self._name} are already waiting for the database", "see `milterd status`"
            )
        path = store.outbox / self._name / f"{time.time_ns()}-{os.urandom(4).hex()}"
        write_file(path, msgspec.msgpack.encode(value), sync=self._durable)

    def hand_over(self, store: Store, save: Callable[[list[T]], object], files_at_once: int = 200) -> None:
        """Pass the values to `save`, oldest first. After a crash, `save` may get a value for a second time."""
        with file_lock(store.outbox_lock(self._name)):
            waiting = self.waiting(store)
            for start in range(0, len(waiting), files_at_once):
                paths = waiting[start : start + files_at_once]
                save([value for value in map(self._read, paths) if value is not None])
                for path in paths:
                    path.unlink()

    def _read(self, path: Path) -> T | None:
        try:
            return self._decoder.decode(path.read_bytes())
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if self._durable:
                log.error("dropped the damaged file %s: %s", path, error)
            return None

    def drop_excess(self, store: Store) -> None:
        """Bound the files that pile up while the database is down."""
        with file_lock(store.outbox_lock(self._name)):
            for path in self.waiting(store)[: -self._limit]:
                path.unlink()
