"""A held copy expires after `quarantine.keep_days`, but never before someone has had notice of it and time to act."""

import logging
import socket
from collections.abc import Sequence

import sqlalchemy as sa

from milterd.config import QuarantineConfig
from milterd.mail.addresses import mailbox_of
from milterd.quarantine import index, indexing
from milterd.quarantine.claims import CLAIM_SECONDS, claims
from milterd.quarantine.index import IS_CLOSED, IS_HELD, Copy, contents, copies, held
from milterd.storage.database import BATCH
from milterd.storage.site import Site
from milterd.text import counted

log = logging.getLogger(__name__)

DAY = 86400
NOTICE_DAYS = 3
HISTORY_DAYS = 30


def readers(config: QuarantineConfig) -> list[str]:
    """List those of `digest_to` who can be expected to read the admin's digest.

    Mail for root, or for the postmaster of the mail server itself, lands in a mailbox there that few sites open.
    """

    def is_read(address: str) -> bool:
        user, _, domain = mailbox_of(address).partition("@")
        host, name = socket.gethostname().lower(), domain.partition(".")[0]
        # A server often knows itself only as `mx`, and is mx.example.com.
        is_on_the_server = name in ("", "localhost") or domain == host or (name == host and domain.count(".") > 1)
        return user != "root" and not (user == "postmaster" and is_on_the_server)

    return list(filter(is_read, config.digest_to))


def _notice_seconds(config: QuarantineConfig) -> int:
    return min(NOTICE_DAYS, config.keep_days) * DAY


def expiry_time(
    config: QuarantineConfig, time: float, admin_noticed: float | None, waiting: Sequence[Copy]
) -> float | None:
    """Return when the first of these held copies expires, or None while no digest has given notice of any."""
    notices = [copy.noticed for copy in waiting if copy.noticed]
    if waiting and admin_noticed and readers(config):
        notices.append(admin_noticed)
    return max(time + config.keep_days * DAY, min(notices) + _notice_seconds(config)) if notices else None


def _expire_some(site: Site, now: float) -> int:
    config = site.config.quarantine
    noticed_before = now - _notice_seconds(config)
    has_notice = (copies.c.noticed < noticed_before) | (held.c.noticed < noticed_before)
    is_claimed = sa.exists().where(claims.c.id == copies.c.id, claims.c.time > now - CLAIM_SECONDS)
    overdue = sa.select(copies.c.id, copies.c.position).join(held, held.c.id == copies.c.id).limit(BATCH)
    overdue = overdue.where(IS_HELD, held.c.time < now - config.keep_days * DAY, copies.c.state == "held")
    with indexing.closing(site) as connection:
        expired = connection.execute(overdue.where(has_notice, ~is_claimed)).all()
        index.close_copies(connection, expired, "expired", "", now)
    return len({copy.id for copy in expired})


def expire(site: Site, now: float) -> None:
    """Expired mail is not learned, since nobody has said what it is."""
    indexing.index_spool(site)
    if not readers(site.config.quarantine):
        with site.database.writing() as connection:  # Whoever is named next must be told of all that is held.
            connection.execute(held.update().where(IS_HELD, held.c.noticed.is_not(None)).values(noticed=None))
    while expired := _expire_some(site, now):
        log.info("%s expired unreviewed", counted(expired, "held message"))
    with site.database.writing() as connection:
        # A message whose host has not yet removed its file stays, or that host would hold it again.
        index.forget(connection, IS_CLOSED, held.c.spool == "", held.c.closed < now - HISTORY_DAYS * DAY)
        # That host removes the upload too, unless it is away.
        is_finished = sa.exists().where(held.c.id == contents.c.id, IS_CLOSED, held.c.kept_until < now - DAY)
        connection.execute(contents.delete().where(is_finished))
        connection.execute(claims.delete().where(claims.c.time < now - HISTORY_DAYS * DAY))
