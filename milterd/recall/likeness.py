"""Tell a phish's copies from the mail that only reads like it. Nothing here does I/O.

Words cannot do that, since the genuine message and a user's report have the same ones. A copy also leads its reader to
the same place, or comes from the same one.
"""

import re
from typing import NamedTuple

from milterd.dangers.lookalikes import registered_domain
from milterd.decisions.records import references_in
from milterd.mail.addresses import domain_of
from milterd.mail.authors import author_of
from milterd.mail.headers import bare, first_values
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.senders.rule import reply_address

_PIECE = 6  # Texts are compared in pieces of so many letters, which also suits languages without spaces.
_MIN_OVERLAP = 0.5
_MAX_PERSONAL_PIECES = 120
_NOT_LETTERS = re.compile(r"[\d\W]+")
_PHONE = re.compile(r"\+\d[\d ().-]{7,18}\d|\b\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b")
_ANSWER = re.compile(r"\b(?:re|fwd?|aw|wg|tr|rv|sv|vs|enc|回复|转发) ?:")


class Traits(NamedTuple):
    reference: str
    message_id: str
    author: str
    subject: str
    text: str
    domain: str
    """The domain in From. This and the other domains are without their subdomains."""
    signers: frozenset[str]
    links: frozenset[str]
    reply_to: str
    """It is empty unless replies leave the author's domain."""
    phones: frozenset[str]
    has_files: bool
    answers: tuple[int, bool, bool]
    """Signs of a reply or a forward: prefixes in the subject, a header that names a parent, and an attached message."""

    @classmethod
    def of(cls, raw: bytes) -> "Traits":
        outline = split_message(raw)
        message, fields, author = read_outline(outline), first_values(outline.headers), author_of(outline.headers)
        facts = [fact.partition(":")[::2] for fact in (*message.facts, *message.doubtful_facts)]
        return cls(
            reference="".join(references_in(outline.headers)[-1:]),
            message_id=bare(fields.get("message-id", b"")),
            author=author,
            subject=message.subject,
            text=f"{message.text} {message.doubtful}".strip() or message.subject,
            domain=registered_domain(domain_of(author)),
            signers=frozenset(registered_domain(value) for kind, value in facts if kind == "signed"),
            links=frozenset(registered_domain(value) for kind, value in facts if kind == "link"),
            reply_to=reply_address(outline.headers, author),
            phones=frozenset(re.sub(r"\D", "", number) for number in _PHONE.findall(message.text)),
            has_files=any(part.is_attachment and not part.type.startswith("image/") for part in outline.parts),
            answers=(
                len(_ANSWER.findall(message.subject)),
                "in-reply-to" in fields or "references" in fields,
                any(container.type == "message/rfc822" for container in outline.containers),
            ),
        )

    @property
    def pieces(self) -> set[str]:
        """Links, addresses and numbers are left out, since they may differ in each copy."""
        words = [word for word in self.text.split() if "://" not in word and "@" not in word]
        letters = _NOT_LETTERS.sub("", "".join(words))
        return {letters[at : at + _PIECE] for at in range(max(len(letters) - _PIECE, 0) + 1)}


def reads_alike(phish: Traits, other: Traits) -> bool:
    ours, theirs = phish.pieces, other.pieces
    return len(ours & theirs) >= _MIN_OVERLAP * len(ours | theirs)


def why_no_copy(phish: Traits, other: Traits, same_client: bool, is_own_mail: bool) -> str:
    """Return nothing for a copy. `other` reads like the phish, and `is_own_mail` if one of the site's users sent it."""
    quotes_author = bool(phish.author) and phish.author in other.text and phish.author not in phish.text
    is_answer = any(theirs > ours for ours, theirs in zip(phish.answers, other.answers, strict=True))
    if is_answer or quotes_author or (is_own_mail and other.author != phish.author):
        return "it is a reply or a report"
    if (other.reply_to, other.phones) != (phish.reply_to, phish.phones):
        return "it asks for an answer elsewhere"
    same_sender = (other.domain, other.signers) == (phish.domain, phish.signers)
    # Genuine mail links to its own domain, or to one of that domain's tenants.
    links_home = any(f".{link}".endswith(f".{other.domain}") for link in other.links)
    if other.links != phish.links:
        is_rotated = same_sender and same_client and len(other.links) == len(phish.links) and not links_home
        return "" if is_rotated else "its links lead elsewhere"
    if links_home:
        # A service that anyone can write through sends the same long frame around every message.
        is_rewritten = len(phish.pieces - other.pieces) > _MAX_PERSONAL_PIECES
        return "another sender wrote it" if not same_sender else "it says something else" if is_rewritten else ""
    has_same_lure = bool(other.links or other.reply_to) and not other.has_files
    return "" if has_same_lure or same_sender or same_client else "another sender wrote it"
