"""What the daemon and the longer commands both ask of their processes."""

import ctypes
import logging
import shutil
import signal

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
