"""Durable, private files, and locks on files."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from milterd.system.owner import has_roots_rights

_LEFTOVER_SECONDS = 3600


def hand_to_owner(path: Path) -> None:
    """Give what root writes into a user's folder, such as a backup or an export, to that user."""
    if has_roots_rights() and (owner := path.parent.stat()).st_uid:
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> Path:
    with suppress(FileExistsError):
        path.mkdir(0o700)
        hand_to_owner(path)
        sync_directory(path.parent)
    return path


def open_private(path: Path, flags: int = 0) -> int:
    """Open for writing, creating the file if need be, and return the descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600)
    hand_to_owner(path)
    return descriptor


def temporary_name(path: Path) -> Path:
    """Readers skip names that start with a dot, and the daemon removes those that a crash leaves."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}")


def remove_leftovers(folder: Path, pattern: str) -> None:
    """Remove what has long had the `temporary_name` of a name that fits the pattern."""
    for leftover in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}"):
        with suppress(FileNotFoundError):
            details = leftover.lstat()
            if time.time() - details.st_mtime >= _LEFTOVER_SECONDS:
                remove = shutil.rmtree if stat.S_ISDIR(details.st_mode) else os.unlink
                remove(leftover)


@contextmanager
def writing(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. With `sync`, it is on the disk when the block ends."""
    temporary = temporary_name(path)
    try:
        with os.fdopen(open_private(temporary, os.O_EXCL), "wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary.rename(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    if sync:
        sync_directory(path.parent)


def write_file(path: Path, content: bytes, sync: bool = True) -> None:
    with writing(path, sync) as file:
        file.write(content)


@contextmanager
def appearing(folder: Path) -> Iterator[Path]:
    """Give a folder to fill, which then takes the name `folder` in one step."""
    temporary = make_directory(temporary_name(folder))
    try:
        yield temporary
        temporary.rename(folder)
        sync_directory(folder.parent)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def age_of(path: Path | str) -> float:
    """Return the seconds since a file was written. One that is missing is endlessly old."""
    try:
        return time.time() - os.stat(path).st_mtime  # noqa: PTH116
    except OSError:
        return float("inf")


def finished_files(folder: Path) -> list[Path]:
    """List by name, less those still being written."""
    return [folder / name for name in sorted(os.listdir(folder)) if name[0] != "."]  # noqa: PTH208


@contextmanager
def file_lock(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock that ends with the process. Without `wait`, gives False if another has it."""
    descriptor = open_private(path)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Find out without creating or changing anything."""
    with ExitStack() as stack:
        try:
            # Those who ask take turns, by a lock on the folder. Otherwise one would see the other's trial.
            for place, wait in ((path.parent, 0), (path, fcntl.LOCK_NB)):
                descriptor = os.open(place, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | wait)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
    return False
