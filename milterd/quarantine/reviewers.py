"""Who is looking at held mail, and whose copies they may see and decide."""

from collections.abc import Iterable
from typing import NamedTuple

from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope, canonical


class Reviewer(NamedTuple):
    name: str
    scope: Scope

    @classmethod
    def admin(cls, name: str) -> "Reviewer":
        return cls(name, WHOLE_SITE)

    @classmethod
    def limited(cls, name: str, scope: Iterable[str]) -> "Reviewer":
        return cls(name, Scope.of(scope))

    @classmethod
    def recipient(cls, address: str) -> "Reviewer":
        if (name := canonical(address)).startswith("@"):
            raise MilterdError(f"{address[:80]!r} is a whole domain", "write user@domain")
        return cls(name, Scope((name,)))

    @property
    def sees_all(self) -> bool:
        return self.scope.is_whole_site

    @property
    def is_recipient(self) -> bool:
        return self.scope.names == (self.name,)

    def name_for(self, decider: str) -> str:
        """Name whoever decided a copy or made a rule, without giving away an address outside the scope.

        A recipient is told no login's name.
        """
        if decider and self.is_recipient:
            return "you" if decider == self.name else "your mail admin"
        is_hidden = "@" in decider and decider != self.name and not self.scope.covers(decider)
        return "another admin" if is_hidden else decider
