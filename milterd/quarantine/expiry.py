"""Held mail expires after `quarantine.keep_days`, but never before a digest has listed it and been there to read."""

import logging

from milterd.config import QuarantineConfig
from milterd.quarantine import index, indexing
from milterd.quarantine.index import Entry
from milterd.storage.site import Site
from milterd.text import counted

log = logging.getLogger(__name__)

DAY = 86400
NOTICE_DAYS = 3
TOMBSTONE_DAYS = 30


def _notice_seconds(config: QuarantineConfig) -> int:
    return min(NOTICE_DAYS, config.keep_days) * DAY


def expiry_time(config: QuarantineConfig, entry: Entry) -> float | None:
    """None until a digest has listed it."""
    return entry.listed and max(entry.time + config.keep_days * DAY, entry.listed + _notice_seconds(config))


def expire(site: Site, now: float) -> None:
    """Expired mail is not learned: nobody has said what it is."""
    config = site.config.quarantine
    limits = (now - config.keep_days * DAY, now - _notice_seconds(config), indexing.BATCH)
    while True:
        with site.database.lock("review"):
            with site.database.reading() as connection:
                ids = index.overdue(connection, *limits)
            indexing.close(site, ids, "expired", "", now)
        if not ids:
            break
        log.info("%s expired unreviewed", counted(len(ids), "held message"))
    with site.database.writing() as connection:
        index.prune_tombstones(connection, now - TOMBSTONE_DAYS * DAY)
