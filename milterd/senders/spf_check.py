"""Ask whether SPF proves a message's From domain. pyspf evaluates the records."""

import ipaddress
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import spf

from milterd.mail.addresses import canonical, domain_of
from milterd.senders.alignment import are_related, is_aligned
from milterd.senders.resolver import DnsError, Resolver

_resolver: ContextVar[Resolver] = ContextVar("resolver")
_VALUES: dict[str, Callable[[Any], object]] = {
    "A": lambda record: record.address,
    "AAAA": lambda record: record.address,
    "MX": lambda record: (record.preference, record.exchange.to_text(True)),
    "PTR": lambda record: record.target.to_text(True),
    "TXT": lambda record: record.strings,
}


def _look_up(name: str, kind: str, *_: object) -> list[tuple[tuple[str, str], object]]:
    try:
        return [((name, kind), _VALUES[kind](record)) for record in _resolver.get().records(name, kind)]
    except DnsError as error:
        raise spf.TempError(str(error)) from None


spf.DNSLookup = _look_up  # pyspf has no other way to be given a resolver.


def check_spf(resolver: Resolver, from_domain: str, sender: str, client_address: str) -> str:
    """Return "spf", or the doubt that remains. An envelope sender of an unrelated domain costs no look-up."""
    sender = canonical(sender)
    if "@" not in sender or not are_related(from_domain, domain_of(sender)):
        return "no-proof"
    _resolver.set(resolver)
    try:
        address = str(ipaddress.ip_address(client_address))
        result = spf.query(address, sender, "unknown").check()[0]
        if result == "pass" and is_aligned(resolver, from_domain, domain_of(sender), b"aspf"):
            return "spf"
    except DnsError:
        return "dns-failed"
    except Exception:  # The address is unknown, or a malformed record has made pyspf raise an error of some type.
        return "no-proof"
    return "dns-failed" if result == "temperror" else "no-proof"
