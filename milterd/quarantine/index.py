"""The index of held mail: finding it, reading it, and what became of it.

The spool files are the truth, and the index can be made again from them. A row outlives its message as a tombstone,
at least until the host that held the message has removed its file.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine.spool import HELD_ID, HeldEnvelope, parse_held
from milterd.storage.database import metadata
from milterd.storage.site import Site
from milterd.text import printable

Fate = Literal["released", "confirmed", "deleted", "expired"]
FATES: tuple[Fate, ...] = get_args(Fate)
Order = Literal["score", "time"]
"""The least certain first, or the newest first."""
MAX_SEARCH_WORDS = 10
MAX_SEARCH_CHARACTERS = 400

held = sa.Table(
    "held",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("score", sa.Double, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("family", sa.Text, nullable=False),
    sa.Column("spool", sa.Text, nullable=False),  # Names the spool that has the file; empty once none has.
    sa.Column("listed", sa.Double),
    sa.Column("closed", sa.Double),
    sa.Column("closed_by", sa.Text, nullable=False),
    sa.Column("search", sa.Text, nullable=False),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    sa.Index("held_by_score", "state", "score", "id", "family"),
    sa.Index("held_by_time", "state", "id", "family"),
    sa.Index("held_by_family", "state", "family", "score", "id"),
    sa.Index("held_by_spool", "state", "spool", "size"),
)
# Copies of the spool files, for the other hosts of a shared database.
contents = sa.Table(
    "held_contents",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)
# The word pairs of the first message of each recent family, to match newcomers against.
families = sa.Table(
    "held_families",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("newest", sa.Text, nullable=False),
    sa.Column("pairs", sa.LargeBinary, nullable=False),
)

IS_HELD = held.c.state == "held"
# In the search text, control characters fence the addresses. Mail and queries cannot hold them: see `_folded`.
_SENDER_FENCE, _RECIPIENT_FENCE = ("\x01", "\x02"), ("\x03", "\x04")


class Summary(msgspec.Struct, array_like=True, frozen=True):
    """What a list shows of a message. This is a stored format: add fields only at the end, with a default."""

    sender: str
    recipients: list[str]
    author: str
    """The From header."""
    subject: str
    queue_id: str
    host: str
    released_to: list[str] = []


class Entry(NamedTuple):
    id: str
    state: str
    """Either "held" or a Fate."""
    time: float
    score: float
    size: int
    family: str
    """Near-identical messages share it."""
    listed: float | None
    """When a digest listed it."""
    closed: float | None
    closed_by: str
    summary: Summary


class Family(NamedTuple):
    first: Entry
    messages: int


class Filter(NamedTuple):
    """Every condition given must hold. An address is a whole one, or @domain."""

    search: str = ""
    sender: str = ""
    recipient: str = ""
    min_score: float | None = None
    max_score: float | None = None
    since: float = 0
    before: float = 0
    family: str = ""
    up_to: str = ""
    """An ID: leave out what was held after that message."""
    unlisted: bool = False
    state: str = "held"


def _folded(text: str) -> str:
    return printable(text).casefold()


def search_text(held_id: str, summary: Summary, author_address: str, message_id: str) -> str:
    senders = (_folded(address).join(_SENDER_FENCE) for address in {summary.sender, author_address})
    recipients = (_folded(address).join(_RECIPIENT_FENCE) for address in summary.recipients)
    others = map(_folded, (summary.subject, summary.author, summary.queue_id, message_id, held_id))
    return " ".join([*others, *senders, *recipients])


def _conditions(wanted: Filter) -> list[sa.ColumnElement[bool]]:
    words = wanted.search.split()
    if len(words) > MAX_SEARCH_WORDS or len(wanted.search + wanted.sender + wanted.recipient) > MAX_SEARCH_CHARACTERS:
        raise MilterdError(
            "the search is too long", f"use {MAX_SEARCH_WORDS} words and {MAX_SEARCH_CHARACTERS} letters"
        )
    pieces = [_folded(word.removeprefix("<").removesuffix(">") or word) for word in words]
    for address, (opening, closing) in ((wanted.sender, _SENDER_FENCE), (wanted.recipient, _RECIPIENT_FENCE)):
        if address:
            address = _folded(address.strip().strip("<>"))
            pieces.append(("" if address.startswith("@") else opening) + address + closing)
    # A search reads every row. Hiding the column keeps SQLite from doing so by an index, which is five times slower.
    state = held.c.state + "" if pieces and not wanted.family else held.c.state
    conditions = [state == wanted.state, *(held.c.search.contains(piece, autoescape=True) for piece in pieces)]
    if wanted.min_score is not None:
        conditions.append(held.c.score >= wanted.min_score)
    if wanted.max_score is not None:
        conditions.append(held.c.score <= wanted.max_score)
    if wanted.since:
        conditions.append(held.c.time >= wanted.since)
    if wanted.before:
        conditions.append(held.c.time < wanted.before)
    if wanted.family:
        conditions.append(held.c.family == checked_id(wanted.family))
    if wanted.up_to:
        conditions.append(held.c.id <= checked_id(wanted.up_to))
    if wanted.unlisted:
        conditions.append(held.c.listed.is_(None))
    return conditions


def checked_id(text: str) -> str:
    held_id = text.strip().lower()
    if not HELD_ID.fullmatch(held_id):
        raise MilterdError(f"{text[:40]!r} is not the ID of held mail", "take one from `milterd quarantine list`")
    return held_id


_ENTRIES = sa.select(*(held.c[name] for name in Entry._fields))
_decode_summary = msgspec.msgpack.Decoder(Summary).decode


def _entries(rows: Iterable[sa.Row[Any]]) -> list[Entry]:
    return [Entry._make((*row[:-1], _decode_summary(row.summary))) for row in rows]


def get_many(connection: sa.Connection, ids: Sequence[str]) -> dict[str, Entry]:
    return {entry.id: entry for entry in _entries(connection.execute(_ENTRIES.where(held.c.id.in_(ids))))}


def unknown(held_id: str) -> MilterdError:
    return MilterdError(f"no held message has the ID {held_id}", "see `milterd quarantine list`")


def get(connection: sa.Connection, held_id: str) -> Entry:
    held_id = checked_id(held_id)
    if entry := get_many(connection, [held_id]).get(held_id):
        return entry
    raise unknown(held_id)


def _sort_keys(order: Order) -> list[sa.ColumnElement[Any]]:
    return [held.c.score, held.c.id] if order == "score" else [held.c.id.desc()]


def find(
    connection: sa.Connection, wanted: Filter, order: Order = "score", limit: int | None = None, offset: int = 0
) -> list[Entry]:
    keys = _sort_keys(order)
    # Sorting the IDs alone is several times quicker than sorting whole rows.
    page = sa.select(held.c.id).where(*_conditions(wanted)).order_by(*keys).limit(limit).offset(offset)
    return _entries(connection.execute(_ENTRIES.where(held.c.id.in_(page)).order_by(*keys)))


def find_families(connection: sa.Connection, wanted: Filter, order: Order, limit: int, offset: int) -> list[Family]:
    """As `find`, with near-identical messages counted as one. It reads only as far as the page asked for."""
    conditions, firsts = _conditions(wanted), dict[str, str]()
    query = sa.select(held.c.family, held.c.id).where(*conditions).order_by(*_sort_keys(order))
    with connection.execute(query, execution_options={"yield_per": 1000}) as rows:
        for family, held_id in rows:
            firsts.setdefault(family, held_id)
            if len(firsts) == offset + limit:
                break
    page = dict(list(firsts.items())[offset:])
    by_index = (held.c.state == wanted.state) & held.c.family.in_(page)
    members = sa.select(held.c.family, sa.func.count()).where(by_index, *conditions)
    sizes = {row[0]: row[1] for row in connection.execute(members.group_by(held.c.family))}
    entries = get_many(connection, list(page.values()))
    return [Family(entries[held_id], sizes[family]) for family, held_id in page.items()]


def count(connection: sa.Connection, wanted: Filter) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(*_conditions(wanted))) or 0


def usage(connection: sa.Connection) -> tuple[int, int]:
    """The number of messages that the site holds, and their bytes."""
    messages, size = connection.execute(sa.select(sa.func.count(), sa.func.sum(held.c.size)).where(IS_HELD)).one()
    return messages, int(size or 0)


def read(site: Site, entry: Entry) -> tuple[HeldEnvelope, bytes]:
    """Return a held message's envelope and its bytes."""
    if entry.state != "held":
        raise MilterdError(f"{entry.id} is no longer held: it was {describe_fate(entry)}")
    with site.database.reading() as connection:
        content = connection.scalar(sa.select(contents.c.content).where(contents.c.id == entry.id))
    path = site.store.held_indexed / entry.id
    try:
        content = content or path.read_bytes()
        if len(content) != entry.size:
            raise MilterdError(f"it has {len(content):,} bytes, not {entry.size:,}")
        return parse_held(entry.id, content)
    except (OSError, MilterdError) as error:
        cause = getattr(error, "strerror", error)
        raise MilterdError(f"the spool file {path} is damaged ({cause})", "restore it, or delete the message") from None


def describe_fate(entry: Entry) -> str:
    return f"{entry.state} by {entry.closed_by}" if entry.closed_by else entry.state


def set_summary(connection: sa.Connection, held_id: str, summary: Summary) -> None:
    connection.execute(held.update().where(held.c.id == held_id).values(summary=msgspec.msgpack.encode(summary)))


def mark_listed(connection: sa.Connection, ids: Sequence[str], now: float) -> None:
    connection.execute(held.update().where(held.c.id.in_(ids)).values(listed=now))


def mark_closed(connection: sa.Connection, ids: Sequence[str], fate: Fate, by: str, now: float) -> None:
    connection.execute(held.update().where(held.c.id.in_(ids)).values(state=fate, closed=now, closed_by=by))
    connection.execute(contents.delete().where(contents.c.id.in_(ids)))


def overdue(connection: sa.Connection, held_before: float, listed_before: float, limit: int) -> list[str]:
    query = sa.select(held.c.id).where(IS_HELD, held.c.time < held_before, held.c.listed < listed_before)
    return list(connection.scalars(query.limit(limit)))


def prune_tombstones(connection: sa.Connection, closed_before: float) -> None:
    """One whose host has not yet removed its file stays, or that host would hold the message again."""
    connection.execute(held.delete().where(held.c.state.in_(FATES), held.c.spool == "", held.c.closed < closed_before))


def fates(connection: sa.Connection, since: float) -> dict[str, int]:
    """Count what became of held mail since a time."""
    query = sa.select(held.c.state, sa.func.count()).where(held.c.state.in_(FATES), held.c.closed >= since)
    return dict.fromkeys(FATES, 0) | {row[0]: row[1] for row in connection.execute(query.group_by(held.c.state))}
