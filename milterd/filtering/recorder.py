"""Log each decision and leave it for the database, on a thread of its own, so that mail waits for neither."""

import logging
import os
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from milterd.decisions.records import DECISION_OUTBOX, GATHER_SECONDS, Record
from milterd.filtering.counters import Counters
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Match, Sent
from milterd.senders.rule import Rule
from milterd.storage.layout import Store
from milterd.text import printable

log = logging.getLogger(__name__)

Item = Record | Sent | Rule
"""A decision, one of the site's own messages, or a rule that has matched."""

MAX_WAITING = 20_000
_PIPE_BYTES = 4096  # The most that one write delivers unmixed with another worker's.


def log_line(record: Record) -> bytes:
    score = "" if record.score is None else f" score={record.score} model={record.model}"
    reason = f" ({record.reason})" if record.reason else ""
    others = f"+{record.recipient_count - 1}" if len(record.recipients) > 1 else ""
    held = sum(outcome.action == "hold" for outcome in record.outcomes) + record.unlisted.get("hold", 0)
    line = (
        f"{record.queue_id}: {record.action}{reason}{score} ref={record.reference} client={record.client or 'unknown'}"
        f" from=<{record.sender}> to=<{record.recipients[0] if record.recipients else ''}>{others}"
        + (f" held={held}" if held and record.action != "hold" else "")
        + (f" reason={','.join(labels)}" if (labels := record.labels) else "")
    )
    return printable(line).encode()[: _PIPE_BYTES - 1] + b"\n"


class Recorder:
    def __init__(self, store: Store, counters: Counters) -> None:
        self._store, self._counters = store, counters
        self._queue: SimpleQueue[Item | None] = SimpleQueue()
        self._failing = False
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, item: Item) -> None:
        if self._queue.qsize() < MAX_WAITING:
            self._queue.put(item)
        elif isinstance(item, Record):
            self._counters.count("dropped_records")

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(2)

    def _run(self) -> None:
        while True:
            batch = [self._queue.get()]
            batch += [self._queue.get() for _ in range(self._queue.qsize())]
            records = [item for item in batch if isinstance(item, Record)]
            self._keep(records, batch)
            self._log([record for record in records if not record.is_bare])
            if None in batch:
                return
            time.sleep(GATHER_SECONDS)  # A lone message is logged at once, and a rush in batches.

    def _keep(self, records: list[Record], batch: list[Item | None]) -> None:
        sent = [item for item in batch if isinstance(item, Sent)]
        rules = {(item.sender, item.recipient, item.kind) for item in batch if isinstance(item, Rule)}
        try:
            if sent or rules:
                ACTIVITY_OUTBOX.put(self._store, Activity(sent, [Match(*rule, time.time()) for rule in rules]))
            if records:
                DECISION_OUTBOX.put(self._store, records)
            self._failing = False
        except Exception as error:  # If this thread ended, the worker would log nothing more.
            if not self._failing:
                log.error("cannot keep decisions for `milterd trace`, nor remember sent mail: %s", error)
            self._failing = True

    def _log(self, records: list[Record]) -> None:
        blocks = [b""]
        for record in records:
            self._counters.count_message(record.action, record.seconds)
            for label in record.labels:
                self._counters.count(label)
            line = log_line(record)
            if len(blocks[-1]) + len(line) > _PIPE_BYTES:
                blocks.append(b"")
            blocks[-1] += line
        with suppress(OSError):  # With the log gone, there is nowhere to say so.
            for block in blocks:
                os.write(2, block)
