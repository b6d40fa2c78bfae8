"""Read one account over IMAP. Folders are opened read-only and bodies are peeked at, so no flag changes."""

import imaplib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from typing import Any, NamedTuple

from imapclient.datetime_util import format_criteria_date
from imapclient.response_parser import parse_fetch_response, parse_response

from milterd.errors import MilterdError
from milterd.mailboxes.names import Role, decoded, role_by_flags, role_by_name, role_within

TIMEOUT_SECONDS = 300  # The first search of a large folder reads every file's date.
MAX_FOLDERS = 2000
MAX_MESSAGE_BYTES = 32 << 20
_MAX_SEARCHED = 80_000  # The answer to a search is one line, and imaplib takes at most a megabyte of it.
_FETCH_MESSAGES, _FETCH_BYTES = 500, 8 << 20
_MAX_FAILURES = 5
# imapclient's parser takes the [ of a name such as [todo for the start of a section, so names are read here.
_NAME = rb'(?:"((?:[^"\\]|\\.)*)"|\{\d+\}(.*)|(\S+?))'
_LISTED = re.compile(rb'\(([^()]*)\) (?:"\\?(.)"|NIL) ' + _NAME, re.DOTALL)
_HOME = re.compile(rb"\d+ \(X-MAILBOX %b\)" % _NAME, re.DOTALL)

Criteria = Sequence[str | date]


class Folder(NamedTuple):
    name: str
    raw_name: bytes
    role: Role


class Opened(NamedTuple):
    """The state of a folder. Its UIDs, which number the messages, last as long as `validity` stays the same."""

    messages: int
    validity: int
    next_uid: int


class Unread(NamedTuple):
    uid: int
    error: MilterdError


class Fetched(NamedTuple):
    uid: int
    received: int
    raw: bytes


def _lines(answer: Sequence[Any]) -> list[bytes]:
    """imaplib gives a line that holds a literal as a pair, and the rest of that line as the next item."""
    lines: list[bytes] = []
    goes_on = False
    for item in answer:
        text = b"".join(item) if isinstance(item, tuple) else item or b""
        lines.append(lines.pop() + text if goes_on else text)
        goes_on = isinstance(item, tuple)
    return lines


def _name(in_quotes: bytes | None, literal: bytes | None, atom: bytes | None) -> bytes:
    return literal or atom or re.sub(rb"\\(.)", rb"\1", in_quotes or b"")


def quoted(text: bytes) -> bytes:
    return b'"%b"' % re.sub(rb'["\\]', rb"\\\g<0>", text)


def _word(criterion: str | date) -> bytes:
    if isinstance(criterion, date):
        return bytes(format_criteria_date(criterion))
    if not criterion.isprintable():
        raise ValueError("a search holds a control character")
    return criterion.encode() if re.fullmatch(r"[\w:*,]+", criterion, re.ASCII) else quoted(criterion.encode())


def _answer(result: tuple[str, list[Any]]) -> list[Any]:
    status, items = result
    if status != "OK":
        raise imaplib.IMAP4.error(b" ".join(_lines(items)).decode(errors="replace"))
    return [item for item in items if item is not None]


class Account:
    """Connects at first use, and again after a fault. Every fault is a MilterdError that names the account."""

    def __init__(self, name: str, user: str, connect: Callable[[], imaplib.IMAP4]) -> None:
        self.name, self.user = name, user
        self._connect = connect
        self._client: imaplib.IMAP4 | None = None
        self._capabilities: list[bytes] = []
        self._open: Folder | None = None

    def close(self) -> None:
        client, self._client, self._open = self._client, None, None
        if client:
            with suppress(OSError, imaplib.IMAP4.error):
                client.logout()
            with suppress(OSError):
                client.shutdown()

    def _cause(self, error: Exception) -> str:
        return str(error)

    @contextmanager
    def _session(self, folder: Folder | None = None) -> Iterator[Any]:
        try:
            if not self._client:
                self._client = self._connect()
                self._capabilities = _answer(self._client.capability())[-1].upper().split()
            yield self._client
        except (OSError, ValueError, imaplib.IMAP4.error) as error:
            self.close()
            place = f"{self.name}'s folder {folder.name}" if folder else self.name
            raise MilterdError(f"cannot read {place}: {self._cause(error)}", "mend that on the server") from None

    def folders(self) -> list[Folder]:
        """List the user's own folders. Those that other users share with them are read as their owners'."""
        with self._session() as client:
            listed = [found for line in _lines(_answer(client.list())) if (found := _LISTED.fullmatch(line))]
            spaces: Any = parse_response(_answer(client.namespace())) if b"NAMESPACE" in self._capabilities else ()
        foreign = tuple(prefix for space in spaces[1:] for prefix, *_ in space or () if prefix)
        if len(listed) > MAX_FOLDERS:
            raise MilterdError(f"{self.name} has more than {MAX_FOLDERS:,} folders", "train on the other users")
        roles: dict[bytes, list[Role]] = {}
        folders = []
        # Sorting puts each folder after its parents.
        for raw_name, raw_flags, delimiter in sorted((_name(*each.groups()[2:]), each[1], each[2]) for each in listed):
            flags = raw_flags.decode("latin-1").lower().split()
            *parents, own = raw_name.split(delimiter) if delimiter else [raw_name]
            above = roles.get((delimiter or b"").join(parents)) or [role_by_name(decoded(name)) for name in parents]
            roles[raw_name] = [*above, role_by_flags(flags) or role_by_name(decoded(own))]
            if {"\\noselect", "\\nonexistent"}.isdisjoint(flags) and not raw_name.startswith(foreign):
                folders.append(Folder(decoded(raw_name), raw_name, role_within(roles[raw_name])))
        return folders

    def open(self, folder: Folder) -> Opened:
        with self._session(folder) as client:
            messages = _answer(client.select(quoted(folder.raw_name), readonly=True))
            numbers = [messages, *(client.response(code)[1] for code in ("UIDVALIDITY", "UIDNEXT"))]
            self._open = folder
            return Opened(*(int(found[-1] or 0) if found else 0 for found in numbers))

    def is_view(self, folder: Folder) -> bool:
        """Tell whether the open folder, which must hold mail, is one of Dovecot's virtual ones. No flag need say so."""
        with self._session(folder) as client:
            try:
                answer = _lines(_answer(client.fetch("*", "(X-MAILBOX)")))
            except imaplib.IMAP4.error:  # Only Dovecot can say in which folder a message really lies.
                return False
        homes = [decoded(_name(*found.groups())) for line in answer if (found := _HOME.fullmatch(line))]
        return any(home.lower() != folder.name.lower() for home in homes)

    def search(self, folder: Folder, opened: Opened, criteria: Criteria) -> list[int]:
        """Return the UIDs of the matching messages of the open folder, the newest first."""
        if not opened.messages:
            return []
        with self._session(folder) as client:
            words = map(_word, [f"{max(opened.messages - _MAX_SEARCHED + 1, 1)}:*", *criteria])
            # After a migration, the order of the UIDs is not that of arrival.
            command = ("SORT", "(ARRIVAL)", "UTF-8") if b"SORT" in self._capabilities else ("SEARCH",)
            return [int(uid) for uid in b" ".join(_answer(client.uid(*command, *words))).split()][::-1]

    def fetch(self, folder: Folder, uids: Sequence[int], *items: str) -> dict[int, dict[bytes, Any]]:
        if not uids:
            return {}
        if self._open != folder:
            self.open(folder)
        with self._session(folder) as client:
            answer = _answer(client.uid("FETCH", ",".join(map(str, uids)), f"({' '.join(items)})"))
            fetched = parse_fetch_response(answer, normalise_times=False)
        return {uid: fetched[uid] for uid in uids if uid in fetched}  # A server may add news of other messages.

    def _fetch_whole(self, folder: Folder, uids: Sequence[int]) -> Iterator[Fetched]:
        """Fetch messages a few megabytes at a time, less those that are too large and those that have gone."""
        batches: list[list[int]] = [[]]
        room = _FETCH_BYTES
        for uid, facts in self.fetch(folder, uids, "RFC822.SIZE").items():
            if (size := facts.get(b"RFC822.SIZE", 0)) <= MAX_MESSAGE_BYTES:
                if size > room:
                    batches.append([])
                    room = _FETCH_BYTES
                batches[-1].append(uid)
                room -= size
        for batch in batches:
            for uid, facts in self.fetch(folder, batch, "INTERNALDATE", "BODY.PEEK[]").items():
                if raw := facts.get(b"BODY[]"):
                    arrival = facts.get(b"INTERNALDATE")
                    yield Fetched(uid, int(min(arrival.timestamp(), time.time()) if arrival else 0), raw)

    def messages(self, folder: Folder, uids: Sequence[int]) -> Iterator[Fetched | Unread]:
        """Yield each message, or the error that it gave. After several errors the last one is raised."""
        uids, failures = sorted(uids), 0
        for start in range(0, len(uids), _FETCH_MESSAGES):
            unread = dict.fromkeys(uids[start : start + _FETCH_MESSAGES])
            with suppress(MilterdError):
                for fetched in self._fetch_whole(folder, list(unread)):
                    del unread[fetched.uid]
                    yield fetched
                continue
            self.open(folder)  # One damaged message fails the whole request, so now each is asked for alone.
            for uid in unread:
                try:
                    yield from self._fetch_whole(folder, [uid])
                except MilterdError as error:
                    if (failures := failures + 1) > _MAX_FAILURES:
                        raise
                    yield Unread(uid, error)
