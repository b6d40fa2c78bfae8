"""Held mail on disk. A file is one line of JSON, the envelope, and then the message exactly as it was received."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from milterd.config import QuarantineConfig
from milterd.errors import MilterdError
from milterd.storage.files import finished_files, writing
from milterd.storage.layout import Store
from milterd.text import counted

MEGABYTE = 1_000_000
MAX_UNINDEXED = 10_000
"""Each of them is measured again for every message that is held."""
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


def _bytes_held(store: Store) -> int:
    """Indexing counts its files into `held_bytes`, so holding a message need not list them all."""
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


def hold(store: Store, limits: QuarantineConfig, envelope: HeldEnvelope, message: Iterable[bytes], size: int) -> None:
    """Return only once the message is safely on disk."""
    if _bytes_held(store) + size > limits.max_total_mb * MEGABYTE:
        raise MilterdError("the quarantine is full (quarantine.max_total_mb)")
    with writing(store.held_new / envelope.id) as file:
        file.write(msgspec.json.encode(envelope) + b"\n")
        file.writelines(message)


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
