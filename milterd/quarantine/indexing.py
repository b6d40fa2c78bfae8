"""Keep the index in step with this host's spool.

The database remembers when held/indexed/ last changed by our hand. If the folder says otherwise, then the database
was lost or restored, a crash came between the two, or someone moved files, and the two are compared in full.
"""

import errno
import hashlib
import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine import index
from milterd.quarantine.claims import settle_abandoned
from milterd.quarantine.index import IS_CLOSED, IS_HELD, contents, held
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.spool import MEGABYTE, damage_note, damaged_folder
from milterd.storage.database import BATCH, DatabaseError, batches
from milterd.storage.files import file_lock, finished_files, make_directory, write_file
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import printable

log = logging.getLogger(__name__)

_BATCH_BYTES = 16 * MEGABYTE
_CLOCK_MARGIN_SECONDS = 60  # Another host may still be undoing, by its own clock, what this one would remove.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing about the file.


class _Spool:
    """This host's spool, while its lock is held."""

    def __init__(self, site: Site) -> None:
        self._site, self._folder = site, site.store.held_indexed
        # A new name costs only a full comparison, which a change of database needs too: it uploads the contents.
        identity = (socket.gethostname(), self._folder.resolve(), self._folder.stat().st_ino, site.database.shared)
        self._name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
        self._changed = Value(f"spool {self._name} changed", 0)
        with site.database.reading() as connection:
            self.in_step = self._changed.get(connection) == self._folder.stat().st_mtime_ns

    @contextmanager
    def _changing(self) -> Iterator[sa.Connection]:
        with self._site.database.writing() as connection:
            yield connection
            if self.in_step:
                self._changed.set(connection, self._folder.stat().st_mtime_ns)

    def _count_bytes(self, connection: sa.Connection) -> None:
        is_ours = (IS_HELD | IS_CLOSED) & (held.c.spool == self._name)  # The index begins with the state.
        size = connection.scalar(sa.select(sa.func.sum(held.c.size)).where(is_ours))
        write_file(self._site.store.held_bytes, b"%d" % (size or 0), sync=False)

    def _set_aside(self, path: Path, cause: object) -> None:
        folder = make_directory(damaged_folder(self._site.store))
        name = f"{path.name}.{time.time_ns()}" if os.path.lexists(folder / path.name) else path.name
        log.error("the spool file %s is damaged (%s); it is kept in %s", printable(name), printable(cause), folder)
        path.rename(folder / name)

    def take(self, paths: list[Path]) -> None:
        """Index files, and move them to held/indexed/."""
        waiting = paths[::-1]
        while waiting:
            self._take_some(waiting)

    def _take_some(self, waiting: list[Path]) -> None:
        from milterd.quarantine import arrivals  # Its libraries take longer to load than a command to run.

        batch: dict[str, arrivals.Arrival] = {}
        size = 0
        while waiting and len(batch) < BATCH and size < _BATCH_BYTES:
            path = waiting.pop()
            try:
                batch[path.name] = arrivals.read_arrival(self._site, path)
                size += len(batch[path.name].content)
            except Exception as error:
                if isinstance(error, MemoryError | ImportError) or getattr(error, "errno", None) in _SHORTAGES:
                    raise
                cause = error if isinstance(error, MilterdError) else getattr(error, "strerror", None) or repr(error)
                self._set_aside(path, cause)
        with self._site.database.writing() as connection:
            known = {row.id: row for row in connection.execute(held.select().where(held.c.id.in_(batch)))}
            for row in known.values():
                if not arrivals.is_same(row, batch[row.id]):
                    self._set_aside(batch.pop(row.id).path, "another held message has its ID")
            connection.execute(held.update().where(held.c.id.in_(batch)).values(spool=self._name))
            if fresh := [arrival for held_id, arrival in batch.items() if held_id not in known]:
                arrivals.insert(self._site, connection, fresh, self._name)
            if self._site.database.shared:
                wanted = connection.scalars(sa.select(held.c.id).where(held.c.id.in_(batch), IS_HELD)).all()
                connection.execute(contents.delete().where(contents.c.id.in_(wanted)))
                self._site.database.insert_many(connection, contents, [(one, batch[one].content) for one in wanted])
        with self._changing() as connection:
            self._count_bytes(connection)  # The files are counted before they move, so the quota never misses them.
            for held_id, arrival in batch.items():
                arrival.path.rename(self._folder / held_id)

    def _disown(self, connection: sa.Connection, ids: Sequence[str]) -> None:
        connection.execute(held.update().where(held.c.id.in_(ids), held.c.spool == self._name).values(spool=""))

    def _finished(self, connection: sa.Connection) -> Sequence[str]:
        """Name some of our files that no recipient waits for, and that no undoing can bring back."""
        is_over = held.c.kept_until < time.time() - _CLOCK_MARGIN_SECONDS
        query = sa.select(held.c.id).where(IS_CLOSED, held.c.spool == self._name, is_over)
        return connection.scalars(query.limit(BATCH)).all()

    @contextmanager
    def closing(self) -> Iterator[sa.Connection]:
        with self._changing() as connection:
            yield connection
            # The files go before the transaction is committed, because on a full disk the database needs the room.
            if ids := self._finished(connection):
                for held_id in ids:
                    (self._folder / held_id).unlink(missing_ok=True)
                self._disown(connection, ids)
                self._count_bytes(connection)
                connection.execute(contents.delete().where(contents.c.id.in_(ids)))

    def sweep(self) -> None:
        """Remove the files of messages that were dealt with on another host, or that were kept for undoing."""
        while True:
            with self._site.database.reading() as connection:
                if not self._finished(connection):
                    return
            with self.closing():
                pass

    def compare(self) -> None:
        """Index the files that the database lacks, drop the rows whose message is nowhere, and count the bytes anew."""
        is_ours, paths = held.c.spool == self._name, finished_files(self._folder)
        with self._site.database.reading() as connection:
            ours = set(connection.scalars(sa.select(held.c.id).where(is_ours)))
        self.take([path for path in paths if path.name not in ours])
        self.in_step = True
        with self._changing() as connection:
            for gone in batches(sorted(ours - {path.name for path in paths})):
                self._disown(connection, gone)
            unseen = held.c.spool == "" if self._site.database.shared else ~is_ours
            is_uploaded = sa.exists().where(contents.c.id == held.c.id)
            for held_id in index.forget(connection, IS_HELD, unseen, ~is_uploaded):
                log.warning("the held message %s has left %s, so it is no longer listed", held_id, self._folder)
            self._count_bytes(connection)


def index_spool(site: Site, in_full: bool = False) -> None:
    """Make the index show all that this host holds. With nothing to do, it takes two small queries."""
    with file_lock(site.store.locks / "spool"):
        settle_abandoned(site)
        spool = _Spool(site)
        # New files come first, since after a crash the index may already list one, which must not be taken for lost.
        spool.take(finished_files(site.store.held_new))
        if in_full or not spool.in_step:
            spool.compare()
        spool.sweep()


def refresh(site: Site, reviewer: Reviewer) -> list[str]:
    """Index the newest mail, and say why any may be missing from the lists. Only those who can mend that are told."""
    fault = ""
    try:
        index_spool(site)
    except (DatabaseError, OSError) as error:  # On a full disk, deleting must still work.
        if isinstance(error, DatabaseError) and site.database.shared:
            raise
        fault = f"the newest held mail may be missing here: {error}"
    return list(filter(None, (fault, damage_note(site.store)))) if reviewer.sees_all else []


@contextmanager
def closing(site: Site) -> Iterator[sa.Connection]:
    """Give a transaction in which to close up to BATCH messages. Their files are removed as it ends."""
    with file_lock(site.store.locks / "spool"), _Spool(site).closing() as connection:
        yield connection
