"""The site's own domains are those for which its mail server takes outside mail. No header or user can add to them."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from milterd.mail.addresses import is_in_networks
from milterd.mail.envelope import Envelope
from milterd.senders.dmarc import is_domain
from milterd.senders.relayed import LOOPBACK, is_private
from milterd.storage.files import write_file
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
_REREAD_SECONDS = 2
_PREFIX = "domain-"


def shows_own_domain(client: str, mailer: str = "", relays: Sequence[str] = ()) -> bool:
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


def has_taken_mail(store: Store, domain: str) -> bool:
    """Tell whether outside mail has shown the domain to be the site's own. Any thread may ask."""
    with suppress(OSError):
        return is_domain(domain) and time.time() - (store.senders / (_PREFIX + domain)).stat().st_mtime < _KEEP_SECONDS
    return False


class OwnDomains:
    """Each is an empty file in the store, whose time tells when mail last came for it. All workers share them."""

    def __init__(self, store: Store) -> None:
        self._folder = store.senders
        self._seen: dict[str, float] = {}
        self._read_at, self._version = 0.0, 0

    def learn(self, envelope: Envelope, addressed: dict[str, str]) -> None:
        """Only one thread may call it."""
        now = time.time()
        if abs(now - self._read_at) > _REREAD_SECONDS:
            self._read_at = now
            with suppress(OSError):
                self._read(now)
        for domain, mailer in addressed.items():
            is_due = now - self._seen.get(domain, 0) > _DAY
            has_room = domain in self._seen or len(self._seen) < MAX_REMEMBERED
            if is_due and has_room and is_domain(domain) and shows_own_domain(envelope.client_address, mailer):
                self._seen[domain] = now
                with suppress(OSError):
                    write_file(self._folder / (_PREFIX + domain), b"", sync=False)

    def _read(self, now: float) -> None:
        if (version := self._folder.stat().st_mtime_ns) != self._version:
            with os.scandir(self._folder) as files:
                times = {file.name: file.stat().st_mtime for file in files if file.name.startswith(_PREFIX)}
            self._seen = {name.removeprefix(_PREFIX): at for name, at in times.items() if now - at < _KEEP_SECONDS}
            self._version = version

    def above(self, domain: str, addressed: Iterable[str]) -> str:
        """Return the site's domain that this one is or lies under, if there is one."""
        while domain and domain not in self._seen and domain not in addressed:
            domain = domain.partition(".")[2]
        return domain if "." in domain else ""
