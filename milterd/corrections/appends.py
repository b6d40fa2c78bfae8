"""Tell a mail program that moves a message by APPEND from a tool that copies a whole mailbox."""

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.correction import Way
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


def sort_out(connection: sa.Connection, cases: list[Case]) -> tuple[list[Case], dict[str, float]]:
    """Empty the appends that are no moves, so that they change nothing. Also tell when each new migration began."""
    if not (appends := {at: case.correction for at, case in enumerate(cases) if case.correction.way == Way.APPEND}):
        return cases, {}
    earliest = min(append.time for append in appends.values()) - PAUSE_SECONDS
    runs = {user: run for user, run in RUNS.get(connection).by_user.items() if run.end > earliest}
    copies, begun = set(), {}
    for at, append in appends.items():
        user, now = append.reporter.name, append.time
        if user not in runs or abs(now - runs[user].end) >= PAUSE_SECONDS:
            runs[user] = _Run(now, now)
        run = runs[user]
        run.end = now
        if run.copies >= MIGRATION_COPIES or not _is_move(connection, cases[at]):
            copies.add(at)
            run.copies += 1
            if run.copies == MIGRATION_COPIES:
                begun[user] = run.start
    RUNS.set(connection, Runs(runs))
    copies.update(at for at, append in appends.items() if append.reporter.name in begun)
    return [Case(replace(appends[at], sample=None)) if at in copies else case for at, case in enumerate(cases)], begun
