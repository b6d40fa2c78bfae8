import json
import subprocess
import sys
import threading

import pytest

from tests import made_up
from tests.quarantine.support import HOSTILE, decide, listed, open_site, put, put_hostile, states
from tests.rigs.daemon import json_lines, run_milterd
from tests.rigs.mta import wire_form


@pytest.fixture
def site(trained_store, listener):
    return open_site(trained_store, listener=listener)


@pytest.fixture
def run(site, listener, tmp_path):
    config = tmp_path / "milterd.yaml"
    config.write_text(f"store: {site.store.path}\nquarantine:\n  smtp: {listener.address}\n")
    return lambda *arguments, **options: run_milterd("quarantine", *arguments, "--config", config, **options)


def test_list_and_show_a_message_that_was_only_just_held(site, run):
    raw = made_up.case("00-base-spam").read_bytes()
    sure, unsure = put(site, score=20.0), put(site, raw, score=8.5, evidence=[("text", "casino", 1.0)])

    assert [line["id"] for line in json_lines(run("list", "--json").stdout)] == [unsure, sure]
    assert [line.split()[0] for line in run("list", "--min-score", 10).stdout.splitlines()] == ["ID", sure]
    shown = json.loads(run("show", unsure, "--json").stdout)
    assert "casino" in shown["text"] and shown["evidence"][0]["contribution"] > 0
    assert run("show", unsure, "--raw").stdout.encode() == wire_form(raw)


def test_bulk_forms(site, run, listener):
    raw = made_up.case("00-base-spam").read_bytes()
    copies = [put(site, raw + b"%d\n" % number) for number in range(3)]
    for_bob, piped, last = put(site, to=["bob@example.test"]), put(site), put(site)

    assert len(json_lines(run("delete", "--all", "--dry-run", "--json").stdout)) == 6
    assert run("confirm", "--like", copies[1]).stdout.count("confirmed, and learned as spam") == 3
    assert run("release", "--to", "BOB@example.test").stdout == f"{for_bob}: released, and learned as ham\n"
    run("delete", "-", stdin=f"\ufeff{piped.upper()}\r\n\r\n".encode())
    assert listed(site) == [last]
    listener.refuse("postmaster", "550 no such user")
    refused = run("digest", check=False)
    assert refused.returncode == 1 and "the digest for postmaster failed: 550" in refused.stderr
    listener.accept_all()
    assert json.loads(run("digest", "--json").stdout) == {"listed": 1}
    run("delete", "--all")
    assert (listed(site), len(listener.received)) == ([], 2)


def test_lists_say_who_got_what(site, run):
    held_id = put(site, to=["ann@example.test", "bob@example.test"], delivered_to=["cy@example.test"])

    released = run("release", held_id, "--to", "ann+x@example.test", "--allow").stdout
    assert released.startswith(f"{held_id}: released for ann@example.test, and learned as ham; ")
    assert "is allowed for ann@example.test" in released and "(still held for bob@example.test)" in released
    assert " bob@example.test,+1:released,+1:delivered " in run("list").stdout
    run("delete", "--to", "bob@example.test")

    (line,) = json_lines(run("list", "--state", "released", "--sort", "closed", "--json").stdout)
    assert (line["recipients"], line["released_to"]) == (["ann@example.test", "bob@example.test"], ["ann@example.test"])
    assert [copy["state"] for copy in line["copies"]] == ["released", "deleted", "delivered"]


def test_a_killed_release_leaves_no_claim_and_repeats_no_delivery(site, listener, run, tmp_path):
    held_id, is_stuck = put(site, to=["ann@example.test", "bob@example.test"]), threading.Event()

    def take_one_and_then_hang(line, recipients):
        if listener.received:
            is_stuck.set()
            command.wait()
        return "452 too many" if "RCPT" in line and recipients else "250 ok"

    listener.answer = take_one_and_then_hang
    arguments = ["quarantine", "release", held_id, "--config", tmp_path / "milterd.yaml"]
    with subprocess.Popen([sys.executable, "-m", "milterd", *arguments]) as command:
        assert is_stuck.wait(60)
        command.kill()
    listener.accept_all()

    assert states(site, held_id) == {"ann": "released", "bob": "held"}
    assert decide(site, "release", held_id)[0].ok
    assert [len(mail.recipients) for mail in listener.received] == [1, 1]


def test_bad_input_gets_a_clear_error_and_removes_nothing(site, run):
    held_id = put(site)
    for arguments, cause in [
        (["delete"], "give either IDs"),
        (["delete", held_id, "--all"], "give either IDs"),
        (["delete", "--all", "--from", ""], "it is empty"),
        (["delete", held_id, "../current"], "is not the ID of held mail"),
        (["link", "ann@example.test"], "web.url is not set"),
        (["revoke"], "give either addresses"),
        (["revoke", "example.test"], "write user@domain or @domain"),
        (["delete", held_id, "--to", "cy@example.test"], "no held message for cy@example.test has the ID"),
        (["release", "0" * 16], "no held message has the ID"),
    ]:
        result = run(*arguments, check=False)
        assert result.returncode and cause in result.stderr and "Traceback" not in result.stderr
    assert listed(site) == [held_id]


def test_no_field_reaches_the_terminal_with_its_escapes(site, run, listener):
    held_id = put_hostile(site)
    (site.store.held_new / "\x1b[2J").touch()
    listener.refuse("RCPT", f"550 {HOSTILE}")

    for arguments in (
        ["list"],
        ["list", "--json"],
        ["show", held_id],
        ["show", held_id, "--json"],
        ["release", held_id],
    ):
        result = run(*arguments, check=False)
        output = result.stdout + result.stderr
        assert "<script>" in output and "1 damaged spool file" in output
        assert output.replace("\n", "").isprintable()
