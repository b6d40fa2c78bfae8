"""Find the regular senders: those whose mail the site has had on several days, and has mostly kept."""

import time
from collections import Counter, defaultdict

import msgspec
import sqlalchemy as sa

from milterd.decisions.history import decisions
from milterd.decisions.records import RANDOM_BITS, Record
from milterd.mail.addresses import mailbox_of
from milterd.samples import samples, selection
from milterd.samples.reports import UNPROVED
from milterd.senders import published
from milterd.senders.rule import VIA
from milterd.storage.clock import proven_time
from milterd.storage.database import metadata, storable
from milterd.storage.site import Site
from milterd.storage.state import Value

MIN_DAYS = 3
KEEP_DAYS = 400
_DAY = 86400
_SETTLING_SECONDS = 2  # Decisions reach the database a little out of order.
_AT_ONCE = 20_000

table = sa.Table(
    "sender_days",
    metadata,
    sa.Column("sender", sa.Text, primary_key=True),
    sa.Column("days", sa.Integer, nullable=False),
    sa.Column("last_day", sa.Integer, nullable=False),
    sqlite_with_rowid=False,
)
_COUNT_DAY = sa.text(
    "INSERT INTO sender_days VALUES (:sender, 1, :day) ON CONFLICT (sender) DO UPDATE"
    " SET days = sender_days.days + 1, last_day = excluded.last_day WHERE excluded.last_day > sender_days.last_day"
)
_COUNTED = Value("sender_days_counted", 0)
"""The last decision that has been counted."""


def _passed_unaided(record: Record) -> bool:
    """Mail that a rule has let in shows only one person's choice."""
    outcomes = record.outcomes or [record.overall]
    return any(
        each.action == "pass" and (each.score or 0) - sum(step.change for step in each.adjustments) < each.tag_at
        for each in outcomes
    )


def count_days(site: Site) -> None:
    settled = int((time.time() - _SETTLING_SECONDS) * 1000) << RANDOM_BITS
    with site.database.reading() as connection:
        is_new = decisions.c.id.between(min(_COUNTED.get(connection), settled) + 1, settled)
        query = sa.select(decisions.c.id, decisions.c.record).where(is_new).order_by(decisions.c.id)
        rows = connection.execute(query.limit(_AT_ONCE)).all()
    records = filter(_passed_unaided, (msgspec.msgpack.decode(stored, type=Record) for _, stored in rows))
    days = sorted({(int(record.time) // _DAY, storable(mailbox_of(record.author))) for record in records})
    if rows:
        with site.database.writing() as connection:
            if days:
                connection.execute(_COUNT_DAY, [{"day": day, "sender": sender} for day, sender in days])
            _COUNTED.set(connection, rows[-1].id)


def regular_senders(connection: sa.Connection) -> set[str]:
    """List them, with "person via service" for each person whose mail through one of them is known as spam."""
    days = Counter(
        dict(connection.execute(sa.select(table.c.sender, table.c.days).where(table.c.days >= MIN_DAYS)).tuples().all())
    )
    entries = samples.entries(connection)
    waiting, trained, against = selection.personal(entries), defaultdict(set), Counter[str]()
    abusers = set()
    for entry in entries:
        if not entry.spam:
            if entry.identity not in waiting:
                trained[entry.sender].add(entry.received // _DAY)
        elif entry.via:
            if entry.via != UNPROVED and entry.identity not in waiting:
                abusers.add(entry.via + VIA + entry.sender)
        else:  # The admin's word on one message outweighs any history.
            against[entry.sender] += KEEP_DAYS if entry.is_trusted and not entry.bulk else entry.identity not in waiting
    days |= Counter({sender: len(seen) for sender, seen in trained.items()})
    regular = {
        sender for sender, kept in days.items() if "@" in sender and kept >= max(MIN_DAYS, 2 * against[sender] + 1)
    }
    return regular | {name for name in abusers if name.partition(VIA)[2] in regular}


def keep_up(site: Site) -> None:
    """Bring this host's copy up to date."""
    count_days(site)
    with site.database.reading() as connection:
        regular = sa.select(sa.func.count(), sa.func.sum(table.c.days)).where(table.c.days >= MIN_DAYS)
        version = f"{samples.REVISION.get(connection)} {tuple(connection.execute(regular).one())}"
        if not (current := published.about(site.store, "regular")) or current.version != version:
            names = [(name,) for name in regular_senders(connection)]
            published.publish(site.store, "regular", published.About(version), regular=names)


def prune(site: Site) -> None:
    with site.database.writing() as connection:
        connection.execute(table.delete().where(table.c.last_day < proven_time(site.store) // _DAY - KEEP_DAYS))
