"""Turn spool files into rows of the index. All that one message can make fail is done before a transaction begins."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from milterd.bayes.similar import group_similar, word_pairs
from milterd.bayes.tokens import Tokens, tokenize
from milterd.decisions.records import reference_time
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.quarantine.index import BLOCKED_RANK, ERASED, copies, families, held
from milterd.quarantine.search import recipient_columns, search_text
from milterd.quarantine.spool import HeldEnvelope, parse_held
from milterd.quarantine.summaries import Summary, summarise
from milterd.senders.own_domains import shows_own_domain
from milterd.storage.site import Site

RECENT_FAMILIES = 500
_PAIR_BITS = 26


class Arrival(NamedTuple):
    path: Path
    content: bytes
    row: dict[str, Any]
    copies: list[dict[str, object]]
    pairs: Tokens


def _copies(envelope: HeldEnvelope, relays: Sequence[str]) -> Iterator[dict[str, object]]:
    for position, recipient in enumerate(envelope.everyone):
        is_held, mailer = position < len(envelope.recipients), envelope.mailers.get(recipient, "")
        yield {
            "id": envelope.id,
            "position": position,
            **recipient_columns(recipient, envelope.resolved.get(recipient, recipient)),
            "is_own": is_held and shows_own_domain(envelope.client_address, mailer, relays),
            "state": "held" if is_held else "delivered",
            "closed_by": "",
            "is_blocked": envelope.is_blocked_for(recipient),
            "noticed": time.time() if envelope.is_blocked_for(recipient) else None,
        }


def read_arrival(site: Site, path: Path) -> Arrival:
    content = path.read_bytes()
    envelope, raw = parse_held(path.name, content)
    outline = split_message(raw)
    summary = summarise(envelope, outline)
    texts = (outline.header_text(name) for name in ("subject", "from", "message-id"))
    senders = (envelope.sender, summary.author_address or envelope.sender)
    row = {
        "id": envelope.id,
        "state": "held",
        "time": reference_time(envelope.id),
        "score": envelope.score,
        "rank": envelope.score + BLOCKED_RANK * all(map(envelope.is_blocked_for, envelope.recipients)),
        "size": len(content),
        "search": search_text(senders, *texts, envelope.queue_id, envelope.id),
        "summary": msgspec.msgpack.encode(summary),
        "kept_until": 0,
    }
    pairs = word_pairs(tokenize(read_outline(outline), _PAIR_BITS), _PAIR_BITS)
    return Arrival(path, content, row, list(_copies(envelope, site.config.policy.relays)), pairs)


def is_same(known: sa.Row[Any], arrival: Arrival) -> bool:
    """Tell a file that is indexed for a second time, as after a restore, from another message with the same ID."""
    old, new = (msgspec.msgpack.decode(summary, type=Summary) for summary in (known.summary, arrival.row["summary"]))
    is_alike = known.summary == ERASED or (old.host, old.queue_id) == (new.host, new.queue_id)
    return is_alike and known.size == len(arrival.content)


def insert(site: Site, connection: sa.Connection, arrivals: Sequence[Arrival], spool: str) -> None:
    """Spam comes in runs, so newcomers are matched against the families that grew most recently."""
    recent = connection.execute(sa.select(families.c.id, families.c.pairs)).all()
    ids = [row.id for row in recent] + [arrival.path.name for arrival in arrivals]
    pairs = [np.frombuffer(row.pairs, "<u4") for row in recent] + [arrival.pairs for arrival in arrivals]
    rows, grown = [], {}
    for arrival, leader in zip(arrivals, group_similar(pairs, _PAIR_BITS)[len(recent) :], strict=True):
        rows.append(arrival.row | {"family": ids[leader], "spool": spool})
        grown[ids[leader]] = (ids[leader], arrival.path.name, pairs[leader].astype("<u4").tobytes())
    connection.execute(held.insert(), rows)
    connection.execute(copies.insert(), [row for arrival in arrivals for row in arrival.copies])
    connection.execute(families.delete().where(families.c.id.in_(grown)))
    site.database.insert_many(connection, families, list(grown.values()))
    kept = sa.select(families.c.id).order_by(families.c.newest.desc()).limit(RECENT_FAMILIES)
    connection.execute(families.delete().where(families.c.id.not_in(kept)))
