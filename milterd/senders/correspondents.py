"""The keyed hashes of the site's own mail in the database: adding, publishing, ageing out and erasing them."""

import secrets
import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import sqlalchemy as sa

from milterd.mail.addresses import mailbox_of
from milterd.senders import published, rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Sent
from milterd.senders.rules import SECRET, site_secret
from milterd.senders.sent import correspondent_hash, hashes_of, owner_hash
from milterd.storage.clock import proven_time
from milterd.storage.database import DatabaseError, Serial, metadata
from milterd.storage.files import file_lock
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.storage.state import Value

KEEP_DAYS = 365
MAX_HASHES = 3_000_000
"""A message usually takes two for each of its recipients."""
MAX_LATE_HASHES = 20_000
"""The small file of hashes is merged into the large one when it has so many."""
_DAY = 86_400_000
_MAX_WAITING_FILES = 500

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


def remember(connection: sa.Connection, messages: Sequence[Sent]) -> None:
    if not messages:
        return
    secret = site_secret(connection)
    stamp = max(time.time_ns() // 1_000_000, connection.execute(_LAST_STAMP).scalar_one() + 1)
    rows = [(hashed, owner_hash(secret, sent.sender), stamp) for sent in messages for hashed in hashes_of(secret, sent)]
    if rows:
        statement = _REMEMBER if connection.dialect.name == "sqlite" else _REMEMBER.replace("?", "%s")
        connection.exec_driver_sql(statement, rows)


def has_written(connection: sa.Connection, writer: str, recipient: str) -> bool:
    hashed = correspondent_hash(SECRET.get(connection), mailbox_of(writer), mailbox_of(recipient))
    return connection.scalar(sa.select(table.c.hash).where(table.c.hash == hashed)) is not None


def hand_over_activity(site: Site) -> None:
    """Store what this host's workers have left, and publish it with what other hosts have sent."""

    def save(batch: list[Activity]) -> None:
        with site.database.writing() as connection:
            remember(connection, [sent for activity in batch for sent in activity.sent])
            rules.note_matches(connection, chain.from_iterable(activity.matches for activity in batch))

    ACTIVITY_OUTBOX.hand_over(site.store, save)
    publish_hashes(site)


def _hashes(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterable[Sequence[int]]:
    query = sa.select(table.c.hash).where(*conditions)
    return connection.execute(query, execution_options={"yield_per": MAX_LATE_HASHES})


def publish_hashes(site: Site) -> None:
    """Bring this host's copy up to date."""
    store = site.store
    with file_lock(store.locks / "sent-hashes"), site.database.reading() as connection:
        now = published.About(VERSION.get(connection), SECRET.get(connection), connection.scalar(_LAST_STAMP) or 0)
        large, late = published.about(store, "sent"), published.about(store, "sent-lately")
        if large and (large.version, large.secret) == (now.version, now.secret) and large.stamp <= now.stamp:
            if late and late._replace(rows=0) == now:
                return
            added = list(islice(_hashes(connection, table.c.stamp > large.stamp), MAX_LATE_HASHES))
            if len(added) < MAX_LATE_HASHES:
                published.publish(store, "sent-lately", now, hashes=added)
                return
        published.publish(store, "sent", now, hashes=_hashes(connection))
        published.publish(store, "sent-lately", now, hashes=[])


def _publish_waiting(store: Store) -> None:
    """While the database is down, this host still knows the replies to what it sends itself."""
    with file_lock(store.locks / "sent-hashes"):
        if late := published.about(store, "sent-lately"):
            waiting = (sent for batch in ACTIVITY_OUTBOX.peek(store, _MAX_WAITING_FILES) for sent in batch.sent)
            known = set(published.rows_of(store, "sent-lately", "hashes"))
            if added := {(hashed,) for sent in waiting for hashed in hashes_of(late.secret, sent)} - known:
                published.publish(store, "sent-lately", late, hashes=known | added)


def keep_up(site: Site) -> None:
    try:
        if not ((large := published.about(site.store, "sent")) and large.secret):
            with site.database.writing() as connection:
                site_secret(connection)  # The key must be in the files before the database first fails.
        hand_over_activity(site)
    except DatabaseError:
        _publish_waiting(site.store)
        raise


def _delete(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
    if deleted := connection.execute(table.delete().where(condition)).rowcount:
        VERSION.set(connection, secrets.token_hex(8))
    return deleted


def prune(site: Site) -> None:
    """Each removal makes all hosts write their files anew, so it takes whole days, or a twentieth of the limit."""
    ACTIVITY_OUTBOX.drop_excess(site.store)
    first_kept = (int(proven_time(site.store) * 1000) // _DAY - KEEP_DAYS + 1) * _DAY
    newest_first = sa.select(table.c.stamp).order_by(table.c.stamp.desc()).limit(1)
    with site.database.reading() as connection:
        if connection.scalar(newest_first.offset(MAX_HASHES)) is not None:
            last_dropped = connection.execute(newest_first.offset(MAX_HASHES * 19 // 20)).scalar_one()
            first_kept = max(first_kept, last_dropped + 1)
    with site.database.writing() as connection:
        _delete(connection, table.c.stamp < first_kept)


def erase_hashes(connection: sa.Connection, user: str) -> int:
    return _delete(connection, table.c.owner == owner_hash(SECRET.get(connection), user))
