"""The keyed hashes of the site's own mail in the database: adding, publishing, ageing out and erasing them."""

import secrets
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec
import sqlalchemy as sa

from milterd.mail.addresses import mailbox_of
from milterd.senders import rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Sent
from milterd.senders.sent import correspondent_hash, hashes_of, owner_hash
from milterd.senders.snapshot import HashFile, hash_paths, write_hashes
from milterd.storage.database import DatabaseError, Serial, metadata
from milterd.storage.files import file_lock
from milterd.storage.site import Site
from milterd.storage.state import Value

KEEP_DAYS = 365
MAX_HASHES = 3_000_000
"""A message takes two for each of its recipients, or one if that recipient is a correspondent already."""
MAX_LATE_HASHES = 50_000
"""The small file of hashes is merged into the large one when it has so many."""
_DAY = 86_400_000
_ROWS_AT_ONCE = 20_000

SECRET = Value("sent_hashes_secret", b"")
VERSION = Value("sent_hashes_version", "")
"""A new random value, which is set whenever hashes are removed, has every host write its files anew."""

table = sa.Table(
    "sent_hashes",
    metadata,
    sa.Column("hash", Serial, primary_key=True, autoincrement=False),
    sa.Column("owner", sa.BigInteger, nullable=False),  # The hash of the sender, by which one user's rows are erased.
    sa.Column("stamp", sa.BigInteger, nullable=False),  # Milliseconds since 1970, and higher with each transaction.
    sa.Index("sent_hashes_by_stamp", "stamp"),
)
_LAST_STAMP = sa.select(sa.func.coalesce(sa.func.max(table.c.stamp), 0))
_REMEMBER = "INSERT INTO sent_hashes VALUES (?, ?, ?) ON CONFLICT (hash) DO UPDATE SET stamp = excluded.stamp"


def _secret(connection: sa.Connection) -> bytes:
    """Return the site's key, which the first caller makes. The transaction must be one that writes."""
    if not SECRET.get(connection):
        SECRET.set(connection, secrets.token_bytes(32))
        VERSION.set(connection, secrets.token_hex(8))
    return SECRET.get(connection)


def remember(connection: sa.Connection, messages: Sequence[Sent]) -> None:
    if not messages:
        return
    secret = _secret(connection)
    stamp = max(time.time_ns() // 1_000_000, connection.execute(_LAST_STAMP).scalar_one() + 1)
    rows = [(hashed, owner_hash(secret, sent.sender), stamp) for sent in messages for hashed in hashes_of(secret, sent)]
    if rows:
        statement = _REMEMBER if connection.dialect.name == "sqlite" else _REMEMBER.replace("?", "%s")
        connection.exec_driver_sql(statement, rows)


def has_written(connection: sa.Connection, writer: str, recipient: str) -> bool:
    hashed = correspondent_hash(SECRET.get(connection), mailbox_of(writer), mailbox_of(recipient))
    return connection.scalar(sa.select(table.c.hash).where(table.c.hash == hashed)) is not None


def hand_over_activity(site: Site) -> None:
    def save(batch: list[Activity]) -> None:
        with site.database.writing() as connection:
            remember(connection, [sent for activity in batch for sent in activity.sent])
            rules.note_matches(connection, chain.from_iterable(activity.matches for activity in batch))

    ACTIVITY_OUTBOX.hand_over(site.store, save)


def _published(site: Site) -> tuple[HashFile, HashFile] | None:
    with suppress(OSError):
        large, late = map(HashFile, hash_paths(site.store))
        if large.index.version == late.index.version:
            return large, late
    return None


def _add_to_late_file(site: Site, late: HashFile, stamp: int, added: Iterable[int]) -> None:
    hashes = late.hashes()
    for hashed in added:
        position = bisect_left(hashes, hashed)
        if position == len(hashes) or hashes[position] != hashed:
            hashes.insert(position, hashed)
    write_hashes(hash_paths(site.store)[1], late.index.version, late.index.secret, stamp, hashes)


def _write_all(site: Site, connection: sa.Connection, stamp: int) -> None:
    hashes, query = array("q"), sa.select(table.c.hash).order_by(table.c.hash)
    for batch in connection.scalars(query, execution_options={"yield_per": _ROWS_AT_ONCE}).partitions():
        hashes.extend(batch)
    for path, content in zip(hash_paths(site.store), (hashes, array("q")), strict=True):
        write_hashes(path, VERSION.get(connection), SECRET.get(connection), stamp, content)


def publish_hashes(site: Site) -> None:
    """Bring this host's snapshot up to date."""
    with file_lock(site.store.locks / "sent-hashes"), site.database.reading() as connection:
        stamp, published = connection.execute(_LAST_STAMP).scalar_one(), _published(site)
        if published and (late := published[1]).index.version == VERSION.get(connection):
            if late.index.stamp == stamp:
                return
            query = sa.select(table.c.hash).where(table.c.stamp > late.index.stamp).limit(MAX_LATE_HASHES)
            added = connection.scalars(query).all()
            if added and late.count + len(added) < MAX_LATE_HASHES:
                _add_to_late_file(site, late, stamp, added)
                return
        _write_all(site, connection, stamp)


class Publisher:
    """The daemon calls `keep_up` several times a second."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._has_secret = False
        self._published_early: set[Path] = set()

    def keep_up(self) -> None:
        try:
            if not self._has_secret:  # The key must be in the snapshot before the database first fails.
                with self._site.database.writing() as connection:
                    self._has_secret = bool(_secret(connection))
            hand_over_activity(self._site)
            publish_hashes(self._site)
            self._published_early.clear()
        except DatabaseError:
            self._publish_waiting()
            raise

    def _publish_waiting(self) -> None:
        """While the database is down, this host still knows the replies to what it sends itself."""
        store = self._site.store
        paths = set(ACTIVITY_OUTBOX.waiting(store)) - self._published_early
        self._published_early |= paths
        messages: list[Sent] = []
        for path in paths:
            with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
                messages += msgspec.msgpack.decode(path.read_bytes(), type=Activity).sent
        with file_lock(store.locks / "sent-hashes"):
            if messages and (published := _published(self._site)):
                late = published[1]
                added = (hashed for sent in messages for hashed in hashes_of(late.index.secret, sent))
                _add_to_late_file(self._site, late, late.index.stamp, added)


def _delete(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
    if deleted := connection.execute(table.delete().where(condition)).rowcount:
        VERSION.set(connection, secrets.token_hex(8))
    return deleted


def prune(site: Site) -> None:
    """Each removal makes all hosts write their files anew, so it takes whole days, or a twentieth of the limit."""
    ACTIVITY_OUTBOX.drop_excess(site.store)
    first_kept = (time.time_ns() // 1_000_000 // _DAY - KEEP_DAYS + 1) * _DAY
    newest_first = sa.select(table.c.stamp).order_by(table.c.stamp.desc()).limit(1)
    with site.database.reading() as connection:
        if connection.scalar(newest_first.offset(MAX_HASHES)) is not None:
            last_dropped = connection.execute(newest_first.offset(MAX_HASHES * 19 // 20)).scalar_one()
            first_kept = max(first_kept, last_dropped + 1)
    with site.database.writing() as connection:
        _delete(connection, table.c.stamp < first_kept)


def erase_hashes(connection: sa.Connection, user: str) -> int:
    return _delete(connection, table.c.owner == owner_hash(SECRET.get(connection), user))
