"""What the daemon and the longer commands both ask of their processes."""

import ctypes
import logging
import os
import shutil
import signal
import socket
from contextlib import suppress

from milterd.system.owner import as_caller

_PR_SET_PDEATHSIG = 1
_USUAL_FOLDERS = "/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin"


@as_caller()
def find_program(name: str) -> str | None:
    """Look in the usual folders too, as the PATH of cron or of an ordinary user lacks some."""
    return shutil.which(name) or shutil.which(name, path=_USUAL_FOLDERS)


def start_logging() -> None:
    """Log to standard error without times, as the journal and syslog add their own."""

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
            return f"milterd: {level}{super().format(record)}"

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.getLogger("milterd").addHandler(handler)
    logging.getLogger("milterd").setLevel(logging.INFO)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def notify(*lines: str) -> None:
    """Tell systemd how the service is doing, by the protocol of sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = "\0" + address[1:] if address[0] == "@" else address
            channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, target)
