"""Something that needs the admin's attention."""

from typing import Literal

from milterd.errors import MilterdError

State = Literal[
    "not ready", "stopped", "not answering", "no readable model", "skipping all mail", "database fault", "filtering"
]
"""Where several hold, a site's state is the first of them."""


class Note:
    """A note with a `state` is a fault, which puts the site in that state. In JSON a note is its text."""

    def __init__(self, cause: str, fix: str, state: State | None = None) -> None:
        self.cause, self.fix, self.state = cause, fix, state

    @classmethod
    def of(cls, error: MilterdError, state: State | None = None) -> "Note":
        return cls(error.cause, error.fix, state)

    @property
    def is_fault(self) -> bool:
        return self.state is not None

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}" if self.fix else self.cause
