"""One message with different outcomes for its recipients, through a real Postfix and a real Sendmail."""

import random
import re
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from milterd.quarantine.spool import parse_held
from tests import made_up
from tests.rigs.daemon import Milterd, json_lines
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.mail import SPAM, case
from tests.rigs.mta import DOMAIN, wire_form
from tests.rigs.postfix import Postfix
from tests.rigs.sendmail import Sendmail

ANN, BOB, SALES, STRICT = (f"{user}@{DOMAIN}" for user in ("ann", "bob", "sales", "strict"))


def settings(release_port):
    recipients = {ANN: {"quarantine_at": 5}, STRICT: {"reject_at": 5}, SALES: {"tag_at": 50}}
    return {
        "policy": {"recipients": recipients, "internal_networks": []},
        "quarantine": {"smtp": f"{LOOPBACK}:{release_port}"},
    }


def held_files(daemon):
    daemon.run("quarantine", "list")
    return [parse_held(path.name, path.read_bytes()) for path in (daemon.store / "held/indexed").iterdir()]


@pytest.mark.parametrize("mta_class", [Postfix, Sendmail])
def test_a_message_is_held_for_some_and_delivered_to_the_others(trained_store, mta_class):
    port = free_port()
    with Milterd(trained_store, settings(port)) as daemon, mta_class(daemon.address, release_port=port) as mta:
        assert mta.send(SPAM, recipients=[STRICT]).code == 550
        assert mta.send(SPAM, recipients=["Ann+shop@Example.test", BOB, STRICT]).code == 250

        copies = mta.wait_for_mail(count=2)
        ((held, _),) = held_files(daemon)
        assert (list(held.recipients), held.delivered_to) == (["Ann+shop@Example.test"], [BOB, STRICT])
        assert all(b"X-Spam-Flag: YES" in copy and b"ann+" not in copy.lower() for copy in copies)
        daemon.wait_for_log(r": tag .* held=1$")
        (traced,) = json_lines(daemon.run("trace", "--json", ANN).stdout)
        assert [outcome["action"] for outcome in traced["outcomes"].values()] == ["hold", "tag", "tag"]
        assert len(mta.delivered()) == 2

        daemon.run("quarantine", "release", held.id)
        assert b"X-Spam-Flag" not in mta.wait_for_mail(count=3)[-1]
        assert [len(mta.delivered(recipient)) for recipient in (BOB, STRICT)] == [1, 1]


def test_a_recipient_who_is_held_for_still_gets_an_aliass_copy_and_a_lenient_one_gets_no_flag(trained_store):
    aliases = f"virtual_alias_maps = inline:{{ {{ {SALES} = {ANN}, {BOB} }} }}"
    with Milterd(trained_store, settings(1)) as daemon, Postfix(daemon.address, main_cf=aliases) as postfix:
        for recipients in ([ANN, SALES], [SALES, ANN]):
            assert postfix.send(case("15"), recipients=recipients).code == 250

        copies = postfix.wait_for_mail(count=4)
        assert [len(postfix.delivered(recipient)) for recipient in (ANN, BOB)] == [2, 2]
        assert all(b"X-Spam-Flag" not in copy and b"required=50.0" in copy for copy in copies)


@pytest.mark.parametrize("mta_class", [Postfix, Sendmail])
def test_a_held_copy_is_withheld_however_its_recipient_is_spelled(trained_store, mta_class):
    spellings = ["<@relay.test:Ann@Example.test>", f"<Ann <{ANN}>>", f"<ann(c)@{DOMAIN}>"]
    with Milterd(trained_store, settings(1)) as daemon, mta_class(daemon.address) as mta, mta.connect() as session:
        for spelling in spellings:
            session.mail("a@example.net")
            assert [session.docmd("RCPT", f"TO:{to}")[0] for to in (spelling, f"<{BOB}>")] == [250, 250]
            session.data(wire_form(SPAM))

        mta.wait_for_mail(BOB, len(spellings))
        assert (len(held_files(daemon)), len(mta.delivered())) == (len(spellings), len(spellings))


def test_sendmail_delivers_to_a_user_whose_other_address_holds(trained_store):
    second_domain = "LOCAL_CONFIG\nCwother.test"
    with Milterd(trained_store, settings(1)) as daemon, Sendmail(daemon.address, mc=second_domain) as sendmail:
        sendmail.send(SPAM, recipients=[ANN, "ann@other.test"])

        assert b"X-Spam-Flag: YES" in sendmail.wait_for_mail(ANN)[0]
        assert held_files(daemon) == []


def test_postfix_delivers_a_copy_that_it_has_merged_with_one_that_would_be_held(trained_store, monkeypatch):
    merging = f"enable_original_recipient = no\nvirtual_alias_maps = inline:{{ {ANN}={BOB} }}"
    with Milterd(trained_store, settings(1)) as daemon, Postfix(daemon.address, main_cf=merging) as postfix:
        monkeypatch.setenv("MAIL_CONFIG", str(postfix.config_directory))  # It is then the host's own Postfix.
        daemon.kill()
        daemon.start()
        for recipients in ([ANN, BOB], [BOB, ANN]):
            postfix.send(SPAM, recipients=recipients)

        assert len(postfix.wait_for_mail(BOB, 2)) == 2
        assert held_files(daemon) == []


def test_a_client_whose_address_is_unavailable_is_an_outsider(trained_store):
    with Milterd(trained_store) as daemon, Postfix(daemon.address) as postfix:
        postfix.send(SPAM, client="[UNAVAILABLE]")

        assert b"X-Spam-Flag: YES" in postfix.wait_for_mail()[0]
        daemon.wait_for_log(": tag .* client=unknown")


@pytest.mark.parametrize("main_cf", ["", "milter_protocol = 2"])
def test_the_client_is_known_with_each_protocol_version(trained_store, main_cf):
    with Milterd(trained_store) as daemon, Postfix(daemon.address, main_cf=main_cf) as postfix:
        postfix.send(SPAM, client=None)
        postfix.send(SPAM)

        daemon.wait_for_log(r": skip \(internal network\) .* client=127.0.0.1 ")
        daemon.wait_for_log(": tag .* client=192.0.2.25 ")


def test_killing_the_daemon_leaves_each_recipients_copy_delivered_or_held(trained_store):
    kills, share, chance = 8, 30, random.Random(5)

    def numbers(copies):
        return {int(re.search(rb"made-up-(\d+)", copy)[1]) for copy in copies}

    def send(number):
        postfix.wait_until(
            lambda: postfix.send(made_up.message(True, number), recipients=[ANN, BOB]).code == 250, "250"
        )

    sent = range(100_000, 100_000 + kills * share)
    with (
        Milterd(trained_store, settings(1)) as daemon,
        Postfix(daemon.address) as postfix,
        ThreadPoolExecutor(4) as pool,
    ):
        for first in range(0, len(sent), share):
            sending = [pool.submit(send, number) for number in sent[first : first + share]]
            wait(sending[: chance.randrange(15, 23)])
            daemon.kill()  # The other senders are in mid-session.
            daemon.start()
            for sender in sending:
                sender.result()
        postfix.wait_until(lambda: not postfix.queued(), "the queue to empty")
        held = numbers(raw for envelope, raw in held_files(daemon) if list(envelope.recipients) == [ANN])

        assert numbers(postfix.delivered(BOB)) == numbers(postfix.delivered(ANN)) | held == set(sent)
        assert len(held) > len(sent) // 3
