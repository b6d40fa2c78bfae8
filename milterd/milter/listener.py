"""libmilter's listening socket. The supervisor opens it once, and every worker inherits it."""

import os
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

import milter

from milterd.config import MilterConfig
from milterd.errors import MilterdError
from milterd.milter.callbacks import negotiate
from milterd.milter.thread_state import require_working_guard
from milterd.system.listening import BACKLOG, give_to_group, listen
from milterd.system.sockets import parse_socket


def open_milter_socket(config: MilterConfig) -> socket.socket:
    require_working_guard()
    address = parse_socket(config.socket)
    # libmilter cannot say why it failed to listen, nor be given a socket. So ours replaces one that it opens.
    ours = listen(address, config.group)
    if isinstance(address, str):
        if config.group is None:
            _open_to_mta(address)
        placeholder = f"{address[:-1]}~"  # No longer than the real path, which is known to fit.
        milter.setconn(f"unix:{placeholder}")
    else:
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits 40 ms for an ACK.
        family = "inet6" if ours.family == socket.AF_INET6 else "inet"
        milter.setconn(f"{family}:0@{ours.getsockname()[0]}")
    milter.setbacklog(BACKLOG)
    milter.register("milterd", negotiate=partial(negotiate, not isinstance(address, str)))
    with socket.socket(socket.AF_UNIX) as probe:
        descriptor = probe.fileno()  # The lowest free one, which libmilter is about to get.
    milter.opensocket(True)
    if isinstance(address, str):
        Path(placeholder).unlink()
    os.dup2(ours.fileno(), descriptor)
    ours.close()
    listener = socket.socket(fileno=descriptor)
    listener.setblocking(False)  # Or the workers that lose the race for a connection stick in accept().
    return listener


def _open_to_mta(path: str) -> None:
    """Sendmail connects as root, and Postfix as its own user. Failing its group, the folder is the only guard."""
    Path(path).chmod(0o666)
    with suppress(MilterdError):
        give_to_group(path, "postfix")
        Path(path).chmod(0o660)
