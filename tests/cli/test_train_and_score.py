import json
import os
import pty
import re
import subprocess

import pytest

from tests import made_up
from tests.made_up import CASES, GTUBE, case
from tests.rigs.daemon import MILTERD, json_lines, run_milterd
from tests.rigs.machine import CHECKOUT

DEMO_MAIL = CHECKOUT / "scripts/demo-mail"


def test_score_gives_the_documented_fields_in_input_order(milterd):
    ham, spam = json_lines(milterd("score", "--json", case("00-base-ham"), "-", stdin=case("01").read_bytes()).stdout)
    assert set(ham) == {
        "source",
        "spam",
        "score",
        "probability",
        "log_odds",
        "joint_log_spam",
        "joint_log_ham",
        "model",
    }
    assert [(line["source"], line["spam"]) for line in (ham, spam)] == [(str(case("00-base-ham")), False), ("-", True)]


def test_one_unreadable_file_does_not_stop_the_rest(milterd, tmp_path):
    result = milterd("score", tmp_path / "missing\x1b[2J", CASES / "14-from-line.mbox", check=False)
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 2)
    assert "missing\\x1b[2J: No such file" in result.stderr


def test_score_and_explain_use_the_starter_where_there_is_no_store(tmp_path):
    store = ("--store", tmp_path / "none")
    result = run_milterd("score", *store, DEMO_MAIL / "spam.eml", DEMO_MAIL / "ham.eml")
    assert [line[:4] for line in result.stdout.splitlines()] == ["spam", "ham "]
    assert "the starter's scores" in result.stderr
    assert "on model starter" in run_milterd("explain", *store, DEMO_MAIL / "spam.eml").stdout
    assert list(tmp_path.iterdir()) == []


def test_score_says_spam_only_from_the_sites_level(milterd, tmp_path):
    (tmp_path / "milterd.yaml").write_text("policy: {tag_at: 49}\n")
    score = ("score", "--config", tmp_path / "milterd.yaml", case("00-base-spam"))
    assert milterd(*score).stdout.startswith("ham ")
    assert json.loads(milterd(*score, "--json").stdout)["spam"] is False


def test_gtube_has_the_highest_score(milterd):
    assert milterd("score", stdin=GTUBE).stdout.startswith("spam 50.0")


def test_explain_adds_up(milterd):
    report = json.loads(milterd("explain", "--json", case("10")).stdout)
    assert report["prior"] + sum(item["contribution"] for item in report["evidence"]) == pytest.approx(
        report["log_odds"], abs=1e-3
    )
    table = milterd("explain", case("10")).stdout.partition("\nlog-odds")[2]
    *rows, total = map(float, re.findall(r"(?m)^ *([-+]\d+\.\d+)", table))
    assert sum(rows) == pytest.approx(total, abs=0.02)


def test_a_maildirs_junk_is_not_trained_as_ham(tmp_path):
    for spam, folder in ((False, "cur"), (True, ".Unwanted/cur"), (True, ".Trash/cur")):
        for name in ("cur", "new"):
            (tmp_path / "Maildir" / folder).with_name(name).mkdir(parents=True)
        (tmp_path / "Maildir" / folder / "1700000000.a").write_bytes(made_up.message(spam, len(folder)))

    result = run_milterd(
        "train",
        "--store",
        tmp_path / "s",
        "--ham",
        tmp_path / "Maildir",
        "--spam",
        tmp_path / "Maildir/.Unwanted",
        "--json",
    )

    assert json.loads(result.stdout)["samples"] == {"spam": 1, "ham": 1}
    assert ".Trash: it holds deleted mail" in result.stderr
    assert "the starter model, adjusted by 2 samples, is in use" in result.stderr


def test_a_message_given_as_both_keeps_its_first_label(milterd, tmp_path):
    (tmp_path / "index").write_text(f"spam {case('00-base-spam')}\nham {case('03')}\n")
    result = milterd("train", "--index", tmp_path / "index", "--json")
    assert json.loads(result.stdout)["samples"] == {"spam": 61, "ham": 60}
    assert "the same message is spam at" in result.stderr


def test_training_twice_adds_nothing(milterd, small_original):
    report = json.loads(
        milterd("train", "--spam", small_original / "spam", "--ham", small_original / "ham", "--json").stdout
    )
    assert (report["added"], report["known"], report["ready"]) == (0, 120, True)


def test_status_does_not_make_a_store(tmp_path):
    status = json.loads(run_milterd("status", "--store", tmp_path, "--json").stdout)
    assert (status["ready"], status["samples"], list(tmp_path.iterdir())) == (True, {"spam": 0, "ham": 0}, [])


def test_the_store_is_private(store):
    assert {path.lstat().st_mode & 0o077 for path in (store, *store.rglob("*")) if not path.is_symlink()} == {0}


def test_a_terminal_gets_a_progress_bar(store, small_original):
    ours, theirs = pty.openpty()
    command = [*MILTERD, "score", "--store", store, small_original / "spam"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    assert b"Scoring" in os.read(ours, 4096)
    assert len(result.stdout.splitlines()) == 60


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["train"], "give --spam and --ham"),
        (["train", "--index", case("04")], "line 1"),
        (["train", "--spam", "/no/such"], "cannot read /no/such"),
        (["train", "--imap", "no-url", "--spam-folder", "Old", "--ham-folder", "old"], "both spam and ham"),
        (["learn", case("04")], "exactly one of"),
        (["learn", "--undo", "--reporter", "bob", "--since", "lately"], "is not a time"),
        (["model", "rollback"], "no store at"),
        (["serve", "--socket", "8895"], "write unix:PATH"),
    ],
)
def test_a_mistake_gets_advice_and_no_traceback(tmp_path, arguments, advice):
    result = run_milterd(*arguments, "--store", tmp_path / "none", check=False)
    assert result.returncode and advice in result.stderr and "Traceback" not in result.stderr


def test_an_index_leaves_out_of_a_folder_what_the_options_do(tmp_path):
    for number, name in enumerate(("cur/1.a:2,S", "new/2.b", "cur/3.c:2,ST", ".Junk/cur/4.d")):
        (tmp_path / "Maildir" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "Maildir" / name).write_bytes(made_up.message(False, number))
    (tmp_path / "empty").mkdir()
    (tmp_path / "index").write_text("ham Maildir\nspam empty\n")

    result = run_milterd("train", "--json", "--store", tmp_path / "s", "--index", tmp_path / "index", check=False)

    assert json.loads(result.stdout)["samples"] == {"spam": 0, "ham": 2}
    assert all(notice in result.stderr for notice in ("marked as deleted", "a junk folder", "empty holds no messages"))


def test_an_index_names_the_same_files_in_any_locale(tmp_path):
    (tmp_path / "indésirable").write_bytes(made_up.message(True, 1))
    (tmp_path / "index").write_bytes("spam indésirable\n".encode())
    ascii_only = ("env", "LC_ALL=C", "PYTHONUTF8=0", "PYTHONCOERCECLOCALE=0")

    result = run_milterd(
        "train", "--json", "--store", tmp_path / "s", "--index", tmp_path / "index", check=False, wrapper=ascii_only
    )

    assert json.loads(result.stdout)["samples"] == {"spam": 1, "ham": 0}


def test_one_message_of_an_mbox_can_be_spam_and_the_rest_ham(tmp_path):
    mbox = made_up.CASES / "14-from-line.mbox"
    result = run_milterd("train", "--store", tmp_path / "store", "--json", "--spam", f"{mbox}#1", "--ham", mbox)
    assert json.loads(result.stdout)["samples"] == {"spam": 1, "ham": 1}
