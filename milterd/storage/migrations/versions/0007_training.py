"""Where each label came from, whose mail each sample is, and how far each folder of a mail server has been read."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("samples", sa.Column("sender", sa.Text, nullable=False, server_default=""))
    op.add_column("samples", sa.Column("owner", sa.Text, nullable=False, server_default=""))
    op.add_column("samples", sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("readings_by_tokenizer", "sample_contents", ["tokenizer"])

    # The primary key grows, and SQLite can change one only by making the table again.
    op.execute("CREATE TABLE old_labels AS SELECT * FROM labels")
    op.drop_table("labels")
    op.create_table(
        "labels",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("reporter", sa.Text, primary_key=True),
        sa.Column("spam", sa.Boolean, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("bulk", sa.Boolean, nullable=False),
        sa.Column("origin", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("personal", sa.Boolean, nullable=False),
    )
    op.execute(
        "INSERT INTO labels SELECT digest, rank, reporter, spam, time, bulk,"
        " CASE WHEN bulk THEN 'train' ELSE '' END, '', FALSE FROM old_labels"
    )
    op.drop_table("old_labels")

    op.create_table(
        "server_folders",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("use", sa.Text, nullable=False),
        sa.Column("validity", sa.BigInteger, nullable=False),
        sa.Column("next_uid", sa.BigInteger, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
    )
