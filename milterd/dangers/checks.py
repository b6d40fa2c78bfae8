"""All the checks for danger, as the pipeline calls them: those that need only the message, and those that ask DNS."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from milterd.config import Config
from milterd.dangers.blocklists import Listings
from milterd.dangers.forgeries import ProofHealth, find_forgery, reason_to_prove
from milterd.dangers.impostors import find_impostor
from milterd.dangers.programs import blocked_attachment
from milterd.decisions.adjustments import UNKNOWN, Adjustment
from milterd.mail.authors import authors_of, claimed_domains, sole_author
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header
from milterd.mail.parts import Outline
from milterd.senders.dmarc import ask_for_policy
from milterd.senders.own_domains import OwnDomains, addressed_domains
from milterd.senders.relayed import origin
from milterd.senders.resolver import DnsError, Lookups, NotYetAnsweredError, resolver_for, run
from milterd.senders.verification import Claim, Verifier
from milterd.storage.layout import Store
from milterd.system.threads import TimeLimit

log = logging.getLogger(__name__)

_MAX_FROM_DOMAINS = 3


class Findings(NamedTuple):
    proof: str = ""
    """One of PROOFS or DOUBTS, if it was asked for or has been found out on the way."""
    dangers: tuple[Adjustment, ...] = ()


@dataclass
class _Inquiry:
    """The questions about one message. What has been settled outlasts each fresh start of the check."""

    claims: list[Claim]
    own: dict[str, str]
    """For each From domain, the site's own domain above it."""
    is_sole_author: bool
    needs_proof: bool
    health: ProofHealth | None
    """It is given if forgeries are sought."""
    listings: Listings | None
    forgeries: dict[Verifier, Adjustment | None] = field(default_factory=dict)

    @cached_property
    def verifiers(self) -> list[Verifier]:
        return list(map(Verifier, self.claims))

    def check(self, dns: Lookups) -> Findings:
        sole = self.verifiers[0] if self.is_sole_author and self.verifiers else None
        for domain in (
            list(self.own)[1:] if self.health else ()
        ):  # A dead zone in the first must not hold up the others.
            ask_for_policy(dns, domain)
        if self.listings:
            self.listings.ask_ahead(dns)
        if self.needs_proof and sole:
            sole.ask_ahead(dns)
        for verifier in self.verifiers:
            if self.health and verifier not in self.forgeries:
                self.forgeries[verifier] = find_forgery(dns, verifier, self.own[verifier.domain], self.health)
        forgery = next(filter(None, self.forgeries.values()), None)
        dangers = tuple(filter(None, (forgery, self.listings.find(dns) if self.listings else None)))
        if not (self.needs_proof or dangers):
            return Findings(sole.result if sole and sole.result not in UNKNOWN else "")
        return Findings(sole.proof(dns) if sole else "no-proof" if self.is_sole_author else "no-single-from", dangers)


class Checks:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store, self._health = config, store, ProofHealth(store)
        self._own = OwnDomains(store)

    def on_sight(self, envelope: Envelope, outline: Outline, headers: Sequence[Header]) -> tuple[Adjustment, ...]:
        policy, found = self._config.policy, []
        self._own.learn(envelope, addressed := addressed_domains(envelope))
        if impostor := find_impostor(headers, addressed, self._own, policy.protected_names):
            found.append(impostor)
        if program := blocked_attachment(outline, policy.blocked_attachments):
            found.append(Adjustment("program", detail=program))
        return tuple(found)

    def ask(
        self,
        envelope: Envelope,
        headers: Sequence[Header],
        body: Callable[[], Iterable[bytes]],
        links: Iterable[str],
        limit: TimeLimit,
        *,
        proof: bool,
        dangers: bool,
    ) -> Findings:
        """It never raises, and runs nothing but plain Python on the caller's thread. The wait is taken off `limit`."""
        config = self._config
        seeks_listing = dangers and bool(config.dns.client_blocklists or config.dns.domain_blocklists)
        if not (proof or seeks_listing or (dangers and config.policy.tag_forgeries)):
            return Findings()
        authors, addressed = authors_of(headers), addressed_domains(envelope)
        source = origin(envelope, headers, config.policy.relays)
        domains = claimed_domains(headers, authors)[:_MAX_FROM_DOMAINS]
        own = {domain: self._own.above(domain, addressed) for domain in domains}
        # Without the client, SPF cannot be asked, and mail that it alone proves would look forged.
        seeks_forgery = dangers and config.policy.tag_forgeries and bool(source.address)
        if not (proof or seeks_listing or (seeks_forgery and self._may_need_proof(own))):
            return Findings()
        inquiry = _Inquiry(
            claims=[Claim(f"@{domain}", headers, body, source, addressed) for domain in domains],
            own=own,
            is_sole_author=bool(sole_author(authors)),
            needs_proof=proof,
            health=self._health if seeks_forgery else None,
            listings=Listings(config.dns, self._store, source.address, [*domains, *links]) if seeks_listing else None,
        )
        try:
            return run(inquiry.check, config.dns.nameservers, limit)
        except Exception as error:
            if not isinstance(error, TimeoutError):
                log.exception("checking a sender failed")
            return Findings("not-checked" if proof else "")

    def _may_need_proof(self, own: dict[str, str]) -> bool:
        """Most domains' policies are in the cache. Where they ask for nothing, that spares a change of threads."""
        cached = Lookups(resolver_for(self._config.dns.nameservers), may_ask=False)
        with suppress(NotYetAnsweredError, DnsError):
            return any(reason_to_prove(cached, domain, above) for domain, above in own.items())
        return True
