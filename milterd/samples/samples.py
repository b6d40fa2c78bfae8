"""Store samples and their labels, and answer questions about them."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import sqlalchemy as sa

from milterd.decisions.records import GATHER_SECONDS
from milterd.mail.addresses import WHOLE_SITE, Scope
from milterd.mail.message import TOKENIZER_VERSION, Message
from milterd.samples.labels import Label, Outcome, in_force, not_from_the_future, with_label, without_labels
from milterd.samples.reports import (
    CONFIRMATION,
    LABEL_OUTBOX,
    MAIL_SERVER,
    Rank,
    Report,
    Reporter,
    Sample,
    read_stored,
    up_to_date,
)
from milterd.samples.tables import BATCH as BATCH
from milterd.samples.tables import REVISION as REVISION
from milterd.samples.tables import Entry as Entry
from milterd.samples.tables import batches, contents, labels, samples
from milterd.samples.taste import others_receive_it
from milterd.storage.database import storable
from milterd.storage.files import file_lock
from milterd.storage.site import Site
from milterd.text import printable

log = logging.getLogger(__name__)


class Counts(msgspec.Struct, frozen=True):
    spam: int = 0
    ham: int = 0


def _under(entry: Entry, label: Label) -> Entry:
    """Return a sample's row as it is with this label in force."""
    return entry._replace(
        bulk=label.bulk,
        spam=label.spam,
        rank=label.rank,
        reporter=label.reporter,
        owner=label.owner,
        personal=label.personal,
    )


class _Relabelling:
    """Changes the labels of up to BATCH samples in memory, and then writes the difference."""

    def __init__(self, site: Site, connection: sa.Connection, digests: Sequence[str]) -> None:
        self._database, self._connection = site.database, connection
        self._revision = REVISION.get(connection)
        found = connection.execute(samples.select().where(samples.c.digest.in_(digests)))
        self._stored = {row.digest: Entry(*row) for row in found}
        self._entries = dict(self._stored)
        self._contents: dict[str, tuple[str, int, bytes, bytes]] = {}
        self._changed: dict[str, None] = {}
        self.labels: defaultdict[str, list[Label]] = defaultdict(list)
        for row in connection.execute(labels.select().where(labels.c.digest.in_(list(self._stored)))):
            self.labels[row.digest].append(Label(*row))

    def add(self, sample: Sample, label: Label) -> None:
        digest = sample.digest
        self._entries[digest] = Entry(
            *(digest, self._revision, sample.received, label.bulk, label.spam, label.rank, label.reporter),
            *(storable(sample.name), sample.sender, label.owner, label.personal),
        )
        self._contents[digest] = (digest, sample.tokenizer, sample.reading, sample.outline)
        self.labels[digest], self._changed[digest] = [label], None
        self._revision += 1

    def set(self, digest: str, remaining: list[Label]) -> None:
        """A sample that is left without a label is removed."""
        if remaining == self.labels[digest]:
            return
        self.labels[digest], self._changed[digest] = remaining, None
        before = self._entries.pop(digest)
        if remaining:
            self._entries[digest] = _under(before, in_force(remaining))
        self._revision += self._entries.get(digest) != before

    def save(self) -> None:
        connection, insert = self._connection, self._database.insert_many
        known = [digest for digest in self._changed if digest in self._stored]
        remove(connection, [digest for digest in known if digest not in self._entries or digest in self._contents])
        for table in (labels, samples) if known else ():
            connection.execute(table.delete().where(table.c.digest.in_(known)))
        kept = [digest for digest in self._changed if digest in self._entries]
        insert(connection, samples, [self._entries[digest] for digest in kept])
        insert(connection, contents, [self._contents[digest] for digest in kept if digest in self._contents])
        insert(connection, labels, [label for digest in kept for label in self.labels[digest]])
        REVISION.set(connection, self._revision)


def _apply(relabelling: _Relabelling, report: Report, label: Label, now: float) -> Outcome:
    earlier = not_from_the_future(relabelling.labels[label.digest], now, label.time)
    if not earlier:
        if report.spam is None:
            return "unknown"
        relabelling.add(report.sample, label)
        return "learned"
    remaining = without_labels(earlier, label) if report.spam is None else with_label(earlier, label)
    relabelling.set(label.digest, remaining)
    if report.spam is None:
        return "forgotten" if len(remaining) < len(earlier) else "outranked"
    if in_force(remaining).spam != report.spam:
        return "outranked"
    return "unchanged" if in_force(earlier).spam == report.spam else "moved"


def _label_of(site: Site, report: Report, bulk: bool, now: float) -> Label:
    sample, reporter = report.sample, report.reporter
    personal = report.personal or bool(report.spam and reporter.rank == Rank.USER and others_receive_it(site, report))
    return Label(
        *(sample.digest, int(reporter.rank), reporter.name, bool(report.spam), min(report.time, now), bulk),
        *(report.origin or ("train" if bulk else ""), sample.owner, personal),
    )


def record(site: Site, reports: Sequence[Report], bulk: bool = False) -> list[Outcome]:
    """Apply up to BATCH reports in one transaction. `bulk` marks whole folders, as against picked-out mistakes."""
    read_again(site)
    reports, now = list(map(up_to_date, reports)), time.time()
    given = [_label_of(site, report, bulk, now) for report in reports]
    with site.database.writing() as connection:
        relabelling = _Relabelling(site, connection, [label.digest for label in given])
        now = time.time()  # Another writer may have had its turn meanwhile.
        outcomes = [_apply(relabelling, report, label, now) for report, label in zip(reports, given, strict=True)]
        relabelling.save()
    return outcomes


def withdraw(site: Site, connection: sa.Connection, which: sa.ColumnElement[bool]) -> int:
    """Remove the labels that meet a condition, and return how many there were."""
    doomed = {Label(*row) for row in connection.execute(labels.select().where(which))}
    for batch in batches(sorted({label.digest for label in doomed})):
        relabelling = _Relabelling(site, connection, batch)
        for digest in batch:
            relabelling.set(digest, [label for label in relabelling.labels[digest] if label not in doomed])
        relabelling.save()
    return len(doomed)


def undo(site: Site, name: str, since: float = 0) -> int:
    """Withdraw the labels that a user, their mailbox or the spam trap gave since a time. Returns how many."""
    hand_over_reports(site)
    reported = (labels.c.rank != Rank.ADMIN) & (labels.c.reporter == name)
    from_mailbox = labels.c.bulk & (labels.c.reporter == MAIL_SERVER.name) & (labels.c.owner == name)
    with site.database.writing() as connection:
        return withdraw(site, connection, (reported | from_mailbox) & (labels.c.time >= since))


def take_back(site: Site, origins: Sequence[str]) -> int:
    """Withdraw exactly the labels that were given with these origins. Returns how many."""
    with site.database.writing() as connection:
        return sum(withdraw(site, connection, labels.c.origin.in_(batch)) for batch in batches(origins))


def has_origin(site: Site, origin: str) -> bool:
    with site.database.reading() as connection:
        return bool(connection.scalar(sa.select(labels.select().where(labels.c.origin == origin).exists())))


def make_personal(site: Site, digest: str, reporter: Reporter) -> None:
    """Do for a stored label what `Report.personal` does for a new one."""
    with site.database.writing() as connection:
        relabelling = _Relabelling(site, connection, [digest])
        marked = [
            label._replace(personal=True) if (label.rank, label.reporter) == (reporter.rank, reporter.name) else label
            for label in relabelling.labels[digest]
        ]
        relabelling.set(digest, marked)
        relabelling.save()


def hand_over_reports(site: Site) -> None:
    """Move the reports that wait on this host's disk into the database."""

    def save(reports: list[Report]) -> None:
        # A report is weighed against the decisions before it, and the last of those may still be in a worker's memory.
        age = min((abs(time.time() - report.time) for report in reports), default=0.0)
        time.sleep(max(2 * GATHER_SECONDS - age, 0))
        for report, outcome in zip(reports, record(site, reports), strict=True):
            label = {True: "spam", False: "ham", None: "forget"}[report.spam]
            log.info("label from %s: %s, %s", printable(report.reporter.name), label, outcome)

    LABEL_OUTBOX.hand_over(site.store, save, files_at_once=20)


def remove(connection: sa.Connection, digests: Sequence[str]) -> None:
    for batch in batches(digests):
        for table in (labels, contents, samples):
            connection.execute(table.delete().where(table.c.digest.in_(batch)))


def _change_digest(site: Site, connection: sa.Connection, old: str, new: str) -> None:
    """A message that an older version decoded wrongly has another digest today, and may be stored under both."""
    relabelling = _Relabelling(site, connection, [old, new])
    if not relabelling.labels[new]:
        for table in (labels, contents, samples):
            connection.execute(table.update().where(table.c.digest == old), {"digest": new})
        return
    both = [*(label._replace(digest=new) for label in relabelling.labels[old]), *relabelling.labels[new]]
    distinct = {(label.rank, label.reporter, label.origin, label.owner): label for label in both}
    relabelling.set(new, list(distinct.values()))
    relabelling.set(old, [])
    relabelling.save()


def _renew(site: Site, digests: Sequence[str]) -> None:
    with site.database.reading() as connection:
        query = sa.select(contents.c.digest, contents.c.outline).where(
            contents.c.digest.in_(digests), contents.c.tokenizer < TOKENIZER_VERSION
        )
        fresh = {digest: read_stored(digest, outline) for digest, outline in connection.execute(query)}
    if not fresh:
        return
    with site.database.writing() as connection:

        def update(table: sa.Table, column: str, *conditions: sa.ColumnElement[bool], **fixed: object) -> None:
            rows = [{"old": digest, column: getattr(sample, column), **fixed} for digest, sample in fresh.items()]
            connection.execute(table.update().where(table.c.digest == sa.bindparam("old"), *conditions), rows)

        update(contents, "outline")
        update(contents, "reading", tokenizer=TOKENIZER_VERSION)
        update(samples, "sender")
        update(samples, "owner", samples.c.owner == "")
        update(labels, "owner", labels.c.owner == "")
        for digest, sample in fresh.items():
            if sample.digest != digest:
                _change_digest(site, connection, digest, sample.digest)


def read_again(site: Site) -> None:
    """Renew the readings and digests that an older tokenizer made, so that mail learned earlier is recognised."""
    with site.database.reading() as connection:
        stale = connection.scalars(sa.select(contents.c.digest).where(contents.c.tokenizer < TOKENIZER_VERSION)).all()
    for batch in batches(stale):
        with file_lock(site.store.locks / "samples"):  # Two processes that both need this share the work.
            _renew(site, batch)


def drop_readings(site: Site) -> None:
    """Make a SQLite copy of a site smaller, by removing what `read_again` can make from the outlines."""
    with site.database.writing() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = ON")  # The freed room is zeroed, so it packs to nothing.
        connection.execute(contents.update().values(tokenizer=0, reading=b""))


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


def corrections(connection: sa.Connection, since: float, scope: Scope = WHOLE_SITE) -> list[tuple[float, bool]]:
    """Give the time and class of each label with which a person corrected the filter on a single message.

    With a `scope` of addresses and @domains, only the labels of the reporters within it are given.
    """
    query = sa.select(labels.c.time, labels.c.spam, labels.c.reporter).where(
        ~labels.c.bulk,
        labels.c.time >= since,
        labels.c.rank != Rank.AUTOMATIC,
        ~labels.c.origin.startswith(CONFIRMATION),
    )
    return [(moment, spam) for moment, spam, reporter in connection.execute(query) if scope.covers(reporter)]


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
    for batch in batches([entry.digest for entry in chosen]):
        found = {
            digest: decode(stored if current else read_stored(digest, stored).reading)
            for digest, current, stored in connection.execute(query.where(contents.c.digest.in_(batch)))
        }
        yield from (found[digest] for digest in batch)
