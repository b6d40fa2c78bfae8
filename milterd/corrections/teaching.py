"""What a correction teaches the model that all users share.

A user's label waits until a second user or the admin says the same of that sender. Only spam from a stranger, whose
mail the site has not kept, counts at once.
"""

from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.correction import Way
from milterd.corrections.delivery import Case
from milterd.corrections.effect import LabelEffect
from milterd.decisions import history
from milterd.mail.addresses import mailbox_of
from milterd.samples import samples, selection, tables
from milterd.samples.labels import are_several
from milterd.samples.reports import MAIL_SERVER, UNVERIFIED, Rank, Report, Sample
from milterd.storage.site import Site

_DECISIONS_SEARCHED = 200
_DAY = 86400
_SAMPLES, _LABELS = tables.samples.c, tables.labels.c


def is_kept(connection: sa.Connection, case: Case) -> bool:
    """A spam run also passes at first, so unverified mail from outside counts as kept only once it has lain a day."""
    correction, sample = case.correction, case.correction.sample
    if not (correction.spam and correction.reporter.rank == Rank.USER and sample and sample.sender):
        return False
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


def _report(case: Case, sample: Sample, mailboxes: Sequence[str]) -> Report:
    correction, reporter = case.correction, case.correction.reporter
    is_only_user = bool(mailboxes) and not are_several([reporter.name, *mailboxes])
    waits = correction.way == Way.PROGRAM or (case.is_kept if correction.spam else not is_only_user)
    sample = replace(sample, via=case.reply_to if case.is_verified else UNVERIFIED, is_forgery=case.is_forgery)
    return Report(
        sample, correction.spam, reporter, correction.time, correction.origin, waits and reporter.rank == Rank.USER
    )


def teach(site: Site, connection: sa.Connection, cases: Sequence[Case]) -> list[LabelEffect]:
    # The user whose mailbox is the only one that was trained from the server stands for the site.
    owners = sa.select(_LABELS.owner).where(_LABELS.bulk, _LABELS.reporter == MAIL_SERVER.name).distinct().limit(2)
    mailboxes = connection.scalars(owners).all() if any(case.correction.spam is False for case in cases) else []
    reports = {
        at: _report(case, sample, mailboxes) for at, case in enumerate(cases) if (sample := case.correction.sample)
    }
    outcomes = samples.record_within(site, connection, list(reports.values()))
    by_users = [report.sample for report in reports.values() if report.reporter.rank == Rank.USER]
    near = samples.entries(
        connection,
        _SAMPLES.identity.in_([sample.identity for sample in by_users])
        | _SAMPLES.sender.in_({sample.sender for sample in by_users} - {""})
        | _SAMPLES.list_id.in_({sample.list_id for sample in by_users} - {""}),
    )
    waiting = selection.personal(near)
    settled = {entry.identity for entry in near if entry.is_trusted and not entry.bulk}
    effects = [LabelEffect.NONE] * len(cases)
    for (at, report), outcome in zip(reports.items(), outcomes, strict=True):
        identity, is_label = report.sample.identity, report.spam is not None and outcome != "forgery"
        waits = identity in waiting or (outcome == "outranked" and report.personal and identity not in settled)
        effects[at] = LabelEffect.PERSONAL if is_label and waits else LabelEffect(outcome)
    return effects
