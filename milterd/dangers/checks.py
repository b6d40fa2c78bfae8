"""All the checks for danger, as the pipeline calls them: those that need only the message, and those that ask DNS."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from milterd.config import Config
from milterd.dangers.blocklists import Question, find_listing, questions_about
from milterd.dangers.forgeries import ProofHealth, find_forgery
from milterd.dangers.impostors import find_impostor
from milterd.dangers.programs import blocked_attachment
from milterd.decisions.adjustments import UNKNOWN, Adjustment
from milterd.mail.authors import authors_of, claimed_domains, sole_author
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header
from milterd.mail.parts import Outline
from milterd.senders.dmarc import ask_for_policy
from milterd.senders.own_domains import addressed_domains, note_domains, own_domain_above
from milterd.senders.relayed import is_from_outside, origin
from milterd.senders.resolver import Lookups
from milterd.senders.verification import Claim
from milterd.storage.layout import Store
from milterd.system.threads import TimeLimit

log = logging.getLogger(__name__)

_MAX_FROM_DOMAINS = 3


class Findings(NamedTuple):
    proof: str = ""
    """One of PROOFS or DOUBTS, if it was asked for or has been found out on the way."""
    dangers: tuple[Adjustment, ...] = ()


class Checks:
    """What the checks of all messages share."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store, self.health = config, store, ProofHealth(store)
        self.has_blocklists = bool(config.dns.client_blocklists or config.dns.domain_blocklists)
        self.needs_dns = self.has_blocklists or config.policy.tag_forgeries

    def on_sight(self, envelope: Envelope, outline: Outline, headers: Sequence[Header]) -> tuple[Adjustment, ...]:
        """Find the dangers that need no look-up."""
        policy, addressed = self.config.policy, addressed_domains(envelope)
        note_domains(self.store, envelope.client_address, addressed, policy.relays)
        impostor = find_impostor(headers, addressed, self.store, policy.protected_names)
        found = (impostor,) if impostor else ()
        program = blocked_attachment(outline, policy.blocked_attachments)
        return (*found, Adjustment("program", detail=program)) if program else found


class Inquiry:
    """What DNS is asked about one message: proof of its sender, and whether it is forged or listed.

    What has been settled outlasts each fresh start of the check.
    """

    def __init__(
        self,
        checks: Checks,
        envelope: Envelope,
        headers: Sequence[Header],
        body: Callable[[], Iterable[bytes]],
        needs_proof: bool,
    ) -> None:
        self._checks, self._headers, self._needs_proof = checks, headers, needs_proof
        authors, self._addressed = authors_of(headers), addressed_domains(envelope)
        self._source = origin(envelope, headers, checks.config.policy.relays)
        self._has_sole_author = bool(sole_author(authors))
        domains = claimed_domains(headers, authors)[:_MAX_FROM_DOMAINS]
        self._claims = [Claim(domain, headers, body, self._source, self._addressed) for domain in domains]
        self._dns = Lookups(checks.config.dns.nameservers)
        self._suspects: list[Claim] = []
        self._forgery: Adjustment | None = None
        self._questions: list[Question] = []
        self._findings: Findings | None = None

    def seek_dangers(self, linked_hosts: Iterable[str]) -> None:
        """Settle it on this thread if all the answers are at hand, as they mostly are, or else send the questions."""
        config, source = self._checks.config, self._source
        # SPF cannot speak for a client that is unknown or inside, so mail that it alone would prove would look forged.
        if config.policy.tag_forgeries and is_from_outside(source, self._headers):
            self._suspects = self._claims.copy()
        if self._checks.has_blocklists:
            hosts = [*(claim.domain for claim in self._claims), *linked_hosts]
            self._questions = questions_about(config.dns, source.address, hosts)
        with suppress(Exception):  # `findings` will meet any fault again, and report it.
            self._findings = self._check(self._dns)

    def findings(self, limit: TimeLimit) -> Findings:
        """It never raises, and runs nothing but plain Python on the caller's thread. The wait is taken off `limit`."""
        try:
            return self._findings or self._dns.run(self._check, limit)
        except Exception as error:
            if not isinstance(error, TimeoutError):
                log.exception("checking a sender failed")
            return Findings("not-checked" if self._needs_proof else "")

    def _check(self, dns: Lookups) -> Findings:
        sole = self._claims[0] if self._has_sole_author and self._claims else None
        for later in self._suspects[1:]:  # A dead zone in the first From domain must not hold up the others.
            ask_for_policy(dns, later.domain)
        for blocklist, entry, _ in self._questions:
            dns.ask(f"{entry}.{blocklist.zone}", "A")
        if self._needs_proof and sole:
            sole.ask_ahead(dns)
        while self._suspects and not self._forgery:
            own = own_domain_above(self._checks.store, self._addressed, self._suspects[0].domain)
            self._forgery = find_forgery(dns, self._suspects[0], own, self._checks.health)
            del self._suspects[0]
        dangers = tuple(filter(None, (self._forgery, find_listing(dns, self._checks.store, self._questions))))
        if not (self._needs_proof or dangers):
            return Findings(sole.result if sole and sole.result not in UNKNOWN else "")
        return Findings(sole.proof(dns) if sole else "no-proof" if self._has_sole_author else "no-single-from", dangers)
