"""Where in the held mail a person is. Links and forms carry it, so that they come back to it."""

from typing import Any, NamedTuple

from flask import request, url_for

from milterd.quarantine.index import FATES
from milterd.quarantine.search import Filter, Order


class Place(NamedTuple):
    q: str = ""
    state: str = "held"
    sort: Order = "score"
    family: str = ""
    after: str = ""
    """The page begins after this row."""
    through: str = ""
    """The page ends with this row. Rows of the next page then cannot move up unseen when others are dealt with."""
    up_to: str = ""
    """A list of several pages leaves out what was held after this, which could move a row to another page."""
    in_part: str = ""

    @classmethod
    def of_request(cls) -> "Place":
        given = request.args
        return cls(
            given.get("q", "").strip(),
            given["state"] if given.get("state") in FATES else "held",
            "time" if given.get("sort") == "time" else "score",
            *(given.get(name, "") for name in cls._fields[3:]),
        )

    @property
    def filter(self) -> Filter:
        return Filter(self.q, state=self.state, family=self.family, up_to=self.up_to, in_part=bool(self.in_part))

    @property
    def order(self) -> Order:
        return self.sort if self.state == "held" else "closed"

    def url(self, view: str = "queue.front_page", **changes: Any) -> str:
        values = self._asdict() | changes
        return url_for(view, **{key: value for key, value in values.items() if value != self._field_defaults.get(key)})

    def first_page(self, **changes: str) -> str:
        return self.url("queue.front_page", **{"after": "", "through": "", "up_to": ""} | changes)
