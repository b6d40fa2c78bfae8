"""One message on its way through the milter, in bounded memory, and holding it."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from milterd.errors import MilterdError
from milterd.filtering.pipeline import Service
from milterd.mail.headers import MAX_HEADER_BYTES, Header
from milterd.mail.outline import Outline, Splitter
from milterd.quarantine.spool import MEGABYTE, HeldEnvelope, hold

BATCH_BYTES = 1 << 19
MAX_RECIPIENTS = 10_000


class Transit:
    """The callbacks fill the lists. Once a body passes BATCH_BYTES, it is split as it comes and not kept in memory."""

    def __init__(self, service: Service, sender: tuple[bytes, ...], authenticated: bool) -> None:
        self.sender = sender
        """MAIL FROM's arguments, as `recipients` holds each RCPT TO's."""
        self.authenticated = authenticated
        self.recipients: list[tuple[bytes, ...]] = []
        self.headers: list[Header] = []
        self.header_room = MAX_HEADER_BYTES
        self.chunks: list[bytes] = []
        self.chunk_bytes = 0
        self.cannot_hold = ""
        self._service = service
        self._splitter: Splitter | None = None
        self._outline: Outline | None = None
        self._fault: Exception | None = None
        self._spill: IO[bytes] | None = None
        self._spilled_bytes = 0

    def pass_batch(self) -> None:
        chunks, self.chunks = self.chunks, []
        self._spilled_bytes += self.chunk_bytes
        self.chunk_bytes = 0
        service = self._service
        if self._fault:
            return
        try:
            service.scanning.call(service.config.milter.scan_seconds, self._split, chunks)
            if service.config.policy.quarantine_at is None:
                self.cannot_hold = "holding was off when it began"
            elif self._spilled_bytes > service.config.quarantine.max_message_mb * MEGABYTE:
                self.cannot_hold = "it is over quarantine.max_message_mb"
        except Exception as error:
            self._fault = error
            return
        try:
            if not self.cannot_hold:
                service.disk.call(service.config.milter.scan_seconds, self._write_spill, chunks)
        except OSError as error:
            self.cannot_hold = error.strerror or str(error)

    def _split(self, chunks: list[bytes]) -> None:
        self._splitter = self._splitter or Splitter(self.headers)
        for chunk in chunks:
            self._splitter.feed(chunk)

    def _write_spill(self, chunks: list[bytes]) -> None:
        self._spill = self._spill or tempfile.TemporaryFile(dir=self._service.store.held)  # noqa: SIM115 - See close.
        self._spill.writelines(chunks)

    def outline(self) -> Outline:
        if self._fault:
            raise self._fault
        if self._outline is None:
            self._outline = (self._splitter or Splitter(self.headers)).finish(b"".join(self.chunks))
        return self._outline

    def _original(self, after_colon: bytes) -> Iterator[bytes]:
        for name, value in self.headers:
            yield b"%b:%b%b\r\n" % (name.encode(), after_colon, value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
        yield b"\r\n"
        if spill := self._spill:
            spill.seek(0)
            yield from iter(lambda: spill.read(BATCH_BYTES), b"")
        yield from self.chunks

    def hold(self, envelope: HeldEnvelope, after_colon: bytes) -> None:
        """Put the whole message in the spool, or raise."""
        limits = self._service.config.quarantine
        size = self._spilled_bytes + self.chunk_bytes + MAX_HEADER_BYTES - self.header_room
        if self.cannot_hold or size > limits.max_message_mb * MEGABYTE:
            raise MilterdError(self.cannot_hold or "it is over quarantine.max_message_mb")
        hold(self._service.store, limits, envelope, self._original(after_colon), size)

    def close(self) -> None:
        if self._spill:
            with suppress(OSError):  # Closing flushes, and the disk may be full.
                self._spill.close()
