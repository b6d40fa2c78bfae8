"""Files in which a mail server or a mail program wraps a message: take the message out, or say why not."""

import codecs
import io
import mmap
import re
import struct
import zlib

from milterd.errors import MilterdError

MAX_UNPACKED_BYTES = 128 << 20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
USE_DOVECOT = "let Dovecot read it, with `milterd train --dovecot`"

_LZ4_MAGIC = b"Dovecot-LZ4\r\x2a\x9b\xc5"
_MAX_LZ4_BLOCK = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", ZSTD_MAGIC, _LZ4_MAGIC, *(b"BZh%d1AY" % level for level in range(1, 10)))
_REFUSED = {
    b"CRYPTED\x03\x07": ("is encrypted by Dovecot", USE_DOVECOT),
    b"PK\x03\x04": ("is a ZIP archive", "unpack it"),
    b"!BDN": ("is an Outlook file", "export it as mbox, or read the account with `milterd train --imap`"),
    b"\xd0\xcf\x11\xe0": ("is an Outlook file", "save the message as .eml"),
    codecs.BOM_UTF16_LE: ("is saved as UTF-16", "save the message again from the mail program, as .eml"),
    codecs.BOM_UTF16_BE: ("is saved as UTF-16", "save the message again from the mail program, as .eml"),
}
_MAGIC = (*_COMPRESSED, *_REFUSED)
# Each group is the opening of one format. `doveadm fetch` prints the fields that it was asked for, in lower case.
_FETCHED = rb"(?:[a-z][a-z.-]{0,30}:(?: [^\n]{0,500})?\n){0,20}?(?:text(?:\.utf8)?|hdr):\n(?=[!-9;-~]+:|From )"
_WRAPPER = re.compile(
    rb"(?P<dbox>2 M[0-9a-f]+ C[0-9a-f]+\n)(?:\x01\x02N +(?P<dbox_size>[0-9A-Fa-f]{16})\n)?"
    rb"|(?P<emlx_size>\d{1,10}) *\r?\n(?=[!-9;-~]+:)"
    rb"|(?P<fetched>%b)" % _FETCHED
)


def is_wrapped(opening: bytes) -> bool:
    return opening.startswith(_MAGIC) or _WRAPPER.match(opening) is not None


def refusal(name: str, opening: bytes) -> tuple[str, str] | None:
    """If a file's opening shows that we cannot read it, return what the file is and the remedy."""
    if opening.startswith(b"2 M") and re.search(r"(?:^|/)m\.\d+\Z", name):
        return "is part of a Dovecot mdbox, which does not show a message's folder", USE_DOVECOT
    return next((reason for magic, reason in _REFUSED.items() if opening.startswith(magic)), None)


def _from_lz4(data: bytes, room: mmap.mmap) -> int:
    """Dovecot writes the largest size of a block, and then each block after its length."""
    import cramjam

    (largest,), position = struct.unpack_from(">I", data, len(_LZ4_MAGIC)), len(_LZ4_MAGIC) + 4
    unpacked = bytearray(min(largest, _MAX_LZ4_BLOCK))
    while position < len(data):
        (length,) = struct.unpack_from(">I", data, position)
        block, position = data[position + 4 : position + 4 + length], position + 4 + length
        room.write(unpacked[: cramjam.lz4.decompress_block_into(block, unpacked, output_len=len(unpacked))])
    return room.tell()


def _decompressed(name: str, data: bytes) -> bytes:
    import bz2
    import gzip
    import lzma

    import cramjam

    try:
        if data.startswith((ZSTD_MAGIC, _LZ4_MAGIC)):
            with mmap.mmap(-1, MAX_UNPACKED_BYTES) as room:  # Only the pages that are written take memory.
                is_zstd = data.startswith(ZSTD_MAGIC)
                return room[: cramjam.zstd.decompress_into(data, room) if is_zstd else _from_lz4(data, room)]
        # cramjam has these three too, but refuses the padding that gzip and bzip2 themselves pass over.
        with {b"\x1f": gzip, b"\xfd": lzma, b"B": bz2}[data[:1]].open(io.BytesIO(data)) as file:
            if len(unpacked := bytes(file.read(MAX_UNPACKED_BYTES + 1))) <= MAX_UNPACKED_BYTES:
                return unpacked
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, struct.error, cramjam.DecompressionError):
        pass
    raise MilterdError(f"{name} is compressed, and is damaged or holds more than 128 MiB", "unpack it first")


def _without_wrapper(name: str, data: bytes) -> bytes:
    wrapper = _WRAPPER.match(data)
    if not wrapper:
        return data
    start = wrapper.end()
    if wrapper["fetched"]:
        if re.search(rb"\n\f\n" + _FETCHED, data):
            raise MilterdError(f"{name} holds several messages from `doveadm fetch`", USE_DOVECOT)
        return data[start:].removesuffix(b"\f\n")
    end = start + (int(wrapper["emlx_size"]) if wrapper["emlx_size"] else int(wrapper["dbox_size"] or b"0", 16))
    if end > len(data):
        raise MilterdError(f"{name} is shorter than its first line says", "copy it again from the mailbox")
    if wrapper["dbox"] and data.find(b"\n\x01\x02N ", end) >= 0:
        raise MilterdError(f"{name} is part of a Dovecot mdbox", USE_DOVECOT)
    return data[start:end]


def unwrapped(name: str, data: bytes) -> bytes:
    """Return the message in an sdbox or .emlx file, a compressed file, or the output of `doveadm fetch`."""
    data = data if refusal(name, data) else _without_wrapper(name, data)
    if reason := refusal(name, data):
        raise MilterdError(f"{name} {reason[0]}", reason[1])
    if data.startswith(_COMPRESSED):
        data = _decompressed(name, data)
        is_mbox = data.startswith(b"From ") and b"\n\nFrom " in data.replace(b"\r", b"")
        if is_mbox or b"\0" in data[:512]:
            raise MilterdError(f"{name} is a compressed mbox or archive", "unpack it first")
    return data
