"""The log of decisions, its search keys, and hourly counts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("disagrees", sa.Boolean, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_index(
        "disagreements",
        "decisions",
        ["id"],
        sqlite_where=sa.text("disagrees = 1"),
        postgresql_where=sa.text("disagrees"),
    )
    op.create_table(
        "decision_keys",
        sa.Column("key", sa.BigInteger, primary_key=True),
        sa.Column("decision", sa.BigInteger, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "decision_counts",
        sa.Column("hour", sa.Integer, primary_key=True),
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("points", sa.Integer, primary_key=True),
        sa.Column("other_filter", sa.Text, primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
    )
