"""Take back a deletion or a confirmation, with its label, while the message's file is still kept."""

import time
from collections.abc import Iterable

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine.index import batches, contents, copies, held
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import in_scope
from milterd.samples import samples
from milterd.samples.reports import confirmation
from milterd.storage.database import metadata
from milterd.storage.site import Site

UNDO_SECONDS = 600

undoable = sa.Table(
    "held_undoable",
    metadata,
    sa.Column("token", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("reviewer", sa.Text, nullable=False),
    sa.Column("closed", sa.Double, nullable=False),
)


def label_origin(token: str, held_id: str) -> str:
    return confirmation(f"{held_id} {token}")


def remember(connection: sa.Connection, token: str, ids: Iterable[str], reviewer: Reviewer, closed: float) -> None:
    """Note that the copies which this reviewer closed at the time `closed` can be brought back."""
    connection.execute(undoable.delete().where(undoable.c.closed < closed - 2 * UNDO_SECONDS))
    if rows := [{"token": token, "id": held_id, "reviewer": reviewer.name, "closed": closed} for held_id in ids]:
        connection.execute(undoable.insert(), rows)


def reopen(site: Site, reviewer: Reviewer, token: str) -> list[str]:
    """Hold again the copies that were closed under a token, take its labels back, and return the messages' IDs."""
    theirs = (undoable.c.token == token) & (undoable.c.reviewer == reviewer.name) if token.isalnum() else sa.false()
    has_file = (held.c.spool != "") | sa.exists().where(contents.c.id == held.c.id)
    query = sa.select(undoable.c.id).join(held, held.c.id == undoable.c.id).where(theirs, has_file)

    def in_time(connection: sa.Connection) -> list[str]:
        if ids := connection.scalars(query.where(undoable.c.closed > time.time() - UNDO_SECONDS)).all():
            return list(ids)
        raise MilterdError(f"that can no longer be undone: it already was, or {UNDO_SECONDS // 60} minutes have passed")

    with site.database.reading() as connection:
        ids = in_time(connection)
    # The labels go first, so that after a crash the undoing can simply be repeated.
    samples.take_back(site, [label_origin(token, held_id) for held_id in ids])
    with site.database.writing() as connection:
        ids = in_time(connection)
        closed_then = sa.exists().where(theirs, undoable.c.id == copies.c.id, undoable.c.closed == copies.c.closed)
        for batch in batches(ids):
            these = copies.update().where(copies.c.id.in_(batch), in_scope(reviewer), closed_then)
            connection.execute(these.values(state="held", closed=None, closed_by=""))
            has_held_copy = sa.exists().where(copies.c.id == held.c.id, copies.c.state == "held")
            connection.execute(
                held.update().where(held.c.id.in_(batch), has_held_copy).values(state="held", closed=None)
            )
        connection.execute(undoable.delete().where(theirs))
    return ids
