"""What a person is told after an action. It waits in memory for the page that they are sent on to."""

import threading
import time
from collections import deque
from typing import NamedTuple

from flask import current_app, g

from milterd.quarantine.review import UNDO_SECONDS

_MAX_KEPT = 10_000


class Notice(NamedTuple):
    ok: bool
    text: str
    subject: str = ""
    """The subject of the message that was acted on, if it was only one."""
    undo: str = ""
    """The token that takes the action back."""
    sender: str = ""
    """The sender of a released message, whom the page offers to allow for `recipients`."""
    recipients: tuple[str, ...] = ()


class _Kept(NamedTuple):
    visitor: str
    time: float
    notice: Notice


class Notices:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unseen: deque[_Kept] = deque(maxlen=_MAX_KEPT)
        self._undoable: deque[_Kept] = deque(maxlen=_MAX_KEPT)

    def add(self, *notices: Notice) -> None:
        kept = [_Kept(g.csrf, time.time(), notice) for notice in notices]
        with self._lock:
            self._unseen += kept
            self._undoable += (item for item in kept if item.notice.undo)

    def take(self) -> list[Notice]:
        """Return what this visitor has not yet been told."""
        with self._lock:
            theirs = [item for item in self._unseen if item.visitor == g.csrf]
            for item in theirs:
                self._unseen.remove(item)
        return [item.notice for item in theirs]

    def undoable(self) -> list[Notice]:
        """Return this visitor's actions that can still be undone, the latest first."""
        since = time.time() - UNDO_SECONDS
        with self._lock:
            return [item.notice for item in reversed(self._undoable) if item.visitor == g.csrf and item.time > since]

    def forget_undo(self, token: str) -> None:
        with self._lock:
            for item in [item for item in self._undoable if item.notice.undo == token]:
                self._undoable.remove(item)


def notices() -> Notices:
    kept: Notices = current_app.extensions["notices"]
    return kept
