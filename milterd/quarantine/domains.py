"""Find the site's own domains, which are the only ones whose recipients get digests.

Held mail can be for anyone: the mail server may relay for a client that milterd takes for an outsider.
"""

import functools
import ipaddress
from urllib.parse import urlsplit

import sqlalchemy as sa

from milterd.config import Config, PolicyConfig, parse_network
from milterd.quarantine.index import copies
from milterd.quarantine.reviewers import domain_of
from milterd.quarantine.spool import HeldEnvelope

# These are the usual names for delivery to a mailbox, or to the server behind a gateway. Postfix says `error` for a
# domain of aliases, whose addresses it has not yet expanded; any other address with that mailer it refuses.
_OWN_MAILERS = frozenset(
    ("local", "virtual", "lmtp", "relay", "error", "dovecot", "cyrus", "cyrusv2", "maildrop", "procmail")
)
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "fc00::/7", "::1")


_network = functools.cache(parse_network)


def _is_stranger(policy: PolicyConfig, client: str) -> bool:
    try:
        address = ipaddress.ip_address(client)
    except ValueError:
        return False
    known = (*_PRIVATE_NETWORKS, *policy.internal_networks, *policy.relays)
    return not (address.is_link_local or any(address in _network(network) for network in known))


def shows_own_domain(policy: PolicyConfig, envelope: HeldEnvelope, recipient: str) -> bool:
    """Go by how the mail server would have delivered. Where it did not say, it takes a stranger's mail only for us."""
    if mailer := envelope.mailers.get(recipient):
        return mailer.lower() in _OWN_MAILERS
    return _is_stranger(policy, envelope.client_address)


def own_domains(config: Config, connection: sa.Connection) -> set[str]:
    """Return each as "@domain": those that held mail has shown, the page's own, and those in `policy.recipients`."""
    shown = connection.scalars(sa.select(copies.c.domain).where(copies.c.is_own).distinct())
    host = urlsplit(config.web.url or "").hostname or ""
    of_page = ("@" + name for name in (host, host.partition(".")[2]) if "." in name)
    return {*shown, *of_page, *map(domain_of, config.policy.recipients)} - {""}
