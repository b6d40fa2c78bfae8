"""What people have said of the messages that milterd judged, from which the report counts its mistakes."""

import time
from collections.abc import Iterable

import sqlalchemy as sa

from milterd.decisions.records import is_reference
from milterd.mail.addresses import canonical
from milterd.storage.database import metadata, storable

table = sa.Table(
    "corrected",
    metadata,
    sa.Column("decision", sa.BigInteger, primary_key=True),
    sa.Column("recipient", sa.Text, primary_key=True),  # It is empty for a word on every recipient's copy.
    sa.Column("reporter", sa.Text, primary_key=True),
    sa.Column("spam", sa.Boolean, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
)
# The copies that a recall has moved to Junk, and where each was.
recalled = sa.Table(
    "recalled",
    metadata,
    sa.Column("decision", sa.BigInteger, primary_key=True),
    sa.Column("mailbox", sa.Text, primary_key=True),
    sa.Column("folder", sa.Text, primary_key=True),
    sa.Column("uid", sa.BigInteger, primary_key=True),
    sa.Column("guid", sa.Text, nullable=False),
    sa.Column("junk", sa.Text, nullable=False),
)


def note_correction(
    connection: sa.Connection, reference: str, recipients: Iterable[str], reporter: str, spam: bool | None
) -> None:
    """Keep a person's word on these envelope recipients' copies, or with none given on all. None takes it back."""
    if not is_reference(reference):
        return
    number, reporter = int(reference, 16), storable(reporter)
    names = {storable(canonical(recipient)) for recipient in recipients}
    earlier = table.delete().where(table.c.decision == number, table.c.reporter == reporter)
    connection.execute(earlier.where(table.c.recipient.in_(names)) if names else earlier)
    if spam is not None:
        connection.execute(
            table.insert().values([(number, name, reporter, spam, time.time()) for name in names or {""}])
        )
