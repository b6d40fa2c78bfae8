"""What a person can decide about held mail. The command line and the page both come here.

A choice affects only the copies that the reviewer chose and may see. Each copy is decided once: of two people who
release it at the same moment, one delivers it and the other is told who did.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.mail.outline import split_message
from milterd.quarantine import index, indexing, queries, undoing
from milterd.quarantine.claims import claimants, new_claim, settle_abandoned
from milterd.quarantine.index import CopyKey, Entry, Fate, batches, describe_fate
from milterd.quarantine.queries import Selection
from milterd.quarantine.release import deliver
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter, Search
from milterd.quarantine.smtp import SmtpClient, Unanswered, Unreachable
from milterd.quarantine.undoing import UNDO_SECONDS as UNDO_SECONDS
from milterd.samples import samples
from milterd.samples.reports import Report, Sample
from milterd.senders.rules import allow_author
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site

log = logging.getLogger(__name__)

T = TypeVar("T")

Choice = Literal["release", "confirm", "delete"]
FATE_OF: dict[Choice, Fate] = {"release": "released", "confirm": "confirmed", "delete": "deleted"}
LABEL_OF: dict[Choice, str] = {"release": "ham", "confirm": "spam"}
PATIENCE_SECONDS = 5.0
"""In all, a review waits this long for other reviewers to finish with its messages."""
_PAUSE_SECONDS = 0.2
_BATCH = 100


class Result(NamedTuple):
    id: str
    ok: bool
    """Every chosen copy now has the fate that was asked for, whoever gave it."""
    learned: bool = False
    note: str = ""
    """Why not, or what else the person should know."""
    changed: bool = False
    """This very call gave copies their fate."""
    recipients: Sequence[str] = ()
    """Those whose copies it changed."""
    allowed: str = ""
    """The sender who is now allowed."""
    subject: str = ""
    author: str = ""
    author_address: str = ""
    is_partial: bool = False
    """It changed some copies, and left others that the reviewer can see held."""


class Done(NamedTuple):
    results: list[Result]
    undo: str
    """The token for `undo`. It is empty if there is nothing to undo."""


def _result(entry: Entry, ok: bool, note: str = "", recipients: Sequence[str] = ()) -> Result:
    summary = entry.summary
    return Result(
        entry.id,
        ok,
        note=note,
        changed=bool(recipients),
        recipients=recipients,
        subject=summary.subject,
        author=summary.author or summary.sender,
        author_address=summary.author_address,
        is_partial=0 < len(recipients) < sum(copy.state == "held" for copy in entry.copies),
    )


def _noted(result: Result, note: str) -> Result:
    return result._replace(note="; ".join(filter(None, (result.note, note))))


def _release_result(entry: Entry, delivered: Sequence[int], refusals: str, fault: str) -> Result:
    recipients = [copy.recipient for copy in entry.chosen_copies if copy.position in delivered]
    if not recipients:
        return _result(entry, False, f"the mail server refused it ({refusals}); it is still held")
    if len(recipients) < len(entry.chosen):
        note = f"the others have it, but it is still held for {refusals or f'the rest ({fault})'}"
        return _result(entry, False, f"{note}; release it again, or delete it", recipients)
    note = fault and f"it was delivered, and the lists will show that once this is mended: {fault}"
    return _result(entry, True, note, recipients)


def _keys(entries: Sequence[Entry]) -> list[CopyKey]:
    return [(entry.id, copy.position) for entry in entries for copy in entry.chosen_copies]


def _cause(error: Exception) -> str:
    """No fault with one message may stop the others, so even a fault of ours becomes that message's result."""
    if isinstance(error, MilterdError | OSError):
        return str(getattr(error, "strerror", None) or error)
    log.exception("reviewing a held message failed")
    return f"it failed with {type(error).__name__}"


class _BusyError(Exception):
    """Another reviewer has claimed one of the chosen copies."""


class _Review:
    def __init__(self, site: Site, reviewer: Reviewer, choice: Choice, wanted: Filter, undo_token: str) -> None:
        self._site, self._reviewer, self._choice, self._undo_token = site, reviewer, choice, undo_token
        self._wanted, self._search = wanted, Search(reviewer, wanted._replace(state="held"))
        self._patience = PATIENCE_SECONDS
        self._in_hand: Entry | None = None
        """The message whose release was begun last."""

    def _patiently(self, step: Callable[..., T], *arguments: object) -> T:
        """Repeat a step that meets another reviewer's claim, so as to report how that reviewer's work ended."""
        while True:
            with suppress(_BusyError):
                return step(*arguments)
            self._patience -= _PAUSE_SECONDS
            time.sleep(_PAUSE_SECONDS)

    def _sort_out(self, connection: sa.Connection, ids: Sequence[str]) -> tuple[list[Entry], dict[str, Result]]:
        """Return the entries that are free to be decided, and the results for the rest."""
        entries = {entry.id: entry for entry in queries.load(self._site, connection, self._search, ids)}
        busy, free, results = claimants(connection, ids), [], {}
        for held_id in ids:
            entry = entries.get(held_id)
            if entry is None:
                results[held_id] = Result(held_id, False, note=str(queries.unknown(held_id, self._wanted)))
            elif entry.state != "held":
                is_as_asked = all(copy.state == FATE_OF[self._choice] for copy in entry.chosen_copies)
                fates = " and ".join(dict.fromkeys(map(describe_fate, entry.chosen_copies)))
                results[held_id] = _result(entry, is_as_asked, f"already {fates}")
            elif others := [busy[key] for key in _keys([entry]) if key in busy]:
                if self._patience > 0:
                    raise _BusyError
                results[held_id] = _result(
                    entry, False, f"it is being dealt with by {self._reviewer.name_for(others[0])}"
                )
            else:
                free.append(entry)
        return free, results

    def _close(self, connection: sa.Connection, entries: Sequence[Entry]) -> None:
        now = time.time()
        keep_until = now + UNDO_SECONDS if self._undo_token else 0
        index.close_copies(connection, _keys(entries), FATE_OF[self._choice], self._reviewer.name, now, keep_until)
        if self._undo_token:
            undoing.remember(connection, self._undo_token, (entry.id for entry in entries), self._reviewer, now)

    def _add_report(self, reports: dict[str, Report], result: Result, entry: Entry, message: bytes) -> Result:
        try:
            sample = Sample.of(split_message(message), f"held message {entry.id}", int(entry.time))
        except Exception as error:
            return _noted(result, f"not learned: {error.cause if isinstance(error, MilterdError) else _cause(error)}")
        origin = undoing.label_origin(self._undo_token, entry.id) if self._choice == "confirm" else ""
        reports[entry.id] = Report(sample, self._choice == "confirm", self._reviewer.reporter, origin=origin)
        return result

    def _learn(self, reports: dict[str, Report]) -> set[str]:
        """Store the labels, and return the IDs of the messages whose label is in force."""
        outcomes = samples.record(self._site, list(reports.values())) if reports else []
        return {held_id for held_id, outcome in zip(reports, outcomes, strict=True) if outcome != "outranked"}

    def _delete(self, ids: Sequence[str]) -> dict[str, Result]:
        with indexing.closing(self._site) as connection:
            free, results = self._sort_out(connection, ids)
            self._close(connection, free)
        return results | {entry.id: _result(entry, True, "", entry.chosen) for entry in free}

    def _confirm(self, ids: Sequence[str]) -> dict[str, Result]:
        """A copy goes only after its label is stored, so whatever a crash interrupts can be done again."""
        reports: dict[str, Report] = {}
        with new_claim(self._site) as claim:
            with self._site.database.writing() as connection:
                free, results = self._sort_out(connection, ids)
                claim.take(connection, _keys(free), self._reviewer.name)
            for entry in free:
                try:
                    _, message = queries.read_whole(self._site, entry)
                    results[entry.id] = self._add_report(
                        reports, _result(entry, True, "", entry.chosen), entry, message
                    )
                except Exception as error:
                    results[entry.id] = _result(entry, False, _cause(error))
            results |= {held_id: results[held_id]._replace(learned=True) for held_id in self._learn(reports)}
            with indexing.closing(self._site) as connection:
                self._close(connection, [entry for entry in free if results[entry.id].ok])
                claim.settle(connection)
        return results

    def _send(self, smtp: SmtpClient, held_id: str, allow: bool) -> Result:
        site, refusals, fault = self._site, "", ""
        with site.database.reading() as connection:
            free, results = self._sort_out(connection, [held_id])
        if not free:
            return results[held_id]
        self._in_hand = free[0]
        envelope, message = queries.read_whole(site, free[0])
        delivered: list[int] = []
        try:
            with new_claim(site, len(envelope.recipients)) as claim:
                with site.database.writing() as connection:
                    free, results = self._sort_out(connection, [held_id])
                    claim.take(connection, _keys(free), self._reviewer.name)
                if not free:
                    return results[held_id]
                delivered = claim.delivered
                try:
                    refusals = deliver(smtp, claim, envelope, message, [position for _, position in _keys(free)])
                finally:
                    with indexing.closing(site) as connection:
                        claim.settle(connection)
        except Exception as error:
            if not delivered:
                raise
            fault = _cause(error)
        result = _release_result(free[0], delivered, refusals, fault)
        return self._after_delivery(result, free[0], message, allow) if delivered else result

    def _after_delivery(self, result: Result, entry: Entry, message: bytes, allow: bool) -> Result:
        """The message has gone, so no fault here may make the release look failed."""
        reports: dict[str, Report] = {}
        result = self._add_report(reports, result, entry, message)
        try:
            result = result._replace(learned=entry.id in self._learn(reports))
        except Exception as error:
            result = _noted(result, f"not learned: {_cause(error)}")
        if not allow:
            return result
        try:
            rules = allow_author(self._site, split_message(message).headers, result.recipients, self._reviewer.name)
        except Exception as error:
            return _noted(result, f"the sender was not allowed: {_cause(error)}")
        return result._replace(allowed=rules[0].sender)

    def _failure(self, held_id: str, note: str) -> Result:
        entry = self._in_hand
        return _result(entry, False, note) if entry and entry.id == held_id else Result(held_id, False, note=note)

    def release(self, ids: Sequence[str], allow: bool) -> Iterator[Result]:
        settle_abandoned(self._site)  # What a failed try delivered must be on record before anything is sent again.
        with closing(SmtpClient(self._site.config.quarantine)) as smtp:
            for number, held_id in enumerate(ids):
                try:
                    result = self._patiently(self._send, smtp, held_id, allow)
                except (Unreachable, DatabaseError) as error:  # The rest would only wait for the same fault.
                    yield self._failure(held_id, str(error))
                    note = (
                        "it was not tried, since the mail server failed"
                        if isinstance(error, Unanswered)
                        else str(error)
                    )
                    yield from (Result(rest, False, note=note) for rest in ids[number + 1 :])
                    return
                except Exception as error:
                    result = self._failure(held_id, _cause(error))
                yield result

    def remove(self, ids: Sequence[str]) -> Iterator[Result]:
        for batch in batches(ids, _BATCH):
            results = self._patiently(self._confirm if self._choice == "confirm" else self._delete, batch)
            yield from (results[held_id] for held_id in batch)


def act(
    site: Site,
    reviewer: Reviewer,
    choice: Choice,
    selection: Selection,
    *,
    allow: bool = False,
    undoable: bool = False,
    limit: int | None = None,
    on_result: Callable[[Result], object] = lambda _: None,
) -> Done:
    """Decide each selected message. One that fails stays held, and does not stop the rest.

    With `allow`, releasing also allows the sender for those who got the message. With `undoable`, deleting and
    confirming keep the file for UNDO_SECONDS.
    """
    ids = queries.selected_ids(site, reviewer, selection, limit)
    token = secrets.token_hex(16) if undoable and choice != "release" else ""
    review, results = _Review(site, reviewer, choice, selection.wanted, token), []
    for result in review.release(ids, allow) if choice == "release" else review.remove(ids):
        results.append(result)
        on_result(result)
    return Done(results, token if any(result.changed for result in results) else "")


def undo(site: Site, reviewer: Reviewer, token: str) -> list[Result]:
    """Hold again what this reviewer deleted or confirmed, and take its labels back."""
    entries = queries.selected(site, reviewer, Selection(undoing.reopen(site, reviewer, token)))
    return [_result(entry, True, "", entry.chosen) for entry in entries]
