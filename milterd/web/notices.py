"""What a person is told after an action, or asked before it. It waits in memory for the page that comes next."""

import threading
from collections import OrderedDict
from typing import Any, Literal, NamedTuple

from flask import current_app, g

from milterd.quarantine.index import HeldMessage

_MAX_KEPT = 2000
_MAX_NOTICES = 25


class Notice(NamedTuple):
    tone: Literal["good", "note", "bad"]
    text: str
    about: tuple[HeldMessage, ...] = ()
    """The list puts the focus on the first of these that it shows, and keeps their ticks."""
    subject: str = ""
    """The subject of the message that was acted on, if it was only one."""
    undo_url: str = ""
    offer: tuple[HeldMessage, list[str]] | None = None
    """A released message, and the recipients for whom the page offers to allow its sender."""


class Memory:
    """Values that belong to one visitor each. The oldest are dropped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: OrderedDict[tuple[str, str], Any] = OrderedDict()

    def put(self, name: str, value: object) -> None:
        with self._lock:
            self._values[g.csrf, name] = value
            if len(self._values) > _MAX_KEPT:
                self._values.popitem(last=False)

    def take(self, name: str) -> Any:
        with self._lock:
            return self._values.pop((g.csrf, name), None)


def memory() -> Memory:
    kept: Memory = current_app.extensions["memory"]
    return kept


def take_notices() -> list[Notice]:
    """Return what this visitor has not yet been told."""
    return memory().take("notices") or []


def tell(*notices: Notice) -> None:
    memory().put("notices", [*take_notices(), *notices][-_MAX_NOTICES:])
