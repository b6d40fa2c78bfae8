"""Logins that are limited to some recipients."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("logins", sa.Column("scope", sa.Text, nullable=False, server_default=""))
