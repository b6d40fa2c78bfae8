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

    def read(self, files: list[bytearray]) -> list[Content]:
        self._connection.send(files)
        if not self._connection.poll(_PATIENCE_SECONDS):
            raise TimeoutError
        return msgspec.json.decode(self._connection.recv_bytes(), type=list[Content])

    def stop(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


_lock = threading.Lock()
_helpers: dict[int, _Helper] = {}  # By process, since one that was forked must not use its parent's.


def read_pdfs(files: list[bytearray]) -> list[Content]:
    """Return the contents of as many of the first files as could be read. Never raises."""
    with _lock, suppress(OSError):
        # A helper that has left for being idle is found out only by asking it.
        for _ in range(2 if os.getpid() in _helpers else 1):
            helper = _helpers.pop(os.getpid(), None) or _Helper()
            try:
                contents = helper.read(files)
            except (OSError, EOFError, msgspec.DecodeError) as error:
                helper.stop()
                if isinstance(error, TimeoutError):
                    break
            else:
                _helpers[os.getpid()] = helper
                return contents
    return []
