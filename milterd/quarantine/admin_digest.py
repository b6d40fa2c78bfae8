"""The admin's digest of all held mail. A message counts as listed only once the mail server has accepted its entry."""

import logging
import socket
from collections.abc import Sequence

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine import queries
from milterd.quarantine.digest_text import new_digest, options_for, shown_address, shown_author, without_links
from milterd.quarantine.expiry import readers
from milterd.quarantine.index import IS_HELD, Entry, held, usage
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter, Search
from milterd.quarantine.smtp import SmtpClient
from milterd.quarantine.spool import damage_note
from milterd.storage.site import Site
from milterd.text import counted, local_time, printable

log = logging.getLogger(__name__)

MAX_ENTRIES = 1000
MAX_MAILS = 10
_RECIPIENTS_SHOWN = 5


def is_unlisted(site: Site) -> sa.ColumnElement[bool]:
    """Once `digest_to` names a reader, mail that was listed only to an unread mailbox is listed again."""
    return IS_HELD & (held.c.noticed if readers(site.config.quarantine) else held.c.listed).is_(None)


def _entry_text(entry: Entry) -> str:
    recipients = ", ".join(map(shown_address, entry.chosen[:_RECIPIENTS_SHOWN]))
    more = len(entry.chosen) - _RECIPIENTS_SHOWN
    return (
        f"{entry.id}  {entry.score:.1f} points  {local_time(entry.time)}\n"
        f"  From:    {shown_author(entry.summary)}\n"
        f"  To:      {recipients}{f', and {more:,} more' if more > 0 else ''}\n"
        f"  Subject: {without_links(entry.summary.subject)}\n"
    )


def _compose(site: Site, entries: Sequence[Entry], total: int, unlisted: int, now: float) -> bytes:
    config = site.config.quarantine
    expiry = f"Each expires {counted(config.keep_days, 'day')} after it was held."
    if not readers(config):
        expiry = "This digest lets none expire until quarantine.digest_to names a person's address."
    paragraphs = [
        f"{counted(len(entries), 'message')} newly held as spam, the least certain first.\n"
        f"In all, {total:,} await review. {expiry}\n",
        "Use the review page, or:\n"
        "  milterd quarantine show ID\n"
        "  milterd quarantine release ID    delivers it, and learns it as good mail\n"
        "  milterd quarantine confirm ID    removes it, and learns it as spam\n",
    ]
    if note := damage_note(site.store):
        paragraphs.append(f"Attention: {printable(note)}.\n")
    paragraphs += map(_entry_text, entries)
    if unlisted > len(entries):
        paragraphs.append(f"{unlisted - len(entries):,} more will be in a later digest.\n")
    subject = f"Quarantine digest: {counted(len(entries), 'held message')} to review"
    author = f"milterd <postmaster@{socket.gethostname()}>"
    return new_digest(author, list(config.digest_to), subject, "\n".join(paragraphs), now).as_bytes()


def send_admin_digest(site: Site, smtp: SmtpClient, now: float) -> int:
    """List the held mail that no admin's digest has listed yet. Returns how many messages that was."""
    config, listed = site.config.quarantine, 0
    waiting = sa.select(held.c.id).where(is_unlisted(site)).order_by(held.c.score, held.c.id)
    everything = Search(Reviewer.admin(""), Filter())
    for _ in range(MAX_MAILS):
        with site.database.reading() as connection:
            ids = connection.scalars(waiting).all()
            entries, (total, _size) = queries.load(site, connection, everything, ids[:MAX_ENTRIES]), usage(connection)
        if not entries:
            break
        mail = _compose(site, entries, total, len(ids), now)
        site.database.check_locks()
        receipt = smtp.send("", options_for(list(config.digest_to)), dict.fromkeys(config.digest_to, ()), mail)
        if not receipt.accepted:
            raise MilterdError(f"the mail server refused the digest ({receipt.refusals})", "check quarantine.digest_to")
        if receipt.refused:
            log.warning("the digest did not reach %s", printable(receipt.refusals))
        is_notice = any(reader in receipt.accepted for reader in readers(config))
        with site.database.writing() as connection:
            these = held.update().where(held.c.id.in_([entry.id for entry in entries]))
            connection.execute(these.values(listed=now, noticed=now if is_notice else None))
        listed += len(entries)
        if len(ids) == len(entries) or (readers(config) and not is_notice):
            break
    return listed
