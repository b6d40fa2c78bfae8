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
from typing import NamedTuple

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


class Sent(NamedTuple):
    """Numbers of outside recipients."""

    recipients: int = 0
    spammed: int = 0


class Tally(msgspec.Struct):
    """This is a stored format: a new field needs a default."""

    login: str
    switch: Switch = Switch()
    volume: dict[tuple[float, int], Sent] = {}
    """What was sent, by the start of a step of time and the host that counted it."""
    last: dict[int, tuple[float, bool]] = {}
    """The hashes of the last outside recipients, with the time of the last message and whether it was sure spam."""
    limited: float = 0.0
    """The last time at which the hourly limit deferred a message."""

    def sent_since(self, moment: float) -> Sent:
        steps = [sent for (start, _), sent in self.volume.items() if start >= moment]
        return Sent(sum(sent.recipients for sent in steps), sum(sent.spammed for sent in steps))

    def surely_spammed_since(self, moment: float) -> int:
        return sum(is_sure for at, is_sure in self.last.values() if at >= moment)

    def is_held_up(self, now: float) -> bool:
        return self.switch.is_stopped or self.limited > max(now - HOUR, self.switch.time)

    def describe(self, now: float) -> str:
        if self.switch.is_stopped:
            why = f"by {self.switch.by}" if self.switch.by else "for sending spam"
            return f"stopped {why} since {local_time(self.switch.time)}"
        return "at its hourly limit" if self.is_held_up(now) else "sending"

    def trim(self, now: float) -> None:
        self.volume = {step: sent for step, sent in self.volume.items() if step[0] > now - DAY}
        if len(self.last) > LAST_RECIPIENTS:
            self.last = dict(sorted(self.last.items(), key=lambda item: (item[1], item[0]))[-LAST_RECIPIENTS:])

    def merge(self, other: "Tally", now: float) -> None:
        self.switch, self.limited = max(self.switch, other.switch), max(self.limited, other.limited)
        self.volume |= {step: max(sent, self.volume.get(step, sent)) for step, sent in other.volume.items()}
        self.last |= {key: max(sent, self.last.get(key, sent)) for key, sent in other.last.items()}
        self.trim(now)


decode, encode = msgspec.msgpack.Decoder(Tally).decode, msgspec.msgpack.encode


def path_of(store: Store, login: str) -> Path:
    return store.outgoing / blake2b(login.encode(), digest_size=16).hexdigest()


@contextmanager
def editing(store: Store, login: str) -> Iterator[Tally]:
    """Give this host's tally, and save any change to it. After damage it starts empty, and the database refills it."""
    with os.fdopen(open_private(path_of(store, login)), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        tally = Tally(login)
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            tally = decode(file.read())
        before = encode(tally)
        yield tally
        if (changed := encode(tally)) != before:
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
