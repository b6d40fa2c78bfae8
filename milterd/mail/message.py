"""Read an outline as its recipient would: the sender's headers, the visible words, links and attachments.

Nothing here depends on how the message was encoded, or on what was added to it on its way to a mailbox.
"""

import re
from itertools import filterfalse

import msgspec

from milterd.mail.decode import decode_header
from milterd.mail.disguise import plain_words
from milterd.mail.headers import Header, is_added_message_id, without_spam_tag
from milterd.mail.html import render
from milterd.mail.outline import Outline, Part

TOKENIZER_VERSION = 2
"""Raise it when any message comes to be read otherwise: the samples are then read again, and the model rebuilt.

Older models stay in use, so a token must keep its slot.
"""

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
HEAD_CHARACTERS = 4000
TAIL_CHARACTERS = 1000
MAX_READ_CHARACTERS = 1 << 20
MAX_VALUE_BYTES = 8000
MAX_FIELD_CHARACTERS = 120
MAX_SUBJECT_CHARACTERS = 200
MAX_LISTED = 20  # Of links, and of attachments.

# Only what the sender's program wrote. Received and its kin differ between a mailbox and a milter, Date tells old
# training mail from new, and list headers vouch for any spam sent to a list (in cross-validation they cost a third).
SENDER_FIELDS = {
    *("from", "reply-to", "to", "cc", "subject", "message-id", "in-reply-to", "references", "organization"),
    *("content-type", "x-mailer", "user-agent", "x-mimeole", "x-priority", "x-msmail-priority", "importance"),
    "dkim-signature",
}
_SLICE = 1000
_MAX_SLICES = 250  # From each end.
_FILLER_WORDS = 8  # A slice that brings fewer new words than this is filler.
_HIDDEN_WORDS = 50  # More than a preview line has.
_SIGNER = re.compile(rb"(?:^|;)\s*d\s*=\s*([\w.-]{1,100})")
_HOST = re.compile(r"://(?:[^\s/@\"'<]{0,100}+@)?([\w.-]{1,100})")


class Message(msgspec.Struct, array_like=True):
    """Lower-cased, with single spaces, and bounded."""

    fields: str
    """A line for each of the sender's headers, less the subject."""
    subject: str
    text: str
    facts: list[str]
    """Words of the form kind:value, for links, attachments, signatures, and signs of disguise or damage."""
    gtube: bool
    doubtful: str = ""
    """Text that may or may not show. It can count towards spam, but never against it."""


def visible_text(parts: list[Part], signs: set[str], links: list[str]) -> str:
    """Return the text that a mail program shows, adding to `signs` and `links`."""
    pages = {at: part.text() for at, part in enumerate(parts) if part.body and part.type == "text/html"}
    rich = {parts[at].alternative for at, page in pages.items() if page.strip()}
    texts, room = [], MAX_READ_CHARACTERS
    for at, part in enumerate(parts):
        if not part.body or (part.alternative and part.alternative in rich and at not in pages):
            continue
        text = (pages[at] if at in pages else part.text())[: max(room, _SLICE)]
        room -= len(text)
        if at in pages:
            links.append(text)
            text, hidden_words = render(text)
            if hidden_words > _HIDDEN_WORDS:
                signs.add("hidden-text")
        texts.append(text)
    return "\n".join(texts)


def _fill(text: str, starts: range, budget: int, seen: set[str], signs: set[str]) -> list[str]:
    """Read slices until they have given `budget` characters. Filler gives only its new words."""
    slices = []
    for start in starts[:_MAX_SLICES]:
        if budget <= 0:
            break
        words = plain_words(text[_word_edge(text, start) : _word_edge(text, start + _SLICE)], signs)
        fresh = set(filterfalse(seen.__contains__, words))
        seen |= fresh
        if len(fresh) < _FILLER_WORDS:
            words = [word[:40] for word in dict.fromkeys(words) if word in fresh]
        slices.append(" ".join(words))
        budget -= len(slices[-1])
    return slices


def _word_edge(text: str, position: int) -> int:
    return text.find(" ", position, position + 40) + 1 or position if position else 0


def _excerpt(text: str, signs: set[str]) -> str:
    """Return the start and the end of a long text, so that nothing put first can use up the whole budget."""
    text = text.strip()
    if len(text) <= HEAD_CHARACTERS:
        return " ".join(plain_words(text, signs))
    seen: set[str] = set()
    starts = range(0, len(text), _SLICE)
    head = _fill(text, starts, HEAD_CHARACTERS - _SLICE // 2, seen, signs)
    tail = _fill(text, starts[len(head) :][::-1], TAIL_CHARACTERS, seen, signs)
    return " ".join(filter(None, head + tail[::-1]))


def _sender_fields(headers: list[Header], signs: set[str], facts: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, raw in headers:
        name = name.lower()
        if name not in SENDER_FIELDS or name in fields:
            continue
        if name != "dkim-signature":
            fields[name] = " ".join(plain_words(decode_header(raw[:MAX_VALUE_BYTES]), signs))
        elif len(facts) < 2 and (signer := _SIGNER.search(raw, 0, MAX_VALUE_BYTES)):
            facts.append("signed:" + signer[1].decode())
    if is_added_message_id(fields.get("message-id", "")):
        del fields["message-id"]
    # Elsewhere it holds only the charset, which a gateway may change. A boundary shows which program wrote it.
    if "content-type" in fields and fields["content-type"][:9].lower() != "multipart":
        del fields["content-type"]
    return fields


def read_outline(outline: Outline) -> Message:
    signs = set(outline.flaws)
    facts: list[str] = []
    markup: list[str] = []
    fields = _sender_fields(outline.headers, signs, facts)
    subject = without_spam_tag(fields.pop("subject", ""))[:MAX_SUBJECT_CHARACTERS]
    shown = visible_text(outline.parts, signs, markup)
    text = _excerpt(shown, signs).lower()

    lines = [f"{name}: {value[:MAX_FIELD_CHARACTERS]}" for name, value in sorted(fields.items())]
    if fields:
        lines.append("parts: " + " ".join([part.type for part in outline.parts[:4]]))
    hosts = dict.fromkeys([host.lower() for source in (*markup, text) for host in _HOST.findall(source)])
    facts += ["link:" + host for host in list(hosts)[:MAX_LISTED]]
    for part in [part for part in outline.parts if part.body is None][:MAX_LISTED]:
        name = "_".join(plain_words(part.filename[-80:], signs))
        facts += [f"attached:{part.type}", f"file:{name}", f"file:*.{name.rpartition('.')[2]}"][: 3 if name else 1]
    facts += ["sign:" + sign for sign in sorted(signs)]
    return Message("\n".join(lines).lower(), subject.lower(), text, [fact.lower() for fact in facts], GTUBE in shown)
