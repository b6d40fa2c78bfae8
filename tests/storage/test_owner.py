"""Root on a store that another user owns: it gains nothing from that user's links, and keeps its own files."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from milterd.cli import commands, main
from milterd.system.owner import as_caller, as_owner
from tests import made_up
from tests.rigs.daemon import run_milterd
from tests.rigs.dns import nameless_resolver
from tests.rigs.machine import NOBODY, need_root, output_of, public_directory

SECRET = b"Subject: only root may read this\n\nsecret\n"


@pytest.fixture(params=["reachable", "under a private folder"])
def machine(request, trained_original):
    """`store` is nobody's. `private` is root's alone, and has one file."""
    need_root("working on another user's store")
    with public_directory() as folder:
        (folder / "lib").mkdir(0o755 if request.param == "reachable" else 0o700)
        store = shutil.copytree(trained_original, folder / "lib/store", symlinks=True)
        output_of("chown", "-R", f"{NOBODY}:{NOBODY}", store)
        (private := folder / "private").mkdir(0o700)
        (private / "0123456789abcdef").write_bytes(SECRET)

        (folder / "settings").write_text(f"dns: {{nameservers: ['{nameless_resolver()}']}}")

        def run(*arguments, **options):
            return run_milterd(*arguments, "--store", store, "--config", folder / "settings", **options)

        yield SimpleNamespace(store=store, private=private, run=run)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("linked", "command"),
    [
        ("outbox/decisions", ["trace", "x"]),
        ("held/new", ["quarantine", "list"]),
        ("held/damaged", ["database", "backup", "{store}/backup.zip"]),
        ("incoming", ["model", "export", "{store}/incoming"]),
        ("locks", ["doctor"]),
    ],
)
def test_a_link_in_the_store_does_not_lead_root_to_its_own_files(machine, linked, command):
    shutil.rmtree(machine.store / linked, ignore_errors=True)
    (machine.store / linked).symlink_to(machine.private)
    before = contents(machine.private)

    result = machine.run(*(word.format(store=machine.store) for word in command), check=False)

    assert re.search("Permission denied|may not use|leads out of the store|cannot use", result.stdout + result.stderr)
    assert "Traceback" not in result.stderr
    assert contents(machine.private) == before
    files = [
        path for path in machine.store.rglob("*") if path.is_file() and path.resolve().is_relative_to(machine.store)
    ]
    assert not [path for path in files if path.suffix == ".zip" or SECRET in path.read_bytes()]


def test_root_reads_and_writes_its_own_files_and_the_store_stays_its_owners(machine):
    private, run = machine.private, machine.run
    (private / "mail").mkdir()
    index = made_up.write_corpus(private / "mail", spam=40, ham=40)
    (private / "new.eml").write_bytes(made_up.message(True, 9000))

    assert json.loads(run("train", "--index", index, "--json").stdout)["unreadable"] == 0
    assert "learned as spam" in run("learn", "--spam", private / "new.eml").stdout
    assert json.loads(run("score", "--json", private / "new.eml").stdout)["score"] > 0
    run("evaluate", "--index", index, "--report", private / "report.html")
    run("model", "export", private / "model")
    run("model", "import", private / "model")
    run("database", "backup", private / "backup.zip")
    for file in machine.store.glob("milterd.sqlite*"):
        file.unlink()
    run("database", "restore", private / "backup.zip")

    assert zipfile.is_zipfile(private / "backup.zip")
    assert (private / "report.html").stat().st_size > 1000
    assert (owners(machine.store), owners(private)) == ({NOBODY}, {0})


def test_a_file_in_the_store_that_its_owner_cannot_use_is_named(machine):
    os.chown(machine.store / "locks/trainer", 0, 0)
    result = machine.run("train", check=False)
    assert f"nobody, may not use {machine.store}/locks/trainer; run `milterd doctor`" in result.stderr


@pytest.mark.parametrize("command", [["status"], ["score", "-"], ["explain", "-"], ["model", "list"], ["report"]])
def test_a_user_who_may_not_use_the_store_is_sent_to_root(trained_store, monkeypatch, capsys, command):
    need_root("becoming another user")
    monkeypatch.setattr(sys, "argv", ["milterd", *command, "--store", str(trained_store), "--config", os.devnull])
    commands.get_command(None, command[0])  # The code may lie where only root can read it.
    os.seteuid(NOBODY)
    try:
        with pytest.raises(SystemExit, match=r"Permission denied; run (this with sudo|as its owner or root)"):
            main()
    finally:
        os.seteuid(0)


def test_roots_rights_come_back_and_programs_that_it_starts_keep_them(machine):
    groups = os.getgroups()
    with as_owner(machine.store):
        with pytest.raises(PermissionError):
            (machine.private / "as-owner").touch()
        with as_caller():
            (machine.private / "as-caller").touch()
        with as_caller(machine.store / "inside"):
            (machine.store / "inside").touch()
        output_of("touch", machine.private / "by-a-program")
    (machine.private / "afterwards").touch()

    assert (owners(machine.store), owners(machine.private), os.getgroups()) == ({NOBODY}, {0}, groups)


def test_a_child_still_dies_with_its_parent(machine):
    program = f"""\
import ctypes
from milterd.system.owner import as_owner
from milterd.system.processes import die_with_parent
die_with_parent()
with as_owner({str(machine.store)!r}):
    ctypes.CDLL(None).prctl(2, ctypes.byref(number := ctypes.c_int()))
    print(number.value)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == signal.SIGKILL
