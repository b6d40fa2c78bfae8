"""From version 0.1 to 0.2: held mail for each recipient, rules for senders, training from servers, limited logins."""

import ipaddress
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0003"

_BATCH = sa.text(
    "SELECT id, state, time, score, closed, closed_by, search, summary FROM held"
    " WHERE id > :last ORDER BY id LIMIT 5000"
)
_DECISIONS = sa.text("SELECT record FROM decisions WHERE id IN :ids").bindparams(sa.bindparam("ids", expanding=True))
_GTUBE_POINTS = 50.0
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fe80::/10")
_UPDATE = sa.text("UPDATE held SET search = :search, summary = :summary WHERE id = :id")


def _create_tables_for_copies() -> None:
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
        # Revision 0013 fills in the forms in which the recipient is compared.
        copies.append((row.id, position, recipient.replace("\0", "\ufffd"), "", "", "", is_own, *fate, None))
    return {"id": row.id, "search": search, "summary": summary}, copies


def _hold_for_each_recipient() -> None:
    _create_tables_for_copies()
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


def _add_senders_and_counts() -> None:
    op.create_table(
        "sender_rules",
        sa.Column("sender", sa.Text, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("unverified", sa.Boolean, nullable=False),
        sa.Column("networks", sa.Text, nullable=False),
        sa.Column("is_correction", sa.Boolean, nullable=False),
        sa.Column("made_by", sa.Text, nullable=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("last_matched", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_index("sender_rules_by_recipient", "sender_rules", ["recipient", "sender"])
    op.create_table(
        "sent_hashes",
        sa.Column("hash", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("owner", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
    )
    op.create_index("sent_hashes_by_stamp", "sent_hashes", ["stamp"])
    op.create_table(
        "action_counts",
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("points", sa.Integer, primary_key=True),
        sa.Column("other_filter", sa.Text, primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO action_counts"
        " SELECT CAST(hour AS BIGINT) * 3600, '', action, points, other_filter, messages FROM decision_counts"
    )
    op.drop_table("decision_counts")


def _add_origins_of_labels() -> None:
    op.add_column("samples", sa.Column("sender", sa.Text, nullable=False, server_default=""))
    op.add_column("samples", sa.Column("owner", sa.Text, nullable=False, server_default=""))
    op.add_column("samples", sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("readings_by_tokenizer", "sample_contents", ["tokenizer"])

    # The primary key grows, and SQLite can change one only by making the table again.
    op.execute("CREATE TABLE old_labels AS SELECT * FROM labels")
    op.drop_table("labels")
    op.create_table(
        "labels",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("reporter", sa.Text, primary_key=True),
        sa.Column("spam", sa.Boolean, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("bulk", sa.Boolean, nullable=False),
        sa.Column("origin", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("personal", sa.Boolean, nullable=False),
    )
    op.execute(
        "INSERT INTO labels SELECT digest, rank, reporter, spam, time, bulk,"
        " CASE WHEN bulk THEN 'train' ELSE '' END, '', FALSE FROM old_labels"
    )
    op.drop_table("old_labels")

    op.create_table(
        "server_folders",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("use", sa.Text, nullable=False),
        sa.Column("validity", sa.BigInteger, nullable=False),
        sa.Column("next_uid", sa.BigInteger, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
    )


def upgrade() -> None:
    _hold_for_each_recipient()
    _add_senders_and_counts()
    _add_origins_of_labels()
    op.add_column("logins", sa.Column("scope", sa.Text, nullable=False, server_default=""))
