"""The signed links that lead recipients to their own held mail, and each recipient's wish for a digest.

Each mailbox has a key of its own. Revoking its links is replacing that key.
"""

import base64
import hmac
import secrets
import time
from collections.abc import Sequence

import sqlalchemy as sa

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mail.addresses import Scope
from milterd.quarantine.index import batches
from milterd.quarantine.reviewers import Reviewer
from milterd.storage.database import metadata
from milterd.storage.site import Site

LINK_DAYS = 14
_SIGNATURE_BYTES = 18
_MAX_TOKEN_CHARACTERS = 1000

recipients = sa.Table(
    "digest_recipients",
    metadata,
    sa.Column("mailbox", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, nullable=False),  # It is empty once the links are revoked, until the next one is made.
    sa.Column("wants_digest", sa.Boolean, nullable=False),
    sa.Column("last_digest", sa.Double, nullable=False),
)


class BadLink(MilterdError):
    """The link was altered or revoked."""


class ExpiredLink(BadLink):
    """The link is one of ours, but too old."""


def _encoded(value: bytes) -> str:
    return base64.urlsafe_b64encode(value).decode().rstrip("=")


def _token(mailbox: str, key: str, expires: int) -> str:
    signed = f"{_encoded(mailbox.encode())}.{expires}"
    return f"{signed}.{_encoded(hmac.digest(key.encode(), signed.encode(), 'sha256')[:_SIGNATURE_BYTES])}"


def link(config: Config, mailbox: str, key: str, now: float) -> str:
    """Return the address of a recipient's page. It ends with a slash."""
    if not config.web.url:
        raise MilterdError("web.url is not set", "set it to the address at which people reach the review page")
    return f"{config.web.url.rstrip('/')}/my/{_token(mailbox, key, int(now) + LINK_DAYS * 86400)}/"


def keys_for(connection: sa.Connection, mailboxes: Sequence[str]) -> dict[str, str]:
    """Return each mailbox's key, and make those that are missing."""
    keys: dict[str, str] = {}
    for batch in batches(mailboxes):
        query = sa.select(recipients.c.mailbox, recipients.c.key).where(recipients.c.mailbox.in_(batch))
        keys |= {row.mailbox: row.key for row in connection.execute(query)}
    for mailbox in mailboxes:
        if not keys.get(mailbox):
            key = secrets.token_hex(32)
            if mailbox in keys:
                connection.execute(recipients.update().where(recipients.c.mailbox == mailbox).values(key=key))
            else:
                connection.execute(
                    recipients.insert().values(mailbox=mailbox, key=key, wants_digest=True, last_digest=0)
                )
            keys[mailbox] = key
    return keys


def link_for(site: Site, address: str, now: float | None = None) -> str:
    mailbox = Reviewer.recipient(*Scope.of([address]).names).name
    with site.database.writing() as connection:
        return link(site.config, mailbox, keys_for(connection, [mailbox])[mailbox], now or time.time())


def verify(site: Site, token: str, now: float | None = None) -> Reviewer:
    """Return the recipient whom a link's token stands for. This changes nothing."""
    refusal = BadLink("this link is not valid", "use the one in your newest digest")
    try:
        name, expires_text, _ = token[:_MAX_TOKEN_CHARACTERS].split(".")
        mailbox, expires = base64.urlsafe_b64decode(name + "==").decode(), int(expires_text)
    except ValueError:
        raise refusal from None
    if not (token.isascii() and mailbox.isprintable()):
        raise refusal
    with site.database.reading() as connection:
        key = connection.scalar(sa.select(recipients.c.key).where(recipients.c.mailbox == mailbox))
    # The whole token is compared, so that no other spelling of it passes.
    if not (key and hmac.compare_digest(token, _token(mailbox, key, expires))):
        raise refusal
    if expires < (now or time.time()):
        raise ExpiredLink(f"this link is over {LINK_DAYS} days old", "use the one in your newest digest")
    return Reviewer.recipient(mailbox)


def revoke(site: Site, patterns: Sequence[str] | None) -> int:
    """End the links of these addresses and @domains, or with None everyone's. Returns how many recipients had any."""
    covers = (Reviewer.admin("") if patterns is None else Reviewer.limited("", patterns)).covers
    with site.database.writing() as connection:
        mailboxes = list(
            filter(covers, connection.scalars(sa.select(recipients.c.mailbox).where(recipients.c.key != "")))
        )
        for batch in batches(mailboxes):
            connection.execute(recipients.update().where(recipients.c.mailbox.in_(batch)).values(key=""))
    return len(mailboxes)


def wants_digest(site: Site, recipient: Reviewer) -> bool:
    with site.database.reading() as connection:
        query = sa.select(recipients.c.wants_digest).where(recipients.c.mailbox == recipient.name)
        return connection.scalar(query) is not False


def set_digest(site: Site, recipient: Reviewer, wanted: bool) -> None:
    with site.database.writing() as connection:
        keys_for(connection, [recipient.name])
        connection.execute(
            recipients.update().where(recipients.c.mailbox == recipient.name).values(wants_digest=wanted)
        )
