"""Put the page together: its views, how values are shown, its errors, and the headers of every answer."""

import time

from flask import Flask, Response, g, render_template, request
from werkzeug.exceptions import HTTPException

from milterd.errors import MilterdError
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site
from milterd.text import counted, local_time, printable
from milterd.web import access, overview, queue
from milterd.web.proxy import Front
from milterd.web.throttle import Throttle

MAX_REQUEST_BYTES = 65_536
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _as_text(value: object) -> object:
    """Beyond escaping markup: a direction override could make a sender or a file name read as something else."""
    return printable(value) if type(value) is str else value


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _age(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def _error_page(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status, title, text = error.code or 500, error.name, error.description
    elif isinstance(error, DatabaseError | OSError):
        status, title, text = 503, "Not available now", str(error)
    else:
        status, title, text = 400, "That cannot be done", str(error)
    return render_template("error.html", title=title, text=text), status


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def create_app(site: Site, listen_host: str) -> Front:
    app = Flask(__name__)
    app.jinja_options = {"finalize": _as_text, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= {
        "age": _age,
        "counted": counted,
        "number": "{:,}".format,
        "size": _size,
        "time": local_time,
    }
    app.extensions["throttle"], app.extensions["notices"] = Throttle(), {}

    @app.before_request
    def share_database() -> None:
        g.site = site

    for views in (access.views, queue.views, overview.views):
        app.register_blueprint(views)
    for kind in (HTTPException, MilterdError, OSError):
        app.register_error_handler(kind, _error_page)
    app.after_request(_add_headers)
    return Front(app, listen_host, site.config.web.proxy)
