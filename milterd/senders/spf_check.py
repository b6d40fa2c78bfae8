"""Ask whether SPF proves a message's From domain. pyspf evaluates the records."""

import re
from contextlib import suppress
from typing import Any

import spf

from milterd.mail.addresses import canonical, domain_of
from milterd.senders.dmarc import is_aligned, is_domain
from milterd.senders.relayed import Origin
from milterd.senders.resolver import DnsError, Lookups, NotYetAnsweredError

# These terms let in everyone, or a good share of all addresses.
_OPEN_TERM = re.compile(r" \+?(?:all|(?:ip[46]|a|mx)\S*/[0-7])(?= |\Z)", re.IGNORECASE)
_INCLUDED = re.compile(r" (?:include:|redirect=)([\w.-]+)(?= |\Z)")


class _Query(spf.query):  # type: ignore[misc]
    """It asks our resolver, and reads each record without its open terms."""

    def __init__(self, lookups: Lookups, origin: Origin) -> None:
        helo = canonical(origin.helo)
        super().__init__(origin.address, canonical(origin.sender), helo if is_domain(helo) else "unknown")
        self._lookups, self.is_open = lookups, False

    def dns(self, name: str, qtype: str, cnames: object = None, ignore_void: bool = False) -> list[Any]:
        records = self._lookups.records(name.lower().removesuffix("."), qtype)
        return [[record] if qtype == "TXT" else (0, record) if qtype == "MX" else record for record in records]

    def dns_spf(self, domain: str) -> str:
        record, removed = _OPEN_TERM.subn("", super().dns_spf(domain) or "")
        self.is_open |= bool(removed)
        for name in _INCLUDED.findall(record)[: spf.MAX_LOOKUP]:
            self._lookups.ask(name.lower())
        return record

    def validated_ptrs(self) -> list[str]:
        """The client's owner can make these look-ups fail, so a failure is no match (RFC 7208, 5.5)."""
        with suppress(DnsError):
            return list(super().validated_ptrs())
        return []

    def get_explanation(self, spec: str) -> None:
        """Nobody reads it, so it is worth no look-up."""


def check_spf(dns: Lookups, from_domain: str, origin: Origin) -> str:
    """Return "spf", "weak-proof", "no-proof", or "refused" if the record disowns the client.

    Mail with the null sender is judged by its HELO name (RFC 7208, 2.4).
    """
    if not is_aligned(dns, from_domain, origin.domain, "aspf"):
        return "no-proof"
    query = _Query(dns, origin if domain_of(origin.sender) else origin._replace(sender=""))
    try:
        result = query.check()[0]
    except (DnsError, NotYetAnsweredError):
        raise
    except Exception:  # A malformed record makes pyspf raise errors of many types.
        return "no-proof"
    if result == "pass":
        return "spf"
    return "weak-proof" if query.is_open else "refused" if result in ("fail", "softfail") else "no-proof"
