"""What a running daemon shows of itself in the store, for `status`. It is held as locks, so it ends with the daemon."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from milterd.errors import MilterdError
from milterd.storage import SCHEMA_VERSION
from milterd.storage.files import is_locked, write_file
from milterd.storage.layout import Store
from milterd.system.sockets import Address, describe, parse_socket

SignName = Literal["daemon", "this-version", "no-model", "older-model"]
"""A daemon runs; it uses the same schema as this process; a worker can read no model; a worker has refused the current
model, and scans with an older one.
"""


def _path(store: Store, name: SignName) -> Path:
    return store.locks / (f"schema-{SCHEMA_VERSION}" if name == "this-version" else name)


class Sign:
    """A sign shows for as long as any living process shows it. Where its file cannot be made, it never shows."""

    def __init__(self, store: Store, name: SignName) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):  # A lock needs no right to write, so it works on a disk that has turned read-only.
            self._descriptor = os.open(_path(store, name), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def show(self, shown: bool = True) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH if shown else fcntl.LOCK_UN)


def is_shown(store: Store, name: SignName) -> bool:
    return is_locked(_path(store, name))


def runs_earlier_daemon(store: Store) -> bool:
    return is_shown(store, "daemon") and not is_shown(store, "this-version")


def announce_daemon(store: Store, address: Address) -> None:
    """Show that a daemon runs, and where it listens. Raises OSError, after showing it, if the store is not writable."""
    Sign(store, "this-version").show()
    Sign(store, "daemon").show()
    absolute = str(Path(address).absolute()) if isinstance(address, str) else address
    write_file(store.locks / "socket", os.fsencode(describe(absolute)), sync=False)


def announce_reload(store: Store) -> None:
    with suppress(OSError):
        os.utime(store.locks / "socket")


def has_earlier_settings(store: Store, settings: Path) -> bool:
    """Tell whether a daemon runs that has neither started nor reloaded since the file was written."""
    with suppress(OSError):
        return is_shown(store, "daemon") and (store.locks / "socket").stat().st_mtime < settings.stat().st_mtime
    return False


def announced_address(store: Store) -> Address | None:
    with suppress(OSError, MilterdError):
        return parse_socket(os.fsdecode((store.locks / "socket").read_bytes()))
    return None
