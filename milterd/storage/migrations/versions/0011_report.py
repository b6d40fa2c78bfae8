"""The figures of the report: counts that tell why mail was spam, and people's corrections."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

# The counts outlive the decisions when `decisions.max_entries` removes those. An address's counts are left behind,
# since they included the mail of its +extensions, which may be other mailboxes.
_KEEP_OLDER_COUNTS = sa.text(
    "INSERT INTO outcome_counts SELECT start, recipient, 0,"
    " CASE WHEN action = 'tag' AND other_filter <> '' THEN 'shadow' ELSE action END,"
    " CASE WHEN action IN ('tag', 'hold', 'reject') THEN 'content' ELSE '' END, other_filter, points, messages"
    " FROM action_counts WHERE start < :start AND SUBSTR(recipient, 1, 1) IN ('', '@')"
)


def upgrade() -> None:
    op.create_table(
        "outcome_counts",
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("shared", sa.BigInteger, primary_key=True),
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("cause", sa.Text, primary_key=True),
        sa.Column("other_filter", sa.Text, primary_key=True),
        sa.Column("points", sa.Integer, primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "corrected",
        sa.Column("decision", sa.BigInteger, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("reporter", sa.Text, primary_key=True),
        sa.Column("spam", sa.Boolean, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    connection = op.get_bind()
    first, last = connection.execute(sa.text("SELECT MIN(id), MAX(id) FROM decisions")).one()
    # A decision's number holds its time in milliseconds, above 21 random bits. Version 0.1 counted by the hour.
    connection.execute(_KEEP_OLDER_COUNTS, {"start": (first >> 21) // 3_600_000 * 3600 if last else 2**62})
    op.drop_table("action_counts")
    # The decisions up to this number get their search keys and counts anew, when the log is next used.
    op.execute("DELETE FROM decision_keys")
    if last:
        connection.execute(sa.text("INSERT INTO state VALUES ('unindexed_decisions', :last)"), {"last": str(last)})
