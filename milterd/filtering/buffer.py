"""Keep the bytes of a message of any size in bounded memory."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

MEMORY_BYTES = 1 << 19
PIECE_BYTES = 1 << 16


class Buffer:
    """Up to MEMORY_BYTES stay in memory. Beyond that, all go to a file with no name in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self.fault = ""
        """Why the bytes could not be kept. Writing does not raise, since the client must still be heard out."""
        self._folder = folder
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def write(self, piece: bytes) -> None:
        self.size += len(piece)
        if self.fault:
            return
        self._memory += piece
        if self.size <= MEMORY_BYTES:
            return
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115 - See close.
            while self._memory:
                del self._memory[: self._file.write(self._memory)]
        except OSError as error:
            self.fault = f"could not keep the message: {error.strerror}"

    def read(self, start: int, size: int) -> bytes:
        """Two threads may read at once, as happens when a scan that has passed its deadline is still running."""
        return os.pread(self._file.fileno(), size, start) if self._file else bytes(self._memory[start : start + size])

    def pieces(self, start: int = 0) -> Iterator[bytes]:
        return (self.read(at, PIECE_BYTES) for at in range(start, self.size, PIECE_BYTES))

    def close(self) -> None:
        if self._file:
            self._file.close()
