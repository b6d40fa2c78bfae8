"""Rules for senders, what is remembered of the site's own mail, and counts by quarter of an hour and by recipient."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "sender_rules",
        sa.Column("sender", sa.Text, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("unverified", sa.Boolean, nullable=False),
        sa.Column("networks", sa.Text, nullable=False),
        sa.Column("is_correction", sa.Boolean, nullable=False),
        sa.Column("made_by", sa.Text, nullable=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("last_matched", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_index("sender_rules_by_recipient", "sender_rules", ["recipient", "sender"])
    op.create_table(
        "sent_hashes",
        sa.Column("hash", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("owner", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
    )
    op.create_index("sent_hashes_by_stamp", "sent_hashes", ["stamp"])
    op.create_table(
        "action_counts",
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("points", sa.Integer, primary_key=True),
        sa.Column("other_filter", sa.Text, primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO action_counts"
        " SELECT CAST(hour AS BIGINT) * 3600, '', action, points, other_filter, messages FROM decision_counts"
    )
    op.drop_table("decision_counts")
