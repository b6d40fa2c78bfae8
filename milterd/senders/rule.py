"""A rule about a sender, and the names that it can hold. Nothing here does I/O."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from milterd.errors import MilterdError
from milterd.mail.addresses import MAX_ADDRESS_CHARACTERS, canonical, mailbox_of, parse_network
from milterd.mail.authors import author_of
from milterd.mail.headers import Header

Kind = Literal["allow", "block", "route"]
"""A route names a network whose mail is not taken for a forgery, since a list or a forwarder there breaks its proof."""

VIA = " via "
"""A rule on "person via service" holds for the mail of a shared service that has this person in Reply-To."""

_DOMAIN = r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}"
_NAME = re.compile(rf"[^\s@<>(),;:*\\]*@{_DOMAIN}")
_SUBDOMAINS = re.compile(rf"@\*\.{_DOMAIN}")
_NETWORK = re.compile(r"\[?(?:[0-9.]+|[0-9a-f]*:[0-9a-f:.]+)\]?(?:/[0-9]+)?", re.IGNORECASE)
_ONE_ADDRESS = re.compile(r'(?:"[^"]*"\s*|[^"<>@]*)<([^<>]*)>')
# The normaliser would drop these, and so make a rule about something that the person did not type.
_SYNTAX = re.compile(r'[\s"\\()<>:;]')
_WIDEST_PREFIX = 8
_VERBS = {"allow": "allowed", "block": "blocked", "route": "an honest route"}


class Rule(msgspec.Struct, frozen=True, gc=False):
    sender: str
    """It is user@domain, @domain, @*.domain, a client network, or "person via service"."""
    recipient: str
    """It is user@domain or @domain, a login whose address is not known, or empty for the whole site."""
    kind: Kind
    unverified: bool = False
    """An allow rule then needs no proof. A block rule then spares verified mail."""
    networks: tuple[str, ...] = ()
    """Mail from these networks needs no other proof."""
    is_correction: bool = False
    """A user's move or a release made the rule, so a later move may replace it."""
    made_by: str = ""
    made_at: float = 0.0
    last_matched: float | None = None

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> "Rule":
        sender, recipient, kind, unverified, networks, is_correction, *rest = row
        return cls(sender, recipient, kind, bool(unverified), tuple(networks.split()), bool(is_correction), *rest)

    @property
    def by_admin(self) -> bool:
        """Somebody other than its recipient made it. A user who moves mail may log in without a domain."""
        mailbox = mailbox_of(self.recipient)
        names = (mailbox, mailbox.partition("@")[0]) if self.is_correction else (mailbox,)
        return not self.made_by or mailbox_of(self.made_by) not in names

    @property
    def condition(self) -> str:
        """Say which of the sender's mail the rule applies to."""
        if self.kind == "route":
            return "its mail is not taken for a forgery"
        if self.kind == "block":
            return "unverified mail" if self.unverified else "all mail"
        if self.unverified:
            return "all mail, verified or not"
        return "verified mail" + (f", and mail sent from {', '.join(self.networks)}" if self.networks else "")

    @property
    def description(self) -> str:
        return f"{self.sender} is {_VERBS[self.kind]} for {self.recipient or 'the whole site'}: {self.condition}."


def _fix_for(name: str, role: str) -> str:
    """Guess what was meant by something that is not a name."""
    domain = name.lstrip("*@.")
    if role == "sender" and name != domain and name.lstrip("*@").startswith(".") and re.fullmatch(_DOMAIN, domain):
        return f"write @*.{domain} for that domain and all under it"
    if "." in domain and re.fullmatch(_DOMAIN, domain):
        return f"write @{domain} for the whole domain"
    return "write one user@domain or @domain"


def parse_name(text: str, role: str) -> str:
    """Read user@domain or @domain as a person typed it, or pasted it with a name before it."""
    typed = found[1].strip() if (found := _ONE_ADDRESS.fullmatch(text.strip())) else text.strip()
    name = "" if _SYNTAX.search(typed) or not typed.isprintable() else canonical(typed)
    if len(typed) > MAX_ADDRESS_CHARACTERS or not _NAME.fullmatch(name):
        raise MilterdError(f"{text[:100]!r} is not a {role}", _fix_for(name, role))
    return name


def parse_sender(text: str) -> str:
    """Read any of the forms of `Rule.sender`."""
    typed = text.strip()
    if _NETWORK.fullmatch(typed):
        if (network := parse_network(typed)).prefixlen < _WIDEST_PREFIX:
            raise MilterdError(f"{network} is too wide for a rule", f"name a /{_WIDEST_PREFIX} or a smaller network")
        return str(network)
    if not _SYNTAX.search(typed) and typed.isprintable() and _SUBDOMAINS.fullmatch(name := canonical(typed)):
        return name
    if len(words := typed.split(VIA)) == 2 and all("@" in word[1:] and " " not in word for word in words):
        return VIA.join(one_mailbox(word, "sender") for word in words)
    name = parse_name(text, "sender")
    if name.startswith("@") and "." not in name and name != "@localhost":
        raise MilterdError(f"a rule about {name} would not cover the domains under it", f"write @*.{name[1:]}")
    return name


def _is_one_address(name: str) -> bool:
    return len(name) <= MAX_ADDRESS_CHARACTERS and name.isprintable() and bool(_NAME.fullmatch(name)) and name[0] != "@"


def one_mailbox(address: str, role: str) -> str:
    """Return a canonical address's mailbox as rules name it. One such as ""@example.com must not stand for a domain."""
    if _SYNTAX.search(address) or not _is_one_address(mailbox_of(address)):
        raise MilterdError(f"{address[:100]!r} is not one {role}'s address", "write user@domain")
    return mailbox_of(address)


def parse_senders(content: bytes) -> list[str]:
    """Read a list with one sender on each line. Blank lines and comments, which start with #, are left out."""
    senders = []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            if "\ufffd" in (text := re.sub(r"(^|\s)#.*", "", line).strip()):
                raise MilterdError("it is not UTF-8 text", "save the list as UTF-8")
            if text:
                senders.append(parse_sender(text))
        except MilterdError as error:
            raise error.within(f"no sender was taken, because of line {number}") from None
    return senders


def names_for(address: str) -> list[str]:
    """List a canonical address, its mailbox and its domain."""
    user, at, domain = address.rpartition("@")
    if not at:
        return []
    return [address, mailbox_of(address), at + domain] if "+" in user else [address, at + domain]


def reply_address(headers: Sequence[Header], author: str) -> str:
    """Return the mailbox in Reply-To if it lies outside the author's domain, as when a service writes for a person."""
    replies = [("From", value) for name, value in headers if name.lower() == "reply-to"]
    if not replies:
        return ""
    address = mailbox_of(author_of(replies))
    ours, theirs = (f".{name.rpartition('@')[2]}" for name in (author, address))
    return address if _is_one_address(address) and not (ours.endswith(theirs) or theirs.endswith(ours)) else ""


def sender_names(author: str, reply_to: str = "") -> list[str]:
    """List the ways in which a rule can name a canonical address as a sender, the most specific first."""
    if not (names := names_for(author)):
        return []
    domain = names[-1][1:][-MAX_ADDRESS_CHARACTERS:]
    while domain:
        names.append(f"@*.{domain}")
        domain = domain.partition(".")[2]
    return [reply_to + VIA + mailbox_of(author), *names] if reply_to else names


def recipient_names(recipient: str) -> list[str]:
    """List the recipients whose rules hold for this one, the most specific first. The last is the whole site."""
    return [*names_for(canonical(recipient)), ""]
