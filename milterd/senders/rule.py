"""A rule that allows or blocks a sender, and the names that it can hold. Nothing here does I/O."""

import re
from typing import Literal

import msgspec

from milterd.errors import MilterdError
from milterd.mail.addresses import MAX_ADDRESS_CHARACTERS, canonical, mailbox_of

Kind = Literal["allow", "block"]

_NAME = re.compile(r"[^\s@<>(),;:*\\]*@(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_IP_ADDRESS = re.compile(r"\[?(?:[0-9.]+|[0-9a-f]*:[0-9a-f:]+)\]?(?:/[0-9]+)?")


class Rule(msgspec.Struct, frozen=True, gc=False):
    sender: str
    recipient: str
    """It is empty if the rule is for the whole site."""
    kind: Kind
    unverified: bool = False
    """An allow rule then needs no proof. A block rule then spares verified mail, since a forgery gave rise to it."""
    networks: tuple[str, ...] = ()
    """Mail from these networks needs no other proof."""
    is_correction: bool = False
    """A user's move or a release made the rule, so a later move may replace it."""
    made_by: str = ""
    made_at: float = 0.0
    last_matched: float | None = None

    @property
    def condition(self) -> str:
        """Say which of the sender's mail the rule applies to."""
        if self.kind == "block":
            return "unverified mail" if self.unverified else "all mail"
        if self.unverified:
            return "all mail, verified or not"
        return "verified mail" + (f", and mail sent from {', '.join(self.networks)}" if self.networks else "")

    @property
    def description(self) -> str:
        verb = "allowed" if self.kind == "allow" else "blocked"
        return f"{self.sender} is {verb} for {self.recipient or 'the whole site'}: {self.condition}."


def _fix_for(name: str) -> str:
    """Guess what was meant by something that is not a name."""
    domain = name.lstrip("*@.")
    if _IP_ADDRESS.fullmatch(name):
        return "a rule names user@domain or @domain, so list hosts in the mail server's own access rules"
    if "." in domain and _NAME.fullmatch(f"@{domain}"):
        has_subdomains = name.lstrip("*@").startswith(".")
        return f"write @{domain} for the whole domain" + (", and a rule for each subdomain" if has_subdomains else "")
    return "write one user@domain or @domain, with no wildcard and nothing around it"


def parse_name(text: str, role: str) -> str:
    """Read a rule's sender or recipient, as a person typed it."""
    name = canonical(text.strip().removeprefix("<").removesuffix(">"))
    if not (len(name) <= MAX_ADDRESS_CHARACTERS and name.isprintable() and _NAME.fullmatch(name)):
        raise MilterdError(f"{text[:100]!r} is not a {role}", _fix_for(name))
    if role == "sender" and name.startswith("@") and "." not in name and name != "@localhost":
        raise MilterdError(f"a rule about {name} would not cover the domains under it", "name each domain in full")
    return name


def one_mailbox(address: str, role: str) -> str:
    """Return one address's mailbox as rules name it. An address such as ""@example.com must not stand for a domain."""
    name = mailbox_of(address)
    if "@" not in name or name.startswith(("@", "<")) or name != name.strip():
        raise MilterdError(f"{address[:100]!r} is not one {role}'s address", "write user@domain")
    return parse_name(name, role)


def parse_senders(content: bytes) -> list[str]:
    """Read a list with one sender on each line. Blank lines and comments, which start with #, are left out."""
    senders = []
    for number, line in enumerate(content.decode("utf-8-sig", "surrogateescape").splitlines(), 1):
        try:
            if text := re.sub(r"(^|\s)#.*", "", line).strip():
                senders.append(parse_name(text, "sender"))
        except MilterdError as error:
            raise error.within(f"line {number}") from None
    return senders


def names_for(address: str) -> list[str]:
    """List the ways in which a rule can name a canonical address, the most specific first."""
    user, at, domain = address.rpartition("@")
    if not at:
        return []
    return [address, mailbox_of(address), at + domain] if "+" in user else [address, at + domain]


def recipient_names(recipient: str) -> list[str]:
    """List the recipients whose rules hold for this one, the most specific first. The last is the whole site."""
    return [*names_for(canonical(recipient)), ""]
