"""A folder name that the admin gave holds for the whole site, and no longer for the users who had such a folder."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    connection, is_named = op.get_bind(), "\"use\" IN ('spam', 'ham')"
    rows = connection.execute(sa.text(f'SELECT folder, "use" FROM server_folders WHERE {is_named} ORDER BY day'))
    if uses := {row.folder: row.use for row in rows}:
        connection.execute(
            sa.text("INSERT INTO state VALUES ('named_folders', :it)"), {"it": json.dumps({"uses": uses})}
        )
        op.execute(f"UPDATE server_folders SET \"use\" = 'unchecked' WHERE {is_named}")
