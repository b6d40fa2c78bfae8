"""Every view needs a login unless it is named here, and every POST needs proof that our own page sent it."""

import hashlib
import hmac
import logging
import re

from flask import Blueprint, abort, current_app, g, make_response, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from milterd.text import printable
from milterd.web import logins
from milterd.web.throttle import FAILURE_SECONDS, Throttle

log = logging.getLogger(__name__)
views = Blueprint("access", __name__)

COOKIE = "milterd_session"
_TOKEN = re.compile(r"[\w-]{43}", re.ASCII)
_OWN_PATH = re.compile(r"/(?:overview|message/[0-9a-f]{16})")


def _with_cookie(response: Response, token: str) -> Response:
    path = request.script_root + "/"
    response.set_cookie(COOKIE, token, path=path, secure=request.is_secure, httponly=True, samesite="Lax")
    return response


@views.before_app_request
def _check_request() -> Response | None:
    if request.endpoint == "static":
        return None
    sent = request.cookies.get(COOKIE, "")
    g.token = sent if _TOKEN.fullmatch(sent) else logins.new_token()
    g.csrf = hashlib.sha256(f"csrf {g.token}".encode()).hexdigest()
    if request.method == "POST":
        is_own = request.headers.get("Sec-Fetch-Site", "same-origin") in ("same-origin", "none")
        if not (is_own and hmac.compare_digest(request.form.get("csrf", "").encode(), g.csrf.encode())):
            abort(403, "That form is out of date, or came from another site. Nothing was changed; reload the page.")
    g.user = logins.session_owner(g.site, g.token)
    if g.user or request.endpoint == "access.login":
        return None
    return redirect(url_for("access.login", next=request.path if _OWN_PATH.fullmatch(request.path) else None), 303)


def _login_form(status: int = 200, problem: str = "") -> Response:
    return _with_cookie(make_response(render_template("login.html", problem=problem), status), g.token)


@views.route("/login", methods=["GET", "POST"])
def login() -> Response:
    if request.method != "POST":
        return redirect(url_for("queue.front_page")) if g.user else _login_form()
    throttle: Throttle = current_app.extensions["throttle"]
    client, name = (request.remote_addr or "")[:100], request.form.get("name", "").strip().lower()[:200]
    if not throttle.admit(client, name):
        response = _login_form(429, f"Too many failed attempts. Try again in {FAILURE_SECONDS // 60} minutes.")
        response.headers["Retry-After"] = str(FAILURE_SECONDS)
        return response
    token = logins.log_in(g.site, name, request.form.get("password", ""))
    if token is None:
        log.warning("failed login from %s", printable(client))  # Not the name: people type passwords there.
        return _login_form(403, "That name and password do not match.")
    throttle.forgive(client, name)
    log.info("%s logged in from %s", name, printable(client))
    wanted = request.args.get("next", "")
    return _with_cookie(redirect(request.script_root + (wanted if _OWN_PATH.fullmatch(wanted) else "/"), 303), token)


@views.post("/logout")
def logout() -> Response:
    logins.log_out(g.site, g.token)
    return _with_cookie(redirect(url_for("access.login"), 303), logins.new_token())
