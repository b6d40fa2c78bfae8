"""Header fields: splitting them as an MTA does, and telling the sender's from those that filters add."""

import re
from collections.abc import Sequence

from milterd.mail.caching import cached
from milterd.mail.decode import decode_header, with_lf

Header = tuple[str, bytes]
"""A name, and the raw value: everything after the colon, with its folds."""

MAX_HEADER_BYTES = 1 << 20
MAX_HEADERS = 60_000
SUBJECT_TAG = "***SPAM***"

# As in Postfix, the first line that is not a field starts the body.
_NAME = rb"([!-9;-~]++)[ \t]*+:"
_FIRST_FIELD, _NEXT_FIELD = re.compile(_NAME), re.compile(rb"\n" + _NAME)
_END_OF_FIELDS = re.compile(rb"\n(?![ \t]|%b)" % _NAME)
_END_OR_DASHES = re.compile(rb"\n(?![ \t]|(?!--)%b)" % _NAME)
_FIELD_START = re.compile(rb"(?<=\n)(?=[^ \t])")
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?|<[^<>]*+>)|\([^()]*+\)')  # The group holds what only looks like one.
# MailScanner puts the site's own name before its own.
_VERDICT = re.compile(r"x-(?:(?:spam|spamd|bogosity|milterd|rspamd|dspam|crm114)(?:-|\Z)|(?:.*-)?mailscanner)")
_MTA_MESSAGE_ID = re.compile(r"\s*<(?:\d{12}|\d{14})\.[0-9A-Za-z]{6,16}@")
_SPAM_TAG = re.compile(r"\*{3,5} ?spam ?\*{3,5}|\[spam\??\]|\{spam\??\}", re.IGNORECASE)


def end_of_fields(raw: bytes, start: int, stop: int, until_dashes: bool = False) -> int:
    """Return the offset of the first line that is no part of a field or, if asked, of the next that starts with --."""
    if not _FIRST_FIELD.match(raw, start, stop):
        return start
    last = (_END_OR_DASHES if until_dashes else _END_OF_FIELDS).search(raw, start, stop)
    return last.end() if last else stop


def after_blank_line(raw: bytes, end: int, stop: int) -> int:
    """Return the offset of the body that follows fields which end at `end`."""
    return raw.index(b"\n", end) + 1 if raw.startswith((b"\n", b"\r\n"), end, stop) else end


def split_headers(raw: bytes, start: int = 0) -> tuple[list[Header], int]:
    """Return the fields at `start`, folded with LF, and the offset of the body that follows.

    Any fields past MAX_HEADERS stay in the value of the last.
    """
    stop = min(start + MAX_HEADER_BYTES, len(raw))
    end = end_of_fields(raw, start, stop)
    pieces = _NEXT_FIELD.split(b"\n" + with_lf(raw[start:end]).removesuffix(b"\n"), MAX_HEADERS)
    return list(zip(map(bytes.decode, pieces[1::2]), pieces[2::2], strict=False)), after_blank_line(raw, end, stop)


def raw_fields(block: bytes) -> list[bytes]:
    """Cut a block of headers into fields that, joined, give it back byte for byte."""
    return _FIELD_START.split(block)


def first_values(headers: Sequence[Header]) -> dict[str, bytes]:
    """Map each lower-cased name to its first value."""
    return {name.lower(): value for name, value in reversed(headers)}


def header_text(value: bytes, limit: int = 1000, charset: str = "") -> str:
    """Return a value as one line of text, of at most `limit` characters."""
    return " ".join(decode_header(value[: 8 * limit], charset).split())[:limit]


def bare(value: bytes) -> str:
    """Return the address in From, or the ID in Message-ID. Nothing is decoded, so a name cannot pose as the address."""
    text = value[-1000:].decode(errors="replace")
    if "(" in text:
        text = _COMMENT.sub(lambda found: found[1] or " ", text)
    if 0 <= (start := text.rfind("<")) < (end := text.rfind(">")):
        return text[start + 1 : end].strip()
    return next((word for word in text.split() if "@" in word), "")


@cached
def is_verdict_header(name: str) -> bool:
    """Tell whether a lower-cased name is one that we or another filter write verdicts in."""
    return _VERDICT.match(name) is not None


def is_added_message_id(value: str) -> bool:
    """Tell whether it has the form that Postfix and Sendmail give, after the milter, to mail that has none."""
    return _MTA_MESSAGE_ID.match(value) is not None


def without_spam_tag(subject: str) -> str:
    """Remove our subject tag, and those of SpamAssassin, rspamd and MailScanner."""
    return " ".join(_SPAM_TAG.sub(" ", subject).split()) if "spam" in subject.lower() else subject
