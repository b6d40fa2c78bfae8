"""The values of the headers that say what a MIME part is: its type, its parameters and its encoding."""

import re
from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote_to_bytes

from milterd.mail.caching import cached
from milterd.mail.decode import decode_header, decode_text

MAX_PARAMETER_BYTES = 1000
_MAX_COMMENT_DEPTH = 10

_TYPE = re.compile(rb"\s*([\w.+-]{1,40})\s*/\s*([\w.+-]{1,100})")
_INNERMOST_COMMENT = re.compile(rb"\([^()]*+\)")
_ESCAPED = re.compile(rb'\\(["\\()])')
_QUOTED = rb'[^"\\]*+(?:\\.[^"\\]*+)*'
_COMMENTS = rb"\s*+(?:\([^()]*+\)\s*+)*"
# Quoted strings and comments are matched too, so that nothing inside them can pose as a parameter. An escaped quote
# opens no string; otherwise each of thousands would start a search for an end that never comes.
_PARAMETER = re.compile(
    rb'"(?<!\\")%b"|\([^()]*+\)|(?<![^;\s)])(boundary|charset|name|filename|start|delsp)(?:\*(\d{1,4}))?(\*?)'
    rb'%b=%b(?:"(%b)"?|([^;\s]*))' % (_QUOTED, _COMMENTS, _COMMENTS, _QUOTED),
    re.IGNORECASE | re.DOTALL,
)
_FILE_NAMES = (b"name", b"filename")
_FILE_NAME = re.compile(
    rb'(?<![^;\s)])((?:file)?name)(?:\*(\d{1,4}))?(\*?)%b=%b(?:"(%b)"?|([^;]*))' % (_COMMENTS, _COMMENTS, _QUOTED),
    re.IGNORECASE | re.DOTALL,
)
CONTENT_FIELD = re.compile(
    rb"\n(content-(?:type|disposition|transfer-encoding|id))[ \t]*+:(.*+(?:\n[ \t].*+)*)", re.IGNORECASE
)


def _without_comments(value: bytes) -> bytes:
    if b"(" not in value:
        return value
    value = _ESCAPED.sub(b"", value)
    for _ in range(_MAX_COMMENT_DEPTH):
        value = _INNERMOST_COMMENT.sub(b" ", value)
    return value.rpartition(b")")[2] if value.lstrip().startswith(b"(") else value


@cached
def media_type(value: bytes) -> str:
    """Return the lower-cased type in a Content-Type, or "" if it has none."""
    found = _TYPE.match(_without_comments(value))
    return b"/".join(found.groups()).lower().decode() if found else ""


@cached
def keyword(value: bytes) -> str:
    """Return the start of a Content-Transfer-Encoding or a Content-Disposition, lower-cased."""
    return _without_comments(value).strip(b' \t\r\n"')[:20].lower().decode("latin-1")


def _joined(sections: dict[int, tuple[bool, bytes]]) -> bytes:
    """Join the sections of an RFC 2231 value before decoding them, since a character may be cut between two."""
    ordered, charset = [sections[number] for number in sorted(sections)], b""
    is_encoded, first = ordered[0]
    if is_encoded and first.count(b"'") > 1:
        charset, _language, first = first.split(b"'", 2)
        ordered[0] = (True, first)
    value = b""
    for is_encoded, run in groupby(ordered, key=itemgetter(0)):
        text = b"".join(text for _, text in run)
        value += unquote_to_bytes(text) if is_encoded else text
    return decode_text(value, charset.decode("latin-1")).encode() if charset else value


@cached
def parameters(value: bytes) -> dict[bytes, bytes]:
    """Return the parameters that reading needs, by their lower-cased names."""
    plain: dict[bytes, bytes] = {}
    extended: defaultdict[bytes, dict[int, tuple[bool, bytes]]] = defaultdict(dict)
    for written_name, number, star, quoted, bare in _PARAMETER.findall(value):
        if not (name := written_name.lower()):
            continue
        # A file name often has brackets and no quotes. After any other value they are a comment.
        text = bare if name in _FILE_NAMES else bare.partition(b"(")[0]
        text = text or (_ESCAPED.sub(rb"\1", quoted) if b"\\" in quoted else quoted)
        if number or star:
            extended[name].setdefault(int(number or 0), (bool(star), text))
        else:
            plain.setdefault(name, text[:MAX_PARAMETER_BYTES])
    return plain | {name: _joined(sections)[:MAX_PARAMETER_BYTES] for name, sections in extended.items()}


def file_names(value: bytes) -> list[str]:
    """Return every file name in a header, uncut, since programs differ in which of them they take."""
    names: list[bytes] = []
    extended: defaultdict[bytes, dict[int, tuple[bool, bytes]]] = defaultdict(dict)
    for parameter, number, star, quoted, bare in _FILE_NAME.findall(value):
        text = bare.strip() or _ESCAPED.sub(rb"\1", quoted)
        if number or star:
            extended[parameter.lower()].setdefault(int(number or 0), (bool(star), text))
        else:
            names += [text, _without_comments(text)] if bare else [text]
    return [decode_header(name) for name in dict.fromkeys([*names, *map(_joined, extended.values())])]
