"""Read one account over IMAP. Folders are opened read-only and bodies are peeked at, so no flag changes."""

import imaplib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from imapclient import IMAPClient, imap_utf7

from milterd.errors import MilterdError
from milterd.mailboxes.names import Role, role_by_flags, role_by_name, role_within

TIMEOUT_SECONDS = 300  # The first search of a large folder reads every file's date.
MAX_FOLDERS = 2000
MAX_MESSAGE_BYTES = 32 << 20
_MAX_SEARCHED = 80_000  # The answer to a search is one line, and imaplib takes at most a megabyte of it.
_FETCH_MESSAGES, _FETCH_BYTES = 500, 8 << 20
_MAX_FAILURES = 5

Criteria = Sequence[object]


class Folder(NamedTuple):
    name: str
    raw_name: bytes
    role: Role


class Opened(NamedTuple):
    """The state of a folder. Its UIDs, which number the messages, last as long as `validity` stays the same."""

    messages: int
    validity: int
    next_uid: int


class Fetched(NamedTuple):
    uid: int
    received: int
    raw: bytes


def _decoded(raw_name: bytes) -> str:
    try:
        name: str = imap_utf7.decode(raw_name)
    except ValueError:
        name = raw_name.decode(errors="replace")
    return name.encode(errors="replace").decode().replace("\0", "")


class Account:
    """Connects at first use, and again after a fault. Every fault is a MilterdError that names the account."""

    def __init__(self, name: str, user: str, connect: Callable[[], IMAPClient]) -> None:
        self.name, self.user = name, user
        self._connect = connect
        self._client: IMAPClient | None = None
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
                self._client.folder_encode = self._client.normalise_times = False
            yield self._client
        except (OSError, ValueError, imaplib.IMAP4.error) as error:
            self.close()
            place = f"{self.name}'s folder {folder.name}" if folder else self.name
            raise MilterdError(f"cannot read {place}: {self._cause(error)}", "mend that on the server") from None

    def folders(self) -> list[Folder]:
        """List the user's own folders. Those that other users share with them are read as their owners'."""
        with self._session() as client:
            listed = client.list_folders()
            spaces = client.namespace() if client.has_capability("NAMESPACE") else None
        foreign = [prefix for space in (spaces.other, spaces.shared) for prefix, _ in space or ()] if spaces else []
        foreign = [prefix if isinstance(prefix, bytes) else prefix.encode() for prefix in foreign if prefix]
        if len(listed) > MAX_FOLDERS:
            raise MilterdError(f"{self.name} has more than {MAX_FOLDERS:,} folders", "train on the other users")
        roles: dict[bytes, list[Role]] = {}
        found = []
        # A name of digits comes as text. Sorting puts each folder after its parents.
        named = [(name.encode() if isinstance(name, str) else name, flags, mark) for flags, mark, name in listed]
        for raw_name, raw_flags, delimiter in sorted(named, key=lambda entry: entry[0]):
            flags = [flag.decode("latin-1").lower() for flag in raw_flags]
            *parents, own = raw_name.split(delimiter) if delimiter else [raw_name]
            above = roles.get((delimiter or b"").join(parents)) or [role_by_name(_decoded(name)) for name in parents]
            roles[raw_name] = [*above, role_by_flags(flags) or role_by_name(_decoded(own))]
            if {"\\noselect", "\\nonexistent"}.isdisjoint(flags) and not raw_name.startswith(tuple(foreign)):
                found.append(Folder(_decoded(raw_name), raw_name, role_within(roles[raw_name])))
        return found

    def open(self, folder: Folder) -> Opened:
        with self._session(folder) as client:
            state = client.select_folder(folder.raw_name, readonly=True)
        self._open = folder
        return Opened(state.get(b"EXISTS", 0), state.get(b"UIDVALIDITY", 0), state.get(b"UIDNEXT", 0))

    def search(self, folder: Folder, opened: Opened, criteria: Criteria) -> list[int]:
        """Return the UIDs of the matching messages of the open folder, the newest first."""
        if not opened.messages:
            return []
        criteria = [f"{max(opened.messages - _MAX_SEARCHED + 1, 1)}:*", *criteria]
        with self._session(folder) as client:
            # After a migration, the order of the UIDs is not that of arrival.
            uids = client.sort(["ARRIVAL"], criteria) if client.has_capability("SORT") else client.search(criteria)
        return list(uids)[::-1]

    def _fetch(self, folder: Folder, uids: Sequence[int], *items: str) -> dict[int, dict[bytes, Any]]:
        if self._open != folder:
            self.open(folder)
        with self._session(folder) as client:
            return dict(client.fetch(uids, items))

    def _fetch_whole(self, folder: Folder, uids: Sequence[int]) -> Iterator[Fetched]:
        """Fetch messages a few megabytes at a time, less those that are too large and those that have gone."""
        batches: list[list[int]] = [[]]
        room = _FETCH_BYTES
        for uid, facts in self._fetch(folder, uids, "RFC822.SIZE").items():
            if (size := facts.get(b"RFC822.SIZE", 0)) <= MAX_MESSAGE_BYTES:
                if size > room:
                    batches.append([])
                    room = _FETCH_BYTES
                batches[-1].append(uid)
                room -= size
        for batch in batches:
            for uid, facts in self._fetch(folder, batch, "INTERNALDATE", "BODY.PEEK[]").items():
                if raw := facts.get(b"BODY[]"):
                    arrival = facts.get(b"INTERNALDATE")
                    yield Fetched(uid, int(min(arrival.timestamp(), time.time()) if arrival else 0), raw)

    def messages(self, folder: Folder, uids: Sequence[int]) -> Iterator[Fetched | MilterdError]:
        """Yield each message, or the error that it gave. After several errors the last one is raised."""
        uids, failures = sorted(uids), 0
        waiting = [uids[start : start + _FETCH_MESSAGES] for start in range(0, len(uids), _FETCH_MESSAGES)][::-1]
        while waiting:
            unread = dict.fromkeys(waiting.pop())
            try:
                for fetched in self._fetch_whole(folder, list(unread)):
                    del unread[fetched.uid]
                    yield fetched
            except MilterdError as error:
                # One damaged message fails the whole request, and halving the request finds that message.
                if len(rest := list(unread)) > 1:
                    self.open(folder)
                    waiting += [rest[len(rest) // 2 :], rest[: len(rest) // 2]]
                    continue
                if (failures := failures + 1) > _MAX_FAILURES:
                    raise
                yield error
