"""Claims let one reviewer work on a copy, for as long as a mail server takes, while no lock stops anyone else.

A claim is a row for each copy, and a file on the claimant's host that has a byte for each recipient. The file is
written before anything is sent, and a byte is overwritten when the mail server has accepted that recipient. Overwriting
needs no room and no database, so a delivery is remembered even if the disk fills or the database fails at that moment.
The claimant locks the file. One that is not locked was abandoned, and indexing records what it says.
"""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from milterd.quarantine import index
from milterd.quarantine.index import CopyKey
from milterd.storage.database import metadata
from milterd.storage.files import is_locked, make_directory, open_private
from milterd.storage.site import Site

CLAIM_SECONDS = 900
"""A claim lapses after this time, in case its host has gone for good."""
_WAITING, _DELIVERED = b"-", b"D"

claims = sa.Table(
    "held_claims",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("reviewer", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
)


def _folder(site: Site) -> Path:
    return site.store.held / "claims"


def claimants(connection: sa.Connection, ids: Sequence[str]) -> dict[CopyKey, str]:
    """Name who is working on each claimed copy of these messages."""
    is_live = sa.func.abs(claims.c.time - time.time()) < CLAIM_SECONDS
    rows = connection.execute(claims.select().where(claims.c.id.in_(ids), is_live))
    return {(row.id, row.position): row.reviewer for row in rows}


def _settle(connection: sa.Connection, token: str, delivered: Sequence[int]) -> None:
    """Record the deliveries that were made under a claim, and free its other copies."""
    rows = connection.execute(claims.delete().where(claims.c.token == token).returning(*claims.c)).all()
    if keys := [(row.id, row.position) for row in rows if row.position in delivered]:
        index.close_copies(connection, keys, "released", rows[0].reviewer, time.time())


class Claim:
    def __init__(self, token: str, descriptor: int) -> None:
        self._token, self._descriptor = token, descriptor
        self.delivered: list[int] = []
        """The positions of the recipients that the mail server has accepted."""
        self.is_open = False
        """The database may have rows for this claim."""

    def take(self, connection: sa.Connection, keys: Sequence[CopyKey], reviewer: str) -> None:
        """Claim copies that `claimants` showed to be free in this transaction."""
        if keys:
            self.is_open, now = True, time.time()
            connection.execute(claims.delete().where(sa.tuple_(claims.c.id, claims.c.position).in_(keys)))
            rows = [dict(zip(claims.c.keys(), (*key, self._token, reviewer, now), strict=True)) for key in keys]
            connection.execute(claims.insert(), rows)

    def note_delivered(self, positions: Iterable[int]) -> None:
        for position in positions:
            self.delivered.append(position)
            with suppress(OSError):  # A file system that copies on write may be full. The database is then the record.
                os.pwrite(self._descriptor, _DELIVERED, position)

    def settle(self, connection: sa.Connection) -> None:
        _settle(connection, self._token, self.delivered)


@contextmanager
def new_claim(site: Site, recipients: int = 0) -> Iterator[Claim]:
    """Give an empty claim, which the block must settle. If the block raises, the next indexing does so.

    A claim under which mail is sent covers one message, and needs the number of its `recipients`.
    """
    token = secrets.token_hex(8)
    path = make_directory(_folder(site)) / token
    hidden = path.with_name("." + token)
    descriptor = open_private(hidden, os.O_EXCL)
    claim = Claim(token, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, _WAITING * recipients)
        hidden.rename(path)
        yield claim
        claim.is_open = False
    finally:
        hidden.unlink(missing_ok=True)
        if not claim.is_open:
            path.unlink(missing_ok=True)
        os.close(descriptor)


def settle_abandoned(site: Site) -> None:
    """Settle the claims of this host's reviewers who were killed, or who could not write to the database."""
    for path in _folder(site).glob("[!.]*"):
        with suppress(FileNotFoundError):
            if not is_locked(path):
                delivered = [place for place, mark in enumerate(path.read_bytes()) if mark == _DELIVERED[0]]
                with site.database.writing() as connection:
                    _settle(connection, path.name, delivered)
                path.unlink()
