"""Split a message into its outline: headers, undecoded text parts, and the headers of attachments.

The split is one pass over chunks of any size, so a message costs bounded memory however large it is. No input makes
it fail: past a limit, the rest is kept as plain text.
"""

import re
from dataclasses import dataclass

from msgspec import Struct

from milterd.mail.content import CONTENT_FIELD, keyword, media_type, parameters
from milterd.mail.decode import decode_header, with_lf
from milterd.mail.files import Attachment, Files, Sink, Unsplit, extension
from milterd.mail.headers import MAX_HEADER_BYTES, Header, after_blank_line, end_of_fields, split_headers
from milterd.mail.parts import MAX_TAILS, TAIL_BYTES, TOP, Container, Outline, Part

__all__ = ["Outline", "Split", "Splitter", "split_message"]

MAX_PARTS = 1000
MAX_PART_BYTES = 1 << 20
MAX_TEXT_BYTES = 2 << 20
MIN_PART_BYTES = 2048  # Kept of each part even after MAX_TEXT_BYTES, so that bulk cannot push the text out.
MAX_FILE_BYTES = 1 << 18  # Kept of all the attachments that are read, together.
MAX_DASHED_LINES = 30_000
MAX_VALUES_BYTES = 1 << 16  # Read of all the parts' Content headers, together.
MAX_ENCODED_MESSAGES = 5  # One inside another.
_MAX_DELIMITER = 1000

_CONTENT_NAMES = {f"content-{name}" for name in ("type", "disposition", "transfer-encoding", "id")}
_NAMING = ("content-type", "content-disposition")
_STRAY_DELIMITER = re.compile(rb"--\S{1,200}[ \t]*\r?\ncontent-", re.IGNORECASE)


class Split(Struct):
    """An outline, and the PDFs whose text it still lacks, since reading them is slow."""

    outline: Outline
    pdfs: list[tuple[Part, bytearray]]

    def with_pdfs(self) -> Outline:
        """Put the text and links of each PDF into its part."""
        if self.pdfs:
            from milterd.mail.pdf import read_pdfs

            for (part, _), content in zip(self.pdfs, read_pdfs([file for _, file in self.pdfs]), strict=False):
                part.pdf_text, part.pdf_links = content
            self.pdfs.clear()
        return self.outline


@dataclass(slots=True)
class _Multipart:
    """A multipart whose closing delimiter has not come yet."""

    number: int
    """Its index among the outline's containers."""
    delimiter: bytes
    root: bytes | None
    """In a multipart/related, the Content-ID of the part that shows, or b"" if that is the first."""
    first_part: int
    children: int = 0
    stray: bytes = b""
    """A delimiter that it uses in place of the one that it declares."""


class Splitter:
    """Takes a message's headers, then its body in chunks. The chunk sizes do not change the outline."""

    def __init__(
        self, headers: list[Header], keep_attached_mail: bool = False, outer: "Splitter | None" = None
    ) -> None:
        """With `outer`, it lists the files of an encoded message in that one, whose headers come in the chunks."""
        self._outline = Outline(headers, [], [], [])
        self._files: Files = outer._files if outer else Files()
        self._depth: int = outer._depth + 1 if outer else 0
        self._sink: Sink | None = None  # This looks inside the part that is open.
        self._keep_attached_mail = keep_attached_mail
        self._rest = b""
        self._multiparts: list[_Multipart] = []  # The outermost comes first.
        self._delimiters: dict[bytes, _Multipart] = {}
        self._entities = self._dashed_lines = self._header_bytes = self._text_bytes = self._file_bytes = 0
        self._value_bytes = self._next_try = 0
        self._awaited: int | None = None  # While a part's headers come next, this is its parent.
        self._in_preamble = False
        self._pieces: list[bytes] = []
        self._room = self._tails = 0
        if outer:
            self._awaited = TOP
        else:
            self._open(headers, TOP)

    def feed(self, chunk: bytes) -> None:
        self._rest += chunk
        # Unfinished headers are read again from their start, so the next try waits until there is twice as much.
        if len(self._rest) >= self._next_try:
            self._split(self._rest, last=False)
            self._next_try = 2 * len(self._rest)

    def finish(self, chunk: bytes = b"") -> Split:
        self._end(chunk)
        if self._in_preamble:
            self._outline.flaws.append("no-boundary")
        if self._files.steps < 0:
            self._outline.flaws.append("too-many-files")
        self._outline.files = list(self._files.found.values())
        return Split(self._outline, self._files.pdfs)

    def _end(self, chunk: bytes) -> None:
        self._split(self._rest + chunk, last=True)
        self._close_part()

    def _open_encoded_message(self) -> Sink | None:
        if self._depth >= MAX_ENCODED_MESSAGES:
            self._files.steps = -1
            return None
        inner = Splitter([], outer=self)

        def take(content: bytes, last: bool) -> None:
            before = inner._work()
            if last:
                inner._end(content)
            else:
                inner.feed(content)
            self._files.steps -= inner._work() - before

        return take

    def _work(self) -> int:
        return 100 * self._entities + 2 * self._dashed_lines + self._header_bytes // 16 + self._value_bytes

    def _split(self, data: bytes, last: bool) -> None:
        position = 0
        # Hold back the unfinished line and the one before it, which may be a delimiter that the next line reveals.
        end = len(data) if last else self._safe_end(data)
        while position < end:
            if self._awaited is None:
                position = self._read_body(data, position, end)
            elif (body := self._read_headers(data, position, self._awaited, last)) is not None:
                position = body
            else:
                break
        self._rest = data[position:]

    @staticmethod
    def _safe_end(data: bytes) -> int:
        unfinished = data.rfind(b"\n") + 1
        if len(data) - unfinished > _MAX_DELIMITER:
            return len(data) - _MAX_DELIMITER
        return data.rfind(b"\n", 0, max(unfinished - 1, 0)) + 1

    def _read_headers(self, data: bytes, start: int, parent: int, last: bool) -> int | None:
        """Open the part whose headers are at `start`, and return its body's offset, or None if more must come first."""
        limit = start + MAX_HEADER_BYTES - self._header_bytes
        stop = min(limit, len(data))
        end, dashed_lines = start, 0
        while self._dashed_lines + dashed_lines <= MAX_DASHED_LINES:
            if data.startswith(b"--", end):  # A delimiter that holds a colon looks like a field.
                dashed_lines += 1
                text = data[end : self._line_end(data, end)].rstrip()
                if text in self._delimiters or text.removesuffix(b"--") in self._delimiters:
                    break
            line, end = end, end_of_fields(data, end, stop, until_dashes=True)
            if end == line or not data.startswith(b"--", end):
                break
        body = after_blank_line(data, end, stop)
        if not last and data.find(b"\n", body) < 0 and len(data) < limit:
            return None
        self._dashed_lines += dashed_lines
        self._header_bytes += body - start
        fields = CONTENT_FIELD.findall(b"\n" + with_lf(data[start:end]))
        self._open([(name.decode(), value) for name, value in fields], parent)
        if isinstance(self._sink, Unsplit):
            self._sink(data[start:body], False)
        return body

    @staticmethod
    def _line_end(data: bytes, line: int) -> int:
        return data.find(b"\n", line, line + _MAX_DELIMITER) + 1 or min(len(data), line + _MAX_DELIMITER)

    def _read_body(self, data: bytes, start: int, end: int) -> int:
        """Read up to and including the next delimiter, and return the offset reached."""
        # Base64 has no dash, and one byte is found many times faster than three.
        line = data.find(b"-", start, end) if self._multiparts else -1
        if line > start or (line == start and not data.startswith(b"--", line)):
            line = data.find(b"\n--", max(line - 1, start), end) + 1 or -1
        while line >= 0:
            self._dashed_lines += 1
            after = self._line_end(data, line)
            text = data[line:after].rstrip()
            if self._in_preamble and text not in self._delimiters and _STRAY_DELIMITER.match(data, line):
                self._outline.flaws.append("wrong-boundary")
                self._multiparts[-1].stray = text
                self._delimiters[text] = self._multiparts[-1]
            continued = self._delimiters.get(text)
            closed = self._delimiters.get(text[:-2]) if text.endswith(b"--") else None
            if self._in_preamble and closed is self._multiparts[-1]:  # It cannot end before it has begun.
                closed = None
            if continued or closed or self._dashed_lines > MAX_DASHED_LINES:
                self._keep(data, start, line)
                self._close_part()
                if self._in_preamble:
                    self._outline.parts.pop()
                    self._in_preamble = False
                if self._dashed_lines > MAX_DASHED_LINES:
                    self._give_up()
                elif continued:
                    self._next_child(continued, text)
                elif closed:
                    self._close_multiparts(closed.number if text[:-2] == closed.delimiter else closed.number + 1)
                return after
            line = data.find(b"\n--", after - 1, end) + 1 or -1
        self._keep(data, start, end)
        return end

    def _close_multiparts(self, first_number: int) -> None:
        while self._multiparts and self._multiparts[-1].number >= first_number:
            multipart = self._multiparts.pop()
            self._delimiters.pop(multipart.delimiter, None)
            self._delimiters.pop(multipart.stray, None)

    def _next_child(self, multipart: _Multipart, delimiter: bytes) -> None:
        self._close_multiparts(multipart.number + 1)
        if multipart.stray and delimiter == multipart.delimiter:  # All that came so far was the preamble after all.
            del self._outline.parts[multipart.first_part :], self._delimiters[multipart.stray]
            multipart.stray, multipart.children = b"", 0
        multipart.children += 1
        self._awaited = multipart.number

    def _content_fields(self, headers: list[Header]) -> tuple[dict[str, bytes], list[str]]:
        """Return the first value of each Content header, and the file names in all of them."""
        fields: dict[str, bytes] = {}
        file_names: list[str] = []
        for name, value in headers:
            if name[:1] in "Cc" and (name := name.lower()) in _CONTENT_NAMES:
                if name in _NAMING and b"name" in value.lower():
                    file_names += self._files.names_in(value)
                if name not in fields:
                    fields[name] = value[: max(MAX_VALUES_BYTES - self._value_bytes, _MAX_DELIMITER // 10)]
                    self._value_bytes += len(fields[name])
                    if name == "content-transfer-encoding" and len(fields[name]) < len(value):
                        self._files.steps = -1  # An archive in an encoding that we missed could not be listed.
        return fields, file_names

    def _is_resource(self, parent: int, content_id: bytes) -> bool:
        """Tell whether the part that begins is in a multipart/related, and is not the one that shows."""
        if not self._multiparts or (multipart := self._multiparts[-1]).number != parent or multipart.root is None:
            return False
        return content_id.strip(b" \t\r\n<>") != multipart.root if multipart.root else multipart.children > 1

    def _open(self, headers: list[Header], parent: int) -> None:
        self._awaited = None
        self._entities += 1
        if self._entities > MAX_PARTS or self._header_bytes >= MAX_HEADER_BYTES:
            self._give_up()
            return
        (fields, names), containers = self._content_fields(headers), self._outline.containers
        content_type, disposition = fields.get("content-type", b""), fields.get("content-disposition", b"")
        of_type, of_disposition = parameters(content_type), parameters(disposition)
        filename = of_disposition.get(b"filename") or of_type.get(b"filename") or of_type.get(b"name")
        in_digest = parent != TOP and containers[parent].type == "multipart/digest"
        part = Part(
            type=media_type(content_type) or ("message/rfc822" if in_digest and not content_type else "text/plain"),
            charset=of_type.get(b"charset", b"").decode("latin-1"),
            encoding=keyword(fields.get("content-transfer-encoding", b"")),
            filename=decode_header(filename) if filename else "",
            parent=parent,
            is_aside=self._is_resource(parent, fields.get("content-id", b"")),
            joins_lines=of_type.get(b"delsp", b"").lower() == b"yes" and b"flowed" in content_type.lower(),
        )
        is_attached = keyword(disposition).startswith("attachment")
        is_mail = part.is_message
        self._outline.parts.append(part)
        if part.type.startswith("multipart/"):
            self._open_multipart(part, of_type)
        elif self._keep_attached_mail and (is_mail or part.filename.lower().endswith(".eml")):
            part.type, part.body, self._room = "message/rfc822", b"", 1 << 62
        elif is_mail and not part.encoding.startswith("base64"):
            self._awaited = len(containers)
            containers.append(Container(part.type, parent, part.is_aside or is_attached))
        elif part.type.startswith("text/") and not is_attached and part.type != "text/rfc822-headers":
            self._keep_text(part)  # The headers that a bounce returns are left out, since they hold old verdicts.
        elif part.attachment_format():
            part.body, part.is_file = b"", True
            self._room = max(MAX_FILE_BYTES - self._file_bytes, MIN_PART_BYTES)
        if (names or part.body is None) and not self._keep_attached_mail:
            self._open_file(part, [*names, part.filename] if part.filename else names)

    def _open_file(self, part: Part, names: list[str]) -> None:
        is_encoded = part.encoding.startswith("base64")
        if part.is_message and not is_encoded:  # It is split here. Its name is a subject, such as "About node.js".
            return
        for name in names:
            # A message or a text may be named after a domain, and is no program of DOS.
            if extension(name) != "com" or not (part.is_message or (part.type.startswith("text/") and not is_encoded)):
                self._files.add(name)
        self._sink = Attachment(self._files, part, names, self._open_encoded_message, reads_pdf=not self._depth)

    def _open_multipart(self, part: Part, of_type: dict[bytes, bytes]) -> None:
        boundary = of_type.get(b"boundary", b"").rstrip()
        delimiter = b"--" + boundary if boundary else b""
        if delimiter in self._delimiters:  # An outer multipart keeps its delimiter, as RFC 2046 has it.
            self._outline.flaws.append("reused-boundary")
            delimiter = b""
        root = of_type.get(b"start", b"").strip(b" <>") if part.type == "multipart/related" else None
        multipart = _Multipart(len(self._outline.containers), delimiter, root, len(self._outline.parts) - 1)
        self._outline.containers.append(Container(part.type, part.parent, part.is_aside))
        self._multiparts.append(multipart)
        if delimiter:
            self._delimiters[delimiter] = multipart
        # The preamble is kept for now. If no delimiter ever comes, it is all the text that the multipart has.
        self._in_preamble = True
        self._keep_text(part)

    def _keep_text(self, part: Part) -> None:
        part.body = b""
        self._room = max(min(MAX_PART_BYTES, MAX_TEXT_BYTES - self._text_bytes), MIN_PART_BYTES)

    def _keep(self, data: bytes, start: int, end: int) -> None:
        if self._sink:
            for at in range(start, end, MAX_PART_BYTES):
                self._sink(data[at : min(at + MAX_PART_BYTES, end)], False)
        if not (self._room or self._pieces):
            return
        # A line end may shrink from two bytes to one, so twice as much is read as there is room for.
        stop = min(end, start + 2 * (self._room + TAIL_BYTES))
        text = with_lf(data[start:stop])
        piece, rest = text[: self._room], text[self._room :]
        if piece:
            self._pieces.append(piece)
            self._room -= len(piece)
        if rest and self._tails < MAX_TAILS:
            part = self._outline.parts[-1]
            part.tail = (part.tail + rest if stop == end else with_lf(data[end - 2 * TAIL_BYTES : end]))[-TAIL_BYTES:]

    def _close_part(self) -> None:
        if self._sink:
            self._sink(b"", True)
            self._sink = None
        if self._pieces:
            part = self._outline.parts[-1]
            part.body, self._pieces = b"".join(self._pieces), []
            self._tails += bool(part.tail)
            if part.is_file:
                self._file_bytes += len(part.body)
            elif not self._in_preamble:
                self._text_bytes += len(part.body)
        self._room = 0

    def _give_up(self) -> None:
        self._outline.flaws.append("too-complex")
        self._close_multiparts(0)
        self._in_preamble, self._awaited = False, None
        self._outline.parts.append(Part("text/plain", is_aside=True))
        self._keep_text(self._outline.parts[-1])
        self._sink = Unsplit(self._files)


def split_message(raw: bytes, keep_attached_mail: bool = False) -> Outline:
    headers, body = split_headers(raw)
    return Splitter(headers, keep_attached_mail).finish(raw[body:]).with_pdfs()
