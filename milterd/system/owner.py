"""Root works on a store with the file rights of the store's owner, so that a link planted there gains nothing.

Only the IDs that Linux checks for file access change (setfsuid), and only for the calling thread and for the threads
and forks that it starts. A program that is executed runs as root again. For other users nothing here has any effect.
"""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from milterd.errors import MilterdError

_NO_GROUP = 65534
_PR_SET_PDEATHSIG, _PR_GET_PDEATHSIG = 1, 2
_CAPABILITY_VERSION, _CAP_DAC_READ_SEARCH = 0x20080522, 1 << 2


class _Owner(NamedTuple):
    store: Path
    uid: int
    gid: int
    reads_all: bool = False


_owner: _Owner | None = None
"""It is set for as long as `as_owner` lasts."""


def _absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


@cache
def _libc() -> Any:
    import ctypes  # Most commands never need it, and it takes time to import.

    return ctypes.CDLL(None)


def _file_uid() -> int:
    return int(_libc().setfsuid(-1)) & 0xFFFFFFFF  # An invalid ID changes nothing, and returns the present one.


def _take(owner: _Owner | None) -> None:
    """Take the owner's rights, or with None root's own."""
    import ctypes

    libc, death_signal = _libc(), ctypes.c_int()
    libc.prctl(_PR_GET_PDEATHSIG, ctypes.byref(death_signal))
    libc.setfsgid(owner.gid if owner else os.getegid())
    libc.setfsuid(owner.uid if owner else 0)
    libc.prctl(_PR_SET_PDEATHSIG, death_signal)  # A change of IDs makes the kernel forget `die_with_parent`.
    if owner and _file_uid() != owner.uid:
        raise MilterdError(f"this root may not act as user {owner.uid}", "run milterd as the store's owner")
    if owner and owner.reads_all:
        header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        libc.capget(header, sets)
        sets[0] |= _CAP_DAC_READ_SEARCH
        libc.capset(header, sets)


def _owner_of(place: Path) -> os.stat_result:
    with suppress(OSError):
        if (target := place.stat()).st_uid:
            return target
    return place.lstat()  # A user's link to a folder of root's gives only that user's rights.


def _account(owner: os.stat_result) -> tuple[str, list[int]]:
    """Return the user's name and groups, the main group first."""
    with suppress(KeyError):
        user = pwd.getpwuid(owner.st_uid)
        return user.pw_name, [user.pw_gid, *os.getgrouplist(user.pw_name, user.pw_gid)]
    return str(owner.st_uid), [owner.st_gid or _NO_GROUP]


def _can_reach(store: Path) -> bool:
    """Say whether the present rights reach the store, and Python, the libraries and milterd itself."""
    try:
        store.lstat()
        for module in (os.__file__, msgspec.__file__, __file__):
            Path(module).open("rb").close()
    except PermissionError:
        return False
    return True


def _refuse_links_out_of(store: Path) -> None:
    inside = store.resolve()
    for folder, subfolders, files in os.walk(inside):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in subfolders + files)):
            if not Path(os.path.realpath(link)).is_relative_to(inside):
                raise MilterdError(f"the link {link} leads out of the store", "remove it, or run as the store's owner")


@contextmanager
def as_owner(store: str | Path) -> Iterator[None]:
    """Use files with the rights of the store's owner until the block ends."""
    global _owner
    store = _absolute(store)
    # A store that is yet to be made will belong to the owner of the folder above it.
    place = next(place for place in (store, *store.parents) if os.path.lexists(place))
    if os.geteuid() or _owner or not (facts := _owner_of(place)).st_uid:
        yield
        return
    (name, groups), own_groups = _account(facts), os.getgroups()
    try:
        os.setgroups(groups)
        _take(_owner := _Owner(store, facts.st_uid, groups[0]))
        if not _can_reach(place):
            # The store or milterd lies under a private folder such as /root, so root's right to read has to stay.
            _take(_owner := _owner._replace(reads_all=True))
            _refuse_links_out_of(store)
        yield
    except PermissionError as error:
        if not error.filename or not _absolute(os.fsdecode(error.filename)).is_relative_to(store):
            raise
        raise MilterdError(f"the store's owner, {name}, may not use {error.filename}", "run `milterd doctor`") from None
    finally:
        _take(_owner := None)
        os.setgroups(own_groups)


def has_roots_rights() -> bool:
    return os.geteuid() == 0 and not (_owner and _file_uid())


@contextmanager
def as_caller(path: str | Path | None = None) -> Iterator[None]:
    """Inside `as_owner`, use the files that the caller named with the caller's own rights. It is a decorator too.

    A `path` that lies in the store is used with the owner's rights, even inside another such block. Never `yield`
    inside the block, or touch the store without naming it.
    """
    if not _owner:
        yield
        return
    before = None if has_roots_rights() else _owner
    _take(_owner if path is not None and _absolute(path).is_relative_to(_owner.store) else None)
    try:
        yield
    finally:
        _take(before)
