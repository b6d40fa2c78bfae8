"""What the daemon answers with the default settings, over the milter protocol."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.milter_client import Mail
from tests import made_up
from tests.rigs import corpora, hostile
from tests.rigs.daemon import Milterd, json_lines
from tests.rigs.load import reference_of
from tests.rigs.machine import CHECKOUT, need_program
from tests.rigs.mail import HAM, SPAM, case, file_score, is_tagged, score_of, verdict_headers, with_subject

STORIES = CHECKOUT / "tests/cases/stories"
ON_HAM = ["x-milterd", "x-spam-level", "x-spam-score", "x-spam-status"]
ON_SPAM = sorted([*ON_HAM, "x-spam-flag"])


def test_spam_gets_headers_that_agree_with_each_other_and_with_the_score_command(daemon):
    reply = daemon.send(SPAM)

    score = file_score(daemon.store, SPAM)
    assert is_tagged(reply)
    assert reply.header("X-Spam-Status").startswith(f"Yes, score={score} required=5.0")
    assert reply.header("X-Spam-Score") == f"{score:.1f}"
    assert reply.header("X-Spam-Level") == "*" * int(score)
    assert re.fullmatch(r"probability=[\d.]+ model=\S+ ref=[0-9a-f]{16}", reply.header("X-Milterd"))


def test_forged_verdicts_on_spam_give_way_to_one_set_of_ours(daemon):
    reply = daemon.send(case("01"))

    assert verdict_headers(reply) == ON_SPAM
    assert is_tagged(reply)
    assert score_of(reply) == score_of(daemon.send(SPAM))


def test_another_filters_verdicts_on_ham_go(daemon):
    reply = daemon.send(case("02"))

    assert verdict_headers(reply) == ON_HAM
    assert score_of(reply) == score_of(daemon.send(HAM))
    assert "yes" not in reply.header("X-Spam-Status").lower()
    assert len(reply.header("X-Spam-Level")) < 5


def test_a_forged_verdict_goes_even_from_behind_a_megabyte_of_headers(daemon):
    filler = b"X-Filler: %s\n" % (b"x" * 900) * 1300
    reply = daemon.send(HAM.replace(b"\n\n", b"\n" + filler + b"X-Spam-Flag: YES\n\n", 1))

    assert reply.all_headers("X-Spam-Flag") == []
    assert len(reply.all_headers("X-Spam-Score")) == 1


def test_our_verdict_goes_on_top_when_there_are_too_many_to_remove(daemon):
    flood = b"X-Spam-Status: No\n" * 100_000
    reply = daemon.send(flood + SPAM)

    assert sum(edit.kind == "delete" for edit in reply.edits) == 1000
    assert {edit.position for edit in reply.edits if edit.kind != "delete"} == {0}
    assert {edit.kind for edit in reply.edits} == {"delete", "insert"}


def test_an_old_subject_tag_adds_nothing(daemon):
    reply = daemon.send(case("05"))

    assert not is_tagged(reply)
    assert score_of(reply) == score_of(daemon.send(case("05").replace(b"***SPAM*** ", b"")))


def test_signed_mail_only_gains_headers(daemon):
    reply = daemon.send(case("06"))

    assert is_tagged(reply)
    assert sorted((edit.kind, edit.name.lower()) for edit in reply.edits) == [("add", name) for name in ON_SPAM]


def test_raw_bytes_get_a_verdict_and_the_connection_serves_the_next_message(daemon):
    with daemon.connect() as client:
        replies = [client.send(raw) for raw in (case("12"), SPAM, HAM)]

    assert [is_tagged(reply) for reply in replies] == [False, True, False]
    assert {edit.kind for edit in replies[0].edits} == {"add"}
    assert [score_of(reply) for reply in replies[1:]] == [score_of(daemon.send(raw)) for raw in (SPAM, HAM)]


def test_an_aborted_message_leaves_nothing_for_the_next(daemon):
    with daemon.connect() as client:
        client.begin(made_up.GTUBE, auth="bob")
        client.abort()
        reply = client.send(HAM)

    assert score_of(reply) == score_of(daemon.send(HAM))


def test_authenticated_mail_is_left_alone_but_a_local_from_earns_no_trust(daemon):
    with daemon.connect() as client:
        inside = client.send(case("16"), sender="bob@example.com", auth="bob", queue_id="AUTH1")
        outside = client.send(case("16"), sender="bob@example.com")

    assert (inside.action, inside.edits) == ("accept", [])
    assert is_tagged(outside)
    daemon.wait_for_log(r"^AUTH1: skip \(authenticated\)")


@pytest.mark.parametrize("address", ["127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1"])
def test_internal_mail_is_left_alone_unless_it_is_the_test_string(daemon, address):
    with daemon.connect(client_address=address) as client:
        spam, test = client.send(case("01"), queue_id=f"IN{address}"), client.send(made_up.GTUBE)

    assert (spam.action, spam.edits) == ("accept", [])
    assert is_tagged(test)
    assert score_of(test) > score_of(daemon.send(HAM))
    daemon.wait_for_log(rf"^IN{address}: skip \(internal network\)")


def test_an_outside_ipv6_client_is_scanned(daemon):
    with daemon.connect(client_address="2001:db8::25") as client:
        assert is_tagged(client.send(SPAM))


@pytest.mark.parametrize(
    ("connection", "envelope"),
    [
        ({"client_name": "caf\udce9.example.net"}, {}),
        ({}, {"sender": "ren\udce9@example.net"}),
        ({}, {"recipients": ["\udcff@example.test"]}),
        ({}, {"queue_id": "\udcff"}),
        ({}, {"sender": ""}),
        ({}, {"recipients": [f"user{number}@example.test" for number in range(11_000)]}),
    ],
    ids=["host name", "sender", "recipient", "macro", "null sender", "11,000 recipients"],
)
def test_an_odd_envelope_gets_a_verdict(daemon, connection, envelope):
    with daemon.connect(**connection) as client:
        assert is_tagged(client.send(SPAM, **envelope))


def test_a_header_name_that_is_not_utf8_gets_a_verdict(daemon):
    mail = Mail.parse(SPAM)
    assert is_tagged(daemon.send(Mail([(b"X-Caf\xe9", b" open"), *mail.headers], mail.body)))


@pytest.mark.parametrize("raw", [b"", b"Subject: no body\n", b"\nno headers\n"])
def test_a_message_with_next_to_nothing_in_it_gets_a_verdict(daemon, raw):
    assert daemon.send(raw).header("X-Spam-Score")


def test_a_client_that_hangs_up_halfway_troubles_nobody(daemon):
    for _ in range(20):
        client = daemon.connect()
        client.begin(SPAM)
        client.flush()
        client.hang_up()

    assert is_tagged(daemon.send(SPAM))
    assert "replacing" not in daemon.log


def test_each_message_gets_one_log_line_that_its_sender_cannot_forge(daemon):
    sender = "a\nFORGED1: pass\x1b[2J\u202e%s@example.net"
    reply = daemon.send(with_subject(SPAM, b"confidential casino bonus"), sender=sender, queue_id="LOGGED1")
    daemon.send(HAM, queue_id="LOGGED2", sender="x" * 50_000 + "@example.net")

    (long,) = daemon.wait_for_log("^LOGGED2: ")
    (line,) = (line for line in daemon.log.splitlines() if "LOGGED1" in line or "FORGED1" in line)
    assert line.startswith(f"LOGGED1: tag score={score_of(reply)} ")
    assert f"ref={reference_of(reply)}" in line
    assert line.isprintable()
    assert len(long) < 4096
    assert "confidential" not in daemon.log


def test_trace_finds_a_decision_by_each_of_its_names(daemon):
    raw = SPAM.replace(b"base-spam@", b"traced@")
    reply = daemon.send(raw, sender="Traced@example.net", recipients=["a@example.test", "b@x.test"], queue_id="TRACED1")
    daemon.wait_for_log("^TRACED1: ")

    for term in (reference_of(reply), "TRACED1", "traced@example.net", "b@x.test", "<traced@cases.example.com>"):
        (found,) = json_lines(daemon.run("trace", "--json", term).stdout)
        assert (found["reference"], found["action"], found["score"]) == (reference_of(reply), "tag", score_of(reply))


@pytest.mark.parametrize("attachment_first", [True, False])
def test_a_30_mb_attachment_does_not_hide_spam(daemon, attachment_first):
    head, text = SPAM.split(b"Content-Type")
    parts = [b"Content-Type" + text, hostile.attachment(30_000_000)]
    body = b"".join(b"--b\n%s\n" % part for part in (reversed(parts) if attachment_first else parts))

    assert is_tagged(daemon.send(head + b"Content-Type: multipart/mixed; boundary=b\n\n" + body + b"--b--\n"))


def test_hostile_mail_and_a_crowd_of_large_mail_get_verdicts_within_a_gigabyte(trained_store):
    cap = (need_program("prlimit", "util-linux"), f"--as={1 << 30}")
    with Milterd(trained_store, wrapper=cap) as daemon, ThreadPoolExecutor(20) as pool:
        unscored = [name for name, make in hostile.MESSAGES.items() if not daemon.send(make()).header("X-Spam-Score")]
        crowd = list(pool.map(daemon.send, [Mail.parse(hostile.with_attachment(25_000_000))] * 20))

        assert unscored == []
        assert all(reply.header("X-Spam-Score") for reply in crowd)
        assert "error" not in daemon.log


def test_every_mime_sample_gets_a_verdict(daemon):
    samples = corpora.mime_samples()
    with daemon.connect() as client:
        unscored = [path.name for path in samples if not client.send(path.read_bytes()).header("X-Spam-Score")]

    assert len(samples) > 100
    assert unscored == []


def test_an_untrained_site_tags_with_the_starter_and_leaves_another_filters_verdict(tmp_path):
    with Milterd(tmp_path / "store", {"policy": {"reject_at": 5}}) as daemon:
        theirs = daemon.send(b"X-Milterd: probability=0\nX-Spam-Flag: YES\nX-Spam-Status: Yes\n" + HAM)
        ours = daemon.send(b"X-Spam-Flag: NO\n" + (STORIES / "spam-sent-on/2-spam.eml").read_bytes())

    assert (theirs.all_headers("X-Spam-Status"), theirs.all_headers("X-Spam-Flag")) == (["Yes"], ["YES"])
    assert [" ref=" in value for value in theirs.all_headers("X-Milterd")] == [True]
    assert (ours.action, ours.all_headers("X-Spam-Flag")) == ("accept", ["YES", "NO"])
