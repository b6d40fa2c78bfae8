"""What a person can decide about held mail. The command line and the page both come here.

Decisions take turns across the site, so two people who release one message deliver it once.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Literal, NamedTuple

from milterd.errors import MilterdError
from milterd.learning import samples
from milterd.learning.reports import Rank, Report, Reporter, Sample
from milterd.mail.outline import split_message
from milterd.quarantine import index, indexing
from milterd.quarantine.index import Entry, Fate
from milterd.quarantine.release import deliver
from milterd.quarantine.smtp import SmtpClient, Unreachable
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site

Action = Literal["release", "confirm", "delete"]
FATE_OF: dict[Action, Fate] = {"release": "released", "confirm": "confirmed", "delete": "deleted"}
LABEL_OF: dict[Action, str] = {"release": "ham", "confirm": "spam"}
_BATCH = 100


class Result(NamedTuple):
    id: str
    ok: bool
    learned: bool = False
    note: str = ""
    """Why not, or what else the person should know."""


class _Review:
    def __init__(self, site: Site, action: Action, reviewer: str, smtp: SmtpClient | None) -> None:
        self._site, self._action, self._reviewer, self._smtp = site, action, reviewer, smtp
        self._reports: list[Report] = []
        self._unreachable = ""

    def _decide(self, entry: Entry) -> Result:
        if self._action == "delete":
            return Result(entry.id, True)
        envelope, message = index.read(self._site, entry)
        refusals = deliver(self._site, self._smtp, entry, envelope, message) if self._smtp else ""
        note = refusals and f"the others have it, but it is still held for {refusals}; release it again, or delete it"
        try:
            sample = Sample.of(split_message(message), f"held message {entry.id}", int(entry.time))
        except MilterdError:
            return Result(entry.id, not refusals, False, note or "not learned: it is empty or the GTUBE test")
        self._reports.append(Report(sample, self._action == "confirm", Reporter(Rank.ADMIN, self._reviewer)))
        return Result(entry.id, not refusals, True, note)

    def _try(self, held_id: str, entry: Entry | None) -> Result:
        if entry is None:
            return Result(held_id, False, note=str(index.unknown(held_id)))
        if entry.state != "held":
            return Result(held_id, entry.state == FATE_OF[self._action], note=f"already {index.describe_fate(entry)}")
        if self._unreachable:
            return Result(held_id, False, note=self._unreachable)
        try:
            return self._decide(entry)
        except DatabaseError:
            raise
        except MilterdError as error:
            if isinstance(error, Unreachable):
                self._unreachable = str(error)
            return Result(held_id, False, note=str(error))

    def batch(self, ids: Sequence[str]) -> list[Result]:
        """A message goes only after its label is stored, so whatever a crash interrupts can be done again."""
        site, self._reports = self._site, []
        with site.database.lock("review"):
            with site.database.reading() as connection:
                entries = index.get_many(connection, ids)
            results = [self._try(held_id, entries.get(held_id)) for held_id in ids]
            if self._reports:
                samples.record(site, self._reports)
            done = [result.id for result in results if result.ok and entries[result.id].state == "held"]
            indexing.close(site, done, FATE_OF[self._action], self._reviewer, time.time())
        return results


def review(site: Site, action: Action, ids: Sequence[str], reviewer: str) -> Iterator[Result]:
    """Act on each message, and yield how it went. One that fails stays held, and does not stop the rest."""
    ids = list(dict.fromkeys(map(index.checked_id, ids)))
    with ExitStack() as stack:
        smtp = stack.enter_context(closing(SmtpClient(site.config.quarantine))) if action == "release" else None
        decisions = _Review(site, action, reviewer, smtp)
        for start in range(0, len(ids), _BATCH):
            yield from decisions.batch(ids[start : start + _BATCH])
