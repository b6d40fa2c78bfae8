"""Put the page together: its views, its errors, and the headers of every answer."""

import logging

from flask import Flask, Response, g, render_template, request
from werkzeug.exceptions import HTTPException

from milterd.errors import MilterdError
from milterd.quarantine.indexing import refresh
from milterd.quarantine.links import BadLink
from milterd.quarantine.search import UNDO_SECONDS
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site
from milterd.web import access, actions, overview, queue, recipients, senders, wording
from milterd.web.proxy import Front
from milterd.web.throttle import Throttle

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 65_536
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _error_page(error: Exception) -> tuple[str, int]:
    status, title, text = 400, "That cannot be done", str(error)
    if isinstance(error, HTTPException):
        status, title, text = error.code or 500, error.name, error.description or ""
    elif isinstance(error, BadLink):
        return render_template("new_link.html", title=error.cause), 403
    elif isinstance(error, DatabaseError | OSError):
        log.error("%s", error)
        status, title = 503, "Not available now"
        # The error names the site's files and servers, and anyone may be asking.
        if g.get("link"):
            text = "Your held mail is safe, but cannot be shown just now. Try again later."
        elif not (g.get("reviewer") and g.reviewer.sees_all):
            text = "The page cannot use the database or the store. The log of `milterd web` says why."
    return render_template("error.html", title=title, text=text), status


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def create_app(site: Site, listen_host: str) -> Front:
    app = Flask(__name__)
    app.jinja_options = {"finalize": wording.as_text, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= wording.FILTERS
    app.jinja_env.globals["undo_minutes"] = UNDO_SECONDS // 60
    app.extensions |= {"throttle": Throttle(), "link_throttle": Throttle()}

    @app.before_request
    def share_database() -> None:
        g.site = site

    for views in (access.views, queue.views, actions.views, senders.views, recipients.views, overview.views):
        app.register_blueprint(views)

    @app.before_request
    def index_new_mail() -> None:
        if g.get("reviewer"):
            g.problems = refresh(site, g.reviewer)

    for kind in (HTTPException, MilterdError, OSError):
        app.register_error_handler(kind, _error_page)
    app.after_request(_add_headers)
    return Front(app, listen_host, site.config.web)
