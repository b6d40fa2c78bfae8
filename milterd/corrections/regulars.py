"""Find the regular senders: those whose mail has passed on several days or is among the ham, and is seldom spam."""

import time
from collections import Counter

import sqlalchemy as sa

from milterd.decisions import history
from milterd.decisions.history import decisions
from milterd.decisions.records import RANDOM_BITS, Outcome
from milterd.mail.addresses import MAX_ADDRESS_CHARACTERS, mailbox_of
from milterd.samples import samples, selection, tables
from milterd.samples.reports import MAIL_SERVER, Rank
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
    sa.Index("sender_days_by_days", "days"),
    sqlite_with_rowid=False,
)
_IS_OFTEN = table.c.days >= MIN_DAYS
_SAMPLES = tables.samples.c
_IS_A_USERS = (_SAMPLES.rank == Rank.USER) | (_SAMPLES.reporter == MAIL_SERVER.name)
_COUNT_DAY = (
    "INSERT INTO sender_days VALUES (?, 1, ?) ON CONFLICT (sender) DO UPDATE"
    " SET days = sender_days.days + 1, last_day = excluded.last_day WHERE excluded.last_day > sender_days.last_day"
)
_COUNTED = Value("sender_days_counted", 0)
"""The last decision that has been counted."""


def _passed_unaided(outcome: Outcome) -> bool:
    """Mail that a rule has let in shows only one person's choice."""
    points = (outcome.score or 0) - sum(adjustment.change for adjustment in outcome.adjustments)
    return outcome.action == "pass" and points < outcome.tag_at


def _count_days(site: Site) -> None:
    settled = int((time.time() - _SETTLING_SECONDS) * 1000) << RANDOM_BITS
    with site.database.reading() as connection:
        counted = _COUNTED.get(connection)  # After a clock has run ahead, counting all again does no harm.
        is_new = decisions.c.id.between(counted + 1 if counted <= settled else 0, settled)
        query = sa.select(decisions.c.id, decisions.c.record).where(is_new).order_by(decisions.c.id)
        if not (rows := connection.execute(query.limit(_AT_ONCE)).all()):
            return
    records = (history.decode(stored) for _, stored in rows)
    seen = {(int(record.time) // _DAY, record.author) for record in records if _passed_unaided(record.overall)}
    days = [(storable(mailbox_of(author))[:MAX_ADDRESS_CHARACTERS], day) for day, author in sorted(seen)]
    with site.database.writing() as connection:
        if days:
            connection.exec_driver_sql(_COUNT_DAY.replace("?", "%s") if site.database.shared else _COUNT_DAY, days)
        _COUNTED.set(connection, rows[-1].id)


def regular_senders(connection: sa.Connection) -> set[str]:
    """List them, with "person via service" for each person whose mail through one of them is known as spam."""
    days = Counter({row.sender: row.days for row in connection.execute(table.select().where(_IS_OFTEN))})
    waiting, ham, spam = selection.personal(samples.related(connection, _IS_A_USERS)), Counter[str](), Counter[str]()
    # The admin's word on one message is enough for a sender, and outweighs any history against it.
    by_admin = (_SAMPLES.rank == Rank.ADMIN) & ~_SAMPLES.bulk
    query = sa.select(_SAMPLES.identity, _SAMPLES.sender, _SAMPLES.via, _SAMPLES.spam, by_admin)
    for identity, sender, via, is_spam, is_admins_word in connection.execute(query):
        if identity in waiting:
            continue
        if is_spam:
            spam[via + VIA + sender if via else sender] += KEEP_DAYS if is_admins_word else 1
        else:
            ham[sender] += MIN_DAYS if is_admins_word else 1
    regular = {
        sender
        for sender, kept in (days | ham).items()
        if sender and kept >= MIN_DAYS and min(kept, KEEP_DAYS) > 2 * spam[sender]
    }
    return regular | {name for name in spam if name.partition(VIA)[2] in regular}


def keep_up(site: Site) -> None:
    _count_days(site)
    publish(site)


def publish(site: Site) -> None:
    """Bring this host's copy up to date."""
    with site.database.reading() as connection:
        often = connection.scalar(sa.select(sa.func.count()).where(_IS_OFTEN))
        version = f"{samples.REVISION.get(connection)} {often} {time.time() // _DAY}"
        if not (current := published.about(site.store, "regular")) or current.version != version:
            names = [(name,) for name in regular_senders(connection)]
            published.publish(site.store, "regular", published.About(version), regular=names)


def prune(site: Site) -> None:
    with site.database.writing() as connection:
        connection.execute(table.delete().where(table.c.last_day < proven_time(site.store) // _DAY - KEEP_DAYS))
