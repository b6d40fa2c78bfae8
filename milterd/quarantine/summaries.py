"""What lists and digests show of a held message, and how they say who wrote it. Nothing here does I/O."""

import re
import unicodedata
from collections.abc import Sequence

import msgspec

from milterd.dangers import lookalikes
from milterd.decisions.adjustments import PROOFS, UNPROVED
from milterd.mail.addresses import canonical, domain_of
from milterd.mail.authors import author_of, authors_of
from milterd.mail.headers import Header, bare, first_values
from milterd.mail.parts import Outline
from milterd.quarantine.spool import HeldEnvelope

MAX_SHOWN_CHARACTERS = 200
_MAX_REPLY_ADDRESSES = 3
_DANGERS = {
    "forged": "Probably forged: its domain does not vouch for this message.",
    "own-name": "Probably forged: it came from outside, in the name of an address here.",
    "protected-name": "It bears the name of someone here, but not their address.",
    "look-alike": "Its address only looks like one of ours.",
    "false-address": "The address inside the name is only text. The message is not from that address.",
    "program": "It carries a program, which could harm your computer.",
}


def as_written(address: str) -> str:
    """Return an address with its domain in the letters that xn-- stands for."""
    user, at, domain = address.rpartition("@")
    return user + at + lookalikes.readable(domain) if "xn--" in domain else address


def _look_alikes(where: str, text: str) -> list[str]:
    odd = [f"“{letter}” is the {name.lower()}" for letter, _, name in lookalikes.odd_letters(text)[:3]]
    return [f"The {where} has look-alike letters: in {text}, {', '.join(odd)}."] if odd else []


class Summary(msgspec.Struct, array_like=True, frozen=True):
    """This is a stored format: add fields only at the end, with a default."""

    sender: str
    author: str
    """The From header."""
    author_address: str
    subject: str
    queue_id: str
    host: str
    proof: str = ""
    reply_to: tuple[str, ...] = ()
    """The addresses in Reply-To, apart from the author's own."""
    dangers: tuple[str, ...] = ()

    @property
    def address(self) -> str:
        """An international domain is given as xn--, in which no letter can pass for another."""
        address = self.author_address or self.sender or "<>"
        return address if address.isascii() else canonical(address)

    @property
    def name(self) -> str:
        name = self.author.rpartition("<")[0] or self.author.replace(self.author_address, "").strip(" <>()")
        return name.strip(' "')

    @property
    def is_proved(self) -> bool:
        return self.proof in PROOFS

    @property
    def is_forged(self) -> bool:
        return not set(UNPROVED).isdisjoint(self.dangers)

    @property
    def standing(self) -> str:
        """Say in a sentence whether the address can be believed."""
        if self.is_proved:
            return f"Proved to come from {domain_of(self.address)}."
        if self.is_forged:
            return self.cautions[0]
        return f"Sender not {'proved' if self.proof else 'checked'}: anyone could have used this address."

    @property
    def cautions(self) -> list[str]:
        """List the reasons to ask again before the message is released."""
        return [_DANGERS[danger] for danger in self.dangers]

    @property
    def warnings(self) -> list[str]:
        """List in sentences whatever else could mislead a reader about who wrote, or do harm."""
        found = [caution for caution in self.cautions if caution != self.standing]
        name = unicodedata.normalize("NFKC", self.name)
        if "@" in name and canonical(bare(name.encode(errors="replace"))) != canonical(self.address):
            found.append(_DANGERS["false-address"])
        if not (written := as_written(self.address)).isascii():
            found += _look_alikes("address", written)
        if not self.name.isascii():  # A word that is wholly in another alphabet may just happen to look like Latin.
            found += _look_alikes("name", " ".join(word for word in self.name.split() if re.search("[A-Za-z]", word)))
        if self.reply_to:
            found.append(f"Replies go to another address: {', '.join(self.reply_to)}")
        return list(dict.fromkeys(found))


def _reply_addresses(headers: Sequence[Header], author: str) -> tuple[str, ...]:
    """Reply-To has the syntax of From. A mail program may follow any of several, or make sense of a malformed one."""
    found = authors_of([("From", value) for name, value in headers if name.lower() == "reply-to" and b"@" in value])
    others = dict.fromkeys(address or "(unreadable)" for address in found if address != author or not address)
    return tuple(others)[:_MAX_REPLY_ADDRESSES]


def summarise(envelope: HeldEnvelope, outline: Outline) -> Summary:
    address, checked = bare(first_values(outline.headers).get("from", b"")).rstrip(","), author_of(outline.headers)
    if checked and canonical(address) != checked:  # The proof is of this address, whatever a comment says.
        address = checked
    codes = {adjustment.code for outcome in envelope.outcomes.values() for adjustment in outcome.adjustments}
    return Summary(
        sender=envelope.sender,
        author=outline.header_text("from", MAX_SHOWN_CHARACTERS),
        author_address=address,
        subject=outline.header_text("subject", MAX_SHOWN_CHARACTERS),
        queue_id=envelope.queue_id,
        host=envelope.host,
        proof=envelope.proof,
        reply_to=_reply_addresses(outline.headers, canonical(address)),
        dangers=tuple(danger for danger in _DANGERS if danger in codes),
    )
