import re

import pytest
from werkzeug.test import Client

from milterd.web import logins
from milterd.web.app import create_app
from tests.quarantine.support import Listener, open_site
from tests.web.support import NAME, PASSWORD


class Visitor(Client):
    """A browser without script, from loopback."""

    def open(self, *arguments, client="127.0.0.1", **options):
        return super().open(*arguments, environ_base={"REMOTE_ADDR": client}, **options)

    def hidden_fields(self, path, **options):
        page = self.get(path, **options).text
        return dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', page))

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
def site(trained_store, listener):
    opened = open_site(trained_store, listener=listener)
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
