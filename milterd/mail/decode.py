"""Transfer encodings, charsets and encoded words. Every function returns what it can recover, and never raises."""

import binascii
import re
import string
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import webencodings

# The WHATWG Encoding standard lists the labels that mail programs accept. Java and PHP also write these.
_OTHER_LABELS = {
    "cp874": "windows-874",
    "cp932": "shift_jis",
    "cp936": "gbk",
    "cp949": "euc-kr",
    "cp950": "big5",
    "ms949": "euc-kr",
    "iso-2022-jp-1": "iso-2022-jp",
    "iso-2022-jp-2": "iso-2022-jp",
}
# Python's codecs of these names lack characters that the standard has, such as half-width kana.
_WIDER_CODECS = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}
_NO_CHARSETS = ("replacement", "x-user-defined")
_BYTE_ORDER_MARKS = (BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE)

_BASE64 = (string.ascii_letters + string.digits + "+/=").encode()
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64))
_BASE64_LINE_BYTES = _BASE64 + b"\r\n"
_LETTER_CASES = bytes(ord("a" if chr(byte).islower() else "A") for byte in range(256))
_WINDOW = 80
_ONLY_PADDED_BASE64 = re.compile(rb"[A-Za-z0-9+/\s]++=\s*+=?\s*+")
_FOOTER = re.compile(rb"\n(?:--|__|\S++ ++\S)")
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t\r]++(?:\n|\Z)")
_WORD = r"=\?([\w.:-]{1,40})(?:\*[\w-]*)?\?([bBqQ])\?([^?]*)\?="
_ENCODED_WORD, _ENCODED_WORDS = re.compile(_WORD), re.compile(rf"{_WORD}(?:\s*{_WORD})*")


@lru_cache(maxsize=256)
def _codec(label: str) -> str | None:
    label = label.strip(" \t'").lower()
    encoding = webencodings.lookup(_OTHER_LABELS.get(label, label)) or webencodings.lookup(label.replace("_", "-"))
    # Mail that is labelled as ASCII and is not has the wrong label, and is most often UTF-8.
    if not encoding or encoding.name in _NO_CHARSETS or "ascii" in label:
        return None
    if encoding.name == "big5" and "hkscs" not in label:
        return "cp950"
    return str(_WIDER_CODECS.get(encoding.name, encoding.codec_info.name))


def decode_text(raw: bytes, charset: str = "") -> str:
    """Decode by the byte-order mark, or else the label. With neither, mail is in practice UTF-8 or Windows-1252."""
    codec = _codec(charset[:40]) if charset else None
    if raw.isascii():
        # Only these two give ASCII bytes another meaning, and text in UTF-16 has a zero byte in every space.
        if not codec or not (codec == "iso2022_jp_ext" or (codec.startswith("utf-16") and not _is_plain_ascii(raw))):
            return raw.decode()
    elif raw.startswith(_BYTE_ORDER_MARKS):
        codec = "utf-8" if raw.startswith(BOM_UTF8) else "utf-16"
    if codec:
        return raw.decode(codec, "replace")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def _is_plain_ascii(raw: bytes) -> bool:
    return b" " in raw and b"\0" not in raw


def with_lf(raw: bytes) -> bytes:
    return raw.replace(b"\r\n", b"\n") if b"\r" in raw else raw  # One byte is found many times faster than two.


def _decode_base64(raw: bytes) -> bytes:
    """Skip stray characters, restart after padding, and keep what precedes a cut."""
    runs = filter(None, raw.translate(None, _NOT_BASE64).split(b"="))
    return b"".join([binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==") for run in runs])


def _holds_base64(raw: bytes) -> bool:
    """Tell whether some stretch changes case as base64 does. Prose seldom has one small letter among capitals."""
    if _ONLY_PADDED_BASE64.fullmatch(raw):
        return True
    cases = raw.translate(_LETTER_CASES, _NOT_BASE64)
    enough = max(min(len(cases), _WINDOW) // 16, 2)
    windows = (cases[at : at + _WINDOW] for at in range(0, len(cases), _WINDOW))
    return any(window.count(b"aAA") + window.count(b"AAaA") >= enough for window in windows)


def decode_transfer(raw: bytes, encoding: str) -> tuple[bytes, bytes]:
    """Undo a transfer encoding. Returns the content, and whatever plain text followed it."""
    if encoding.startswith("quoted"):
        # Python keeps a soft line break that has padding, and drops the rest of a line after "=" and a lone CR.
        raw = _PADDED_SOFT_BREAK.sub(b"=\n", raw)
        return binascii.a2b_qp(raw.replace(b"=\r", b"=3D\r") if b"\r" in raw else raw), b""
    if not encoding.startswith("base64"):
        return raw, b""
    # List servers append a plain footer without looking at the encoding; some bodies are not encoded at all.
    plain = _FOOTER.search(b"\n" + raw) if raw.translate(None, _BASE64_LINE_BYTES) else None
    if plain and not _holds_base64(footer := raw[plain.start() :]):
        return _decode_base64(raw[: plain.start()]), b"\n" + footer
    return _decode_base64(raw), b""


class Decoder:
    """Undoes a transfer encoding chunk by chunk."""

    def __init__(self, encoding: str) -> None:
        self._encoding, self._rest = encoding, b""
        self.restarts = 0
        """How often the last chunk's base64 began again after padding, which takes time."""

    def decode(self, chunk: bytes, last: bool) -> bytes:
        if self._encoding.startswith("base64"):
            data = self._rest + chunk.translate(None, _NOT_BASE64)
            end = len(data) if last else len(data) - (len(data) - data.rfind(b"=") - 1) % 4
            self._rest, self.restarts = data[end:], data.count(b"=") // 2
            return _decode_base64(data[:end])
        data = self._rest + chunk
        escape = -1 if last else data.rfind(b"=", max(data.rfind(b"\n") + 1, len(data) - _WINDOW))
        data, self._rest = (data, b"") if escape < 0 else (data[:escape], data[escape:])
        return decode_transfer(data, self._encoding)[0]


def _word_bytes(word: tuple[str, str, str]) -> bytes:
    _, encoding, text = word
    return _decode_base64(text.encode()) if encoding in "bB" else binascii.a2b_qp(text.encode(), header=True)


def _decode_words(run: re.Match[str]) -> str:
    """Neighbours in one charset are decoded together, since some programs cut a character in two."""
    by_charset = groupby(_ENCODED_WORD.findall(run[0]), key=itemgetter(0))
    return "".join([decode_text(b"".join(map(_word_bytes, words)), charset) for charset, words in by_charset])


def decode_header(raw: bytes, charset: str = "") -> str:
    """Decode a header value, with its RFC 2047 words. Folding stays, as white space.

    Unencoded bytes are UTF-8 (RFC 6532) or, where they cannot be, in `charset`, which is that of the message's text.
    """
    try:
        text = raw.decode()
        if "\x1b" in text and "2022" in charset:  # This charset has only ASCII bytes.
            text = decode_text(raw, charset)
    except UnicodeDecodeError:
        text = decode_text(raw, "" if (_codec(charset[:40]) or "utf").startswith("utf") else charset)
    return _ENCODED_WORDS.sub(_decode_words, text) if "=?" in text else text
