"""`milterd recall` on real Postfix and Dovecot."""

import grp
import json
import os
import re
import shutil
import subprocess

import pytest

from milterd.samples.reports import Rank
from tests.recall.support import BANK, PHISHER, genuine, near_copy, notice
from tests.rigs.daemon import MILTERD, json_lines
from tests.rigs.dovecot import ReportingDovecot
from tests.rigs.machine import need_program, need_root
from tests.rigs.mail import HAM
from tests.rigs.postfix import Postfix
from tests.rigs.processes import wait_until
from tests.spamd.site import SpamdSite

NAMES = ("ann", "bob", "cy", "di", "ed")
ANN, BOB, CY, DI, ED = USERS = [f"{name}@example.test" for name in NAMES]
ALIAS = "all@example.test"
ODD_FOLDER = "-To do &AOk- 100"


class Office:
    def __init__(self, daemon, postfix, dovecot):
        self.daemon, self.postfix, self.dovecot = daemon, postfix, dovecot

    def deliver(self, raw, user, **how):
        """Return the reference of the decision."""
        reply = self.postfix.send(raw, recipients=[user], **how)
        wait_until(lambda: not self.postfix.queued(), "the delivery")
        return wait_until(lambda: re.search(rf"{reply.queue_id}: .* ref=(\w+)", self.daemon.log), "the decision")[1]

    def recall(self, *arguments, **options):
        return self.daemon.run("recall", *arguments, "--dovecot-config", self.dovecot.config, **options)

    def folders(self):
        """Every message's user, folder, GUID, flags and date."""
        command = [need_program("doveadm", "dovecot-core"), "-c", self.dovecot.config, "-f", "json", "fetch", "-A"]
        listed = json.loads(subprocess.check_output([*command, "user mailbox guid flags date.received", "all"]))
        return sorted(
            (one["user"], one["mailbox"], one["guid"], "\\Seen" in one["flags"], one["date.received"]) for one in listed
        )

    def in_junk(self):
        return [user for user, folder, *_ in self.folders() if folder == "Junk"]

    def missed(self):
        return json.loads(self.daemon.run("report", "--json").stdout)["missed_spam"]["messages"]


@pytest.fixture(scope="module")
def office(trained_original, tmp_path_factory):
    need_root("Dovecot")
    store = shutil.copytree(trained_original, tmp_path_factory.mktemp("recall") / "store", symlinks=True)
    with (
        SpamdSite(store, {"policy": {"tag_at": 40}}, gid=grp.getgrnam("mail").gr_gid) as daemon,
        ReportingDovecot(daemon, users=USERS) as dovecot,
        Postfix(daemon.address, lmtp=dovecot.lmtp, main_cf=f"virtual_alias_maps = inline:{{{ALIAS}={ED}}}") as postfix,
    ):
        office = Office(daemon, postfix, dovecot)
        office.reference = office.deliver(notice("ann"), ANN, client=PHISHER)
        for number, (name, user) in enumerate(zip(NAMES[1:], (BOB, CY, DI, ALIAS), strict=True)):
            office.deliver(near_copy(name, number), user, client=PHISHER if number else "192.0.2.99")
        dovecot.put(BOB, ODD_FOLDER)
        dovecot.move(BOB, "INBOX", f'"{ODD_FOLDER}"')
        dovecot.move(CY, "INBOX", "Trash")
        with dovecot.login(DI) as session:
            session.select()
            session.store("1", "+FLAGS", "\\Seen")
            session.copy("1", "INBOX")
        office.deliver(genuine("ann"), ANN, client=BANK)
        office.deliver(notice(author=BOB, before="Look at this:\n"), ANN, login=BOB)
        dovecot.put(ED, "Sent", notice("ed"))
        yield office


def test_a_recall_lists_asks_moves_only_the_copies_and_is_undone_exactly(office):
    before, samples = office.folders(), office.daemon.status()["samples"]["spam"]

    declined = office.recall(office.reference, stdin=b"n\n", check=False)
    assert declined.returncode == 1 and office.folders() == before
    assert re.search(rf"{DI} +INBOX +read .* move to Junk", declined.stdout)
    assert re.search(rf"{ANN} +INBOX +unread +alerts@harbourbank.example .* leave", declined.stdout)

    assert "Moved 5 to Junk" in office.recall(office.reference, stdin=b"y\n").stdout
    assert office.in_junk() == [ANN, BOB, DI, DI, ED]
    assert len(office.folders()) == len(before) and len(office.dovecot.messages(ANN)) == 2
    assert office.daemon.status()["samples"]["spam"] == samples + 1 and office.missed() == 5
    assert [rank for _, rank, _ in office.daemon.labels().values()] == [Rank.ADMIN]
    assert office.daemon.run("senders", "list", "--json").stdout == ""

    assert "Put back 5 of 5" in office.recall(office.reference, "--undo").stdout
    assert office.folders() == before
    assert office.daemon.status()["samples"]["spam"] == samples and office.missed() == 0
    assert "no recall" in office.recall(office.reference, "--undo", check=False).stderr


@pytest.mark.parametrize("then", [["--yes", "--undo"], ["--undo"]])
def test_a_recall_that_was_killed_can_be_finished_or_undone(office, tmp_path, then):
    before, doveadm = office.folders(), need_program("doveadm", "dovecot-core")
    killer = tmp_path / "doveadm"  # It kills the recall that called it, once Bob's copy has moved.
    killer.write_text(
        f'#!/bin/sh\ncase "$*" in *" move -u {BOB} "*) {doveadm} "$@"; kill -9 $PPID;; *) exec {doveadm} "$@";; esac\n'
    )
    killer.chmod(0o755)
    command = [*MILTERD, "recall", office.reference, "--yes", "--dovecot-config", office.dovecot.config]
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    killed = subprocess.run([*command, *office.daemon.site_options], env=os.environ | path)
    assert killed.returncode == -9 and office.in_junk() == [ANN, BOB]

    for option in then:
        office.recall(office.reference, option)
        assert office.in_junk() == ([ANN, BOB, DI, DI, ED] if option == "--yes" else [])
    assert office.folders() == before


def test_a_phish_from_a_stolen_login_is_recalled_though_it_has_no_header_of_ours(office):
    lure = b"From: bob@example.test\nSubject: Pay\nMessage-ID: <%d@x>\n\nSee your payslip at https://pay.example/%d\n"
    references = [office.deliver(lure % (n, n), user, login=BOB) for n, user in enumerate((CY, ED))]
    assert office.recall(references[0], "--dry-run").stdout.count("move to Junk") == 2


def test_a_recall_that_moved_nothing_can_be_undone(office):
    reference = office.deliver(b"From: x@far.example\nSubject: Parcel\n\nPay the customs fee today.\n", CY)
    office.dovecot.move(CY, "INBOX", "Trash")
    assert "Moved 0" in office.recall(reference, "--yes").stdout
    assert "took back what was learned" in office.recall(reference, "--undo").stdout


def test_without_dovecot_it_lists_the_recipients_and_message_ids(office, tmp_path):
    unstarted = tmp_path / "dovecot.conf"
    unstarted.write_text(re.sub("base_dir = .*", f"base_dir = {tmp_path}", office.dovecot.config.read_text()))
    listed = office.daemon.run("recall", office.reference, "--dovecot-config", unstarted).stdout
    from_phisher = json_lines(office.daemon.run("trace", PHISHER, "--json").stdout)
    assert len(from_phisher) == 4 and "nothing was moved" in listed and listed.count(ANN) == 1
    for record in from_phisher:
        is_listed = re.search(f"{record['recipients'][0]} .* {record['message_id']}", listed)
        assert bool(is_listed) == (record["author"] == "alerts@harbour-secure.example")


@pytest.mark.parametrize("reference", ["phish.eml", "0" * 16])
def test_a_wrong_reference_is_refused(office, reference):
    result = office.recall(reference, check=False)
    assert result.returncode == 1 and "`milterd trace" in result.stderr


def test_a_move_shows_trace_an_alias_and_the_report_a_mistake(office):
    reference = office.deliver(HAM, ALIAS)
    assert reference not in office.daemon.run("trace", ED, check=False).stdout

    office.dovecot.move(ED, "INBOX", "Junk")

    wait_until(lambda: reference in office.daemon.run("trace", ED, check=False).stdout, "the alias")
    assert office.missed() == 1

    wait_until(lambda: ED in office.daemon.run("senders", "list").stdout, "the rule")
    later = office.deliver(HAM, ALIAS)  # Ed's new rule files it in Junk.

    def outcomes():
        (found,) = json_lines(office.daemon.run("trace", later, "--json").stdout)
        return {recipient: outcome["action"] for recipient, outcome in found["outcomes"].items()}

    wait_until(lambda: outcomes() == {ALIAS: "tag", ED: "tag"}, "the mailbox's outcome")
    assert json.loads(office.daemon.run("report", "--for", ED, "--json").stdout)["missed_spam"]["messages"] == 1
    assert "no wildcard" in office.daemon.run("trace", "@*.example.test", check=False).stderr
