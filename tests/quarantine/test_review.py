import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from milterd.quarantine import claims, review
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.reviewers import Reviewer
from milterd.samples.reports import Rank
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site
from tests import made_up
from tests.quarantine.support import decide, labels, listed, open_site, put, states
from tests.rigs.daemon import MILTERD
from tests.rigs.machine import free_port
from tests.rigs.mta import wire_form


def split_received(data):
    """Our Received field takes three lines."""
    *lines, rest = data.split(b"\r\n", 3)
    return b"\r\n".join(lines), rest


def test_release_sends_the_original_bytes_and_envelope(site, listener):
    raw = b"Subject:no space\n\tfolded  \nX-Odd:  \xe9\n\n.\n..two\nFrom here\n>From there\nX-Spam-Flag: YES\n\xff\n"
    recipients = {"zoë@example.test": ["NOTIFY=NEVER"], '"a b>"@example.test': []}
    options = ["SIZE=10", "BODY=8BITMIME", "SMTPUTF8", "AUTH=<>", "ENVID=x"]
    held_id = put(site, raw, sender="", sender_options=options, recipients=recipients, client_address="2001:db8::1")

    assert decide(site, "release", held_id)[0].ok

    (mail,) = listener.received
    assert mail.mail == "MAIL FROM:<> BODY=8BITMIME SMTPUTF8 ENVID=x"
    assert mail.recipients == ["RCPT TO:<zoë@example.test> NOTIFY=NEVER", 'RCPT TO:<"a b>"@example.test>']
    received, rest = split_received(mail.data)
    assert received.startswith(b"Received: from mail.example.net (mail.example.net [IPv6:2001:db8::1])\r\n\tby mx.")
    assert rest == wire_form(raw)
    assert labels(site) == [(False, Rank.ADMIN, "ann")]
    assert (listed(site), listed(site, state="released")) == ([], [held_id])


def test_forged_verdict_headers_and_client_names_do_not_survive_release(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)
    raw = b"x-spam-flag: YES\nSubject: a\nX-Spam-Status : No,\n\tfolded\nX-Milterd: ref=1\nX-Spammer: b\n\nbody\n"

    decide(site, "release", put(site, raw, client_name="x\r\nBcc: (é"))

    received, rest = split_received(listener.received[0].data)
    assert received.startswith(b"Received: from x??Bcc:??? (")
    assert rest == b"Subject: a\r\nX-Spammer: b\r\n\r\nbody\r\n"


def test_a_line_break_in_an_address_sends_no_command(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)

    (result,) = decide(site, "release", put(site, to=["a@example.test>\r\nRCPT TO:<b@example.test"]))

    assert not result.ok and "line break" in result.note
    assert not listener.received


@pytest.mark.parametrize(
    ("stage", "answer"), [("MAIL", "452 full"), ("RCPT", "550 no"), (".", "452 full"), (".", None)]
)
def test_mail_that_the_server_does_not_accept_stays_held_and_unlearned(tmp_path, listener, stage, answer):
    site = open_site(tmp_path, listener=listener)
    held_id = put(site)
    listener.refuse(stage, answer)

    (result,) = decide(site, "release", held_id)

    assert not result.ok and (answer or "did not say") in result.note
    assert (
        result.entry.id == held_id
        and result.trouble == {"4": "fault", "5": "refused", "": "in doubt"}[(answer or "")[:1]]
    )
    assert (listed(site), labels(site), listener.received) == ([held_id], [], [])
    listener.accept_all()
    assert decide(site, "release", held_id, again=time.time())[0].ok and len(listener.received) == 1


def test_only_accepted_recipients_are_marked_and_none_gets_it_twice(site, listener):
    held_id = put(site, to=["ann@example.test", "bob@example.test"])
    listener.refuse("bob@", "450 later")

    for _ in range(2):
        (result,) = decide(site, "release", held_id)
        assert not result.ok and "bob@example.test: 450 later" in result.note
    assert states(site, held_id) == {"ann": "released", "bob": "held"}

    listener.accept_all()
    assert decide(site, "release", held_id)[0].ok
    assert [mail.recipients for mail in listener.received] == [
        [f"RCPT TO:<{to}@example.test>"] for to in ("ann", "bob")
    ]


def test_a_reviewer_is_told_which_message_may_have_been_delivered(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)
    ids = [put(site), put(site)]
    listener.refuse(".", None)

    sent, untried = decide(site, "release", *ids)

    assert "whether it was delivered" in sent.note and "not tried" in untried.note
    assert set(listed(site)) == set(ids)
    listener.accept_all()
    doubted, other = decide(site, "release", *ids)
    assert (doubted.trouble, other.ok, len(listener.received)) == ("in doubt", True, 1)


def test_a_release_that_is_killed_as_it_sends_leaves_a_doubt(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)
    held_id = put(site)
    (tmp_path / "milterd.yaml").write_text(f"store: {tmp_path}\nquarantine: {{smtp: '{listener.address}'}}")
    release = [*MILTERD, "quarantine", "release", held_id, "--config", tmp_path / "milterd.yaml"]
    with subprocess.Popen(release) as process:
        listener.answer = lambda line, _: process.kill() if line == "." else "250 ok"
    listener.accept_all()

    refused = subprocess.run(release, capture_output=True, text=True)

    assert refused.returncode == 1 and "may have been delivered" in refused.stderr and not listener.received
    assert subprocess.run([*release, "--again"]).returncode == 0 and len(listener.received) == 1


def test_a_limit_on_recipients_is_met_with_several_transactions(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)
    listener.answer = lambda line, recipients: "452 too many" if "RCPT" in line and len(recipients) == 2 else "250 ok"

    assert decide(site, "release", put(site, to=[f"user{number}@example.test" for number in range(5)]))[0].ok

    assert [len(mail.recipients) for mail in listener.received] == [2, 2, 1]


def test_two_people_releasing_at_once_deliver_once(site, listener, monkeypatch):
    monkeypatch.setattr(review, "PATIENCE_SECONDS", 120)
    held_id = put(site)
    index_spool(site)
    listener.answer = lambda *_: time.sleep(0.05) or "250 ok"

    def release(name):
        own = Site(site.config)
        (result,) = decide(own, "release", held_id, held_id.upper(), reviewer=Reviewer.admin(name))
        own.close()
        return result

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(release, ["ann", "bob", "cy"]))

    assert len(listener.received) == 1
    (winner,) = (name for name, result in zip(("ann", "bob", "cy"), results, strict=True) if result.changed)
    assert sorted(result.note for result in results) == ["", *[f"already released by {winner}"] * 2]


def fail(*_):
    raise DatabaseError("the disk is full")


def test_a_delivery_that_the_database_could_not_record_is_reported_and_never_repeated(site, listener, monkeypatch):
    held_id = put(site)
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_settle", fail)
        patch.setattr(review, "apply", fail)
        (first,) = decide(site, "release", held_id)
        assert first.ok and "it was delivered" in first.note and "not learned" in first.note
        with pytest.raises(DatabaseError):
            decide(site, "release", held_id)

    assert decide(site, "release", held_id)[0].note == "already released by ann"
    assert (len(listener.received), listed(site)) == (1, [])


def test_confirm_learns_spam_and_delete_learns_nothing(site, listener):
    confirmed, deleted, waiting = (put(site) for _ in range(3))

    decide(site, "confirm", confirmed)
    decide(site, "delete", deleted)

    assert (labels(site), listed(site)) == ([(True, Rank.ADMIN, "ann")], [waiting])
    late, unknown = decide(site, "release", deleted, "0" * 16)
    assert (late.ok, late.note, unknown.ok, listener.received) == (False, "already deleted by ann", False, [])


def test_gtube_is_released_but_never_learned(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)

    results = [decide(site, action, put(site, made_up.GTUBE))[0] for action in ("release", "confirm")]

    assert [(result.ok, result.learned) for result in results] == [(True, False)] * 2
    assert (len(listener.received), labels(site)) == (1, [])


def test_a_listener_that_is_down_or_unset_is_named(tmp_path, listener):
    listener.address = f"127.0.0.1:{free_port()}"
    site = open_site(tmp_path, listener=listener)
    ids = [put(site), put(site)]

    results = decide(site, "release", *ids)
    assert [result.entry.id for result in results if "check that the mail server listens" in result.note] == ids
    assert "quarantine.smtp is not set" in decide(open_site(tmp_path), "release", *ids)[1].note
    assert set(listed(site)) == set(ids)


@pytest.mark.parametrize(
    ("choice", "step"), [("confirm", "split_message"), ("release", "split_message"), ("release", "deliver")]
)
def test_no_exception_from_one_message_stops_the_others(tmp_path, listener, monkeypatch, choice, step):
    site = open_site(tmp_path, listener=listener)
    ids = [put(site, b"Subject: poison\n\nbody\n", score=8.0), put(site)]
    real = getattr(review, step)
    monkeypatch.setattr(review, step, lambda *given: 1 / 0 if "poison" in repr(given) else real(*given))

    first, second = decide(site, choice)

    assert "ZeroDivisionError" in first.note and (second.ok, second.learned) == (True, True)
    assert listed(site) == (ids[:1] if step == "deliver" else [])
    assert [result.ok for result in decide(site, "delete")] == [True] * (step == "deliver")
