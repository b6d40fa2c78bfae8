"""The rules in the database: listing and changing them, and publishing them for this host's workers."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope, canonical, parse_network
from milterd.mail.authors import author_of
from milterd.mail.headers import Header
from milterd.senders import snapshot
from milterd.senders.activity import Match
from milterd.senders.rule import Kind, Rule, names_for, one_mailbox, parse_name, recipient_names
from milterd.storage.database import metadata, storable
from milterd.storage.files import file_lock
from milterd.storage.site import Site
from milterd.storage.state import Value

MAX_RULES = 250_000
MAX_PER_RECIPIENT = 5000
"""This holds for the rules of one address. At either limit, the oldest corrections make room."""
MAX_NETWORKS = 100
_NAMES_AT_ONCE = 5000

VERSION = Value("sender_rules_version", "")
"""Each change sets a new random value, so a snapshot of another database or of another time is never taken as fresh."""

table = sa.Table(
    "sender_rules",
    metadata,
    sa.Column("sender", sa.Text, primary_key=True),
    sa.Column("recipient", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("unverified", sa.Boolean, nullable=False),
    sa.Column("networks", sa.Text, nullable=False),
    sa.Column("is_correction", sa.Boolean, nullable=False),
    sa.Column("made_by", sa.Text, nullable=False),
    sa.Column("made_at", sa.Double, nullable=False),
    sa.Column("last_matched", sa.Double),
    sa.Index("sender_rules_by_recipient", "recipient", "sender"),
    sqlite_with_rowid=False,
)


def _rule(row: Sequence[Any]) -> Rule:
    sender, recipient, kind, unverified, networks, *rest = row
    return Rule(sender, recipient, kind, unverified, tuple(networks.split()), *rest)


def _is_pair(sender: str, recipient: str) -> sa.ColumnElement[bool]:
    return (table.c.sender == sender) & (table.c.recipient == recipient)


def _is_within(name: str) -> sa.ColumnElement[bool]:
    return table.c.recipient.endswith(name, autoescape=True) if name.startswith("@") else table.c.recipient == name


def _wanted(scope: Scope, search: str) -> list[sa.ColumnElement[bool]]:
    conditions = [] if scope.is_whole_site else [sa.or_(sa.false(), *map(_is_within, scope.names))]
    if text := storable(search.strip().lower()):
        columns = (table.c.sender, table.c.recipient)
        conditions.append(sa.or_(*(column.contains(text, autoescape=True) for column in columns)))
    return conditions


def list_rules(
    connection: sa.Connection, scope: Scope = WHOLE_SITE, search: str = "", limit: int | None = None, offset: int = 0
) -> list[Rule]:
    """List the rules for the recipients in the scope. `search` is any part of a sender or a recipient."""
    query = table.select().where(*_wanted(scope, search)).order_by(table.c.recipient, table.c.sender, table.c.kind)
    return list(map(_rule, connection.execute(query.limit(limit).offset(offset))))


def count_rules(connection: sa.Connection, scope: Scope = WHOLE_SITE, search: str = "") -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(table).where(*_wanted(scope, search))) or 0


def rules_of_pair(connection: sa.Connection, sender: str, recipient: str) -> list[Rule]:
    """There are two only if the sender's verified mail is allowed, and its unverified mail is blocked."""
    return list(map(_rule, connection.execute(table.select().where(_is_pair(sender, recipient)))))


def rule_for(connection: sa.Connection, sender: str, recipient: str) -> Rule | None:
    """Return the most specific rule that names these two addresses."""
    senders, recipients = names_for(canonical(storable(sender))), recipient_names(storable(recipient))
    rows = connection.execute(table.select().where(table.c.sender.in_(senders), table.c.recipient.in_(recipients)))
    return min(
        map(_rule, rows),
        key=lambda rule: (recipients.index(rule.recipient), senders.index(rule.sender), rule.kind),
        default=None,
    )


def _delete(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> int:
    if deleted := connection.execute(table.delete().where(*conditions)).rowcount:
        VERSION.set(connection, secrets.token_hex(8))
    return deleted


def _delete_senders(connection: sa.Connection, senders: Sequence[str], recipient: str) -> int:
    batches = (senders[start : start + _NAMES_AT_ONCE] for start in range(0, len(senders), _NAMES_AT_ONCE))
    return sum(_delete(connection, table.c.recipient == recipient, table.c.sender.in_(batch)) for batch in batches)


def delete_rule(connection: sa.Connection, rule: Rule) -> None:
    _delete(connection, _is_pair(rule.sender, rule.recipient), table.c.kind == rule.kind)


def _keep_within(
    connection: sa.Connection, limit: int, owner: str, newest: Rule, *scope: sa.ColumnElement[bool]
) -> None:
    """Remove the corrections that are too many, or refuse the new rules if that is not enough."""
    excess = connection.execute(sa.select(sa.func.count()).select_from(table).where(*scope)).scalar_one() - limit
    if excess <= 0:
        return
    # Blocks go first: most name an address that a spammer used once, and a lost allow rule would cost good mail.
    older = table.select().where(table.c.is_correction, table.c.made_at < newest.made_at, *scope)
    rows = connection.execute(older.order_by(table.c.kind.desc(), table.c.made_at).limit(excess)).all()
    if len(rows) < excess:
        raise MilterdError(f"{owner} can have at most {limit:,} rules", "remove some, or name whole domains")
    for row in rows:
        delete_rule(connection, _rule(row))


def insert_rules(connection: sa.Connection, made: Sequence[Rule]) -> None:
    """Add rules for one recipient, or none if they are too many. The caller has removed any that they replace."""
    rows = [msgspec.structs.asdict(rule) | {"networks": " ".join(rule.networks)} for rule in made]
    with connection.begin_nested():
        connection.execute(table.insert(), rows)
        if (recipient := made[0].recipient) and not recipient.startswith("@"):
            _keep_within(connection, MAX_PER_RECIPIENT, recipient, made[0], table.c.recipient == recipient)
        _keep_within(connection, MAX_RULES, "the site", made[0])
    VERSION.set(connection, secrets.token_hex(8))


def _recipient_within(scope: Scope, recipient: str) -> str:
    name = parse_name(recipient, "recipient") if recipient else ""
    if not scope.covers(name):
        raise MilterdError(f"you cannot change the rules of {name or 'the whole site'}", f"choose {scope}")
    return name


def set_rules(
    site: Site,
    kind: Kind,
    senders: Sequence[str],
    recipient: str = "",
    *,
    made_by: str,
    scope: Scope = WHOLE_SITE,
    unverified: bool = False,
    networks: Sequence[str] = (),
    is_correction: bool = False,
) -> list[Rule]:
    """Make the one rule for each sender and this recipient, in place of any earlier one. All are made, or none."""
    if kind not in ("allow", "block"):
        raise MilterdError(f"{kind[:40]!r} is not a kind of rule", "choose allow or block")
    if kind == "block" and (unverified or networks):
        raise MilterdError("a block needs no proof of the sender", "leave out the networks and the option to waive it")
    if unverified and networks:
        raise MilterdError("networks mean nothing if the sender needs no proof", "give one or the other")
    if len(networks) > MAX_NETWORKS:
        raise MilterdError(f"{len(networks)} networks are too many for one rule", f"give at most {MAX_NETWORKS}")
    if not senders:
        raise MilterdError("no sender was given", "write user@domain or @domain")
    recipient, made_by, now = _recipient_within(scope, recipient), storable(made_by), time.time()
    networks = tuple(str(parse_network(network.strip())) for network in networks)
    names = sorted({parse_name(sender, "sender") for sender in senders})
    made = [Rule(name, recipient, kind, unverified, networks, is_correction, made_by, now) for name in names]
    with site.database.writing() as connection:
        _delete_senders(connection, names, recipient)
        insert_rules(connection, made)
    publish_rules(site)
    return made


def set_rule(site: Site, kind: Kind, sender: str, recipient: str = "", **options: Any) -> Rule:
    """Do as `set_rules` does, for one sender."""
    return set_rules(site, kind, [sender], recipient, **options)[0]


def remove_rules(site: Site, senders: Sequence[str], recipient: str = "", *, scope: Scope = WHOLE_SITE) -> int:
    """Remove the rules about these senders for this recipient, and return their number. It is an error to find none."""
    names, recipient = [parse_name(sender, "sender") for sender in senders], _recipient_within(scope, recipient)
    with site.database.writing() as connection:
        if not (removed := _delete_senders(connection, names, recipient)):
            about = names[0] if len(names) == 1 else "those senders"
            raise MilterdError(
                f"there is no rule about {about} for {recipient or 'the whole site'}",
                "name its sender and recipient as the list of rules shows them",
            )
    publish_rules(site)
    return removed


def remove_rule(site: Site, sender: str, recipient: str = "", *, scope: Scope = WHOLE_SITE) -> None:
    remove_rules(site, [sender], recipient, scope=scope)


def allow_author(site: Site, headers: Sequence[Header], recipients: Iterable[str], made_by: str) -> list[Rule]:
    """Allow the verified mail of a message's From address for each recipient. An allow rule that is there stays."""
    if not (author := author_of(headers)):
        raise MilterdError("its sender cannot be allowed, since it does not have exactly one From address")
    author, made = one_mailbox(author, "sender"), []
    for recipient in dict.fromkeys([one_mailbox(recipient, "recipient") for recipient in recipients]):
        with site.database.reading() as connection:
            there = [rule for rule in rules_of_pair(connection, author, recipient) if rule.kind == "allow"]
        made += there or [set_rule(site, "allow", author, recipient, made_by=made_by, is_correction=True)]
    return made


def withdraw_corrections(site: Site, user: str, since: float = 0) -> int:
    """Remove the rules that a user's moves have made, and return their number."""
    with site.database.writing() as connection:
        withdrawn = _delete(connection, table.c.is_correction, table.c.made_by == user, table.c.made_at >= since)
    publish_rules(site)
    return withdrawn


def delete_rules_for(connection: sa.Connection, recipient: str) -> int:
    return _delete(connection, _is_within(recipient))


def note_matches(connection: sa.Connection, matches: Iterable[Match]) -> None:
    for (sender, recipient, kind), when in {match[:3]: match.time for match in matches}.items():
        is_later = sa.func.coalesce(table.c.last_matched, table.c.made_at) <= when
        query = table.update().where(_is_pair(sender, recipient), table.c.kind == kind, is_later)
        connection.execute(query.values(last_matched=when))


def publish_rules(site: Site) -> None:
    """Bring this host's snapshot up to date. Each other host's daemon does so for its own."""
    with file_lock(site.store.locks / "sender-rules"), site.database.reading() as connection:
        version = VERSION.get(connection)
        if version != snapshot.published_rules_version(site.store):
            rows = connection.exec_driver_sql(
                "SELECT sender, recipient, kind, unverified, networks, is_correction FROM sender_rules"
            )
            snapshot.write_rules(site.store, version, (row for batch in rows.partitions(2000) for row in batch))
