"""What makes two copies the same message, and what of a message is kept as a sample."""

import hashlib
from collections import Counter

from milterd.mail.headers import first_values, header_text, is_added_message_id, without_spam_tag
from milterd.mail.message import MAX_VALUE_BYTES, SENDER_FIELDS
from milterd.mail.outline import Outline, split_message

MAX_SAMPLE_HEADER_BYTES = 32_768
_MAX_NAMESAKES = 4


def digest(outline: Outline) -> str:
    """Identify a message by its sender, subject, ID and content. Stored samples depend on this staying as it is."""
    fields = first_values(outline.headers)
    author, subject, message_id = (header_text(fields.get(name, b"")) for name in ("from", "subject", "message-id"))
    message_id = "" if is_added_message_id(message_id) else message_id
    hashed = hashlib.sha256(f"{author}\0{without_spam_tag(subject)}\0{message_id}".encode())
    for part in outline.parts:
        # An mbox quotes lines that start with "From ", and not every reader undoes that in the same way.
        text = part.filename if part.is_attachment else part.text()
        hashed.update(b"\0" + text.encode().translate(None, b"> \t\r\n"))
    return hashed.hexdigest()[:32]


def as_sample(outline: Outline) -> Outline:
    """Bound the headers, keeping all that is read today and as much else as fits, for a later tokenizer."""
    if sum(len(name) + len(value) for name, value in outline.headers) <= MAX_SAMPLE_HEADER_BYTES:
        return outline
    kept, room, counts = [], MAX_SAMPLE_HEADER_BYTES, Counter[str]()
    for name, value in outline.headers:
        lower, value = name.lower(), value[:MAX_VALUE_BYTES]
        counts[lower] += 1
        if room > 0 or (lower in SENDER_FIELDS and counts[lower] <= _MAX_NAMESAKES):
            kept.append((name, value))
            room -= len(name) + len(value)
    return Outline(kept, outline.parts, outline.flaws, outline.containers)


def attached_messages(report: bytes) -> list[bytes]:
    """Return the originals that were forwarded as attachments."""
    parts = split_message(report, keep_attached_mail=True).parts
    return [part.content() for part in parts if part.type == "message/rfc822" and part.body]
