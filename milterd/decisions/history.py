"""The log of decisions: filled from the workers' files, searched by `trace`, and bounded by age and size."""

import socket
import sys
import time
import zlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from operator import itemgetter

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from milterd.decisions import PROBE_QUEUE_ID, corrected, counts
from milterd.decisions.records import DECISION_OUTBOX, RANDOM_BITS, Record, is_reference
from milterd.mail.addresses import canonical, domain_of, ip_address_of, mailbox_of
from milterd.storage.clock import proven_time
from milterd.storage.database import Serial, batches, metadata
from milterd.storage.site import Site
from milterd.storage.state import Value

_HOUR = 3_600_000 << RANDOM_BITS
_AT_ONCE = 10_000
_HOURS_AT_ONCE = 48
_MAX_RECENT, _MAX_WAITING_FILES = 2000, 50
_UNINDEXED = Value("unindexed_decisions", 0)
"""The decisions up to this number have no search keys or counts. A migration sets it to have them made anew."""

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", Serial, primary_key=True, autoincrement=False),
    sa.Column("disagrees", sa.Boolean, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    # Its migration makes this index partial. Saying so here would have every site load PostgreSQL's dialect.
    sa.Index("disagreements", "id"),
)
# A key is the hour, then the hash of a search term. New keys so land on a few pages, and old ones go as a range.
keys = sa.Table(
    "decision_keys",
    metadata,
    sa.Column("key", sa.BigInteger, primary_key=True),
    sa.Column("decision", sa.BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)
_NEWEST_FIRST = sa.select(decisions.c.record, decisions.c.id).order_by(decisions.c.id.desc())

decode, _encode = msgspec.msgpack.Decoder(Record).decode, msgspec.msgpack.encode


@lru_cache(4096)
def _address_terms(address: str) -> tuple[str, ...]:
    """A decision is also found by the domain of each address, and by the address without its +extension."""
    return canonical(address), mailbox_of(address), f"@{domain_of(address)}"


def _client_term(client: str) -> str:
    """Only an IPv6 address has several spellings."""
    return str(ip_address_of(client) or "") if ":" in client else client


def _terms(record: Record) -> set[str]:
    terms = {record.queue_id.lower(), record.message_id.lower(), *map(_client_term, (record.client, record.origin))}
    terms.update(*map(_address_terms, (record.sender, record.author, record.login, *record.recipients)))
    for delivery in record.deliveries:
        terms.update(_address_terms(delivery.mailbox))
    return terms - {"", "@"}


def _keys(number: int, record: Record) -> set[int]:
    hour = number // _HOUR << 32
    return {hour | zlib.crc32(term.encode("utf-8", "replace")) for term in _terms(record)}


def _disagrees(record: Record) -> bool:
    """Tell whether, in shadow mode, milterd and the other filter judged differently."""
    if record.other_filter is None:
        return False
    return record.other_filter != any(outcome.action != "pass" for outcome in record.outcomes or [record.overall])


def _index(site: Site, connection: sa.Connection, records: dict[int, Record]) -> None:
    found = [(key, number) for number, record in records.items() for key in _keys(number, record)]
    site.database.insert_many(connection, keys, sorted(found, key=itemgetter(0)))
    counts.add_counts(connection, records.values())


def _take_out(connection: sa.Connection, numbers: Iterable[int]) -> dict[int, Record]:
    """Remove those of the decisions that are stored, with their keys and counts, so that they can be stored anew."""
    records = {}
    for batch in batches(numbers):
        for row in connection.execute(decisions.delete().where(decisions.c.id.in_(batch)).returning(decisions)).all():
            records[row.id] = record = decode(row.record)
            connection.execute(keys.delete().where(keys.c.key.in_(_keys(row.id, record)), keys.c.decision == row.id))
    counts.add_counts(connection, records.values(), -1)
    return records


def _joined(one: Record, other: Record) -> Record:
    """Join two records of one message. Its deliveries may reach the database before the milter's decision does."""
    decision = other if one.is_bare else one
    return replace(decision, deliveries=tuple(dict.fromkeys((*one.deliveries, *other.deliveries))))


def add_records(site: Site, records: Iterable[Record]) -> None:
    """Store records, each joined with any that has its reference. Giving one again changes nothing."""
    numbered = [(int(record.reference, 16), record) for record in records]
    with site.database.writing() as connection:
        fresh = _take_out(connection, dict(numbered))
        for number, record in numbered:
            fresh[number] = _joined(fresh[number], record) if number in fresh else record
        rows = [(number, _disagrees(record), _encode(record)) for number, record in fresh.items()]
        site.database.insert_many(connection, decisions, rows)
        _index(site, connection, fresh)


def _index_old_records(site: Site) -> None:
    """Finish an upgrade before any decision is added, in steps that let others write between them."""
    with site.database.reading() as connection:
        unindexed = _UNINDEXED.get(connection)
    while unindexed:
        with site.database.writing() as connection:
            is_left = decisions.c.id <= _UNINDEXED.get(connection)
            rows = connection.execute(_NEWEST_FIRST.where(is_left).limit(_AT_ONCE)).all()
            _index(site, connection, {row.id: decode(row.record) for row in rows})
            unindexed = rows[-1].id - 1 if len(rows) == _AT_ONCE else 0
            _UNINDEXED.set(connection, unindexed)


def hand_over_records(site: Site) -> None:
    """Move the records that wait on this host's disk into the database."""
    _index_old_records(site)
    DECISION_OUTBOX.hand_over(site.store, lambda files: add_records(site, chain.from_iterable(files)))


def prune(site: Site) -> None:
    DECISION_OUTBOX.drop_excess(site.store)
    limits = site.config.decisions
    since = int(proven_time(site.store) - limits.keep_days * 86400)
    oldest = since * 1000 << RANDOM_BITS
    with site.database.reading() as connection:
        newest_first = sa.select(decisions.c.id).order_by(decisions.c.id.desc())
        kept = max(oldest, (connection.scalar(newest_first.offset(limits.max_entries).limit(1)) or 0) + 1)
    with site.database.writing() as connection:
        connection.execute(decisions.delete().where(decisions.c.id < kept))
        connection.execute(keys.delete().where(keys.c.key < kept // _HOUR + 1 << 32, keys.c.decision < kept))
        connection.execute(corrected.table.delete().where(corrected.table.c.decision < kept))
        connection.execute(corrected.recalled.delete().where(corrected.recalled.c.decision < oldest))
        connection.execute(counts.table.delete().where(counts.table.c.start <= since - counts.QUARTER_SECONDS))


def trace(site: Site, term: str, limit: int) -> list[Record]:
    hand_over_records(site)
    with site.database.reading() as connection:
        return search(connection, term, limit)


def find(connection: sa.Connection, reference: str) -> Record | None:
    if not is_reference(reference):
        return None
    stored = connection.scalar(sa.select(decisions.c.record).where(decisions.c.id == int(reference, 16)))
    return decode(stored) if stored else None


def search(connection: sa.Connection, term: str, limit: int) -> list[Record]:
    """Find the newest decisions by reference, queue ID, address, @domain, login, Message-ID or client address."""
    term = term.strip().strip("<>").lower()
    found = [record] if (record := find(connection, term)) else []
    spellings = {term, canonical(term), _client_term(term.strip("[]"))}
    hashes = {zlib.crc32(spelling.encode(errors="replace")) for spelling in spellings}
    first, last = (connection.scalar(sa.select(end(decisions.c.id))) or 0 for end in (sa.func.min, sa.func.max))
    for newest in range(last // _HOUR, first // _HOUR - 1, -_HOURS_AT_ONCE):
        wanted = [hour << 32 | hashed for hour in range(newest, newest - _HOURS_AT_ONCE, -1) for hashed in hashes]
        matches = sa.select(keys.c.decision).where(keys.c.key.in_(wanted))
        matches = matches.order_by(keys.c.key.desc(), keys.c.decision.desc()).limit(limit)
        records = map(decode, connection.scalars(_NEWEST_FIRST.where(decisions.c.id.in_(matches))))
        found += (record for record in records if spellings & _terms(record))  # Two terms may have one hash.
        if len(found) >= limit:
            break
    return found[:limit]


def disagreements(connection: sa.Connection, limit: int) -> list[Record]:
    """List the newest decisions of shadow mode that differ from the other filter's."""
    return list(map(decode, connection.scalars(_NEWEST_FIRST.where(decisions.c.disagrees).limit(limit))))


def recent_records(site: Site) -> list[Record]:
    """List this host's newest decisions of the last day, newest first, with any that still wait for the database."""
    since, host = time.time() - 86_400, socket.gethostname()
    with site.database.reading() as connection:
        stored = list(map(decode, connection.scalars(_NEWEST_FIRST.limit(_MAX_RECENT))))
    ours = {
        record.reference: record
        for record in chain(stored, *DECISION_OUTBOX.peek(site.store, _MAX_WAITING_FILES))
        if record.host == host and record.queue_id != PROBE_QUEUE_ID and record.time >= since
    }
    return [ours[reference] for reference in sorted(ours, reverse=True)]


def _without(record: Record, mailbox: str) -> Record | None:
    """Return what the record says of other people's mail, if anything."""
    kept = {to: outcome for to, outcome in record.final_outcomes().items() if mailbox_of(to) != mailbox}
    if not kept or mailbox in map(mailbox_of, (record.sender, record.author, record.login)):
        return None
    adjustments = tuple(one for one in record.adjustments if mailbox_of(one.recipient) != mailbox)
    outcomes = list(kept.values()) if record.outcomes or record.deliveries else []
    return replace(record, recipients=list(kept), outcomes=outcomes, adjustments=adjustments, deliveries=())


def erase_decisions(connection: sa.Connection, address: str) -> int:
    """Remove an address, with its +extensions, from the log. Returns the number of decisions that named it."""
    mailbox = mailbox_of(address)
    records = search(connection, mailbox, sys.maxsize)
    for record in records:
        number, rest = int(record.reference, 16), _without(record, mailbox)
        stale = _keys(number, record) - (_keys(number, rest) if rest else set())
        connection.execute(keys.delete().where(keys.c.key.in_(stale), keys.c.decision == number))
        change = decisions.update().values(record=_encode(rest)) if rest else decisions.delete()
        connection.execute(change.where(decisions.c.id == number))
    user, at, domain = mailbox.rpartition("@")
    said = corrected.table.c
    for column in (counts.table.c.recipient, said.recipient, said.reporter, corrected.recalled.c.mailbox):
        is_extended = column.startswith(f"{user}+", autoescape=True) & column.endswith(at + domain, autoescape=True)
        connection.execute(column.table.delete().where((column == mailbox) | is_extended))
    return len(records)
