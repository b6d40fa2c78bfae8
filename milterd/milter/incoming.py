"""One message as the milter's callbacks collect it, in bounded memory. The pipeline takes it as a `Received`."""

import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from milterd.errors import MilterdError
from milterd.filtering.buffer import MEMORY_BYTES, Buffer
from milterd.filtering.edits import MAX_REMOVALS, OUR_HEADERS, says_spam
from milterd.filtering.pipeline import Pipeline
from milterd.filtering.policy import NO_OBSTACLES, Obstacles
from milterd.mail.envelope import Envelope
from milterd.mail.headers import MAX_HEADER_BYTES, Header, is_verdict_header
from milterd.mail.outline import Split, Splitter
from milterd.quarantine.spool import MEGABYTE
from milterd.system.processes import find_program
from milterd.system.threads import TimeLimit

BATCH_BYTES = MEMORY_BYTES
MAX_RECIPIENTS = 10_000
_MAX_ADDRESS_BYTES = 1000
_SHOWN = ("from", "to", "cc", "reply-to", "subject", "content-type", "content-disposition", "content-transfer-encoding")

Arguments = tuple[bytes, ...]
"""The words of a MAIL FROM or RCPT TO command: an address in angle brackets, and then its parameters."""


def read_command(arguments: Arguments) -> tuple[str, list[str], bool]:
    """Return the address, the parameters, and whether those give the command back exactly, as a release needs."""
    path, *options = words = [word[:_MAX_ADDRESS_BYTES].decode(errors="replace") for word in arguments]
    return path.strip().removeprefix("<").removesuffix(">"), options, tuple(map(str.encode, words)) == arguments


def _postfix_ties_copies() -> bool:
    """Tell whether this host's Postfix cannot hold one recipient's copy of a message while it delivers another's.

    Without original recipients it keeps one copy for an alias and its target. And it makes the BCC copies of all
    recipients at once, which a release would then repeat.
    """
    if not (program := find_program("postconf")):
        return False
    names = ("enable_original_recipient", "always_bcc", "recipient_bcc_maps", "sender_bcc_maps")
    values = subprocess.run([program, "-hx", *names], capture_output=True, check=False).stdout.lower().split()
    return values not in ([], [b"yes"])


class IncomingMessage:
    """Once the body passes BATCH_BYTES, it is split as it comes, and does not stay in memory."""

    obstacles = NO_OBSTACLES
    # Only a large message changes these.
    _splitter: Splitter | None = None
    _split_fault: Exception | None = None
    _earlier_batches: Buffer | None = None
    _earlier_bytes = 0
    _not_kept = ""
    """Why the earlier batches cannot be given back."""
    _late_headers: Counter[str] | None = None

    def __init__(self, pipeline: Pipeline, envelope: Envelope, is_exact: bool, after_colon: bytes) -> None:
        self._pipeline, self.envelope, self._is_exact = pipeline, envelope, is_exact
        self.after_colon = after_colon
        """What the mail server leaves out of a header's value. A signature may cover it."""
        self.headers: list[Header] = []
        self.header_room = MAX_HEADER_BYTES
        self.chunks: list[bytes] = []
        self.chunk_bytes = 0
        self.time_limit = TimeLimit(pipeline.config.milter.scan_seconds)

    def add_recipient(self, arguments: Arguments, resolved: str, mailer: str) -> None:
        envelope, (spelling, options, is_exact) = self.envelope, read_command(arguments)
        if len(envelope.recipients) == MAX_RECIPIENTS:  # The recipients beyond the limit may want the message.
            self.obstacles = Obstacles(both="too many recipients to {}")
            return
        envelope.recipients[spelling] = options
        self._is_exact &= is_exact
        if resolved and resolved != spelling:
            envelope.resolved[spelling] = resolved[:_MAX_ADDRESS_BYTES]
        if mailer:
            envelope.mailers[spelling] = mailer

    def drop_header(self, name: str, value: bytes) -> None:
        """Pass over a header that lies beyond the limit, but for what a sender must not be able to hide there.

        A verdict header leaves its name, since it must be removed, and its opening if that says spam. Of the headers
        that decide what a reader sees, two of each name stay whole: the first is judged, and a second forfeits trust.
        """
        name = name.lower()
        counts = self._late_headers = self._late_headers or Counter()
        if name in _SHOWN and counts[name] < 2:
            counts[name] += 1
            self.headers.append((name, value))
        elif is_verdict_header(name):
            kind = "spam" if says_spam(name, value) else name if name in OUR_HEADERS else "other"
            counts[kind] += 1
            if counts[kind] <= MAX_REMOVALS:
                self.headers.append((name, value[:40] if kind == "spam" else b""))

    def pass_batch(self) -> None:
        """Split the chunks that have come, and move them out of memory."""
        pipeline, batch = self._pipeline, b"".join(self.chunks)
        self.chunks, self.chunk_bytes = [], 0
        self._earlier_bytes += len(batch)
        if self._split_fault:
            return
        try:
            pipeline.scanning.call(self.time_limit, self._split, batch)
        except Exception as error:
            self._split_fault = error
            return
        if self._earlier_bytes > pipeline.config.quarantine.max_message_mb * MEGABYTE:
            self._not_kept = "it is over quarantine.max_message_mb"
        if not self._not_kept:
            self._keep(batch)

    def _split(self, batch: bytes) -> None:
        if not self._splitter:
            self._splitter = Splitter(self.headers)
            if not self._pipeline.needs_bytes(self.envelope, self.headers):
                self._not_kept = "holding was off when it began"
        self._splitter.feed(batch)

    def _keep(self, batch: bytes) -> None:
        buffer = self._earlier_batches = self._earlier_batches or Buffer(self._pipeline.store.held)
        try:
            self._pipeline.disk.call(self.time_limit, buffer.write, batch)
            self._not_kept = buffer.fault
        except TimeoutError:
            self._not_kept = "the disk is too slow"

    def split(self) -> Split:
        if self._split_fault:
            raise self._split_fault
        return (self._splitter or Splitter(self.headers)).finish(b"".join(self.chunks))

    def body(self) -> Iterator[bytes]:
        if self._not_kept or self._split_fault:
            raise MilterdError(self._not_kept or "it could not be read")
        return chain(self._earlier_batches.pieces() if self._earlier_batches else [], self.chunks)

    def for_holding(self, held_for: Sequence[str]) -> tuple[Iterator[bytes], int]:
        size = MAX_HEADER_BYTES - self.header_room + self._earlier_bytes + self.chunk_bytes
        if size > self._pipeline.config.quarantine.max_message_mb * MEGABYTE:
            raise MilterdError("it is over quarantine.max_message_mb")
        if self.header_room <= 0:
            raise MilterdError("its headers are too large")
        if not self._is_exact:
            raise MilterdError("its envelope is not UTF-8, or has too long an address")
        # Sendmail keeps one copy for all addresses of a local user, and names that user without a domain.
        delivered = {to: self.envelope.resolved.get(to, to).lower() for to in self.envelope.recipients}
        held = {delivered.pop(to) for to in held_for}
        if delivered and (not held.isdisjoint(delivered.values()) or _postfix_ties_copies()):
            raise MilterdError("the mail server may have merged its copy with another, or made BCC copies of it")
        fields = (
            b"%b:%b\r\n" % (name.encode(), value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
            for name, value in self.headers
        )
        return chain(fields, [b"\r\n"], self.body()), size

    def close(self) -> None:
        if self._earlier_batches:
            self._earlier_batches.close()
