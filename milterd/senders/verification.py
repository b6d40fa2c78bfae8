"""Find proof that a message's one From address is true. No header's word is taken for it."""

import logging
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from milterd.errors import MilterdError
from milterd.mail.addresses import domain_of, ip_address_of
from milterd.mail.headers import Header
from milterd.senders.dmarc import is_within, may_align
from milterd.senders.relayed import Origin
from milterd.senders.resolver import DnsError, Lookups
from milterd.system.threads import TimeLimit

if TYPE_CHECKING:
    from milterd.senders.dkim_check import Signature

log = logging.getLogger(__name__)

VERIFIED = ("dkim", "spf")
FAILED = ("bad-signature", "partly-signed", "no-proof")
"""With these doubts a message fails DMARC. With any other it passes, or nobody can tell."""
_BEST_FIRST = (*VERIFIED, "replayed", "dns-failed", "not-checked", "weak-proof", *FAILED)
_ADDRESSED_DOMAIN = re.compile(rb"@[^\s@<>(),;:\"]{1,253}")
_MAX_ADDRESSED_BYTES = 1 << 16


@dataclass
class Claim:
    """The domain of a From address, with all that could prove it. Its methods are checks for `Lookups.run`."""

    domain: str
    headers: Sequence[Header] = ()
    body: Callable[[], Iterable[bytes]] = tuple
    """It raises MilterdError if the body was not kept."""
    origin: Origin = field(default_factory=Origin)
    own_domains: Collection[str] = ()
    """Those of the recipients. Without them, nobody asks for whom the message was signed."""
    received: float = 0.0
    """The time at which a signature must not yet have expired. Unless it is given, that is now."""
    result: str = ""
    """What `proof` has found, once it has."""

    @cached_property
    def signatures(self) -> list["Signature"]:
        # This library, like that for SPF, takes memory and time to load, and most commands never need it.
        from milterd.senders.dkim_check import own_signatures

        return own_signatures(self.headers, self.body, self.domain)

    def ask_ahead(self, dns: Lookups) -> None:
        """SPF is seldom needed where the From domain has signed."""
        for signature in self.signatures:
            dns.ask(signature.key_name)
        if not self.signatures and self._may_use_spf(self.origin):
            dns.ask(self.origin.domain)

    def proof(self, dns: Lookups) -> str:
        """Return one of VERIFIED, or of DOUBTS."""
        self.result = self.result or self._find_proof(dns)
        return self.result

    def _find_proof(self, dns: Lookups) -> str:
        self.ask_ahead(dns)
        results = ["no-proof"]
        for signature in self.signatures:
            try:
                result = signature.check(dns, self.domain, self.received or time.time())
            except DnsError:
                result = "dns-failed"
            except (MilterdError, OSError, ValueError):  # The body was not kept, or its file has been closed.
                result = "not-checked"
            if result == "dkim" and not self._is_replayed(dns, signature):
                return result
            results.append("replayed" if result == "dkim" else result)
        by_spf = self.by_spf(dns, self.origin)
        return min([*results, "no-proof" if by_spf == "refused" else by_spf], key=_BEST_FIRST.index)

    def _may_use_spf(self, origin: Origin) -> bool:
        return may_align(self.domain, origin.domain) and ip_address_of(origin.address) is not None

    def by_spf(self, dns: Lookups, origin: Origin) -> str:
        if not self._may_use_spf(origin):
            return "no-proof"
        from milterd.senders.spf_check import check_spf

        with suppress(DnsError):
            return check_spf(dns, self.domain, origin._replace(address=str(ip_address_of(origin.address))))
        return "dns-failed"

    def _is_replayed(self, dns: Lookups, signature: "Signature") -> bool:
        """Anyone can pass a signed message on. One that is addressed to strangers must come from the signer."""
        if self.origin.is_relayed or not self.own_domains:
            return False
        values = [*signature.signed_values("to"), *signature.signed_values("cc")]
        found = set(_ADDRESSED_DOMAIN.findall(b" ".join(values)[:_MAX_ADDRESSED_BYTES]))
        addressed = {domain_of(domain.decode(errors="replace")) for domain in found}
        if not addressed.isdisjoint(self.own_domains):
            return False
        # Mail to hidden recipients, or to the sender's own list, names no stranger.
        if "to" in signature.signed_names and all(is_within(domain, self.domain) for domain in addressed):
            return False
        return not may_align(self.domain, self.origin.domain) or self.by_spf(dns, self.origin) == "refused"


def verify(claim: Claim, nameservers: Sequence[str], limit: TimeLimit | None = None) -> str:
    """Return one of VERIFIED, or of DOUBTS. The wait is taken off `limit`."""
    if not claim.domain:
        return "no-single-from"
    try:
        return Lookups(nameservers).run(claim.proof, limit)
    except Exception as error:
        if not isinstance(error, TimeoutError):
            log.exception("verifying a sender failed")
        return "not-checked"
