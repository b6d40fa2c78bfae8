"""The ticket that lets a mailbox decide at delivery. It travels in a header, so any host can answer at any time.

It is encrypted, since it names the other recipients, and only the site's key can make or change one.
"""

import base64
import os
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from milterd.decisions.records import Delivery, Outcome
from milterd.errors import MilterdError
from milterd.filtering.edits import TICKET_HEADER, our_headers
from milterd.filtering.policy import Policy, Scan
from milterd.mail.addresses import canonical, mailbox_of
from milterd.senders.lookup import find_standing
from milterd.senders.published import Published
from milterd.senders.rule import Rule
from milterd.senders.standing import Reader, Sender

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_NONCE_BYTES = 12
MAX_TICKET_BYTES = 2500
"""Sieve cuts a variable off at 4,096 bytes, and base64 adds a third."""


class Ticket(msgspec.Struct, frozen=True, array_like=True):
    """This is a stored format, since mail may wait in a queue: add fields only at the end, with a default."""

    reference: str
    scan: Scan
    sender: Sender
    answers: dict[str, str]
    addresses: list[str]
    """The recipients who get a copy. There are none if they do not fit, and a mailbox then stands for itself."""
    is_flag_ours: bool
    """The message has X-Spam-Flag on our word alone. A mailbox's answer may take back no other filter's."""


class Answer(NamedTuple):
    reference: str
    outcome: Outcome
    delivery: Delivery
    rule: Rule | None
    text: str
    """This is what file-spam.sieve reads."""


def _cipher(secret: bytes) -> "ChaCha20Poly1305":
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305  # Many sites never need this library.

    if not secret:
        raise MilterdError("the site's key has not been published yet")
    return ChaCha20Poly1305(sha256(b"delivery\0" + secret).digest())


def seal(ticket: Ticket, secret: bytes) -> str:
    packed, nonce = msgspec.msgpack.encode(ticket), os.urandom(_NONCE_BYTES)
    if len(packed) > MAX_TICKET_BYTES:
        sender = replace(ticket.sender, author=ticket.sender.author[-320:])
        packed = msgspec.msgpack.encode(replace(ticket, sender=sender, addresses=[]))
    sealed = nonce + _cipher(secret).encrypt(nonce, packed, None)
    return base64.encodebytes(sealed).decode().strip().replace("\n", "\n\t")


def _unseal(text: str, secret: bytes) -> Ticket:
    from cryptography.exceptions import InvalidTag

    try:
        sealed = base64.b64decode(text)
        packed = _cipher(secret).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        return msgspec.msgpack.decode(packed, type=Ticket)
    except (InvalidTag, ValueError):
        raise MilterdError(f"its {TICKET_HEADER} header was not made by this site") from None


def _readers(published: Published, ticket: Ticket, address: str, login: str) -> tuple[Reader, list[Reader]]:
    """Return the mailbox, and the recipients by whose addresses the message may have come to it."""
    own = [address, *published.names_of(login)]
    if canonical(login) == mailbox_of(address).partition("@")[0]:  # The login shows that +extension is no mailbox.
        own.append(mailbox_of(address))
    mailbox = Reader(address, tuple(dict.fromkeys(filter(None, own))))
    came_by = (
        [to for to in ticket.addresses if to in own]
        or [to for to in ticket.addresses if not set(own).isdisjoint(published.users_at(to))]
        or [to for to in ticket.addresses if mailbox_of(to) in own]
        or ticket.addresses
    )
    return mailbox, [Reader(to, mailbox.own) for to in came_by or [address]]


def answer(policy: Policy, published: Published, question: bytes, login: str) -> Answer:
    """The question is a ticket, the top X-Milterd header from its reference on, and the address, between bars."""
    sealed, reference, recipient = [*question.decode(errors="replace").split("|", 2), "", ""][:3]
    published.refresh()
    ticket, config = _unseal(sealed, published.secret), policy.config
    # A sender can copy an old ticket, but wherever the milter leaves a sender's headers, its own lie above them.
    if not reference.startswith(ticket.reference) or config.shadow:
        raise MilterdError(f"its {TICKET_HEADER} header is not in force")
    mailbox, ways = _readers(published, ticket, canonical(recipient.strip()), login)
    standing = find_standing(published, ticket.sender, [mailbox, *ways], ticket.answers, config.trust_replies)
    outcome, rule = policy.at_delivery(ticket.scan, standing, mailbox, ways)
    reasons = list(dict.fromkeys(adjustment.label for adjustment in outcome.adjustments))
    headers = our_headers(config, outcome, ticket.scan, ticket.reference, reasons)
    change = "flag" if outcome.is_spam else "clear" if ticket.is_flag_ours else "keep"
    values = [headers.get(name, "") for name in ("X-Spam-Status", "X-Spam-Score", "X-Spam-Level", "X-Milterd")]
    text = "|".join([change, *values, "subject" * config.tag_subject, ""])
    delivery = Delivery(mailbox.address, ways[0].address if len(ways) == 1 else "", outcome)
    return Answer(ticket.reference, outcome, delivery, rule, text)
