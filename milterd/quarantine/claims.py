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
from milterd.quarantine.index import CopyKey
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


def claimants(connection: sa.Connection, ids: Sequence[str]) -> dict[CopyKey, str]:
    """Name who is working on each claimed copy of these messages."""
    is_live = sa.func.abs(claims.c.time - time.time()) < CLAIM_SECONDS
    rows = connection.execute(claims.select().where(claims.c.id.in_(ids), is_live))
    return {(row.id, row.position): row.reviewer for row in rows}


def _settle(connection: sa.Connection, token: str, marks: bytes | bytearray) -> None:
    """Record what became of the copies that were sent under a claim, and free them all."""
    rows = connection.execute(claims.delete().where(claims.c.token == token).returning(*claims.c)).all()
    doubted, delivered = (
        [(row.id, row.position) for row in rows if mark in marks[row.position : row.position + 1]]
        for mark in (Mark.IN_DOUBT, Mark.DELIVERED)
    )
    index.update_copies(connection, doubted, doubted=time.time())
    if delivered:
        index.close_copies(connection, delivered, "released", rows[0].reviewer, time.time())


class ReleaseClaim:
    def __init__(self, token: str, descriptor: int) -> None:
        self._token, self._descriptor = token, descriptor
        self.marks = bytearray()
        """It is empty until copies have been claimed."""

    def take(self, connection: sa.Connection, keys: Sequence[CopyKey], reviewer: str) -> None:
        """Claim copies that `claimants` showed to be free in this transaction."""
        self.marks += bytes([Mark.WAITING]) * (1 + max(position for _, position in keys))
        os.write(self._descriptor, self.marks)
        connection.execute(claims.delete().where(sa.tuple_(claims.c.id, claims.c.position).in_(keys)))
        claim = claims.insert().values(token=self._token, reviewer=reviewer, time=time.time())
        connection.execute(claim, [{"id": held_id, "position": position} for held_id, position in keys])

    def mark(self, positions: Iterable[int], mark: Mark) -> None:
        for position in positions:
            self.marks[position] = mark
        with suppress(OSError):  # A file system that copies on write may be full. The database is then the record.
            os.pwrite(self._descriptor, self.marks, 0)

    def settle(self, connection: sa.Connection) -> None:
        _settle(connection, self._token, self.marks)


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
                    _settle(connection, path.name, path.read_bytes())
                path.unlink()
