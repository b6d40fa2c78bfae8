"""Take back a deletion or a confirmation, with its label, while the message's file is still kept.

All copies of one action are closed at one moment. That moment and the reviewer's name are all that undoing needs.
"""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine.index import copies, held
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import in_scope
from milterd.storage.database import batches
from milterd.storage.site import Site

UNDO_SECONDS = 600


def label_origin(held_id: str, moment: float) -> str:
    return f"confirm:{held_id} {moment!r}"


def is_undoable(reviewer: Reviewer) -> sa.ColumnElement[bool]:
    """This condition needs a copy's row, joined with its message's."""
    now = time.time()
    is_theirs = copies.c.state.in_(("deleted", "confirmed")) & (copies.c.closed_by == reviewer.name)
    return is_theirs & in_scope(reviewer) & (copies.c.closed > now - UNDO_SECONDS) & (held.c.kept_until > now)


def undo(site: Site, reviewer: Reviewer, moment: float, only: Sequence[str] = ()) -> list[str]:
    """Hold again what the reviewer closed at that moment, or `only` those messages of it. Returns their IDs."""
    from milterd.corrections.applying import take_back  # Listing held mail is spared its libraries.

    def in_time(connection: sa.Connection) -> list[str]:
        query = sa.select(held.c.id).join(copies, held.c.id == copies.c.id).where(is_undoable(reviewer), *these)
        if ids := connection.scalars(query.distinct()).all():
            return list(ids)
        raise MilterdError(f"that can no longer be undone: it already was, or {UNDO_SECONDS // 60} minutes have passed")

    these = [copies.c.closed == moment, copies.c.id.in_(only) if only else sa.true()]
    with site.database.reading() as connection:
        ids = in_time(connection)
    # The labels go first, so that after a crash the undoing can simply be repeated.
    take_back(site, [label_origin(held_id, moment) for held_id in ids])
    with site.database.writing() as connection:
        for batch in batches(ids := in_time(connection)):
            closed_then = copies.update().where(copies.c.id.in_(batch), copies.c.closed_by == reviewer.name, *these)
            connection.execute(closed_then.values(state="held", closed=None, closed_by=""))
            connection.execute(held.update().where(held.c.id.in_(batch)).values(state="held", closed=None))
    return ids
