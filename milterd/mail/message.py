"""Read an outline as its recipient would: the sender's headers, the visible words, links and attachments.

Nothing here depends on how the message was encoded, or on what was added to it on its way to a mailbox.
"""

import re

import msgspec

from milterd.mail.body import read_body
from milterd.mail.budget import Budget
from milterd.mail.decode import decode_header
from milterd.mail.disguise import plain_words
from milterd.mail.excerpt import excerpt
from milterd.mail.headers import is_added_message_id, without_spam_tag
from milterd.mail.links import hosts_in_text, hosts_of_targets
from milterd.mail.parts import Outline
from milterd.mail.signs import last_address, link_signs, sender_signs

TOKENIZER_VERSION = 4
"""Raise it when any message comes to be read otherwise: the samples are then read again, and the model rebuilt.

Older models stay in use, so a token must keep its slot.
"""

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
MAX_VALUE_BYTES = 8000  # Read of From and Subject, where padding could push out what the recipient sees first.
MAX_OTHER_VALUE_BYTES = 600
MAX_FIELD_CHARACTERS = 120
MAX_SUBJECT_CHARACTERS = 200
MAX_LISTED = 20  # Of links, and of attachments.

# Only what the sender's program wrote. Received and its kin differ between a mailbox and a milter, Date tells old
# training mail from new, and list headers vouch for any spam sent to a list (in cross-validation they cost a third).
# To is no evidence itself: a model would learn which user gets the spam.
SENDER_FIELDS = {
    *("from", "reply-to", "to", "subject", "message-id", "in-reply-to", "references", "organization"),
    *("content-type", "x-mailer", "user-agent", "x-mimeole", "x-priority", "x-msmail-priority", "importance"),
    "dkim-signature",
}
_SIGNER = re.compile(rb"(?:^|;)\s*d\s*=\s*([\w.-]{1,100})")


class Message(msgspec.Struct, array_like=True):
    """Lower-cased, with single spaces, and bounded."""

    fields: str
    """A line for each of the sender's headers, less the subject."""
    subject: str
    text: str
    facts: list[str]
    """Words of the form kind:value, for links, attachments, signatures, and signs."""
    gtube: bool
    doubtful: str = ""
    """Text that may or may not show. It can count towards spam, but never against it."""
    doubtful_facts: list[str] = []
    """The links that go with such text, which count in the same way."""

    def with_doubtful(self) -> "Message":
        """Return all that may show as if it did, which is how a sample is learned from."""
        if not self.doubtful and not self.doubtful_facts:
            return self
        return Message(
            self.fields, self.subject, f"{self.text} {self.doubtful}", self.doubtful_facts + self.facts, False
        )


def _sender_fields(outline: Outline, signs: set[str], facts: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, raw in outline.headers:
        name = name.lower()
        if name not in SENDER_FIELDS or name in fields:
            continue
        if name == "to":
            fields[name] = raw[:MAX_FIELD_CHARACTERS].decode(errors="replace").lower()
        elif name != "dkim-signature":
            limit = MAX_VALUE_BYTES if name in ("from", "subject") else MAX_OTHER_VALUE_BYTES
            value = decode_header(raw[:limit], "" if raw.isascii() else outline.charset)
            fields[name] = " ".join(plain_words(value, signs)).lower()
        elif len(facts) < 2 and (signer := _SIGNER.search(raw, 0, MAX_VALUE_BYTES)):
            facts.append("signed:" + signer[1].decode().lower())
    if is_added_message_id(fields.get("message-id", "")):
        del fields["message-id"]
    # Elsewhere it holds only the charset, which a gateway may change. A boundary shows which program wrote it.
    if fields.get("content-type", "")[:9] != "multipart":
        fields.pop("content-type", None)
    return fields


def _hosts(targets: list[str], text: str) -> list[str]:
    hosts = hosts_of_targets(targets) + hosts_in_text(text) if targets else hosts_in_text(text)
    return list(dict.fromkeys(hosts))[:MAX_LISTED] if hosts else hosts


def _attachments(outline: Outline, signs: set[str]) -> list[str]:
    facts = []
    for part in [part for part in outline.parts if part.is_attachment][:MAX_LISTED]:
        name = "_".join(plain_words(part.filename[-80:], signs)).lower()
        facts += [f"attached:{part.type}", f"file:{name}", f"file:*.{name.rpartition('.')[2]}"][: 3 if name else 1]
        # Exchange gives such a name to each piece of a body that follows an attachment.
        if part.filename and part.attachment_format() == "text/html" and not name.startswith("att0"):
            signs.add("attached-page")
    return facts


def read_outline(outline: Outline) -> Message:
    """Never raises, and takes a bounded time."""
    signs, budget = set(outline.flaws), Budget()
    facts: list[str] = []
    fields = _sender_fields(outline, signs, facts)
    recipient, recipients_domain = last_address(fields.pop("to", ""))
    subject = without_spam_tag(fields.pop("subject", ""))[:MAX_SUBJECT_CHARACTERS]
    signs.update(sender_signs(fields, subject, recipients_domain))
    lines = [f"{name}: {value[:MAX_FIELD_CHARACTERS]}" for name, value in sorted(fields.items())]
    if fields:
        lines.append("parts: " + " ".join([part.type for part in outline.parts[:4]]))

    body = read_body(outline, signs, budget)
    shown, unsure = "\n".join(body.texts), "\n".join(body.doubtful_texts)
    text = excerpt(shown, signs, budget)
    if hosts := _hosts(body.targets, text):
        facts += ["link:" + host for host in hosts]
        signs.update(link_signs(hosts, body.targets))
    doubtful = excerpt(unsure, signs, budget) if unsure else ""
    doubtful_facts = []
    if doubtful or body.doubtful_targets:
        doubtful_hosts = [host for host in _hosts(body.doubtful_targets, doubtful) if host not in hosts]
        doubtful_facts = ["link:" + host for host in doubtful_hosts]
        signs.update(link_signs(doubtful_hosts, body.doubtful_targets))
    text, doubtful = text.lower(), doubtful.lower()
    if doubtful and set(text.split()).issuperset(doubtful.split()):  # A second layout of the same words adds nothing.
        doubtful = ""
    if recipient:  # Spam and good mail alike repeat the address that they were sent to.
        subject, text = subject.replace(recipient, "@"), text.replace(recipient, "@")
        doubtful = doubtful.replace(recipient, "@")
    facts += _attachments(outline, signs)
    facts += ["sign:" + sign for sign in sorted(signs)]
    return Message("\n".join(lines), subject, text, facts, GTUBE in shown or GTUBE in unsure, doubtful, doubtful_facts)
