"""The connection to SQLite or PostgreSQL, and the few places where the two differ."""

import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.storage import SCHEMA_VERSION
from milterd.storage.engines import WAIT_SECONDS, name_without_secrets, postgresql_engine, sqlite_engine
from milterd.storage.files import file_lock
from milterd.storage.layout import Store
from milterd.storage.presence import runs_earlier_daemon

# A host that freezes during its turn loses it, so that it cannot stop the others from writing.
_POSTGRESQL_TURN = (
    f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s';"
    " SELECT pg_advisory_xact_lock(1835625588)"
)
# A lock lasts as long as a build does, whatever time limits the server has. Older servers lack some of these.
_NO_TIME_LIMITS = (
    "SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN"
    " ('idle_in_transaction_session_timeout', 'transaction_timeout', 'statement_timeout', 'lock_timeout')"
)

T = TypeVar("T")
BATCH = 500
"""So many keys fit in one statement, and so many rows in one short transaction."""

metadata = sa.MetaData()
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # Only INTEGER is SQLite's row number.


class DatabaseError(MilterdError):
    """The database is down, full or damaged. Trying again later may help."""


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and neither database takes a lone surrogate."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


class _HeldLocks(threading.local):
    """For each of a thread's locks in PostgreSQL, the connection whose open transaction holds it."""

    def __init__(self) -> None:
        self.connections: dict[str, sa.Connection] = {}


class Database:
    """Connects at first use, and brings the schema up to date. Faults of the database are DatabaseErrors."""

    def __init__(self, url: str | None, store: Store) -> None:
        """Without a URL, the database is the SQLite file in the store."""
        self._store = store
        self.shared = url is not None
        """Other hosts may use it, and they cannot see this host's files."""
        self._engine = postgresql_engine(url) if url else sqlite_engine(store.database)
        self.name = name_without_secrets(self._engine) if self.shared else str(store.database)
        if not self.shared:  # Closing folds SQLite's log into the file, so that a command leaves that file whole.
            weakref.finalize(self, self._engine.dispose)
        self._held = _HeldLocks()
        self._checked = False

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """A bare connection, which leaves the schema as it finds it."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.IntegrityError, sa.exc.DataError):
            raise
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            if getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self.damaged(cause) from None
            fix = "check that it is running, and the URL" if self.shared else "check the disk and its free space"
            raise DatabaseError(f"cannot use the database {self.name}: {cause}", fix) from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees one unchanging state, and blocks nobody."""
        self._check_schema()
        with self.connect() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if self.shared else "BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends. Writers take turns, so each may read and then write.

        It is refused if a `lock` that this thread took has been lost.
        """
        self._check_schema()
        with self.connect() as connection, self._exclusive(connection):
            yield connection

    @contextmanager
    def _exclusive(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql(_POSTGRESQL_TURN if self.shared else "BEGIN IMMEDIATE")
        self.check_locks()
        yield
        self.check_locks()
        connection.commit()

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Hold a site-wide lock that ends with the process. Without `wait`, gives False if another has it."""
        with file_lock(self._store.locks / name, wait) as locked:
            if not (locked and self.shared):
                yield locked
                return
            # The lock belongs to a transaction and not to a session, which PgBouncer would lend to other clients.
            with self.connect() as connection:
                connection.exec_driver_sql(_NO_TIME_LIMITS)
                take = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
                if connection.exec_driver_sql(f"SELECT {take}({zlib.crc32(name.encode())})").scalar() is False:
                    yield False
                    return
                self._held.connections[name] = connection
                try:
                    yield True
                finally:
                    del self._held.connections[name]
                    with suppress(sa.exc.DBAPIError):  # The lock has gone with its connection.
                        connection.rollback()

    def check_locks(self) -> None:
        """Refuse to go on if a lock of this thread's has been lost, since another host may have it by now."""
        for name, connection in self._held.connections.items():
            try:
                connection.exec_driver_sql("SELECT 1")
            except sa.exc.SQLAlchemyError:
                raise DatabaseError(
                    f"lost the {name} lock, as its connection to {self.name} was closed",
                    "try again, and check that nothing ends idle transactions, such as PgBouncer's "
                    "idle_transaction_timeout",
                ) from None

    def check_pages(self) -> None:
        """Read all of an SQLite file, and refuse one whose structure is damaged. PostgreSQL looks after its own."""
        if not self.shared:
            with self.connect() as connection:
                verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])

    def damaged(self, evidence: object) -> DatabaseError:
        return DatabaseError(
            f"cannot use the database {self.name}: it is damaged ({evidence})",
            "check the disk, and restore a backup with `milterd database restore`",
        )

    def insert_many(self, connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Insert rows that have a value for each column, several times faster than `insert()` does."""
        if rows:
            marks = ", ".join(["%s" if self.shared else "?"] * len(table.columns))
            connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES ({marks})", list(rows))

    def stored_schema(self) -> str | None:
        """The schema's version as it stands; None in an empty database. Unlike other uses, this changes nothing."""
        with self.connect() as connection:
            has_version = sa.inspect(connection).has_table("alembic_version")
            return connection.scalar(sa.text("SELECT version_num FROM alembic_version")) if has_version else None

    def _check_schema(self) -> None:
        if self._checked:
            return
        version = self.stored_schema()
        if version and version > SCHEMA_VERSION:
            raise MilterdError(f"the database {self.name} was written by a newer milterd", "upgrade this one")
        if version and version < SCHEMA_VERSION and runs_earlier_daemon(self._store):
            cause = "an earlier milterd is still running, and could not use the database once it is converted"
            raise DatabaseError(cause, "restart it first: systemctl restart milterd")
        if self.shared and not version:
            self._require_unicode()
        if version != SCHEMA_VERSION:
            self._migrate()
        self._checked = True

    def _require_unicode(self) -> None:
        """One name that the database cannot spell would stop a whole outbox."""
        with self.connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            fix = "create it with `createdb --encoding UTF8 --template template0`"
            raise DatabaseError(f"the database {self.name} has the encoding {encoding}, which lacks most letters", fix)

    def _migrate(self) -> None:
        from alembic import command, config

        with file_lock(self._store.locks / "schema"), self.connect() as connection:
            if not self.shared:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "milterd.storage:migrations")
            with self._exclusive(connection):
                command.upgrade(settings, "head")
