"""Tell a mail program that moves a message by APPEND from a tool that copies a whole mailbox."""

import msgspec
import sqlalchemy as sa

from milterd.corrections.correction import Correction
from milterd.corrections.delivery import Delivery
from milterd.mail.authors import sole_author
from milterd.samples.samples import given_by
from milterd.samples.tables import labels
from milterd.senders.rules import rules_for
from milterd.storage.state import Value

MIGRATION_COPIES = 10
"""A migration is under way once so many copies that are no moves have come, with no pause between them."""
PAUSE_SECONDS = 120


class Run(msgspec.Struct):
    """One user's copies that were no moves."""

    start: float
    end: float
    copies: int = 0


class _Runs(msgspec.Struct):
    by_user: dict[str, Run] = {}


_RUNS = Value("appends", _Runs())


def _was_in_junk(connection: sa.Connection, correction: Correction, delivery: Delivery) -> bool | None:
    """The user's last word on the message tells, or else a rule of theirs, or else our decision."""
    if not (correction.sample and delivery.record and delivery.recipients and delivery.users) or delivery.is_guessed:
        return None
    said = sa.select(labels.c.spam).where(labels.c.identity == correction.sample.identity, ~labels.c.bulk)
    if (word := connection.scalar(said.where(given_by(correction.reporter.name)))) is not None:
        return bool(word)
    marks, record = correction.marks, delivery.record
    for rule in rules_for(connection, sole_author(marks.authors), delivery.users[0], marks.reply_to):
        if (
            rule.recipient
            and rule.made_at < record.time
            and (rule.kind == "block" and rule.unverified) != delivery.is_verified
        ):
            return rule.kind == "block"
    return record.outcome_by_recipient()[delivery.recipients[0]].action == "tag"


def sort_out(
    connection: sa.Connection, appends: dict[int, tuple[Correction, Delivery]]
) -> tuple[set[int], dict[str, float]]:
    """Return the appends that count as moves, and when each migration that has only now been seen began.

    An append is a move if we judged the message for that user, and it has changed sides.
    """
    earliest = min(correction.time for correction, _ in appends.values()) - PAUSE_SECONDS
    runs = {user: run for user, run in _RUNS.get(connection).by_user.items() if run.end > earliest}
    moves, begun = set(), {}
    for number, (correction, delivery) in appends.items():
        user, now = correction.reporter.name, correction.time
        run = runs[user] if user in runs and abs(now - runs[user].end) < PAUSE_SECONDS else Run(now, now)
        if run.copies < MIGRATION_COPIES and _was_in_junk(connection, correction, delivery) is (not correction.spam):
            moves.add(number)
            continue
        runs[user] = Run(run.start, now, run.copies + 1)
        if runs[user].copies == MIGRATION_COPIES:
            begun[user] = run.start
    _RUNS.set(connection, _Runs(runs))
    return {number for number in moves if appends[number][0].reporter.name not in begun}, begun
