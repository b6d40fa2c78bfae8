"""The daily digest of held mail. A message counts as listed only once the mail server has accepted its entry."""

import logging
import re
import socket
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

from milterd.errors import MilterdError
from milterd.quarantine import index
from milterd.quarantine.index import Entry, Filter
from milterd.quarantine.smtp import SmtpClient
from milterd.quarantine.spool import damage_note
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import counted, local_time, printable

log = logging.getLogger(__name__)

HOUR_OF_DAY = 7
MAX_ENTRIES = 1000
MAX_MAILS = 10
_MAX_FIELD_CHARACTERS = 70
_LINK_JOINT = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)
_LAST_DAILY = Value("last digest", 0.0)


def _shown(text: str) -> str:
    """One short line, in which a mail program finds no link to offer."""
    text = _LINK_JOINT.sub(" ", printable(text[:200]))
    return text if len(text) <= _MAX_FIELD_CHARACTERS else text[: _MAX_FIELD_CHARACTERS - 3] + "..."


def _entry_text(entry: Entry) -> str:
    summary = entry.summary
    return (
        f"{entry.id}  {entry.score:.1f} points  {local_time(entry.time)}\n"
        f"  From:    {_shown(summary.author or summary.sender or '<>')}\n"
        f"  To:      {_shown(', '.join(summary.recipients[:10]))}\n"
        f"  Subject: {_shown(summary.subject)}\n"
    )


def _compose(site: Site, entries: Sequence[Entry], total: int, unlisted: int, now: float) -> bytes:
    config, host = site.config.quarantine, socket.gethostname()
    paragraphs = [
        f"{counted(len(entries), 'message')} newly held as spam, the least certain first.\n"
        f"In all, {total:,} await review. Each expires {counted(config.keep_days, 'day')} after it was held.\n",
        "Use the review page, or:\n"
        "  milterd quarantine show ID\n"
        "  milterd quarantine release ID    delivers it, and learns it as good mail\n"
        "  milterd quarantine confirm ID    removes it, and learns it as spam\n",
    ]
    if note := damage_note(site.store):
        paragraphs.append(f"Attention: {printable(note)}.\n")
    paragraphs += map(_entry_text, entries)
    if unlisted > len(entries):
        paragraphs.append(
            f"{unlisted - len(entries):,} more will be in a later digest, and do not expire until then.\n"
        )
    mail = EmailMessage(SMTP.clone(cte_type="7bit"))
    mail["From"] = f"milterd <postmaster@{host}>"
    mail["To"] = ", ".join(config.digest_to)
    mail["Subject"] = f"Quarantine digest: {counted(len(entries), 'held message')} to review"
    mail["Date"] = formatdate(now, localtime=True)
    mail["Message-ID"] = make_msgid(domain=host)
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content("\n".join(paragraphs))
    return mail.as_bytes()


def _send(site: Site, now: float) -> int:
    config, listed = site.config.quarantine, 0
    if not config.digest_to:
        raise MilterdError(
            "quarantine.digest_to is empty, so there is no digest and nothing expires", "name a recipient"
        )
    options = [] if "".join(config.digest_to).isascii() else ["SMTPUTF8"]
    with closing(SmtpClient(config)) as smtp:
        for _ in range(MAX_MAILS):
            with site.database.reading() as connection:
                entries = index.find(connection, Filter(unlisted=True), limit=MAX_ENTRIES)
                total, unlisted = (index.count(connection, Filter(unlisted=only)) for only in (False, True))
            if not entries:
                break
            mail = _compose(site, entries, total, unlisted, now)
            receipt = smtp.send("", options, dict.fromkeys(config.digest_to, ()), mail)
            if not receipt.accepted:
                raise MilterdError(
                    f"the mail server refused the digest ({receipt.refusals})", "check quarantine.digest_to"
                )
            if receipt.refused:
                log.warning("the digest did not reach %s", printable(receipt.refusals))
            with site.database.writing() as connection:
                index.mark_listed(connection, [entry.id for entry in entries], now)
            listed += len(entries)
            if unlisted == len(entries):
                break
    return listed


def send_digest(site: Site, now: float) -> int:
    """List the held mail that no digest has listed yet. Returns how many messages that was."""
    with site.database.lock("digest"):
        return _send(site, now)


def send_daily_digest(site: Site, now: float) -> None:
    """Send the site's one digest of the day, if it is due and mail was waiting when it fell due."""
    if not site.config.quarantine.digest_to:
        return
    morning = datetime.fromtimestamp(now).replace(hour=HOUR_OF_DAY, minute=0, second=0, microsecond=0)
    due = (morning if morning.timestamp() <= now else morning - timedelta(days=1)).timestamp()
    with site.database.lock("digest"):
        with site.database.reading() as connection:
            # A time ahead of ours by more than a day came from a wrong clock, and must not stop digests.
            is_sent = due <= _LAST_DAILY.get(connection) < due + 2 * 86400
            if is_sent or not index.count(connection, Filter(unlisted=True, before=due)):
                return
        log.info("sent a digest of %s", counted(_send(site, now), "held message"))
        with site.database.writing() as connection:
            _LAST_DAILY.set(connection, now)
