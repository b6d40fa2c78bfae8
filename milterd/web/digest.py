"""A recipient turns their daily digest off, or on again."""

from flask import Blueprint, abort, g, redirect, request, url_for
from werkzeug.wrappers import Response

from milterd.quarantine import links
from milterd.web.access import LINK_PREFIX
from milterd.web.notices import Notice, notices

views = Blueprint("digest", __name__)


@views.post(LINK_PREFIX + "/digest")
def switch() -> Response:
    is_wanted = request.form.get("wanted") == "yes"
    links.set_digest(g.site, g.reviewer, is_wanted)
    notices().add(Notice(True, f"The daily email is now {'on' if is_wanted else 'off'}."))
    return redirect(url_for("senders.rules"), 303)


@views.route(LINK_PREFIX + "/digest-off", methods=["GET", "POST"])
def one_click() -> Response:
    """A mail program's Unsubscribe button posts here (RFC 8058). Merely opening the address changes nothing."""
    if request.method != "POST":
        return redirect(url_for("senders.rules"))
    if request.form.get("List-Unsubscribe") != "One-Click":
        abort(400, "Nothing was changed. Turn the daily email off in your settings.")
    links.set_digest(g.site, g.reviewer, False)
    return Response("The daily email is now off.\n")
