"""Listen on a socket address."""

import errno
import grp
import os
import socket
from pathlib import Path

from milterd.errors import MilterdError
from milterd.system.sockets import Address, describe

BACKLOG = 1024


def _clear_stale(path: Path) -> None:
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
    if not path.is_socket():
        if os.path.lexists(path):
            raise OSError(errno.EEXIST, "a file that is not a socket is there")
        return
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
    path.unlink()


def give_to_group(path: str, group: str) -> None:
    try:
        os.chown(path, -1, grp.getgrnam(group).gr_gid)
    except KeyError:
        raise MilterdError(
            f"cannot give {path} to the group {group!r}: there is none", "name one that exists"
        ) from None
    except PermissionError:
        raise MilterdError(f"cannot give {path} to the group {group!r}", "add milterd's user to that group") from None


def listen(address: Address, group: str | None = None) -> socket.socket:
    """Listen on `address`. A unix socket is open to its owner and its group."""
    try:
        if not isinstance(address, str):
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            return socket.create_server(address, family=family, backlog=BACKLOG)
        _clear_stale(Path(address))
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        Path(address).chmod(0o660)
        if group:
            give_to_group(address, group)
        listener.listen(BACKLOG)
    except OSError as error:
        fix = "stop the program that has it, or choose" if error.errno == errno.EADDRINUSE else "mend that, or choose"
        raise MilterdError(
            f"cannot listen on {describe(address)}: {error.strerror}", f"{fix} another address"
        ) from None
    return listener
