"""The doctor's checks of the release listener and of the admin's digest, on files that the real postconf reads."""

import os
from functools import partial

import pytest
from msgspec.structs import replace

from milterd.config import Config, MilterConfig, PolicyConfig, QuarantineConfig, WebConfig
from milterd.doctor.postconf import Postfix
from milterd.doctor.release import check_digest, check_postfix_release
from milterd.doctor.sendmail import TIMEOUTS, Sendmail, check_sendmail
from tests.quarantine.support import documented_listener
from tests.rigs.machine import need_program

ADDRESS = "127.0.0.1:10026"
OURS, VIRUS = "inet:127.0.0.1:7000", "inet:127.0.0.1:7357"
PUBLIC = "smtp inet n - y - - smtpd"
PLAIN = f"{ADDRESS} inet n - y - - smtpd -o smtpd_milters="
DOCUMENTED = documented_listener(ADDRESS)
REDIRECTS = "check_sender_access inline:{ {a@example.net = REDIRECT b@example.test} }"


def settings(**quarantine):
    return Config(
        milter=MilterConfig(socket=OURS),
        policy=PolicyConfig(quarantine_at=8.0),
        quarantine=QuarantineConfig(smtp=ADDRESS, **quarantine),
    )


@pytest.fixture
def postfix(tmp_path):
    need_program("postconf", "postfix")

    def write(main_cf="", master_cf=PUBLIC, config=None):
        usual = f"compatibility_level = 3.6\nmyhostname = mx.example.test\nsmtpd_milters = {OURS}\nalias_maps =\n"
        for name, text in (("main.cf", usual + main_cf), ("master.cf", master_cf)):
            (tmp_path / name).write_text(text.replace("FOLDER", str(tmp_path)) + "\n")
            os.utime(tmp_path / name, (0, 0))  # postconf waits for a file that has only just been written.
        return Postfix(config or settings(), tmp_path)

    (tmp_path / "refusals").write_text("# Nothing here says FILTER.\nbad.example REJECT\n")
    (tmp_path / "filters").write_text("odd.example\tfilter smtp:[127.0.0.1]:10024\r\n")
    return write


@pytest.mark.parametrize(
    ("main_cf", "public", "release", "level", "words"),
    [
        ("", "", DOCUMENTED, "ok", "meets"),
        ("enable_original_recipient = no", "", DOCUMENTED, "warning", "is tagged instead"),
        ("always_bcc = archive@example.test", "", DOCUMENTED, "warning", "always_bcc is set"),
        ("content_filter = scan:x", "", PLAIN, "ok", "meets"),
        ("smtpd_client_restrictions = check_client_access hash:FOLDER/refusals", "", PLAIN, "ok", "meets"),
        (f"smtpd_milters = {OURS} {VIRUS}", "", documented_listener(ADDRESS, VIRUS), "ok", "meets"),
        (f"smtpd_sender_restrictions = {REDIRECTS}", "", DOCUMENTED, "ok", "meets"),
        ("", "-o content_filter=scan:x", f"{DOCUMENTED} -o content_filter=scan:x", "ok", "meets"),
        (f"smtpd_milters = {OURS} {VIRUS}", "", DOCUMENTED, "failure", f"never passes the milter {VIRUS}"),
        (f"smtpd_milters = {VIRUS} {OURS}", "", PLAIN, "warning", "releasing forgets"),
        (f"smtpd_milters = inet:localhost:11332 {OURS}", "", DOCUMENTED, "ok", "meets"),
        (
            f"smtpd_milters = inet:localhost:11332 {OURS}",
            *("", documented_listener(ADDRESS, "inet:localhost:11332"), "warning", "for spam again"),
        ),
        (f"smtpd_milters = {OURS} {VIRUS}", "", PLAIN + VIRUS, "failure", "would sign forgeries"),
        ("milter_macro_daemon_name = ORIGINATING", "", documented_listener(ADDRESS, VIRUS), "failure", "ORIGINATING"),
        ("", "", documented_listener(ADDRESS, OURS), "failure", "hold released mail again"),
        ("", "", DOCUMENTED.replace("hosts=127.0.0.1", "hosts="), "failure", "original client"),
        ("", "", f"{DOCUMENTED} -o smtpd_client_restrictions=permit_mynetworks,reject", "failure", "refuses outside"),
        ("", "-o content_filter=scan:x", DOCUMENTED, "failure", "content_filter = scan:x"),
        ("content_filter = scan:x", "", f"{DOCUMENTED} -o content_filter=", "failure", "content_filter"),
        ("", "", f"{DOCUMENTED} -o receive_override_options=no_address_mappings", "failure", "receive_override"),
        (f"smtpd_sender_restrictions = {REDIRECTS}", "", PLAIN, "failure", "can REDIRECT"),
        (
            "",
            "-o smtpd_client_restrictions=check_client_access,hash:FOLDER/filters",
            DOCUMENTED,
            "failure",
            "can filter",
        ),
        (
            f"smtpd_restriction_classes = odd\nodd = {REDIRECTS}\nsmtpd_data_restrictions = odd",
            *("", PLAIN, "failure", "can REDIRECT"),
        ),
        ("smtpd_helo_restrictions = check_helo_access hash:FOLDER/filters", "", DOCUMENTED, "failure", "HELO name"),
        ("smtpd_data_restrictions = check_policy_service inet:127.0.0.1:10023", "", PLAIN, "warning", "skips inet:"),
    ],
)
def test_postfixs_release_listener(postfix, main_cf, public, release, level, words):
    (finding,) = check_postfix_release(settings(), postfix(main_cf, f"{PUBLIC} {public}\n{release}"))
    assert (finding.level, words in finding.message, bool(finding.fix)) == (level, True, level != "ok")


def sendmails_problems(folder, config, port, *filters):
    (folder / "cf").write_text(
        f"Xmilterd, S={OURS}, T={TIMEOUTS}\nXopendkim, S=inet:8891@localhost\nO DaemonPortOptions=Port=26, I=milterd\n"
        f"O DaemonPortOptions=Port={port}, InputMailFilters={';'.join(filters)}\n"
    )
    return [finding.message for finding in check_sendmail(config, Sendmail(config, folder / "cf")) if finding.fix]


def test_digests_through_sendmail_must_reach_its_signer(tmp_path):
    for digest_smtp, warnings in ((None, 1), ("127.0.0.1:10028", 0)):
        config = replace(settings(digest_smtp=digest_smtp), web=WebConfig(url="https://mail.example.test/"))
        assert len(sendmails_problems(tmp_path, config, 25)) == warnings


def test_sendmail_must_run_milterd_last(tmp_path):
    problems = partial(sendmails_problems, tmp_path, settings())

    assert problems(25, "clamav", "milterd") == problems(10026) == problems(587, "opendkim") == []
    assert "never passes the filter clamav" in problems(25, "milterd", "clamav")[0]
    assert "has filters" in problems(10026, "opendkim")[0]


ALIASES = "alias_maps = inline:{ postmaster=root, ops=ann@example.test }\nvirtual_alias_maps = inline:{ %s }"


@pytest.mark.parametrize(
    ("digest_to", "virtual", "level", "words"),
    [
        (["postmaster"], "a=b", "warning", "postmaster (root's mailbox on this server), which does not count"),
        ([], "a=b", "warning", "goes to nobody"),
        (["ann@example.test"], "a=b", "ok", "goes to ann@example.test"),
        (["ops"], "a=b", "ok", "ops (ann@example.test)"),
        (["it@example.test"], "it@example.test=postmaster", "failure", "(root's mailbox on this server), so held"),
        (["it@example.test"], "{it@example.test = it@example.test, ops}", "ok", "(it@example.test, ann@example.test)"),
    ],
)
def test_the_doctor_shows_where_the_admins_digest_goes(postfix, digest_to, virtual, level, words):
    config = settings(digest_to=tuple(digest_to))
    (finding,) = check_digest(config, postfix(ALIASES % virtual, config=config).digest_ends)
    assert finding.level == level and words in finding.message


def test_the_doctor_warns_if_the_only_digest_may_be_misaddressed():
    for digest_to, level in ((("you@exmaple.test",), "warning"), (("you@exmaple.test", "ann@example.test"), "ok")):
        (finding,) = check_digest(settings(digest_to=digest_to), {}, outside=["you@exmaple.test"])
        assert finding.level == level
