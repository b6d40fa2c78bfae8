"""With the listener from the manual, Postfix checks released mail again, and OpenDKIM does not sign it."""

import re
import shutil
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from milterd.quarantine.digest import send_digests
from tests import made_up
from tests.quarantine.support import MANUAL, decide, documented_listener, listed, open_site, postfix_site, put, states
from tests.rigs import packages
from tests.rigs.machine import LOOPBACK, free_port, need_program, output_of, public_directory
from tests.rigs.mta import DOMAIN, RECIPIENT, wire_form
from tests.rigs.postfix import Postfix
from tests.rigs.processes import Server, accepts_connections
from tests.rigs.sendmail import Sendmail

# GTUBE is always held, whatever the model has learned from the releases of other tests.
SPAM = made_up.GTUBE
FORGERY = f"From: boss@{DOMAIN}\n".encode() + SPAM
PAGE = "http://127.0.0.1:9811/"
MAIN_CF = f"""
smtpd_client_restrictions = permit_mynetworks, check_client_access inline:{{ {{192.0.2.66 = REDIRECT lab@{DOMAIN}}} }}
smtpd_sender_restrictions = check_sender_access inline:{{ {{odd@example.net = FILTER discard:by-the-filter}} }}
smtpd_recipient_restrictions = reject_non_fqdn_helo_hostname, permit_mynetworks, reject_unknown_reverse_client_hostname
mynetworks = 127.0.0.0/8 192.0.2.99
default_transport = discard
virtual_alias_domains = alias.test
virtual_alias_maps = inline:{{ sales@alias.test=cy@{DOMAIN} }}
"""


class OtherMilter(Server):
    stop_signal = signal.SIGKILL

    def prepare(self):
        self.port = free_port()
        self.socket = f"inet:{LOOPBACK}:{self.port}"

    def command(self):
        return [sys.executable, "-P", Path(__file__).with_name("other_milter.py"), f"inet:{self.port}@{LOOPBACK}"]

    def is_ready(self):
        return accepts_connections((LOOPBACK, self.port))


class OpenDkim(OtherMilter):
    """It only signs, so it asks no name server. By its defaults, it signs what comes from loopback."""

    def prepare(self):
        super().prepare()
        self._root = packages.unpacked("opendkim")
        output_of(need_program("openssl", "openssl"), "genrsa", "-out", self.directory / "key", "1024")
        (self.directory / "conf").write_text(
            f"Mode s\nDomain {DOMAIN}\nSelector s\nKeyFile {self.directory}/key\nRequireSafeKeys no\n"
            f"Socket inet:{self.port}@{LOOPBACK}\n"
        )

    def command(self):
        return [self._root / "usr/sbin/opendkim", "-f", "-x", self.directory / "conf"]

    def spawn_options(self):
        return {"env": packages.environment(self._root)}


@pytest.fixture(scope="module")
def servers(trained_original):
    with public_directory() as folder, OtherMilter() as other, OpenDkim() as signer:
        store = shutil.copytree(trained_original, folder / "store", symlinks=True)
        with postfix_site(store, MAIN_CF, f"{other.socket},{signer.socket}", {"web": {"url": PAGE}}) as running:
            yield running


@pytest.fixture
def hold(servers, site):
    """Send spam through Postfix, and return the ID under which it is held."""
    _, postfix = servers

    def send(raw, *names, **how):
        before = set(listed(site))
        with closing(postfix.connect(client=how.get("client", "192.0.2.25"))) as session:
            recipients = [name if "@" in name else f"{name}@{DOMAIN}" for name in names]
            session.sendmail(how.get("sender", "sender@example.net"), recipients, wire_form(raw))
        (held_id,) = set(listed(site)) - before
        return held_id

    return send


@pytest.fixture
def site(servers):
    daemon, _ = servers
    with closing(open_site(daemon.store, smtp=daemon.config["quarantine"]["smtp"], web_url=PAGE)) as site:
        yield site


def test_a_later_milter_refuses_released_mail_and_single_recipients(servers, site, hold):
    _, postfix = servers
    infected, mixed = hold(SPAM + b"EICAR\n", "victim"), hold(SPAM, "ann", "refused")

    results = decide(site, "release", infected, mixed)

    assert [(result.ok, "550" in result.note) for result in results] == [(False, True)] * 2
    assert states(site, mixed) == {"ann": "released", "refused": "held"}
    postfix.wait_for_mail(f"ann@{DOMAIN}")
    assert postfix.delivered(f"victim@{DOMAIN}") == postfix.delivered(f"refused@{DOMAIN}") == []


def test_a_released_forgery_is_not_signed_though_local_mail_is(servers, site, hold):
    _, postfix = servers
    ids = [hold(SPAM, "first"), hold(FORGERY, "fooled")]

    assert all(result.ok for result in decide(site, "release", *ids))
    postfix.send(FORGERY, recipients=[f"local@{DOMAIN}"], port=int(site.config.quarantine.smtp[10:]), client=None)

    assert b"DKIM-Signature" not in postfix.wait_for_mail(f"fooled@{DOMAIN}")[0]
    assert b"DKIM-Signature" in postfix.wait_for_mail(f"local@{DOMAIN}")[0]


def test_sendmail_signs_digests_and_no_released_forgery(tmp_path):
    port = free_port()
    line = re.search(r"DAEMON_OPTIONS\(`Name=digests.*", MANUAL.read_text())[0].replace("10028", str(port))
    with OpenDkim() as signer:
        mc = f"MAIL_FILTER(`opendkim', `S=inet:{signer.port}@{LOOPBACK}')\n{line}"
        with Sendmail((LOOPBACK, free_port()), mc=mc) as sendmail:
            listeners = {"smtp": f"{LOOPBACK}:{sendmail.release_port}", "digest_smtp": f"{LOOPBACK}:{port}"}
            site = open_site(tmp_path, web_url=PAGE, digest_to=(), **listeners)
            put(site, FORGERY)

            send_digests(site, time.time())
            decide(site, "release")

            arrived = sendmail.wait_for_mail(RECIPIENT, 2)
    assert {(b"held as spam" in mail, b"DKIM-Signature" in mail) for mail in arrived} == {(True, True), (False, False)}


def test_access_tables_redirect_and_filter_released_mail(servers, site, hold):
    _, postfix = servers
    ids = [hold(SPAM, "dan", client="192.0.2.66"), hold(SPAM, "eve", sender="odd@example.net")]

    assert all(result.ok for result in decide(site, "release", *ids))

    postfix.wait_for_mail(f"lab@{DOMAIN}")
    postfix.wait_until(lambda: re.search(r"to=<eve@.*by-the-filter", postfix.log), "the filter to get its message")
    assert postfix.delivered(f"dan@{DOMAIN}") == postfix.delivered(f"eve@{DOMAIN}") == []


def test_a_content_filter_that_is_copied_from_the_public_listener_gets_released_mail(tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    site = open_site(tmp_path, smtp=address)

    with Postfix(master_cf=f"{documented_listener(address)}\n  -o content_filter=discard:the-scanner") as postfix:
        assert decide(site, "release", put(site))[0].ok

        postfix.wait_until(lambda: "status=sent (the-scanner)" in postfix.log, "the filter to get the message")
        assert postfix.delivered(RECIPIENT) == []


def test_postfix_takes_a_client_that_has_no_name_or_no_address(tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    site = open_site(tmp_path, smtp=address)
    for client, name in (("2001:db8::1", "a.example"), ("192.0.2.1", "[192.0.2.1]"), ("", "x\r\nRSET")):
        put(site, client_address=client, client_name=name)

    with Postfix(master_cf=documented_listener(address), main_cf=MAIN_CF):
        from_ipv6, *others = decide(site, "release")

    assert "check inet_protocols" in from_ipv6.note  # This Postfix has IPv4 alone.
    assert [result.note for result in others] == ["", ""]


def test_digests_reach_the_sites_own_domains_and_no_other(servers, hold):
    daemon, postfix = servers
    hold(SPAM, "flo", "sales@alias.test", "stranger@elsewhere.test", client="192.0.2.99")

    assert "recipients at @elsewhere.test get no digest" in daemon.run("quarantine", "digest", check=False).stderr

    for name in ("flo", "cy"):
        (digest,) = postfix.wait_for_mail(f"{name}@{DOMAIN}")
        assert b"Auto-Submitted: auto-generated" in digest
    postfix.wait_until(lambda: not postfix.queued(), "the queue to empty")
    assert " to=<stranger@elsewhere.test>, relay" not in postfix.log


def test_released_mail_comes_with_the_helo_name_that_its_client_gave(servers, site):
    _, postfix = servers
    before = set(listed(site))
    with closing(postfix.connect(client="192.0.2.25")) as session:
        session.ehlo("greeting.example.net")
        session.sendmail("sender@example.net", [f"hel@{DOMAIN}"], wire_form(SPAM))

    decide(site, "release", *set(listed(site)) - before)

    (released,) = postfix.wait_for_mail(f"hel@{DOMAIN}")
    assert b"Received: from greeting.example.net " in released
