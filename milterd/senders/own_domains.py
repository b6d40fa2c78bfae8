"""The site's own domains are those for which its mail server takes outside mail. No header or user can add to them.

Each is an empty file in the store, whose time tells when mail last came for it. All workers share them.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from glob import iglob

from milterd.mail.addresses import domain_of, is_in_networks
from milterd.mail.envelope import Envelope
from milterd.senders.dmarc import is_domain
from milterd.senders.relayed import LOOPBACK, is_private
from milterd.storage.files import age_of, write_file
from milterd.storage.layout import Store

# These are the usual names for delivery to a mailbox. Postfix says `error` for a domain of aliases, whose addresses it
# has not yet expanded; any other address with that mailer it refuses.
MAILBOX_MAILERS = frozenset(
    ("local", "virtual", "lmtp", "error", "dovecot", "cyrus", "cyrusv2", "maildrop", "procmail")
)
MAX_REMEMBERED = 5000
_MAX_FOR_A_MESSAGE = 50
_DAY = 86_400
_KEEP_SECONDS = 30 * _DAY
_PREFIX = "domain-"


def shows_own_domain(client: str, mailer: str, relays: Sequence[str]) -> bool:
    """Go by how the mail server would have delivered a copy, or else by the client that it took the copy from.

    To Postfix, `relay` leads to the server behind a gateway, but to Sendmail it also leads out of the site. A mail
    server takes an outsider's mail only for its own domains, and a client on a private network may be no outsider.
    """
    if mailer.lower() not in ("", "relay"):
        return mailer.lower() in MAILBOX_MAILERS
    # Mail from loopback is scanned only where the admin has said that it is outside mail.
    return not is_private(client) or is_in_networks(client, (*relays, *LOOPBACK))


def addressed_domains(envelope: Envelope) -> dict[str, str]:
    """Map the domains that outside mail is for to their mailers."""
    domains: dict[str, str] = {}
    for recipient in () if envelope.from_headers else envelope.recipients:
        if (domain := envelope.address_of(recipient).partition("@")[2]) and len(domains) < _MAX_FOR_A_MESSAGE:
            domains[domain] = envelope.mailers.get(recipient, "")
    return domains


def _age(store: Store, domain: str) -> float:
    return age_of(f"{store.senders}/{_PREFIX}{domain}")  # Joining a Path would take longer than asking the disk.


def note_domains(store: Store, client: str, addressed: Mapping[str, str], relays: Sequence[str]) -> None:
    """Remember the domains that a client's mail shows to be the site's own. Saved mail has no client."""
    for domain, mailer in addressed.items():
        if client and is_domain(domain) and _age(store, domain) > _DAY and shows_own_domain(client, mailer, relays):
            with suppress(OSError):
                write_file(store.senders / (_PREFIX + domain), b"", sync=False)


def has_taken_mail(store: Store, domain: str) -> bool:
    return is_domain(domain) and _age(store, domain) < _KEEP_SECONDS


def seems_outside(store: Store, address: str) -> bool:
    """Tell whether mail has come for the site, but none for this address's domain, as when that is mistyped."""
    knows_any = any(iglob(f"{_PREFIX}*", root_dir=store.senders))  # noqa: PTH207
    return knows_any and is_domain(domain := domain_of(address)) and not has_taken_mail(store, domain)


def own_domain_above(store: Store, addressed: Collection[str], domain: str) -> str:
    """Return the site's domain that this one is or lies under, if there is one."""
    while "." in domain and domain not in addressed and not has_taken_mail(store, domain):
        domain = domain.partition(".")[2]
    return domain if "." in domain else ""


def drop_excess(store: Store) -> None:
    for path in sorted(store.senders.glob(f"{_PREFIX}*"), key=age_of)[MAX_REMEMBERED:]:
        path.unlink(missing_ok=True)
