"""The signed links that lead recipients to their own held mail, and each recipient's wish for a digest.

Each address has a key of its own. Revoking its links is replacing that key.
"""

import re
import secrets
import time

import sqlalchemy as sa
from itsdangerous import BadData, HMACAlgorithm, Signer, base64_decode, base64_encode

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mail.addresses import Scope, canonical
from milterd.quarantine.reviewers import Reviewer
from milterd.storage.database import batches, metadata, storable
from milterd.storage.site import Site

LINK_DAYS = 14
_SIGNATURE_BYTES = 18
_TOKEN = re.compile(r"([\w-]{1,900})\.(\d{1,12})\.[\w-]+", re.ASCII)

recipients = sa.Table(
    "digest_recipients",
    metadata,
    sa.Column("mailbox", sa.Text, primary_key=True),  # This is the exact address.
    sa.Column("key", sa.Text, nullable=False),  # It is empty once the links are revoked, until the next one is made.
    sa.Column("wants_digest", sa.Boolean, nullable=False),
    sa.Column("last_digest", sa.Double, nullable=False),
    sa.Column("last_asked", sa.Double, nullable=False, server_default="0"),  # This is when a new link was asked for.
)


class BadLink(MilterdError):
    """The link was altered or revoked, or is too old. Its cause is for the recipient to read."""


class _ShortHmac(HMACAlgorithm):
    """A shorter link is less often broken across lines."""

    def get_signature(self, key: bytes, value: bytes) -> bytes:
        return super().get_signature(key, value)[:_SIGNATURE_BYTES]


def _signer(key: str) -> Signer:
    return Signer(key, key_derivation="none", algorithm=_ShortHmac("sha256"))


def _key_of(connection: sa.Connection, address: str) -> str:
    return connection.scalar(sa.select(recipients.c.key).where(recipients.c.mailbox == address)) or ""


def update_recipient(connection: sa.Connection, address: str, **values: object) -> None:
    if not connection.execute(recipients.update().where(recipients.c.mailbox == address).values(values)).rowcount:
        usual = {"mailbox": address, "key": "", "wants_digest": True, "last_digest": 0}
        connection.execute(recipients.insert().values(usual | values))


def new_link(config: Config, connection: sa.Connection, address: str, now: float) -> str:
    """Return the URL of a canonical address's page, which ends with a slash. This makes a key if there is none."""
    if not config.web.url:
        raise MilterdError("web.url is not set", "set it to the address at which people reach the review page")
    if not (key := _key_of(connection, address)):
        update_recipient(connection, address, key=(key := secrets.token_hex(32)))
    token = _signer(key).sign(b"%b.%d" % (base64_encode(address), now + LINK_DAYS * 86400))
    return f"{config.web.url.rstrip('/')}/my/{token.decode()}/"


def link_for(site: Site, address: str) -> str:
    recipient = Reviewer.recipient(*Scope.of([address]).names)
    with site.database.writing() as connection:
        return new_link(site.config, connection, recipient.name, time.time())


def verify(site: Site, token: str, now: float | None = None) -> Reviewer:
    """Return the recipient whom a link's token stands for. This changes nothing."""
    refusal, parts = BadLink("This link does not work"), _TOKEN.fullmatch(token)
    try:
        address = storable(base64_decode(parts[1]).decode()) if parts else ""
    except (BadData, UnicodeError):
        raise refusal from None
    with site.database.reading() as connection:
        key = _key_of(connection, address)
    if not (parts and key and _signer(key).validate(token)):
        raise refusal
    if int(parts[2]) < (now or time.time()):
        raise BadLink("This link has expired")
    return Reviewer.recipient(address)


def _within(connection: sa.Connection, scope: Scope, *conditions: sa.ColumnElement[bool]) -> list[str]:
    return list(filter(scope.covers, connection.scalars(sa.select(recipients.c.mailbox).where(*conditions))))


def revoke(site: Site, scope: Scope) -> int:
    """End the links of all in the scope. Returns how many recipients had any."""
    with site.database.writing() as connection:
        addresses = _within(connection, scope, recipients.c.key != "")
        for batch in batches(addresses):
            connection.execute(recipients.update().where(recipients.c.mailbox.in_(batch)).values(key=""))
    return len(set(map(canonical, addresses)))


def forget(site: Site, scope: Scope) -> None:
    with site.database.writing() as connection:
        for batch in batches(_within(connection, scope)):
            connection.execute(recipients.delete().where(recipients.c.mailbox.in_(batch)))


def wants_digest(site: Site, recipient: Reviewer) -> bool:
    with site.database.reading() as connection:
        query = sa.select(recipients.c.wants_digest).where(recipients.c.mailbox == recipient.name)
        return connection.scalar(query) is not False


def set_digest(site: Site, recipient: Reviewer, wanted: bool) -> None:
    with site.database.writing() as connection:
        update_recipient(connection, recipient.name, wants_digest=wanted)
