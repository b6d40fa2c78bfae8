"""Find what is known of a corrected message: its decision, whose copy it was, and whether its sender is proved."""

from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from milterd.config import Config
from milterd.corrections.correction import Correction, Marks
from milterd.decisions import history
from milterd.decisions.adjustments import UNKNOWN
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, domain_of, is_in_networks, mailbox_of
from milterd.mail.authors import sole_author
from milterd.samples.reports import ANONYMOUS, Rank, shows_forgery
from milterd.senders.aliases import addresses_of
from milterd.senders.relayed import Origin
from milterd.senders.rule import one_mailbox
from milterd.senders.verification import VERIFIED, Claim, verify

_MAX_DELIVERIES = 100


class Case(NamedTuple):
    """A correction, with all that the site knows about its message."""

    correction: Correction
    record: Record | None = None
    recipients: tuple[str, ...] = ()
    """The envelope's recipients whose copies are meant, as the record spells them."""
    users: tuple[str, ...] = ()
    """Those for whom rules may be made, as rules name them."""
    is_guessed: bool = False
    """Only the correction itself shows that the recipient is an alias of the user's."""
    client: str = ""
    """The address that the message came from, unless that is one of the site's own or a relay's."""
    is_verified: bool = False
    is_kept: bool = False
    """The site has kept other mail from the sender. It is worked out only for a user's spam."""

    @property
    def reply_to(self) -> str:
        """The person for whom a service wrote. Without proof, that is only a forger's word."""
        return self.correction.marks.reply_to if self.is_verified or self.correction.spam is None else ""

    @property
    def is_forgery(self) -> bool:
        sample = self.correction.sample
        return shows_forgery(self.record.labels) if self.record else bool(sample and sample.is_forgery)


def is_own(login: str, recipient: str) -> bool:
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


def _users_case(connection: sa.Connection, correction: Correction, record: Record | None) -> Case:
    login, marks = canonical(correction.reporter.name), correction.marks
    known = set(addresses_of(connection, login))

    def reaching(record: Record) -> list[str]:
        own = [to for to in record.recipients if is_own(login, to)]
        return own or [to for to in record.recipients if canonical(to) in known]

    if record is None and marks.message_id:
        found = history.search(connection, marks.message_id, _MAX_DELIVERIES)
        record = next((record for record in found if _fits(record, marks) and reaching(record)), None)
    if record is None:
        return Case(correction, users=_rule_name(login))
    recipients, is_guessed = reaching(record), False
    is_delivered_here = is_own(login, marks.delivered_to)
    # A colleague's copy, as in a shared folder, shows no alias. A login without a domain may be like no address.
    is_anothers = "@" in login and marks.delivered_to and not is_delivered_here
    if not (recipients or is_anothers or record.action == "skip"):
        recipients = [to for to in record.recipients if canonical(to) == marks.original_to or not record.recipients[1:]]
        is_guessed = not is_delivered_here
    own = {login} if "@" in login else {mailbox_of(to) for to in (*recipients, *known) if is_own(login, to)}
    return Case(correction, record, tuple(recipients), _rule_name(*own) if len(own) == 1 else (login,), is_guessed)


def find_case(connection: sa.Connection, correction: Correction) -> Case:
    marks, reporter = correction.marks, correction.reporter
    named = (history.find(connection, reference) for reference in reversed(marks.references))
    record = history.find(connection, correction.reference)
    record = record or next((record for record in named if record and _fits(record, marks)), None)
    if correction.recipients or reporter.rank != Rank.USER or canonical(reporter.name) in ("", ANONYMOUS.name):
        users = dict.fromkeys(name for recipient in correction.recipients for name in _rule_name(recipient))
        return Case(correction, record, tuple(correction.recipients), tuple(users))
    return _users_case(connection, correction, record)


def with_proof(config: Config, case: Case) -> Case:
    """Add the client and the proof. This may wait for DNS, since SPF needs the address that the decision has kept."""
    record, marks = case.record, case.correction.marks
    if record is None or not (author := sole_author(marks.authors)):
        return case._replace(is_verified=marks.is_signed)
    client, is_verified = record.origin or record.client, marks.is_signed
    if record.action == "skip" or is_in_networks(client, config.policy.relays):
        client = ""
    if record.proof and record.proof not in UNKNOWN:  # The milter saw the envelope too, and so knows a replay.
        is_verified = record.proof in VERIFIED
    elif client and case.correction.spam is not None and not is_verified:
        claim = Claim(domain_of(author), origin=Origin(client, sender=record.sender))
        is_verified = verify(claim, config.dns.nameservers) in VERIFIED
    return case._replace(client=client, is_verified=is_verified)
