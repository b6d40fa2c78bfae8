"""Send the admin's digest and the recipients' own, on request or once a day, and a new link to whoever asks for one.

One host of a site sends digests at a time. Mail counts as listed only once the mail server has accepted its digest.
"""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import sqlalchemy as sa

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, domain_of, patterns_for
from milterd.quarantine import digest_faults, links, queries
from milterd.quarantine.digest_text import admins_digest, link_mail, recipients_digest
from milterd.quarantine.expiry import readers
from milterd.quarantine.index import BLOCKED_RANK, IS_HELD, CopyOrRow, copies, held, update_copies, usage
from milterd.quarantine.indexing import refresh
from milterd.quarantine.links import recipients
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter, Search
from milterd.quarantine.smtp import Interrupted, Receipt, Unanswered, Unreachable, own_mail_client
from milterd.quarantine.summaries import Summary
from milterd.storage.database import batches
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import counted, printable

log = logging.getLogger(__name__)

HOUR_OF_DAY = 7
MAX_ENTRIES, MAX_MAILS = 1000, 10
"""These bound the admin's digest."""
MAX_LISTED = 50
"""A recipient's digest counts the rest, and their page lists them."""
SECONDS_BETWEEN_LINKS = 3600
_BATCH = 100
_TWO_DAYS = 2 * 86400  # A time that is further ahead came from a wrong clock, and must not stop digests.
# A mail server would send user%elsewhere@here and elsewhere!user@here on to the other domain.
_ORDINARY_ADDRESS = re.compile(r"(?=.{,254}$)\w[\w.+'&=#$~^-]*@[\w.-]+")
_IS_UNLISTED = (copies.c.state == "held") & copies.c.noticed.is_(None)
_LAST_DAILY = Value("last digest", 0.0)


class Digested(NamedTuple):
    listed: int
    """How many messages the admin's digest listed."""
    recipients: int
    """How many recipients got a digest of their own."""
    faults: dict[str, str]
    """The addresses whose digest failed, each with the cause."""


class _Digest(NamedTuple):
    to: Sequence[str]
    mail: bytes
    ids: Sequence[str] = ()
    """The messages that the admin's digest lists."""
    copies: Sequence[CopyOrRow] = ()
    """The copies that a recipient's digest lists."""


def _own_domains(config: Config, connection: sa.Connection) -> set[str]:
    """Held mail can be for anyone, as the mail server may relay for a client that milterd takes for an outsider.

    So only these get digests: the @domains that held mail has shown, the page's own, and those in `policy.recipients`.
    """
    shown = connection.scalars(sa.select(copies.c.domain).where(copies.c.is_own).distinct())
    host = urlsplit(config.web.url or "").hostname or ""
    of_page = (canonical(f"@{name}") for name in (host, host.partition(".")[2]) if "." in name)
    return {*shown, *of_page, *(f"@{domain_of(name)}" for name in config.policy.recipients)} - {"", "@"}


def other_domains(site: Site) -> list[str]:
    """List the domains that have held mail, but are not known to be the site's own."""
    with site.database.reading() as connection:
        waiting = connection.scalars(sa.select(copies.c.domain).where(copies.c.state == "held").distinct())
        return sorted(set(waiting) - _own_domains(site.config, connection) - {""})


def _may_be_mailed(config: Config, address: str) -> bool:
    traps = set(map(canonical, config.policy.spam_traps))
    return bool(_ORDINARY_ADDRESS.fullmatch(address)) and traps.isdisjoint(patterns_for(address))


def _waiting_addresses(config: Config, connection: sa.Connection, due: float | None) -> list[str]:
    """List those who have unlisted mail and may get a digest. With `due`, leave out those who have had today's."""
    query = sa.select(copies.c.address, copies.c.domain).where(_IS_UNLISTED).distinct()
    has_had_enough: sa.ColumnElement[bool] = ~recipients.c.wants_digest
    if due is not None:
        query = query.join(held, held.c.id == copies.c.id).where(held.c.time < due)
        has_had_enough |= recipients.c.last_digest.between(due, due + _TWO_DAYS)
    skipped = set(connection.scalars(sa.select(recipients.c.mailbox).where(has_had_enough)))
    own = _own_domains(config, connection)
    waiting = (address for address, domain in connection.execute(query) if domain in own and address not in skipped)
    return sorted(address for address in waiting if _may_be_mailed(config, address))


def _for_recipients(site: Site, now: float, due: float | None) -> Iterator[list[_Digest]]:
    columns = (copies.c.id, copies.c.position, held.c.time, held.c.summary)
    unlisted = sa.select(*columns).join(held, held.c.id == copies.c.id).order_by(held.c.score, held.c.id)
    unlisted = unlisted.where(copies.c.address == sa.bindparam("to"), _IS_UNLISTED)
    with site.database.reading() as connection:
        addresses = _waiting_addresses(site.config, connection, due) if site.config.web.url else []
    for batch in batches(addresses, _BATCH):
        with site.database.writing() as connection:
            urls = {address: links.new_link(site.config, connection, address, now) for address in batch}
        with site.database.reading() as connection:
            found = {address: connection.execute(unlisted, {"to": address}).all() for address in batch}
        digests = []
        for address, rows in found.items():
            if messages := list({row.id: row for row in rows}.values()):
                shown = [(row.time, msgspec.msgpack.decode(row.summary, type=Summary)) for row in messages[:MAX_LISTED]]
                days = site.config.quarantine.keep_days
                mail = recipients_digest(days, address, urls[address], shown, len(messages), now)
                digests.append(_Digest([address], mail, copies=rows))
        yield digests


def _for_admin(site: Site, now: float, due: float | None, problems: str) -> Iterator[list[_Digest]]:
    config = site.config.quarantine
    # Once `digest_to` names a reader, mail that was listed only to an unread mailbox is listed again.
    is_unlisted = (held.c.noticed if readers(config) else held.c.listed).is_(None)
    query = sa.select(held.c.id, held.c.time).where(IS_HELD, held.c.rank < BLOCKED_RANK, is_unlisted)
    with site.database.reading() as connection:
        if not config.digest_to or (due and due <= _LAST_DAILY.get(connection) < due + _TWO_DAYS):
            return
        rows, (total, _) = connection.execute(query.order_by(held.c.rank, held.c.id)).all(), usage(connection)
    if due and not any(row.time < due for row in rows):
        return
    left, everything = len(rows), Search(Reviewer.admin(""), Filter())
    for ids in batches([row.id for row in rows[: MAX_MAILS * MAX_ENTRIES]], MAX_ENTRIES):
        with site.database.reading() as connection:
            entries, left = queries.load(site, connection, everything, ids), left - len(ids)
        mail = admins_digest(config, entries, total, left, problems, now)
        yield [_Digest(config.digest_to, mail, ids)]


def _record(site: Site, tried: Sequence[tuple[_Digest, Receipt]], now: float, is_daily: bool) -> None:
    with site.database.writing() as connection:
        for digest, receipt in tried:
            # A passing refusal is tried again today. A digest that may have arrived is not.
            is_over = bool(receipt.accepted) or not all(answer[0] == "4" for answer in receipt.refused.values())
            if digest.copies and is_over:
                update_copies(connection, digest.copies if receipt.accepted else (), noticed=now)
                links.update_recipient(connection, digest.to[0], last_digest=now)
            if digest.ids and receipt.accepted:
                is_notice = not set(readers(site.config.quarantine)).isdisjoint(receipt.accepted)
                these = held.update().where(held.c.id.in_(digest.ids))
                connection.execute(these.values(listed=now, noticed=now if is_notice else None))
            if digest.ids and is_over and is_daily:
                _LAST_DAILY.set(connection, now)
        digest_faults.note_answers(connection, {to: got.refused.get(to, "") for one, got in tried for to in one.to})


def _send(site: Site, now: float, due: float | None) -> Digested:
    """One digest that fails stops no other. With `due`, send only the daily ones that fell due at that time."""
    listed, reached, faults = 0, 0, dict[str, str]()
    problems = "; ".join(refresh(site, Reviewer.admin("")))
    with site.database.lock("digest"), closing(own_mail_client(site.config.quarantine)) as smtp:
        for digests in chain(_for_recipients(site, now, due), _for_admin(site, now, due, problems)):
            site.database.check_locks()
            tried = []
            try:
                for digest in digests:
                    try:
                        tried.append((digest, receipt := smtp.send(digest.to, digest.mail)))
                    except Unreachable as error:
                        answer = error.cause if isinstance(error, Unanswered) else f"421 {error.cause}"
                        tried.append((digest, receipt := Receipt([], dict.fromkeys(digest.to, answer))))
                        if not isinstance(error, Interrupted):
                            raise
                    if receipt.accepted:
                        listed, reached = listed + len(digest.ids), reached + bool(digest.copies)
                    faults |= receipt.refused
            finally:
                _record(site, tried, now, due is not None)
    return Digested(listed, reached, faults)


def send_digests(site: Site, now: float) -> Digested:
    """List the held mail that no digest has listed yet."""
    if not (site.config.quarantine.digest_to or site.config.web.url):
        raise MilterdError("quarantine.digest_to is empty, so there is no digest and nothing expires", "name a reader")
    return _send(site, now, None)


def send_daily_digest(site: Site, now: float) -> None:
    """Send each digest of the day that is due, if mail was waiting for it when it fell due."""
    morning = datetime.fromtimestamp(now).replace(hour=HOUR_OF_DAY, minute=0, second=0, microsecond=0)
    listed, reached, faults = _send(site, now, (morning - timedelta(days=morning.timestamp() > now)).timestamp())
    if listed or reached:
        log.info("sent digests: %s for the admin, and to %s", counted(listed, "message"), counted(reached, "recipient"))
    if faults:
        log.warning("%s", printable(digest_faults.describe(faults)))


def send_link(site: Site, typed: str) -> None:
    """Mail a link to one of the site's own recipients, unless they lately got one. For anyone else, do nothing."""
    address, now = canonical(typed), time.time()
    if not _may_be_mailed(site.config, address):
        return
    with site.database.writing() as connection:
        known = connection.execute(recipients.select().where(recipients.c.mailbox == address)).first()
        has_mail = connection.scalar(sa.select(sa.exists().where(copies.c.address == address)))
        is_ours = (known or has_mail) and f"@{domain_of(address)}" in _own_domains(site.config, connection)
        is_too_soon = known and 0 <= now - known.last_asked < SECONDS_BETWEEN_LINKS
        if is_too_soon or not (is_ours or (known and known.last_digest)):
            return
        links.update_recipient(connection, address, last_asked=now)
        link = links.new_link(site.config, connection, address, now)
    with closing(own_mail_client(site.config.quarantine)) as smtp:
        if refusals := smtp.send([address], link_mail(address, link, now)).refusals:
            raise MilterdError(f"the mail server refused a new link for {refusals}")
