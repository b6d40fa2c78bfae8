"""What a correction teaches the model that all users share.

A user's label waits until a second user or the admin says the same of that sender. Only spam from a stranger counts at
once, as does every label of a site's only user. The site has kept no mail of a stranger, nor has the user written any.
"""

from collections.abc import Sequence
from functools import cache, partial

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.correction import Way
from milterd.corrections.delivery import Case, is_own
from milterd.corrections.effect import LabelEffect
from milterd.decisions import counts, history
from milterd.mail.addresses import canonical, mailbox_of
from milterd.samples import samples, selection, tables
from milterd.samples.labels import are_several
from milterd.samples.reports import MAIL_SERVER, UNVERIFIED, Rank, Report
from milterd.senders.aliases import addresses_of
from milterd.senders.correspondents import has_written
from milterd.storage.site import Site

_DECISIONS_SEARCHED = 200
_COUNTS_SEARCHED = 5000
_DAY = 86400
_WEEK = 7 * _DAY
_SAMPLES, _LABELS = tables.samples.c, tables.labels.c


def is_kept(connection: sa.Connection, case: Case) -> bool:
    """A spam run also passes at first, so unverified mail from outside counts as kept only once it has lain a day."""
    correction, sample = case.correction, case.correction.sample
    if not (correction.spam and correction.reporter.rank == Rank.USER and sample and sample.sender):
        return False
    if any(has_written(connection, user, sample.sender) for user in case.users):
        return True
    others = (_SAMPLES.sender == sample.sender) & (_SAMPLES.identity != sample.identity)
    alike = others | (_SAMPLES.list_id == sample.list_id) if sample.list_id else others
    if connection.scalar(sa.select(sa.exists().where(alike, ~_SAMPLES.spam, ~_SAMPLES.personal))):
        return True
    passed = sum(
        outcome.action in ("pass", "skip") and (record != case.record or recipient not in case.recipients)
        for record in history.search(connection, sample.sender, _DECISIONS_SEARCHED)
        if mailbox_of(record.author) == sample.sender
        and (case.is_verified or record.action == "skip" or record.time < correction.time - _DAY)
        for recipient, outcome in record.outcome_by_recipient().items()
    )
    return passed > (connection.scalar(sa.select(sa.func.count()).where(others, _SAMPLES.spam, ~_SAMPLES.bulk)) or 0)


def _is_only_user(connection: sa.Connection, name: str, own: Sequence[str]) -> bool:
    """Nobody else may have had mail, or a mailbox trained. A site that has seen little may yet prove to have others."""
    trained = sa.select(_LABELS.owner).where(_LABELS.bulk, _LABELS.reporter == MAIL_SERVER.name).distinct().limit(2)
    mailboxes, count = connection.scalars(trained).all(), counts.table.c
    if are_several([name, *mailboxes]):
        return False
    received = sa.select(count.start, count.recipient).where(count.recipient.like("_%@%"))
    rows = connection.execute(received.order_by(count.start.desc()).limit(_COUNTS_SEARCHED)).all()
    addresses = {row.recipient for row in rows}.difference(map(canonical, own), addresses_of(connection, name))
    has_seen_enough = bool(mailboxes or (rows and rows[0].start - rows[-1].start >= _WEEK))
    return has_seen_enough and all(is_own(canonical(name), address) for address in addresses)


def teach(site: Site, connection: sa.Connection, cases: Sequence[Case]) -> list[LabelEffect]:
    is_only_user, reports = cache(partial(_is_only_user, connection)), dict[int, Report]()
    for at, case in enumerate(cases):
        said = case.correction
        if said.sample:
            waits = said.reporter.rank == Rank.USER and (case.is_kept or said.spam is False)
            waits = said.way == Way.PROGRAM or (waits and not is_only_user(said.reporter.name, case.recipients))
            via = case.reply_to if case.is_verified else UNVERIFIED
            sample = replace(said.sample, via=via, is_forgery=case.is_forgery)
            reports[at] = Report(sample, said.spam, said.reporter, said.time, said.origin, waits)
    outcomes = samples.record_within(site, connection, list(reports.values()))
    by_users = [report.sample.identity for report in reports.values() if report.reporter.rank == Rank.USER]
    near = samples.related(connection, _SAMPLES.identity.in_(by_users))
    waiting = selection.personal(near)
    settled = {entry.identity for entry in near if entry.is_trusted and not entry.bulk}
    effects = [LabelEffect.IGNORED if case.correction.way == Way.APPEND else LabelEffect.NONE for case in cases]
    for (at, report), outcome in zip(reports.items(), outcomes, strict=True):
        identity, is_label = report.sample.identity, report.spam is not None and outcome != "forgery"
        waits = identity in waiting or (outcome == "outranked" and report.personal and identity not in settled)
        effects[at] = LabelEffect.PERSONAL if is_label and waits else LabelEffect(outcome)
    return effects
