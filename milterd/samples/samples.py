"""Store samples and their labels, and answer questions about them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import sqlalchemy as sa

from milterd.mail.message import TOKENIZER_VERSION, Message
from milterd.samples.labels import Label, Outcome, in_force, not_from_the_future, with_label, without_labels
from milterd.samples.reports import MAIL_SERVER, Rank, Report, Reporter, Sample, read_stored
from milterd.samples.tables import BATCH as BATCH
from milterd.samples.tables import REVISION as REVISION
from milterd.samples.tables import Entry as Entry
from milterd.samples.tables import batches, contents, labels, samples
from milterd.storage.database import storable
from milterd.storage.files import file_lock
from milterd.storage.site import Site

_IS_UNTRUSTED = labels.c.rank.in_([Rank.AUTOMATIC.value, Rank.USER.value])


class Counts(msgspec.Struct, frozen=True):
    spam: int = 0
    ham: int = 0


def _under(entry: Entry, label: Label) -> Entry:
    """Return a sample's row as it is with this label in force. The two have the same names for what they share."""
    return entry._replace(**{name: value for name, value in label._asdict().items() if name in Entry._fields})


class _Relabelling:
    """Changes the labels of up to BATCH samples in memory, and then writes the difference."""

    def __init__(self, site: Site, connection: sa.Connection, identities: Sequence[str]) -> None:
        self._database, self._connection = site.database, connection
        self._revision = REVISION.get(connection)
        found = connection.execute(samples.select().where(samples.c.identity.in_(identities)))
        self._stored = {row.identity: Entry(*row) for row in found}
        self._entries = dict(self._stored)
        self._contents: dict[str, tuple[str, int, bytes, bytes]] = {}
        self._changed: dict[str, None] = {}
        self.labels: defaultdict[str, list[Label]] = defaultdict(list)
        for row in connection.execute(labels.select().where(labels.c.identity.in_(list(self._stored)))):
            self.labels[row.identity].append(Label(*row))

    def add(self, sample: Sample, label: Label) -> None:
        identity = sample.identity
        self._entries[identity] = Entry(
            *(identity, self._revision, sample.received, label.bulk, label.spam, label.rank, label.reporter),
            *(storable(sample.name), sample.sender, label.owner, label.personal, sample.via, sample.list_id),
        )
        self._contents[identity] = (identity, sample.tokenizer, sample.reading, sample.outline)
        self.labels[identity], self._changed[identity] = [label], None
        self._revision += 1

    def set(self, identity: str, remaining: list[Label]) -> None:
        """A sample that is left without a label is removed."""
        if remaining == self.labels[identity]:
            return
        self.labels[identity], self._changed[identity] = remaining, None
        before = self._entries.pop(identity)
        if remaining:
            self._entries[identity] = _under(before, in_force(remaining))
        self._revision += self._entries.get(identity) != before

    def save(self) -> None:
        connection, insert = self._connection, self._database.insert_many
        known = [identity for identity in self._changed if identity in self._stored]
        gone = [identity for identity in known if identity not in self._entries or identity in self._contents]
        remove(connection, gone)
        for table in (labels, samples) if known else ():
            connection.execute(table.delete().where(table.c.identity.in_(known)))
        kept = [identity for identity in self._changed if identity in self._entries]
        insert(connection, samples, [self._entries[identity] for identity in kept])
        insert(connection, contents, [self._contents[identity] for identity in kept if identity in self._contents])
        insert(connection, labels, [label for identity in kept for label in self.labels[identity]])
        REVISION.set(connection, self._revision)


def _apply(relabelling: _Relabelling, report: Report, label: Label, now: float) -> Outcome:
    earlier = not_from_the_future(relabelling.labels[label.identity], now, label.time)
    if report.spam and report.sample.is_forgery:  # All that it does is to take back the reporter's own rescue.
        kept = [old for old in earlier if old.spam or (old.rank, old.reporter) != (label.rank, label.reporter)]
        relabelling.set(label.identity, kept)
        return "forgery"
    if not earlier:
        if report.spam is None:
            return "unknown"
        relabelling.add(report.sample, label)
        return "learned"
    remaining = without_labels(earlier, label) if report.spam is None else with_label(earlier, label)
    relabelling.set(label.identity, remaining)
    if report.spam is None:
        return "forgotten" if len(remaining) < len(earlier) else "outranked"
    if in_force(remaining).spam != report.spam:
        return "outranked"
    return "unchanged" if in_force(earlier).spam == report.spam else "moved"


def record_within(
    site: Site, connection: sa.Connection, reports: Sequence[Report], bulk: bool = False
) -> list[Outcome]:
    """Do as `record` does, in the caller's transaction. The caller has called `read_again`."""
    relabelling, now = _Relabelling(site, connection, [report.sample.identity for report in reports]), time.time()
    outcomes = []
    for report in reports:
        sample, reporter, rank = report.sample, report.reporter, Rank.FOLDER if bulk else report.reporter.rank
        label = Label(
            *(sample.identity, int(rank), reporter.name, bool(report.spam), min(report.time, now), bulk),
            *(report.origin or ("train" if bulk else ""), sample.owner, report.personal),
        )
        outcomes.append(_apply(relabelling, report, label, now))
    relabelling.save()
    return outcomes


def record(site: Site, reports: Sequence[Report], bulk: bool = False) -> list[Outcome]:
    """Apply up to BATCH reports in one transaction. `bulk` marks whole folders, as against picked-out mistakes."""
    read_again(site)
    with site.database.writing() as connection:
        return record_within(site, connection, reports, bulk)


def withdraw(site: Site, connection: sa.Connection, which: sa.ColumnElement[bool]) -> int:
    """Remove the labels that meet a condition, and return how many there were."""
    doomed = {Label(*row) for row in connection.execute(labels.select().where(which))}
    for batch in batches(sorted({label.identity for label in doomed})):
        relabelling = _Relabelling(site, connection, batch)
        for identity in batch:
            relabelling.set(identity, [label for label in relabelling.labels[identity] if label not in doomed])
        relabelling.save()
    return len(doomed)


def given_by(name: str) -> sa.ColumnElement[bool]:
    """Select the labels that a user, their mailbox or the spam trap gave."""
    reported = _IS_UNTRUSTED & (labels.c.reporter == name)
    return reported | ((labels.c.reporter == MAIL_SERVER.name) & labels.c.bulk & (labels.c.owner == name))


def take_back(site: Site, origins: Sequence[str]) -> int:
    """Withdraw exactly the labels that were given with these origins. Returns how many."""
    with site.database.writing() as connection:
        return sum(withdraw(site, connection, labels.c.origin.in_(batch)) for batch in batches(origins))


def has_origin(site: Site, origin: str) -> bool:
    with site.database.reading() as connection:
        return bool(connection.scalar(sa.select(labels.select().where(labels.c.origin == origin).exists())))


def remove(connection: sa.Connection, identities: Sequence[str]) -> None:
    for batch in batches(identities):
        for table in (labels, contents, samples):
            connection.execute(table.delete().where(table.c.identity.in_(batch)))


def _change_identity(site: Site, connection: sa.Connection, old: str, new: str) -> None:
    """A message that an older version decoded wrongly has another identity today, and may be stored under both."""
    relabelling = _Relabelling(site, connection, [old, new])
    if not relabelling.labels[new]:
        for table in (labels, contents, samples):
            connection.execute(table.update().where(table.c.identity == old), {"identity": new})
        return
    both = [*(label._replace(identity=new) for label in relabelling.labels[old]), *relabelling.labels[new]]
    distinct = {(label.rank, label.reporter, label.origin, label.owner): label for label in both}
    relabelling.set(new, list(distinct.values()))
    relabelling.set(old, [])
    relabelling.save()


def _renew(site: Site, identities: Sequence[str]) -> None:
    with site.database.reading() as connection:
        query = sa.select(contents.c.identity, contents.c.outline).where(
            contents.c.identity.in_(identities), contents.c.tokenizer < TOKENIZER_VERSION
        )
        fresh = {identity: read_stored(identity, outline) for identity, outline in connection.execute(query)}
    if not fresh:
        return
    with site.database.writing() as connection:

        def update(table: sa.Table, column: str, *conditions: sa.ColumnElement[bool], **fixed: object) -> None:
            rows = [{"old": identity, column: getattr(sample, column), **fixed} for identity, sample in fresh.items()]
            connection.execute(table.update().where(table.c.identity == sa.bindparam("old"), *conditions), rows)

        update(contents, "outline")
        update(contents, "reading", tokenizer=TOKENIZER_VERSION)
        update(samples, "sender")
        update(samples, "list_id")
        update(samples, "owner", samples.c.owner == "")
        update(labels, "owner", labels.c.owner == "")
        for identity, sample in fresh.items():
            if sample.identity != identity:
                _change_identity(site, connection, identity, sample.identity)


def read_again(site: Site) -> None:
    """Renew the readings and identities that an older tokenizer made, so that mail learned earlier is recognised."""
    with site.database.reading() as connection:
        stale = connection.scalars(sa.select(contents.c.identity).where(contents.c.tokenizer < TOKENIZER_VERSION)).all()
    for batch in batches(stale):
        with file_lock(site.store.locks / "samples"):  # Two processes that both need this share the work.
            _renew(site, batch)


def drop_readings(site: Site) -> None:
    """Make a SQLite copy of a site smaller, by removing what `read_again` can make from the outlines."""
    with site.database.writing() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = ON")  # The freed room is zeroed, so it packs to nothing.
        connection.execute(contents.update().values(tokenizer=0, reading=b""))


def entries(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Entry]:
    """List the samples, oldest first."""
    query = samples.select().where(*conditions).order_by(samples.c.received, samples.c.position)
    return [Entry(*row) for row in connection.execute(query)]


def count(connection: sa.Connection) -> Counts:
    query = sa.select(samples.c.spam, sa.func.count()).group_by(samples.c.spam)
    found = {row[0]: row[1] for row in connection.execute(query)}
    return Counts(found.get(True, 0), found.get(False, 0))


def count_taught_singly(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(~samples.c.bulk)) or 0


def overruled(connection: sa.Connection, limit: int) -> list[str]:
    """Name the samples on which an admin's label overrules a user's, the latest disputed first."""
    disputed = (labels.c.identity == samples.c.identity) & (labels.c.spam != samples.c.spam)
    query = (
        sa.select(samples.c.name).join(labels, disputed).where(samples.c.rank == Rank.ADMIN, labels.c.rank == Rank.USER)
    )
    return list(dict.fromkeys(connection.scalars(query.order_by(labels.c.time.desc()).limit(limit))))


def reporters(connection: sa.Connection) -> list[tuple[Reporter, Counts]]:
    """Count the labels of each user, and of the spam trap, the busiest first."""
    spam, total = sa.func.count().filter(labels.c.spam), sa.func.count()
    query = sa.select(labels.c.rank, labels.c.reporter, spam, total).where(_IS_UNTRUSTED)
    rows = connection.execute(
        query.group_by(labels.c.rank, labels.c.reporter).order_by(total.desc(), labels.c.reporter)
    )
    return [(Reporter(Rank(rank), name), Counts(spams, every - spams)) for rank, name, spams, every in rows]


def messages(connection: sa.Connection, chosen: Iterable[Entry]) -> Iterator[Message]:
    """Yield the samples' messages in the order given, holding only a batch in memory."""
    decode = msgspec.msgpack.Decoder(Message).decode
    is_current = contents.c.tokenizer == TOKENIZER_VERSION
    query = sa.select(
        contents.c.identity, is_current, sa.case((is_current, contents.c.reading), else_=contents.c.outline)
    )
    for batch in batches([entry.identity for entry in chosen]):
        found = {
            identity: decode(stored if current else read_stored(identity, stored).reading)
            for identity, current, stored in connection.execute(query.where(contents.c.identity.in_(batch)))
        }
        yield from (found[identity] for identity in batch)
