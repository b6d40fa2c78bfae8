"""The queue, one held message, and acting on a selection."""

import logging
from collections import Counter
from typing import Any, NamedTuple

from flask import Blueprint, abort, current_app, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from milterd.decisions.records import new_reference
from milterd.errors import MilterdError
from milterd.quarantine import index
from milterd.quarantine.expiry import expiry_time
from milterd.quarantine.index import FATES, Family, Filter, Order
from milterd.quarantine.indexing import catch_up
from milterd.quarantine.preview import preview
from milterd.quarantine.review import FATE_OF, LABEL_OF, Action, review
from milterd.quarantine.spool import damage_note
from milterd.text import counted
from milterd.web.highlight import Highlighter

log = logging.getLogger(__name__)
views = Blueprint("queue", __name__)

PAGE = 50
MAX_AT_ONCE = 2000
_MAX_PAGE = 1_000_000
_PROBLEMS_SHOWN = 5
_KINDS_SHOWN = 12


class Place(NamedTuple):
    """Where in the queue a person is. Links and forms carry it, so that they come back to it."""

    q: str = ""
    state: str = "held"
    sort: Order = "score"
    family: str = ""
    page: int = 1

    @classmethod
    def of_request(cls) -> "Place":
        given = request.args
        return cls(
            given.get("q", "").strip(),
            given["state"] if given.get("state") in FATES else "held",
            "time" if given.get("sort") == "time" else "score",
            given.get("family", ""),
            min(max(given.get("page", 1, int), 1), _MAX_PAGE),
        )

    @property
    def filter(self) -> Filter:
        return Filter(search=self.q, state=self.state, family=self.family)

    def url(self, view: str = "front_page", **changes: Any) -> str:
        values = self._asdict() | changes
        return url_for(f"queue.{view}", **{key: values[key] for key in values if values[key] != _START.get(key)})


_START = Place()._asdict()


class Notice(NamedTuple):
    ok: bool
    text: str


def _notices() -> list[Notice]:
    """What this session is to be told on its next view of the queue."""
    waiting: dict[str, list[Notice]] = current_app.extensions["notices"]
    return waiting.pop(g.csrf, [])


def _refresh() -> list[Notice]:
    fault = catch_up(g.site)
    return [Notice(False, fault[0].upper() + fault[1:])] if fault else []


@views.get("/")
def front_page() -> str | Response:
    place, problems = Place.of_request(), _refresh()
    wanted, offset = place.filter, (place.page - 1) * PAGE
    with g.site.database.reading() as connection:
        if place.family or place.state != "held":
            order = place.sort if place.state == "held" else "time"
            rows = [Family(entry, 1) for entry in index.find(connection, wanted, order, PAGE + 1, offset)]
        else:
            rows = index.find_families(connection, wanted, place.sort, PAGE + 1, offset)
        is_whole = place.page == 1 and len(rows) <= PAGE
        total = sum(row.messages for row in rows) if is_whole else index.count(connection, wanted)
    if not rows and (place.page > 1 or place.family):
        return redirect(place.url(page=1) if total else place.url(page=1, family=""))
    if note := damage_note(g.site.store):
        problems.append(Notice(False, note))
    return render_template(
        "queue.html",
        place=place,
        rows=rows[:PAGE],
        has_more=len(rows) > PAGE,
        total=total,
        states=("held", *FATES),
        up_to=new_reference(),
        notices=_notices() + problems,
        is_holding=g.site.config.policy.quarantine_at is not None,
    )


@views.get("/message/<held_id>")
def message(held_id: str) -> str:
    problems, seen = _refresh(), None
    with g.site.database.reading() as connection:
        entry = index.get_many(connection, [index.checked_id(held_id)]).get(held_id)
        if entry is None:
            abort(404, "No held message has that ID. It may have expired long ago.")
        copies = index.count(connection, Filter(family=entry.family))
    try:
        seen = preview(g.site, entry)
    except MilterdError as error:
        problems.append(Notice(entry.state != "held", str(error)))
    return render_template(
        "message.html",
        place=Place.of_request(),
        entry=entry,
        seen=seen,
        copies=copies,
        expires=expiry_time(g.site.config.quarantine, entry),
        highlighter=Highlighter(seen.evidence if seen else []),
        notices=problems,
    )


def _selection(place: Place) -> list[str]:
    """A group, or "all", means what matched when the queue was shown: never mail that has come since."""
    ids = request.form.getlist("id")
    ticked = [index.checked_id(family) for family in request.form.getlist("family")[:PAGE]]
    groups = [place.family] if "all" in request.form else ticked
    with g.site.database.reading() as connection:
        for family in groups:
            if len(ids) < MAX_AT_ONCE:
                wanted = Filter(search=place.q, family=family, up_to=index.checked_id(request.form["up_to"]))
                ids += (entry.id for entry in index.find(connection, wanted, limit=MAX_AT_ONCE))
    return list(dict.fromkeys(map(index.checked_id, ids)))[:MAX_AT_ONCE]


def _ask(action: Action, place: Place, ids: list[str]) -> str:
    """A near copy can be a forgery of a good message, so show who sent what before acting on many."""
    with g.site.database.reading() as connection:
        entries = index.get_many(connection, ids).values()
    kinds = Counter((entry.summary.author or entry.summary.sender, entry.summary.subject) for entry in entries)
    return render_template(
        "ask.html",
        action=action,
        place=place,
        messages=len(ids),
        is_capped=len(ids) == MAX_AT_ONCE,
        kinds=kinds.most_common(_KINDS_SHOWN),
        other_kinds=max(len(kinds) - _KINDS_SHOWN, 0),
        fields=[(name, value) for name, value in request.form.items(multi=True) if name != "agreed"],
    )


def _carry_out(action: Action, ids: list[str]) -> list[Notice]:
    results = list(review(g.site, action, ids, g.user))
    done, learned = sum(result.ok for result in results), sum(result.learned for result in results)
    log.info("%s %s %d of %s", g.user, FATE_OF[action], done, counted(len(ids), "message"))
    notices = []
    if done:
        lesson = f", and learned {'it' if done == learned == 1 else f'{learned:,}'} as {LABEL_OF.get(action)}"
        notices.append(Notice(True, f"{FATE_OF[action].title()} {counted(done, 'message')}{lesson * bool(learned)}."))
    notes = Counter((result.ok, result.note) for result in results if result.note)
    for (ok, note), messages in sorted(notes.items())[:_PROBLEMS_SHOWN]:
        notices.append(Notice(ok, f"{'' if ok else f'Could not {action} '}{counted(messages, 'message')}: {note}."))
    return notices


@views.post("/act")
def act() -> str | Response:
    place = Place.of_request()
    action = next((action for action in FATE_OF if action == request.form.get("action")), None)
    if action is None:
        abort(400, "Choose release, confirm or delete.")
    ids = _selection(place)
    is_one = len(ids) == 1 and ids == request.form.getlist("id")
    if ids and not is_one and request.form.get("agreed", type=int) != len(ids):
        return _ask(action, place, ids)
    notices = _carry_out(action, ids) if ids else [Notice(False, "Nothing was selected, so nothing was changed.")]
    current_app.extensions["notices"][g.csrf] = notices
    return redirect(place.url(), 303)
