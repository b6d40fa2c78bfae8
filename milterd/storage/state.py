"""Single values that the whole site shares, as JSON under a key."""

from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sa

from milterd.storage.database import metadata

T = TypeVar("T")

state = sa.Table(
    "state", metadata, sa.Column("key", sa.Text, primary_key=True), sa.Column("value", sa.Text, nullable=False)
)


class Value(Generic[T]):
    """The default also gives the type."""

    def __init__(self, key: str, default: T) -> None:
        self._key, self._default = key, default
        self._query = sa.select(state.c.value).where(state.c.key == key)

    def get(self, connection: sa.Connection) -> T:
        stored = connection.scalar(self._query)
        return self._default if stored is None else msgspec.json.decode(stored, type=type(self._default))

    def set(self, connection: sa.Connection, value: T) -> None:
        connection.execute(state.delete().where(state.c.key == self._key))
        connection.execute(state.insert().values(key=self._key, value=msgspec.json.encode(value).decode()))
