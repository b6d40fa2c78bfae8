"""Counters in memory that all the daemon's processes share. Each slot has one writer, so none needs a lock."""

import mmap
from bisect import bisect_left
from typing import get_args

import numpy as np

from milterd.config import MAX_WORKERS
from milterd.decisions.adjustments import LABELS
from milterd.decisions.records import Action

SLOTS = 4 * MAX_WORKERS
ACTIONS: tuple[Action, ...] = get_args(Action)
LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0)
EVENTS = ("reload_failures", "hold_failures", "worker_restarts", "dropped_records")
_BUCKETS = [f"bucket{number}" for number in range(len(LATENCY_BOUNDS) + 1)]
_NAMES = (*ACTIONS, *EVENTS, *LABELS, "ready", "seconds", *_BUCKETS)
_COLUMNS = {name: column for column, name in enumerate(_NAMES)}


class Counters:
    """Create it before forking. A slot keeps its counts when a new process takes it over, so totals never fall."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * SLOTS * len(_NAMES))).cast("d")
        self._row = 0

    def use_slot(self, slot: int) -> None:
        self._row = slot * len(_NAMES)

    def set_ready(self, ready: bool) -> None:
        """Say whether this process has a model to score with."""
        self._cells[self._row + _COLUMNS["ready"]] = ready

    def vacate(self, slot: int) -> None:
        self._cells[slot * len(_NAMES) + _COLUMNS["ready"]] = 0

    def count(self, name: str) -> None:
        self._cells[self._row + _COLUMNS[name]] += 1

    def count_message(self, action: Action, seconds: float) -> None:
        self._cells[self._row + _COLUMNS[action]] += 1
        self._cells[self._row + _COLUMNS["seconds"]] += seconds
        self._cells[self._row + _COLUMNS["bucket0"] + bisect_left(LATENCY_BOUNDS, seconds)] += 1

    def totals(self) -> dict[str, float]:
        """Sum over the slots: each action, event and label, "ready", "seconds", and each latency's "bucketN"."""
        return dict(zip(_NAMES, np.array(self._cells).reshape(SLOTS, -1).sum(0).tolist(), strict=True))
