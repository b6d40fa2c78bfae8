"""Transfer encodings, charsets and encoded words. Every function returns what it can recover, and never raises."""

import binascii
import encodings.aliases
import re
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

# Senders label text with the narrow standard, then use characters from the superset that their system has.
_SUPERSETS = {
    "big5": "cp950",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "iso_8859_8_i": "iso8859_8",
    "koi8_u": "koi8_u",
    "latin_1": "cp1252",
    "shift_jis": "cp932",
    "tis_620": "cp874",
    "windows_31j": "cp932",
    "windows_874": "cp874",
}
# Python also has codecs that are no charsets (punycode takes quadratic time), so a label is never passed on as is.
_CHARSETS = {name for name in encodings.aliases.aliases.values() if not name.endswith("_codec")} - {
    "ascii",
    "mbcs",
    "rot_13",
}
_NOT_BASE64 = bytes(set(range(256)) - set(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="))
_BASE64_LINE_BYTES = bytes(set(range(256)) - set(_NOT_BASE64)) + b"\r\n"
_FOOTER = re.compile(rb"\n(?:--|__|\S+ +\S)")
_WORD = r"=\?([\w.:-]{1,40})(?:\*[\w-]*)?\?([bBqQ])\?([^?]*)\?="
_ENCODED_WORD, _ENCODED_WORDS = re.compile(_WORD), re.compile(rf"{_WORD}(?:\s*{_WORD})*")


@lru_cache(maxsize=256)
def _codec(label: str) -> str | None:
    name = label.lower().replace("-", "_")
    name = encodings.aliases.aliases.get(name, name)
    return _SUPERSETS.get(name, name if name in _CHARSETS else None)


def decode_text(raw: bytes, charset: str = "") -> str:
    """Decode by the charset label. Under a missing or unknown one, mail is in practice UTF-8 or Windows-1252."""
    codec = charset and _codec(charset[:40])
    if codec and not (codec == "cp1252" and raw.isascii()):  # The commonest case, and much slower through a table.
        text = raw.decode(codec, "replace")
        return text.encode(errors="replace").decode() if codec == "utf_7" else text  # UTF-7 can give lone surrogates.
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def with_lf(raw: bytes) -> bytes:
    return raw.replace(b"\r\n", b"\n") if b"\r" in raw else raw  # One byte is found many times faster than two.


def _decode_base64(raw: bytes) -> bytes:
    """Skip stray characters, restart after padding, and keep what precedes a cut."""
    runs = filter(None, raw.translate(None, _NOT_BASE64).split(b"="))
    return b"".join(binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==") for run in runs)


def decode_transfer(raw: bytes, encoding: str) -> tuple[bytes, bytes]:
    """Undo a transfer encoding. Returns the content, and whatever plain text followed it."""
    if not encoding.startswith("base64"):
        return binascii.a2b_qp(raw) if encoding.startswith("quoted") else raw, b""
    # List servers append a plain footer without looking at the encoding; some bodies are not encoded at all.
    if raw.translate(None, _BASE64_LINE_BYTES) and (plain := _FOOTER.search(b"\n" + raw)):
        return _decode_base64(raw[: plain.start()]), b"\n" + raw[plain.start() :]
    return _decode_base64(raw), b""


def _word_bytes(word: tuple[str, str, str]) -> bytes:
    _, encoding, text = word
    return _decode_base64(text.encode()) if encoding in "bB" else binascii.a2b_qp(text.encode(), header=True)


def _decode_words(run: re.Match[str]) -> str:
    """Neighbours in one charset are decoded together, since some programs cut a character in two."""
    by_charset = groupby(_ENCODED_WORD.findall(run[0]), key=itemgetter(0))
    return "".join(decode_text(b"".join(map(_word_bytes, words)), charset) for charset, words in by_charset)


def decode_header(raw: bytes) -> str:
    """Decode a header value, with its RFC 2047 words. Folding stays, as white space."""
    text = decode_text(raw)
    return _ENCODED_WORDS.sub(_decode_words, text) if "=?" in text else text
