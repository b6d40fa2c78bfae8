"""The addresses that reach a user, as the user's moves have shown them. They give nobody access to any mail."""

import sqlalchemy as sa

from milterd.mail.addresses import canonical
from milterd.senders.rules import aliases, note_change

MAX_PER_USER = 1000
"""A catch-all has no end of addresses, so the oldest make room."""


def addresses_of(connection: sa.Connection, user: str) -> list[str]:
    """List the other addresses that reach a user, who may be named by address or by login."""
    is_theirs = (aliases.c.user == canonical(user)) | (aliases.c.login == canonical(user))
    return list(connection.scalars(sa.select(aliases.c.address).where(is_theirs).distinct()))


def add_alias(connection: sa.Connection, address: str, user: str, login: str, when: float) -> None:
    is_theirs = aliases.c.user == user
    if connection.scalar(sa.select(aliases.c.shown_at).where(is_theirs, aliases.c.address == address)) is None:
        connection.execute(aliases.insert().values(address=address, user=user, login=login, shown_at=when))
        newest = sa.select(aliases.c.address).where(is_theirs).order_by(aliases.c.shown_at.desc()).limit(MAX_PER_USER)
        connection.execute(aliases.delete().where(is_theirs, aliases.c.address.not_in(newest)))
        note_change(connection)


def delete_aliases(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    if connection.execute(aliases.delete().where(which)).rowcount:
        note_change(connection)
