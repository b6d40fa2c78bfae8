"""Move copies to Junk and back. Each is written down before it moves, so both can be run again after any failure.

`doveadm` makes the moves. It runs no IMAPSieve script, so they count as nobody's correction.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from milterd.corrections.applying import apply, take_back
from milterd.corrections.correction import Correction, read_saved_marks
from milterd.decisions import corrected
from milterd.decisions.corrected import recalled as table
from milterd.errors import MilterdError
from milterd.mail.outline import split_message
from milterd.mailboxes import dovecot
from milterd.recall.finding import Found
from milterd.samples.reports import Rank, Reporter, Sample
from milterd.storage.site import Site
from milterd.system.owner import as_caller


@as_caller()
def _doveadm(config: Path | None, command: str, user: str, *arguments: object) -> str:
    line = [*dovecot.command("doveadm", config), *command.split(), "-u", user, "--", *map(str, arguments)]
    return dovecot.output_of(line, f"mend that for {user}, and run the command again")


def _origin(reference: str) -> str:
    return f"recall:{reference}"


def learn(site: Site, reference: str, raw: bytes, by: str, copies: Sequence[Found]) -> str:
    """Learn the message as spam, and count its copies as missed. Returns a phrase that says what that did."""
    sample, origin = Sample.of(split_message(raw)), _origin(reference)
    marks, admin = read_saved_marks(site.config, raw), Reporter(Rank.ADMIN, by)
    correction = Correction(sample=sample, spam=True, reporter=admin, marks=marks, origin=origin, reference=reference)
    (effect,) = apply(site, [correction])
    with site.database.writing() as connection:
        for known in {copy.traits.reference for copy in copies}:
            corrected.note_correction(connection, known, (), origin, spam=True)
    return effect.told(True)


def move_to_junk(site: Site, reference: str, copies: Sequence[Found], config: Path | None) -> list[MilterdError]:
    """Return an error for each copy that stays where it is."""
    number, errors = int(reference, 16), []
    with site.database.writing() as connection:
        for copy in copies:
            key = {"decision": number, "mailbox": copy.user, "folder": copy.folder.name, "uid": copy.uid}
            connection.execute(table.delete().filter_by(**key))
            connection.execute(table.insert().values(**key, guid=copy.guid, junk=copy.junk or "Junk"))
    made = set[str]()
    for copy in copies:
        try:
            if not copy.junk and copy.user not in made:
                _doveadm(config, "mailbox create -s", copy.user, "Junk")
                made.add(copy.user)
            place = ("mailbox", copy.folder.name, "uid", copy.uid, "guid", copy.guid)
            _doveadm(config, "move", copy.user, copy.junk or "Junk", *place)
        except MilterdError as error:
            errors.append(error)
    return errors


def taken_by(site: Site, reference: str) -> Counter[tuple[str, str, str, str]]:
    """Count the copies that a recall took, by user, folder, Junk folder and GUID. A user's duplicates share a GUID."""
    query = sa.select(table.c.mailbox, table.c.folder, table.c.junk, table.c.guid)
    with site.database.reading() as connection:
        return Counter(map(tuple, connection.execute(query.where(table.c.decision == int(reference, 16)))))


def undo(site: Site, reference: str, config: Path | None) -> tuple[int, list[MilterdError]]:
    """Unlearn the message, and put back the copies that are still in Junk. Returns their number, and any errors."""
    restored, errors, copies = 0, [], taken_by(site, reference)
    if not (take_back(site, [_origin(reference)]) or copies):
        raise MilterdError(f"there is no recall of {reference} to undo", "give the very reference that was recalled")
    for (user, folder, junk, guid), taken in copies.items():
        try:
            back, in_junk = (
                _doveadm(config, "search", user, "mailbox", place, "guid", guid).split()[1::2]
                for place in (folder, junk)
            )
            for uid in in_junk[::-1][: max(taken - len(back), 0)]:
                _doveadm(config, "move", user, folder, "mailbox", junk, "uid", uid, "guid", guid)
                restored += 1
        except MilterdError as error:
            errors.append(error)
    if not errors:
        with site.database.writing() as connection:
            connection.execute(table.delete().where(table.c.decision == int(reference, 16)))
    return restored, errors
