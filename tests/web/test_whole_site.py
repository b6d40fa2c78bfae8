"""From a real mail server to a real browser and back: an admin's release, and a recipient's by their digest's link."""

import email
import email.policy
import re

import pytest
from selenium.webdriver import Keys

from tests import made_up
from tests.quarantine.support import held_by, postfix_site
from tests.rigs.daemon import json_lines, run_milterd
from tests.rigs.dns import Dnsmasq, dkim_records, signed
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.mta import DOMAIN, RECIPIENT
from tests.web.support import NAME, PASSWORD, PHONE, Nginx, Page

SPAM = made_up.case("00-base-spam").read_bytes()
ANN, BOB, SHOP = f"ann@{DOMAIN}", f"bob@{DOMAIN}", "offers@shop.example"


def test_an_admin_finds_and_releases_a_message_and_its_near_copy_then_passes(trained_store, browser):
    with postfix_site(trained_store) as (daemon, postfix):
        daemon.run("web", "passwd", NAME, stdin=PASSWORD.encode())
        for raw in (made_up.message(True, 5000), SPAM, made_up.message(True, 5001)):
            postfix.send(raw, sender="raffle@example.net" if raw == SPAM else "other@example.net")
        holding_model = daemon.status()["model"]

        with Page(*daemon.site_options) as page:
            browser.log_in(page.url)
            assert browser.texts("#total") == ["3 messages held"]
            with browser.loading():
                browser.one("[name=q]").send_keys("raffle", Keys.ENTER)
            assert len(browser.ids()) == 1
            browser.follow(".open")
            browser.follow("[value=release]")
            assert browser.texts("#outcome p")[0] == "Released 1 message; learned as ham."

        (copy,) = postfix.wait_for_mail(RECIPIENT)
        assert copy.endswith(SPAM)
        near_copy = SPAM.replace(b"midnight", b"noon").replace(b"Message-ID: <", b"Message-ID: <again-")
        daemon.wait_until(
            lambda: holding_model not in (daemon.send(made_up.message(False, 5000)).header("X-Milterd")),
            "the corrected model",
        )
        postfix.send(near_copy)
        assert len(held_by(daemon)) == 2
        assert [b"noon" in copy for copy in postfix.wait_for_mail(RECIPIENT, 2)] == [False, True]


def offer(number):
    """Return spam from the shop, unlike its other offers, so that learning one of them does not clear the next."""
    headers, _, body = made_up.message(True, 6000 + number).partition(b"\n\n")
    return re.sub(rb"(?m)^From: .*", b"From: " + SHOP.encode(), headers) + b"\n\n" + body


def body_of(raw):
    return raw.partition(b"\n\n")[2]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_recipient_releases_their_copy_by_their_digests_link(trained_store, browser, database, request):
    port, settings = free_port(), {}
    if database == "postgresql":
        settings["database"] = request.getfixturevalue("postgresql").fresh_database()
        run_milterd("database", "move", settings["database"], "--store", trained_store)
    settings["web"] = {"url": f"http://{LOOPBACK}:{port}/milterd/", "proxy": LOOPBACK}
    with (
        Dnsmasq(dkim_records("shop.example")) as dns,
        postfix_site(trained_store, settings=settings | {"dns": {"nameservers": [dns.nameserver]}}) as (
            daemon,
            postfix,
        ),
        Page(*daemon.site_options) as page,
        Nginx(port, page),
    ):

        def held_for(recipient):
            return json_lines(daemon.run("quarantine", "list", "--to", recipient, "--json").stdout)

        postfix.send(signed(offer(1), "shop.example"), SHOP, [ANN, BOB])
        daemon.run("quarantine", "digest")
        digest = email.message_from_bytes(postfix.wait_for_mail(ANN)[0], policy=email.policy.default)
        browser.resize(*PHONE)
        browser.visit(re.search(r'href="(.*?)"', digest.get_body("html").get_content())[1])
        assert browser.texts("#total") == [f"1 message held for {ANN}"]

        browser.follow(".open")
        assert BOB not in browser.page_source
        browser.follow("[value=release]")
        assert f"mail from {SHOP} is allowed" in browser.one("#outcome").text
        assert len(held_for(BOB)) == 1

        postfix.send(signed(offer(2), "shop.example"), SHOP, [ANN, BOB])
        postfix.send(offer(3), SHOP, [ANN])  # This one has no signature, so anyone could have written it.

        assert [body_of(raw) for raw in postfix.wait_for_mail(ANN, 3)[1:]] == [body_of(offer(1)), body_of(offer(2))]
        assert len(held_for(BOB)) == 2 and len(postfix.wait_for_mail(BOB)) == 1  # Bob has had only his digest.
        browser.follow(".top nav a")
        browser.follow(".open")
        assert "did not count" in browser.one("#why .reason").text and "not proved" in browser.one(".author").text
        assert len(postfix.delivered(ANN)) == 3 and browser.get_log("browser") == []

        browser.visit(browser.current_url.partition("/message/")[0] + ")")
        browser.fill(address=BOB)
        browser.follow("button")
        assert settings["web"]["url"].encode() + b"my/" in postfix.wait_for_mail(BOB, 2)[1]
