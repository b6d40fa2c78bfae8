"""The record of one decision, and leaving records on disk for the database. Records hold no message text."""

import os
import random
import time

import msgspec

from milterd.filtering.policy import Action
from milterd.storage.files import write_file
from milterd.storage.layout import Store

RANDOM_BITS = 21


def new_reference() -> str:
    """Return 16 hexadecimal digits that name one decision, and sort by time."""
    return f"{time.time_ns() // 1_000_000 << RANDOM_BITS | random.getrandbits(RANDOM_BITS):016x}"


def reference_time(reference: str) -> float:
    return (int(reference, 16) >> RANDOM_BITS) / 1000


class Record(msgspec.Struct, array_like=True, gc=False):
    """This is a stored format: add fields only at the end, with a default."""

    reference: str
    host: str
    queue_id: str
    client: str
    sender: str
    recipients: list[str]
    author: str
    """The address in From."""
    message_id: str
    action: Action
    reason: str
    score: float | None
    model: str
    seconds: float
    other_filter: bool | None = None
    """In shadow mode, whether the site's other filter called it spam."""

    @property
    def time(self) -> float:
        return reference_time(self.reference)

    @property
    def disagrees(self) -> bool:
        return self.other_filter is not None and self.other_filter != (self.action != "pass")


def leave_records(store: Store, records: list[Record]) -> None:
    write_file(store.decision_outbox / f"{time.time_ns()}-{os.getpid()}", msgspec.msgpack.encode(records), sync=False)
