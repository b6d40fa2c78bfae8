"""Search keys for the domains in past decisions, and for their addresses without a +extension."""

import msgspec
import sqlalchemy as sa
from alembic import op

from milterd.decisions.history import search_keys
from milterd.decisions.records import Record

revision = "0004"
down_revision = "0003"

_BATCH = sa.text("SELECT id, record FROM decisions WHERE id > :last ORDER BY id LIMIT 10000")


def upgrade() -> None:
    connection, decode = op.get_bind(), msgspec.msgpack.Decoder(Record).decode
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    connection.exec_driver_sql("DELETE FROM decision_keys")
    last = -1
    while rows := connection.execute(_BATCH, {"last": last}).all():
        keys = sorted(key for number, record in rows for key in search_keys(number, decode(record)))
        connection.exec_driver_sql(f"INSERT INTO decision_keys VALUES ({mark}, {mark})", keys)
        last = rows[-1].id
