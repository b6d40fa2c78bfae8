"""How many messages had each action and each score, by quarter of an hour, for the site and for each recipient."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from milterd.decisions.records import Record
from milterd.mail.addresses import WHOLE_SITE, Scope, mailbox_of
from milterd.storage.database import metadata, storable

QUARTER_SECONDS = 900  # Every time zone is a whole number of these from UTC.

table = sa.Table(
    "action_counts",
    metadata,
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("recipient", sa.Text, primary_key=True),  # It is user@domain, @domain, or empty for the whole site.
    sa.Column("action", sa.Text, primary_key=True),
    sa.Column("points", sa.Integer, primary_key=True),
    sa.Column("other_filter", sa.Text, primary_key=True),
    sa.Column("messages", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

_ADD = (
    "INSERT INTO action_counts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (start, recipient, action, points, other_filter)"
    " DO UPDATE SET messages = action_counts.messages + excluded.messages"
)
_OTHER_FILTER = {None: "", True: "spam", False: "ham"}


class Count(NamedTuple):
    start: int
    """The seconds from 1970 to the start of the quarter of an hour."""
    action: str
    points: int
    """Whole points, or -1 for mail without a score."""
    other_filter: str
    """For mail that was scored in shadow mode, "spam" if another filter said so, and else "ham". Otherwise empty."""
    messages: int

    @property
    def is_shadow(self) -> bool:
        return bool(self.other_filter)


@lru_cache(4096)
def _names(recipient: str) -> tuple[str, ...]:
    mailbox = storable(mailbox_of(recipient))[-320:]
    return (mailbox, mailbox[mailbox.rindex("@") :]) if "@" in mailbox else ()


def add_counts(connection: sa.Connection, records: Iterable[Record]) -> None:
    """A message counts once for the site, and once for each outcome that it had at an address or in a domain."""
    added: Counter[tuple[int, str, str, int, str]] = Counter()
    for record in records:
        start, other = int(record.time) // QUARTER_SECONDS * QUARTER_SECONDS, _OTHER_FILTER[record.other_filter]
        outcomes = {("", record.action, record.score)}
        if record.outcomes:
            for recipient, outcome in record.outcome_by_recipient().items():
                outcomes.update((name, outcome.action, outcome.score) for name in _names(recipient))
        elif record.action != "skip":  # The recipients of the site's own mail are mostly strangers.
            for recipient in record.recipients:
                outcomes.update([(name, record.action, record.score) for name in _names(recipient)])
        for name, action, score in outcomes:
            added[start, name, action, -1 if score is None else int(score), other] += 1
    if added:
        statement = _ADD if connection.dialect.name == "sqlite" else _ADD.replace("?", "%s")
        connection.exec_driver_sql(statement, [(*key, messages) for key, messages in added.items()])


def counts(connection: sa.Connection, since: float = 0, scope: Scope = WHOLE_SITE) -> list[Count]:
    """List the counts, oldest first, for the addresses and @domains in the scope, or else for the whole site."""
    names = {""} if scope.is_whole_site else set(map(mailbox_of, scope.names))
    names = {name for name in names if name.startswith("@") or name[name.rfind("@") :] not in names - {""}}
    first, last = (connection.scalar(sa.select(end(table.c.start))) or 0 for end in (sa.func.min, sa.func.max))
    first = max(first, int(since) // QUARTER_SECONDS * QUARTER_SECONDS)
    groups = (table.c.start, table.c.action, table.c.points, table.c.other_filter)
    query = sa.select(*groups, sa.cast(sa.func.sum(table.c.messages), sa.BigInteger)).group_by(*groups)
    # Naming each quarter lets the database go straight to the rows of these recipients, past those of all others.
    quarters, found = range(first, last + 1, QUARTER_SECONDS), []
    for at in range(0, len(quarters), 1000):
        wanted = query.where(table.c.start.in_(quarters[at : at + 1000]), table.c.recipient.in_(names))
        found += [Count(*row) for row in connection.execute(wanted.order_by(*groups))]
    return found


def delete_counts(connection: sa.Connection, before: float) -> None:
    connection.execute(table.delete().where(table.c.start <= before - QUARTER_SECONDS))
