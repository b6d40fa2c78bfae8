"""How SQLAlchemy is set up to reach an SQLite file, or a PostgreSQL URL."""

import os
import re
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.storage.files import open_private
from milterd.system.owner import as_caller

WAIT_SECONDS = 120
"""The longest that a writer waits for its turn."""

# Each end must notice within seconds that the other's host has gone: the server then frees that host's locks.
_CLIENT_KEEPALIVE = {
    "connect_timeout": "5",
    "keepalives_idle": "4",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_SERVER_KEEPALIVE = "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_user_timeout = 10000"
_HOST = r"(?:\[[\w:.%]+\]|[\w.-]+)(?::\d+)?"
_HOST_LIST = re.compile(rf"(?P<start>[\w+]+://(?:[^@/]*@)?)(?P<hosts>{_HOST}(?:,{_HOST})+)(?P<end>(?:[/?].*)?)")


def sqlite_engine(path: Path) -> sa.Engine:
    if not path.exists():  # Closing an existing file here would drop this process's SQLite locks on it.
        os.close(open_private(path))
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": WAIT_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # Transactions begin where `reading` and `writing` say.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.execute("PRAGMA secure_delete = ON")  # What was erased must not linger in the file or in a backup.

    @sa.event.listens_for(engine, "reset")
    def drop_cached_pages(connection: sqlite3.Connection, *_: object) -> None:
        connection.execute("PRAGMA shrink_memory")  # Each idle connection would keep up to 2 MB.

    return engine


def _with_hosts_as_options(listed: re.Match[str]) -> sa.URL:
    """SQLAlchemy cannot read libpq's `h1:5432,h2:5432`, but passes on the options `host` and `port`."""
    hosts = [urlsplit(f"//{entry}") for entry in listed["hosts"].split(",")]
    names = ",".join(host.hostname or "" for host in hosts)
    ports = ",".join(str(host.port or 5432) for host in hosts)
    return sa.make_url(listed["start"] + listed["end"]).update_query_dict({"host": names, "port": ports})


def postgresql_engine(url: str) -> sa.Engine:
    try:
        listed = _HOST_LIST.fullmatch(url)
        address = _with_hosts_as_options(listed) if listed else sa.make_url(url)
        if "@" in (address.host or ""):  # The rest of the password would be shown as the host's name.
            raise MilterdError("the database URL has more than one @", "write an @ in the password as %40")
        defaults = dict(_CLIENT_KEEPALIVE)
        if "," in ",".join(address.normalized_query.get("host", ())):
            defaults["target_session_attrs"] = "read-write"  # Of several servers, only the primary will do.
        engine = sa.create_engine(
            address.set(drivername="postgresql+psycopg", query=defaults | dict(address.query)),
            pool_pre_ping=True,
            client_encoding="utf8",
            isolation_level="READ COMMITTED",  # A writer must see what was written while it waited for its turn.
            connect_args={"prepare_threshold": None},  # PgBouncer may give each transaction another session.
        )
    except (sa.exc.ArgumentError, ValueError):
        raise MilterdError("the database URL is malformed", "write postgresql://USER:PASSWORD@HOST:PORT/NAME") from None
    except ImportError:
        raise MilterdError("PostgreSQL needs psycopg", "install milterd with its [postgresql] extra") from None

    @sa.event.listens_for(engine, "do_connect")
    def connect(dialect: sa.Dialect, _: object, arguments: Any, options: Any) -> Any:
        try:
            with as_caller():  # libpq reads the caller's ~/.pgpass and certificates.
                connection = dialect.connect(*arguments, **options)
        except UnicodeError:  # Python refuses a host's name with an empty or overlong part.
            raise MilterdError("the database URL has a malformed host", "check its name") from None
        connection.cursor().execute(_SERVER_KEEPALIVE)
        connection.commit()
        return connection

    return engine


def name_without_secrets(engine: sa.Engine) -> str:
    url = engine.url
    hosts = url.host or ",".join(url.normalized_query.get("host", ()))
    if "," not in hosts:
        return url.set(drivername="postgresql", query={}).render_as_string()
    return f"postgresql://{url.username + '@' if url.username else ''}{hosts}/{url.database or ''}"
