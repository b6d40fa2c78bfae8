"""The read-only SQLite files from which workers learn what is known of senders. The database can make each again.

A file never changes: a new one takes its name. So a reader needs no lock, and keeps only a few pages in memory.
"""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Literal, NamedTuple

from milterd.mail.addresses import canonical, ip_address_of, mailbox_of
from milterd.senders.rule import VIA, Kind, Rule, sender_names
from milterd.storage.files import write_file
from milterd.storage.layout import Store

log = logging.getLogger(__name__)

Name = Literal["rules", "regular", "sent", "sent-lately"]
"""`sent` is large, and is seldom written. `sent-lately` holds what has been sent since."""
_NAMES: tuple[Name, ...] = ("rules", "regular", "sent", "sent-lately")
_CHECK_SECONDS = 0.1
_UPGRADE_SECONDS = 5
_TABLES = {
    "rules": "(sender, recipient, kind, unverified, networks, is_correction, made_by,"
    " PRIMARY KEY (sender, recipient, kind)) WITHOUT ROWID",
    "kinds": "(sender, kind, unverified, is_personal,"
    " PRIMARY KEY (sender, kind, unverified, is_personal)) WITHOUT ROWID",
    "prefixes": "(length)",
    "aliases": "(address, user, login, PRIMARY KEY (address, user), UNIQUE (login, address, user)) WITHOUT ROWID",
    "regular": "(sender PRIMARY KEY) WITHOUT ROWID",
    "hashes": "(hash INTEGER PRIMARY KEY)",
}


class About(NamedTuple):
    """What a file says of itself."""

    version: str
    secret: bytes = b""
    stamp: int = 0
    """A file of hashes holds what the database had up to this stamp."""
    rows: int = 0


def _path(store: Store, name: Name) -> Path:
    return store.senders / f"{name}.sqlite"


def publish(store: Store, name: Name, about: About, **tables: Iterable[Sequence[Any]]) -> None:
    """Replace a file by one with these rows in its tables."""
    with closing(sqlite3.connect(":memory:")) as file:
        for table, rows in tables.items():
            file.execute(f"CREATE TABLE {table} {_TABLES[table]}")
            marks = ",".join("?" * len(file.execute(f"SELECT * FROM {table}").description))
            file.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
        about = about._replace(rows=file.total_changes)
        if "rules" in tables:  # Thousands of users may have a rule about one sender, and this sums them up.
            file.execute(f"CREATE TABLE kinds {_TABLES['kinds']}")
            file.execute("INSERT OR IGNORE INTO kinds SELECT sender, kind, unverified, recipient != '' FROM rules")
        file.execute("CREATE TABLE about AS SELECT ?, ?, ?, ?", about)
        write_file(_path(store, name), file.serialize())
    (store.senders / name).unlink(missing_ok=True)  # Version 0.2 published this in another form.


def wait_after_upgrade(store: Store) -> None:
    """Give the first start after version 0.2 a moment to publish again, or mail would be judged without its rules."""
    deadline = time.monotonic() + _UPGRADE_SECONDS
    while time.monotonic() < deadline and any(os.path.exists(store.senders / name) for name in _NAMES):  # noqa: PTH110
        time.sleep(_CHECK_SECONDS)


def _open(path: Path) -> tuple[sqlite3.Connection, About]:
    file = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True, check_same_thread=False)
    file.execute("PRAGMA cache_size = 64")
    (size,) = file.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    if size != path.stat().st_size:
        raise sqlite3.DatabaseError("it is cut short")
    return file, About(*file.execute("SELECT * FROM about").fetchone())


def about(store: Store, name: Name) -> About | None:
    """The result is None if the file is missing or damaged."""
    with suppress(sqlite3.Error, OSError):
        file, found = _open(_path(store, name))
        file.close()
        return found
    return None


def rows_of(store: Store, name: Name, table: str) -> list[Any]:
    with closing(_open(_path(store, name))[0]) as file:
        return file.execute(f"SELECT * FROM {table}").fetchall()


class Published:
    """A worker's view of the files, for one thread at a time. A file that cannot be read leaves the last in service."""

    def __init__(self, store: Store) -> None:
        self.secret = b""
        self._paths = {name: _path(store, name) for name in _NAMES}
        self._files: dict[Name, sqlite3.Connection] = {}
        """An empty file is left out, so that it costs a message nothing."""
        self._prefixes: list[int] = []
        self._seen: dict[Name, tuple[int, int]] = {}
        self._next_check = 0.0
        self.names_in_rules = lru_cache(1024)(lambda address, reply_to: self.named(sender_names(address, reply_to)))
        """It lists the ways in which rules name a canonical address. Much mail is from someone who has just written."""

    def refresh(self) -> None:
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check = now + _CHECK_SECONDS
        for name, path in self._paths.items():
            try:
                details = path.stat()
                if self._seen.get(name) != (signature := (details.st_ino, details.st_ctime_ns)):
                    self._seen[name] = signature
                    self._take(name, *_open(path))
            except FileNotFoundError:
                continue
            except (sqlite3.Error, OSError) as error:
                log.error("cannot read %s: %s", path, error)

    def _take(self, name: Name, file: sqlite3.Connection, found: About) -> None:
        self._files[name], self.secret = file, found.secret or self.secret
        if not found.rows:
            self._files.pop(name).close()
        if name == "rules":
            self.names_in_rules.cache_clear()
            self._prefixes = self._column(name, "SELECT length FROM prefixes")

    def _rows(self, name: Name, query: str, *values: object) -> list[Any]:
        try:
            return file.execute(query, values).fetchall() if (file := self._files.get(name)) else []
        except sqlite3.DatabaseError:  # The file is damaged within. Once it has gone, the daemon writes it anew.
            self._paths[name].unlink(missing_ok=True)
            raise

    def _column(self, name: Name, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._rows(name, query, *values)]

    @property
    def has_rules(self) -> bool:
        return "rules" in self._files

    @property
    def knows_sent(self) -> bool:
        return "sent" in self._files or "sent-lately" in self._files

    def named(self, senders: Sequence[str]) -> list[str]:
        """Return those of the senders that any rule names, whoever it is for."""
        query = f"SELECT DISTINCT sender FROM kinds WHERE sender IN ({','.join('?' * len(senders))})"
        return sorted(self._column("rules", query, *senders), key=senders.index)

    def personal_kinds(self, senders: Sequence[str]) -> set[tuple[Kind, bool]]:
        """Return the kind and `unverified` of each rule about these senders that is not for the whole site."""
        query = f"SELECT kind, unverified FROM kinds WHERE is_personal AND sender IN ({','.join('?' * len(senders))})"
        return {(kind, bool(unverified)) for kind, unverified in self._rows("rules", query, *senders)}

    def rules(self, senders: Sequence[str], recipients: Sequence[str]) -> list[Rule]:
        """List the rules of these pairs in the order of the recipients, then of the senders, with an allow first."""
        query = "SELECT * FROM rules WHERE sender = ? AND recipient = ? ORDER BY kind"
        pairs = ((sender, recipient) for recipient in recipients for sender in senders)
        return [Rule.of_row(row) for pair in pairs for row in self._rows("rules", query, *pair)]

    def networks_of(self, client: str) -> list[str]:
        """List the ways in which rules name a client's network, the narrowest first."""
        if not self._prefixes or (address := ip_address_of(client)) is None:
            return []
        lengths = (length for length in self._prefixes if length <= address.max_prefixlen)
        return self.named([str(ip_network((address, length), strict=False)) for length in lengths])

    def users_at(self, address: str) -> list[str]:
        """List the users, as their rules name them, whom a move has shown this address to reach."""
        return self._column("rules", "SELECT user FROM aliases WHERE address = ?", canonical(address))

    def names_of(self, login: str) -> list[str]:
        """List the names under which a login's moves have made rules. A login without a domain may have two."""
        users = self._column("rules", "SELECT DISTINCT user FROM aliases WHERE login = ?", canonical(login))
        return list(dict.fromkeys([*users, canonical(login)]))

    def is_regular(self, author: str, reply_to: str = "") -> bool:
        """This is the address's history alone. It earns a message nothing unless that message is verified."""
        query, sender = "SELECT 1 FROM regular WHERE sender = ?", mailbox_of(author)
        # The table also names the people who have sent spam through a regular service.
        return bool(self._rows("regular", query, sender) and not self._rows("regular", query, reply_to + VIA + sender))

    def was_sent(self, hashed: int) -> bool:
        query = "SELECT 1 FROM hashes WHERE hash = ?"
        return bool(self._rows("sent", query, hashed) or self._rows("sent-lately", query, hashed))
