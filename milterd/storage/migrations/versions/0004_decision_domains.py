"""This step once made the decisions' search keys anew. Step 0011 now has that done for every older database."""

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    pass
