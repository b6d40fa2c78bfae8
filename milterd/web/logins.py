"""Who may use the review page, and their sessions. Neither a password nor a session's token is ever stored."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence

import sqlalchemy as sa
from werkzeug.security import check_password_hash, generate_password_hash

from milterd.errors import MilterdError
from milterd.quarantine.reviewers import Reviewer
from milterd.storage.database import metadata
from milterd.storage.site import Site

MIN_PASSWORD_CHARACTERS = 10
MAX_PASSWORD_CHARACTERS = 1000
SESSION_SECONDS = 12 * 3600
_HASH_METHOD = "scrypt"
_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,99}")

logins = sa.Table(
    "logins",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("password_hash", sa.Text, nullable=False),
    # The addresses and @domains that the login is limited to, a line each. It is empty for the whole site.
    sa.Column("scope", sa.Text, nullable=False, server_default=""),
)
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("token_hash", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)


def checked_name(text: str) -> str:
    name = text.strip().lower()
    if not _NAME.fullmatch(name):
        raise MilterdError(f"{text[:40]!r} cannot name a login", "use up to 100 letters, digits and . _ - + @")
    return name


def _reviewer(name: str, scope: str) -> Reviewer:
    return Reviewer.limited(name, scope.split("\n")) if scope else Reviewer.admin(name)


def reviewers(site: Site) -> list[Reviewer]:
    with site.database.reading() as connection:
        rows = connection.execute(sa.select(logins.c.name, logins.c.scope).order_by(logins.c.name))
        return [_reviewer(*row) for row in rows]


def _remove(connection: sa.Connection, name: str) -> bool:
    connection.execute(sessions.delete().where(sessions.c.name == name))
    return connection.execute(logins.delete().where(logins.c.name == name)).rowcount > 0


def set_password(site: Site, name: str, password: str, scope: Sequence[str] = ()) -> Reviewer:
    """Create the login if need be, and end its sessions. Without a `scope` it keeps the limits that it has."""
    if not (MIN_PASSWORD_CHARACTERS <= len(password) <= MAX_PASSWORD_CHARACTERS and password.isprintable()):
        raise MilterdError(
            "that cannot be a password",
            f"use {MIN_PASSWORD_CHARACTERS} to {MAX_PASSWORD_CHARACTERS:,} printable characters, on one line",
        )
    hashed = generate_password_hash(password, _HASH_METHOD)
    limits = "\n".join(Reviewer.limited(name, scope).scope.names) if scope else ""
    with site.database.writing() as connection:
        limits = limits or connection.scalar(sa.select(logins.c.scope).where(logins.c.name == name)) or ""
        _remove(connection, name)
        connection.execute(logins.insert().values(name=name, password_hash=hashed, scope=limits))
    return _reviewer(name, limits)


def remove(site: Site, name: str) -> None:
    with site.database.writing() as connection:
        if not _remove(connection, name):
            raise MilterdError(f"there is no login named {name}", "see `milterd web users`")


def new_token() -> str:
    return secrets.token_urlsafe(32)


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _hash_query(name: str) -> sa.Select[str]:
    return sa.select(logins.c.password_hash).where(logins.c.name == (name if _NAME.fullmatch(name) else ""))


def password_hash(site: Site, name: str) -> str | None:
    with site.database.reading() as connection:
        return connection.scalar(_hash_query(name))


def log_in(site: Site, name: str, password: str) -> str | None:
    """Return a new session's token if the password is right. An unknown name takes as long as a known one."""
    if not (stored := password_hash(site, name)):
        generate_password_hash(password, _HASH_METHOD)
    if not (stored and check_password_hash(stored, password)):
        return None
    token, now = new_token(), time.time()
    with site.database.writing() as connection:
        if connection.scalar(_hash_query(name)) != stored:  # It was changed while we checked it.
            return None
        connection.execute(sessions.delete().where(sessions.c.expires < now))
        connection.execute(sessions.insert().values((_hashed(token), name, now + SESSION_SECONDS)))
    return token


def log_out(site: Site, token: str) -> None:
    with site.database.writing() as connection:
        connection.execute(sessions.delete().where(sessions.c.token_hash == _hashed(token)))


def session_reviewer(site: Site, token: str) -> Reviewer | None:
    query = sa.select(logins.c.name, logins.c.scope).join(sessions, sessions.c.name == logins.c.name)
    query = query.where(sessions.c.token_hash == _hashed(token), sessions.c.expires > time.time())
    with site.database.reading() as connection:
        row = connection.execute(query).first()
    return _reviewer(*row) if row else None
