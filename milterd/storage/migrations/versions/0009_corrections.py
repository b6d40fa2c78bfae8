"""The aliases that moves have shown, the days on which each sender wrote, and a rank for folders."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "aliases",
        sa.Column("user", sa.Text, primary_key=True),
        sa.Column("address", sa.Text, primary_key=True),
        sa.Column("login", sa.Text, nullable=False),
        sa.Column("shown_at", sa.Double, nullable=False),
    )
    op.create_table(
        "sender_days",
        sa.Column("sender", sa.Text, primary_key=True),
        sa.Column("days", sa.Integer, nullable=False),
        sa.Column("last_day", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("sender_days_by_days", "sender_days", ["days"])
    for table in ("samples", "sample_contents", "labels"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN digest TO identity")
    for table in ("samples", "labels"):  # The ranks were automatic, user and admin. A folder's is now the second.
        for old, new in ((2, 3), (1, 2)):
            op.execute(f"UPDATE {table} SET rank = {new} WHERE rank = {old}")
        op.execute(f"UPDATE {table} SET rank = 1 WHERE bulk")
    op.execute("UPDATE samples SET rank = 3 WHERE bulk AND identity IN (SELECT identity FROM labels WHERE rank = 3)")
    op.add_column("samples", sa.Column("via", sa.Text, nullable=False, server_default=""))
    op.add_column("samples", sa.Column("list_id", sa.Text, nullable=False, server_default=""))
    op.create_index("samples_by_list", "samples", ["list_id"])
    # A sample's sender was its From address, a space, and marks of the system that sent it.
    find = "instr" if op.get_bind().dialect.name == "sqlite" else "strpos"
    op.execute(f"UPDATE samples SET sender = substr(sender, 1, {find}(sender || ' ', ' ') - 1)")
    op.create_index("samples_by_sender", "samples", ["sender"])
