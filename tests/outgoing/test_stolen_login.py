"""The story of a stolen login, through real Postfix."""

import shutil
from contextlib import closing

from milterd.config import Config
from milterd.senders.correspondents import hand_over_activity, has_written
from milterd.storage.site import Site
from tests.outgoing.support import WES, strangers
from tests.rigs.daemon import json_lines
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.mail import HAM, SPAM
from tests.rigs.postfix import Postfix
from tests.status.support import Monitored

SENDS_OUT = "default_transport = discard:\nmynetworks = 127.0.0.0/8 192.0.2.0/24"


def test_a_burst_is_stopped_named_and_told_of_once_and_stays_stopped_until_it_is_resumed(trained_store):
    port = free_port()
    settings = {"quarantine": {"smtp": f"{LOOPBACK}:{port}", "digest_to": ["admin@example.test"]}}
    with (
        Monitored(trained_store, settings, workers=2) as daemon,
        Postfix(daemon.address, release_port=port, main_cf=SENDS_OUT) as postfix,
    ):

        def send(raw, recipients, login=WES):
            return postfix.send(raw, WES, recipients, login=login)

        assert send(SPAM, ["ann@example.test"]).code == 250
        assert b"X-Spam" not in postfix.wait_for_mail("ann@example.test")[0]
        burst = [strangers(10) for _ in range(12)]
        replies = [send(SPAM, recipients) for recipients in burst]
        assert [reply.code for reply in replies] == [250] * 4 + [450] * 8 and "sent spam" in replies[-1].text
        assert send(HAM, strangers(500), login="secretary").code == 250

        status = daemon.status()
        assert status["deferred_logins"] == [WES] and any(WES in note for note in status["notes"])
        daemon.wait_for_metrics({f"outgoing_stopped {WES}": 1, "messages_total defer": 8})
        assert WES.encode() in postfix.wait_for_mail("admin@example.test")[0]
        listed = json_lines(daemon.run("outgoing", "list", "--json").stdout)
        assert [(row["login"], row["last_hour"], row["stopped"]) for row in listed] == [
            (WES, 40, True),
            ("secretary", 500, False),
        ]

        assert "outgoing stop" in daemon.run("senders", "block", WES).stderr
        with closing(Site(Config(store=str(daemon.store)))) as site:
            hand_over_activity(site)
            with site.database.reading() as connection:
                assert not any(has_written(connection, WES, recipients[0]) for recipients in burst)

        daemon.restart()
        assert send(HAM, strangers(1)).code == 450
        daemon.run("outgoing", "resume", WES.upper())
        assert send(HAM, strangers(1)).code == 250
        assert "not stopped" in daemon.run("outgoing", "resume", WES, check=False).stderr
        daemon.run("outgoing", "stop", "127.0.0.1")
        assert postfix.send(HAM, client=None).code == 450
        assert len(postfix.delivered("admin@example.test")) == 1

        shutil.rmtree(daemon.store / "outgoing")
        (daemon.store / "outgoing").touch()
        assert {send(SPAM, recipients).code for recipients in burst} == {250}, "a fault of ours stops nobody"
