"""Take a fair sample of a mail server's folders, and remember how far each has been read."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from milterd.config import Config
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
from milterd.text import counted
from milterd.training.folder_check import MIN_JUDGED
from milterd.training.intake import NAMED_FOLDERS, Intake, NamedFolders, PlanLine, Use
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


class Position(NamedTuple):
    """How far a folder has been read: the messages below `next_uid` that arrived before `day`."""

    folder: str
    """A hash of the account's name and the folder's. It can outlast `senders erase`, so that erased mail stays so."""
    use: str
    """This is "left out" if the folder looked like spam, "unchecked" if it was read on the admin's word, or empty."""
    validity: int
    next_uid: int
    day: int


@dataclass
class _Planned:
    account: Account
    folder: imap.Folder
    row: PlanLine
    position: Position
    uids: list[int] = field(default_factory=list)
    recent: int = 0
    is_read: bool = False

    @property
    def needs_check(self) -> bool:
        row = self.row
        return self.position.use == "unchecked" and row.use == "ham" and not (row.is_named or row.is_inbox)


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


class ServerReading:
    """Call `survey`, `choose` and `read` in turn, and `save_positions` once the samples are stored.

    Without a `site` nothing is known of earlier runs. `named` gives the use of folders that the admin names now.
    """

    def __init__(
        self, site: Site | None, refresh: bool, named: Mapping[str, Use], failed: Callable[[MilterdError], object]
    ) -> None:
        self.refresh, self._failed = refresh, failed
        self.named = {folded(name): use for name, use in named.items()}
        """The use of every folder name that the admin has given, in this run or an earlier one."""
        self._unmatched = {folded(name): name for name in named}
        self._settled_before = date.today() - timedelta(SETTLING_DAYS - 1)
        self._planned: list[_Planned] = []
        self._known: dict[str, Position] = {}
        self._stored = 0
        if site:
            with site.database.reading() as connection:
                self._known = {row.folder: Position(*row) for row in connection.execute(positions.select())}
                counts = samples.count(connection)
                earlier = {folded(name): use for name, use in NAMED_FOLDERS.get(connection).uses.items()}
            self.named = earlier | self.named
            self._stored = counts.spam + counts.ham

    def _row(self, account: Account, folder: imap.Folder, opened: imap.Opened, known: Position | None) -> PlanLine:
        row = PlanLine(folder.name, "ham", messages=opened.messages, user=account.name, is_inbox=folder.role == "inbox")
        self._unmatched.pop(folded(folder.name), None)
        if use := self.named.get(folded(folder.name)):
            row.use, row.is_named = use, True
        elif folder.role in ("inbox", "junk", "other") and opened.messages and account.is_view(folder):
            row.leave_out(WHY_LEFT_OUT["view"])
        elif folder.role == "junk":
            row.use = "spam"
        elif folder.role in WHY_LEFT_OUT:
            row.leave_out(WHY_LEFT_OUT[folder.role])
        elif known and known.use == "left out" and self.refresh:
            row.leave_out("it looked like spam at the last full training")
        return row

    def _criteria(self, planned: _Planned, known: Position | None) -> imap.Criteria:
        # Unread mail in an inbox may be spam that we missed and that its owner has not seen yet.
        criteria: list[str | date] = ["UNDELETED", *(["SEEN"] if planned.row.is_inbox else [])]
        if self.refresh:
            criteria += ["BEFORE", self._settled_before]
            if known and known.validity == planned.position.validity and known.next_uid > 1:
                # A message that is moved keeps its date of arrival, and gets a new UID.
                since = date.fromordinal(known.day)
                criteria += ["OR", "SINCE", since, "NOT", "UID", f"1:{known.next_uid - 1}"]
        return criteria

    def _survey(self, account: Account, folder: imap.Folder) -> _Planned:
        key = hashlib.sha256(f"{account.name}\0{folder.name}".encode(errors="replace")).hexdigest()
        known, opened = self._known.get(key), account.open(folder)
        row, use = self._row(account, folder, opened, known), known.use if known else "unchecked"
        position = Position(key, use, opened.validity, opened.next_uid, self._settled_before.toordinal())
        planned = _Planned(account, folder, row, position)
        if row.use != "left out":
            criteria = self._criteria(planned, known)
            planned.uids = account.search(folder, opened, criteria)
            if planned.uids:
                since = date.today() - timedelta(RECENT_DAYS)
                planned.recent = len(account.search(folder, opened, [*criteria, "SINCE", since]))
        return planned

    def survey(self, accounts: Sequence[Account], step: Callable[[], object]) -> None:
        """Find which messages each folder offers, without fetching any."""
        for account in accounts:
            with closing(account):
                errors = self._survey_account(account)
            if errors:  # A mailbox that cannot be read gives the same error for each of its folders.
                others = f" (and {counted(len(errors) - 1, 'other folder')})" if errors[1:] else ""
                self._failed(MilterdError(errors[0].cause + others, errors[0].fix))
            step()
        if self._unmatched and self._planned:
            name = next(iter(self._unmatched.values()))
            raise MilterdError(f"no user has a folder {name!r}", "give its whole name, as `--dry-run` shows it")

    def _survey_account(self, account: Account) -> list[MilterdError]:
        try:
            folders = account.folders()
        except MilterdError as error:
            return [error]
        errors = []
        for folder in folders:
            try:
                self._planned.append(self._survey(account, folder))
            except MilterdError as error:
                errors.append(error)
        return errors

    def choose(self, config: Config) -> int:
        """Cut each folder's offer down to its fair share, and return how many messages are to be read."""
        total = config.learning.max_samples
        if self.refresh:
            total = max(total - self._stored, total // _REFRESH_SHARE)
        offers = [
            Offer(each.account.name, each.row.use == "spam", each.recent, len(each.uids) - each.recent)
            for each in self._planned
        ]
        for planned, number in zip(self._planned, fair_numbers(total, offers), strict=True):
            del planned.uids[number:]
            if self.refresh and planned.needs_check and 0 < number < MIN_JUDGED:
                planned.row.leave_out("it is new, and has too little mail to be checked yet")
                planned.uids.clear()
        return sum(len(planned.uids) for planned in self._planned)

    def _samples(self, planned: _Planned, step: Callable[[], object]) -> Iterator[Sample]:
        account, row = planned.account, planned.row
        for fetched in account.messages(planned.folder, planned.uids):
            step()
            if isinstance(fetched, imap.Unread):
                self._failed(fetched.error)
                # The next refresh starts again from this message.
                planned.position = planned.position._replace(next_uid=min(planned.position.next_uid, fetched.uid))
                continue
            name = f"{account.name}: {row.name}, UID {fetched.uid}"
            try:
                outline = split_message(fetched.raw)
                if not may_be_our_mistake(outline, row.use == "spam", self.refresh):
                    yield Sample.of(outline, name, fetched.received, account.user)
            except UnlearnableError:
                continue  # The admin did not pick this message, and a test message in Junk is no fault.
            except Exception as error:
                self._failed(reading_fault(name, error))

    def read(self, intake: Intake, step: Callable[[], object]) -> None:
        intake.folders += [planned.row for planned in self._planned]
        for account, own in groupby(self._planned, key=lambda planned: planned.account):
            with closing(account):
                for planned in own:
                    try:
                        for sample in self._samples(planned, step):
                            intake.add(planned.row, sample)
                        planned.is_read = True
                    except MilterdError as error:
                        self._failed(error)
        # Where users disagree on a message, the later label is the one that the others are weighed against.
        intake.waiting.sort(key=lambda waiting: (waiting.folder.use == "spam", waiting.received))

    def _new_positions(self) -> Iterator[Position]:
        for planned in self._planned:
            row, position = planned.row, planned.position
            if row.use == "left out" and row.is_checked:
                # A refresh judges a known folder by one night's mail, which is too little to leave it out for good.
                yield position._replace(use="" if self.refresh and position.use != "unchecked" else "left out")
            elif row.use != "left out" and planned.is_read and (row.is_checked or not planned.needs_check):
                yield position if row.is_named else position._replace(use="")

    def save_positions(self, site: Site) -> None:
        with site.database.writing() as connection:
            earlier = [Position(*row) for row in connection.execute(positions.delete().returning(positions))]
            merged = {position.folder: position for position in (*earlier, *self._new_positions())}
            site.database.insert_many(connection, positions, list(merged.values()))
            NAMED_FOLDERS.set(connection, NamedFolders(self.named))
