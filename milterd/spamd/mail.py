"""A message sent to the spamd socket: read as the milter would read it, and given back edited.

All but the edited header fields and a byte-order mark go back byte for byte.
"""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence

from milterd.errors import MilterdError
from milterd.filtering.buffer import Buffer
from milterd.filtering.edits import Edits
from milterd.filtering.policy import Obstacles
from milterd.mail.envelope import Envelope
from milterd.mail.headers import MAX_HEADER_BYTES, first_values, raw_fields, split_headers
from milterd.mail.outline import Split, Splitter
from milterd.spamd.protocol import PIECE_BYTES, Code, Refusal
from milterd.system.threads import TimeLimit

MAX_HEADER_LINES = 60_000  # About as many as the milter keeps. Each costs time and memory, however short it is.
_LONGEST_NAME = 1000

# Exim and procmail put an mbox separator first, and an editor may put a byte-order mark.
_LEAD = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?![ \t]*:).{0,1000}\n)?")
_SPAMC_END_OF_HEADERS = re.compile(rb"\r\n\r\n|\n\n")


class Mail:
    """The pipeline takes it as a `Received` message."""

    obstacles = Obstacles(both="spamd does not {}")

    def __init__(self, buffer: Buffer, seconds: float) -> None:
        self._buffer = buffer
        self.time_limit = TimeLimit(seconds)
        opening = self._opening()
        self._start = lead.end() if (lead := _LEAD.match(opening)) else 0
        self.headers, self.end_of_headers = split_headers(opening, self._start)

    def body(self) -> Iterator[bytes]:
        if self._buffer.fault:
            raise MilterdError(self._buffer.fault)
        return self._buffer.pieces(self.end_of_headers)

    def for_holding(self, held_for: Sequence[str]) -> tuple[Iterator[bytes], int]:
        raise MilterdError("spamd does not hold")

    def _opening(self) -> bytes:
        """The part in which headers are looked for."""
        opening = self._buffer.read(0, MAX_HEADER_BYTES)
        if len(opening) > MAX_HEADER_LINES and opening.count(b"\n") > MAX_HEADER_LINES:
            return opening.removesuffix(opening.split(b"\n", MAX_HEADER_LINES)[-1])
        return opening

    def envelope(self) -> Envelope:
        """Exim writes the sender and the recipients just below the separator."""
        fields = first_values(self.headers[:2] if self._start else [])
        sender, recipients = (
            fields.get(name, b"")[:PIECE_BYTES].decode(errors="replace")
            for name in ("x-envelope-from", "x-envelope-to")
        )
        return Envelope(
            queue_id="spamd",
            sender=sender.strip(" <>")[:1000],
            recipients={address[:1000]: [] for address in recipients.replace(",", " ").split()},
            from_headers=True,
        )

    def split(self) -> Split:
        splitter = Splitter(self.headers)
        for piece in self.body():
            splitter.feed(piece)
        return splitter.finish()

    def edited(self, edits: Edits, headers_only: bool) -> bytes:
        """Return what replaces the bytes up to `end_of_headers`, or with `headers_only` all that spamc replaces."""
        opening, start, end = self._opening(), self._start, self.end_of_headers
        fields = raw_fields(opening[start:end])
        if headers_only:  # spamc appends what follows its own idea of the blank line, which may be later than ours.
            blank_line = _SPAMC_END_OF_HEADERS.search(opening)
            end = blank_line.end() if blank_line else self._buffer.size
        # A field at or past the limit could be neither seen nor removed.
        if len(opening) < self._buffer.size and end > len(opening) - _LONGEST_NAME:
            raise Refusal(Code.EX_DATAERR, "the message's headers are too large to edit")
        newline = "\r\n" if opening[start:].partition(b"\n")[0].endswith(b"\r") else "\n"

        def field(name: str, value: str) -> bytes:
            return f"{name}: {value}\n".replace("\n", newline).encode()

        # Ours go first, where no malformed line can cut them off from the headers.
        # A byte-order mark would hide the first of them from a mail program.
        lines = [opening[:start].removeprefix(BOM_UTF8), *(field(name, value) for name, value in edits.add.items())]
        if self.end_of_headers == start:  # With no headers and no blank line, the text would become part of ours.
            lines.append(newline.encode())
        removed, seen = set(edits.remove), Counter[str]()
        for (name, _), raw in zip(self.headers, fields, strict=False):
            seen[name.lower()] += 1
            place = (name.lower(), seen[name.lower()])
            if place == ("subject", 1) and edits.subject is not None:
                lines.append(field(name, edits.subject))
            elif place not in removed:
                lines.append(raw)
        if edits.subject is not None and not seen["subject"]:
            lines.insert(1, field("Subject", edits.subject))
        return b"".join([*lines, *fields[len(self.headers) :], opening[self.end_of_headers : end]])
