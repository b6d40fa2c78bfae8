"""What only recipients do: turn their daily digest off or on, and get back in when their link no longer works."""

import logging
from concurrent.futures import ThreadPoolExecutor

from flask import Blueprint, abort, current_app, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from milterd.errors import MilterdError
from milterd.quarantine import links
from milterd.quarantine.digest import send_link
from milterd.storage.site import Site
from milterd.text import printable
from milterd.web.access import LINK_PREFIX
from milterd.web.notices import Notice, tell

log = logging.getLogger(__name__)
views = Blueprint("recipients", __name__)

# Links are mailed apart from the request, whose duration would otherwise show which addresses exist.
link_sender = ThreadPoolExecutor(1, "links")


@views.post(LINK_PREFIX + "/digest")
def switch() -> Response:
    is_wanted = request.form.get("wanted") == "yes"
    links.set_digest(g.site, g.reviewer, is_wanted)
    tell(Notice("good", f"The daily email is now {'on' if is_wanted else 'off'}."))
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


@views.get(LINK_PREFIX + "/<path:stray>")
def mangled_link(stray: str) -> Response:
    """A mail program may take the bracket or the full stop after a link for a part of it."""
    return redirect(url_for("queue.front_page"))


def _mail_link(site: Site, address: str) -> None:
    try:
        send_link(site, address)
    except Exception as error:
        log.error("mailing a new link failed: %s", printable(error), exc_info=not isinstance(error, MilterdError))


@views.route("/my/", methods=["GET", "POST"])
def new_link() -> str | Response:
    if not g.site.config.web.url:
        abort(404, "This site has no pages for recipients.")
    if request.method != "POST":
        return render_template("new_link.html", title="Your held mail", is_sent="sent" in request.args)
    if "@" not in (address := request.form.get("address", "")[:400]):
        return render_template("new_link.html", title="That is not an email address")
    if not current_app.extensions["link_throttle"].admit(request.remote_addr or "", address):
        abort(429, "Too many links have been asked for. Look in your mailbox, or try again in a quarter of an hour.")
    link_sender.submit(_mail_link, g.site, address)
    return redirect(url_for("recipients.new_link", sent="yes"), 303)
