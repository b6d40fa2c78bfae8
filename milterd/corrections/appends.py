"""Tell a mail program that moves a message by APPEND from a tool that copies a whole mailbox."""

from collections.abc import Mapping

import msgspec
import sqlalchemy as sa

from milterd.corrections.delivery import Case
from milterd.mail.authors import sole_author
from milterd.samples.samples import given_by
from milterd.samples.tables import labels
from milterd.senders.rules import rules_for
from milterd.storage.state import Value

MIGRATION_COPIES = 10
"""A migration is under way once so many copies that are no moves have come, with no pause between them."""
PAUSE_SECONDS = 120


class _Run(msgspec.Struct):
    """One user's appends, with no pause between them."""

    start: float
    end: float
    copies: int = 0
    """The number that were no moves."""


class Runs(msgspec.Struct):
    by_user: dict[str, _Run] = {}


RUNS = Value("appends", Runs())


def _is_move(connection: sa.Connection, case: Case) -> bool:
    """Tell whether we judged the message for this user, and it has changed sides.

    Where it lay is shown by the user's last word on it, or else by a rule of theirs, or else by our decision.
    """
    correction, record = case.correction, case.record
    if not (correction.sample and record and case.recipients and case.users) or case.is_guessed:
        return False
    said = sa.select(labels.c.spam).where(labels.c.identity == correction.sample.identity, ~labels.c.bulk)
    sides = list(connection.scalars(said.where(given_by(correction.reporter.name))))
    for rule in rules_for(connection, sole_author(correction.marks.authors), case.users[0], case.reply_to):
        if rule.recipient and rule.made_at < record.time:
            sides.append(rule.kind == "block")
    sides.append(record.outcome_by_recipient()[case.recipients[0]].action == "tag")
    return bool(sides[0] != correction.spam)


def sort_out(connection: sa.Connection, appends: Mapping[int, Case]) -> tuple[set[int], dict[str, float]]:
    """Return the appends that are no moves, and when each migration that has only now been seen began."""
    earliest = min(case.correction.time for case in appends.values()) - PAUSE_SECONDS
    runs = {user: run for user, run in RUNS.get(connection).by_user.items() if run.end > earliest}
    copies, begun = set(), {}
    for at, case in appends.items():
        user, now = case.correction.reporter.name, case.correction.time
        if user not in runs or abs(now - runs[user].end) >= PAUSE_SECONDS:
            runs[user] = _Run(now, now)
        run = runs[user]
        run.end = now
        if run.copies >= MIGRATION_COPIES or not _is_move(connection, case):
            copies.add(at)
            run.copies += 1
            if run.copies == MIGRATION_COPIES:
                begun[user] = run.start
    RUNS.set(connection, Runs(runs))
    return copies | {at for at, case in appends.items() if case.correction.reporter.name in begun}, begun
