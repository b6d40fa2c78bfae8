"""Read the outboxes of versions 0.1 and 0.2, which kept a label and its move in separate files."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from milterd.corrections.correction import MAX_WAITING, Correction, Marks, Way
from milterd.samples.reports import Rank, Reporter, read_stored
from milterd.storage.files import file_lock
from milterd.storage.layout import Store
from milterd.storage.outbox import Outbox

_RANKS = (Rank.AUTOMATIC, Rank.USER, Rank.ADMIN)  # Folders had no rank of their own.


class _Sample(msgspec.Struct):
    digest: str
    name: str
    received: int
    outline: bytes


class _Label(msgspec.Struct):
    sample: _Sample
    spam: bool | None
    reporter: Reporter
    time: float

    def correction(self) -> Correction:
        old = self.sample
        sample = replace(read_stored(old.digest, old.outline), name=old.name, received=old.received)
        reporter = replace(self.reporter, rank=_RANKS[self.reporter.rank])
        return Correction(sample=sample, spam=self.spam, reporter=reporter, time=self.time)


class _Move(Marks, frozen=True, kw_only=True):
    user: str
    spam: bool | None
    time: float

    def correction(self) -> Correction:
        reporter = Reporter(Rank.USER, self.user)
        return Correction(sample=None, spam=self.spam, reporter=reporter, way=Way.MOVE, marks=self, time=self.time)


RETIRED = (Outbox("labels", _Label, MAX_WAITING, durable=True), Outbox("moves", _Move, MAX_WAITING, durable=True))


def hand_over_retired(store: Store, save: Callable[[list[Correction]], object]) -> None:
    for outbox in RETIRED:
        if outbox.waiting(store):
            with file_lock(store.outbox_lock("corrections")):  # A backup takes this lock.
                outbox.hand_over(store, lambda found: save([each.correction() for each in found]))
