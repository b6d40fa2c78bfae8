"""What makes two copies the same message, and what of a message is kept as a sample."""

import hashlib

from milterd.mail.headers import first_values, header_text, is_added_message_id, without_spam_tag
from milterd.mail.message import MAX_VALUE_BYTES, SENDER_FIELDS
from milterd.mail.outline import Outline, split_message

MAX_SAMPLE_HEADER_BYTES = 32_768
_MAX_NAMESAKES = 4
_MAX_SAMPLE_FILES = 40
# Mail servers' traces and long signatures can never be evidence, and they took a fifth of a modern sample's room.
_ADDED_ON_THE_WAY = ("received", "x-received", "arc-", "authentication-results")
_MAX_UNREAD_BYTES = 300


def identity_of(outline: Outline) -> str:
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
    """Keep the headers that are read today, and for a later tokenizer as many of the sender's others as fit."""
    kept, room, counts = [], MAX_SAMPLE_HEADER_BYTES, dict.fromkeys(SENDER_FIELDS, 0)
    for name, value in outline.headers:
        lower = name.lower()
        if lower in counts:
            counts[lower] += 1
            is_kept = room > 0 or counts[lower] <= _MAX_NAMESAKES
        else:
            is_small = len(value) <= _MAX_UNREAD_BYTES or lower.startswith("list-")
            is_kept = room > 0 and is_small and not lower.startswith(_ADDED_ON_THE_WAY)
        if is_kept:
            kept.append((name, value[:MAX_VALUE_BYTES]))
            room -= len(name) + len(value)
    return Outline(kept, outline.parts, outline.flaws, outline.containers, outline.files[:_MAX_SAMPLE_FILES])


def attached_messages(report: bytes) -> list[bytes]:
    """Return the originals that were forwarded as attachments."""
    parts = split_message(report, keep_attached_mail=True).parts
    return [part.content() for part in parts if part.type == "message/rfc822" and part.body]
