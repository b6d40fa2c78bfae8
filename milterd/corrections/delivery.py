"""Find the delivery that a correction is about: the decision, whose copy it was, and whether its sender is proved."""

from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from milterd.config import Config
from milterd.corrections.correction import Correction, Marks
from milterd.decisions import history
from milterd.decisions.adjustments import UNKNOWN
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, is_in_networks, mailbox_of
from milterd.mail.authors import sole_author
from milterd.samples.reports import ANONYMOUS, Rank
from milterd.senders.aliases import addresses_of
from milterd.senders.rule import one_mailbox
from milterd.senders.verification import VERIFIED, Claim, verify

_MAX_DELIVERIES = 100


class Delivery(NamedTuple):
    record: Record | None = None
    recipients: tuple[str, ...] = ()
    """The envelope's recipients whose copies are meant, as it spells them."""
    users: tuple[str, ...] = ()
    """Those for whom rules may be made, as rules name them."""
    is_guessed: bool = False
    """Only the correction itself shows that the recipient is an alias of the user's."""
    client: str = ""
    """The address that the message came from, unless that is one of the site's own or a relay's."""
    is_verified: bool = False


def _is_own(login: str, recipient: str) -> bool:
    """A login without a domain stands for the recipient of that name."""
    names = (canonical(recipient), mailbox_of(recipient))
    return login in names or login in (name.rpartition("@")[0] for name in names)


def _fits(record: Record, marks: Marks) -> bool:
    """A sender can write the headers that name a decision. The mail server adds a missing ID after the milter."""
    return record.message_id in ("", marks.message_id) and canonical(record.author) in marks.authors


def _rule_name(address: str) -> tuple[str, ...]:
    with suppress(MilterdError):
        one_mailbox(canonical(address), "user")
        return (canonical(address),)
    return ()


def _users_delivery(connection: sa.Connection, login: str, marks: Marks, record: Record | None) -> Delivery:
    known = set(addresses_of(connection, login))

    def reaching(record: Record) -> list[str]:
        own = [to for to in record.recipients if _is_own(login, to)]
        return own or [to for to in record.recipients if canonical(to) in known]

    if record is None and marks.message_id:
        found = history.search(connection, marks.message_id, _MAX_DELIVERIES)
        record = next((record for record in found if _fits(record, marks) and reaching(record)), None)
    if record is None:
        return Delivery(users=_rule_name(login))
    recipients, is_guessed = reaching(record), False
    if not recipients and record.action != "skip":
        recipients = [to for to in record.recipients if canonical(to) == marks.original_to or not record.recipients[1:]]
        is_guessed = not _is_own(login, marks.delivered_to)
    if "@" in login:
        return Delivery(record, tuple(recipients), _rule_name(login), is_guessed)
    own = {mailbox_of(to) for to in (*recipients, *known) if _is_own(login, to)}
    return Delivery(record, tuple(recipients), _rule_name(own.pop()) if len(own) == 1 else (login,), is_guessed)


def find_delivery(connection: sa.Connection, correction: Correction) -> Delivery:
    marks, reporter = correction.marks, correction.reporter
    named = (history.find(connection, reference) for reference in reversed(marks.references))
    record = history.find(connection, correction.reference)
    record = record or next((record for record in named if record and _fits(record, marks)), None)
    if correction.recipients or reporter.rank != Rank.USER or reporter == ANONYMOUS:
        users = dict.fromkeys(name for recipient in correction.recipients for name in _rule_name(recipient))
        return Delivery(record, tuple(correction.recipients), tuple(users))
    return _users_delivery(connection, canonical(reporter.name), marks, record)


def with_proof(config: Config, correction: Correction, delivery: Delivery) -> Delivery:
    """Add the client and the proof. This may wait for DNS, since SPF needs the address that the decision has kept."""
    record, author, is_verified = delivery.record, sole_author(correction.marks.authors), correction.marks.is_signed
    if record is None or not author:
        return delivery._replace(is_verified=is_verified)
    client = record.origin or record.client
    if record.action == "skip" or is_in_networks(client, config.policy.relays):
        client = ""
    if record.proof and record.proof not in UNKNOWN:  # The milter saw the envelope too, and so knows a replay.
        return delivery._replace(client=client, is_verified=record.proof in VERIFIED)
    if client and correction.spam is not None and not is_verified:
        claim = Claim(author, sender=record.sender, client_address=client)
        is_verified = verify(claim, config.dns.nameservers) in VERIFIED
    return delivery._replace(client=client, is_verified=is_verified)
