"""Apply corrections, with label and rule in one transaction, and take them back. Every front comes here."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

import sqlalchemy as sa

from milterd.corrections import appends
from milterd.corrections.correction import CORRECTION_OUTBOX, Correction, Way
from milterd.corrections.delivery import Case, find_case, with_proof
from milterd.corrections.effect import Effect, LabelEffect, RuleEffect
from milterd.corrections.retired import hand_over_retired
from milterd.corrections.rule_making import RuleMaker
from milterd.corrections.teaching import is_kept, teach
from milterd.decisions import corrected, history
from milterd.decisions.records import GATHER_SECONDS
from milterd.errors import MilterdError
from milterd.mail.addresses import MAX_ADDRESS_CHARACTERS, canonical
from milterd.samples import samples
from milterd.samples.tables import labels
from milterd.senders import aliases, correspondents, rules
from milterd.storage.database import batches, storable
from milterd.storage.site import Site
from milterd.text import printable

log = logging.getLogger(__name__)

_AT_ONCE = 50


def _note_delivery(connection: sa.Connection, case: Case) -> None:
    """Keep what the correction shows of a delivery: whether the decision was right, and whom an alias reaches."""
    correction, name = case.correction, case.correction.reporter.name
    if case.record and correction.way != Way.PROGRAM and (case.recipients or not case.users):
        said_by = correction.origin or name
        corrected.note_correction(connection, case.record.reference, case.recipients, said_by, correction.spam)
    if correction.way in (Way.MOVE, Way.APPEND) and case.users and not correction.recipients:
        addresses = {storable(canonical(to))[-MAX_ADDRESS_CHARACTERS:] for to in case.recipients}
        for address in addresses - {canonical(name)}:
            aliases.add_alias(connection, address, case.users[0], canonical(name), correction.time)


def _with_rules(connection: sa.Connection, case: Case, label: LabelEffect) -> Effect:
    spam, authors, done = case.correction.spam, case.correction.marks.authors, []
    if spam is False and len(authors) > 1:  # Only mail with one From address can be trusted.
        authors = []
    if case.correction.way in (Way.LABEL, Way.PROGRAM) or not case.users:
        return Effect(label)
    for user, author in product(case.users, authors):
        with suppress(MilterdError), connection.begin_nested():  # Much spam has a From that no rule can name.
            maker = RuleMaker(connection, case, user, author)
            done.append(maker.forget() if spam is None else maker.block() if spam else maker.allow())
    first = min((effect for effect, _ in done), key=list(RuleEffect).index, default=RuleEffect.REFUSED)
    return Effect(label, first, tuple(rule for effect, found in done if effect == first for rule in found))


def apply(site: Site, corrections: Sequence[Correction]) -> list[Effect]:
    """Apply up to `database.BATCH` corrections, and say what each did. Applying one twice does no harm."""
    history.hand_over_records(site)
    correspondents.hand_over_activity(site)
    samples.read_again(site)
    with site.database.reading() as connection:
        found = [find_case(connection, correction) for correction in corrections]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        cases = list(threads.map(partial(with_proof, site.config), found))
    with site.database.writing() as connection:
        cases, migrations = appends.sort_out(connection, cases)
        for user, start in migrations.items():
            _withdraw(site, connection, user, start, ~labels.c.bulk)
            log.info("%s is copying a mailbox, so what its first copies taught is taken back", printable(user))
        cases = [case._replace(is_kept=is_kept(connection, case)) for case in cases]
        effects = []
        for case, label in zip(cases, teach(site, connection, cases), strict=True):
            _note_delivery(connection, case)
            effects.append(_with_rules(connection, case, label))
    rules.publish_rules(site)
    return effects


def hand_over(site: Site) -> None:
    """Apply the corrections that wait on this host's disk."""

    def save(corrections: list[Correction]) -> None:
        # The decision that a correction is about may still be in a worker's memory.
        age = min((abs(time.time() - correction.time) for correction in corrections), default=0.0)
        time.sleep(max(2 * GATHER_SECONDS - age, 0))
        for correction, effect in zip(corrections, apply(site, corrections), strict=True):
            name, told = correction.reporter.name, effect.told(correction.spam)
            log.info("correction from %s: %s", printable(name), printable(told))

    hand_over_retired(site.store, save)
    CORRECTION_OUTBOX.hand_over(site.store, save, _AT_ONCE)


def take_back(site: Site, origins: Sequence[str]) -> int:
    """Take back exactly what was said with these origins. Returns the number of labels."""
    withdrawn = 0
    with site.database.writing() as connection:
        for batch in batches(origins):
            connection.execute(corrected.table.delete().where(corrected.table.c.reporter.in_(batch)))
            withdrawn += samples.withdraw(site, connection, labels.c.origin.in_(batch))
    return withdrawn


class Withdrawn(NamedTuple):
    labels: int
    rules: int


def _withdraw(
    site: Site, connection: sa.Connection, name: str, since: float, only: sa.ColumnElement[bool]
) -> Withdrawn:
    shown, made = rules.aliases.c, rules.table.c
    aliases.delete_aliases(connection, (shown.login == canonical(name)) & (shown.shown_at >= since))
    said = corrected.table.c
    connection.execute(corrected.table.delete().where(said.reporter == name, said.time >= since))
    return Withdrawn(
        samples.withdraw(site, connection, samples.given_by(name) & (labels.c.time >= since) & only),
        len(rules.delete_rules(connection, made.is_correction, made.made_by == name, made.made_at >= since)),
    )


def undo(site: Site, name: str, since: float = 0) -> Withdrawn:
    """Take back all that a user, their mailbox or the spam trap has taught since a time, and the rules that it made."""
    hand_over(site)
    with site.database.writing() as connection:
        withdrawn = _withdraw(site, connection, name, since, sa.true())
    rules.publish_rules(site)
    return withdrawn
