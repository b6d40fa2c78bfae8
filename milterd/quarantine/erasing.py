"""Remove all that the quarantine has of one recipient."""

import time

import sqlalchemy as sa

from milterd.quarantine import index, indexing, links
from milterd.quarantine.index import IS_CLOSED, contents, copies, families, held
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import in_scope
from milterd.storage.database import batches
from milterd.storage.site import Site


def erase_held(site: Site, address: str) -> int:
    """Remove the held mail, its history and the links of an address or @domain. Returns how many copies were held.

    A message's file stays while it is held for someone else.
    """
    owner, erased = Reviewer.limited("", [address]), 0
    indexing.index_spool(site)
    with site.database.reading() as connection:
        ids = connection.scalars(sa.select(copies.c.id).where(in_scope(owner)).distinct()).all()
    for batch in batches(ids):
        theirs = in_scope(owner) & copies.c.id.in_(batch)
        is_nobodys = held.c.id.in_(batch) & ~sa.exists().where(copies.c.id == held.c.id, copies.c.state != "delivered")
        with indexing.closing(site) as connection:
            waiting = connection.execute(copies.select().where(theirs, copies.c.state == "held")).all()
            index.close_copies(connection, waiting, "deleted", "", time.time())
            connection.execute(copies.delete().where(theirs))
            # Another host may have the file. It needs the row, though none of its text, to know that it can remove it.
            connection.execute(held.update().where(is_nobodys).values(kept_until=0, search="", summary=index.ERASED))
            for table in (contents, families):
                connection.execute(table.delete().where(table.c.id.in_(sa.select(held.c.id).where(is_nobodys))))
        with site.database.writing() as connection:
            index.forget(connection, is_nobodys, IS_CLOSED, held.c.spool == "")
        erased += len(waiting)
    links.forget(site, owner.scope)
    return erased
