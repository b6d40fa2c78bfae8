"""How many messages had each outcome, by quarter of an hour, for the site and for each domain and recipient.

A message counts once in any scope, under the strictest outcome that it had there.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from milterd.decisions import PROBE_QUEUE_ID
from milterd.decisions.records import Outcome, Record
from milterd.mail.addresses import MAX_ADDRESS_CHARACTERS, WHOLE_SITE, Scope, canonical, domain_of
from milterd.storage.database import batches, metadata, storable

QUARTER_SECONDS = 900  # Every time zone is a whole number of these from UTC.
SPAM = ("shadow", "tag", "hold", "reject")
"""The actions on spam, from the mildest. In shadow mode spam is recorded as tagged, though nothing is done to it."""
OWN_MAIL = ("skip", "defer")
PREVIOUS_FILTER = "previous-filter"

table = sa.Table(
    "outcome_counts",
    metadata,
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("recipient", sa.Text, primary_key=True),  # It is user@domain, @domain, or empty for the whole site.
    # A message that also went to someone else has rows of its own, under its decision's number. For others this is 0.
    sa.Column("shared", sa.BigInteger, primary_key=True),
    sa.Column("action", sa.Text, primary_key=True),
    sa.Column("cause", sa.Text, primary_key=True),
    sa.Column("other_filter", sa.Text, primary_key=True),
    sa.Column("points", sa.Integer, primary_key=True),
    sa.Column("messages", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

_ADD = (
    "INSERT INTO outcome_counts VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (start, recipient, shared, action, cause, other_filter, points)"
    " DO UPDATE SET messages = outcome_counts.messages + excluded.messages"
)
_STRICTNESS = {action: rank for rank, action in enumerate(("pass", *SPAM), 1)}
_OTHER_FILTER = {None: "", True: "spam", False: "ham"}


class Kind(NamedTuple):
    """What the counts tell apart."""

    action: str
    cause: str
    """What made it spam: "content", or the code of an adjustment. It is empty for other mail."""
    other_filter: str
    """The verdict of a filter that runs before milterd or beside it: "spam", "ham", or empty if there is none."""
    points: int
    """Whole points, or -1 for mail that was not judged."""

    @property
    def is_spam_alone(self) -> bool:
        """Tell whether milterd took it for spam without the other filter's help."""
        return self.action in SPAM and self.cause != PREVIOUS_FILTER


def quarter_of(moment: float) -> int:
    return int(moment) // QUARTER_SECONDS * QUARTER_SECONDS


def _cause(outcome: Outcome) -> str:
    raised = {adjustment.code: adjustment.change for adjustment in outcome.adjustments if adjustment.change > 0}
    if PREVIOUS_FILTER in raised:
        return PREVIOUS_FILTER
    if not raised or round((outcome.score or 0) - sum(raised.values()), 1) >= outcome.tag_at:
        return "content"
    return max(raised, key=raised.__getitem__)


def kind_of(record: Record, outcome: Outcome) -> Kind:
    if outcome.action not in _STRICTNESS or outcome.score is None:
        return Kind(outcome.action, "", "", -1)
    is_shadow = record.other_filter is not None
    other = _OTHER_FILTER[record.other_filter if is_shadow else record.previous_filter]
    if outcome.action == "pass":
        return Kind("pass", "", other, int(outcome.score))
    return Kind("shadow" if is_shadow else outcome.action, _cause(outcome), other, int(outcome.score))


def strictest(kinds: Iterable[Kind]) -> Kind:
    return max(kinds, key=lambda kind: (_STRICTNESS.get(kind.action, 0), kind.is_spam_alone, kind))


@lru_cache(4096)
def _names(recipient: str) -> tuple[str, ...]:
    address = storable(canonical(recipient))[-MAX_ADDRESS_CHARACTERS:]
    return ("", address, address[address.rindex("@") :]) if "@" in address else ("",)


def _rows(record: Record) -> Iterator[tuple[str, int, Kind]]:
    if record.action in OWN_MAIL or not record.recipients:  # The site's own mail goes mostly to strangers.
        yield "", 0, kind_of(record, record.overall)
        return
    kinds: dict[str, list[Kind]] = {}
    for recipient, outcome in record.final_outcomes().items():
        kind = kind_of(record, outcome)
        for name in _names(recipient):
            kinds.setdefault(name, []).append(kind)
    for name, own in kinds.items():
        shared = 0 if len(own) == len(kinds[""]) else int(record.reference, 16)
        yield name, shared, own[0] if len(own) == 1 else strictest(own)


def add_counts(connection: sa.Connection, records: Iterable[Record], times: int = 1) -> None:
    """With `times` at -1, take back what these records added."""
    counted = ((quarter_of(one.time), one) for one in records if one.queue_id != PROBE_QUEUE_ID and not one.is_bare)
    added = Counter((start, row) for start, record in counted for row in _rows(record))
    if added:
        statement = _ADD if connection.dialect.name == "sqlite" else _ADD.replace("?", "%s")
        rows = [(start, name, shared, *kind, times * count) for (start, (name, shared, kind)), count in added.items()]
        connection.exec_driver_sql(statement, rows)


def _quarters(connection: sa.Connection, since: float, until: float) -> range:
    first, last = (connection.scalar(sa.select(end(table.c.start))) or 0 for end in (sa.func.min, sa.func.max))
    return range(quarter_of(max(first, since)), quarter_of(min(until, last + QUARTER_SECONDS)), QUARTER_SECONDS)


def counts(
    connection: sa.Connection, since: float = 0, until: float = float("inf"), scope: Scope = WHOLE_SITE
) -> Counter[Kind]:
    """Count the messages of a period, whose ends are rounded down to a quarter of an hour."""
    quarters = _quarters(connection, since, until)
    # A domain's rows hold all that those of its addresses do.
    names = [name for name in scope.names if name.startswith("@") or f"@{domain_of(name)}" not in scope.names]
    names = [""] if scope.is_whole_site else names
    groups = [table.c[name] for name in Kind._fields]
    total = sa.cast(sa.func.sum(table.c.messages), sa.BigInteger)
    if len(names) > 1:
        query = sa.select(table.c.shared, total, *groups).group_by(table.c.shared, *groups)
    else:  # One name has each message once.
        query = sa.select(sa.literal(0), total, *groups).group_by(*groups)
    found, seen = Counter[Kind](), dict[int, Kind]()
    # Naming each quarter lets the database go straight to the rows of these recipients, past those of all others.
    for some in batches(quarters, 1000):
        wanted = query.where(table.c.start.in_(some), table.c.recipient.in_(names), table.c.messages > 0)
        for number, messages, *fields in connection.execute(wanted):
            kind = Kind(*fields)
            if number:
                seen[number] = strictest((kind, seen.get(number, kind)))
            else:
                found[kind] += messages
    return found + Counter(seen.values())
