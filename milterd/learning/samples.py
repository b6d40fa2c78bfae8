"""Samples and their labels.

Each reporter has at most one label on a sample. The one in force is the latest of the highest rank, so taking a
label back restores exactly what held before it.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.learning.reports import LABEL_OUTBOX, Rank, Report, Reporter, stored_outline
from milterd.mail.message import TOKENIZER_VERSION, Message, read_outline
from milterd.storage.database import metadata, storable
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import printable

log = logging.getLogger(__name__)

# `spam`, `rank` and `reporter` repeat the label in force. Contents lie apart, so that listing samples is quick.
samples = sa.Table(
    "samples",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("received", sa.BigInteger, nullable=False),
    sa.Column("bulk", sa.Boolean, nullable=False),
    sa.Column("spam", sa.Boolean, nullable=False),
    sa.Column("rank", sa.Integer, nullable=False),
    sa.Column("reporter", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
)
contents = sa.Table(
    "sample_contents",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("tokenizer", sa.Integer, nullable=False),
    sa.Column("reading", sa.LargeBinary, nullable=False),
    sa.Column("outline", sa.LargeBinary, nullable=False),
)
labels = sa.Table(
    "labels",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("reporter", sa.Text, primary_key=True),
    sa.Column("spam", sa.Boolean, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("bulk", sa.Boolean, nullable=False),
)

REVISION = Value("revision", 0)
"""Rises by one with each change to a label in force."""
BATCH = 500

Outcome = Literal["learned", "moved", "unchanged", "outranked", "forgotten", "unknown"]


class Entry(NamedTuple):
    """A row of `samples`."""

    digest: str
    position: int
    received: int
    bulk: bool
    spam: bool
    rank: int
    reporter: str
    name: str


class Counts(msgspec.Struct, frozen=True):
    spam: int = 0
    ham: int = 0


def _batches(digests: Sequence[str]) -> Iterator[Sequence[str]]:
    return (digests[start : start + BATCH] for start in range(0, len(digests), BATCH))


def _settle(connection: sa.Connection, digest: str) -> tuple[bool, int, str] | None:
    """Put the right label in force and return it, or remove a sample that has none left."""
    query = sa.select(labels.c.spam, labels.c.rank, labels.c.reporter).where(labels.c.digest == digest)
    label = connection.execute(query.order_by(labels.c.rank.desc(), labels.c.time.desc()).limit(1)).first()
    if label is None:
        remove(connection, [digest])
        return None
    connection.execute(samples.update().where(samples.c.digest == digest).values(**label._asdict()))
    return label.spam, label.rank, label.reporter


def _relabel(connection: sa.Connection, report: Report, before: Entry, bulk: bool) -> tuple[Outcome, bool]:
    """Apply a report to a known sample. Also returns whether the label in force changed."""
    reporter = report.reporter
    # Admins speak with one voice, and their forgetting removes everybody's label.
    own: sa.ColumnElement[bool] = (labels.c.digest == before.digest) & (labels.c.rank == reporter.rank)
    if report.spam == before.spam and reporter.rank == before.rank == Rank.ADMIN:
        if not bulk:  # It is now taught singly, so no folder may overrule it.
            connection.execute(
                labels.update().where(own, labels.c.time <= report.time).values(bulk=False, time=report.time)
            )
        return "unchanged", False
    if reporter.rank != Rank.ADMIN:
        own &= labels.c.reporter == reporter.name
    elif report.spam is None:
        own = labels.c.digest == before.digest
    earlier = connection.execute(sa.select(labels).where(own)).first()
    # A report may have waited on a host that was cut off. And a folder may still hold what was corrected by hand.
    if earlier and (earlier.time > report.time or (bulk and not earlier.bulk)):
        return "outranked", False
    if earlier and earlier.spam == report.spam == before.spam:
        return "unchanged", False
    connection.execute(labels.delete().where(own))
    if report.spam is not None:
        label = (before.digest, reporter.rank, reporter.name, report.spam, report.time, bulk)
        connection.execute(labels.insert().values(label))
    after = _settle(connection, before.digest)
    changed = after != (before.spam, before.rank, before.reporter)
    if report.spam is None:
        return "forgotten" if earlier else "outranked", changed
    if after and after[0] != report.spam:
        return "outranked", changed
    return "unchanged" if report.spam == before.spam else "moved", changed


def record(site: Site, reports: Sequence[Report], bulk: bool = False) -> list[Outcome]:
    """Apply up to BATCH reports in one transaction. `bulk` marks whole folders, as against picked-out mistakes."""
    outcomes: list[Outcome] = []
    with site.database.writing() as connection:
        revision = REVISION.get(connection)
        query = samples.select().where(samples.c.digest.in_([report.sample.digest for report in reports]))
        known = {row.digest: Entry(*row) for row in connection.execute(query)}
        rows: dict[sa.Table, list[tuple[object, ...]]] = {samples: [], contents: [], labels: []}

        def flush() -> None:
            for table, pending in rows.items():
                site.database.insert_many(connection, table, pending)
                pending.clear()

        for report in reports:
            sample, rank, name = report.sample, int(report.reporter.rank), report.reporter.name
            outcome: Outcome
            if before := known.get(sample.digest):
                flush()  # It may be a second copy of one that this batch brought.
                outcome, changed = _relabel(connection, report, before, bulk)
                this = samples.c.digest == sample.digest
                if bulk and not before.bulk and outcome != "outranked":
                    connection.execute(samples.update().where(this).values(bulk=True))
                    changed = True
                if changed:
                    del known[sample.digest]
                    known |= {row.digest: Entry(*row) for row in connection.execute(samples.select().where(this))}
            elif report.spam is None:
                outcome, changed = "unknown", False
            else:
                outcome, changed = "learned", True
                entry = Entry(
                    sample.digest, revision, sample.received, bulk, report.spam, rank, name, storable(sample.name)
                )
                known[sample.digest] = entry
                rows[samples].append(entry)
                rows[contents].append((sample.digest, TOKENIZER_VERSION, sample.reading, sample.outline))
                rows[labels].append((sample.digest, rank, name, report.spam, report.time, bulk))
            outcomes.append(outcome)
            revision += changed
        flush()
        REVISION.set(connection, revision)
    return outcomes


def undo(site: Site, name: str, since: float = 0) -> int:
    """Withdraw the labels that a user, or the spam trap, gave since a time. Returns how many."""
    theirs = (labels.c.rank != Rank.ADMIN) & (labels.c.reporter == name) & (labels.c.time >= since)
    with site.database.writing() as connection:
        digests = connection.scalars(labels.delete().where(theirs).returning(labels.c.digest)).all()
        for digest in digests:
            _settle(connection, digest)
        REVISION.set(connection, REVISION.get(connection) + len(digests))
    return len(digests)


def hand_over_reports(site: Site) -> None:
    """Move the reports that wait on this host's disk into the database."""

    def save(reports: list[Report]) -> None:
        for report, outcome in zip(reports, record(site, reports), strict=True):
            label = {True: "spam", False: "ham", None: "forget"}[report.spam]
            log.info("label from %s: %s, %s", printable(report.reporter.name), label, outcome)

    LABEL_OUTBOX.hand_over(site.store, save, files_at_once=20)


def remove(connection: sa.Connection, digests: Sequence[str]) -> None:
    for batch in _batches(digests):
        for table in (labels, contents, samples):
            connection.execute(table.delete().where(table.c.digest.in_(batch)))


def read_again(site: Site) -> None:
    """Replace the readings that an older tokenizer made, so that only one build has to parse that mail."""
    with site.database.reading() as connection:
        stale = connection.scalars(sa.select(contents.c.digest).where(contents.c.tokenizer < TOKENIZER_VERSION)).all()
    for batch in _batches(stale):
        with site.database.reading() as connection:
            query = sa.select(contents.c.digest, contents.c.outline).where(contents.c.digest.in_(batch))
            rows = [
                {"sample": digest, "reading": msgspec.msgpack.encode(read_outline(stored_outline(outline)))}
                for digest, outline in connection.execute(query)
            ]
        if rows:
            with site.database.writing() as connection:
                update = contents.update().where(contents.c.digest == sa.bindparam("sample"))
                connection.execute(update.values(tokenizer=TOKENIZER_VERSION), rows)


def entries(connection: sa.Connection) -> list[Entry]:
    """List every sample, oldest first."""
    return [
        Entry(*row) for row in connection.execute(samples.select().order_by(samples.c.received, samples.c.position))
    ]


def count(connection: sa.Connection) -> Counts:
    query = sa.select(samples.c.spam, sa.func.count()).group_by(samples.c.spam)
    found = {row[0]: row[1] for row in connection.execute(query)}
    return Counts(found.get(True, 0), found.get(False, 0))


def count_taught_singly(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(~samples.c.bulk)) or 0


def corrections(connection: sa.Connection, since: float) -> list[tuple[float, bool]]:
    """Give the time and class of the labels on single messages, as against those on folders trained in bulk."""
    query = sa.select(labels.c.time, labels.c.spam).where(~labels.c.bulk, labels.c.time >= since)
    return [(moment, spam) for moment, spam in connection.execute(query)]


def overruled(connection: sa.Connection, limit: int) -> list[str]:
    """Name the samples on which an admin's label overrules a user's, the latest disputed first."""
    disputed = (labels.c.digest == samples.c.digest) & (labels.c.spam != samples.c.spam)
    query = (
        sa.select(samples.c.name).join(labels, disputed).where(samples.c.rank == Rank.ADMIN, labels.c.rank == Rank.USER)
    )
    return list(dict.fromkeys(connection.scalars(query.order_by(labels.c.time.desc()).limit(limit))))


def reporters(connection: sa.Connection) -> list[tuple[Reporter, Counts]]:
    """Count the labels of each user, and of the spam trap, the busiest first."""
    spam, total = sa.func.count().filter(labels.c.spam), sa.func.count()
    query = sa.select(labels.c.rank, labels.c.reporter, spam, total).where(labels.c.rank != Rank.ADMIN)
    rows = connection.execute(
        query.group_by(labels.c.rank, labels.c.reporter).order_by(total.desc(), labels.c.reporter)
    )
    return [(Reporter(Rank(rank), name), Counts(spams, every - spams)) for rank, name, spams, every in rows]


def messages(connection: sa.Connection, chosen: Iterable[Entry]) -> Iterator[Message]:
    """Yield the samples' messages in the order given, holding only a batch in memory."""
    decode = msgspec.msgpack.Decoder(Message).decode
    is_current = contents.c.tokenizer == TOKENIZER_VERSION
    query = sa.select(
        contents.c.digest, is_current, sa.case((is_current, contents.c.reading), else_=contents.c.outline)
    )
    for batch in _batches([entry.digest for entry in chosen]):
        found = {
            digest: decode(stored) if current else read_outline(stored_outline(stored))
            for digest, current, stored in connection.execute(query.where(contents.c.digest.in_(batch)))
        }
        yield from (found[digest] for digest in batch)
