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
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.decisions.records import reference_time
from milterd.errors import MilterdError
from milterd.mail.message import Message, read_outline
from milterd.mail.outline import split_message
from milterd.quarantine import index
from milterd.quarantine.claims import settle_abandoned
from milterd.quarantine.index import BATCH, BLOCKED_RANK, IS_CLOSED, IS_HELD, contents, copies, families, held
from milterd.quarantine.search import recipient_columns, search_text
from milterd.quarantine.spool import MEGABYTE, HeldEnvelope, damaged_folder, parse_held
from milterd.quarantine.summaries import Summary, summarise
from milterd.senders.own_domains import shows_own_domain
from milterd.storage.database import Database, DatabaseError
from milterd.storage.files import file_lock, finished_files, make_directory, write_file
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import printable

log = logging.getLogger(__name__)

RECENT_FAMILIES = 500
_BATCH_BYTES = 16 * MEGABYTE
_PAIR_BITS = 26
_CLOCK_MARGIN_SECONDS = 60  # Another host may still be undoing, by its own clock, what this one would remove.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing about the file.
# Every page and command runs this query, so it is built once.
_FINISHED = sa.select(held.c.id).where(IS_CLOSED, held.c.spool == sa.bindparam("spool")).limit(BATCH)
_FINISHED = _FINISHED.where(held.c.kept_until < sa.bindparam("now"))


class _Mark(msgspec.Struct):
    changed: int = 0
    """The modification time of held/indexed/."""
    size: int = 0
    """The bytes in it."""


class _Arrival(NamedTuple):
    path: Path
    content: bytes
    envelope: HeldEnvelope
    summary: Summary
    search: str
    message: Message


def _read_arrival(path: Path) -> _Arrival:
    content = path.read_bytes()
    envelope, raw = parse_held(path.name, content)
    outline = split_message(raw)
    summary = summarise(envelope, outline)
    texts = (outline.header_text(name) for name in ("subject", "from", "message-id"))
    senders = (envelope.sender, summary.author_address or envelope.sender)
    search = search_text(senders, *texts, envelope.queue_id, envelope.id)
    return _Arrival(path, content, envelope, summary, search, read_outline(outline))


def _is_about_the_file(error: Exception) -> bool:
    """Tell a fault of one file from a fault of the host or the database, for which no file is to blame."""
    is_shortage = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _SHORTAGES)
    return not (is_shortage or isinstance(error, ImportError | DatabaseError))


def _cause(error: Exception) -> object:
    return error if isinstance(error, MilterdError) else getattr(error, "strerror", None) or repr(error)


def _assign_families(database: Database, connection: sa.Connection, arrivals: Sequence[_Arrival]) -> list[str]:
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
    database.insert_many(connection, families, list(grown.values()))
    kept = sa.select(families.c.id).order_by(families.c.newest.desc()).limit(RECENT_FAMILIES)
    connection.execute(families.delete().where(families.c.id.not_in(kept)))
    return [ids[leader] for leader in leaders]


def _is_same(row: sa.Row[Any], arrival: _Arrival) -> bool:
    """Tell a file that is indexed for a second time, as after a restore, from another message with the same ID."""
    known, new = msgspec.msgpack.decode(row.summary, type=Summary), arrival.summary
    is_alike = row.summary == index.ERASED or (known.host, known.queue_id) == (new.host, new.queue_id)
    return is_alike and row.size == len(arrival.content)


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
            except Exception as error:
                if not _is_about_the_file(error):
                    raise
                self._set_aside(path, _cause(error))
                continue
            size += len(batch[-1].content)
            if len(batch) == BATCH or size > _BATCH_BYTES:
                self._add(batch)
                batch, size = [], 0
        if batch:
            self._add(batch)

    def _add(self, arrivals: Sequence[_Arrival]) -> None:
        try:
            self._insert(arrivals)
        except Exception as error:
            if isinstance(error, OSError) or not _is_about_the_file(error):
                raise
            if len(arrivals) == 1:
                self._set_aside(arrivals[0].path, _cause(error))
            else:  # Halving the batch finds the file that is to blame.
                self._add(arrivals[: len(arrivals) // 2])
                self._add(arrivals[len(arrivals) // 2 :])
            return
        folder = self._store.held_indexed
        with self._changing():
            # The files are counted before they move, so that the quota never misses them.
            self._count_bytes(sum(len(content) for path, content, *_ in arrivals if not (folder / path.name).exists()))
            for arrival in arrivals:
                arrival.path.rename(folder / arrival.path.name)

    def _insert(self, arrivals: Sequence[_Arrival]) -> None:
        database, ids = self._site.database, [arrival.path.name for arrival in arrivals]
        with database.writing() as connection:
            adopt = held.update().where(held.c.id.in_(ids)).values(spool=self._name)
            adopted = connection.execute(adopt.returning(held.c.id, held.c.state, held.c.size, held.c.summary))
            known = {row.id: row for row in adopted}
            fresh = [arrival for arrival in arrivals if arrival.path.name not in known]
            for arrival in arrivals:
                if (row := known.get(arrival.path.name)) and not _is_same(row, arrival):
                    raise MilterdError("another held message has its ID")
            if fresh:
                rows = map(self._row, fresh, _assign_families(database, connection, fresh))
                connection.execute(held.insert(), list(rows))
                connection.execute(copies.insert(), [row for item in fresh for row in self._copies(item.envelope)])
            if database.shared:
                closed = {row.id for row in known.values() if row.state != "held"}
                wanted = {path.name: content for path, content, *_ in arrivals if path.name not in closed}
                connection.execute(contents.delete().where(contents.c.id.in_(wanted)))
                database.insert_many(connection, contents, list(wanted.items()))

    def _row(self, arrival: _Arrival, family: str) -> dict[str, object]:
        envelope = arrival.envelope
        return {
            "id": envelope.id,
            "state": "held",
            "time": reference_time(envelope.id),
            "score": envelope.score,
            "rank": envelope.score + BLOCKED_RANK * all(map(envelope.is_blocked_for, envelope.recipients)),
            "size": len(arrival.content),
            "family": family,
            "spool": self._name,
            "search": arrival.search,
            "summary": msgspec.msgpack.encode(arrival.summary),
            "kept_until": 0,
        }

    def _copies(self, envelope: HeldEnvelope) -> Iterator[dict[str, object]]:
        relays = self._site.config.policy.relays
        for position, recipient in enumerate(envelope.everyone):
            is_held, mailer = position < len(envelope.recipients), envelope.mailers.get(recipient, "")
            yield {
                "id": envelope.id,
                "position": position,
                **recipient_columns(recipient, envelope.resolved.get(recipient, recipient)),
                "is_own": is_held and shows_own_domain(envelope.client_address, mailer, relays),
                "state": "held" if is_held else "delivered",
                "closed_by": "",
                "is_blocked": envelope.is_blocked_for(recipient),
                "noticed": time.time() if envelope.is_blocked_for(recipient) else None,
            }

    def _disown(self, connection: sa.Connection, ids: Sequence[str]) -> None:
        connection.execute(held.update().where(held.c.id.in_(ids), held.c.spool == self._name).values(spool=""))

    def _finished(self, connection: sa.Connection) -> Sequence[str]:
        """List some of our files that no recipient waits for, and that no undoing can bring back."""
        return connection.scalars(_FINISHED, {"spool": self._name, "now": time.time() - _CLOCK_MARGIN_SECONDS}).all()

    @contextmanager
    def closing(self) -> Iterator[sa.Connection]:
        with self._changing() as connection:
            yield connection
            # The files go before the transaction is committed, because on a full disk the database needs the room.
            if ids := self._finished(connection):
                freed = 0
                for path in (self._store.held_indexed / held_id for held_id in ids):
                    with suppress(FileNotFoundError):
                        freed += path.stat().st_size
                        path.unlink()
                self._count_bytes(-freed)
                self._disown(connection, ids)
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
        """Index the files that the database lacks, and drop the rows whose message is nowhere."""
        folder = self._store.held_indexed
        with self._site.database.reading() as connection:
            ours = set(connection.scalars(sa.select(held.c.id).where(held.c.spool == self._name)))
        self.take([path for path in finished_files(folder) if path.name not in ours])
        with os.scandir(folder) as files:
            sizes = {file.name: file.stat().st_size for file in files if file.name[0] != "."}
        self.in_step = True
        with self._changing() as connection:
            for gone in index.batches(sorted(ours.difference(sizes))):
                self._disown(connection, gone)
            unseen = held.c.spool == "" if self._site.database.shared else held.c.spool != self._name
            is_uploaded = sa.exists().where(contents.c.id == held.c.id)
            for held_id in index.forget(connection, IS_HELD, unseen, ~is_uploaded):
                log.warning("the held message %s has left %s, so it is no longer listed", held_id, folder)
            self._count_bytes(sum(sizes.values()) - self._size)


@contextmanager
def _locked_spool(site: Site) -> Iterator[_Spool]:
    with file_lock(site.store.locks / "spool"):
        yield _Spool(site)


def index_spool(site: Site, in_full: bool = False) -> None:
    """Make the index show all that this host holds. With nothing to do, it takes two small queries."""
    with _locked_spool(site) as spool:
        settle_abandoned(site)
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


@contextmanager
def closing(site: Site) -> Iterator[sa.Connection]:
    """Give a transaction in which to close up to BATCH messages. Their files are removed as it ends."""
    with _locked_spool(site) as spool, spool.closing() as connection:
        yield connection
