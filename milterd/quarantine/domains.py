"""Find the site's own domains, which are the only ones whose recipients get digests.

Held mail can be for anyone: the mail server may relay for a client that milterd takes for an outsider.
"""

from collections.abc import Sequence
from urllib.parse import urlsplit

import sqlalchemy as sa

from milterd.config import Config
from milterd.mail.addresses import domain_of, is_in_networks
from milterd.quarantine.index import copies

# These are the usual names for delivery to a mailbox. Postfix says `error` for a domain of aliases, whose addresses it
# has not yet expanded; any other address with that mailer it refuses.
_MAILBOX_MAILERS = frozenset(
    ("local", "virtual", "lmtp", "error", "dovecot", "cyrus", "cyrusv2", "maildrop", "procmail")
)
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fe80::/10")


def shows_own_domain(client: str, mailer: str = "", relays: Sequence[str] = ()) -> bool:
    """Go by how the mail server would have delivered a copy, or else by the client that it took the copy from.

    To Postfix, `relay` leads to the server behind a gateway, but to Sendmail it also leads out of the site. A mail
    server takes an outsider's mail only for its own domains, and a client on a private network may be no outsider.
    """
    if mailer.lower() not in ("", "relay"):
        return mailer.lower() in _MAILBOX_MAILERS
    return not is_in_networks(client, _PRIVATE_NETWORKS) or is_in_networks(client, relays)


def own_domains(config: Config, connection: sa.Connection) -> set[str]:
    """Return each as "@domain": those that held mail has shown, the page's own, and those in `policy.recipients`."""
    shown = connection.scalars(sa.select(copies.c.domain).where(copies.c.is_own).distinct())
    host = urlsplit(config.web.url or "").hostname or ""
    of_page = ("@" + name for name in (host, host.partition(".")[2]) if "." in name)
    return {*shown, *of_page, *(f"@{domain_of(name)}" for name in config.policy.recipients)} - {"", "@"}


def other_domains(config: Config, connection: sa.Connection) -> list[str]:
    """List the domains that have held mail, but are not known to be the site's own."""
    waiting = connection.scalars(sa.select(copies.c.domain).where(copies.c.state == "held").distinct())
    return sorted(set(waiting) - own_domains(config, connection) - {""})
