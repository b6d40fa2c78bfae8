"""Find mail that fails the DMARC policy of its From domain, or that has no proof for a name of the site's own."""

import time
from collections import Counter
from contextlib import suppress

from milterd.dangers.lookalikes import registered_domain
from milterd.dangers.troubles import BROKEN_PROOF, Trouble, age_of
from milterd.decisions.adjustments import Adjustment
from milterd.mail.addresses import is_in_networks
from milterd.senders.dmarc import find_policy, refuses_unproved_mail
from milterd.senders.relayed import PRIVATE_NETWORKS, recorded_clients
from milterd.senders.resolver import DnsError, Lookups
from milterd.senders.verification import FAILED, VERIFIED, Verifier
from milterd.storage.files import write_file
from milterd.storage.layout import Store

WINDOW = 50
MAX_FOR_A_DOMAIN = 4
MIN_BROKEN = 12
_DAY = 86_400


def reason_to_prove(dns: Lookups, domain: str, own: str) -> str:
    """Return the reason that unproved mail from the domain would get, if any. `own` is the site's domain above it."""
    # A domain that publishes neither DMARC nor SPF gives its honest senders no way to prove themselves.
    if own and (find_policy(dns, domain) or any(text.lower().startswith(b"v=spf1") for text in dns.records(own))):
        return "own-name"
    return "forged" if refuses_unproved_mail(dns, domain) else ""


class ProofHealth:
    """Notices that something before milterd breaks the proof of most mail. Only one thread may use it.

    A stranger must not be able to feign that. So a plain forgery is no sign of it, one domain counts only a few times,
    and a sign that anyone can write counts only when no mail at all has been verified for a day.
    """

    def __init__(self, store: Store) -> None:
        self.trouble = Trouble(store, BROKEN_PROOF)
        self._last_verified = store.senders / "last-verified"
        self._latest: list[tuple[str, str]] = []
        self._sound_in_a_row, self._next_note = 0, 0.0

    def note_failure(self, dns: Lookups, verifier: Verifier) -> None:
        self._sound_in_a_row = 0
        origin, is_dry = verifier.claim.origin, age_of(self._last_verified) > _DAY
        if any(signature.was_genuine or is_dry for signature in verifier.signatures):
            self._note(verifier.domain, "were changed after they were signed")
        elif is_dry or is_in_networks(origin.address, PRIVATE_NETWORKS):
            earlier = (
                origin._replace(address=client, helo=helo) for client, helo in recorded_clients(verifier.claim.headers)
            )
            if any(verifier.by_spf(dns, hop) == "spf" for hop in earlier):
                self._note(verifier.domain, f"came through {origin.address}, which hides the client that SPF lists")

    def note_success(self, domain: str) -> None:
        """While nothing is amiss, one message a second tells as much as all would."""
        self._sound_in_a_row += 1
        if self._sound_in_a_row > WINDOW and time.monotonic() < self._next_note:
            return
        self._next_note = time.monotonic() + 1
        if age_of(self._last_verified) > _DAY / 24:
            with suppress(OSError):
                write_file(self._last_verified, b"", sync=False)
        self._note(domain, "")

    def _note(self, domain: str, damage: str) -> None:
        domain, domains = registered_domain(domain), [each for each, _ in self._latest]
        if domains.count(domain) >= MAX_FOR_A_DOMAIN:
            del self._latest[domains.index(domain)]
        self._latest = [*self._latest[1 - WINDOW :], (domain, damage)]
        damages = [each for _, each in self._latest if each]
        sound = len(self._latest) - len(damages)
        if damage and len(damages) >= MIN_BROKEN and len(damages) > sound:
            self.trouble.report(
                f"forged senders are not being tagged, since {len(damages)} of {len(self._latest)} recent messages "
                f"lost their proof on the way here: most {Counter(damages).most_common(1)[0][0]}"
            )
        elif not damage and sound >= MAX_FOR_A_DOMAIN and sound > len(damages):
            self.trouble.clear()


def find_forgery(dns: Lookups, verifier: Verifier, own: str, health: ProofHealth) -> Adjustment | None:
    with suppress(DnsError):
        if code := reason_to_prove(dns, verifier.domain, own):
            if (proof := verifier.proof(dns)) in VERIFIED:
                health.note_success(verifier.domain)
            elif proof in FAILED:
                health.note_failure(dns, verifier)
                return None if health.trouble.cause else Adjustment(code, proof=proof, detail=verifier.domain)
    return None
