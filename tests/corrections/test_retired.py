"""The outboxes of earlier releases. `tests/upgrade` opens those that the releases really wrote."""

import zlib

import msgspec

from milterd.corrections import applying
from milterd.mail.outline import split_message
from tests.corrections.office import ANN, X
from tests.teaching import entries


def test_waiting_labels_and_moves_are_applied_once(office):
    outbox, outline = office.site.store.outbox, zlib.compress(msgspec.msgpack.encode(split_message(office.deliver())))
    sample = {"digest": "old", "name": "waited", "received": 1, "outline": outline, "reading": b"of no use now"}
    move = {"user": ANN, "spam": True, "authors": [X], "is_signed": True, "references": [], "message_id": ""}
    files = {
        "labels/1": {"sample": sample, "spam": True, "reporter": {"rank": 1, "name": ANN}, "time": 1.0},
        "moves/1": move | {"digest": "old", "time": 1.0},
    }
    for name, value in files.items():
        (outbox / name).write_bytes(msgspec.msgpack.encode(value))
    applying.hand_over(office.site)

    assert [(entry.name, entry.reporter, entry.sender) for entry in entries(office.site)] == [("waited", ANN, X)]
    assert office.rules == [f"{X} is blocked for {ANN}: all mail."]
    assert list(outbox.glob("*/*")) == []
