"""An outline: all that classifying needs of a message. These are stored formats: add fields only at the end."""

import re

import msgspec

from milterd.mail.decode import decode_text, decode_transfer
from milterd.mail.headers import Header, header_text

_META_CHARSET = re.compile(rb"""<meta[^<>]{0,100}charset=["']?(?!utf-16|unicode)([\w-]{1,40})""", re.IGNORECASE)
_ATTACHMENT_FORMATS = {
    **dict.fromkeys(("text/html", "application/xhtml+xml", "htm", "html", "shtml", "xhtml"), "text/html"),
    **dict.fromkeys(("image/svg+xml", "svg"), "image/svg+xml"),
    **dict.fromkeys(("text/calendar", "application/ics", "text/x-vcalendar", "ics", "vcs"), "text/calendar"),
}
MAX_TAILS, TAIL_BYTES = 4, 1 << 15
TOP = -1
"""The parent of what no container holds."""


class Container(msgspec.Struct, array_like=True):
    """A multipart, or a message inside the message."""

    type: str
    parent: int
    """An index into `Outline.containers`, always a lower one than its own."""
    is_aside: bool = False
    """Mail programs do not show it unasked: it is an attachment, or a resource of a multipart/related."""


class File(msgspec.Struct, array_like=True):
    """A name under which something in the message may be saved."""

    name: str
    extension: str
    archive: str = ""
    """The name of the ZIP that lists it."""
    is_disguised: bool = False
    """A document's extension comes before its own, as in invoice.pdf.js."""


class Part(msgspec.Struct, array_like=True):
    """A leaf of the MIME tree."""

    type: str
    charset: str = ""
    encoding: str = ""
    filename: str = ""
    alternative: int = 0
    """Set only by tokenizer 2, which stored no containers: parts that share a number are versions of one content."""
    body: bytes | None = None
    """Undecoded, with LF line ends. None for an attachment that is not read."""
    parent: int = TOP
    is_aside: bool = False
    is_file: bool = False
    """It is an attachment although it has a body."""
    joins_lines: bool = False
    """A space at the end of a line goes with the line break (RFC 3676's DelSp)."""
    tail: bytes = b""
    """The end of a body that was too long to keep whole."""
    pdf_text: str = ""
    pdf_links: tuple[str, ...] = ()

    @property
    def is_message(self) -> bool:
        return self.type in ("message/rfc822", "message/global")

    @property
    def is_attachment(self) -> bool:
        return self.is_file or self.body is None

    def attachment_format(self) -> str | None:
        """Return the type that it opens as, if that is one we read. The name decides, as it does on a desktop."""
        extension = self.filename.rstrip(". ").rpartition(".")[2].lower()
        return _ATTACHMENT_FORMATS.get(extension) or _ATTACHMENT_FORMATS.get(self.type)

    def content(self) -> bytes:
        return decode_transfer(self.body or b"", self.encoding)[0]

    def text_and_footer(self, limit: int | None = None) -> tuple[str, str]:
        """Decode up to `limit` bytes of the body. The footer is plain text that was appended to base64."""
        content, footer = decode_transfer((self.body or b"")[:limit], self.encoding)
        charset = self.charset
        if not charset and self.type != "text/plain" and (meta := _META_CHARSET.search(content, 0, 2000)):
            charset = meta[1].decode()
        text = decode_text(content, charset)
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        return text.replace(" \n", "") if self.joins_lines else text, decode_text(footer) if footer else ""

    def text(self) -> str:
        return "".join(self.text_and_footer())


class Outline(msgspec.Struct, array_like=True):
    headers: list[Header]
    parts: list[Part]
    flaws: list[str]
    containers: list[Container] = []
    files: list[File] = []
    """The first name with each extension, among the attachments and in each ZIP."""

    @property
    def charset(self) -> str:
        """The first that a part declares, which old programs also use for unencoded headers."""
        return next((part.charset for part in self.parts if part.charset and "ascii" not in part.charset.lower()), "")

    def header_text(self, name: str, limit: int = 1000) -> str:
        """Return the first header with this lower-cased name as one line of text, or "" if there is none."""
        value = next((value for found, value in self.headers if found.lower() == name), b"")
        return header_text(value, limit, self.charset)
