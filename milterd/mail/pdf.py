"""The text and links of PDFs, from a helper process that can be stopped whatever a file makes it do.

The helper starts with the first PDF and leaves when it is idle, so a process that meets none pays nothing.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path

import msgspec

Content = tuple[str, tuple[str, ...]]
"""A file's text, and the targets of its links."""

_PATIENCE_SECONDS = 4  # The helper stops itself much sooner, unless it is stuck or the machine is overloaded.


class _Helper:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", str(Path(__file__).with_name("pdf_helper.py"))]
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
            )

    def has_left(self) -> bool:
        return self._connection.closed or self._connection.poll()

    def read(self, files: list[bytearray]) -> list[Content]:
        # A stuck helper would block the sending as well as the answer. Its end breaks off either.
        alarm = threading.Timer(_PATIENCE_SECONDS, self._process.kill)
        alarm.start()
        try:
            self._connection.send(files)
            return msgspec.json.decode(self._connection.recv_bytes(), type=list[Content])
        except BaseException:
            self.stop()
            raise
        finally:
            alarm.cancel()

    def stop(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


_lock = threading.Lock()
_helpers: dict[int, _Helper] = {}  # By process, since one that was forked must not use its parent's.


def read_pdfs(files: list[bytearray]) -> list[Content]:
    """Return the content of each file, or none at all if the helper fails."""
    with _lock, suppress(OSError, EOFError, RuntimeError, msgspec.DecodeError):
        helper = _helpers.get(os.getpid())
        if helper and helper.has_left():
            helper.stop()
            helper = None
        helper = _helpers[os.getpid()] = helper or _Helper()
        return helper.read(files)
    return []
