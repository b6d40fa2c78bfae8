"""Who is looking at held mail: whose copies they may see and decide, and how much their labels weigh."""

from collections.abc import Iterable
from typing import NamedTuple

from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope, canonical
from milterd.samples.reports import MAX_REPORTER_CHARACTERS, Rank, Reporter


class Reviewer(NamedTuple):
    name: str
    rank: Rank
    scope: Scope

    @classmethod
    def admin(cls, name: str) -> "Reviewer":
        return cls(name, Rank.ADMIN, WHOLE_SITE)

    @classmethod
    def limited(cls, name: str, scope: Iterable[str]) -> "Reviewer":
        """One model serves every domain, so the admin of a single domain teaches it only at a user's rank."""
        return cls(name, Rank.USER, Scope.of(scope))

    @classmethod
    def recipient(cls, address: str) -> "Reviewer":
        if (name := canonical(address)).startswith("@"):
            raise MilterdError(f"{address[:80]!r} is a whole domain", "write user@domain")
        return cls(name, Rank.USER, Scope((name,)))

    @property
    def sees_all(self) -> bool:
        return self.scope.is_whole_site

    @property
    def is_recipient(self) -> bool:
        return self.scope.names == (self.name,)

    @property
    def reporter(self) -> Reporter:
        if self.rank == Rank.USER:
            return Reporter.user(self.name[:MAX_REPORTER_CHARACTERS])
        return Reporter(self.rank, self.name)

    def name_for(self, decider: str) -> str:
        """Name whoever decided a copy or made a rule, without giving away an address outside the scope.

        A recipient is told no login's name.
        """
        if decider and self.is_recipient:
            return "you" if decider == self.name else "your mail admin"
        is_hidden = "@" in decider and decider != self.name and not self.scope.covers(decider)
        return "another admin" if is_hidden else decider
