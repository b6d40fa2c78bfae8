import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests import made_up
from tests.made_up import case
from tests.rigs.daemon import MILTERD, Milterd, json_lines
from tests.rigs.machine import wait_until


def status(milterd):
    return json.loads(milterd("status", "--json").stdout)


def test_wait_prints_the_score_before_and_after(milterd):
    before, after = re.findall(r"(\d+\.\d) (?:before|after)", milterd("learn", "--spam", "--wait", case("04")).stdout)
    assert float(after) > float(before)


def test_a_label_that_nothing_will_apply_says_so(milterd):
    assert "no daemon is running" in milterd("learn", "--spam", case("04")).stderr
    assert status(milterd)["pending_labels"] == 1


def test_only_an_option_unwraps_a_report(milterd):
    assert len(json_lines(milterd("learn", "--spam", "--attached", "--json", case("13")).stdout)) == 2
    outcomes = json_lines(milterd("learn", "--spam", "--json", case("00-base-spam"), case("13")).stdout)
    assert [line["outcome"] for line in outcomes] == ["unchanged", "learned"]


def test_undo_withdraws_a_reporters_labels(milterd):
    milterd("learn", "--spam", "--reporter", "Bob", case("04"), case("07"))
    assert status(milterd)["reporters"] == {"bob": {"spam": 2, "ham": 0}}
    assert "Withdrew 2 labels" in milterd("learn", "--undo", "--reporter", "bob", "--since", "1h").stdout
    assert status(milterd)["samples"] == {"spam": 60, "ham": 60}


def test_status_shows_a_users_label_that_the_admins_overrules(milterd):
    milterd("learn", "--ham", stdin=made_up.message(False, 3))
    assert "not changed" in milterd("learn", "--spam", "--reporter", "bob", stdin=made_up.message(False, 3)).stdout
    assert re.search("overrules a user's on 1 sample, lately .*ham/00003", milterd("status").stdout)


def test_twenty_commands_at_once_lose_nothing(milterd):
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda number: milterd("learn", "--spam", stdin=made_up.message(True, number)), range(100, 120)))
    assert status(milterd)["samples"] == {"spam": 80, "ham": 60}


def test_a_running_daemon_applies_a_correction(store):
    raw = made_up.compose("shop@example.org", "Replica watches", "Luxury replica watches at wholesale")
    with Milterd(store) as daemon:
        assert daemon.send(raw).header("X-Spam-Flag") is None
        assert daemon.run("learn", "--spam", stdin=raw).stderr == ""
        wait_until(lambda: daemon.send(raw).header("X-Spam-Flag"))


def test_a_build_killed_at_any_point_leaves_a_model_and_every_label(milterd, store):
    started = time.monotonic()
    milterd("train")
    whole, killed = time.monotonic() - started, 0
    for number in range(8):
        milterd("learn", "--spam", stdin=made_up.message(True, 100 + number))
        with subprocess.Popen([*MILTERD, "train", "--store", store], stdout=subprocess.DEVNULL) as build:
            time.sleep(whole * (0.3 + number / 10))
            build.kill()
        killed += build.returncode == -signal.SIGKILL
        assert milterd("score", case("00-base-spam")).stdout.startswith("spam")
    assert killed
    assert json.loads(milterd("train", "--json").stdout)["samples"] == {"spam": 68, "ham": 60}


def test_held_mail_is_learned_and_explained_by_its_reference(trained_store):
    settings = {"policy": {"quarantine_at": 5.0}, "quarantine": {"smtp": "127.0.0.1:1"}}
    with Milterd(trained_store, settings) as daemon:
        daemon.send(made_up.message(True, 5000))
        (held,) = json_lines(daemon.run("quarantine", "list", "--json").stdout)
        assert daemon.run("explain", held["id"]).stdout.startswith(f"{held['id']}: spam")
        assert daemon.run("learn", "--ham", held["id"]).stdout == f"{held['id']}: learned as ham\n"


def test_status_counts_the_labels_that_wait_for_agreement(milterd):
    milterd("learn", "--ham", "--wait", "--reporter", "bob@example.test", case("04"))
    assert status(milterd)["waiting_labels"] == 1
    assert "Waiting labels: 1, until" in milterd("status").stdout
