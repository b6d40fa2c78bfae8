"""Rules for senders, and what is remembered of the site's own mail."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
