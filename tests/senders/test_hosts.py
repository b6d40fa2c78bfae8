"""Rules and correspondents under running daemons: on two hosts, with the database down, erased, and restored."""

from contextlib import ExitStack

import pytest

from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.mail import HAM, SPAM
from tests.rigs.postgresql import PostgreSQL
from tests.senders.support import GOOD_CLIENT, mail_from

ANN, BOB, PEST, SHOP = "ann@example.test", "bob@example.test", "pest@pests.example", "help@shop.example"
EVERYTHING, NOTHING = ["blocked", "correspondent:spf", "reply"], ["", "", ""]


def write(host, user, to):
    with host.connect(client_address="127.0.0.1") as client:
        client.send(mail_from(user, HAM, Message_ID=f"<{user}>"), sender=user, recipients=[to])


def reason_for(host, author, user, raw=SPAM, **headers):
    with host.connect(client_address=GOOD_CLIENT) as client:
        answer = client.send(mail_from(author, raw, **headers), sender=author, recipients=[user])
    return answer.header("X-Milterd").partition(" reason=")[2]


def wait_for(expected, host, user):
    def known():
        reply = reason_for(host, SHOP, user, In_Reply_To=f"<{user}>")
        return [reason_for(host, PEST, user, HAM), reason_for(host, SHOP, user), reply]

    host.wait_until(lambda: known() == expected, f"the reasons {expected} for {user}")


@pytest.fixture
def server():
    with PostgreSQL() as running:
        yield running


def test_two_hosts_share_them_through_an_outage_an_erasure_and_a_restore(trained_store, server, dns, tmp_path):
    settings = {"dns": {"nameservers": [dns.nameserver]}}
    shared = settings | {"database": server.fresh_database()}
    run_milterd("database", "move", shared["database"], "--store", trained_store)
    with ExitStack() as stack:
        first, second = (stack.enter_context(Milterd(store, shared)) for store in (trained_store, tmp_path / "second"))
        for user in (ANN, BOB):
            first.run("senders", "block", PEST, "--for", user)
            write(first, user, SHOP)
        wait_for(EVERYTHING, second, ANN)
        wait_for(EVERYTHING, second, BOB)
        second.run("database", "backup", tmp_path / "backup.zip")

        server.stop()
        refused = first.run("senders", "block", "@late.example", check=False)
        assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
        second.restart()
        wait_for(EVERYTHING, second, ANN)
        write(second, BOB, "new@shop.example")
        second.wait_until(lambda: reason_for(second, "new@shop.example", BOB), "mail sent during the outage")
        server.start()
        first.wait_until(lambda: reason_for(first, "new@shop.example", BOB), "the other host to hear of it")

        assert "1 rule," in first.run("senders", "erase", "Ann@Example.test").stdout
        for host in (first, second):
            wait_for(NOTHING, host, ANN)
            wait_for(EVERYTHING, host, BOB)

    run_milterd("database", "restore", tmp_path / "backup.zip", "--store", tmp_path / "restored")
    with Milterd(tmp_path / "restored", settings) as restored:
        wait_for(EVERYTHING, restored, ANN)
