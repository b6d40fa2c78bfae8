"""What a person is told after an action, or asked before it. It waits in memory for the page that comes next."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from flask import g

from milterd.quarantine.index import Choice, HeldMessage

_MAX_VISITORS = 1000
_MAX_NOTICES = 25


class Notice(NamedTuple):
    tone: Literal["good", "note", "bad"]
    text: str
    about: Sequence[HeldMessage] = ()
    """The list puts the focus on the first of these that it shows, and keeps their ticks."""
    subject: str = ""
    """The subject of the message that was acted on, if it was only one."""
    undo_url: str = ""
    offer: tuple[HeldMessage, list[str]] | None = None
    """A released message, and the recipients for whom the page offers to allow its sender."""


class Question(NamedTuple):
    name: str
    choice: Choice
    ids: list[str]


class _Waiting:
    def __init__(self) -> None:
        self.notices = deque[Notice](maxlen=_MAX_NOTICES)
        self.question: Question | None = None


@lru_cache(_MAX_VISITORS)
def waiting_for(visitor: str) -> _Waiting:
    return _Waiting()


def tell(*notices: Notice) -> None:
    waiting_for(g.csrf).notices += notices


def take_notices() -> list[Notice]:
    """Return what this visitor has not yet been told."""
    notices = list(waiting := waiting_for(g.csrf).notices)
    waiting.clear()
    return notices
