"""Gather the mail of one training run from paths and servers, and leave out the folders that fail the check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mailboxes.imap import Account
from milterd.mailboxes.labelled import LeftOut, find_labelled
from milterd.mailboxes.sources import Source
from milterd.samples.reports import Sample
from milterd.storage.site import Site
from milterd.training.folder_check import leave_out_spam_folders
from milterd.training.intake import Intake, Use, folders_of
from milterd.training.servers import ServerReading

Progress = Callable[[str, int], AbstractContextManager[Callable[[], object]]]


class Wanted(NamedTuple):
    """The mail that the admin has asked to train on."""

    spam: Sequence[str]
    ham: Sequence[str]
    index_file: Path | None
    accounts: Sequence[Account]
    named: Mapping[str, Use]
    refresh: bool


class Reader(Protocol):
    """It reads many messages, and carries on past those that cannot be read."""

    def each(
        self, description: str, sources: Sequence[Source], *steps: Callable[[Any], Any]
    ) -> Iterator[tuple[int, Any]]: ...

    def report(self, error: MilterdError) -> None: ...


def gather(
    config: Config, site: Site | None, wanted: Wanted, intake: Intake, reader: Reader, progress: Progress
) -> ServerReading | None:
    """Fill the intake. Where a server was read, the result knows how far. A dry run may have no `site`."""
    left_out, reading = LeftOut(), None
    labelled = find_labelled(wanted.spam, wanted.ham, wanted.index_file, left_out)
    folders, sources = folders_of(intake, labelled, left_out), [source for _, source in labelled]
    for at, sample in reader.each("Reading", sources, lambda each: Sample.of(each.outline(), each.name, each.received)):
        intake.add(folders[at], sample)
    if wanted.accounts:
        reading = ServerReading(site, wanted.refresh, wanted.named, reader.report)
        with progress("Listing folders", len(wanted.accounts)) as advance:
            reading.survey(wanted.accounts, advance)
        with progress("Reading", reading.choose(config)) as advance:
            reading.read(intake, advance)
    leave_out_spam_folders(site, intake)
    return reading
