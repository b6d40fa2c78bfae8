"""The schema of version 0.1: samples and labels, shared generations, decisions, held mail and logins."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "state",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "samples",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("received", sa.BigInteger, nullable=False),
        sa.Column("bulk", sa.Boolean, nullable=False),
        sa.Column("spam", sa.Boolean, nullable=False),
        sa.Column("rank", sa.Integer, nullable=False),
        sa.Column("reporter", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
    )
    op.create_table(
        "sample_contents",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("tokenizer", sa.Integer, nullable=False),
        sa.Column("reading", sa.LargeBinary, nullable=False),
        sa.Column("outline", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("reporter", sa.Text, primary_key=True),
        sa.Column("spam", sa.Boolean, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("bulk", sa.Boolean, nullable=False),
    )
    op.create_table(
        "shared_generations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("archive", sa.LargeBinary, nullable=False),
    )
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
    op.create_table(
        "held",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("score", sa.Double, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("family", sa.Text, nullable=False),
        sa.Column("spool", sa.Text, nullable=False),
        sa.Column("listed", sa.Double),
        sa.Column("closed", sa.Double),
        sa.Column("closed_by", sa.Text, nullable=False),
        sa.Column("search", sa.Text, nullable=False),
        sa.Column("summary", sa.LargeBinary, nullable=False),
    )
    op.create_index("held_by_score", "held", ["state", "score", "id", "family"])
    op.create_index("held_by_time", "held", ["state", "id", "family"])
    op.create_index("held_by_family", "held", ["state", "family", "score", "id"])
    op.create_index("held_by_spool", "held", ["state", "spool", "size"])
    op.create_table(
        "held_contents",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "held_families",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("newest", sa.Text, nullable=False),
        sa.Column("pairs", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "logins",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("password_hash", sa.Text, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("token_hash", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
