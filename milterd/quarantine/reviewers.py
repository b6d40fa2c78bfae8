"""Who is looking at held mail: whose copies they may see and decide, and how much their labels weigh."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from milterd.errors import MilterdError
from milterd.learning.reports import MAX_REPORTER_CHARACTERS, Rank, Reporter
from milterd.mail.envelope import mailbox_of


def domain_of(address: str) -> str:
    """Return "@domain" as addresses are compared, or nothing for a bare name."""
    _, at, domain = mailbox_of(address).rpartition("@")
    return at + domain if at else ""


def scope_of(patterns: Iterable[str]) -> tuple[str, ...]:
    """Check a list of addresses and @domains, and return them in the form in which they are compared."""
    scope = []
    for pattern in map(str.strip, patterns):
        if not (re.fullmatch(r"[^\s@<>,*]*@[^\s@<>,*]+", pattern) and pattern.isprintable()):
            raise MilterdError(f"{pattern[:80]!r} is not a recipient", "write user@domain or @domain")
        scope.append(mailbox_of(pattern))
    return tuple(dict.fromkeys(scope))


class Reviewer(NamedTuple):
    name: str
    rank: Rank
    scope: tuple[str, ...] | None
    """The addresses and @domains whose mail this person reviews. None stands for the whole site."""

    @classmethod
    def admin(cls, name: str) -> "Reviewer":
        return cls(name, Rank.ADMIN, None)

    @classmethod
    def limited(cls, name: str, scope: Iterable[str]) -> "Reviewer":
        """One model serves every domain, so the admin of a single domain teaches it only at a user's rank."""
        return cls(name, Rank.USER, scope_of(scope))

    @classmethod
    def recipient(cls, address: str) -> "Reviewer":
        mailbox = mailbox_of(address)
        if mailbox.startswith("@"):
            raise MilterdError(f"{address[:80]!r} is a whole domain", "write user@domain")
        return cls(mailbox, Rank.USER, (mailbox,))

    @property
    def sees_all(self) -> bool:
        return self.scope is None

    @property
    def reporter(self) -> Reporter:
        if self.rank == Rank.USER:
            return Reporter.user(self.name[:MAX_REPORTER_CHARACTERS])
        return Reporter(self.rank, self.name)

    def covers(self, address: str) -> bool:
        return self.scope is None or mailbox_of(address) in self.scope or domain_of(address) in self.scope

    def name_for(self, decider: str) -> str:
        """Name whoever decided a copy or made a rule, without giving away an address outside the scope.

        A recipient is told no login's name.
        """
        if decider and self.scope == (self.name,):
            return "you" if decider == self.name else "your mail admin"
        is_hidden = "@" in decider and decider != self.name and not self.covers(decider)
        return "another admin" if is_hidden else decider
