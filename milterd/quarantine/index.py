"""The tables that list held mail, and the values that they give.

A message has a row in `held`, and each of its recipients has a copy, which is a row in `held_copies`. The spool files
are the truth, and the index can be made again from them. Rows outlive their message as its history, at least until the
host that held the message has removed its file.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine.spool import HELD_ID
from milterd.quarantine.summaries import Summary
from milterd.storage.database import batches, metadata

Fate = Literal["released", "confirmed", "deleted", "expired"]
FATES: tuple[Fate, ...] = get_args(Fate)
Choice = Literal["release", "confirm", "delete"]
FATE_OF: dict[Choice, Fate] = {"release": "released", "confirm": "confirmed", "delete": "deleted"}
_RECIPIENTS_NAMED = 3
BLOCKED_RANK = 1000
"""It is added to the points of a blocked sender's mail, which a list then shows last."""
ERASED = msgspec.msgpack.encode(Summary("", "", "", "", "", ""))

held = sa.Table(
    "held",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),  # It is "held" while any copy is, and then "closed".
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("score", sa.Double, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("family", sa.Text, nullable=False),
    sa.Column("spool", sa.Text, nullable=False),  # It names the spool that has the file, and is empty once none has.
    sa.Column("listed", sa.Double),  # This is when the admin's digest listed the message.
    sa.Column("closed", sa.Double),
    sa.Column("search", sa.Text, nullable=False),  # It has no recipients, since a reviewer may not see them all.
    sa.Column("summary", sa.LargeBinary, nullable=False),
    sa.Column("noticed", sa.Double),  # This is as `listed`, but counts only a digest that someone is expected to read.
    sa.Column("kept_until", sa.Double, nullable=False),  # The file outlives its last copy while that can be undone.
    sa.Column("rank", sa.Double, nullable=False),  # This is the message's place in a list that is sorted by score.
    sa.Index("held_by_score", "state", "rank", "id", "family"),
    sa.Index("held_by_time", "state", "id", "family"),
    sa.Index("held_by_family", "state", "family", "rank", "id"),
    sa.Index("held_by_spool", "state", "spool", "size"),
)
copies = sa.Table(
    "held_copies",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),  # This is the recipient's place in the envelope.
    sa.Column("recipient", sa.Text, nullable=False),
    sa.Column("search", sa.Text, nullable=False),
    sa.Column("mailbox", sa.Text, nullable=False),  # It has no +extension, so it serves filters but gives no access.
    sa.Column("domain", sa.Text, nullable=False),
    sa.Column("is_own", sa.Boolean, nullable=False),  # The way that it came shows the domain to be the site's own.
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("closed", sa.Double),
    sa.Column("closed_by", sa.Text, nullable=False),
    sa.Column("noticed", sa.Double),
    sa.Column("address", sa.Text, nullable=False),  # This is the canonical form of the recipient.
    sa.Column("is_blocked", sa.Boolean, nullable=False),
    sa.Column("doubted", sa.Double),
    sa.Index("copies_by_address", "address", "state", "id"),
    sa.Index("copies_by_mailbox", "mailbox", "state", "id"),
    sa.Index("copies_by_domain", "domain", "state", "id"),
    sa.Index("copies_by_state", "state", "closed", "id"),
    sqlite_with_rowid=False,
)
# The spool files are uploaded here for the other hosts of a shared database.
contents = sa.Table(
    "held_contents",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)
# Newcomers are matched against the word pairs of the first message of each recent family.
families = sa.Table(
    "held_families",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("newest", sa.Text, nullable=False),
    sa.Column("pairs", sa.LargeBinary, nullable=False),
)

IS_HELD = held.c.state == "held"
IS_CLOSED = held.c.state == "closed"


class Copy(NamedTuple):
    """One recipient's share of a held message."""

    recipient: str
    state: str
    """It is "held", a Fate, or "delivered" if the mail server gave the message to this recipient at once."""
    closed: float | None
    closed_by: str
    noticed: float | None
    """When the recipient's own digest listed it. Nobody is told of a blocked sender's mail, so that has it at once."""
    id: str
    position: int
    address: str
    is_blocked: bool
    doubted: float | None
    """When the mail server got it, but never said whether it took it."""


CopyOrRow = Copy | sa.Row[*tuple[Any, ...]]
"""A row names a copy by its `id` and `position`."""


class HeldMessage(NamedTuple):
    """A message as one reviewer sees it. `state`, `closed`, `closed_by` and `expires` describe the chosen copies."""

    id: str
    state: str
    """Either "held" or a Fate."""
    time: float
    score: float
    size: int
    family: str
    """Near-identical messages share it."""
    listed: float | None
    """When the admin's digest listed it."""
    closed: float | None
    closed_by: str
    expires: float | None
    """It is None until a digest has given notice."""
    summary: Summary
    copies: list[Copy]
    """Those in the reviewer's scope."""
    chosen_copies: list[Copy]
    """Those that the filter picked out, and that a reviewer's choice would affect."""
    undo: float | None
    """The moment of the reviewer's latest action on it, if that can still be undone."""

    @property
    def chosen(self) -> list[str]:
        return [copy.recipient for copy in self.chosen_copies]

    @property
    def doubted(self) -> float:
        return max((copy.doubted or 0 for copy in self.chosen_copies if copy.state == "held"), default=0)

    @property
    def is_blocked(self) -> bool:
        return all(copy.is_blocked for copy in self.chosen_copies)


def checked_id(text: str) -> str:
    held_id = text.strip().lower()
    if not HELD_ID.fullmatch(held_id):
        raise MilterdError(f"{text[:40]!r} is not the ID of held mail", "take one from `milterd quarantine list`")
    return held_id


def describe_fate(closed: HeldMessage | Copy) -> str:
    return f"{closed.state} by {closed.closed_by}" if closed.closed_by else closed.state


def some_of(recipients: Sequence[str]) -> str:
    more = len(recipients) - _RECIPIENTS_NAMED
    return ", ".join(recipients[:_RECIPIENTS_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def describe_copies(copies: Iterable[Copy]) -> str:
    """Say what became of each copy, and who decided it."""
    alike = defaultdict[str, list[str]](list)
    for copy in copies:
        alike["still held" if copy.state == "held" else f"already {describe_fate(copy)}"].append(copy.recipient)
    return "; ".join(f"{fate} for {some_of(recipients)}" for fate, recipients in alike.items())


def usage(connection: sa.Connection) -> tuple[int, int]:
    """Return the number of messages that the site holds, and their bytes."""
    messages, size = connection.execute(sa.select(sa.func.count(), sa.func.sum(held.c.size)).where(IS_HELD)).one()
    return messages, int(size or 0)


def update_copies(connection: sa.Connection, some: Iterable[CopyOrRow], **values: object) -> None:
    """Change those of the copies that are still held."""
    if rows := [{"message": copy.id, "place": copy.position} for copy in some]:
        named = (copies.c.id == sa.bindparam("message")) & (copies.c.position == sa.bindparam("place"))
        connection.execute(copies.update().where(named, copies.c.state == "held").values(values), rows)


def close_copies(connection: sa.Connection, some: Sequence[CopyOrRow], fate: Fate, by: str, now: float) -> None:
    """Give copies their fate, and close each message that has no held copy left. Up to BATCH messages may be named."""
    update_copies(connection, some, state=fate, closed=now, closed_by=by)
    has_held_copy = sa.exists().where(copies.c.id == held.c.id, copies.c.state == "held")
    finished = held.update().where(held.c.id.in_({copy.id for copy in some}), ~has_held_copy)
    connection.execute(finished.values(state="closed", closed=now))


def forget(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Sequence[str]:
    """Remove every trace of the messages that meet the conditions, and return their IDs."""
    ids = connection.scalars(held.delete().where(*conditions).returning(held.c.id)).all()
    for batch in batches(ids):
        for table in (copies, contents):
            connection.execute(table.delete().where(table.c.id.in_(batch)))
    return ids
