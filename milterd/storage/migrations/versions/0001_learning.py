"""Samples, their labels, the site's state, and the generations that hosts share."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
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
