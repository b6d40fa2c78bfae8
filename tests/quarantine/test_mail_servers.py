"""Holding and releasing through the real daemon, Postfix and Sendmail."""

import re

from tests import made_up
from tests.quarantine.support import held_by, holding, postfix_site
from tests.rigs.daemon import Milterd, json_lines
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.mta import DOMAIN, RECIPIENT, SENDER, wire_form
from tests.rigs.sendmail import Sendmail

SPAM = made_up.case("00-base-spam").read_bytes()
AWKWARD = (
    b"X-Tight:none\nX-Wide:   three\n\tfolded\n" + SPAM + b".\n..\n.dot\nFrom here\n>From there\ncaf\xc3\xa9 \xff\n"
)


def test_case_b_a_refused_release_stays_held_and_the_next_delivers_once(trained_store, listener, tmp_path):
    with Milterd(trained_store, holding(listener.address)) as daemon:
        assert daemon.send(SPAM, recipients=["bob@example.test", "cy@example.test"]).action == "discard"
        (held_id,) = held_by(daemon)

        listener.refuse(".", "452 4.3.1 Insufficient system storage")
        refused = daemon.run("quarantine", "release", held_id, check=False)
        assert refused.returncode == 1 and "452 4.3.1" in refused.stderr
        assert (held_by(daemon), listener.received) == ([held_id], [])

        listener.accept_all()
        for _ in range(2):
            daemon.run("quarantine", "release", held_id)

        (mail,) = listener.received
        assert mail.mail == f"MAIL FROM:<{SENDER}>"
        assert mail.recipients == ["RCPT TO:<bob@example.test>", "RCPT TO:<cy@example.test>"]
        added = mail.data.removesuffix(wire_form(SPAM))
        assert re.fullmatch(rb"Received: .*\r\n(\t.*\r\n)+", added)
        assert held_by(daemon) == []

        other = wire_form(made_up.message(True, 5000))
        (tmp_path / "plain").write_bytes(other)
        (tmp_path / "copying").write_bytes(added + other)
        daemon.run("train")  # So that the model has learned from the release, and changes no more.
        plain, copying = json_lines(daemon.run("score", "--json", tmp_path / "plain", tmp_path / "copying").stdout)
        assert plain["log_odds"] == copying["log_odds"]
        assert daemon.send(added + other).action == "discard"


def test_postfix_delivers_released_mail_unchanged_with_aliases_and_bcc_applied_once(trained_store):
    aliases = f"inline:{{ team@{DOMAIN}=ann@{DOMAIN} {{ bob@{DOMAIN} = bob@{DOMAIN}, copy@{DOMAIN} }} }}"
    main_cf = f"virtual_alias_maps = {aliases}\nalways_bcc = archive@{DOMAIN}\nmyorigin = {DOMAIN}\n"
    with postfix_site(trained_store, main_cf) as (daemon, postfix):
        recipients = [f"team@{DOMAIN}", f"bob@{DOMAIN}", f"zoë@{DOMAIN}"]
        assert postfix.send(b"X-Spam-Flag: NO\n" + AWKWARD, sender="", recipients=recipients).code == 250
        (held_id,) = held_by(daemon)

        daemon.run("quarantine", "release", held_id)

        postfix.wait_for_mail(count=5)
        postfix.wait_until(lambda: not postfix.queued(), "the queue to empty")
        assert len(postfix.delivered()) == 5
        for name in ("ann", "bob", "copy", "archive", "zoë"):
            (copy,) = postfix.delivered(f"{name}@{DOMAIN}")
            assert copy.startswith(b"Return-Path: <>\n") and copy.endswith(AWKWARD)
            assert b"(mail.example.net [192.0.2.25])" in copy and b"UTF8SMTP" in copy
            assert not re.search(rb"(?im)^x-(spam|milterd)", copy)
        assert held_by(daemon) == []

        postfix.send(made_up.GTUBE)
        daemon.run("quarantine", "digest")
        (digest,) = postfix.wait_for_mail(f"postmaster@{DOMAIN}")
        assert held_by(daemon)[0].encode() in digest


def test_postfix_makes_each_bcc_copy_of_partly_held_mail_once(trained_store, monkeypatch):
    ann, bob = f"ann@{DOMAIN}", f"bob@{DOMAIN}"
    main_cf = f"always_bcc = archive@{DOMAIN}\nrecipient_bcc_maps = inline:{{ {bob}=bobs-deputy@{DOMAIN} }}"
    policy = holding("")["policy"] | {"exempt_recipients": [ann]}
    with postfix_site(trained_store, main_cf, settings={"policy": policy}) as (daemon, postfix):
        monkeypatch.setenv("MAIL_CONFIG", str(postfix.config_directory))  # It is then the host's own Postfix.
        daemon.kill()
        daemon.start()
        postfix.send(SPAM, recipients=[ann, bob])
        postfix.send(made_up.GTUBE, recipients=[bob])

        daemon.run("quarantine", "release", "--all")

        postfix.wait_for_mail(bob, 2)
        postfix.wait_until(lambda: not postfix.queued(), "the queue to empty")
        assert [len(postfix.delivered(f"{name}@{DOMAIN}")) for name in ("ann", "archive", "bobs-deputy")] == [1, 2, 2]


def test_sendmail_delivers_released_mail_and_does_not_hold_it_again(trained_store):
    port = free_port()
    with (
        Milterd(trained_store, holding(f"{LOOPBACK}:{port}"), tcp=True) as daemon,
        Sendmail(daemon.address, release_port=port) as sendmail,
    ):
        assert sendmail.send(AWKWARD).code == 250
        (held_id,) = held_by(daemon)

        daemon.run("quarantine", "release", held_id)

        (copy,) = sendmail.wait_for_mail(RECIPIENT)
        assert copy.partition(b"\n\n")[2] == AWKWARD.partition(b"\n\n")[2]
        assert b"X-Tight:none\nX-Wide:   three\n\tfolded\n" in copy and b"(milterd)" in copy
        assert not re.search(rb"(?im)^x-(spam|milterd)", copy)
        assert held_by(daemon) == []


def test_a_large_message_is_held_whole_and_one_over_a_limit_is_tagged(trained_store, listener):
    def spam_of(megabytes):
        return SPAM + b"claim the casino bonus jackpot prize before midnight\n" * (megabytes * 19_000)

    with Milterd(trained_store, holding(listener.address, max_message_mb=3, max_total_mb=3)) as daemon:
        too_large, held, over_quota = (daemon.send(spam_of(megabytes)) for megabytes in (4, 2, 2))

        assert held.action == "discard"
        assert too_large.header("X-Spam-Flag") == over_quota.header("X-Spam-Flag") == "YES"
        daemon.run("quarantine", "release", "--all")
        (mail,) = listener.received
        assert mail.data.endswith(wire_form(spam_of(2)))
