"""Find where a message really came from, when a listed relay has passed it on. Nothing here does I/O."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from milterd.mail.addresses import canonical, domain_of, ip_address_of, is_in_networks
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header

LOOPBACK = ("127.0.0.0/8", "::1")
_PRIVATE = (*LOOPBACK, "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fe80::/10")
_MAX_RELAYS = 10
_FROM_CLAUSE = re.compile(r"from (\S+)(.*?) by ", re.IGNORECASE)
# The client chooses these words, and may make them look like an address.
_CLIENTS_OWN_WORDS = re.compile(r"\b(?:[he]{2}lo[= ]([^\s)]+)\S*|ident=.*)|[^\s(]*@", re.IGNORECASE)
_ADDRESS = re.compile(r"[\[(](?:IPv6:)?([0-9a-f:.]+)[\])]", re.IGNORECASE)
# A forwarder keeps the first sender at the end of its own: SRS0=hash=time=domain=user@forwarder.
_SRS = re.compile(r"(?:srs[01][=+-]|[^=]*\+srs=)(?:.*==)?[^=]+=[^=]+=([^=]+)=(.+)@[^@]+", re.IGNORECASE)


class Origin(NamedTuple):
    """The SMTP session in which the message left its sender's hands."""

    address: str = ""
    """It is empty if it is not known."""
    helo: str = ""
    sender: str = ""
    is_relayed: bool = False

    @property
    def domain(self) -> str:
        """This is the domain whose SPF record counts."""
        return domain_of(self.sender) or canonical(self.helo)


def recorded_clients(headers: Sequence[Header]) -> Iterator[tuple[str, str]]:
    """Give the address and the HELO name in each Received header, newest first. Either may be empty."""
    for value in islice((value for name, value in headers if name.lower() == "received"), _MAX_RELAYS):
        clause = _FROM_CLAUSE.match(" ".join(value[:1000].decode(errors="replace").split()))
        first, rest = clause.groups() if clause else ("", "")
        found = _ADDRESS.search(_CLIENTS_OWN_WORDS.sub(")", rest)) or _ADDRESS.fullmatch(first)
        helo = next(filter(None, _CLIENTS_OWN_WORDS.findall(rest)), first)
        yield (found[1] if found and ip_address_of(found[1]) else ""), helo


@lru_cache(4096)
def is_private(client: str) -> bool:
    return is_in_networks(client, _PRIVATE)


def is_from_outside(source: Origin, headers: Sequence[Header]) -> bool:
    """A printer or a server on the site's own network is no outsider, unless it passes on what an outsider sent.

    Mail from loopback is scanned only where the admin has said that it is outside mail.
    """
    if not is_private(source.address) or is_in_networks(source.address, LOOPBACK):
        return bool(source.address)
    return any(client and not is_private(client) for client, _ in recorded_clients(headers))


def origin(envelope: Envelope, headers: Sequence[Header], relays: Sequence[str]) -> Origin:
    """A Received header is believed only if a listed relay wrote it."""
    if not (relays and is_in_networks(envelope.client_address, relays)):
        return Origin(envelope.client_address, envelope.helo, envelope.sender)
    outside = (client for client in recorded_clients(headers) if not is_in_networks(client[0], relays))
    address, helo = next(outside, ("", ""))
    rewritten = _SRS.fullmatch(envelope.sender[:320])
    sender = f"{rewritten[2]}@{rewritten[1]}" if rewritten else envelope.sender
    return Origin("" if is_private(address) else address, helo, sender, True)
