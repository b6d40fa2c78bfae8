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
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.decisions.records import reference_time
from milterd.errors import MilterdError
from milterd.mail.headers import bare, first_values, header_text
from milterd.mail.message import Message, read_outline
from milterd.mail.outline import split_message
from milterd.quarantine import index
from milterd.quarantine.index import FATES, IS_HELD, Fate, Summary, contents, families, held
from milterd.quarantine.spool import MEGABYTE, damaged_folder, parse_held
from milterd.storage.database import DatabaseError
from milterd.storage.files import file_lock, finished_files, make_directory, write_file
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import printable

log = logging.getLogger(__name__)

BATCH = 500
RECENT_FAMILIES = 500
_BATCH_BYTES = 16 * MEGABYTE
_PAIR_BITS = 26
_MAX_SHOWN_CHARACTERS = 200
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing about the file.


class _Mark(msgspec.Struct):
    changed: int = 0
    """The modification time of held/indexed/."""
    size: int = 0
    """The bytes in it."""


class _Arrival(NamedTuple):
    path: Path
    content: bytes
    score: float
    summary: Summary
    search: str
    message: Message


def _read_arrival(path: Path) -> _Arrival:
    content = path.read_bytes()
    envelope, raw = parse_held(path.name, content)
    outline = split_message(raw)
    fields = first_values(outline.headers)
    author, subject, message_id = (
        header_text(fields.get(name, b""), _MAX_SHOWN_CHARACTERS) for name in ("from", "subject", "message-id")
    )
    summary = Summary(envelope.sender, list(envelope.recipients), author, subject, envelope.queue_id, envelope.host)
    search = index.search_text(envelope.id, summary, bare(fields.get("from", b"")) or envelope.sender, message_id)
    return _Arrival(path, content, envelope.score, summary, search, read_outline(outline))


def _assign_families(connection: sa.Connection, arrivals: Sequence[_Arrival]) -> list[str]:
    """Spam comes in runs, so newcomers are matched against the families that grew most recently."""
    import numpy as np

    from milterd.bayes.similar import group_similar, word_pairs
    from milterd.bayes.tokens import tokenize

    recent = connection.execute(sa.select(families.c.id, families.c.pairs)).all()
    ids = [row.id for row in recent] + [arrival.path.name for arrival in arrivals]
    pairs = [np.frombuffer(row.pairs, "<u4") for row in recent]
    pairs += [word_pairs(tokenize(arrival.message, _PAIR_BITS), _PAIR_BITS) for arrival in arrivals]
    leaders = group_similar(pairs, _PAIR_BITS)[len(recent) :]
    grown = {
        ids[leader]: (ids[leader], arrival.path.name, pairs[leader].astype("<u4").tobytes())
        for leader, arrival in zip(leaders, arrivals, strict=True)
    }
    connection.execute(families.delete().where(families.c.id.in_(grown)))
    connection.execute(families.insert().values(list(grown.values())))
    kept = sa.select(families.c.id).order_by(families.c.newest.desc()).limit(RECENT_FAMILIES)
    connection.execute(families.delete().where(families.c.id.not_in(kept)))
    return [ids[leader] for leader in leaders]


class _Spool:
    """This host's spool, while its lock is held."""

    def __init__(self, site: Site) -> None:
        self._site, self._store = site, site.store
        folder = self._store.held_indexed
        # A new name costs only a full comparison, which a change of database needs too: it uploads the contents.
        identity = (socket.gethostname(), folder.resolve(), folder.stat().st_ino, site.database.shared)
        self._name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
        self._stored_mark = Value(f"spool {self._name}", _Mark())
        with site.database.reading() as connection:
            mark = self._stored_mark.get(connection)
        self._size = mark.size
        self.in_step = mark.changed == folder.stat().st_mtime_ns

    @contextmanager
    def _changing(self) -> Iterator[sa.Connection]:
        with self._site.database.writing() as connection:
            yield connection
            changed = self._store.held_indexed.stat().st_mtime_ns if self.in_step else 0
            self._stored_mark.set(connection, _Mark(changed, self._size))

    def _count_bytes(self, change: int) -> None:
        self._size += change
        write_file(self._store.held_bytes, b"%d" % self._size, sync=False)

    def _set_aside(self, path: Path, cause: object) -> None:
        folder = make_directory(damaged_folder(self._store))
        name = f"{path.name}.{time.time_ns()}" if os.path.lexists(folder / path.name) else path.name
        log.error("the spool file %s is damaged (%s); it is kept in %s", printable(name), printable(cause), folder)
        path.rename(folder / name)

    def take(self, paths: Sequence[Path]) -> None:
        """Index files, and move them to held/indexed/."""
        batch: list[_Arrival] = []
        size = 0
        for path in paths:
            try:
                batch.append(_read_arrival(path))
            except (MilterdError, OSError) as error:
                if isinstance(error, OSError) and error.errno in _SHORTAGES:
                    raise
                self._set_aside(path, getattr(error, "strerror", error))
                continue
            size += len(batch[-1].content)
            if len(batch) == BATCH or size > _BATCH_BYTES:
                self._add(batch)
                batch, size = [], 0
        if batch:
            self._add(batch)

    def _add(self, arrivals: Sequence[_Arrival]) -> None:
        site, folder = self._site, self._store.held_indexed
        ids = [arrival.path.name for arrival in arrivals]
        with site.database.writing() as connection:
            claim = held.update().where(held.c.id.in_(ids)).values(spool=self._name).returning(held.c.id, held.c.state)
            known = {row.id: row.state == "held" for row in connection.execute(claim)}
            fresh = [arrival for arrival in arrivals if arrival.path.name not in known]
            rows = [
                (
                    *(path.name, "held", reference_time(path.name), score, len(content), family, self._name),
                    *(None, None, "", search, msgspec.msgpack.encode(summary)),
                )
                for (path, content, score, summary, search, _), family in zip(
                    fresh, _assign_families(connection, fresh) if fresh else [], strict=True
                )
            ]
            site.database.insert_many(connection, held, rows)
            if site.database.shared:
                connection.execute(contents.delete().where(contents.c.id.in_(ids)))
                wanted = [(path.name, content) for path, content, *_ in arrivals if known.get(path.name, True)]
                site.database.insert_many(connection, contents, wanted)
        with self._changing():
            # Counted before they move, so that the quota never misses them.
            self._count_bytes(sum(len(content) for path, content, *_ in arrivals if not (folder / path.name).exists()))
            for arrival in arrivals:
                arrival.path.rename(folder / arrival.path.name)

    def _unlink(self, ids: Sequence[str]) -> None:
        freed = 0
        for path in (self._store.held_indexed / held_id for held_id in ids):
            with suppress(FileNotFoundError):
                freed += path.stat().st_size
                path.unlink()
        self._count_bytes(-freed)

    def _disown(self, connection: sa.Connection, ids: Sequence[str]) -> None:
        connection.execute(held.update().where(held.c.id.in_(ids), held.c.spool == self._name).values(spool=""))

    def close(self, ids: Sequence[str], fate: Fate, by: str, now: float) -> None:
        self._unlink(ids)  # First, because on a full disk the database needs the room.
        with self._changing() as connection:
            index.mark_closed(connection, ids, fate, by, now)
            self._disown(connection, ids)

    def sweep(self) -> None:
        """Remove the files of messages that were dealt with on another host."""
        query = sa.select(held.c.id).where(held.c.state.in_(FATES), held.c.spool == self._name).limit(BATCH)
        while True:
            with self._site.database.reading() as connection:
                ids = connection.scalars(query).all()
            if not ids:
                return
            self._unlink(ids)
            with self._changing() as connection:
                self._disown(connection, ids)

    def compare(self) -> None:
        """Index the files that the database lacks, and drop the rows whose message is nowhere."""
        folder = self._store.held_indexed
        with self._site.database.reading() as connection:
            ours = set(connection.scalars(sa.select(held.c.id).where(held.c.spool == self._name)))
        self.take([path for path in finished_files(folder) if path.name not in ours])
        with os.scandir(folder) as files:
            sizes = {file.name: file.stat().st_size for file in files if file.name[0] != "."}
        gone = sorted(ours.difference(sizes))
        self.in_step = True
        with self._changing() as connection:
            for start in range(0, len(gone), BATCH):
                self._disown(connection, gone[start : start + BATCH])
            unseen = held.c.spool == "" if self._site.database.shared else held.c.spool != self._name
            has_copy = sa.exists().where(contents.c.id == held.c.id)
            for held_id in connection.scalars(held.delete().where(IS_HELD, unseen, ~has_copy).returning(held.c.id)):
                log.warning("the held message %s has left %s, so it is no longer listed", held_id, folder)
            self._count_bytes(sum(sizes.values()) - self._size)


@contextmanager
def _locked_spool(site: Site) -> Iterator[_Spool]:
    with file_lock(site.store.locks / "spool"):
        yield _Spool(site)


def index_spool(site: Site, in_full: bool = False) -> None:
    """Make the index show all that this host holds. With nothing to do, it takes two small queries."""
    with _locked_spool(site) as spool:
        if in_full or not spool.in_step:
            spool.compare()
        spool.take(finished_files(site.store.held_new))
        spool.sweep()


def catch_up(site: Site) -> str:
    """Index the spool for a reviewer, or say why that failed: on a full disk, deleting must still work."""
    try:
        index_spool(site)
    except (DatabaseError, OSError) as error:
        if isinstance(error, DatabaseError) and site.database.shared:
            raise
        return f"the newest held mail may be missing here: {error}"
    return ""


def close(site: Site, ids: Sequence[str], fate: Fate, by: str, now: float) -> None:
    """Remove up to BATCH messages for good, leaving their tombstones. Call it holding the "review" lock."""
    if ids:
        with _locked_spool(site) as spool:
            spool.close(ids, fate, by, now)
