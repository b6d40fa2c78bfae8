"""Find mail that fails the DMARC policy of its From domain, or that has no proof for a name of the site's own."""

from collections import Counter
from contextlib import suppress

from milterd.dangers.troubles import BROKEN_PROOF, Trouble
from milterd.decisions.adjustments import Adjustment
from milterd.senders.dmarc import find_policy, refuses_unproved_mail
from milterd.senders.relayed import recorded_clients
from milterd.senders.resolver import DnsError, Lookups
from milterd.senders.verification import FAILED, VERIFIED, Verifier
from milterd.storage.layout import Store

WINDOW = 50
MAX_FOR_A_DOMAIN = 4
MIN_BROKEN = 12


def reason_to_prove(dns: Lookups, domain: str, own: str) -> str:
    """Return the reason that unproved mail from the domain would get, if any. `own` is the site's domain above it."""
    # A domain that publishes neither DMARC nor SPF gives its honest senders no way to prove themselves.
    if own and (find_policy(dns, domain) or any(text.lower().startswith(b"v=spf1") for text in dns.records(own))):
        return "own-name"
    return "forged" if refuses_unproved_mail(dns, domain) else ""


class ProofHealth:
    """Notices that something before milterd breaks the proof of most mail. Only one thread may use it.

    A plain forgery is no sign of that, and one domain counts only a few times, so a run of forgeries does not end
    the check.
    """

    def __init__(self, store: Store) -> None:
        self._trouble = Trouble(store, BROKEN_PROOF)
        self._latest: list[tuple[str, str]] = []

    @property
    def is_broken(self) -> bool:
        return bool(self._trouble.cause)

    def note(self, domain: str, damage: str) -> None:
        """The damage is empty if the sender was verified."""
        domains = [each for each, _ in self._latest]
        if domains.count(domain) >= MAX_FOR_A_DOMAIN:
            del self._latest[domains.index(domain)]
        self._latest = [*self._latest[1 - WINDOW :], (domain, damage)]
        damages = [each for _, each in self._latest if each]
        sound = len(self._latest) - len(damages)
        if damage and len(damages) >= MIN_BROKEN and len(damages) > sound:
            self._trouble.report(
                f"forged senders are not being tagged, since {len(damages)} of {len(self._latest)} recent messages "
                f"lost their proof on the way here: most {Counter(damages).most_common(1)[0][0]}"
            )
        elif not damage and sound >= MAX_FOR_A_DOMAIN and sound > len(damages):
            self._trouble.clear()


def _damage(dns: Lookups, verifier: Verifier, proof: str) -> str:
    """Say what suggests that a message was genuine when it set out. The sender can fake this, so it excuses nothing."""
    origin = verifier.claim.origin
    for address, helo in recorded_clients(verifier.claim.headers):
        if verifier.by_spf(dns, origin._replace(address=address, helo=helo)) == "spf":
            return f"came through {origin.address}, which hides the client that SPF lists"
    return "" if proof == "no-proof" else "were changed after they were signed"


def find_forgery(dns: Lookups, verifier: Verifier, own: str, health: ProofHealth) -> Adjustment | None:
    with suppress(DnsError):
        if code := reason_to_prove(dns, verifier.domain, own):
            proof = verifier.proof(dns)
            damage = _damage(dns, verifier, proof) if proof in FAILED else ""
            if damage or proof in VERIFIED:
                health.note(verifier.domain, damage)
            if proof in FAILED and not health.is_broken:
                return Adjustment(code, proof=proof, detail=verifier.domain)
    return None
