"""The rules in the database: listing and changing them, and publishing them for this host's workers."""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope, canonical, parse_network
from milterd.senders import published
from milterd.senders.activity import Match
from milterd.senders.rule import Kind, Rule, parse_name, parse_sender, recipient_names, sender_names
from milterd.storage.database import batches, metadata, storable
from milterd.storage.files import file_lock
from milterd.storage.site import Site
from milterd.storage.state import Value

MAX_RULES = 250_000
MAX_PER_RECIPIENT = 5000
"""This holds for the rules of one address. At either limit, the oldest corrections make room."""
MAX_NETWORKS = 100

SECRET = Value("sent_hashes_secret", b"")
VERSION = Value("sender_rules_version", "")
"""Each change sets a new random value, so a copy of another database or of another time is never taken as fresh."""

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
aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("user", sa.Text, primary_key=True),  # The recipient of the user's rules.
    sa.Column("address", sa.Text, primary_key=True),
    sa.Column("login", sa.Text, nullable=False),
    sa.Column("shown_at", sa.Double, nullable=False),
)


def site_secret(connection: sa.Connection) -> bytes:
    """Return the site's key, which the first caller makes. The transaction must be one that writes."""
    if not SECRET.get(connection):
        SECRET.set(connection, secrets.token_bytes(32))
    return SECRET.get(connection)


def note_change(connection: sa.Connection) -> None:
    site_secret(connection)  # Workers need it to have a rule decided at delivery.
    VERSION.set(connection, secrets.token_hex(8))


def _is_within(name: str) -> sa.ColumnElement[bool]:
    return table.c.recipient.endswith(name, autoescape=True) if name.startswith("@") else table.c.recipient == name


def _wanted(scope: Scope, search: str) -> list[sa.ColumnElement[bool]]:
    conditions = [] if scope.is_whole_site else [sa.or_(sa.false(), *map(_is_within, scope.names))]
    if text := storable(search.strip().lower()):
        found = [column.contains(text, autoescape=True) for column in (table.c.sender, table.c.recipient)]
        with suppress(MilterdError):
            name = parse_name(text if "@" in text else f"@{text}", "sender")
            found += [table.c.sender.in_(sender_names(name)), table.c.recipient.in_(recipient_names(name)[:-1])]
        conditions.append(sa.or_(*found))
    return conditions


def list_rules(
    connection: sa.Connection, scope: Scope = WHOLE_SITE, search: str = "", limit: int | None = None, offset: int = 0
) -> list[Rule]:
    """List the rules within a scope. `search` is a part of a sender or a recipient, or an address that they cover."""
    query = table.select().where(*_wanted(scope, search)).order_by(table.c.recipient, table.c.sender, table.c.kind)
    return list(map(Rule.of_row, connection.execute(query.limit(limit).offset(offset))))


def count_rules(connection: sa.Connection, scope: Scope = WHOLE_SITE, search: str = "") -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(table).where(*_wanted(scope, search))) or 0


def select_rules(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Rule]:
    return list(map(Rule.of_row, connection.execute(table.select().where(*conditions))))


def rules_for(connection: sa.Connection, sender: str, recipient: str, reply_to: str = "") -> list[Rule]:
    """List the rules that cover these two addresses, the most specific first."""
    senders = sender_names(canonical(storable(sender)), storable(reply_to))
    recipients = recipient_names(storable(recipient))
    found = select_rules(connection, table.c.sender.in_(senders), table.c.recipient.in_(recipients))
    return sorted(found, key=lambda rule: (recipients.index(rule.recipient), senders.index(rule.sender), rule.kind))


def admins_block(
    connection: sa.Connection, sender: str, recipient: str, reply_to: str = "", is_verified: bool = True
) -> Rule | None:
    """Return the block that no allow rule of the recipient's own can outrank, if there is one."""
    for rule in rules_for(connection, sender, recipient, reply_to):
        if rule.by_admin and not (rule.kind == "block" and rule.unverified and is_verified):
            return rule if rule.kind == "block" else None
    return None


def delete_rules(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Rule]:
    if rows := connection.execute(table.delete().where(*conditions).returning(table)).all():
        note_change(connection)
    return list(map(Rule.of_row, rows))


def _delete_senders(connection: sa.Connection, senders: Sequence[str], which: sa.ColumnElement[bool]) -> list[Rule]:
    return [rule for batch in batches(senders) for rule in delete_rules(connection, table.c.sender.in_(batch), which)]


def is_rule(sender: str, recipient: str, kind: str) -> sa.ColumnElement[bool]:
    return (table.c.sender == sender) & (table.c.recipient == recipient) & (table.c.kind == kind)


def _keep_within(connection: sa.Connection, limit: int, owner: str, now: float, scope: sa.ColumnElement[bool]) -> None:
    """Remove the corrections that are too many, or refuse the new rules if that is not enough."""
    excess = connection.execute(sa.select(sa.func.count()).select_from(table).where(scope)).scalar_one() - limit
    older = sa.select(*table.primary_key).where(table.c.is_correction, table.c.made_at < now, scope)
    # Blocks go first: most name an address that a spammer used once, and a lost allow rule would cost good mail.
    doomed = older.order_by(table.c.kind.desc(), table.c.made_at).limit(excess)
    if excess > 0 and len(delete_rules(connection, sa.tuple_(*table.primary_key).in_(doomed))) < excess:
        raise MilterdError(f"{owner} can have at most {limit:,} rules", "remove some, or name whole domains")


def insert_rules(connection: sa.Connection, made: Sequence[Rule]) -> None:
    """Add rules for one recipient. The caller has removed any that they replace, and rolls back if they are refused."""
    rows = [msgspec.structs.asdict(rule) | {"networks": " ".join(rule.networks)} for rule in made]
    connection.execute(table.insert(), rows)
    recipient, now = made[0].recipient, made[0].made_at
    if recipient and not recipient.startswith("@"):
        _keep_within(connection, MAX_PER_RECIPIENT, recipient, now, table.c.recipient == recipient)
    _keep_within(connection, MAX_RULES, "the site", now, sa.true())
    note_change(connection)


def _recipient_within(scope: Scope, name: str) -> str:
    if not scope.covers(name):
        raise MilterdError(f"you cannot change the rules of {name or 'the whole site'}", f"choose {scope}")
    return name


class Changed(NamedTuple):
    made: list[Rule]
    replaced: list[Rule]
    """The earlier rules that said something else."""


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
) -> Changed:
    """Make a rule for each sender and this recipient, in place of any that contradicts it. All are made, or none.

    An allow rule keeps the networks that it had, and gains those given.
    """
    if networks and (kind == "block" or unverified):
        raise MilterdError("networks mean nothing if the sender needs no proof", "leave them out")
    if not (names := sorted(set(map(parse_sender, senders)))):
        raise MilterdError("no sender was given", "write user@domain or @domain")
    if (kind == "allow" or unverified) and not all("@" in name for name in names):
        raise MilterdError("a network can only be blocked whole", "to trust one, allow a sender with --network")
    recipient, now = _recipient_within(scope, recipient and parse_name(recipient, "recipient")), time.time()
    added = [str(parse_network(network.strip())) for network in networks]
    # A sender's verified mail can be allowed while its unverified mail is blocked. No other two rules go together.
    is_spared = (table.c.kind != kind) & (table.c.unverified != unverified) & (unverified == (kind == "block"))
    with site.database.writing() as connection:
        earlier = _delete_senders(connection, names, (table.c.recipient == recipient) & ~is_spared)
        kept = {rule.sender: rule.networks for rule in earlier if rule.kind == kind and not unverified}
        made = []
        for name in names:
            if len(trusted := tuple(dict.fromkeys((*kept.get(name, ()), *added)))) > MAX_NETWORKS:
                raise MilterdError(f"{name} would have {len(trusted)} networks", f"give at most {MAX_NETWORKS}")
            made.append(Rule(name, recipient, kind, unverified, trusted, False, storable(made_by), now))
            if kind == "allow" and not made[-1].by_admin and (block := admins_block(connection, name, recipient)):
                raise MilterdError(f"the mail admin has blocked {block.sender}", "ask them to allow this sender")
        insert_rules(connection, made)
    publish_rules(site)
    return Changed(made, [rule for rule in earlier if (rule.kind, rule.unverified) != (kind, unverified)])


def remove_rules(
    site: Site, senders: Sequence[str], recipient: str = "", *, kind: str = "", scope: Scope = WHOLE_SITE
) -> list[Rule]:
    """Remove the rules about these senders for this recipient, of one kind or of all. It is an error to find none."""
    names = list(map(parse_sender, senders))
    recipient = _recipient_within(scope, storable(canonical(recipient) or recipient))
    of_kind = table.c.kind == storable(kind) if kind else sa.true()
    with site.database.writing() as connection:
        if not (removed := _delete_senders(connection, names, (table.c.recipient == recipient) & of_kind)):
            about = names[0] if len(names) == 1 else "those senders"
            raise MilterdError(
                f"there is no rule about {about} for {recipient or 'the whole site'}",
                "name its sender and recipient as the list of rules shows them",
            )
    publish_rules(site)
    return removed


def note_matches(connection: sa.Connection, matches: Iterable[Match]) -> None:
    for key, when in {match[:3]: match.time for match in matches}.items():
        is_later = sa.func.coalesce(table.c.last_matched, table.c.made_at) <= when
        connection.execute(table.update().where(is_rule(*key), is_later).values(last_matched=when))


def publish_rules(site: Site) -> None:
    """Bring this host's copy up to date. Each other host's daemon does so for its own."""
    with file_lock(site.store.locks / "sender-rules"), site.database.reading() as connection:
        version = VERSION.get(connection)
        if (current := published.about(site.store, "rules")) and current.version == version:
            return
        query = "SELECT sender, recipient, kind, unverified, networks, is_correction, made_by FROM sender_rules"
        networks = connection.scalars(sa.select(table.c.sender).where(~table.c.sender.contains("@")).distinct())
        published.publish(
            site.store,
            "rules",
            published.About(version, SECRET.get(connection)),
            prefixes=sorted({(int(network.rpartition("/")[2]),) for network in networks}, reverse=True),
            aliases=connection.execute(sa.select(aliases.c.address, aliases.c.user, aliases.c.login)),
            rules=connection.exec_driver_sql(query),
        )
