"""The list of held mail, and one held message."""

from flask import Blueprint, abort, g, redirect, render_template, request
from werkzeug.wrappers import Response

from milterd.decisions.records import new_reference, reference_time
from milterd.errors import MilterdError
from milterd.quarantine import queries
from milterd.quarantine.index import FATES
from milterd.quarantine.preview import Preview
from milterd.quarantine.search import Filter
from milterd.web.access import route_for_all
from milterd.web.clues import Clues
from milterd.web.notices import take_notices
from milterd.web.place import Place
from milterd.web.senders import rules_in_force

views = Blueprint("queue", __name__)

PAGE = 50
_RECIPIENTS_STATES = ("held", "released", "deleted")


@route_for_all(views, "/")
def front_page() -> str | Response:
    place = Place.of_request()
    up_to = place.up_to or new_reference()
    is_grouped = place.state == "held" and not (place.family or g.link)
    page = queries.page(g.site, g.reviewer, place.filter, place.order, PAGE, place.after, is_grouped, place.through)
    if not page.rows and place.through:
        return redirect(place.url(after=place.through, through=""))
    if not page.rows and (place.after or place.family):
        return redirect(place.first_page() if page.total else place.first_page(family=""))
    outcome = take_notices()
    # The mail of a like address must not take the place of what has just been dealt with.
    if not (page.rows or outcome or place.in_part) and "@" in place.q:
        place = place._replace(in_part="yes")
        page = queries.page(g.site, g.reviewer, place.filter, place.order, PAGE, grouped=is_grouped)
    since = place.filter._replace(up_to="", since=reference_time(up_to) + 0.0005)
    return render_template(
        "list.html",
        place=place,
        here=place._replace(through=page.next or "", up_to=up_to if page.next or place.after else ""),
        page=page,
        is_grouped=is_grouped,
        states=_RECIPIENTS_STATES if g.link else ("held", *FATES),
        up_to=up_to,
        outcome=outcome,
        newer=queries.count(g.site, g.reviewer, since) if place.up_to else 0,
    )


@route_for_all(views, "/message/<held_id>")
def message(held_id: str) -> str:
    place, seen = Place.of_request(), None
    wanted = place.filter._replace(state="held", only=request.args.get("only", ""))
    try:
        entry = queries.get(g.site, g.reviewer, held_id, wanted)
    except queries.UnknownMessage:
        abort(404, "There is no such message here. It may have expired long ago.")
    if entry.state == "held":
        try:
            seen = Preview(g.site, g.reviewer, entry)
        except MilterdError as error:
            g.problems.append(str(error) if g.reviewer.sees_all else "this message cannot be read; ask your mail admin")
    addresses = [copy.address for copy in entry.chosen_copies]
    return render_template(
        "message.html",
        place=place,
        entry=entry,
        seen=seen,
        addresses=addresses,
        only=wanted.only,
        similar=0 if g.link else queries.count(g.site, g.reviewer, Filter(family=entry.family)),
        rules=rules_in_force(entry.summary.author_address, addresses),
        clues=Clues(seen.evidence if seen else []),
        outcome=take_notices(),
    )
