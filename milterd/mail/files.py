"""The names of the files that a message carries, and a look inside its attachments while their bytes go by.

An archive is listed and never unpacked. Nothing here depends on how the bytes are cut into chunks.
"""

import re
import struct
import unicodedata
from collections.abc import Callable

from milterd.mail.caching import cached
from milterd.mail.content import CONTENT_FIELD, file_names
from milterd.mail.decode import Decoder, decode_text, with_lf
from milterd.mail.parts import File, Part

MAX_FILES = 5000
MAX_NAME_CHARACTERS = 100
MAX_PDFS, MAX_PDF_BYTES = 3, 5 << 20
_STEPS = 400_000  # An entry of an archive takes four, so 100,000 of them fit.
_STEPS_PER_WORD = 20  # An encoded word takes as long as five entries.
_LETTERS_PER_STEP = 8  # This holds for a name that is not plain ASCII.
_SLICE = 1 << 16
_SNIFFED_BYTES = 1024

# An archive names each file twice: before its data, and in the directory at the end. Programs differ in which they use.
_ENTRY = re.compile(rb"PK(?:\x01\x02.{24}(.{4}).{14}|\x03\x04.{22}(.{4}))", re.DOTALL)
_LONGEST_ENTRY = 46
_UNICODE_NAME = re.compile(rb"up(..)\x01.{4}", re.DOTALL)  # This extra field overrides the name.
_ARCHIVES = ("zip", "zipx")
# These are ZIPs too, but open as documents.
_DOCUMENT = re.compile(r"(?:doc|dot|xl[sat]|pp[ts]|pot|vs[dt])[xmb]|o[dt][tspg]|epub|o?xps|pages|numbers|key|kmz|3mf")
_DECOYS = (".pdf", ".doc", ".docx", ".xls", ".xlsx", ".rtf", ".txt", ".jpg", ".jpeg", ".png")

Sink = Callable[[bytes, bool], None]
"""Takes the next bytes of a content, and whether they are the last."""


@cached
def _plain_letter(letter: str) -> str:
    """A ligature may stand for a whole phrase, whose start is enough."""
    return "" if unicodedata.category(letter)[0] in "CMZ" else unicodedata.normalize("NFKC", letter)[:4]


def _saved_name(name: str) -> str:
    """Leave out the dots, spaces and invisible marks that saving drops, or that a reader overlooks."""
    if not (name.isascii() and name.isprintable()):
        name = "".join(map(_plain_letter, name))
    return name.lower().replace(" ", "").removesuffix("::$data").rstrip(".'\"")


def extension(name: str) -> str:
    _, dot, end = _saved_name(name).rpartition(".")
    return end if dot and end.replace("_", "").replace("-", "").isalnum() else ""


class Files:
    """What one message carries, including the messages attached to it."""

    def __init__(self) -> None:
        self.found: dict[tuple[str, str, bool], File] = {}
        """Only the first name with each extension in each archive, so that no number of others can push one out."""
        self.pdfs: list[tuple[Part, bytearray]] = []
        self.steps = _STEPS
        """Below zero, some files were not listed."""

    def add(self, name: str, archive: str = "") -> None:
        if not (name.isascii() and name.isprintable()):
            self.steps -= len(name) // _LETTERS_PER_STEP
        for written in (name, name.partition("\0")[0]) if "\0" in name else (name,):  # Some programs end it there.
            kind = extension(written)
            if kind and len(kind) <= MAX_NAME_CHARACTERS // 4 and not kind.isdigit():
                is_disguised = _saved_name(written).removesuffix(kind).rstrip("._").endswith(_DECOYS)
                if len(self.found) >= MAX_FILES:
                    self.steps = -1
                elif (key := (archive, kind, is_disguised)) not in self.found:
                    self.found[key] = File(written[-MAX_NAME_CHARACTERS:], kind, archive, is_disguised)

    def names_in(self, value: bytes) -> list[str]:
        """Return each name that a program may take from a Content-Type or a Content-Disposition."""
        self.steps -= len(value) // 4 + _STEPS_PER_WORD * value.count(b"=?")
        return file_names(value) if self.steps >= 0 else []


class _Archive:
    def __init__(self, files: Files, name: str) -> None:
        self._files, self._name, self._rest = files, name[-MAX_NAME_CHARACTERS:] or "an archive", b""

    def __call__(self, data: bytes, last: bool) -> None:
        files, data, position = self._files, self._rest + data, 0
        while files.steps >= 0 and (entry := _ENTRY.search(data, position)):
            name_length, extra_length = struct.unpack("<HH", entry[1] or entry[2])
            extra = entry.end() + name_length
            if extra + extra_length > len(data) and not last:
                self._rest = data[entry.start() :]
                return
            files.steps -= 2 + (name_length + extra_length) // 100
            files.add(decode_text(data[entry.end() : extra]), self._name)
            if other := _UNICODE_NAME.search(data, extra, extra + extra_length):
                end = min(other.start() + 4 + int.from_bytes(other[1], "little"), extra + extra_length)
                files.add(decode_text(data[other.end() : end]), self._name)
            position = entry.start() + 4  # What only looks like an entry must not hide a real one.
        self._rest = data[max(position, len(data) - _LONGEST_ENTRY) :]


class Attachment:
    """Takes a part's encoded body. Only an archive, a PDF or a message is decoded beyond its start."""

    def __init__(
        self, files: Files, part: Part, names: list[str], open_message: Callable[[], Sink | None], reads_pdf: bool
    ) -> None:
        self._files, self._part, self._names, self._open_message = files, part, names, open_message
        self._reads_pdf = reads_pdf and part.body is None
        self._decoder = Decoder(part.encoding)
        self._start: bytes | None = b""
        self._sink: Sink | None = None

    def __call__(self, data: bytes, last: bool) -> None:
        position = 0
        while self._start is not None or (self._sink and self._files.steps >= 0):
            end = position + (_SLICE if self._sink else 2 * _SNIFFED_BYTES)
            is_last = last and end >= len(data)
            content = self._decoder.decode(data[position:end], is_last)
            if self._start is not None:
                content = self._start = self._start + content
                if len(content) >= _SNIFFED_BYTES or is_last:
                    self._start, self._sink = None, self._choose(content[:_SNIFFED_BYTES])
            if self._sink:
                self._files.steps -= self._decoder.restarts
                self._sink(content, is_last)
            if (position := end) >= len(data):
                return

    def _choose(self, start: bytes) -> Sink | None:
        part, kinds = self._part, set(map(extension, self._names))
        is_document = bool(kinds) and all(map(_DOCUMENT.fullmatch, kinds))
        if not kinds.isdisjoint(_ARCHIVES) or (not is_document and (start[:2] == b"PK" or "/zip" in part.type)):
            return _Archive(self._files, part.filename)
        if part.is_message or "eml" in kinds:
            return self._open_message()
        if b"%PDF-" in start and self._reads_pdf and len(self._files.pdfs) < MAX_PDFS:
            self._files.pdfs.append((part, bytearray()))
            return self._keep_pdf
        return None

    def _keep_pdf(self, data: bytes, last: bool) -> None:
        pdfs = self._files.pdfs
        pdfs[-1][1].extend(data)
        if sum(len(content) for _, content in pdfs) > MAX_PDF_BYTES:
            self._sink = None
            pdfs.pop()


class Unsplit:
    """Takes what lies past the limits of the split, where the parts' headers can still be found but not their ends."""

    def __init__(self, files: Files) -> None:
        self._files, self._rest = files, b"\n"

    def __call__(self, data: bytes, last: bool) -> None:
        files, data = self._files, self._rest + with_lf(data)
        self._rest = data[-100:]
        for field in CONTENT_FIELD.finditer(data):
            if files.steps < 0:
                return
            if field.end() + 1 >= len(data) and not last:
                self._rest = data[field.start() :]
                files.steps -= len(self._rest) // _SLICE * _STEPS
                return
            self._rest = data[max(field.end(), len(data) - 100) :]
            files.steps -= 1
            for name in files.names_in(field[2]) if b"name" in field[2].lower() else ():
                files.add(name)
                if extension(name) in (*_ARCHIVES, "eml"):
                    files.steps = -1
