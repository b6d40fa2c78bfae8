"""What one login has sent lately, and whether it is stopped.

Each host keeps a tally in a small file, which its workers change in turn. Tallies can be merged in any order, and any
number of times, so hosts share them through the database without waiting for it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

import msgspec

from milterd.mail.addresses import MAX_ADDRESS_CHARACTERS, canonical, ip_address_of
from milterd.storage.files import open_private
from milterd.storage.layout import Store
from milterd.text import local_time, printable

HOUR, DAY = 3600, 86_400
STEP_SECONDS = 300
LAST_RECIPIENTS = 200


def login_named(text: str) -> str:
    """Return the one spelling of a login, or of a client's address."""
    name = ip_address_of(text.strip("[]")) or (canonical(text) if "@" in text else text.strip().lower())
    return printable(name)[:MAX_ADDRESS_CHARACTERS]


class Switch(msgspec.Struct, frozen=True, order=True):
    """The latest time at which a login was stopped or resumed. What it sent before then no longer counts against it."""

    time: float = 0.0
    is_stopped: bool = False
    by: str = ""
    """The admin who gave the command. It is empty if milterd stopped the login for sending spam."""


class Tally(msgspec.Struct):
    """This is a stored format: a new field needs a default."""

    login: str
    switch: Switch = Switch()
    volume: dict[tuple[float, int], int] = {}
    """The number of outside recipients, by the start of a step of time and the host that counted them."""
    last: dict[int, tuple[float, bool]] = {}
    """The hashes of the last outside recipients, each with the time of its last message and whether that was spam."""
    limited: float = 0.0
    """The last time at which the hourly limit deferred a message."""

    def recipients_since(self, moment: float) -> int:
        return sum(count for (start, _), count in self.volume.items() if start >= moment)

    def spammed_since(self, moment: float) -> int:
        return sum(is_spam for at, is_spam in self.last.values() if at >= moment)

    def is_held_up(self, now: float) -> bool:
        return self.switch.is_stopped or self.limited > max(now - HOUR, self.switch.time)

    def describe(self, now: float) -> str:
        if self.switch.is_stopped:
            why = f"by {self.switch.by}" if self.switch.by else "for sending spam"
            return f"stopped {why} since {local_time(self.switch.time)}"
        return "at its hourly limit" if self.is_held_up(now) else "sending"

    def trim(self, now: float) -> None:
        self.volume = {step: count for step, count in self.volume.items() if step[0] > now - DAY}
        if len(self.last) > LAST_RECIPIENTS:
            self.last = dict(sorted(self.last.items(), key=lambda item: (item[1], item[0]))[-LAST_RECIPIENTS:])

    def merge(self, other: "Tally", now: float) -> None:
        self.switch, self.limited = max(self.switch, other.switch), max(self.limited, other.limited)
        self.volume |= {step: max(count, self.volume.get(step, 0)) for step, count in other.volume.items()}
        self.last |= {key: max(sent, self.last.get(key, sent)) for key, sent in other.last.items()}
        self.trim(now)


decode = msgspec.msgpack.Decoder(Tally).decode


def path_of(store: Store, login: str) -> Path:
    return store.outgoing / blake2b(login.encode(), digest_size=16).hexdigest()


@contextmanager
def editing(store: Store, login: str) -> Iterator[Tally]:
    """Give this host's tally, and save any change to it. After damage it starts empty, and the database refills it."""
    with os.fdopen(open_private(path_of(store, login)), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        stored, tally = file.read(), Tally(login)
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            tally = decode(stored)
        yield tally
        if (changed := msgspec.msgpack.encode(tally)) != stored:
            file.seek(0)
            file.write(changed)
            file.truncate()


def read(path: Path) -> Tally | None:
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return decode(file.read())
    return None


def changed_since(store: Store, moment: float) -> Iterator[Tally]:
    with os.scandir(store.outgoing) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.stat().st_mtime >= moment and (tally := read(Path(entry))):
                    yield tally
