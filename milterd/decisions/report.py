"""What became of the mail of a period, and the mistakes that people corrected. `report` and the page both show this."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from milterd.decisions import corrected
from milterd.decisions.counts import SPAM, Kind, counts, kind_of, quarter_of, strictest
from milterd.decisions.history import decisions, decode
from milterd.decisions.records import RANDOM_BITS
from milterd.mail.addresses import Scope, canonical

CAVEAT = (
    "Only the mistakes that people corrected are counted. Those that nobody reported are not, so there may be more."
)
ACTIONS = {
    "pass": "passed",
    "tag": "tagged",
    "hold": "held",
    "reject": "rejected",
    "shadow": "spam in shadow mode",
    "skip": "outgoing or internal",
    "defer": "outgoing and deferred",
    "not-ready": "no model yet",
    "unscanned": "scan failed",
}


class Word(NamedTuple):
    """People called a message spam, or good. `kind` is what had become of the copies that they meant."""

    time: float
    """The time of the message."""
    spam: bool
    kind: Kind

    @property
    def is_mistake(self) -> bool:
        return self.spam != (self.kind.action in SPAM)


class Mistakes(msgspec.Struct):
    messages: int
    of: int
    """All the spam, or all the good mail, as far as people's corrections tell."""
    rate: float


class Comparison(msgspec.Struct):
    both_spam: int = 0
    only_milterd: int = 0
    only_other: int = 0
    both_ham: int = 0
    sided_with_milterd: int = 0
    """Of the messages that the filters judged differently, those on which people agreed with milterd."""
    sided_with_other: int = 0

    @property
    def figures(self) -> dict[str, int]:
        names = (
            *("both called spam", "only milterd called spam", "only the other called spam", "both called good"),
            *("people sided with milterd", "people sided with the other"),
        )
        return dict(zip(names, msgspec.structs.astuple(self), strict=True))


class Report(msgspec.Struct, kw_only=True):
    """The fields are the JSON of `milterd report`."""

    since: float
    scope: str
    messages: int
    actions: dict[str, int]
    judged: int
    """The incoming messages that got a verdict."""
    spam: int
    spam_by_reason: dict[str, int]
    missed_spam: Mistakes
    flagged_good_mail: Mistakes
    other_filter: Comparison | None
    note: str = CAVEAT


def words(connection: sa.Connection, since: float, scope: Scope) -> Iterator[Word]:
    """For each copy the latest word counts. A message gives one Word for spam and one for good mail, at most."""
    said = corrected.table.c
    query = sa.select(decisions.c.record, said.recipient, said.spam).join(decisions, decisions.c.id == said.decision)
    query = query.where(said.decision >= quarter_of(since) * 1000 << RANDOM_BITS)
    for stored, rows in groupby(connection.execute(query.order_by(said.decision, said.time)), lambda row: row[0]):
        record, latest = decode(stored), dict[str, bool]()
        outcomes = {canonical(to): outcome for to, outcome in record.final_outcomes().items() if scope.covers(to)}
        for _, recipient, spam in rows:
            latest |= {to: spam for to in ([recipient] if recipient else outcomes) if to in outcomes}
        for spam in set(latest.values()):
            kinds = [kind_of(record, outcomes[to]) for to in latest if latest[to] == spam]
            if judged := [kind for kind in kinds if kind.points >= 0]:
                wrong = [kind for kind in judged if Word(0, spam, kind).is_mistake]
                yield Word(record.time, spam, strictest(wrong or judged))


def _mistakes(messages: int, of: int) -> Mistakes:
    return Mistakes(messages, max(of, messages), messages / max(of, messages, 1))


def _comparison(kinds: Counter[Kind], said: list[Word]) -> Comparison | None:
    verdicts = Counter[tuple[bool, bool]]()
    for kind, messages in kinds.items():
        if kind.other_filter:
            verdicts[kind.is_spam_alone, kind.other_filter == "spam"] += messages
    if not verdicts:
        return None
    disputed = [word for word in said if word.kind.other_filter == ("ham" if word.kind.is_spam_alone else "spam")]
    with_us = sum(word.spam == word.kind.is_spam_alone for word in disputed)
    both, ours, theirs, neither = (verdicts[mine, other] for mine in (True, False) for other in (True, False))
    return Comparison(both, ours, theirs, neither, with_us, len(disputed) - with_us)


def summarise(since: float, scope: Scope, kinds: Counter[Kind], said: list[Word]) -> Report:
    actions, causes = Counter[str](), Counter[str]()
    for kind, messages in kinds.items():
        actions[kind.action] += messages
        if kind.action in SPAM:
            causes[kind.cause] += messages
    missed, flagged = (sum(word.is_mistake for word in said if word.spam == spam) for spam in (True, False))
    return Report(
        since=since,
        scope=str(scope),
        messages=actions.total(),
        actions={action: actions[action] for action in ACTIONS if actions[action]},
        judged=actions["pass"] + causes.total(),
        spam=causes.total(),
        spam_by_reason=dict(causes.most_common()),
        missed_spam=_mistakes(missed, causes.total() - flagged + missed),
        flagged_good_mail=_mistakes(flagged, actions["pass"] - missed + flagged),
        other_filter=_comparison(kinds, said),
    )


def read_report(connection: sa.Connection, since: float, scope: Scope) -> Report:
    return summarise(since, scope, counts(connection, since, scope=scope), list(words(connection, since, scope)))
