"""The index of held mail, and the review page's logins."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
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
