"""Where things lie in a store's folder. model_store/README.md describes each."""

import os
from pathlib import Path

from milterd.errors import MilterdError
from milterd.storage.files import make_directory

# A backup locks the outboxes in this order. Handing over corrections also hands over the others, so they come first.
OUTBOXES = ("corrections", "decisions", "senders")
RETIRED_OUTBOXES = ("labels", "moves")
"""Versions 0.1 and 0.2 wrote these. Their files become corrections when those are next handed over."""


class Store:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.database = self.path / "milterd.sqlite"
        self.current = self.path / "current"
        self.generations = self.path / "generations"
        self.incoming = self.path / "incoming"
        self.locks = self.path / "locks"
        self.held = self.path / "held"
        self.held_new = self.held / "new"
        self.held_indexed = self.held / "indexed"
        self.held_bytes = self.held / "bytes"
        self.outbox = self.path / "outbox"
        self.outboxes = [self.outbox / name for name in (*OUTBOXES, *RETIRED_OUTBOXES)]
        self.outgoing = self.path / "outgoing"
        self.senders = self.path / "senders"
        self.dovecot = self.path / "dovecot"
        """`dovecot install` leaves this empty file, which says that each mailbox decides at delivery."""

    @property
    def folders(self) -> list[Path]:
        held = [self.held, self.held_new, self.held_indexed]
        caches = [self.senders, self.outgoing]
        return [self.generations, self.incoming, self.locks, *held, self.outbox, *self.outboxes, *caches]

    def outbox_lock(self, name: str) -> Path:
        """Whoever hands an outbox's files over to the database holds this lock."""
        return self.locks / f"outbox-{name}"

    def require(self) -> "Store":
        """Refuse a store that is not there: a mistyped path must not look like an empty site."""
        try:
            os.scandir(self.path).close()
        except FileNotFoundError:
            raise MilterdError(
                f"there is no store at {self.path}", "run `milterd train`, or name one with --store"
            ) from None
        except OSError as error:
            raise self._unusable(error) from None
        return self

    def create(self) -> "Store":
        """Make whatever is missing."""
        try:
            self.path.absolute().parent.mkdir(parents=True, exist_ok=True)
            for folder in (self.path, *self.folders):
                make_directory(folder)
        except OSError as error:
            raise self._unusable(error) from None
        return self

    def _unusable(self, error: OSError) -> MilterdError:
        return MilterdError(
            f"cannot use the store {self.path}: {error.strerror}", "run as its owner or root, or use --store"
        )
