"""What each login has sent, and the copies that `recall` has moved."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "outgoing",
        sa.Column("login", sa.Text, primary_key=True),
        sa.Column("tally", sa.LargeBinary, nullable=False),
        sa.Column("stamp", sa.Double, nullable=False),
        sa.Column("stopped", sa.Boolean, nullable=False),
        sa.Column("told", sa.Boolean, nullable=False),
    )
    op.create_index("outgoing_by_stamp", "outgoing", ["stamp"])
    op.create_table(
        "recalled",
        sa.Column("decision", sa.BigInteger, primary_key=True),
        sa.Column("mailbox", sa.Text, primary_key=True),
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("uid", sa.BigInteger, primary_key=True),
        sa.Column("guid", sa.Text, nullable=False),
        sa.Column("junk", sa.Text, nullable=False),
    )
