"""The samples of one training run. They wait in a temporary file until their folders have been checked."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Literal, NamedTuple

import msgspec

from milterd.mailboxes.labelled import LeftOut
from milterd.mailboxes.sources import Source
from milterd.samples.reports import Sample

Use = Literal["spam", "ham", "left out"]


class PlanLine(msgspec.Struct, eq=False):
    """What a run does with one folder."""

    name: str
    use: Use
    reason: str = ""
    messages: int = 0
    """The number of messages in the folder."""
    user: str = ""
    """On a mail server, the user whose folder it is."""
    is_named: bool = False
    """The admin named the folder outright, so its label is not doubted."""
    is_inbox: bool = False
    is_checked: bool = False
    """The rest of the samples have judged it."""
    taken: list["Waiting"] = []

    @property
    def is_unsure(self) -> bool:
        """It is taken as ham only because its name says nothing else."""
        return self.use == "ham" and not (self.is_named or self.is_inbox)

    def leave_out(self, reason: str) -> None:
        self.use, self.reason, self.taken = "left out", reason, []


class Waiting(NamedTuple):
    folder: PlanLine
    received: int
    offset: int
    size: int


class Intake:
    def __init__(self, file: IO[bytes]) -> None:
        self.folders: list[PlanLine] = []
        self.waiting: list[Waiting] = []
        self._file = file

    def add_folders(self, labelled: Sequence[tuple[bool, Source]], left_out: LeftOut) -> list[PlanLine]:
        """Add the folders of messages that were given by path. Returns the folder of each message."""
        found: dict[tuple[str, bool], PlanLine] = {}
        for spam, source in labelled:
            if not (folder := found.get((source.folder, spam))):
                folder = found[source.folder, spam] = PlanLine(source.folder, "spam" if spam else "ham")
                folder.is_named, folder.is_inbox = not source.is_below, source.role == "inbox"
            folder.messages += 1
        self.folders += sorted(found.values(), key=lambda folder: folder.name)
        self.folders += [PlanLine(name, "left out", reason, number) for (name, reason), number in left_out.items()]
        return [found[source.folder, spam] for spam, source in labelled]

    def add(self, folder: PlanLine, sample: Sample) -> None:
        """Every sample must be added before the first is read."""
        offset = self._file.tell()
        self.waiting.append(Waiting(folder, sample.received, offset, self._file.write(msgspec.msgpack.encode(sample))))
        folder.taken.append(self.waiting[-1])

    def read(self, chosen: Iterable[Waiting]) -> Iterator[Sample]:
        for waiting in chosen:
            self._file.seek(waiting.offset)
            yield msgspec.msgpack.decode(self._file.read(waiting.size), type=Sample)
