"""What the settings change, and changing them while the daemon runs."""

import json
import os
import signal
from email.header import decode_header, make_header

import pytest

from tests import made_up
from tests.rigs import hostile
from tests.rigs.daemon import Milterd, json_lines, run_milterd
from tests.rigs.load import Load, reference_of
from tests.rigs.mail import HAM, SPAM, case, is_tagged, with_subject

REJECTING = {"policy": {"reject_at": 5}}


@pytest.fixture(scope="module")
def strict(module_store):
    policy = {"reject_at": 5, "tag_subject": True, "exempt_recipients": ["postmaster", "@open.test"]}
    with Milterd(module_store, {"policy": policy}) as daemon:
        yield daemon


def test_spam_is_rejected_with_a_reference_that_trace_knows(strict):
    reply = strict.send(SPAM, queue_id="REFUSED1")

    assert reply.action == "reject"
    assert reply.smtp_reply.startswith("550 5.7.1 ")
    strict.wait_for_log("^REFUSED1: reject")
    (found,) = json_lines(strict.run("trace", "--json", reference_of(reply)).stdout)
    assert (found["queue_id"], found["action"]) == ("REFUSED1", "reject")
    assert strict.send(HAM).action == "accept"


@pytest.mark.parametrize("exempt", ["Postmaster@example.test", "postmaster", "anyone@open.test"])
def test_one_exempt_recipient_gets_the_message_delivered_to_all(strict, exempt):
    for recipients in (["bob@example.test", exempt], [exempt, "bob@example.test"]):
        assert is_tagged(strict.send(case("15"), recipients=recipients))


def tagged_subject(daemon, raw):
    (subject,) = daemon.send(raw, recipients=["postmaster"]).all_headers("Subject")
    return str(make_header(decode_header(subject)))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (case("06"), "***SPAM*** Réclamez votre casino bonus"),
        (with_subject(SPAM, b"***SPAM*** casino bonus"), "***SPAM*** casino bonus"),
        (with_subject(SPAM, b"R\xe9clamez 100% casino bonus"), "***SPAM*** Réclamez 100% casino bonus"),
        (SPAM.replace(b"Subject: Claim your casino bonus\n", b""), "***SPAM***"),
        (HAM, "Allotment minutes"),
    ],
    ids=["encoded", "tagged before", "raw 8-bit", "missing", "ham"],
)
def test_the_subject_gets_one_tag_and_still_decodes(strict, raw, expected):
    assert tagged_subject(strict, raw) == expected


def test_with_few_ham_samples_rejection_falls_back_to_tagging(tmp_path):
    run_milterd("train", "--store", tmp_path / "store", "--index", made_up.write_corpus(tmp_path, spam=100, ham=100))
    with Milterd(tmp_path / "store", REJECTING) as daemon:
        assert is_tagged(daemon.send(made_up.message(True, 1), queue_id="FEW1"))
        assert daemon.send(made_up.GTUBE).action == "reject"
        daemon.wait_for_log(r"^FEW1: tag \(too few ham")


def test_mail_is_discarded_only_once_it_is_on_disk_byte_for_byte(trained_store):
    config = {"policy": {"quarantine_at": 5}, "quarantine": {"smtp": "127.0.0.1:10026", "max_message_mb": 3}}
    spaced = b"X-Tight:value\nX-Wide:   value\n\tfolded\n" + SPAM
    large, too_large = (made_up.GTUBE + hostile.attachment(size) for size in (2_000_000, 4_000_000))
    with Milterd(trained_store, config) as daemon:
        actions = [daemon.send(raw).action for raw in (spaced, large)]
        assert is_tagged(daemon.send(too_large))

    held = [path.read_bytes().partition(b"\n")[2] for path in trained_store.glob("held/*/*")]
    assert actions == ["discard", "discard"]
    assert sorted(held, key=len) == [raw.replace(b"\n", b"\r\n") for raw in (spaced, large)]


def test_shadow_mode_changes_nothing_and_reports_the_disagreements(trained_store):
    with Milterd(trained_store, {"policy": {"shadow": True, "reject_at": 5, "tag_subject": True}}) as daemon:
        mail = {"ONLYUS": case("01"), "ONLYTHEM": case("02"), "BOTH": b"X-Spam-Flag: YES\n" + SPAM, "NEITHER": HAM}
        for queue_id, raw in mail.items():
            reply = daemon.send(raw, queue_id=queue_id)
            assert (reply.action, [(edit.kind, edit.name) for edit in reply.edits]) == (
                "accept",
                [("insert", "X-Milterd")],
            )
        daemon.wait_for_log("^NEITHER: ")
        report = json.loads(daemon.run("shadow", "--json").stdout)

    assert {record["queue_id"] for record in report.pop("disagreements")} == {"ONLYUS", "ONLYTHEM"}
    assert report == {"both_spam": 1, "only_milterd": 1, "only_other": 1, "both_ham": 1}


def test_only_outside_mail_for_a_trap_alone_is_learned(trained_store):
    trap = "trap@example.test"
    with Milterd(trained_store, {"policy": {"spam_traps": [trap]}}) as daemon:
        daemon.send(made_up.message(True, 9001), recipients=[trap, "bob@example.test"])
        daemon.send(made_up.message(True, 9002), recipients=[trap], sender="")
        daemon.send(made_up.message(True, 9003), recipients=[trap], auth="bob")
        daemon.send(made_up.GTUBE, recipients=[trap])
        daemon.send(made_up.message(True, 9004), recipients=[trap])

        daemon.wait_for_log("correction from spam-trap: learned as spam")
        status = daemon.status()

    assert status["reporters"] == {"spam-trap": {"spam": 1, "ham": 0}}


def test_ten_reloads_under_load_apply_without_an_error(trained_store):
    with Milterd(trained_store, workers=2) as daemon, Load(daemon) as load, daemon.connect() as lasting:
        for number in range(10):
            config, action = (REJECTING, "reject") if number % 2 else ({}, "accept")
            daemon.reload(config)
            daemon.wait_until(lambda action=action: lasting.send(SPAM).action == action, f"spam to get {action}")
            load.wait_for_more(5)

    assert load.errors == []
    assert all(is_tagged(reply) or reply.action == "reject" for reply in load.replies)


def test_a_wrong_config_at_reload_keeps_the_old_one(trained_store):
    with Milterd(trained_store, REJECTING) as daemon:
        for count, text in enumerate(["policy: {reject_att: 9}", "policy: [", "policy: {reject_at: 2}"], 1):
            daemon.config_path.write_text(text)
            daemon.signal_all(signal.SIGHUP)
            lines = daemon.wait_for_log("keeping the old settings", count)
            assert daemon.send(SPAM).action == "reject"

        assert "did you mean policy.reject_at" in lines[0]
        daemon.reload({"spamd": {"socket": f"unix:{daemon.directory}/late.sock"}})
        daemon.wait_until(lambda: is_tagged(daemon.send(SPAM)), "the mended settings")
        assert "takes a restart" in daemon.log


def test_a_wrong_config_is_refused_at_start(tmp_path):
    config = tmp_path / "milterd.yaml"
    config.write_text("milter:\n  worker: 3\n")

    result = run_milterd(
        "serve", "--config", config, "--store", tmp_path, "--socket", f"unix:{tmp_path}/s", check=False
    )

    assert result.returncode == 1
    assert result.stderr == f"milterd: {config}: 'milter.worker' is not a setting; did you mean milter.workers?\n"


@pytest.mark.parametrize("pinned", [True, False])
def test_workers_keep_to_a_core_each_unless_told_not_to(trained_store, pinned):
    cores = frozenset(os.sched_getaffinity(0))
    with Milterd(trained_store, {} if pinned else {"milter": {"pin_workers": False}}, workers=2) as daemon:
        daemon.wait_for_log("listening on")
        assert is_tagged(daemon.send(SPAM))
        *workers, maintenance = daemon.children
        first, second = (frozenset(os.sched_getaffinity(pid)) for pid in workers)

        assert os.sched_getaffinity(maintenance) == cores
    assert (len(first), len(second)) == ((1, 1) if pinned else (len(cores), len(cores)))
    assert len(first | second) == (min(2, len(cores)) if pinned else len(cores))
