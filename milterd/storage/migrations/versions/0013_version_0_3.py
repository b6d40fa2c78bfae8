"""From version 0.2: one kind of correction, copies by their exact address, the report, outgoing mail and recall."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0008"

_BLOCKED_RANK = 1000
_ACCENT_OR_GAP = re.compile("[\u0300-\u036f]|(?<=[\u1100-\u11ff\u2e80-\u9fff]) (?=[\u1100-\u11ff\u2e80-\u9fff])")
_DECISIONS = sa.text("SELECT record FROM decisions WHERE id IN :ids").bindparams(sa.bindparam("ids", expanding=True))
# The counts outlive the decisions when `decisions.max_entries` removes those. An address's counts are left behind,
# since they included the mail of its +extensions, which may be other mailboxes.
_KEEP_OLDER_COUNTS = sa.text(
    "INSERT INTO outcome_counts SELECT start, recipient, 0,"
    " CASE WHEN action = 'tag' AND other_filter <> '' THEN 'shadow' ELSE action END,"
    " CASE WHEN action IN ('tag', 'hold', 'reject') THEN 'content' ELSE '' END, other_filter, points, messages"
    " FROM action_counts WHERE start < :start AND SUBSTR(recipient, 1, 1) IN ('', '@')"
)


def _canonical(address: str) -> str:
    plain = re.sub(r'^.*[<:]|\([^()]*\)|["\\\s>]', "", address).lower().rstrip(".")
    user, at, domain = unicodedata.normalize("NFC", plain).rpartition("@")
    labels = (label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in domain.split("."))
    return (user + at + ".".join(labels) if at else domain)[:500]


def _folded(text: str) -> str:
    """Both forms of an international domain are kept."""
    written = re.sub(r"xn--([a-z0-9-]+)", lambda found: found[1].encode().decode("punycode", "replace"), text)
    plain = _ACCENT_OR_GAP.sub("", unicodedata.normalize("NFKD", text if written == text else f"{text} {written}"))
    plain = unicodedata.normalize("NFC", plain.casefold()).translate(str.maketrans("øłđı’", "oldi'"))
    return "".join(filter(str.isprintable, plain))


def _is_plain(text: str) -> bool:
    return text.isascii() and "xn--" not in text


def _pages(query: str) -> Iterator[Sequence[sa.Row[Any]]]:
    last, ids = "", "SELECT id FROM held WHERE id > :last ORDER BY id LIMIT 5000"
    while found := op.get_bind().scalars(sa.text(ids), {"last": last}).all():
        bounds = {"first": found[0], "last": (last := found[-1])}
        yield op.get_bind().execute(sa.text(f"{query} WHERE id BETWEEN :first AND :last"), bounds).all()


def _update(statement: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        op.get_bind().execute(sa.text(statement), rows)


def _blocked(ids: set[str]) -> Iterator[dict[str, Any]]:
    """A decision's record has the recipients at place 5, their outcomes at 14, and the reasons of all at 15."""
    for stored in op.get_bind().scalars(_DECISIONS, {"ids": [int(held_id, 16) for held_id in ids]}) if ids else ():
        record: list[Any] = [*msgspec.msgpack.decode(stored), None, None, None]
        outcomes = record[14] or [[None] * 4 + [record[15]]] * len(record[5])
        for recipient, outcome in zip(record[5], outcomes, strict=False):
            if any(reason[0] == "blocked" for reason in (outcome[4:] and outcome[4]) or ()):
                yield {"id": record[0], "recipient": recipient}


def _convert_copies() -> None:
    for rows in _pages("SELECT id, position, recipient, mailbox, state FROM held_copies"):
        changed = []
        for row in rows:
            if (address := _canonical(row.recipient)) != row.mailbox or not _is_plain(address):
                user, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
                mailbox, search = (user.partition("+")[0] or user) + at + domain, _folded(address)
                changed.append({**row._mapping, "a": address, "m": mailbox, "d": at + domain, "s": search})
        values = "address = :a, mailbox = :m, domain = :d, search = :s"
        _update(f"UPDATE held_copies SET {values} WHERE id = :id AND position = :position", changed)
        blocked = list(_blocked({row.id for row in rows if row.state == "held"}))
        values = "is_blocked = TRUE, noticed = coalesce(noticed, (SELECT time FROM held WHERE id = :id))"
        _update(f"UPDATE held_copies SET {values} WHERE id = :id AND recipient = :recipient", blocked)


def _convert_search(text: str) -> str:
    senders = [_canonical(sender) for sender in re.findall("\x01(.*?)\x02", text)]
    return " ".join([_folded(re.sub("[\x01\x02]", "", text)), *(f"\x01{sender}\x02" for sender in senders)])


def _convert_recipients() -> None:
    """A row under another spelling keeps its key, so that the links which were sent to that spelling last."""
    for old, wants_digest, last in (
        op.get_bind().execute(sa.text("SELECT mailbox, wants_digest, last_digest FROM digest_recipients")).all()
    ):
        if (address := _canonical(old)) != old:
            _update(
                "INSERT INTO digest_recipients VALUES (:to, '', :wants, :last, 0) ON CONFLICT (mailbox)"
                " DO UPDATE SET wants_digest = digest_recipients.wants_digest AND :wants",
                [{"to": address, "wants": bool(wants_digest), "last": last}],
            )


def _convert_held_mail() -> None:
    """Copies and links go by the exact address, a copy knows its block and its doubt, and search ignores accents."""
    op.drop_table("held_undoable")
    op.add_column("digest_recipients", sa.Column("last_asked", sa.Double, nullable=False, server_default="0"))
    op.add_column("held", sa.Column("rank", sa.Double, nullable=False, server_default="0"))
    op.add_column("held_copies", sa.Column("address", sa.Text, nullable=False, server_default=""))
    op.add_column("held_copies", sa.Column("is_blocked", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("held_copies", sa.Column("doubted", sa.Double))
    op.drop_index("held_by_score")
    op.drop_index("held_by_family")
    op.execute("UPDATE held_copies SET address = mailbox")
    _convert_copies()
    _convert_recipients()
    for rows in _pages("SELECT id, search FROM held"):
        changed = [{"id": row.id, "search": _convert_search(row.search)} for row in rows if not _is_plain(row.search)]
        _update("UPDATE held SET search = :search WHERE id = :id", changed)
    unblocked = "SELECT 1 FROM held_copies WHERE id = held.id AND state != 'delivered' AND NOT is_blocked"
    rank = f"score + CASE WHEN EXISTS ({unblocked}) THEN 0 ELSE {_BLOCKED_RANK} END"
    op.execute(f"UPDATE held SET kept_until = 0, rank = {rank}")
    op.create_index("held_by_score", "held", ["state", "rank", "id", "family"])
    op.create_index("held_by_family", "held", ["state", "family", "rank", "id"])
    op.create_index("copies_by_address", "held_copies", ["address", "state", "id"])


def _add_corrections() -> None:
    """The aliases that moves have shown, the days on which each sender wrote, and a rank for folders."""
    op.create_table(
        "aliases",
        sa.Column("user", sa.Text, primary_key=True),
        sa.Column("address", sa.Text, primary_key=True),
        sa.Column("login", sa.Text, nullable=False),
        sa.Column("shown_at", sa.Double, nullable=False),
    )
    op.create_table(
        "sender_days",
        sa.Column("sender", sa.Text, primary_key=True),
        sa.Column("days", sa.Integer, nullable=False),
        sa.Column("last_day", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("sender_days_by_days", "sender_days", ["days"])
    for table in ("samples", "sample_contents", "labels"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN digest TO identity")
    for table in ("samples", "labels"):  # The ranks were automatic, user and admin. A folder's is now the second.
        for old, new in ((2, 3), (1, 2)):
            op.execute(f"UPDATE {table} SET rank = {new} WHERE rank = {old}")
        op.execute(f"UPDATE {table} SET rank = 1 WHERE bulk")
    op.execute("UPDATE samples SET rank = 3 WHERE bulk AND identity IN (SELECT identity FROM labels WHERE rank = 3)")
    op.add_column("samples", sa.Column("via", sa.Text, nullable=False, server_default=""))
    op.add_column("samples", sa.Column("list_id", sa.Text, nullable=False, server_default=""))
    op.create_index("samples_by_list", "samples", ["list_id"])
    # A sample's sender was its From address, a space, and marks of the system that sent it.
    find = "instr" if op.get_bind().dialect.name == "sqlite" else "strpos"
    op.execute(f"UPDATE samples SET sender = substr(sender, 1, {find}(sender || ' ', ' ') - 1)")
    op.create_index("samples_by_sender", "samples", ["sender"])


def _add_report() -> None:
    """The figures of the report: counts that tell why mail was spam, and people's corrections."""
    op.create_table(
        "outcome_counts",
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("shared", sa.BigInteger, primary_key=True),
        sa.Column("action", sa.Text, primary_key=True),
        sa.Column("cause", sa.Text, primary_key=True),
        sa.Column("other_filter", sa.Text, primary_key=True),
        sa.Column("points", sa.Integer, primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "corrected",
        sa.Column("decision", sa.BigInteger, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("reporter", sa.Text, primary_key=True),
        sa.Column("spam", sa.Boolean, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    connection = op.get_bind()
    first, last = connection.execute(sa.text("SELECT MIN(id), MAX(id) FROM decisions")).one()
    # A decision's number holds its time in milliseconds, above 21 random bits. Version 0.1 counted by the hour.
    connection.execute(_KEEP_OLDER_COUNTS, {"start": (first >> 21) // 3_600_000 * 3600 if last else 2**62})
    op.drop_table("action_counts")
    # The decisions up to this number get their search keys and counts anew, when the log is next used.
    op.execute("DELETE FROM decision_keys")
    if last:
        connection.execute(sa.text("INSERT INTO state VALUES ('unindexed_decisions', :last)"), {"last": str(last)})


def _add_incidents() -> None:
    """What each login has sent, and the copies that `recall` has moved."""
    op.create_table(
        "outgoing",
        sa.Column("login", sa.Text, primary_key=True),
        sa.Column("tally", sa.LargeBinary, nullable=False),
        sa.Column("stamp", sa.Double, nullable=False),
        sa.Column("stopped", sa.Boolean, nullable=False),
        sa.Column("told", sa.Boolean, nullable=False),
    )
    op.create_index("outgoing_by_stamp", "outgoing", ["stamp"])
    op.create_table(
        "recalled",
        sa.Column("decision", sa.BigInteger, primary_key=True),
        sa.Column("mailbox", sa.Text, primary_key=True),
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("uid", sa.BigInteger, primary_key=True),
        sa.Column("guid", sa.Text, nullable=False),
        sa.Column("junk", sa.Text, nullable=False),
    )


def _hash_folders() -> None:
    """A folder name that the admin gave holds for the whole site, and a user's folder is known only by a hash."""
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT * FROM server_folders ORDER BY day")).all()
    if uses := {row.folder: row.use for row in rows if row.use in ("spam", "ham")}:
        named = {"named": json.dumps(uses)}
        connection.execute(sa.text("INSERT INTO state VALUES ('named_folders', :named)"), named)
    op.drop_table("server_folders")
    table = op.create_table(
        "server_folders",
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("use", sa.Text, nullable=False),
        sa.Column("validity", sa.BigInteger, nullable=False),
        sa.Column("next_uid", sa.BigInteger, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
    )
    for account, folder, use, *read in rows:
        hashed = hashlib.sha256(f"{account}\0{folder}".encode()).hexdigest()
        connection.execute(table.insert().values((hashed, "unchecked" if use in ("spam", "ham") else use, *read)))


def upgrade() -> None:
    _convert_held_mail()
    _add_corrections()
    _add_report()
    _add_incidents()
    _hash_folders()
