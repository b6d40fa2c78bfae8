"""Take a fair sample of a mail server's folders, and remember how far each has been read."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import date, timedelta
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.mail.headers import first_values
from milterd.mail.outline import Outline, split_message
from milterd.mailboxes import imap
from milterd.mailboxes.imap import Account
from milterd.mailboxes.names import WHY_LEFT_OUT, folded
from milterd.mailboxes.sources import reading_fault
from milterd.samples import samples
from milterd.samples.reports import Sample, UnlearnableError
from milterd.storage.database import metadata
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import counted
from milterd.training.folder_check import MIN_JUDGED
from milterd.training.intake import Intake, PlanLine, Use
from milterd.training.sampling import Offer, fair_numbers

SETTLING_DAYS = 7
"""A refresh leaves younger mail alone, since its owner may yet move it."""
RECENT_DAYS = 365
_REFRESH_SHARE = 20  # In a full store, one refresh replaces at most a twentieth of the samples.
_DOUBTFUL_HAM_FROM, _SURE_SPAM_FROM = 2.5, 7.5
_SCORE = re.compile(rb"\s*(\d{1,3}\.\d)")

positions = sa.Table(
    "server_folders",
    metadata,
    sa.Column("folder", sa.Text, primary_key=True),
    sa.Column("use", sa.Text, nullable=False),
    sa.Column("validity", sa.BigInteger, nullable=False),
    sa.Column("next_uid", sa.BigInteger, nullable=False),
    sa.Column("day", sa.Integer, nullable=False),
)


NAMED_FOLDERS = Value[dict[str, Use]]("named_folders", {})
"""What `--spam-folder` and `--ham-folder` have said. It holds for every user's folder of such a name."""

Progress = Callable[[str, int], AbstractContextManager[Callable[[], object]]]


class Position(NamedTuple):
    """How far a folder has been read: the messages below `next_uid` that arrived before `day`."""

    folder: str
    """A hash of the account's name and the folder's. It can outlast `senders erase`, so that erased mail stays so."""
    use: str = "unchecked"
    """This is "left out" if the folder looked like spam, "unchecked" if it was read on the admin's word, or empty."""
    validity: int = 0
    next_uid: int = 0
    day: int = 0


class _ServerFolder(PlanLine, kw_only=True):
    account: Account
    folder: imap.Folder
    position: Position
    uids: Sequence[int] = ()
    """The messages to read, the newest first."""
    recent: int = 0
    is_read: bool = False

    @property
    def needs_check(self) -> bool:
        return self.is_unsure and self.position.use == "unchecked" and not self.is_checked


def may_be_our_mistake(outline: Outline, spam: bool, refresh: bool) -> bool:
    """Tell whether a message lies where our own verdict put it, and that verdict is not to be trusted as a label.

    A refresh runs every night, so it takes nothing that we tagged: one mistake would otherwise cause the next.
    """
    fields = first_values(outline.headers)
    is_ours = "x-milterd" in fields or fields.get("x-spam-report", b"").lstrip().startswith(b"milterd:")
    if not is_ours or not (score := _SCORE.match(fields.get("x-spam-score", b""))):
        return False
    if "x-spam-flag" in fields:
        return spam and (refresh or float(score[1]) < _SURE_SPAM_FROM)
    return not spam and float(score[1]) >= _DOUBTFUL_HAM_FROM


@contextmanager
def _reporting(failed: Callable[[MilterdError], object]) -> Iterator[None]:
    try:
        yield
    except MilterdError as error:
        failed(error)


class ServerReading:
    """Call `read`, then `save_positions` once the samples are stored. Without a `site`, no earlier run is known."""

    def __init__(self, site: Site | None, refresh: bool, failed: Callable[[MilterdError], object]) -> None:
        self.refresh, self._failed = refresh, failed
        self.named: dict[str, Use] = {}
        """The use of every folder name that the admin has given, in this run or an earlier one."""
        self._settled_before = date.today() - timedelta(SETTLING_DAYS - 1)
        self._lines: list[_ServerFolder] = []
        self._known: dict[str, Position] = {}
        self._stored = 0
        if site:
            with site.database.reading() as connection:
                self._known = {row.folder: Position(*row) for row in connection.execute(positions.select())}
                self._stored = samples.count(connection).total
                self.named = {folded(name): use for name, use in NAMED_FOLDERS.get(connection).items()}

    def read(
        self, intake: Intake, accounts: Sequence[Account], named: Mapping[str, Use], most: int, progress: Progress
    ) -> None:
        """Add a fair sample to the intake. `named` gives the use of the folders that the admin names now."""
        self.named |= {folded(name): use for name, use in named.items()}
        with progress("Listing folders", len(accounts)) as step:
            for account in accounts:
                self._survey_account(account)
                step()
        names = {folded(line.name) for line in self._lines}
        if names and (unmatched := [name for name in named if folded(name) not in names]):
            raise MilterdError(f"no user has a folder {unmatched[0]!r}", "give its whole name, as `--dry-run` shows it")
        self._choose(self._lines, max(most - self._stored, most // _REFRESH_SHARE) if self.refresh else most)
        intake.folders += self._lines
        with progress("Reading", sum(len(line.uids) for line in self._lines)) as step:
            for account, own in groupby(self._lines, key=lambda line: line.account):
                with closing(account):
                    for line in own:
                        for sample in self._samples(line, step):
                            intake.add(line, sample)
        # Where users disagree on a message, the later label is the one that the others are weighed against.
        intake.waiting.sort(key=lambda waiting: (waiting.folder.use == "spam", waiting.received))

    def _survey_account(self, account: Account) -> None:
        errors: list[MilterdError] = []
        with closing(account), _reporting(errors.append):
            for folder in account.folders():
                with _reporting(errors.append):
                    self._lines.append(self._survey(account, folder))
        if errors:  # A mailbox that cannot be read gives the same error for each of its folders.
            others = f" (and {counted(len(errors) - 1, 'other folder')})" if errors[1:] else ""
            self._failed(MilterdError(errors[0].cause + others, errors[0].fix))

    def _survey(self, account: Account, folder: imap.Folder) -> _ServerFolder:
        """Find what a folder is for and which messages it offers, without fetching any."""
        key = hashlib.sha256(f"{account.name}\0{folder.name}".encode(errors="replace")).hexdigest()
        known, opened = self._known.get(key, Position(key)), account.open(folder)
        position = Position(key, known.use, opened.validity, opened.next_uid, self._settled_before.toordinal())
        line = _ServerFolder(folder.name, "ham", account=account, folder=folder, position=position)
        line.messages, line.user, line.is_inbox = opened.messages, account.name, folder.role == "inbox"
        if use := self.named.get(folded(folder.name)):
            line.use, line.is_named = use, True
        elif folder.role in ("inbox", "junk", "other") and opened.messages and account.is_view(folder):
            line.leave_out(WHY_LEFT_OUT["view"])
        elif folder.role == "junk":
            line.use = "spam"
        elif folder.role in WHY_LEFT_OUT:
            line.leave_out(WHY_LEFT_OUT[folder.role])
        elif known.use == "left out" and self.refresh:
            line.leave_out("it looked like spam at the last full training")
        if line.use != "left out":
            criteria, since = self._criteria(line, known), date.today() - timedelta(RECENT_DAYS)
            line.uids = account.search(folder, opened, criteria)
            line.recent = len(line.uids and account.search(folder, opened, [*criteria, "SINCE", since]))
        return line

    def _criteria(self, line: _ServerFolder, known: Position) -> imap.Criteria:
        # Unread mail in an inbox may be spam that we missed and that its owner has not seen yet.
        criteria: list[str | date] = ["UNDELETED", *(["SEEN"] if line.is_inbox else [])]
        if self.refresh:
            criteria += ["BEFORE", self._settled_before]
            if known.validity == line.position.validity and known.next_uid > 1:
                # A message that is moved keeps its date of arrival, and gets a new UID.
                criteria += ["OR", "SINCE", date.fromordinal(known.day), "NOT", "UID", f"1:{known.next_uid - 1}"]
        return criteria

    def _choose(self, lines: Sequence[_ServerFolder], total: int) -> None:
        """Cut each folder's offer down to its fair share."""
        offers = [Offer(line.user, line.use == "spam", line.recent, len(line.uids) - line.recent) for line in lines]
        for line, number in zip(lines, fair_numbers(total, offers), strict=True):
            line.uids = line.uids[:number]
            if self.refresh and line.needs_check and 0 < number < MIN_JUDGED:
                line.leave_out("it is new, and has too little mail to be checked yet")
                line.uids = ()

    def _samples(self, line: _ServerFolder, step: Callable[[], object]) -> Iterator[Sample]:
        with _reporting(self._failed):
            for fetched in line.account.messages(line.folder, line.uids):
                step()
                if isinstance(fetched, imap.Unread):
                    self._failed(fetched.error)
                    # The next refresh starts again from this message.
                    line.position = line.position._replace(next_uid=min(line.position.next_uid, fetched.uid))
                    continue
                name = f"{line.user}: {line.name}, UID {fetched.uid}"
                try:
                    outline = split_message(fetched.raw)
                    if not may_be_our_mistake(outline, line.use == "spam", self.refresh):
                        yield Sample.of(outline, name, fetched.received, line.account.user)
                except UnlearnableError:
                    continue  # The admin did not pick this message, and a test message in Junk is no fault.
                except Exception as error:
                    self._failed(reading_fault(name, error))
            line.is_read = True

    def _new_positions(self) -> Iterator[Position]:
        for line in self._lines:
            position = line.position
            if line.use == "left out" and line.is_checked:
                # A refresh judges a known folder by one night's mail, which is too little to leave it out for good.
                yield position._replace(use="" if self.refresh and position.use != "unchecked" else "left out")
            elif line.use != "left out" and line.is_read and not line.needs_check:
                yield position if line.is_named else position._replace(use="")

    def save_positions(self, site: Site) -> None:
        with site.database.writing() as connection:
            earlier = [Position(*row) for row in connection.execute(positions.delete().returning(positions))]
            merged = {position.folder: position for position in (*earlier, *self._new_positions())}
            site.database.insert_many(connection, positions, list(merged.values()))
            NAMED_FOLDERS.set(connection, self.named)
