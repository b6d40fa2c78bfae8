"""Back up a live site as one private ZIP file, and restore one.

The file holds a store as it stood at one moment, with its database as SQLite whatever the site uses. So any backup
can be restored to either database.
"""

import os
import re
import shutil
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from milterd.backup.transfer import copy_site, require_unused
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.models.manifests import generation_ids, remove_generation
from milterd.models.registry import follow_site
from milterd.quarantine.spool import damaged_folder
from milterd.storage.database import DatabaseError
from milterd.storage.files import file_lock, finished_files, make_directory, sync_directory, temporary_name, writing
from milterd.storage.layout import OUTBOXES, Store
from milterd.storage.site import Site
from milterd.storage.state import state

_MARK = b"milterd backup, format 1"
_NAME = r"[^./\0][^/\0]*"
_MEMBER = re.compile(rf"milterd\.sqlite|(generations|held|outbox)/{_NAME}/{_NAME}")


@contextmanager
def _stage(store: Store) -> Iterator[Store]:
    """A scratch store inside the real one, so that files pass between the two without being copied."""
    folder = temporary_name(store.path / "backup")
    with file_lock(store.locks / "backup"):
        try:
            yield Store(folder).create()
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _link_files(source: Store, target: Store) -> None:
    """Give the target the generations, held mail and outboxes. None of these files ever changes once it is there."""
    folders = [source.generations / generation for generation in generation_ids(source)]
    folders += [source.held_new, source.held_indexed, damaged_folder(source)]
    for folder in filter(Path.is_dir, (*folders, *source.outboxes)):
        copy = make_directory(target.path / folder.relative_to(source.path))
        for path in finished_files(folder):
            with suppress(FileExistsError, FileNotFoundError):
                os.link(path, copy / path.name, follow_symlinks=False)
        sync_directory(copy)


def _copy_database(site: Site, reader: sa.Connection, stage: Store) -> None:
    if site.database.shared:
        with closing(Site(Config(store=str(stage.path)))) as copy:
            copy_site(reader, copy)
    else:  # Page by page, which is far quicker than row by row.
        with closing(sqlite3.connect(stage.database)) as file:
            reader.connection.backup(file)


def _snapshot(site: Site, stage: Store) -> None:
    with ExitStack() as transaction:
        with site.database.lock("trainer"), ExitStack() as locks:
            follow_site(site)
            # Whoever hands files over to the database holds one of these locks, so now no file is between the two.
            for lock in (*map(site.store.outbox_lock, OUTBOXES), site.store.locks / "spool"):
                locks.enter_context(file_lock(lock))
            _link_files(site.store, stage)
            reader = transaction.enter_context(site.database.reading())
            reader.execute(state.select()).all()  # The first read fixes what the transaction sees.
        _copy_database(site, reader, stage)


def is_backup(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == _MARK
    return False


def back_up(site: Site, path: Path) -> None:
    """Write `path` whole or not at all. It replaces an earlier backup, but no other file."""
    if os.path.lexists(path) and not (path.is_file() and is_backup(path)):
        raise MilterdError(f"{path} exists and is not a milterd backup", "name another file")
    if not path.parent.is_dir():
        raise MilterdError(f"there is no folder {path.parent}", "create it, or name another file")
    with writing(path) as file, _stage(site.store) as stage:
        try:
            _snapshot(site, stage)
        except sqlite3.Error as error:
            raise MilterdError(f"cannot copy {site.database.name}: {error}", "check the store's free space") from None
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.comment = _MARK
            for member in sorted(stage.path.rglob("*")):
                name = str(member.relative_to(stage.path))
                # Root must not be led by a link into reading a file that the store's owner cannot.
                if _MEMBER.fullmatch(name) and member.is_file() and not member.is_symlink():
                    archive.write(member, name)


def _unpack(path: Path, stage: Store) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo(stage.database.name)
            for name in archive.namelist():
                if not _MEMBER.fullmatch(name):
                    raise zipfile.BadZipFile(f"{name[:100]!r} has no place in a store")
                make_directory((stage.path / name).parent)
                with archive.open(name) as packed, writing(stage.path / name) as file:
                    shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError) as error:
        raise MilterdError(f"the backup {path} is damaged ({error})", "use another") from None


def restore(site: Site, path: Path) -> None:
    """Fill an empty database. Held mail and labels that are in the store are kept. A failed try can be repeated."""
    if not is_backup(path):
        raise MilterdError(f"{path} is cut short, or no backup of this milterd", "name one from `database backup`")
    try:
        require_unused(site)
    except DatabaseError:
        if site.database.shared:
            raise
        raise MilterdError(
            f"cannot restore over the damaged {site.database.name}", f"move {site.database.name}* away"
        ) from None
    with _stage(site.store) as stage:
        _unpack(path, stage)
        with closing(Site(Config(store=str(stage.path)))) as saved, saved.database.reading() as reader:
            for generation in generation_ids(stage):
                remove_generation(site.store, generation)  # The store's own copy may be what was damaged.
            _link_files(stage, site.store)
            copy_site(reader, site)
    follow_site(site)
