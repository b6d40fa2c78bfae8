"""Turn users' moves into rules of their own, and erase all that is kept about one user's senders."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from milterd.config import Config
from milterd.corrections.moves import MOVE_OUTBOX, Move
from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, is_in_networks, mailbox_of
from milterd.mail.authors import sole_author
from milterd.samples import samples
from milterd.samples.reports import Reporter
from milterd.senders import correspondents, rules
from milterd.senders.rule import Kind, Rule, one_mailbox
from milterd.senders.verification import VERIFIED, Claim, verify
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site
from milterd.text import printable

log = logging.getLogger(__name__)

_MOVES_AT_ONCE = 50
_MAX_DELIVERIES = 100


def _own_addresses(user: str, record: Record) -> set[str]:
    """A login without a domain stands for the recipient of that name."""
    addresses = set(map(mailbox_of, record.recipients))
    return {address for address in addresses if mailbox_of(user) in (address, address.rpartition("@")[0])}


def _delivery(connection: sa.Connection, move: Move) -> Record | None:
    """Find the decision about the moved message. A sender can write its headers, so the decision must fit them."""
    named = [record for reference in reversed(move.references) if (record := history.find(connection, reference))]
    for record in named:
        is_same_id = record.message_id in ("", move.message_id)  # The mail server adds a missing ID after the milter.
        if is_same_id and canonical(record.author) in move.authors:
            return record
    for record in history.search(connection, move.message_id, _MAX_DELIVERIES) if move.message_id else []:
        if canonical(record.author) in move.authors and _own_addresses(move.user, record):
            return record
    return None


def _is_verified(config: Config, move: Move, record: Record | None) -> bool:
    """SPF can be checked only against the client's address, which the decision has kept."""
    if move.is_signed or move.spam is None or record is None or not (author := sole_author(move.authors)):
        return move.is_signed
    if any(label.partition(":")[2] in (*VERIFIED, "network") for label in record.labels):
        return True
    if not record.client or record.action == "skip" or is_in_networks(record.client, config.policy.relays):
        return False
    return verify(Claim(author, sender=record.sender, client_address=record.client), config.dns.nameservers) in VERIFIED


def _recipient(move: Move, record: Record | None) -> str:
    """Return the user's own address, or nothing if there is any doubt which it is."""
    addresses = {move.user} if "@" in move.user[1:] else _own_addresses(move.user, record) if record else set()
    with suppress(MilterdError):
        if len(addresses) == 1:
            return one_mailbox(addresses.pop(), "user")
    return ""


def _correct(connection: sa.Connection, move: Move, sender: str, recipient: str, is_verified: bool) -> bool:
    """Apply a move to the rules of one pair, and tell whether it leaves the sender's verified mail allowed."""
    existing = {rule.kind: rule for rule in rules.rules_of_pair(connection, sender, recipient)}
    allow, block = existing.get("allow"), existing.get("block")
    wanted: Kind | None = None
    if move.spam is None:
        outdated = [allow, block]
    elif not move.spam:
        outdated, wanted = [block], "allow" if is_verified else None
    elif is_verified:
        outdated, wanted = [allow, block if block and block.unverified else None], "block"
    else:  # The message may be a forgery, which says nothing about the real sender.
        outdated, wanted = [], "block"
    if any(not rule.is_correction or rule.made_at > move.time for rule in existing.values()):
        return bool(allow) and wanted == "allow"  # What a person has set by hand, or has said since, stands.
    for rule in filter(None, outdated):
        rules.delete_rule(connection, existing.pop(rule.kind))
    if wanted == "block" and correspondents.has_written(connection, recipient, sender):
        return False
    if wanted and wanted not in existing:
        made = Rule(sender, recipient, wanted, not is_verified, (), True, move.user, move.time)
        rules.insert_rules(connection, [made])
    return wanted == "allow"


def _apply(site: Site, moves: Sequence[Move]) -> None:
    history.hand_over_records(site)
    correspondents.hand_over_activity(site)
    with site.database.reading() as connection:
        records = [_delivery(connection, move) for move in moves]
    with ThreadPoolExecutor(_MOVES_AT_ONCE) as threads:
        verified = list(threads.map(_is_verified, [site.config] * len(moves), moves, records))
    allowing = []
    with site.database.writing() as connection:
        for move, record, is_verified in zip(moves, records, verified, strict=True):
            recipient = _recipient(move, record)
            for author in filter(None, move.authors if recipient else []):
                try:
                    if _correct(connection, move, one_mailbox(author, "sender"), recipient, is_verified):
                        allowing.append(move)
                except MilterdError as error:  # Much spam has a From address that no rule can name.
                    log.info("a move by %s makes no rule: %s", printable(move.user), printable(error))
    rules.publish_rules(site)
    if allowing:
        samples.hand_over_reports(site)
    for move in allowing:
        samples.make_personal(site, move.digest, Reporter.user(move.user))


def hand_over_moves(site: Site) -> None:
    MOVE_OUTBOX.hand_over(site.store, lambda moves: _apply(site, moves), _MOVES_AT_ONCE)


def record_moves(site: Site, moves: Sequence[Move]) -> None:
    """Make the rules now or, if a shared database is down, leave the moves for the daemon."""
    try:
        hand_over_moves(site)  # They are older, and must not overrule these.
        for start in range(0, len(moves), _MOVES_AT_ONCE):
            _apply(site, moves[start : start + _MOVES_AT_ONCE])
    except DatabaseError:
        if not site.database.shared:
            raise
        for move in moves:
            MOVE_OUTBOX.put(site.store, move)


class Erased(NamedTuple):
    rules: int
    hashes: int


def erase_user(site: Site, address: str) -> Erased:
    """Remove the rules for one address, and all that is remembered of the mail that it has sent."""
    user = one_mailbox(address.strip("<> "), "user")
    hand_over_moves(site)
    correspondents.hand_over_activity(site)
    with site.database.writing() as connection:
        erased = Erased(rules.delete_rules_for(connection, user), correspondents.erase_hashes(connection, user))
    rules.publish_rules(site)
    correspondents.publish_hashes(site)
    return erased
