"""The log of decisions: filled from the workers' files, searched by `trace`, and bounded by age and size."""

import re
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.decisions.counts import add_counts, counts, delete_counts
from milterd.decisions.records import DECISION_OUTBOX, RANDOM_BITS, Record
from milterd.mail.addresses import mailbox_of
from milterd.storage.database import Serial, metadata
from milterd.storage.site import Site

_HOUR = 3_600_000 << RANDOM_BITS

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", Serial, primary_key=True, autoincrement=False),
    sa.Column("disagrees", sa.Boolean, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("disagreements", "id", sqlite_where=sa.text("disagrees = 1"), postgresql_where=sa.text("disagrees")),
)
# A key is the hour, then the hash of a search term. New keys so land on a few pages, and old ones go as a range.
keys = sa.Table(
    "decision_keys",
    metadata,
    sa.Column("key", sa.BigInteger, primary_key=True),
    sa.Column("decision", sa.BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

_decode = msgspec.msgpack.Decoder(Record).decode


class Comparison(NamedTuple):
    both_spam: int
    only_milterd: int
    only_other: int
    both_ham: int
    disagreements: list[Record]
    """The newest come first."""


def _terms(record: Record) -> set[str]:
    """A decision is also found by the domain of each address, and by the address without its +extension."""
    addresses = {record.sender, record.author, *record.recipients}
    mailboxes = set(map(mailbox_of, addresses))
    domains = {mailbox[mailbox.rindex("@") :] for mailbox in mailboxes if "@" in mailbox}
    return {term.lower() for term in (record.queue_id, record.message_id, *addresses, *mailboxes, *domains) if term}


def search_keys(number: int, record: Record) -> set[tuple[int, int]]:
    """Return the rows of `keys` for the decision with this number."""
    return {(number // _HOUR << 32 | zlib.crc32(term.encode()), number) for term in _terms(record)}


def add_records(site: Site, records: Sequence[Record]) -> None:
    """Store records, ignoring those that are there already."""
    fresh = {int(record.reference, 16): record for record in records}
    if not fresh:
        return
    with site.database.writing() as connection:
        for known in connection.scalars(
            sa.select(decisions.c.id).where(decisions.c.id.between(min(fresh), max(fresh)))
        ):
            fresh.pop(known, None)
        encode = msgspec.msgpack.Encoder().encode
        rows = [(number, record.disagrees, encode(record)) for number, record in fresh.items()]
        site.database.insert_many(connection, decisions, rows)
        found = [key for number, record in fresh.items() for key in search_keys(number, record)]
        site.database.insert_many(connection, keys, sorted(found))
        add_counts(connection, fresh.values())


def hand_over_records(site: Site) -> None:
    """Move the records that wait on this host's disk into the database."""
    DECISION_OUTBOX.hand_over(site.store, lambda files: add_records(site, list(chain.from_iterable(files))))


def prune(site: Site) -> None:
    DECISION_OUTBOX.drop_excess(site.store)
    limits = site.config.decisions
    oldest = int(time.time() - limits.keep_days * 86400) * 1000 << RANDOM_BITS
    with site.database.reading() as connection:
        newest_first = sa.select(decisions.c.id).order_by(decisions.c.id.desc())
        kept = max(oldest, (connection.scalar(newest_first.offset(limits.max_entries).limit(1)) or 0) + 1)
    with site.database.writing() as connection:
        connection.execute(decisions.delete().where(decisions.c.id < kept))
        connection.execute(keys.delete().where(keys.c.key < kept // _HOUR + 1 << 32, keys.c.decision < kept))
        delete_counts(connection, (oldest >> RANDOM_BITS) / 1000)


def trace(site: Site, term: str, limit: int) -> list[Record]:
    """Find the newest decisions by reference, queue ID, address, @domain or Message-ID."""
    hand_over_records(site)
    with site.database.reading() as connection:
        return search(connection, term, limit)


def find(connection: sa.Connection, reference: str) -> Record | None:
    if not re.fullmatch("[0-7][0-9a-f]{15}", reference):
        return None
    stored = connection.scalar(sa.select(decisions.c.record).where(decisions.c.id == int(reference, 16)))
    return _decode(stored) if stored else None


def search(connection: sa.Connection, term: str, limit: int) -> list[Record]:
    term = term.strip().strip("<>").lower()
    found = [record] if (record := find(connection, term)) else []
    first, last = (connection.scalar(sa.select(end(decisions.c.id))) or 0 for end in (sa.func.min, sa.func.max))
    hashed = zlib.crc32(term.encode(errors="replace"))
    for newest in range(last // _HOUR, first // _HOUR - 1, -48):
        wanted = keys.c.key.in_([hour << 32 | hashed for hour in range(newest, newest - 48, -1)])
        matches = (
            sa.select(keys.c.decision).where(wanted).order_by(keys.c.key.desc(), keys.c.decision.desc()).limit(limit)
        )
        query = sa.select(decisions.c.record).where(decisions.c.id.in_(matches)).order_by(decisions.c.id.desc())
        found += (record for record in map(_decode, connection.scalars(query)) if term in _terms(record))
        if len(found) >= limit:
            break
    return found[:limit]


def compare_filters(site: Site, limit: int) -> Comparison:
    """Compare the decisions that were made in shadow mode with those of the site's other filter."""
    hand_over_records(site)
    query = sa.select(decisions.c.record).where(decisions.c.disagrees).order_by(decisions.c.id.desc())
    with site.database.reading() as connection:
        quarters, disagreements = counts(connection), list(map(_decode, connection.scalars(query.limit(limit))))
    totals: Counter[tuple[str, str]] = Counter()
    for count in quarters:
        totals["ham" if count.action == "pass" else "spam", count.other_filter] += count.messages
    return Comparison(
        totals["spam", "spam"], totals["spam", "ham"], totals["ham", "spam"], totals["ham", "ham"], disagreements
    )
