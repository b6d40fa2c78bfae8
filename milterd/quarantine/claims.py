"""Claims let one reviewer work on a copy, for as long as a mail server takes, while no lock stops anyone else.

A claim is a row for each copy, and a file on the claimant's host that has a byte for each recipient. A byte is
overwritten just before the message is sent, and again when the mail server has answered. Overwriting needs no room and
no database, so a delivery, or the doubt about one, outlives a full disk, a failed database and a crash.
The claimant locks the file. One that is not locked was abandoned, and indexing records what it says.
"""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path

import sqlalchemy as sa

from milterd.quarantine import index
from milterd.quarantine.index import Copy
from milterd.storage.database import metadata
from milterd.storage.files import is_locked, make_directory, open_private
from milterd.storage.site import Site

CLAIM_SECONDS = 900
"""A claim lapses after this time, in case its host has gone for good."""

claims = sa.Table(
    "held_claims",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("reviewer", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
)


class Mark(IntEnum):
    WAITING = ord("-")
    IN_DOUBT = ord("?")
    DELIVERED = ord("D")


def _folder(site: Site) -> Path:
    return site.store.held / "claims"


def claimants(connection: sa.Connection, some: Sequence[Copy]) -> dict[str, str]:
    """Name who is working on any of these copies, by the ID of its message."""
    keys = {(copy.id, copy.position) for copy in some}
    rows = connection.execute(claims.select().where(sa.func.abs(claims.c.time - time.time()) < CLAIM_SECONDS))
    return {row.id: row.reviewer for row in rows if (row.id, row.position) in keys}


def _settle(connection: sa.Connection, token: str, marks: dict[int, int]) -> None:
    """Record what became of the copies that were sent under a claim, and free them all."""
    rows = connection.execute(claims.delete().where(claims.c.token == token).returning(*claims.c)).all()
    doubted = [row for row in rows if marks.get(row.position) == Mark.IN_DOUBT]
    index.update_copies(connection, doubted, doubted=time.time())
    if delivered := [row for row in rows if marks.get(row.position) == Mark.DELIVERED]:
        index.close_copies(connection, delivered, "released", rows[0].reviewer, time.time())


class ReleaseClaim:
    def __init__(self, token: str, descriptor: int) -> None:
        self._token, self._descriptor = token, descriptor
        self.marks = bytearray()
        """It is empty until copies have been claimed."""

    def take(self, connection: sa.Connection, some: Sequence[Copy], reviewer: str) -> None:
        """Claim copies that `claimants` showed to be free in this transaction."""
        self.marks += bytes([Mark.WAITING]) * (1 + max(copy.position for copy in some))
        os.write(self._descriptor, self.marks)
        lapsed = (claims.c.id == some[0].id) & claims.c.position.in_(copy.position for copy in some)
        connection.execute(claims.delete().where(lapsed))
        claim = claims.insert().values(id=some[0].id, token=self._token, reviewer=reviewer, time=time.time())
        connection.execute(claim, [{"position": copy.position} for copy in some])

    def mark(self, positions: Iterable[int], mark: Mark) -> None:
        for position in positions:
            self.marks[position] = mark
        with suppress(OSError):  # A file system that copies on write may be full. The database is then the record.
            os.pwrite(self._descriptor, self.marks, 0)

    def settle(self, connection: sa.Connection) -> None:
        _settle(connection, self._token, dict(enumerate(self.marks)))


@contextmanager
def new_claim(site: Site) -> Iterator[ReleaseClaim]:
    """Give an empty claim on one message, which the block must settle. If it raises, the next indexing does so."""
    token = secrets.token_hex(8)
    path = make_directory(_folder(site)) / token
    hidden = path.with_name("." + token)  # Until it is locked, the file must not look abandoned.
    descriptor = open_private(hidden, os.O_EXCL)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        hidden.rename(path)
        yield ReleaseClaim(token, descriptor)
        path.unlink()
    finally:
        hidden.unlink(missing_ok=True)
        os.close(descriptor)


def settle_abandoned(site: Site) -> None:
    """Settle the claims of this host's reviewers who were killed, or who could not write to the database."""
    for path in _folder(site).glob("[!.]*"):
        with suppress(FileNotFoundError):
            if not is_locked(path):
                with site.database.writing() as connection:
                    _settle(connection, path.name, dict(enumerate(path.read_bytes())))
                path.unlink()
