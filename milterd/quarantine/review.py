"""What a person can decide about held mail. The command line and the page both come here.

A choice affects only the copies that the reviewer chose and may see. Each copy is decided once: of two people who
release it at the same moment, one delivers it and the other is told who did.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.applying import apply, take_back
from milterd.corrections.correction import Correction, Way, read_saved_marks
from milterd.corrections.effect import Effect
from milterd.errors import MilterdError
from milterd.mail.outline import split_message
from milterd.quarantine import index, indexing, queries
from milterd.quarantine.claims import Mark, claimants, new_claim, settle_abandoned
from milterd.quarantine.index import FATE_OF, Choice, Copy, HeldMessage, checked_id, copies, describe_copies, held
from milterd.quarantine.release import deliver
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import UNDO_SECONDS, Filter, Search, is_undoable
from milterd.quarantine.smtp import Interrupted, Receipt, SmtpClient, Unreachable
from milterd.samples.reports import MAX_REPORTER_CHARACTERS, Rank, Reporter, Sample, UnlearnableError
from milterd.storage.database import DatabaseError, batches
from milterd.storage.site import Site
from milterd.text import local_time

log = logging.getLogger(__name__)

Trouble = Literal["", "decided", "in doubt", "refused", "fault"]
"""Someone else was first, the copy may have been delivered, the mail server will never take it, or something failed."""
PATIENCE_SECONDS = 5.0
"""In all, a review waits this long for other reviewers to finish with its messages."""
_PAUSE_SECONDS = 0.2
_BATCH = 100


class Result(NamedTuple):
    id: str
    entry: HeldMessage | None
    """The message as it stood when the choice was made, if it could be looked up."""
    ok: bool
    """Every chosen copy now has the fate that was asked for, whoever gave it."""
    changed: Sequence[Copy] = ()
    """The copies that this very call gave their fate."""
    trouble: Trouble = ""
    note: str = ""
    """Why not, or what else the person should know."""
    effect: Effect | None = None
    """What the choice did to the model's labels and to the rules."""

    @property
    def recipients(self) -> list[str]:
        return [copy.recipient for copy in self.changed]

    @property
    def learned(self) -> bool:
        return self.effect is not None and self.effect.teaches

    @property
    def others(self) -> list[Copy]:
        """List the other copies that were held, as far as the reviewer may see them."""
        visible, own = self.entry.copies if self.entry else [], set(self.changed)
        return [copy for copy in visible if copy.state != "delivered" and copy not in own]

    def noted(self, note: str) -> "Result":
        return self._replace(note="; ".join(filter(None, (self.note, note))))


def reporter_of(reviewer: Reviewer) -> Reporter:
    """One model serves every domain, so the admin of a single domain teaches it only at a user's rank."""
    if reviewer.sees_all:
        return Reporter(Rank.ADMIN, reviewer.name)
    return Reporter.user(reviewer.name[:MAX_REPORTER_CHARACTERS])


def _label_origin(held_id: str, moment: float) -> str:
    return f"confirm:{held_id} {moment!r}"


def _release_result(entry: HeldMessage, marks: bytearray, receipt: Receipt, fault: str) -> Result:
    reached = [copy for copy in entry.chosen_copies if marks[copy.position] == Mark.DELIVERED]
    if len(reached) == len(entry.chosen):
        note = fault and f"it was delivered, and the lists will show that once this is mended: {fault}"
        return Result(entry.id, entry, True, reached, "fault" if fault else "", note)
    if fault:
        return Result(entry.id, entry, False, reached, "in doubt" if Mark.IN_DOUBT in marks else "fault", fault)
    if all(answer.startswith("5") for answer in receipt.refused.values()):
        return Result(entry.id, entry, False, reached, "refused", f"the mail server refuses it ({receipt.refusals})")
    note = f"the mail server cannot take it now ({receipt.refusals}); try again later"
    return Result(entry.id, entry, False, reached, "fault", note)


def _failure(held_id: str, cause: object, entry: HeldMessage | None = None) -> Result:
    return Result(held_id, entry, False, (), "fault", str(cause))


def _cause(error: Exception) -> str:
    """No fault with one message may stop the others, so even a fault of ours becomes that message's result."""
    if isinstance(error, MilterdError | OSError):
        return str(getattr(error, "strerror", None) or error)
    log.exception("reviewing a held message failed")
    return f"it failed with {type(error).__name__}"


@dataclass
class Review:
    """One action of one reviewer."""

    site: Site
    reviewer: Reviewer
    choice: Choice
    allow: bool = False
    """Releasing also allows the sender, for those who get the message."""
    undoable: bool = False
    again: float = 0
    """When the reviewer was told of copies that may have been delivered. A later doubt still stops a release."""
    moment: float = field(default_factory=time.time)
    """`undo` knows the action by this."""
    _waited: float = 0
    _stopped: str = ""
    """A fault that the remaining messages would only wait for too."""

    def run(self, ids: Sequence[str], wanted: Filter) -> Iterator[Result]:
        """Decide the held copies that the filter chooses of each message. One that fails does not stop the rest."""
        site, ids = self.site, list(dict.fromkeys(map(checked_id, ids)))
        if self.choice != "release":
            for batch in batches(ids, _BATCH):
                yield from self._remove(wanted, batch)
            return
        settle_abandoned(site)  # What a failed try delivered must be on record before anything is sent again.
        waiting = ids[::-1]
        with closing(SmtpClient(site.config.quarantine.smtp)) as smtp:
            while waiting and not self._stopped:
                yield self._release(wanted, waiting.pop(), smtp)
        entries = {}
        with suppress(DatabaseError):
            entries = {one.id: one for one in queries.by_ids(site, self.reviewer, waiting, wanted)}
        yield from (_failure(rest, self._stopped, entries.get(rest)) for rest in waiting[::-1])

    def _foresee(self, entry: HeldMessage, claimant: str) -> Result:
        """Return the result that a message will have. It names no changed copy if something stands in the way."""
        if entry.state != "held":
            fates = {index.describe_fate(copy) for copy in entry.chosen_copies}
            note = f"already {fates.pop()}" if len(fates) == 1 else describe_copies(entry.chosen_copies)
            is_as_asked = all(copy.state == FATE_OF[self.choice] for copy in entry.chosen_copies)
            return Result(entry.id, entry, is_as_asked, (), "decided", note)
        if claimant:
            note = f"it is being dealt with by {self.reviewer.name_for(claimant)}"
            return Result(entry.id, entry, False, (), "decided", note)
        if self.choice == "release" and entry.doubted > self.again:
            note = f"it may have been delivered at {local_time(entry.doubted)}, when the mail server did not answer"
            return Result(entry.id, entry, False, (), "in doubt", note)
        return Result(entry.id, entry, True, entry.chosen_copies)

    @contextmanager
    def _deciding(self, wanted: Filter, ids: Sequence[str]) -> Iterator[tuple[sa.Connection, list[Result]]]:
        """Give a transaction and the foreseen results, once other reviewers have ended or our patience has."""
        site, search = self.site, Search(self.reviewer, wanted)
        while True:
            with site.database.writing() if self.choice == "release" else indexing.closing(site) as connection:
                entries = queries.load(site, connection, search, ids)
                claimed = claimants(connection, [copy for entry in entries for copy in entry.chosen_copies])
                if not claimed or self._waited >= PATIENCE_SECONDS:
                    found = {entry.id: self._foresee(entry, claimed.get(entry.id, "")) for entry in entries}
                    yield connection, [found.get(one) or _failure(one, queries.unknown(one, wanted)) for one in ids]
                    return
            self._waited += _PAUSE_SECONDS
            time.sleep(_PAUSE_SECONDS)

    def _remove(self, wanted: Filter, ids: Sequence[str]) -> list[Result]:
        lessons = {}
        if self.choice == "confirm":  # The messages are read first, since closing one may remove its file.
            lessons = {entry.id: self._lesson(entry) for entry in queries.by_ids(self.site, self.reviewer, ids, wanted)}
        with self._deciding(wanted, ids) as (connection, results):
            changed = [copy for result in results for copy in result.changed]
            index.close_copies(connection, changed, FATE_OF[self.choice], self.reviewer.name, self.moment)
            if self.undoable:
                until, these = self.moment + UNDO_SECONDS, held.c.id.in_({copy.id for copy in changed})
                connection.execute(held.update().where(these, held.c.kept_until < until).values(kept_until=until))
        return self._teach(results, lessons)

    def _release(self, wanted: Filter, held_id: str, smtp: SmtpClient) -> Result:
        site, entry, marks, message, receipt, fault = self.site, None, bytearray(), b"", Receipt([], {}), ""
        try:
            with new_claim(site) as claim:
                with self._deciding(wanted, [held_id]) as (connection, (foreseen,)):
                    if not (foreseen.entry and foreseen.changed):
                        return foreseen
                    entry, marks = foreseen.entry, claim.marks
                    claim.take(connection, entry.chosen_copies, self.reviewer.name)
                try:
                    envelope, message = queries.read(site, entry)
                    receipt = deliver(smtp, claim, envelope, message, {copy.position for copy in entry.chosen_copies})
                finally:
                    with indexing.closing(site) as connection:
                        claim.settle(connection)
        except Exception as error:
            fault = _cause(error)
            if isinstance(error, Unreachable | DatabaseError):
                is_one_message = isinstance(error, Interrupted)
                self._stopped = "it was not tried, since the mail server failed" if is_one_message else fault
        if not entry:
            return _failure(held_id, fault)
        result = _release_result(entry, marks, receipt, fault)
        return self._teach([result], {held_id: self._lesson(entry, message)})[0] if result.changed else result

    def _lesson(self, entry: HeldMessage, message: bytes = b"") -> Correction | str:
        """Return what the choice says about a message, or why the message cannot be read."""
        is_spam, sample = self.choice == "confirm", None
        # A recipient's release is as good as a rescue from Junk, unless they were warned of the message.
        is_rescue = self.reviewer.is_recipient and not (is_spam or entry.summary.cautions)
        try:
            message = message or queries.read(self.site, entry)[1]
            with suppress(UnlearnableError):
                sample = Sample.of(split_message(message), f"held message {entry.id}", int(entry.time))
            marks = read_saved_marks(self.site.config, message, verify=False)
        except Exception as error:
            return _cause(error)
        return Correction(
            sample=sample,
            spam=is_spam,
            reporter=reporter_of(self.reviewer),
            way=Way.ALLOW if self.allow else Way.MOVE if is_rescue else Way.LABEL,
            marks=replace(marks, is_signed=entry.summary.is_proved),
            origin=_label_origin(entry.id, self.moment) if is_spam else "",
            reference=entry.id,
        )

    def _teach(self, results: list[Result], lessons: dict[str, Correction | str]) -> list[Result]:
        """The copies have their fate, so no fault here may make the action look failed."""
        by_id, corrections = {result.id: result for result in results}, []
        for result in results:
            if result.changed and isinstance(lesson := lessons.get(result.id), Correction):
                corrections.append(replace(lesson, recipients=[copy.address for copy in result.changed]))
            elif result.changed and lesson:
                by_id[result.id] = result.noted(f"not learned: {lesson}")
        try:
            effects = apply(self.site, corrections) if corrections else []
            for correction, effect in zip(corrections, effects, strict=True):
                by_id[correction.reference] = by_id[correction.reference]._replace(effect=effect)
        except Exception as error:
            note = f"not learned: {_cause(error)}"
            by_id |= {each.reference: by_id[each.reference].noted(note) for each in corrections}
        return list(by_id.values())


def undo(site: Site, reviewer: Reviewer, moment: float, only: Sequence[str] = ()) -> list[str]:
    """Hold again what the reviewer deleted or confirmed at a moment, or `only` those messages. Returns their IDs."""
    these = (held.c.id == copies.c.id, copies.c.closed == moment, copies.c.id.in_(only) if only else sa.true())
    with site.database.reading() as connection:
        ids = set(connection.scalars(sa.select(copies.c.id).where(is_undoable(reviewer), *these)))
    # The labels go first, so that after a crash the undoing can simply be repeated.
    take_back(site, [_label_origin(held_id, moment) for held_id in ids])
    with site.database.writing() as connection:
        back = copies.update().where(is_undoable(reviewer), *these).values(state="held", closed=None, closed_by="")
        ids = set(connection.scalars(back.returning(copies.c.id)))
        connection.execute(held.update().where(held.c.id.in_(ids)).values(state="held", closed=None))
    if not ids:
        raise MilterdError(f"that can no longer be undone: it already was, or {UNDO_SECONDS // 60} minutes have passed")
    return sorted(ids)
