"""Each recipient's digest of their own newly held mail, with a signed link to their page."""

import logging
import re
import time
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.config import Config
from milterd.mail.addresses import domain_of, patterns_for
from milterd.quarantine import links
from milterd.quarantine.digest_text import new_digest, options_for, shown_author, without_links
from milterd.quarantine.domains import own_domains
from milterd.quarantine.index import CopyKey, Summary, batches, copies, held, update_copies
from milterd.quarantine.links import recipients
from milterd.quarantine.smtp import SmtpClient
from milterd.storage.site import Site
from milterd.text import counted, printable

log = logging.getLogger(__name__)

MAX_LISTED = 50
"""A digest counts the rest, and the recipient's page lists them."""
_BATCH = 100
# A mail server would send user%elsewhere@here and elsewhere!user@here on to the other domain.
_ORDINARY_ADDRESS = re.compile(r"(?=.{,254}$)\w[\w.+'&=#$~^-]*@[\w.-]+")
_IS_UNLISTED = (copies.c.state == "held") & copies.c.noticed.is_(None)
_decode_summary = msgspec.msgpack.Decoder(Summary).decode

_HTML = """\
<!DOCTYPE html>
<html lang="en"><head><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><meta name="format-detection" content="telephone=no, email=no">
<title>Held mail</title></head>
<body style="font: 16px/1.4 sans-serif; max-width: 40em; margin: 0 auto; padding: 16px; overflow-wrap: anywhere">
<p>{opening}</p>
<p><a href="{link}" style="display: inline-block; padding: 12px 20px; border-radius: 6px; background: #1d5bbf;
 color: #fff; font-weight: bold; text-decoration: none">Review your held mail</a></p>
{items}
<p style="border-top: 1px solid #8886; padding-top: 12px">{closing}</p>
<p><a href="{link}settings">Stop these digests</a></p>
</body></html>
"""
_HTML_ITEM = """\
<p style="border-top: 1px solid #8886; margin: 0; padding: 10px 0"><b>{subject}</b><br>{author}<br>
<small>{time}</small></p>"""


class _Item(NamedTuple):
    subject: str
    author: str
    time: str


def _item(held_time: float, stored: bytes) -> _Item:
    summary = _decode_summary(stored)
    when = time.strftime("%a %d %b, %H:%M", time.localtime(held_time))
    return _Item(without_links(summary.subject) or "(no subject)", shown_author(summary), when)


def _compose(config: Config, mailbox: str, link: str, items: Sequence[_Item], total: int, now: float) -> bytes:
    opening = (
        f"The spam filter held back {counted(total, 'new message')} for {mailbox}. "
        "If you want any, you can have it delivered. Otherwise, you need do nothing."
    )
    closing = (
        f"{f'Your page lists {total - len(items):,} more. ' if total > len(items) else ''}"
        f"Held mail is deleted after {counted(config.quarantine.keep_days, 'day')}. The link needs no password and "
        f"works for {links.LINK_DAYS} days, so do not pass this message on."
    )
    paragraphs = [
        opening,
        f"Review your held mail:\n{link}",
        *(f"Subject: {item.subject}\nFrom:    {item.author}\nHeld:    {item.time}" for item in items),
        closing,
        f"Stop these digests:\n{link}settings\n",
    ]
    rows = (_HTML_ITEM.format(**{name: escape(text) for name, text in item._asdict().items()}) for item in items)
    html = _HTML.format(opening=escape(opening), link=escape(link), items="\n".join(rows), closing=escape(closing))
    # The digest comes from the recipient's own domain, which the site's DKIM signer can sign for.
    author = f"Spam filter <postmaster@{domain_of(mailbox)}>"
    mail = new_digest(author, [mailbox], f"{counted(total, 'message')} held as spam", "\n\n".join(paragraphs), now)
    mail.set_raw("List-Unsubscribe", f"<{link}digest-off>")
    mail.set_raw("List-Unsubscribe-Post", "List-Unsubscribe=One-Click")
    mail.add_alternative(html, subtype="html")
    return mail.as_bytes()


def _waiting_mailboxes(config: Config, connection: sa.Connection, due: float | None) -> list[str]:
    """List those who have unlisted mail and may get a digest. With `due`, leave out those who have had today's."""
    query = sa.select(copies.c.mailbox, copies.c.domain).where(_IS_UNLISTED).distinct()
    has_had_enough: sa.ColumnElement[bool] = ~recipients.c.wants_digest
    if due is not None:
        query = query.join(held, held.c.id == copies.c.id).where(held.c.time < due)
        has_had_enough |= recipients.c.last_digest.between(
            due, due + 2 * 86400
        )  # A later time came from a wrong clock.
    skipped = set(connection.scalars(sa.select(recipients.c.mailbox).where(has_had_enough)))
    own, traps = own_domains(config, connection), {trap.lower() for trap in config.policy.spam_traps}
    return sorted(
        mailbox
        for mailbox, domain in connection.execute(query)
        if domain in own
        and mailbox not in skipped
        and _ORDINARY_ADDRESS.fullmatch(mailbox)
        and traps.isdisjoint(patterns_for(mailbox))
    )


def _send_batch(site: Site, smtp: SmtpClient, mailboxes: Sequence[str], now: float) -> int:
    columns = (copies.c.id, copies.c.position, held.c.time, held.c.summary)
    unlisted = sa.select(*columns).join(held, held.c.id == copies.c.id).order_by(held.c.score, held.c.id)
    unlisted = unlisted.where(copies.c.mailbox == sa.bindparam("mailbox"), _IS_UNLISTED)
    site.database.check_locks()
    with site.database.writing() as connection:
        keys = links.keys_for(connection, mailboxes)
    listed: list[CopyKey] = []
    finished, sent = [], 0
    try:
        for mailbox in mailboxes:
            with site.database.reading() as connection:
                rows = connection.execute(unlisted, {"mailbox": mailbox}).all()
            if not (messages := list({row.id: row for row in rows}.values())):
                continue
            items = [_item(row.time, row.summary) for row in messages[:MAX_LISTED]]
            link = links.link(site.config, mailbox, keys[mailbox], now)
            mail = _compose(site.config, mailbox, link, items, len(messages), now)
            receipt = smtp.send("", options_for([mailbox]), {mailbox: ()}, mail)
            if receipt.accepted:
                listed += ((row.id, row.position) for row in rows)
                sent += 1
            else:
                log.warning("the mail server refused a digest: %s", printable(receipt.refusals))
            if not receipt.refused.get(mailbox, "").startswith("4"):  # A passing refusal is tried again today.
                finished.append(mailbox)
    finally:
        with site.database.writing() as connection:
            update_copies(connection, listed, noticed=now)
            connection.execute(recipients.update().where(recipients.c.mailbox.in_(finished)).values(last_digest=now))
    return sent


def send_recipient_digests(site: Site, smtp: SmtpClient, now: float, due: float | None = None) -> int:
    """Return how many digests were sent. With `due`, send only the daily ones that fell due at that time."""
    with site.database.reading() as connection:
        mailboxes = _waiting_mailboxes(site.config, connection, due)
    return sum(_send_batch(site, smtp, batch, now) for batch in batches(mailboxes, _BATCH))
