"""Which file a backup goes to or comes from, when the admin names a file or a folder."""

import os
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from milterd.errors import MilterdError
from milterd.storage.files import make_directory, remove_leftovers

MARK = b"milterd backup, format 1"
"""The comment of the ZIP file."""
_FILE_NAME = "milterd-{}.zip"
_ANY_TIME = "[0-9]" * 8 + "-" + "[0-9]" * 6


def is_backup(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        return archive.comment == MARK
    return False


def file_to_write(target: str) -> Path:
    """A new name is a folder's, which is then made, if it ends in a slash or has no extension such as .zip."""
    path = Path(target)
    if not path.parent.is_dir():
        raise MilterdError(f"there is no folder {path.parent}", "create it, or name another place")
    if target.endswith("/") or not (path.suffix or os.path.lexists(path)):
        make_directory(path)
        if not path.is_dir():
            raise MilterdError(f"{path} is not a folder", "move it away, or name another place")
    if path.is_dir():
        remove_leftovers(path, _FILE_NAME.format(_ANY_TIME))  # A backup that was killed has left its part.
        path /= _FILE_NAME.format(time.strftime("%Y%m%d-%H%M%S", time.gmtime()))
    if os.path.lexists(path) and not (path.is_file() and is_backup(path)):
        raise MilterdError(f"{path} exists and is not a milterd backup", "name another file")
    return path


def file_to_read(source: Path) -> Path:
    """In a folder, it is the newest backup."""
    path = max(source.glob(_FILE_NAME.format(_ANY_TIME)), default=None) if source.is_dir() else source
    if path is None:
        raise MilterdError(f"{source} has no file named like {_FILE_NAME.format('TIME')}", "name the backup itself")
    if not is_backup(path):
        raise MilterdError(f"{path} is cut short, or no backup of this milterd", "name one from `database backup`")
    return path
