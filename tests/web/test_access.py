import socket
import time

import pytest
from msgspec.structs import replace

from milterd.config import WebConfig
from milterd.web import access, logins, throttle
from milterd.web.app import create_app
from tests.quarantine.support import listed, open_site, put
from tests.rigs.daemon import run_milterd
from tests.rigs.machine import public_directory
from tests.web.support import NAME, PASSWORD, Page


def test_nothing_is_shown_or_done_without_a_login(site, visit):
    stranger, held_id = visit(), put(site)
    form = stranger.hidden_fields("/login") | {"action": "delete", "id": held_id}

    answers = [stranger.get(path) for path in ("/", "/overview", f"/message/{held_id}", "/senders")]
    answers.append(stranger.post("/act", data=form))

    assert all(answer.status_code == 303 and answer.location.startswith("/login") for answer in answers)
    assert [stranger.log_in(*wrong).status_code for wrong in ((NAME, ""), ("nobody", PASSWORD), ("\0", "é"))] == [
        403
    ] * 3
    assert listed(site) == [held_id]


def test_logging_in_gives_a_new_private_cookie_and_leads_only_to_our_pages(visit):
    visitor = visit()
    visitor.get("/login")
    before = visitor.get_cookie(access.COOKIE).value

    assert visitor.log_in(" Admin ", path="/login?next=/overview").location == "/overview"

    cookie = visitor.get_cookie(access.COOKIE)
    assert cookie.value != before and cookie.http_only and cookie.same_site == "Lax"
    assert visit().log_in(path="/login?next=//example.net").location == "/"
    headers = visitor.get("/").headers
    assert headers["Cache-Control"] == "no-store" and "default-src 'none'" in headers["Content-Security-Policy"]


def test_a_post_needs_this_sessions_token_and_our_own_site(site, visit, admin):
    held_id, other = put(site), visit()
    other.log_in()
    form = {"action": "delete", "id": held_id}
    own = form | admin.hidden_fields("/")

    answers = [admin.post("/act", data=data) for data in (form, form | {"csrf": "é"}, form | other.hidden_fields("/"))]
    answers += [admin.post("/act", data=own, headers={"Sec-Fetch-Site": kind}) for kind in ("cross-site", "same-site")]
    answers.append(visit().post("/login", data={"name": NAME, "password": PASSWORD}))

    assert [answer.status_code for answer in answers] == [403] * 6
    assert admin.get("/act", query_string=own).status_code == 405
    assert listed(site) == [held_id]
    assert admin.post("/act", data=own).status_code == 303 and listed(site) == []


@pytest.mark.parametrize("end", ["logout", "password", "removal", "age"])
def test_a_session_ends(site, admin, end, monkeypatch):
    token = admin.get_cookie(access.COOKIE).value
    assert admin.is_logged_in()

    if end == "logout":
        admin.post("/logout", data=admin.hidden_fields("/"))
    elif end == "password":
        logins.set_password(site, NAME, PASSWORD)
    elif end == "removal":
        logins.remove(site, NAME)
    else:
        later = time.time() + logins.SESSION_SECONDS + 1
        monkeypatch.setattr(time, "time", lambda: later)

    admin.set_cookie(access.COOKIE, token)
    assert not admin.is_logged_in()


def test_failed_logins_are_limited_whatever_the_client_claims(visit, monkeypatch):
    for number in range(throttle.MAX_FAILURES_OF_NAME_AT_CLIENT):
        assert visit().log_in(password="wrong", headers={"X-Forwarded-For": f"192.0.2.{number}"}).status_code == 403

    assert visit().log_in().status_code == 429
    assert visit().log_in(client="192.0.2.99").status_code == 303
    monkeypatch.setattr(throttle, "FAILURE_SECONDS", 0)
    assert visit().log_in().status_code == 303


def test_guesses_are_limited_across_clients_and_across_names():
    admit = throttle.Throttle().admit

    assert sum(admit(f"192.0.2.{number}", NAME) for number in range(100)) == throttle.MAX_FAILURES_OF_NAME
    assert sum(admit("198.51.100.1", f"name{number}") for number in range(200)) == throttle.MAX_FAILURES_OF_CLIENT


def test_only_our_own_host_names_are_served(visit):
    def status(host):
        return visit().get("/login", environ_overrides={"HTTP_HOST": host}).status_code

    assert {status(host) for host in ("localhost:9811", "127.0.0.1:1", "[::1]:9811", socket.gethostname())} == {200}
    assert status("mail.example.test") == 200  # It is the host in web.url.
    assert {status(host) for host in ("example.net", "localhost.example.net", "127.0.0.1.example.net", "[", "")} == {
        421
    }


def test_a_trusted_proxy_sets_the_prefix_the_scheme_and_the_client(site, visit, caplog):
    site.config = replace(site.config, web=WebConfig(proxy="192.0.2.0/28"))
    visitor = visit(create_app(site, "127.0.0.1"))
    headers = {"X-Forwarded-Prefix": "/spam", "X-Forwarded-Proto": "https", "X-Forwarded-For": "1, 198.51.100.7"}
    proxied = {"client": "192.0.2.1", "headers": headers}

    form = visitor.get("/login", base_url="http://mail.example.net", **proxied)
    assert 'href="/spam/static/page.css"' in form.text
    assert "Secure" in form.headers["Set-Cookie"] and "Path=/spam/" in form.headers["Set-Cookie"]
    assert visitor.get("/", client="192.0.2.16", headers=headers).location == "/login"
    assert visitor.log_in(password="wrong", client="192.0.2.1", headers={"X-Forwarded-For": "1, 198.51.100.7"})
    assert "failed login from 198.51.100.7" in caplog.text
    assert visitor.get("/", **proxied).location == "/spam/login"
    assert visitor.get("/", client="192.0.2.1", headers={"X-Forwarded-Prefix": "//example.net"}).status_code == 400


def test_logins_are_managed_by_command_and_the_page_needs_one(tmp_path):
    def web(*arguments, **options):
        return run_milterd("web", *arguments, "--store", tmp_path, check=False, **options)

    refused = web()
    assert refused.returncode == 1 and "milterd web passwd NAME" in refused.stderr
    assert "10 to 1,000" in web("passwd", "ann", stdin=b"short\n").stderr
    assert "cannot name a login" in web("passwd", "a b", stdin=b"long enough\n").stderr

    web("passwd", "Ann", stdin="\ufeffpass wörd 1\r\n".encode())

    assert web("users").stdout == "ann\n"
    assert logins.log_in(open_site(tmp_path), "ann", "pass wörd 1")
    assert not any("pass wörd".encode() in path.read_bytes() for path in tmp_path.glob("milterd.sqlite*"))
    assert [web("remove", "ann").returncode for _ in range(2)] == [0, 1]


def test_a_login_keeps_its_limits_until_others_are_given(site):
    def web(*arguments):
        return run_milterd("web", *arguments, "--store", site.store.path, stdin=PASSWORD.encode(), check=False)

    assert web("passwd", "ann", "--for", "@Example.com", "Bob@example.org").returncode == 0
    assert "write user@domain or @domain" in web("passwd", "ann", "--for", "example.com").stderr
    assert "--for @example.com" in web("passwd", "ann", "@example.com").stderr

    assert logins.set_password(site, "ann", PASSWORD).scope.names == ("@example.com", "bob@example.org")
    assert web("users").stdout == "admin\nann for @example.com, bob@example.org\n"
    assert logins.set_password(site, "ann", PASSWORD, ["@example.net"]).scope.names == ("@example.net",)


def test_the_server_tells_systemd_and_stops_cleanly(site):
    with public_directory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(60)
        with Page("--store", site.store.path, environment={"NOTIFY_SOCKET": str(folder / "notify")}) as page:
            assert {systemd.recv(100), systemd.recv(100)} == {b"READY=1", b"WATCHDOG=1"}
            assert page.stop() == 0
