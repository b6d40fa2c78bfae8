"""A folder name that the admin gave holds for the whole site, and a user's folder is known only by a hash."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT * FROM server_folders ORDER BY day")).all()
    if uses := {row.folder: row.use for row in rows if row.use in ("spam", "ham")}:
        named = {"named": json.dumps({"uses": uses})}
        connection.execute(sa.text("INSERT INTO state VALUES ('named_folders', :named)"), named)
    op.drop_table("server_folders")
    table = op.create_table(
        "server_folders",
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("use", sa.Text, nullable=False),
        sa.Column("validity", sa.BigInteger, nullable=False),
        sa.Column("next_uid", sa.BigInteger, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
    )
    for account, folder, use, *read in rows:
        hashed = hashlib.sha256(f"{account}\0{folder}".encode()).hexdigest()
        connection.execute(table.insert().values((hashed, "unchecked" if use in ("spam", "ham") else use, *read)))
