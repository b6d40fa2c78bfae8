"""Find mail that fails the DMARC policy of its From domain, or that has no proof for a name of the site's own."""

from collections import Counter
from contextlib import suppress

from milterd.dangers.lookalikes import registered_domain
from milterd.dangers.troubles import BROKEN_PROOF, Trouble
from milterd.decisions.adjustments import Adjustment
from milterd.senders.dmarc import find_policy, refuses_unproved_mail
from milterd.senders.relayed import is_private, recorded_clients
from milterd.senders.resolver import DnsError, Lookups
from milterd.senders.verification import FAILED, VERIFIED, Claim
from milterd.storage.files import age_of, write_file
from milterd.storage.layout import Store

WINDOW = 50
MAX_FOR_A_DOMAIN = 4
MIN_BROKEN = 12
_DAY = 86_400


def _reason_to_prove(dns: Lookups, domain: str, own: str) -> str:
    """Return the reason that unproved mail from the domain would get, if any. `own` is the site's domain above it."""
    # A domain that publishes neither DMARC nor SPF gives its honest senders no way to prove themselves.
    if own and (find_policy(dns, domain) or any(text.lower().startswith(b"v=spf1") for text in dns.records(own))):
        return "own-name"
    return "forged" if refuses_unproved_mail(dns, domain) else ""


class ProofHealth:
    """Notices that something before milterd breaks the proof of most mail, and then excuses the mail that it broke.

    A stranger can feign a broken signature with domains of their own, so that excuses only mail which its From domain
    truly signed. A sign that anyone can write counts only when no mail at all has been verified for a day.
    """

    def __init__(self, store: Store) -> None:
        self._trouble = Trouble(store, BROKEN_PROOF)
        self._last_verified = store.senders / "last-verified"
        self._latest: list[tuple[str, str]] = []

    def excuses(self, dns: Lookups, claim: Claim) -> bool:
        """Note that a message has failed, and tell whether the site's own trouble may be why."""
        origin, is_dry = claim.origin, age_of(self._last_verified) > _DAY
        earlier = (origin._replace(address=one, helo=helo) for one, helo in recorded_clients(claim.headers))
        if any(signature.was_genuine or is_dry for signature in claim.signatures):
            self._note(claim.domain, "were changed after they were signed")
        elif not (is_dry or is_private(origin.address)):
            return False
        elif any(claim.by_spf(dns, hop) == "spf" for hop in earlier):
            self._note(claim.domain, f"came through {origin.address}, which hides the client that SPF lists")
        return bool(self._trouble.cause)

    def note_success(self, domain: str) -> None:
        if age_of(self._last_verified) > _DAY / 24:
            with suppress(OSError):
                write_file(self._last_verified, b"", sync=False)
        self._note(domain, "")

    def _note(self, domain: str, damage: str) -> None:
        """Two threads may call it at once, so it works on a copy, and at worst one note is lost."""
        domain, latest = registered_domain(domain), self._latest[1 - WINDOW :]
        same = [note for note in latest if note[0] == domain]
        if len(same) >= MAX_FOR_A_DOMAIN:
            latest.remove(same[0])
        self._latest = latest = [*latest, (domain, damage)]
        damages = [each for _, each in latest if each]
        sound = len(latest) - len(damages)
        if damage and len(damages) >= MIN_BROKEN and len(damages) > sound:
            self._trouble.note(
                f"forged senders may go untagged, since {len(damages)} of {len(latest)} recent messages "
                f"lost their proof on the way here: most {Counter(damages).most_common(1)[0][0]}"
            )
        elif not damage and sound >= MAX_FOR_A_DOMAIN and sound > len(damages):
            self._trouble.note("")


def find_forgery(dns: Lookups, claim: Claim, own: str, health: ProofHealth) -> Adjustment | None:
    with suppress(DnsError):
        if code := _reason_to_prove(dns, claim.domain, own):
            if (proof := claim.proof(dns)) in VERIFIED:
                health.note_success(claim.domain)
            elif proof in FAILED and not health.excuses(dns, claim):
                return Adjustment(code, proof=proof, detail=claim.domain)
    return None
