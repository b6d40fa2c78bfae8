import re

import pytest
from werkzeug.test import Client

from milterd.web import access, logins
from milterd.web.app import create_app
from tests.quarantine.support import Listener, open_site
from tests.web.support import DESKTOP, NAME, PASSWORD, WEB_URL, chromium, page_in_thread


class Visitor(Client):
    """A browser without script, from loopback."""

    def open(self, request, client="127.0.0.1", **options):
        if isinstance(request, str):  # When a redirect is followed, the request is already built.
            options["environ_base"] = {"REMOTE_ADDR": client}
        return super().open(request, **options)

    def hidden_fields(self, path, **options):
        page = self.get(path, **options).text
        return dict(re.findall(r'type="hidden" name="(\w+)" value="([\w.]+)"', page))

    def log_in(self, name=NAME, password=PASSWORD, path="/login", **options):
        form = self.hidden_fields("/login", **options) | {"name": name, "password": password}
        return self.post(path, data=form, **options)

    def is_logged_in(self):
        return self.get("/").status_code == 200


@pytest.fixture
def listener():
    with Listener() as server:
        yield server


@pytest.fixture
def site(trained_store, listener, monkeypatch):
    # The real cost of a password's hash would be most of these tests' time.
    monkeypatch.setattr(logins, "_HASH_METHOD", "scrypt:256:8:1")
    opened = open_site(trained_store, listener=listener, web_url=WEB_URL)
    logins.set_password(opened, NAME, PASSWORD)
    yield opened
    opened.close()


@pytest.fixture
def visit(site):
    """Each call gives a new visitor, by default to one and the same server."""
    usual = create_app(site, "127.0.0.1")
    return lambda app=usual: Visitor(app)


@pytest.fixture
def admin(visit):
    visitor = visit()
    visitor.log_in()
    return visitor


@pytest.fixture(scope="session")
def shared_browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    shared_browser.resize(*DESKTOP)
    shared_browser.get_log("browser")
    return shared_browser


@pytest.fixture
def url(site, browser):
    """The address of a page to which the browser has logged in."""
    with page_in_thread(site) as url:
        cookie = {"url": url, "name": access.COOKIE, "value": logins.log_in(site, NAME, PASSWORD)}
        browser.execute_cdp_cmd("Network.setCookie", cookie)
        yield url
