"""Store samples and their labels, and answer questions about them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from milterd.mail.message import TOKENIZER_VERSION, Message
from milterd.samples.labels import Label, Outcome, in_force, with_report
from milterd.samples.reports import MAIL_SERVER, Rank, Report, Reporter, Sample, read_stored
from milterd.samples.tables import REVISION as REVISION
from milterd.samples.tables import Entry as Entry
from milterd.samples.tables import contents, labels, samples
from milterd.storage.database import BATCH, batches
from milterd.storage.files import file_lock
from milterd.storage.site import Site

_IS_UNTRUSTED = labels.c.rank.in_([Rank.AUTOMATIC.value, Rank.USER.value])
_decode = msgspec.msgpack.Decoder(Message).decode


class Counts(msgspec.Struct, frozen=True):
    spam: int = 0
    ham: int = 0

    @property
    def total(self) -> int:
        return self.spam + self.ham


def _labels_of(connection: sa.Connection, identities: Sequence[str]) -> dict[str, list[Label]]:
    found: dict[str, list[Label]] = {identity: [] for identity in identities}
    for row in connection.execute(labels.select().where(labels.c.identity.in_(identities))):
        found[row.identity].append(Label(*row))
    return found


def _relabel(
    site: Site, connection: sa.Connection, changed: dict[str, list[Label]], new: Sequence[Sample] = ()
) -> None:
    """Give up to BATCH samples these labels, and remove those that have none left. `new` are not stored yet."""
    revision, insert = REVISION.get(connection), site.database.insert_many
    stored = entries(connection, samples.c.identity.in_(changed))
    added = [Entry.unlabelled(sample, position) for position, sample in enumerate(new, revision)]
    kept = [entry.under(in_force(own)) for entry in stored + added if (own := changed[entry.identity])]
    remove(connection, [identity for identity, own in changed.items() if not own])
    for table in (labels, samples):
        connection.execute(table.delete().where(table.c.identity.in_([entry.identity for entry in stored])))
    insert(connection, samples, kept)
    insert(connection, labels, [label for own in changed.values() for label in own])
    insert(connection, contents, [(each.identity, each.tokenizer, each.reading, each.outline) for each in new])
    REVISION.set(connection, revision + len(added) + len(set(stored) - set(kept)))


def record_within(
    site: Site, connection: sa.Connection, reports: Sequence[Report], bulk: bool = False
) -> list[Outcome]:
    """Do as `record` does, in the caller's transaction. The caller has called `read_again`."""
    before = _labels_of(connection, [report.sample.identity for report in reports])
    after, outcomes, learned = dict(before), [], {}
    for report in reports:
        identity = report.sample.identity
        after[identity], outcome = with_report(after[identity], report, bulk, time.time())
        outcomes.append(outcome)
        if outcome == "learned" and not before[identity]:
            learned[identity] = report.sample
    changed = {identity: own for identity, own in after.items() if own != before[identity]}
    _relabel(site, connection, changed, [sample for identity, sample in learned.items() if identity in changed])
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
        found = _labels_of(connection, batch)
        _relabel(site, connection, {key: [label for label in found[key] if label not in doomed] for key in batch})
    return len(doomed)


def given_by(name: str) -> sa.ColumnElement[bool]:
    """Select the labels that a user, their mailbox or the spam trap gave."""
    reported = _IS_UNTRUSTED & (labels.c.reporter == name)
    return reported | ((labels.c.reporter == MAIL_SERVER.name) & labels.c.bulk & (labels.c.owner == name))


def has_origin(site: Site, origin: str) -> bool:
    with site.database.reading() as connection:
        return bool(connection.scalar(sa.select(labels.select().where(labels.c.origin == origin).exists())))


def remove(connection: sa.Connection, identities: Sequence[str]) -> None:
    for batch in batches(identities):
        for table in (labels, contents, samples):
            connection.execute(table.delete().where(table.c.identity.in_(batch)))


def _change_identity(site: Site, connection: sa.Connection, old: str, new: str) -> None:
    """A message that an older version decoded wrongly has another identity today, and may be stored under both."""
    found = _labels_of(connection, [old, new])
    if found[new]:
        both = [label._replace(identity=new) for label in found[old] + found[new]]
        distinct = {(label.rank, label.reporter, label.origin, label.owner): label for label in both}
        _relabel(site, connection, {old: [], new: list(distinct.values())})
    else:
        for table in (labels, contents, samples):
            connection.execute(table.update().where(table.c.identity == old), {"identity": new})


def _renew(site: Site, connection: sa.Connection, fresh: dict[str, Sample]) -> None:
    """Store today's reading of each sample that has one of these identities."""

    def update(table: sa.Table, columns: Sequence[str], *conditions: sa.ColumnElement[bool]) -> None:
        rows = [{"old": old} | {name: getattr(sample, name) for name in columns} for old, sample in fresh.items()]
        connection.execute(table.update().where(table.c.identity == sa.bindparam("old"), *conditions), rows)

    update(contents, ["tokenizer", "reading", "outline"])
    update(samples, ["sender", "list_id"])
    update(samples, ["owner"], samples.c.owner == "")
    update(labels, ["owner"], labels.c.owner == "")
    for old, sample in fresh.items():
        if sample.identity != old:
            _change_identity(site, connection, old, sample.identity)


def read_again(site: Site) -> None:
    """Renew the readings and identities that an older tokenizer made, so that mail learned earlier is recognised."""
    stale = sa.select(contents.c.identity, contents.c.outline).where(contents.c.tokenizer < TOKENIZER_VERSION)
    while True:
        with file_lock(site.store.locks / "samples"):  # Two processes that both need this share the work.
            with site.database.reading() as connection:
                fresh = {row.identity: read_stored(*row) for row in connection.execute(stale.limit(BATCH))}
            if not fresh:
                return
            with site.database.writing() as connection:
                _renew(site, connection, fresh)


def drop_readings(site: Site) -> None:
    """Make a SQLite copy of a site smaller, by removing what `read_again` can make from the outlines."""
    with site.database.writing() as connection:
        connection.execute(contents.update().values(tokenizer=0, reading=b""))


def entries(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Entry]:
    """List the samples, oldest first."""
    query = samples.select().where(*conditions).order_by(samples.c.received, samples.c.position)
    return [Entry(*row) for row in connection.execute(query)]


def related(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[Entry]:
    """List these samples with all others of their senders and lists, on which it depends whether their labels wait."""
    shared = [name.in_(sa.select(name).where(which, name != "")) for name in (samples.c.sender, samples.c.list_id)]
    return entries(connection, sa.or_(which, *shared))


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


def _message(connection: sa.Connection, identity: str, tokenizer: int, reading: bytes) -> Message:
    """A reading that is damaged, or that another tokenizer made, is made again from the outline."""
    if tokenizer == TOKENIZER_VERSION:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return _decode(reading)
    outline = connection.scalars(sa.select(contents.c.outline).where(contents.c.identity == identity)).one()
    return read_stored(identity, outline).message


def messages(connection: sa.Connection, chosen: Iterable[Entry]) -> Iterator[Message]:
    """Yield the samples' messages in the order given, holding only a batch in memory."""
    query = sa.select(contents.c.identity, contents.c.tokenizer, contents.c.reading)
    for batch in batches(entry.identity for entry in chosen):
        found = {row[0]: row for row in connection.execute(query.where(contents.c.identity.in_(batch))).all()}
        yield from (_message(connection, *found[identity]) for identity in batch)
