"""Send the admin's digest and the recipients' own, on request or once a day. One host of a site does so at a time."""

import logging
from contextlib import closing
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine.admin_digest import is_unlisted, send_admin_digest
from milterd.quarantine.domains import other_domains
from milterd.quarantine.index import held
from milterd.quarantine.indexing import catch_up
from milterd.quarantine.recipient_digest import send_recipient_digests
from milterd.quarantine.smtp import SmtpClient
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import counted

log = logging.getLogger(__name__)

HOUR_OF_DAY = 7
_LAST_DAILY = Value("last digest", 0.0)


class Sent(NamedTuple):
    listed: int
    """How many messages the admin's digest listed."""
    recipients: int
    """How many recipients got a digest of their own."""
    other_domains: list[str]
    """Their recipients got none, since these domains are not known to be the site's own."""


def send_digests(site: Site, now: float) -> Sent:
    """List the held mail that no digest has listed yet."""
    config = site.config
    if not (config.quarantine.digest_to or config.web.url):
        raise MilterdError(
            "quarantine.digest_to is empty, so there is no digest and nothing expires", "name a recipient"
        )
    catch_up(site)
    with site.database.lock("digest"), closing(SmtpClient(config.quarantine)) as smtp:
        # The recipients come first, so that a wrong `digest_to` does not cost them their digests.
        recipients = send_recipient_digests(site, smtp, now) if config.web.url else 0
        listed = send_admin_digest(site, smtp, now) if config.quarantine.digest_to else 0
    with site.database.reading() as connection:
        return Sent(listed, recipients, other_domains(config, connection) if config.web.url else [])


def _is_admins_turn(site: Site, due: float) -> bool:
    with site.database.reading() as connection:
        # A time ahead of ours by more than a day came from a wrong clock, and must not stop digests.
        if due <= _LAST_DAILY.get(connection) < due + 2 * 86400:
            return False
        return bool(connection.scalar(sa.select(sa.exists().where(is_unlisted(site), held.c.time < due))))


def send_daily_digest(site: Site, now: float) -> None:
    """Send each digest of the day that is due, if mail was waiting for it when it fell due."""
    config = site.config
    morning = datetime.fromtimestamp(now).replace(hour=HOUR_OF_DAY, minute=0, second=0, microsecond=0)
    due = (morning if morning.timestamp() <= now else morning - timedelta(days=1)).timestamp()
    catch_up(site)
    with site.database.lock("digest"), closing(SmtpClient(config.quarantine)) as smtp:
        if config.web.url and (sent := send_recipient_digests(site, smtp, now, due)):
            log.info("sent %s a digest of their own", counted(sent, "recipient"))
        if config.quarantine.digest_to and _is_admins_turn(site, due):
            log.info("sent a digest of %s", counted(send_admin_digest(site, smtp, now), "held message"))
            with site.database.writing() as connection:
                _LAST_DAILY.set(connection, now)
