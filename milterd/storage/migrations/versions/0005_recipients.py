"""The state of held mail for each recipient, claims, undoing, and the recipients of digests."""

import ipaddress
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_BATCH = sa.text(
    "SELECT id, state, time, score, closed, closed_by, search, summary FROM held"
    " WHERE id > :last ORDER BY id LIMIT 5000"
)
_DECISIONS = sa.text("SELECT record FROM decisions WHERE id IN :ids").bindparams(sa.bindparam("ids", expanding=True))
_GTUBE_POINTS = 50.0
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fe80::/10")
_UPDATE = sa.text("UPDATE held SET search = :search, summary = :summary WHERE id = :id")


def _create_tables() -> None:
    op.create_table(
        "held_copies",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("search", sa.Text, nullable=False),
        sa.Column("mailbox", sa.Text, nullable=False),
        sa.Column("domain", sa.Text, nullable=False),
        sa.Column("is_own", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("closed", sa.Double),
        sa.Column("closed_by", sa.Text, nullable=False),
        sa.Column("noticed", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "held_claims",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("reviewer", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_table(
        "held_undoable",
        sa.Column("token", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("reviewer", sa.Text, nullable=False),
        sa.Column("closed", sa.Double, nullable=False),
    )
    op.create_table(
        "digest_recipients",
        sa.Column("mailbox", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("wants_digest", sa.Boolean, nullable=False),
        sa.Column("last_digest", sa.Double, nullable=False),
    )


def _is_private(client: str) -> bool:
    try:
        address = ipaddress.ip_address(client.lower().removeprefix("::ffff:").partition("%")[0])
    except ValueError:
        return False
    return any(address in ipaddress.ip_network(network) for network in _PRIVATE_NETWORKS)


def _from_outsiders(connection: sa.Connection, rows: Sequence[sa.Row[Any]]) -> set[str]:
    """Find the messages that show their recipients' domains to be the site's own. Each one's decision has its client.

    Mail with the GTUBE test string shows nothing, because it was held even when a user sent it out.
    """
    ids = [int(row.id, 16) for row in rows if row.score < _GTUBE_POINTS]
    records = map(msgspec.msgpack.decode, connection.scalars(_DECISIONS, {"ids": ids}) if ids else [])
    return {reference for reference, _host, _queue_id, client, *_ in records if not _is_private(client)}


def _convert(row: sa.Row[Any], is_own: bool) -> tuple[dict[str, object], list[tuple[object, ...]]]:
    """Take the recipients out of a message's summary and search text, and make a copy for each."""
    sender, recipients, author, subject, queue_id, host, released_to = msgspec.msgpack.decode(row.summary)
    search = row.search.partition(" \x03")[0]
    # The search text has the envelope's sender and the address in From, which are one entry if they are the same.
    others = [address for address in re.findall("\x01(.*?)\x02", search) if address != sender.casefold()]
    summary = msgspec.msgpack.encode([sender, author, others[0] if others else sender, subject, queue_id, host])
    copies: list[tuple[object, ...]] = []
    for position, recipient in enumerate(recipients):
        fate = row.state, row.closed, row.closed_by
        if recipient in released_to and row.state != "released":  # Who released it, and when, was not recorded.
            fate = "released", row.time, ""
        # Revision 0010 fills in the forms in which the recipient is compared.
        copies.append((row.id, position, recipient.replace("\0", "\ufffd"), "", "", "", is_own, *fate, None))
    return {"id": row.id, "search": search, "summary": summary}, copies


def upgrade() -> None:
    _create_tables()
    connection, last = op.get_bind(), ""
    marks = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * 11)
    while rows := connection.execute(_BATCH, {"last": last}).all():
        from_outsiders = _from_outsiders(connection, rows)
        converted = [_convert(row, row.id in from_outsiders) for row in rows]
        connection.execute(_UPDATE, [message for message, _ in converted])
        copies = [copy for _, of_message in converted for copy in of_message]
        connection.exec_driver_sql(f"INSERT INTO held_copies VALUES ({marks})", copies)
        last = rows[-1].id
    op.execute("ALTER TABLE held DROP COLUMN closed_by")
    # Earlier digests may have gone to an unread mailbox, so none of them counts as notice of expiry.
    op.add_column("held", sa.Column("noticed", sa.Double))
    op.add_column("held", sa.Column("kept_until", sa.Double, nullable=False, server_default="0"))
    op.execute("UPDATE held SET state = CASE state WHEN 'held' THEN state ELSE 'closed' END")
    op.create_index("copies_by_mailbox", "held_copies", ["mailbox", "state", "id"])
    op.create_index("copies_by_domain", "held_copies", ["domain", "state", "id"])
    op.create_index("copies_by_state", "held_copies", ["state", "closed", "id"])
