"""The files in config/dovecot, under real Dovecot, Postfix and spamc."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from milterd.config import Config, SpamdConfig
from milterd.config_file import read_config
from milterd.decisions import history
from milterd.decisions.records import Record, new_reference
from milterd.dovecot.install import install
from milterd.errors import MilterdError
from milterd.references import message_of
from milterd.samples.reports import Rank
from milterd.storage.site import Site
from scripts.write_report_sieve import report_script
from tests.made_up import case, compose
from tests.rigs.dovecot import Dovecot, ReportingDovecot
from tests.rigs.machine import CHECKOUT, need_program, nobodys_directory, output_of, public_directory

SECOND_JUNK = "namespace inbox {\n  mailbox Quatsch {\n    special_use = \\Junk\n  }\n}\n"


@pytest.fixture(scope="module")
def two_junks(site):
    with ReportingDovecot(site, SECOND_JUNK) as dovecot:
        yield dovecot


def note(subject, padding=0):
    return compose("ann@example.net", subject, "a short note\n" + "padding line\n" * padding)


def test_moving_out_of_junk_reports_ham_and_moving_back_reports_spam(site, dovecot):
    dovecot.put("dave", "Junk", b"X-Spam-Flag: YES\n" + note("to and fro"))
    assert "to and fro" not in site.labels()

    dovecot.move("dave", "Junk", "INBOX")
    assert site.labels()["to and fro"] == (False, Rank.USER, "dave")
    assert (len(dovecot.messages("dave")), dovecot.messages("dave", "Junk")) == (1, [])

    dovecot.move("dave", "INBOX", "Junk")
    assert site.labels()["to and fro"] == (True, Rank.USER, "dave")


def test_the_shipped_script_has_the_names_that_training_uses():
    assert (CHECKOUT / "config/dovecot/report-move.sieve").read_text() == report_script()


@pytest.mark.parametrize(
    ("source", "target", "label"),
    [
        *(("Junk", name, None) for name in ("Trash", "Trash.Junk", "Ko&AWE-", "Gel&APY-schte Elemente", "Unknown")),
        *(("Junk", name, True) for name in ("Courrier ind&AOk-sirable", "Bulk Mail")),
        *(("INBOX", name, True) for name in ("&BCEEPwQwBDw-", "INBOX.SPAM", "Quatsch")),
        *((name, "INBOX", False) for name in ("Correo no deseado", "Quatsch")),
        *(("Junk", name, False) for name in ("Archive", "Archives.2027", "Archives.2027.2027-01")),
        ("Junk", "Archives.Trash", None),
        ("INBOX", "Not spam", None),
        ("Trash", "INBOX", None),
    ],
)
def test_what_a_move_teaches(site, two_junks, source, target, label):
    subject = f"from {source} to {target}"
    two_junks.put("erin", target)
    two_junks.put("erin", source, note(subject))

    two_junks.move("erin", f'"{source}"', f'"{target}"')

    assert site.labels().get(subject, [None])[0] == label


def test_learn_finds_delivered_mail_by_its_reference(site, dovecot):
    raw = note("found by reference")
    reference = re.search(r"ref=(\w+)", site.send(raw, recipients=["lena+x@example.test"]).header("X-Milterd"))[1]
    learn = ("learn", "--spam", "--dovecot-config", dovecot.config, reference)
    dovecot.put("lena", "Projects", raw.replace(b"short", b"forged"))
    site.wait_until(lambda: "neither held nor in" in site.run(*learn, check=False).stderr, "the decision's record")

    dovecot.put("lena", "Projects", f"X-Milterd: probability=0.1 ref={reference}\n".encode() + raw)

    assert site.run(*learn).stdout == f"{reference}: learned as spam\n"
    assert "already known" in site.run("learn", "--spam", stdin=raw).stdout


def test_doctor_passes_the_wiring_and_names_each_broken_part(site):
    unwired = ReportingDovecot(site)
    with Dovecot() as plain:
        unwired.config = plain.config
        assert [level for level, _ in unwired.findings()] == ["warning"]
        assert "Reloaded Dovecot" in unwired.install()[-1]
        assert [level for level, _ in unwired.findings()] == ["ok"]

        ours, reporter = plain.directory / "conf.d/99-milterd.conf", plain.directory / "milterd/milterd-report"
        for path, old, new, complaint in (
            (ours, "imap_sieve", "imap_acl", "does not load the plugin imap_sieve"),
            (ours, r"(?<!group =) mail\b(?=\n| =)", " news", "lacks mail"),
            (ours, "report-move", "report-ham", "older scripts"),
            (reporter, "spamd.sock", "other.sock", "another socket"),
        ):
            path.write_text(re.sub(old, new, path.read_text()))
            assert any(level == "failure" and complaint in message for level, message in unwired.findings())
            unwired.install()
        assert [level for level, _ in unwired.findings()] == ["ok"]

        (plain.directory / "milterd/milterd-ask").unlink()
        ((level, message),) = unwired.findings()
        assert (level, "an earlier milterd's scripts" in message) == ("warning", True)


OWN_RULES = """
protocol imap {
  mail_plugins = $mail_plugins imap_zlib
}
plugin {
  sieve_before = /dev/null
  sieve_global_extensions = +vnd.dovecot.filter
  imapsieve_mailbox1_name = Receipts
}
"""


def test_the_sites_own_rules_and_plugins_stay(site):
    if Dovecot().version != "2.3":
        pytest.skip("in Dovecot 2.4, settings add up by themselves")
    with ReportingDovecot(site, OWN_RULES) as dovecot:
        settings = output_of("doveconf", "-c", dovecot.config, "-n")
        dovecot.put("max", "INBOX", note("beside other rules"))
        dovecot.move("max", "INBOX", "Junk")
    assert all(kept in settings for kept in ("imap_zlib", "= /dev/null", "+vnd.dovecot.filter", "1_name = Receipts"))
    assert site.labels()["beside other rules"][0]


def test_users_keep_an_extension_that_our_script_needs_too(site):
    allowing = {
        "2.3": "plugin {\n sieve_extensions = +editheader\n}",
        "2.4": "sieve_extensions {\n editheader = yes\n}",
    }
    with ReportingDovecot(site, allowing[Dovecot().version]) as dovecot:
        script = nobodys_directory(dovecot.home("ned")) / ".dovecot.sieve"
        script.write_text('require "editheader"; addheader "X-Mine" "yes";')
        dovecot.deliver("ned", note("edited"))
        assert b"X-Mine: yes" in dovecot.messages("ned")[0]


def test_the_socket_is_added_to_milterds_settings_and_a_failure_changes_nothing(tmp_path):
    need_program("doveconf", "dovecot-imapd")
    settings = tmp_path / "milterd.yaml"
    before = (CHECKOUT / "config/milterd.yaml").read_text().replace("# group: milterd-spamd", "group: mail")
    settings.write_text(before)
    config = read_config(settings)
    config = replace(config, store=str(tmp_path))
    with pytest.raises(MilterdError, match="doveconf failed"):
        install(config, settings, tmp_path / "missing.conf")
    assert settings.read_text() == before

    with Dovecot() as dovecot:
        assert any("Restart milterd" in line for line in install(config, settings, dovecot.config))
    assert read_config(settings).spamd == SpamdConfig("unix:/run/milterd/spamd.sock", "mail")


def test_the_file_that_marks_the_wiring_belongs_to_the_stores_owner(site):
    with public_directory() as folder:
        store = nobodys_directory(folder / "store")
        with ReportingDovecot(SimpleNamespace(store=store, spamd=site.spamd, group="nogroup")):
            assert (store / "dovecot").owner() == "nobody"


def test_delivery_into_junk_is_no_label(site, dovecot):
    tagged = site.spamc(case("00-base-spam").read_bytes()).stdout
    before = site.labels()
    dovecot.deliver("gina@example.test", tagged)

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


def test_released_mail_is_found_by_its_reference_although_it_has_no_header_of_ours(dovecot, tmp_path):
    raw = b"From: kim@partner.example\nMessage-ID: <released@partner.example>\nSubject: released\n\ntext\n"
    dovecot.put("lena", "INBOX", raw)
    names = ("mx", "Q1", "192.0.2.1", "", ["lena@example.test"], "kim@partner.example", "released@partner.example")
    record, store = Record(new_reference(), *names, "hold", "", 9.0, "model", 0.0), Site(Config(store=str(tmp_path)))
    history.add_records(store, [record])

    assert b"Subject: released" in message_of(store, record.reference, dovecot.config)
