"""What a reviewer can ask about held mail. Each query keeps to their scope. Call `indexing.refresh` first."""

import re
from collections.abc import Sequence
from itertools import groupby, islice
from operator import attrgetter, gt, lt
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine import index
from milterd.quarantine.expiry import expiry_time
from milterd.quarantine.index import FATES, Copy, Fate, HeldMessage, checked_id, contents, copies, held
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter, Order, Search, in_scope, is_undoable
from milterd.quarantine.spool import HeldEnvelope, parse_held
from milterd.quarantine.summaries import Summary
from milterd.storage.database import batches
from milterd.storage.site import Site

EVERYTHING_HELD = Filter()
_CURSOR = re.compile(r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)_([0-9a-f]{16})")
_AS_STORED = ("time", "score", "size", "family", "listed")
_WORTH_READING = 10_000  # Past so many matches, it is quicker to have the database search again and count them.


class UnknownMessage(MilterdError):
    """No message has the ID, or none that the reviewer may see. The two are never told apart."""


class Row(NamedTuple):
    entry: HeldMessage
    messages: int
    """How many matching messages the row stands for: the entry, and its near copies."""


class Page(NamedTuple):
    rows: list[Row]
    total: int
    """How many messages match, on all pages."""
    skipped: int
    """How many rows come before this page."""
    next: str | None
    previous: str | None
    """Like `next`, this is a value for `after`, or None if there is no such page."""


class Totals(NamedTuple):
    held: int
    held_bytes: int
    fates: dict[Fate, int]
    """A message counts under each fate that one of its copies met."""


def unknown(held_id: str, wanted: Filter) -> UnknownMessage:
    for_whom = f" for {wanted.recipient}" if wanted.recipient else ""
    return UnknownMessage(f"no held message{for_whom} has the ID {held_id}", "see `milterd quarantine list`")


def _chosen_rows(rows: Sequence[sa.Row[Any]]) -> list[sa.Row[Any]]:
    """Pick the copies that a search means. Where it means some that are no longer held, it never falls to others."""
    addressed = [row for row in rows if row.is_addressed]
    meant = [row for row in addressed if row.is_named] or addressed
    return [row for row in meant if row.is_wanted] or [row for row in meant if row.state != "delivered"]


def _entry(site: Site, reviewer: Reviewer, rows: Sequence[sa.Row[Any]]) -> HeldMessage | None:
    """Each row has one copy, and the message's own values."""
    message, positions = rows[0], {row.position for row in _chosen_rows(rows)}
    if not positions:
        return None
    visible = [Copy(*row[: len(Copy._fields)])._replace(closed_by=reviewer.name_for(row.closed_by)) for row in rows]
    chosen = [copy for copy in visible if copy.position in positions]
    waiting = [copy for copy in chosen if copy.state == "held"]
    telling = waiting[0] if waiting else max(chosen, key=lambda copy: copy.closed or 0)
    undoable = [(row.position in positions, row.closed) for row in rows if row.is_undoable]
    return HeldMessage(
        **{name: getattr(message, name) for name in _AS_STORED},
        **{name: getattr(telling, name) for name in ("id", "state", "closed", "closed_by")},
        expires=expiry_time(site.config.quarantine, message.time, message.admin_noticed, waiting),
        summary=msgspec.msgpack.decode(message.summary, type=Summary),
        copies=visible,
        chosen_copies=chosen,
        undo=max(undoable)[1] if undoable else None,
    )


def load(site: Site, connection: sa.Connection, search: Search, ids: Sequence[str]) -> list[HeldMessage]:
    """Return the entries in the order given, less those that have no copy for the reviewer to choose."""
    columns = (
        *copies.c[Copy._fields],
        *held.c[(*_AS_STORED, "summary")],
        held.c.noticed.label("admin_noticed"),
        is_undoable(search.reviewer).label("is_undoable"),
        *(getattr(search, name).label(name) for name in ("is_addressed", "is_wanted", "is_named")),
    )
    query: sa.Select[Any] = sa.select(*columns).where(held.c.id == copies.c.id, in_scope(search.reviewer))
    entries = {}
    for batch in batches(ids):
        rows = connection.execute(query.where(copies.c.id.in_(batch)).order_by(copies.c.id, copies.c.position))
        for held_id, its_rows in groupby(rows, attrgetter("id")):
            entries[held_id] = _entry(site, search.reviewer, list(its_rows))
    return [entry for held_id in ids if (entry := entries.get(held_id))]


def _in_order(search: Search, order: Order) -> sa.Select[str, str, float]:
    """Select the ID and the family of each match, and the value that it is sorted by."""
    query = sa.select(held.c.id, held.c.family).where(*search.messages)
    if order == "score":
        return query.add_columns(search.rank).order_by(search.rank, held.c.id)
    if order == "time":
        return query.add_columns(sa.literal(0.0)).order_by(held.c.id.desc())
    latest = sa.select(sa.func.max(copies.c.closed)).where(copies.c.id == held.c.id, search.is_wanted)
    closed = sa.func.coalesce(latest.scalar_subquery(), 0.0).label("latest")
    return query.add_columns(closed).order_by(closed.desc(), held.c.id.desc())


def _count(connection: sa.Connection, search: Search) -> int:
    if search.wanted == EVERYTHING_HELD and not search.reviewer.sees_all:  # The copies' own index is enough for this.
        return connection.scalar(sa.select(sa.func.count(copies.c.id.distinct())).where(search.is_wanted)) or 0
    return connection.scalar(sa.select(sa.func.count()).select_from(held).where(*search.messages)) or 0


def _family_sizes(connection: sa.Connection, search: Search, families: Sequence[str]) -> dict[str, int]:
    # The index of families begins with the state, so it is used only if the states are named.
    is_in_one = held.c.state.in_(("held", "closed")) & held.c.family.in_(families)
    query = sa.select(held.c.family, sa.func.count()).where(is_in_one, *search.messages)
    return {row[0]: row[1] for row in connection.execute(query.group_by(held.c.family))}


def _cursor(key: tuple[float, str]) -> str:
    return f"{float(key[0])!r}_{key[1]}".replace("+", "")


def _key_of(cursor: str) -> tuple[float, str] | None:
    if not cursor:
        return None
    if found := _CURSOR.fullmatch(cursor):
        return float(found[1]), found[2]
    raise MilterdError("that is no place in the list", "start again from the first page")


def page(
    site: Site,
    reviewer: Reviewer,
    wanted: Filter,
    order: Order = "score",
    size: int = 50,
    after: str = "",
    grouped: bool = True,
    through: str = "",
) -> Page:
    """Return the rows that follow the cursor `after`, and none beyond the cursor `through`.

    A cursor is a place in the order and not a row's number, so dealing with mail never makes a page skip other mail.
    With `grouped`, near copies are one row, which stands where the first of them does.
    """
    search, start, end = Search(reviewer, wanted), _key_of(after), _key_of(through)
    follows = gt if order == "score" else lt
    sizes: dict[str, int] = {}
    earlier: list[tuple[float, str]] = []
    keys: list[tuple[float, str]] = []
    has_more = False
    with site.database.reading() as connection:
        with connection.execute(_in_order(search, order), execution_options={"yield_per": 1000}) as matches:
            for held_id, family, value in matches:
                sizes[family] = sizes.get(family, 0) + 1
                if grouped and sizes[family] > 1:
                    continue
                key = (value, held_id)
                if start and not follows(key, start):
                    earlier.append(key)
                elif has_more := len(keys) == size or bool(end and follows(key, end)):
                    break
                else:
                    keys.append(key)
            for _, family, _ in islice(matches, _WORTH_READING if search.reads_all else 0):
                sizes[family] = sizes.get(family, 0) + 1
            has_read_all = matches.fetchone() is None
        entries = load(site, connection, search, [held_id for _, held_id in keys])
        total = sum(sizes.values())
        if not has_read_all:
            total = _count(connection, search)
            sizes = _family_sizes(connection, search, [entry.family for entry in entries if grouped])
    rows = [Row(entry, sizes[entry.family] if grouped else 1) for entry in entries]
    following = (_cursor(keys[-1]) if keys else after) if has_more else None
    previous = (_cursor(earlier[-size - 1]) if len(earlier) > size else "") if earlier else None
    return Page(rows, total, len(earlier), following, previous)


def find(
    site: Site, reviewer: Reviewer, wanted: Filter, order: Order = "score", limit: int | None = None
) -> list[HeldMessage]:
    search = Search(reviewer, wanted)
    with site.database.reading() as connection:
        return load(site, connection, search, connection.scalars(_in_order(search, order).limit(limit)).all())


def count(site: Site, reviewer: Reviewer, wanted: Filter) -> int:
    with site.database.reading() as connection:
        return _count(connection, Search(reviewer, wanted))


def by_ids(site: Site, reviewer: Reviewer, ids: Sequence[str], wanted: Filter = EVERYTHING_HELD) -> list[HeldMessage]:
    """The filter only chooses among each message's copies."""
    with site.database.reading() as connection:
        return load(site, connection, Search(reviewer, wanted), list(map(checked_id, ids)))


def get(site: Site, reviewer: Reviewer, held_id: str, wanted: Filter = EVERYTHING_HELD) -> HeldMessage:
    for entry in by_ids(site, reviewer, [held_id], wanted):
        return entry
    raise unknown(checked_id(held_id), wanted)


def matching_ids(site: Site, reviewer: Reviewer, wanted: Filter, limit: int | None = None) -> Sequence[str]:
    """Mail that someone has dealt with since the list was shown still matches, so that the reviewer is told so."""
    with site.database.reading() as connection:
        return connection.scalars(_in_order(Search(reviewer, wanted, as_shown=True), "score").limit(limit)).all()


def totals(site: Site, reviewer: Reviewer, since: float) -> Totals:
    """Count what is held now, and what became of held mail since a time."""
    waiting = sa.select(sa.func.count(), sa.func.sum(held.c.size)).where(*Search(reviewer, EVERYTHING_HELD).messages)
    closed = sa.select(copies.c.state, sa.func.count(copies.c.id.distinct())).group_by(copies.c.state)
    closed = closed.where(in_scope(reviewer), copies.c.state.in_(FATES), copies.c.closed >= since)
    with site.database.reading() as connection:
        messages, size = connection.execute(waiting).one()
        fates = dict.fromkeys(FATES, 0) | {row[0]: row[1] for row in connection.execute(closed)}
    return Totals(messages, int(size or 0), fates)


def read(site: Site, entry: HeldMessage) -> tuple[HeldEnvelope, bytes]:
    """Return a held message's envelope and bytes. The envelope names every recipient, also those outside the scope."""
    if entry.state != "held":
        raise MilterdError(f"{entry.id} is no longer held: it was {index.describe_fate(entry)}")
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
