"""The files in config/dovecot, under real Dovecot, Postfix and spamc."""

import grp
import shutil
import smtplib
from pathlib import Path

import pytest

from milterd.learning.reports import Rank
from tests.made_up import case, compose
from tests.rigs.dovecot import Dovecot
from tests.rigs.machine import CHECKOUT, need_program, need_root, output_of
from tests.rigs.mta import SENDER, wire_form
from tests.rigs.postfix import Postfix
from tests.spamd.site import SpamdSite

SHIPPED = CHECKOUT / "config/dovecot"
MORE_CONFIG = """
auth_username_chars =
namespace inbox {
  mailbox Rubbish {
    special_use = \\Trash
  }
}
"""


class ReportingDovecot(Dovecot):
    """Installed as the manual says, with only the paths and the group changed."""

    def __init__(self, site):
        need_program("spamc", "spamc")
        super().__init__(MORE_CONFIG)
        self._site = site

    def prepare(self):
        super().prepare()
        scripts = shutil.copytree(SHIPPED, self.directory / "milterd")
        reporter, config = scripts / "milterd-report", self.directory / "dovecot.conf"
        reporter.write_text(reporter.read_text().replace("/run/milterd/spamd.sock", self._site.spamd))
        version = output_of(self._program, "--version")[:3]
        ours = (SHIPPED / f"milterd-{version}.conf").read_text().replace("/etc/dovecot/milterd", str(scripts))
        config.write_text(config.read_text() + ours.replace("milterd-spamd", self._site.group))
        output_of(need_program("sievec", "dovecot-sieve"), "-c", config, scripts)

    def put(self, user, folder, raw):
        with self.login(user) as session:
            assert session.append(folder, None, None, raw)[0] == "OK"

    def create(self, user, folder):
        with self.login(user) as session:
            session.create(folder)


@pytest.fixture(scope="module")
def site(trained_original, tmp_path_factory):
    need_root("Dovecot")
    store = shutil.copytree(trained_original, tmp_path_factory.mktemp("dovecot") / "store", symlinks=True)
    # A group that the mail user is not in, so that only mail_access_groups can let it reach the socket.
    with SpamdSite(store, gid=grp.getgrnam("mail").gr_gid) as site:
        yield site


@pytest.fixture(scope="module")
def dovecot(site):
    with ReportingDovecot(site) as dovecot:
        yield dovecot


def note(subject, padding=0):
    return compose("ann@example.net", subject, "a short note\n" + "padding line\n" * padding)


def test_a_missed_spam_moved_to_junk_gets_a_near_copy_filed_there(site, dovecot):
    pitch = "Our brokers expect quartz mining shares to triple by Friday, so wire funds to secure an allocation of {}"
    missed = compose("desk@quartz.example.org", "Quartz shares alert", pitch.format("900 units"), 1)
    near_copy = compose("team@quartz.example.org", "Quartz shares alert!", pitch.format("750 units"), 2)
    user = "carol@example.test"
    with Postfix(site.address, lmtp=dovecot.lmtp) as postfix:
        postfix.send(missed, recipients=[user])
        assert b"X-Spam-Status: No" in dovecot.wait_for_mail(user)[0]

        dovecot.move(user, "INBOX", "Junk")
        site.wait_until(lambda: site.send(missed).header("X-Spam-Flag"), "the correction to take effect")
        postfix.send(near_copy, recipients=[user])

        assert b"750 units" in dovecot.wait_for_mail(user, "Junk", count=2)[1]
    assert dovecot.messages(user) == []
    assert site.labels()["Quartz shares alert"] == (True, Rank.USER, user)


def test_moving_out_of_junk_reports_ham_and_moving_back_reports_spam(site, dovecot):
    dovecot.put("dave", "Junk", b"X-Spam-Flag: YES\n" + note("to and fro"))
    assert "to and fro" not in site.labels()

    dovecot.move("dave", "Junk", "INBOX")
    assert site.labels()["to and fro"] == (False, Rank.USER, "dave")
    assert (len(dovecot.messages("dave")), dovecot.messages("dave", "Junk")) == (1, [])

    dovecot.move("dave", "INBOX", "Junk")
    assert site.labels()["to and fro"] == (True, Rank.USER, "dave")


@pytest.mark.parametrize(
    "folder", ["Trash", "Trash.2026", '"Deleted Items"', '"Gel&APY-schte Elemente"', "Bin", "Spam", "Rubbish"]
)
def test_moving_from_junk_to_a_bin_is_no_label(site, dovecot, folder):
    dovecot.create("erin", folder)
    dovecot.put("erin", "Junk", note(f"binned in {folder}"))

    dovecot.move("erin", "Junk", folder)

    assert len(dovecot.messages("erin", folder)) == 1
    assert f"binned in {folder}" not in site.labels()


def test_a_folder_whose_name_merely_holds_bin_is_no_bin(site, dovecot):
    dovecot.create("frank", "Plumbing")
    dovecot.put("frank", "Junk", note("rescued"))

    dovecot.move("frank", "Junk", "Plumbing")

    assert site.labels()["rescued"] == (False, Rank.USER, "frank")


def test_delivery_into_junk_is_no_label(site, dovecot):
    tagged = site.spamc(case("00-base-spam").read_bytes()).stdout
    before = site.labels()
    with smtplib.LMTP(dovecot.lmtp, local_hostname="mx.example.test") as session:
        session.sendmail(SENDER, ["gina@example.test"], wire_form(tagged))

    assert len(dovecot.messages("gina@example.test", "Junk")) == 1
    assert site.labels() == before


def test_a_message_over_spamcs_default_limit_is_learned(site, dovecot):
    dovecot.put("hana", "INBOX", note("large", padding=100_000))

    dovecot.move("hana", "INBOX", "Junk")

    assert site.labels()["large"] == (True, Rank.USER, "hana")


@pytest.mark.parametrize("user", ["-x", "o'neil;$home`id`&co"])
def test_a_user_name_stays_text(site, dovecot, user):
    dovecot.put(user, "INBOX", note(f"from {user}"))

    dovecot.move(user, "INBOX", "Junk")

    assert site.labels()[f"from {user}"] == (True, Rank.USER, user)


@pytest.mark.parametrize(("user", "mode", "label"), [("ivan", 0o600, "spam"), ("judy", 0o666, "ham")])
def test_a_report_that_cannot_connect_or_is_refused_is_logged_and_the_move_succeeds(site, dovecot, user, mode, label):
    source, destination = ("INBOX", "Junk") if label == "spam" else ("Junk", "INBOX")
    dovecot.put(user, source, note(f"lost on {user}"))
    Path(site.spamd).chmod(mode)
    try:
        dovecot.move(user, source, destination)
    finally:
        Path(site.spamd).chmod(0o660)

    assert len(dovecot.messages(user, destination)) == 1
    dovecot.wait_for_log(f"milterd-report: not learned as {label} for {user}")
    assert f"lost on {user}" not in site.labels()
