"""Copies and links go by the exact address, a copy knows its block and its doubt, and searching ignores accents."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_BLOCKED_RANK = 1000
_ACCENT_OR_GAP = re.compile("[\u0300-\u036f]|(?<=[\u1100-\u11ff\u2e80-\u9fff]) (?=[\u1100-\u11ff\u2e80-\u9fff])")
_DECISIONS = sa.text("SELECT record FROM decisions WHERE id IN :ids").bindparams(sa.bindparam("ids", expanding=True))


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


def upgrade() -> None:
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
