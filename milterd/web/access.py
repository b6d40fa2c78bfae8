"""Who is asking: a login with a session, or a recipient with the signed link from their digest.

Every view needs one of the two unless it is named here, and every POST needs proof that our own page sent it.
"""

import hashlib
import hmac
import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from flask import Blueprint, abort, current_app, g, make_response, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from milterd.quarantine import links
from milterd.text import printable
from milterd.web import logins
from milterd.web.place import Place
from milterd.web.throttle import FAILURE_SECONDS, Throttle

log = logging.getLogger(__name__)
views = Blueprint("access", __name__)
View = TypeVar("View", bound=Callable[..., Any])

COOKIE = "milterd_session"
LINK_PREFIX = "/my/<link>"
_TOKEN = re.compile(r"[\w-]{43}", re.ASCII)
_OWN_PAGE = re.compile(r"/(overview|senders|message/[0-9a-f]{16})?(\?[!-~]*)?")


def route_for_all(blueprint: Blueprint, path: str, method: str = "GET") -> Callable[[View], View]:
    """Serve a view to logins at `path`, and to recipients at the same path below their link."""

    def add(view: View) -> View:
        blueprint.add_url_rule(path, view_func=view, methods=[method])
        blueprint.add_url_rule(LINK_PREFIX + path, view_func=view, methods=[method], strict_slashes=False)
        return view

    return add


@views.app_url_value_preprocessor
def _take_link(endpoint: str | None, values: dict[str, Any] | None) -> None:
    g.link = values.pop("link", None) if values else None


@views.app_url_defaults
def _keep_link(endpoint: str, values: dict[str, Any]) -> None:
    if g.get("link") and current_app.url_map.is_endpoint_expecting(endpoint, "link"):
        values["link"] = g.link


def _with_cookie(response: Response, token: str) -> Response:
    path = request.script_root + "/"
    response.set_cookie(COOKIE, token, path=path, secure=request.is_secure, httponly=True, samesite="Lax")
    return response


def _check_form(secret: str) -> None:
    """`g.csrf` is the proof that our forms carry. It also names this session or link, without giving it away."""
    g.csrf = secret and hashlib.sha256(f"csrf {secret}".encode()).hexdigest()
    if request.method == "POST":
        is_own = request.headers.get("Sec-Fetch-Site", "same-origin") in ("same-origin", "none")
        if not (is_own and hmac.compare_digest(request.form.get("csrf", "").encode(), g.csrf.encode())):
            abort(403, "That form is out of date, or came from another site. Nothing was changed; reload the page.")


def _to_login() -> Response:
    """After logging in, a person comes back to what they asked for, or to the view in which they tried to act."""
    pages, was_action = [request.full_path], request.method == "POST" and request.endpoint != "access.logout"
    if was_action:
        view = "?".join(urlsplit(request.referrer or "")[2:4])
        pages = [page.removeprefix(request.script_root) for page in (view, Place.of_request().url())]
    wanted = next((page for page in pages if _OWN_PAGE.fullmatch(page)), "/").removesuffix("?")
    return redirect(url_for("access.login", next=None if wanted == "/" else wanted, ended=was_action or None), 303)


@views.before_app_request
def _identify() -> Response | None:
    if request.endpoint == "static" or request.routing_exception:
        return None
    if request.endpoint == "recipients.new_link":  # Anyone may ask, and a form can have no proof of who they are.
        _check_form("")
        return None
    if g.link:  # A link stands alone: a login in the same browser adds nothing to it.
        g.reviewer = links.verify(g.site, g.link)
        if request.endpoint != "recipients.one_click":  # A mail program posts there, and has no form of ours.
            _check_form(g.link)
        return None
    sent = request.cookies.get(COOKIE, "")
    g.token = sent if _TOKEN.fullmatch(sent) else logins.new_token()
    g.reviewer = logins.session_reviewer(g.site, g.token)
    if not g.reviewer and request.endpoint != "access.login":
        return _to_login()
    _check_form(g.token)
    return None


def _login_form(status: int = 200, problem: str = "") -> Response:
    return _with_cookie(make_response(render_template("login.html", problem=problem), status), g.token)


@views.route("/login", methods=["GET", "POST"])
def login() -> Response:
    if request.method != "POST":
        return redirect(url_for("queue.front_page")) if g.reviewer else _login_form()
    throttle: Throttle = current_app.extensions["throttle"]
    client, name = (request.remote_addr or "")[:100], request.form.get("name", "").strip().lower()[:200]
    account = f"{name} {logins.password_hash(g.site, name)}"  # Failures do not count against a new password.
    if not throttle.admit(client, account):
        response = _login_form(429, f"Too many failed attempts. Try again in {FAILURE_SECONDS // 60} minutes.")
        response.headers["Retry-After"] = str(FAILURE_SECONDS)
        return response
    token = logins.log_in(g.site, name, request.form.get("password", ""))
    if token is None:
        log.warning("failed login from %s", printable(client))  # The name is left out: people type passwords there.
        return _login_form(403, "That name and password do not match.")
    throttle.forgive(client, account)
    log.info("%s logged in from %s", name, printable(client))
    wanted = request.args.get("next", "")
    return _with_cookie(redirect(request.script_root + (wanted if _OWN_PAGE.fullmatch(wanted) else "/"), 303), token)


@views.post("/logout")
def logout() -> Response:
    logins.log_out(g.site, g.token)
    return _with_cookie(redirect(url_for("access.login"), 303), logins.new_token())
