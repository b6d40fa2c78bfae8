"""The newest decisions of this host, from which `status` sees whether mail is really being scanned."""

import socket
import time

import sqlalchemy as sa

from milterd.decisions.history import decisions, decode
from milterd.decisions.records import DECISION_OUTBOX, RANDOM_BITS, Record
from milterd.storage.site import Site

PROBE_QUEUE_ID = "DOCTOR"
"""It marks the test message of `milterd doctor`, which says nothing of the site's real mail."""
_SECONDS = 86_400
_MAX_RECORDS = 2000
_MAX_WAITING_FILES = 50


def recent_records(site: Site) -> list[Record]:
    """Return those of the last day, newest first and up to a limit, with any that still wait for the database."""
    since, host = time.time() - _SECONDS, socket.gethostname()
    records = [record for file in DECISION_OUTBOX.peek(site.store, _MAX_WAITING_FILES) for record in file]
    query = sa.select(decisions.c.record).where(decisions.c.id >= int(since * 1000) << RANDOM_BITS)
    with site.database.reading() as connection:
        stored = connection.scalars(query.order_by(decisions.c.id.desc()).limit(_MAX_RECORDS))
        records += map(decode, stored)
    ours = {
        record.reference: record
        for record in records
        if record.host == host and record.queue_id != PROBE_QUEUE_ID and record.time >= since
    }
    return [ours[reference] for reference in sorted(ours, reverse=True)]
