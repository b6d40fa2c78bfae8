"""Back up a live site as one private ZIP file, and restore one.

The file holds a store as it stood at one moment, with its database as SQLite whatever the site uses. So any backup
can be restored to either database.
"""

import errno
import os
import re
import shutil
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from milterd.backup.places import MARK, file_to_read, file_to_write
from milterd.backup.transfer import Contents, copy_site, require_unused, take_over
from milterd.backup.verify import verify_copy
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.models.manifests import generation_ids, make_current, remove_generation
from milterd.models.registry import follow_site, read_learning
from milterd.quarantine.spool import damaged_folder
from milterd.samples.samples import drop_readings, read_again
from milterd.storage.database import DatabaseError
from milterd.storage.files import file_lock, finished_files, make_directory, sync_directory, temporary_name, writing
from milterd.storage.layout import OUTBOXES, Store
from milterd.storage.site import Site
from milterd.storage.state import state
from milterd.system.owner import as_caller

_NAME = r"[^./\0][^/\0]*"
_MEMBER = re.compile(rf"milterd\.sqlite|(generations|held|outbox)/{_NAME}/{_NAME}")
# bzip2 makes a backup a quarter smaller than deflate does, but is too slow for gigabytes of decisions or held mail.
_MAX_BZIP2_BYTES = 100_000_000


@contextmanager
def _stage(store: Store) -> Iterator[Store]:
    """A scratch store inside the real one, so that files pass between the two without being copied."""
    folder = temporary_name(store.path / "backup")
    with file_lock(store.locks / "backup"):
        try:
            yield Store(folder).create()
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _opened(stage: Store) -> closing[Site]:
    return closing(Site(Config(store=str(stage.path))))


def _link_files(source: Store, target: Store) -> None:
    """Give the target the generations, held mail and outboxes. None of these files ever changes once it is there."""
    folders = [source.generations / generation for generation in generation_ids(source)]
    folders += [source.held_new, source.held_indexed, damaged_folder(source)]
    for folder in filter(Path.is_dir, (*folders, *source.outboxes)):
        copy = make_directory(target.path / folder.relative_to(source.path))
        for path in filter(Path.is_file, finished_files(folder)):
            with suppress(FileExistsError, FileNotFoundError):
                os.link(path, copy / path.name, follow_symlinks=False)
        sync_directory(copy)


def _copy_database(site: Site, reader: sa.Connection, stage: Store) -> None:
    if site.database.shared:
        with _opened(stage) as copy:
            copy_site(reader, copy)
    else:  # Page by page, which is far quicker than row by row.
        with closing(sqlite3.connect(stage.database)) as file:
            reader.connection.backup(file)


def _snapshot(site: Site, stage: Store) -> None:
    with ExitStack() as transaction:
        with site.database.lock("trainer"), ExitStack() as locks:
            follow_site(site, check_all=True)
            # Whoever hands files over to the database holds one of these locks, so now no file is between the two.
            for lock in (*map(site.store.outbox_lock, OUTBOXES), site.store.locks / "spool"):
                locks.enter_context(file_lock(lock))
            _link_files(site.store, stage)
            reader = transaction.enter_context(site.database.reading())
            reader.execute(state.select()).all()  # The first read fixes what the transaction sees.
        _copy_database(site, reader, stage)


def _pack(stage: Store, file: BinaryIO) -> None:
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        archive.comment = MARK
        for member in sorted(stage.path.rglob("*")):
            name = str(member.relative_to(stage.path))
            if _MEMBER.fullmatch(name) and member.is_file() and not member.is_symlink():
                if member.is_relative_to(stage.held) or member.stat().st_size > _MAX_BZIP2_BYTES:
                    archive.write(member, name, zipfile.ZIP_DEFLATED, compresslevel=1)
                else:
                    archive.write(member, name, zipfile.ZIP_BZIP2)


def back_up(site: Site, target: str) -> Path:
    """Write a backup to a file or into a folder, and return its path. A damaged site leaves earlier backups alone."""
    with as_caller(target):
        path = file_to_write(target)
        with writing(path) as file, as_caller(site.store.path), _stage(site.store) as stage:
            try:
                _snapshot(site, stage)
                with _opened(stage) as copy:
                    verify_copy(site, copy)
                    drop_readings(copy)
            except sqlite3.Error as error:
                fix = "check the store's free space, and run `milterd doctor`"
                raise MilterdError(f"no backup was written: cannot copy {site.database.name}: {error}", fix) from None
            except MilterdError as error:
                raise error.within("no backup was written") from None
            _pack(stage, file)
    return path


def _unpack(file: BinaryIO, stage: Store) -> None:
    with zipfile.ZipFile(file) as archive:
        archive.getinfo(stage.database.name)
        for member in archive.infolist():
            name = member.filename
            if not _MEMBER.fullmatch(name):
                raise zipfile.BadZipFile(f"{name[:100]!r} has no place in a store")
            if member.comment:  # We write none. A wrong length makes one out of the entries that follow.
                raise zipfile.BadZipFile("its list of files is cut short")
            make_directory((stage.path / name).parent)
            with archive.open(member) as packed, writing(stage.path / name) as unpacked:
                shutil.copyfileobj(packed, unpacked)


def _unpack_sound(path: Path, stage: Store) -> None:
    """Unpack a backup into the stage, and refuse one that is damaged."""
    with as_caller(path), path.open("rb") as file, as_caller(stage.path):
        try:
            _unpack(file, stage)
            with _opened(stage) as saved:
                saved.database.check_pages()
        except Exception as error:  # zipfile and its decompressors fail in a dozen ways.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # The disk is at fault.
                raise
            cause = "its database cannot be read" if isinstance(error, DatabaseError) else error
            raise MilterdError(f"the backup {path} is damaged ({cause})", "use another") from None


def _fill(site: Site, saved: Site) -> None:
    """The database comes last, so that what an interruption leaves is either empty or fit for the daemon."""
    read_again(saved)
    for generation in generation_ids(saved.store):
        remove_generation(site.store, generation)  # The store's own copy may be what was damaged.
    _link_files(saved.store, site.store)
    site.store.current.unlink(missing_ok=True)
    if active := read_learning(saved).active:
        make_current(site.store, active)
    with saved.database.reading() as reader:
        copy_site(reader, site)


def restore(config: Config, source: Path) -> tuple[Path, Contents]:
    """Fill an empty database from a backup, or from the newest in a folder. Returns its path, and what is there now.

    Held mail and labels that are in the store are kept. A failed try can be repeated.
    """
    with as_caller(source):
        path = file_to_read(source)
    with closing(Site(config)) as site:
        try:
            require_unused(site)
        except DatabaseError:
            if site.database.shared:
                raise
            name = site.database.name
            raise MilterdError(f"cannot restore over the damaged {name}", f"move {name}* away") from None
        with _stage(site.store) as stage:
            _unpack_sound(path, stage)
            with _opened(stage) as saved:
                _fill(site, saved)
        return path, take_over(site)
