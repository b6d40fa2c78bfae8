"""Split a message into its outline: headers, undecoded text parts, and the headers of attachments.

The split is one pass over chunks of any size, so a message costs bounded memory however large it is. No input makes
it fail: past a limit, the rest is read as plain text.
"""

import re
from urllib.parse import unquote_to_bytes

import msgspec

from milterd.mail.decode import decode_header, decode_text, decode_transfer, with_lf
from milterd.mail.headers import MAX_HEADER_BYTES, Header, first_values, split_headers
from milterd.mail.memo import remembered

MAX_PARTS = 1000
MAX_PART_BYTES = 1 << 20
MAX_TEXT_BYTES = 2 << 20
MIN_PART_BYTES = 2048  # Kept of each part even after MAX_TEXT_BYTES, so that bulk cannot push the text out.
MAX_DASHED_LINES = 100_000
_MAX_DELIMITER = 1000
_MAX_PARAMETER_BYTES = 1 << 17

_TYPE = re.compile(rb"\s*([\w.+-]{1,40}/[\w.+-]{1,100})")
_PARAMETER = re.compile(
    rb'[;\s](boundary|charset|name|filename)(\*\d*\*?)?\s*=\s*(?:"([^"]*)|([^;\s]*))', re.IGNORECASE
)
_META_CHARSET = re.compile(rb"""<meta[^<>]{0,100}charset=["']?(?!utf-16)([\w-]{1,40})""", re.IGNORECASE)
_STRAY_DELIMITER = re.compile(rb"--\S{1,200}[ \t]*\r?\ncontent-", re.IGNORECASE)


class Part(msgspec.Struct, array_like=True):
    """A leaf of the MIME tree. This is a stored format: add fields only at the end, with a default."""

    type: str
    charset: str = ""
    encoding: str = ""
    filename: str = ""
    alternative: int = 0
    """Parts that share a number other than 0 are versions of the same content."""
    body: bytes | None = None
    """Undecoded, with LF line ends. None for an attachment."""

    def content(self) -> bytes:
        return decode_transfer(self.body or b"", self.encoding)[0]

    def text(self) -> str:
        content, footer = decode_transfer(self.body or b"", self.encoding)
        charset = self.charset
        if not charset and self.type == "text/html" and (meta := _META_CHARSET.search(content, 0, 2000)):
            charset = meta[1].decode()
        text = decode_text(content, charset) + decode_text(footer)
        return text.replace("\r\n", "\n") if "\r" in text else text


class Outline(msgspec.Struct, array_like=True):
    """All that classifying needs of a message. This is a stored format, as Part is."""

    headers: list[Header]
    parts: list[Part]
    flaws: list[str]


@remembered
def _parameters(value: bytes) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for name, star, quoted, bare in _PARAMETER.findall(value, 0, _MAX_PARAMETER_BYTES):
        name, text = name.lower(), quoted or bare
        if star.endswith(b"*"):  # RFC 2231: charset'language'percent-encoded
            charset, *_, text = text.split(b"'", 2) if text.count(b"'") > 1 else (b"", text)
            text = decode_text(unquote_to_bytes(text), charset.decode("latin-1")).encode()
        if star or name not in found:
            continues = star.strip(b"*") not in (b"", b"0")
            found[name] = ((found.get(name, b"") if continues else b"") + text)[:_MAX_DELIMITER]
    return found


class Splitter:
    """Takes a message's headers, then its body in chunks. The chunk sizes do not change the outline."""

    def __init__(self, headers: list[Header], keep_attached_mail: bool = False) -> None:
        self._outline = Outline(headers, [], [])
        self._keep_attached_mail = keep_attached_mail
        self._rest = b""
        self._delimiters: dict[bytes, tuple[int, str]] = {}  # For the parts they open: alternative, default type.
        self._entities = self._dashed_lines = self._header_bytes = self._text_bytes = 0
        self._awaited: tuple[int, str] | None = None  # Set while a part's headers come next.
        self._preamble: Part | None = None
        self._pieces: list[bytes] = []
        self._room = 0
        self._open(headers, 0, "text/plain")

    def feed(self, chunk: bytes) -> None:
        self._split(self._rest + chunk, last=False)

    def finish(self, chunk: bytes = b"") -> Outline:
        self._split(self._rest + chunk, last=True)
        self._close()
        if self._preamble:
            self._outline.flaws.append("no-boundary")
        return self._outline

    def _split(self, data: bytes, last: bool) -> None:
        position = 0
        # Hold back the unfinished line and the one before it, which may be a delimiter that the next line reveals.
        end = len(data) if last else self._safe_end(data)
        while position < end:
            if self._awaited:
                room = MAX_HEADER_BYTES - self._header_bytes
                headers, body = split_headers(data, position, room)
                if not last and data.find(b"\n", body) < 0 and len(data) - position < room:
                    break
                self._header_bytes += body - position
                self._open(headers, *self._awaited)
                position = body
            else:
                position = self._read_body(data, position, end)
        self._rest = data[position:]

    @staticmethod
    def _safe_end(data: bytes) -> int:
        unfinished = data.rfind(b"\n") + 1
        if len(data) - unfinished > _MAX_DELIMITER:
            return len(data) - _MAX_DELIMITER
        return data.rfind(b"\n", 0, max(unfinished - 1, 0)) + 1

    def _read_body(self, data: bytes, start: int, end: int) -> int:
        """Read up to and including the next delimiter, and return the offset reached."""
        # Base64 has no dash, and one byte is found many times faster than three.
        line = data.find(b"-", start, end) if self._delimiters or self._preamble else -1
        if line > start or (line == start and not data.startswith(b"--", line)):
            line = data.find(b"\n--", max(line - 1, start), end) + 1 or -1
        while line >= 0:
            self._dashed_lines += 1
            after = data.find(b"\n", line, line + _MAX_DELIMITER) + 1 or min(len(data), line + _MAX_DELIMITER)
            text = data[line:after].rstrip()
            if self._preamble and text not in self._delimiters and _STRAY_DELIMITER.match(data, line):
                self._outline.flaws.append("wrong-boundary")
                self._delimiters[text] = (self._preamble.alternative, "text/plain")
            opens = self._delimiters.get(text)
            closes = text.endswith(b"--") and text[:-2] in self._delimiters and not self._preamble
            if opens or closes or self._dashed_lines > MAX_DASHED_LINES:
                self._keep(data, start, line)
                self._close()
                if self._preamble:
                    self._outline.parts.pop()
                self._preamble, self._awaited = None, opens
                if self._dashed_lines > MAX_DASHED_LINES:
                    self._give_up()
                return after
            line = data.find(b"\n--", after - 1, end) + 1 or -1
        self._keep(data, start, end)
        return end

    def _open(self, headers: list[Header], alternative: int, default_type: str) -> None:
        self._awaited = None
        self._entities += 1
        if self._entities > MAX_PARTS or self._header_bytes >= MAX_HEADER_BYTES:
            self._give_up()
            return
        fields = first_values(headers)
        content_type = fields.get("content-type", b"")
        disposition = fields.get("content-disposition", b"").strip()
        parameters = _parameters(content_type + b";" + disposition)
        declared = _TYPE.match(content_type)
        filename = parameters.get(b"filename") or parameters.get(b"name")
        part = Part(
            type=declared[1].lower().decode() if declared else default_type,
            charset=parameters.get(b"charset", b"").decode("latin-1"),
            encoding=fields.get("content-transfer-encoding", b"").strip(b' \t\n"')[:20].lower().decode("latin-1"),
            filename=decode_header(filename) if filename else "",
            alternative=alternative,
        )
        is_text = part.type.startswith("text/") and part.type != "text/rfc822-headers"  # Those hold old verdicts.
        is_mail = part.type in ("message/rfc822", "message/global")
        if part.type.startswith("multipart/"):
            if part.type == "multipart/alternative":
                part.alternative = self._entities
            if boundary := parameters.get(b"boundary", b"").rstrip():
                inner_type = "message/rfc822" if part.type == "multipart/digest" else "text/plain"
                self._delimiters[b"--" + boundary] = (part.alternative, inner_type)
            # If no delimiter ever comes, this is all the text that the message has.
            self._preamble = part
            self._start(part, keep=True)
        elif self._keep_attached_mail and (is_mail or part.filename.lower().endswith(".eml")):
            part.type = "message/rfc822"
            self._start(part, keep=False)
            self._room, part.body = 1 << 62, b""
        elif is_mail and not part.encoding.startswith("base64"):
            self._start(part, keep=False)
            self._awaited = (0, "text/plain")
        else:
            self._start(part, keep=is_text and disposition[:10].lower() != b"attachment")

    def _start(self, part: Part, keep: bool) -> None:
        self._outline.parts.append(part)
        if keep:
            part.body = b""
            self._room = max(min(MAX_PART_BYTES, MAX_TEXT_BYTES - self._text_bytes), MIN_PART_BYTES)

    def _keep(self, data: bytes, start: int, end: int) -> None:
        if self._room:
            piece = with_lf(data[start : min(end, start + 2 * self._room)])[: self._room]
            self._pieces.append(piece)
            self._room -= len(piece)
            self._text_bytes += len(piece)

    def _close(self) -> None:
        if self._pieces:
            self._outline.parts[-1].body = b"".join(self._pieces)
            self._pieces = []
        self._room = 0

    def _give_up(self) -> None:
        self._outline.flaws.append("too-complex")
        self._delimiters.clear()
        self._preamble = self._awaited = None
        self._start(Part("text/plain"), keep=True)


def split_message(raw: bytes, keep_attached_mail: bool = False) -> Outline:
    headers, body = split_headers(raw)
    return Splitter(headers, keep_attached_mail).finish(raw[body:])
