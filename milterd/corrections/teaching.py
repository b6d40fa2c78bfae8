"""What a correction teaches the model that all users share.

A user's label waits until a second user or the admin says the same of that sender. Only spam from a stranger, whose
mail the site has not kept, counts at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.correction import Correction, Way
from milterd.corrections.delivery import Delivery
from milterd.corrections.effect import LabelEffect
from milterd.decisions import history
from milterd.mail.addresses import mailbox_of
from milterd.samples import samples, selection, tables
from milterd.samples.labels import are_several
from milterd.samples.reports import MAIL_SERVER, UNPROVED, Rank, Report, Sample, shows_forgery
from milterd.storage.site import Site

_DECISIONS_SEARCHED = 200
_DAY = 86400
_SAMPLES, _LABELS = tables.samples.c, tables.labels.c


class Case(NamedTuple):
    correction: Correction
    delivery: Delivery
    is_kept: bool
    """The site has kept other mail from the sender. It is worked out only for a user's spam."""
    is_forgery: bool


def _is_kept(connection: sa.Connection, sample: Sample, delivery: Delivery, now: float) -> bool:
    """A spam run also passes at first, so unverified mail counts as kept only once it has lain for a day."""
    others = (_SAMPLES.sender == sample.sender) & (_SAMPLES.identity != sample.identity)
    if connection.scalar(sa.select(sa.exists().where(others, ~_SAMPLES.spam, ~_SAMPLES.personal))):
        return True
    passed = sum(
        outcome.action == "pass" and (record != delivery.record or recipient not in delivery.recipients)
        for record in history.search(connection, sample.sender, _DECISIONS_SEARCHED)
        if mailbox_of(record.author) == sample.sender and (delivery.is_verified or record.time < now - _DAY)
        for recipient, outcome in record.outcome_by_recipient().items()
    )
    return passed > (connection.scalar(sa.select(sa.func.count()).where(others, _SAMPLES.spam, ~_SAMPLES.bulk)) or 0)


def weigh(connection: sa.Connection, correction: Correction, delivery: Delivery) -> Case:
    sample, record = correction.sample, delivery.record
    is_users_spam = correction.spam and correction.reporter.rank == Rank.USER
    is_kept = bool(
        is_users_spam and sample and sample.sender and _is_kept(connection, sample, delivery, correction.time)
    )
    is_forgery = shows_forgery(record.labels) if record else bool(sample and sample.is_forgery)
    return Case(correction, delivery, is_kept, is_forgery)


def _is_only_user(connection: sa.Connection, user: str) -> bool:
    """The user whose mailbox is the only one that was trained from the server stands for the site."""
    query = sa.select(_LABELS.owner).where(_LABELS.bulk, _LABELS.reporter == MAIL_SERVER.name).distinct().limit(2)
    owners = connection.scalars(query).all()
    return bool(owners) and not are_several([user, *owners])


def _report(connection: sa.Connection, case: Case, sample: Sample) -> Report:
    correction, reporter = case.correction, case.correction.reporter
    is_personal = reporter.rank == Rank.USER and (
        correction.way == Way.PROGRAM
        or (case.is_kept if correction.spam else not _is_only_user(connection, reporter.name))
    )
    via = correction.marks.reply_to if case.delivery.is_verified else UNPROVED
    sample = replace(sample, via=via, is_forgery=case.is_forgery)
    return Report(sample, correction.spam, reporter, correction.time, correction.origin, is_personal)


def teach(site: Site, connection: sa.Connection, cases: Sequence[Case]) -> list[LabelEffect]:
    reports = {
        number: _report(connection, case, sample)
        for number, case in enumerate(cases)
        if (sample := case.correction.sample)
    }
    outcomes = samples.record_within(site, connection, list(reports.values()))
    by_users = [report.sample for report in reports.values() if report.reporter.rank == Rank.USER]
    is_near = _SAMPLES.sender.in_({sample.sender for sample in by_users} - {""})
    near = samples.entries(connection, is_near | _SAMPLES.identity.in_([sample.identity for sample in by_users]))
    waiting = selection.personal(near)
    settled = {entry.identity for entry in near if entry.is_trusted and not entry.bulk}
    effects = [LabelEffect.NONE] * len(cases)
    for (number, report), outcome in zip(reports.items(), outcomes, strict=True):
        identity, is_label = report.sample.identity, report.spam is not None and outcome != "forgery"
        waits = identity in waiting or (outcome == "outranked" and report.personal and identity not in settled)
        effects[number] = LabelEffect.PERSONAL if is_label and waits else LabelEffect(outcome)
    return effects
