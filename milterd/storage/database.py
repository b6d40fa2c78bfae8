"""The connection to SQLite or PostgreSQL, and the few places where the two differ."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.storage.files import file_lock, open_private
from milterd.storage.layout import Store

SCHEMA_VERSION = "0008"
_WAIT_SECONDS = 120
# A host that freezes during its turn loses it, so that it cannot stop the others from writing.
_POSTGRESQL_TURN = (
    f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s';"
    " SELECT pg_advisory_xact_lock(1835625588)"
)

metadata = sa.MetaData()
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # Only INTEGER is SQLite's row number.


class DatabaseError(MilterdError):
    """The database is down, full or damaged. Trying again later may help."""


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and neither database takes a lone surrogate."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def _sqlite_engine(path: Path) -> sa.Engine:
    if not path.exists():  # Closing an existing file here would drop this process's SQLite locks on it.
        os.close(open_private(path))
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": _WAIT_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # Transactions begin where `reading` and `writing` say.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 16777216")

    return engine


def _postgresql_engine(url: str) -> sa.Engine:
    try:
        address = sa.make_url(url).set(drivername="postgresql+psycopg")
    except (sa.exc.ArgumentError, ValueError):
        raise MilterdError("the database URL is malformed", "write postgresql://USER:PASSWORD@HOST:PORT/NAME") from None
    # Each end must notice within seconds that the other's host has gone: the server then frees the trainer's lock.
    options = {"connect_timeout": 5, "keepalives_idle": 4, "keepalives_interval": 2, "tcp_user_timeout": 10_000}
    try:
        engine = sa.create_engine(address, pool_pre_ping=True, connect_args=options, client_encoding="utf8")
    except ImportError:
        raise MilterdError("PostgreSQL needs psycopg", "install milterd with its [postgresql] extra") from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_user_timeout = 10000")
        connection.commit()

    return engine


class Database:
    """Connects at first use, and brings the schema up to date. Faults of the database are DatabaseErrors."""

    def __init__(self, url: str | None, store: Store) -> None:
        """Without a URL, the database is the SQLite file in the store."""
        self._store = store
        self.shared = url is not None
        """Other hosts may use it, and they cannot see this host's files."""
        self._engine = _postgresql_engine(url) if url else _sqlite_engine(store.database)
        without_secrets = self._engine.url.set(drivername="postgresql", query={}).render_as_string()
        self.name = without_secrets if self.shared else str(store.database)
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
            fix = "check that it is running, and the URL" if self.shared else "check the disk, or restore a backup"
            raise DatabaseError(f"cannot use the database {self.name}: {cause}", f"{fix}") from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees one unchanging state, and blocks nobody."""
        self._check_schema()
        with self.connect() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if self.shared else "BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends. Writers take turns, so each may read and then write."""
        self._check_schema()
        with self.connect() as connection, self._exclusive(connection):
            yield connection

    @contextmanager
    def _exclusive(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql(_POSTGRESQL_TURN if self.shared else "BEGIN IMMEDIATE")
        yield
        connection.commit()

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Hold a site-wide lock that ends with the process. Without `wait`, gives False if another has it."""
        with file_lock(self._store.locks / name, wait) as locked:
            if not (locked and self.shared):
                yield locked
                return
            with self.connect() as connection:
                connection.detach()  # Closing it for good is what frees the lock.
                take = sa.func.pg_advisory_lock if wait else sa.func.pg_try_advisory_lock
                answer = connection.scalar(sa.select(take(zlib.crc32(name.encode()))))
                connection.commit()
                yield answer is not False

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
        if version != SCHEMA_VERSION:
            self._migrate()
        self._checked = True

    def _migrate(self) -> None:
        from alembic import command, config

        with file_lock(self._store.locks / "schema"), self.connect() as connection:
            if not self.shared:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "milterd.storage:migrations")
            with self._exclusive(connection):
                command.upgrade(settings, "head")
