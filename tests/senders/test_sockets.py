"""The edges of a sender's standing, at the daemon's sockets."""

import re
import shutil
import urllib.request

import pytest

from milterd.config import Config
from milterd.senders import rules
from milterd.storage.site import Site
from tests import made_up
from tests.rigs.dns import signed
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.mail import HAM, SPAM
from tests.rigs.postfix import Postfix
from tests.senders.support import GOOD_CLIENT, mail_from, reason
from tests.spamd.site import SpamdSite

ANN = "ann@example.test"
PADDING = b"X-Padding: %b\n" % (b"x" * 900) * 1300
"""More headers than the milter keeps."""


@pytest.fixture(scope="module")
def daemon(trained_original, tmp_path_factory, dns):
    store = shutil.copytree(trained_original, tmp_path_factory.mktemp("edges") / "store", symlinks=True)
    site = Site(Config(store=str(store)))
    rules.set_rules(site, "allow", ["@shop.example", "@bank.example"], made_by="root")
    rules.set_rules(site, "block", ["@pests.example"], made_by="root")
    site.close()
    settings = {
        "policy": {"previous_filter": True, "tag_subject": True},
        "dns": {"nameservers": [dns.nameserver]},
        "metrics": {"listen": f"{LOOPBACK}:{free_port()}"},
    }
    with SpamdSite(store, settings) as running:
        yield running


def reason_for(daemon, raw):
    with daemon.connect(client_address=GOOD_CLIENT) as client:
        return client.send(raw, sender="a@shop.example").header("X-Milterd").partition(" reason=")[2]


def with_last_headers(raw, lines):
    return raw.replace(b"\n\n", b"\n" + lines + b"\n", 1)


def test_nothing_can_be_hidden_behind_too_many_headers(daemon):
    second_from = with_last_headers(mail_from("a@shop.example", SPAM), PADDING + b"From: boss@evil.example\n")
    assert reason_for(daemon, second_from) == "allow-ignored:no-single-from"
    flagged = with_last_headers(HAM, PADDING + b"X-Spam: No\n" * 1500 + b"X-Spam: Yes\n")
    assert reason_for(daemon, flagged) == "previous-filter"
    assert reason_for(daemon, PADDING + b"Content-Type: application/zip; name=a.exe\n\nMZ\n") == "program"


@pytest.mark.parametrize("protocol", [2, 4, 6])
def test_a_signature_over_exact_headers_verifies_with_each_protocol_version(daemon, protocol):
    raw = signed(mail_from("a@bank.example", SPAM, To=ANN), "bank.example", canonicalize="simple/simple")
    with Postfix(daemon.address, main_cf=f"milter_protocol = {protocol}") as postfix:
        postfix.send(raw, "a@bank.example")
        assert reason(postfix.wait_for_mail()[0]) == "allowed:dkim"


@pytest.mark.parametrize(("helo", "expected"), [("shop.example", "allowed:spf"), ("\udcff", "allow-ignored:no-proof")])
def test_the_helo_name_stands_for_a_null_sender(daemon, helo, expected):
    with daemon.connect(client_address=GOOD_CLIENT, client_name=helo) as client:
        assert client.send(mail_from("a@shop.example", SPAM), sender="").header("X-Milterd").endswith(expected)
    assert "Traceback" not in daemon.log


def test_spamd_applies_the_sites_rules(daemon):
    assert reason(daemon.spamc(mail_from("a@pests.example", HAM)).stdout) == "blocked"
    assert reason(daemon.spamc(signed(mail_from("a@bank.example", SPAM), "bank.example")).stdout) == "allowed:dkim"


def test_our_tag_in_the_subject_does_not_keep_a_rescued_sender_from_being_verified(daemon):
    raw = signed(
        mail_from("a@supplier.example", made_up.message(True, 7000)), "supplier.example", "ed", "simple/simple"
    )
    tagged = daemon.spamc(raw).stdout
    assert b"Subject: ***SPAM*** " in tagged
    daemon.spamc(tagged, "-L", "ham", "-u", ANN)
    daemon.wait_until(lambda: "a@supplier.example" in daemon.run("senders", "list", "--for", ANN).stdout, "the rule")


def test_learn_for_a_reporter_makes_a_rule_and_undo_withdraws_it(daemon):
    def listed():
        return daemon.run("senders", "list", "--for", "bob@example.test").stdout

    raw = signed(mail_from("editor@news.example", made_up.message(False, 7001)), "news.example")
    daemon.run("learn", "--spam", "--reporter", "Bob@example.test", stdin=raw)
    assert re.search(r"block +editor@news.example .* all mail", listed())
    daemon.run("learn", "--undo", "--reporter", "bob@example.test")
    assert "no rules" in listed()


def test_the_metrics_and_the_list_show_what_matched(daemon):
    assert reason_for(daemon, mail_from("a@shop.example", SPAM)) == "allowed:spf"
    daemon.wait_for_log("reason=allowed:spf")
    with urllib.request.urlopen(f"http://{daemon.config['metrics']['listen']}/metrics") as answer:
        assert re.search(rb'milterd_sender_reasons_total{proof="spf",reason="allowed"} [1-9]', answer.read())
    (line,) = [line for line in daemon.run("senders", "list").stdout.splitlines() if "@shop.example" in line]
    assert "never" not in line


def test_spf_of_a_relay_proves_nothing(daemon):
    daemon.reload(daemon.config | {"policy": {"relays": [GOOD_CLIENT]}})
    daemon.wait_until(
        lambda: reason_for(daemon, mail_from("a@shop.example", SPAM)) == "allow-ignored:no-proof", "doubt"
    )
    assert reason_for(daemon, signed(mail_from("a@bank.example", SPAM), "bank.example")) == "allowed:dkim"
