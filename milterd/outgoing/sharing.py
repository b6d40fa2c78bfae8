"""The site's tallies in the database, through which hosts learn of each other's. Commands read and change them here."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import sqlalchemy as sa

from milterd.outgoing import tally as files
from milterd.outgoing.tally import DAY, HOUR, Switch, Tally, decode, encode
from milterd.storage.clock import proven_time
from milterd.storage.database import DatabaseError, metadata
from milterd.storage.files import age_of
from milterd.storage.site import Site

KEEP_SECONDS = 7 * DAY
_LATE_SECONDS = 60  # A daemon that is running has shared any older change.

table = sa.Table(
    "outgoing",
    metadata,
    sa.Column("login", sa.Text, primary_key=True),
    sa.Column("tally", sa.LargeBinary, nullable=False),
    sa.Column("stamp", sa.Double, nullable=False),  # The time of the last change, and higher with each transaction.
    sa.Column("stopped", sa.Boolean, nullable=False),
    sa.Column("told", sa.Boolean, nullable=False),  # The admin has had the mail about this stop.
    sa.Index("outgoing_by_stamp", "stamp"),
)


def _send_up(site: Site, since: float) -> None:
    """Merge this host's changed files into the table."""
    if not (changed := list(files.changed_since(site.store, since))):
        return
    with site.database.writing() as connection:
        now = time.time()
        stamp = max(now, (connection.scalar(sa.select(sa.func.max(table.c.stamp))) or 0) + 0.001)
        for tally in changed:
            this = table.c.login == tally.login
            if row := connection.execute(table.select().where(this)).first():
                tally.merge(stored := decode(row.tally), now)
                if tally == stored:
                    continue
                connection.execute(table.delete().where(this))
            is_stopped = tally.switch.is_stopped
            is_told = bool(is_stopped and row and row.told)
            connection.execute(table.insert().values((tally.login, encode(tally), stamp, is_stopped, is_told)))


def _bring_down(site: Site, condition: sa.ColumnElement[bool]) -> float:
    """Return the highest stamp of the rows that were merged into this host's files."""
    with site.database.reading() as connection:
        rows = connection.execute(table.select().where(condition)).all()
    for row in rows:
        with files.editing(site.store, row.login) as tally:
            tally.merge(decode(row.tally), time.time())
    return max((row.stamp for row in rows), default=0.0)


class Sharing:
    """The daemon calls `keep_up` again and again, and each call exchanges what has changed since the last."""

    def __init__(self, site: Site) -> None:
        self._site, self._scanned, self._stamp = site, 0.0, 0.0

    def keep_up(self) -> None:
        started = time.time()
        _send_up(self._site, self._scanned - 1)  # A file's time may be rounded down.
        self._stamp = _bring_down(self._site, table.c.stamp > self._stamp) or self._stamp
        self._scanned = started


def tallies(site: Site, seconds: float = DAY) -> list[Tally]:
    """List the logins that are stopped, and then those that have sent within so many seconds, the busiest first."""
    now = time.time()
    with site.database.reading() as connection:
        stored = connection.scalars(sa.select(table.c.tally).where(table.c.stopped | (table.c.stamp > now - seconds)))
        found = {tally.login: tally for tally in map(decode, stored)}
    for own in files.changed_since(site.store, now - _LATE_SECONDS):
        found.setdefault(own.login, own).merge(own, now)
    busiest_first = sorted(found.values(), key=lambda tally: tally.sent_since(now - seconds), reverse=True)
    return sorted(busiest_first, key=lambda tally: not tally.switch.is_stopped)


def held_up(site: Site) -> list[Tally]:
    """List the logins whose mail is being deferred."""
    return [tally for tally in tallies(site, HOUR) if tally.is_held_up(time.time())]


def switch(site: Site, login: str, stop: bool, by: str) -> Tally:
    """Stop or resume a login, and return its tally from before. On this host that holds even if the database fails."""
    with suppress(DatabaseError):
        _bring_down(site, table.c.login == login)
    with files.editing(site.store, login) as tally:
        before = msgspec.structs.replace(tally)
        if stop or tally.is_held_up(time.time()):
            tally.switch = Switch(max(time.time(), tally.switch.time + 0.001), stop, by)
    try:
        _send_up(site, time.time() - _LATE_SECONDS)
    except DatabaseError as error:
        raise DatabaseError(f"only this host knows of it so far: {error.cause}", error.fix) from None
    return before


def tell_once(site: Site, tell: Callable[[Tally], None]) -> None:
    """Call `tell`, on one host, for each login that has newly been stopped for spam."""
    with site.database.lock("outgoing"):
        with site.database.reading() as connection:
            untold = connection.scalars(sa.select(table.c.tally).where(table.c.stopped, ~table.c.told)).all()
        for tally in map(decode, untold):
            if not tally.switch.by:
                tell(tally)
            with site.database.writing() as connection:
                connection.execute(table.update().where(table.c.login == tally.login).values(told=table.c.stopped))


def _forget_unless_stopped(site: Site, rows: sa.ColumnElement[bool], paths: Iterable[Path]) -> None:
    with site.database.writing() as connection:
        connection.execute(table.delete().where(rows, ~table.c.stopped))
    for path in paths:
        if not ((tally := files.read(path)) and tally.switch.is_stopped):
            path.unlink(missing_ok=True)


def erase_login(site: Site, login: str) -> None:
    """Other hosts forget it within KEEP_SECONDS."""
    _forget_unless_stopped(site, table.c.login == login, [files.path_of(site.store, login)])


def prune(site: Site) -> None:
    oldest = proven_time(site.store) - KEEP_SECONDS
    idle = (path for path in site.store.outgoing.iterdir() if time.time() - age_of(path) < oldest)
    _forget_unless_stopped(site, table.c.stamp < oldest, idle)
