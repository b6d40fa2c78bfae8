"""The spool, which is the held mail on one host's disk.

A spool file is one line of JSON, the envelope, and then the message exactly as it was received.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from milterd.config import QuarantineConfig
from milterd.decisions.records import Outcome
from milterd.errors import MilterdError
from milterd.storage.files import file_lock, finished_files, open_private, sync_directory, temporary_name
from milterd.storage.layout import Store
from milterd.text import counted

MEGABYTE = 1_000_000
MAX_UNINDEXED = 10_000
"""Each of them is measured again for every message that is held."""
MAX_EVIDENCE = 40
FORMAT_VERSION = 1
HELD_ID = re.compile(r"[0-9a-f]{16}")


class HeldEnvelope(msgspec.Struct, frozen=True, kw_only=True):
    """This is a stored format. Addresses have no angle brackets, and the null sender is empty."""

    format: int = FORMAT_VERSION
    id: str
    """The decision's reference, which also gives its time."""
    host: str
    queue_id: str
    client_address: str
    client_name: str
    sender: str
    sender_options: list[str]
    """MAIL FROM's parameters, such as BODY=8BITMIME."""
    recipients: dict[str, list[str]]
    """Those for whom the message is held, each with its RCPT TO parameters."""
    score: float
    model: str
    delivered_to: list[str] = []
    """The other recipients, to whom the mail server delivered it at once."""
    mailers: dict[str, str] = {}
    """The mail server's name for the way in which it would have delivered to each recipient, such as `virtual`."""
    resolved: dict[str, str] = {}
    """The address that the mail server made of a recipient, if that differs from the spelling."""
    outcomes: dict[str, Outcome] = {}
    """The points and the reasons of each recipient for whom the message is held."""
    proof: str = ""
    """What showed the From address to be true, or why nothing did. It is empty if nobody checked."""
    evidence: list[tuple[str, str, float]] = []
    """The MAX_EVIDENCE strongest items of the model's explanation. The model itself may be gone when a person asks."""
    notes: list[str] = []
    """The notes of that explanation."""
    helo: str = ""

    @property
    def everyone(self) -> list[str]:
        """List all recipients. A recipient's place in this list is their position in the index."""
        return [*self.recipients, *self.delivered_to]

    def is_blocked_for(self, recipient: str) -> bool:
        outcome = self.outcomes.get(recipient)
        return outcome is not None and any(adjustment.code == "blocked" for adjustment in outcome.adjustments)


def bytes_held(store: Store) -> int:
    """Indexing writes the size of its files into `held_bytes`, so holding a message need not list them all."""
    total = 0
    with suppress(FileNotFoundError, ValueError):
        total = int(store.held_bytes.read_bytes())
    with os.scandir(store.held_new) as waiting:
        for number, file in enumerate(waiting, 1):
            if number == MAX_UNINDEXED:
                raise MilterdError(f"{MAX_UNINDEXED:,} held messages are already waiting for the database")
            with suppress(FileNotFoundError):
                total += file.stat().st_size
    return total


def _name_once(store: Store, temporary: Path, path: Path) -> None:
    """Give a file its name, unless another message has that ID. Indexing only moves files from new/ to indexed/."""
    with file_lock(store.locks / "naming"):
        if os.path.lexists(path) or os.path.lexists(store.held_indexed / path.name):
            raise MilterdError(f"another held message has the ID {path.name}")
        temporary.rename(path)


def hold(store: Store, limits: QuarantineConfig, envelope: HeldEnvelope, message: Iterable[bytes], size: int) -> None:
    """Return only once the message is safely on disk."""
    if bytes_held(store) + size > limits.max_total_mb * MEGABYTE:
        raise MilterdError("the quarantine is full (quarantine.max_total_mb)")
    path = store.held_new / envelope.id
    temporary = temporary_name(path)
    try:
        with os.fdopen(open_private(temporary, os.O_EXCL), "wb") as file:
            file.write(msgspec.json.encode(envelope) + b"\n")
            file.writelines(message)
            file.flush()
            os.fsync(file.fileno())
        _name_once(store, temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_directory(store.held_new)


def parse_held(held_id: str, content: bytes) -> tuple[HeldEnvelope, bytes]:
    """Split a spool file into its envelope and its message, or say why it is damaged."""
    first_line, _, message = content.partition(b"\n")
    try:
        envelope = msgspec.json.decode(first_line, type=HeldEnvelope)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise MilterdError("its first line is not an envelope") from None
    if envelope.format > FORMAT_VERSION:
        raise MilterdError("a newer milterd wrote it")
    if envelope.id != held_id or not HELD_ID.fullmatch(held_id):
        raise MilterdError("its name is not the ID in its envelope")
    if not (message and envelope.recipients):
        raise MilterdError("it has no message or no recipient")
    return envelope, message


def damaged_folder(store: Store) -> Path:
    """Files that cannot be indexed wait here for a person. Nothing deletes them."""
    return store.held / "damaged"


def damage_note(store: Store) -> str:
    """Say what waits there, if anything."""
    folder = damaged_folder(store)
    if not (folder.is_dir() and (files := finished_files(folder))):
        return ""
    return (
        f"{counted(len(files), 'damaged spool file')} in {folder}; "
        f"mend each and move it to {store.held_new}, or remove it"
    )
