"""Find the site's own domains, which are the only ones whose recipients get digests.

Held mail can be for anyone: the mail server may relay for a client that milterd takes for an outsider.
"""

from urllib.parse import urlsplit

import sqlalchemy as sa

from milterd.config import Config
from milterd.mail.addresses import domain_of
from milterd.quarantine.index import copies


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
