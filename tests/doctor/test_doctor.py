"""`milterd doctor` against a running daemon, the real postconf, and set-ups that are broken in one way each."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import pytest
import sqlalchemy as sa
import yaml
from click.testing import CliRunner

from milterd.cli.doctor import doctor
from milterd.config import Config, PolicyConfig, QuarantineConfig
from milterd.dangers.troubles import BROKEN_PROOF, Trouble
from milterd.doctor.sendmail import TIMEOUTS, check_sendmail
from milterd.doctor.sendmail import Sendmail as SendmailCf
from milterd.doctor.site import check_config_file
from milterd.senders.own_domains import note_domains
from milterd.storage.layout import Store
from tests import made_up
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.dns import nameless_resolver
from tests.rigs.machine import LOOPBACK, NOBODY, free_port, need_program, need_root, public_directory, wait_until
from tests.rigs.postfix import MILTER_OPTIONS, Postfix, milter_setting
from tests.rigs.postgresql import PostgreSQL
from tests.rigs.sendmail import Sendmail

GOOD = milter_setting("milter.sock")
SMTP = "smtp inet n - y - - smtpd\n"
NO_SERVERS = ("--socket", "unix:/nonexistent/milter.sock", "--sendmail-cf", os.devnull)


@pytest.fixture(scope="module")
def daemon(trained_original):
    """Its folder stands in for Postfix's queue directory."""
    with (
        public_directory() as folder,
        Milterd(shutil.copytree(trained_original, folder / "store", symlinks=True)) as running,
    ):
        yield running


def write_settled(path, text):
    path.write_text(text)
    os.utime(path, (0, 0))  # postconf waits for a file that has only just been written.


def findings_of(*arguments):
    result = CliRunner().invoke(doctor, ["--json", *map(str, arguments)], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["ok"] else 1)
    assert report["ok"] == all(finding["level"] != "failure" for finding in report["findings"])
    return report["findings"]


def problems_in(findings):
    problems = [finding for finding in findings if finding["level"] != "ok"]
    assert all(finding["fix"] for finding in problems)
    return [f"{finding['level']}: {finding['message']} | {finding['fix']}" for finding in problems]


@pytest.fixture
def problems(daemon, tmp_path):
    """Write a sound set-up with the changes given, and return doctor's failures and warnings."""
    need_program("postconf", "postfix")

    def examine(main_cf="", master_cf=SMTP, config=None, milter=daemon, **options):
        sound = (
            f"compatibility_level = 3.6\nmyhostname = mx.example.test\nqueue_directory = {milter.directory}\n"
            f"mynetworks = 127.0.0.0/8 [::ffff:127.0.0.0]/104 [::1]/128\nsmtpd_milters = {GOOD}\n"
        )
        write_settled(tmp_path / "main.cf", f"{sound}{main_cf}\n")
        write_settled(tmp_path / "master.cf", f"{master_cf}\n")
        (tmp_path / "milterd.yaml").write_text(yaml.safe_dump(config or milter.config))
        options = {"config": tmp_path / "milterd.yaml", "store": milter.store, "socket": milter.spec} | options
        arguments = [f"--{name}={value}" for name, value in options.items()]
        return problems_in(findings_of("--postfix-config", tmp_path, *arguments))

    return examine


@pytest.mark.parametrize(
    ("main_cf", "master_cf"),
    [
        ("", SMTP),
        (f"smtpd_milters = {milter_setting('/milter.sock')}", SMTP),
        (f"smtpd_milters = inet:localhost:8891,\n  {GOOD}\n  unix:sign.sock\nnon_smtpd_milters = unix:sign.sock", SMTP),
        (f"ours = {GOOD}\nsmtpd_milters =", "smtp inet n - y - - smtpd -o smtpd_milters=$ours"),
        ("", "smtp inet n - y - 1 postscreen\nsmtpd pass - - y - - smtpd"),
        ("", f"{SMTP}submission inet n - y - - smtpd -o smtpd_milters="),
        (
            "content_filter = smtp:127.0.0.1:10024",
            f"{SMTP}127.0.0.1:10025 inet n - y - - smtpd -o content_filter= -o receive_override_options=no_milters",
        ),
        ("smtpd_milters = unix:milter.sock\nmilter_default_action = Accept\nmilter_content_timeout = 1m", SMTP),
    ],
)
def test_a_sound_postfix_has_no_problems(problems, main_cf, master_cf):
    assert problems(main_cf, master_cf) == []


@pytest.mark.parametrize(
    ("main_cf", "master_cf", "expected"),
    [
        ("smtpd_milters =", SMTP, "failure: smtpd_milters does not name milterd's socket"),
        ("smtpd_milters = inet:localhost:8891", SMTP, f" -e 'smtpd_milters = inet:localhost:8891, {GOOD}'"),
        (f"smtpd_milters = {milter_setting('${queue_directory}/milter.sock')}", SMTP, "smtp/inet runs in a chroot"),
        ("", "smtp inet n - y - - smtpd -o smtpd_milters=", "failure: mail that arrives through smtp/inet is not"),
        ("receive_override_options = no_milters", SMTP, "failure: mail that arrives through smtp/inet is not"),
        ("", "pickup unix n - y 60 1 pickup", "failure: master.cf has no smtpd"),
        ("smtpd_milters = { unix:milter.sock, content_timeout = 30s }", SMTP, "failure: the default action is temp"),
        ("smtpd_milters = { unix:milter.sock, default_action=accept }", SMTP, "warning: content_timeout is 300 s"),
        (f"smtpd_milters = {GOOD.replace('30s', '5s')}", SMTP, "warning: content_timeout is 5 s"),
        ("milter_mail_macros = i {mail_addr}", SMTP, "| add {auth_authen}"),
        ("non_smtpd_milters = $smtpd_milters", SMTP, "failure: non_smtpd_milters names milterd"),
        (f"smtpd_milters = {GOOD} {GOOD}", SMTP, "failure: smtpd_milters names milterd twice"),
        ("smtpd_proxy_filter = 127.0.0.1:10024", SMTP, "failure: smtp/inet has an smtpd_proxy_filter"),
        (
            "content_filter = smtp:127.0.0.1:10024",
            f"{SMTP}127.0.0.1:10025 inet n - y - - smtpd -o content_filter=",
            "returns to 127.0.0.1:10025/inet is scanned twice, and may bounce | postconf -c ",
        ),
        ("mynetworks = 127.0.0.1 192.0.2.0/24", SMTP, "warning: 192.0.2.0/24 is in mynetworks but not"),
        ("mynetworks = 127.0.0.1 cidr:/etc/postfix/ours", SMTP, "warning: mynetworks holds cidr:"),
        ("this is no setting", SMTP, "missing '=' after attribute name"),
    ],
)
def test_a_broken_postfix_has_its_one_cause_named(problems, main_cf, master_cf, expected):
    (problem,) = problems(main_cf, master_cf)
    assert expected in problem


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"policy": {"reject": 15}}, "'policy.reject' is not a setting | did you mean policy.reject_at?"),
        ({"policy": {"internal_networks": ["0.0.0.0/0"]}}, "failure: 0.0.0.0/0 is in policy.internal_networks"),
        ({"policy": {"internal_networks": ["127.0.0.0/8", "::1", "10.0.0.0/8"]}}, "warning: 10.0.0.0/8 is in policy."),
    ],
)
def test_wrong_settings_are_named(problems, config, expected):
    assert any(expected in problem for problem in problems(config=config))


def test_a_relay_is_expected_to_be_in_mynetworks_and_scanned(problems):
    main_cf = "mynetworks = 127.0.0.1 192.0.2.7"
    assert "or to policy.relays" in problems(main_cf)[0]
    assert problems(main_cf, config={"policy": {"relays": ["192.0.2.7"]}}) == []
    assert "no mail is rejected" in problems(config={"policy": {"relays": ["0.0.0.0/0"]}})[0]


@pytest.mark.parametrize(
    ("main_cf", "master_cf", "edited", "written"),
    [
        ("dkim = inet:localhost:8891\nsmtpd_milters = $dkim", SMTP, "main.cf", f"smtpd_milters = $dkim, {GOOD}"),
        (
            "content_filter = smtp:127.0.0.1:10024",
            f"{SMTP}127.0.0.1:10025 inet n - y - - smtpd -o content_filter=",
            "master.cf",
            "-o smtpd_milters=\n",
        ),
    ],
)
def test_a_fix_edits_the_postfix_that_was_examined(problems, tmp_path, main_cf, master_cf, edited, written):
    (problem,) = problems(main_cf, master_cf)
    edit, reload = map(shlex.split, problem.partition(" | ")[2].split(" && "))
    assert (edit[:3], reload) == (["postconf", "-c", str(tmp_path)], ["postfix", "-c", str(tmp_path), "reload"])

    subprocess.run([need_program("postconf", "postfix"), *edit[1:]], check=True)

    assert written in (tmp_path / edited).read_text()


@pytest.mark.parametrize("named", [True, False])
def test_a_socket_outside_the_chroot_must_move(problems, daemon, tmp_path, named):
    main_cf = f"queue_directory = {tmp_path}\nsmtpd_milters = {milter_setting(daemon.address) if named else ''}"
    (problem,) = problems(main_cf)
    assert f"| set milter.socket to unix:{tmp_path}/milterd/milter.sock" in problem


def test_a_domain_without_its_at_sign_is_named(tmp_path):
    (store := Store(str(tmp_path))).senders.mkdir()
    note_domains(store, "198.51.100.66", {"example.test": "virtual"}, ())
    (settings := tmp_path / "milterd.yaml").touch()
    for name, fix in (
        ("Example.test", 'for the domain, write "@Example.test"'),
        ("ann.lee", ""),
        ("@example.test", ""),
    ):
        config = Config(store=str(tmp_path), policy=PolicyConfig(exempt_recipients=(name,)))
        assert [finding.fix for finding in check_config_file(config, settings)] == [fix]


def test_a_forgotten_reload_is_named_until_it_is_made(problems, daemon, tmp_path, monkeypatch):
    monkeypatch.setattr("milterd.doctor.site.DEFAULT_PATH", settings := tmp_path / "milterd.yaml")
    os.utime(Store(daemon.store).locks / "socket", (1, 1))
    assert problems() == [f"warning: {settings} has changed since the daemon read it | systemctl reload milterd"]

    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded the settings" in daemon.log, "the reload")
    assert [finding.level for finding in check_config_file(Config(store=str(daemon.store)), settings)] == ["ok"]


def test_a_stopped_daemon_is_named(problems, daemon):
    (problem,) = problems(f"smtpd_milters = {milter_setting('gone.sock')}", socket=f"unix:{daemon.directory}/gone.sock")
    assert problem.startswith("failure: milterd does not answer")


def test_a_socket_closed_to_postfix_is_named(problems, daemon):
    path = daemon.directory / "milter.sock"
    path.chmod(0o600)
    try:
        (problem,) = problems()
    finally:
        path.chmod(0o666)
    assert problem.startswith(f"failure: Postfix's user postfix may not use {path}")


def test_a_tcp_socket_is_followed_and_sendmails_form_of_it_is_refused(problems, trained_store):
    with Milterd(trained_store, tcp=True) as milter:
        assert problems(f"smtpd_milters = {milter_setting(('localhost', milter.address[1]))}", milter=milter) == []
        (problem,) = problems(f"smtpd_milters = {{ {milter.spec}, {MILTER_OPTIONS} }}", milter=milter)
    assert "which is Sendmail's form" in problem


def test_a_damaged_model_is_named(problems, trained_store):
    (trained_store / "current/vector.npy").write_bytes(b"")
    assert any("vector.npy is truncated" in problem for problem in problems(store=trained_store))


def test_a_check_that_is_set_aside_is_named_once(problems, trained_store):
    Trouble(Store(trained_store), BROKEN_PROOF).note("most signatures are broken")
    (problem,) = problems(config={"dns": {"nameservers": [nameless_resolver()]}}, store=trained_store)
    assert problem.startswith("warning: most signatures are broken | ")


def test_too_little_training_is_named(problems, tmp_path):
    run_milterd("train", "--store", tmp_path / "few", "--index", made_up.write_corpus(tmp_path, spam=3, ham=60))
    assert problems(store=tmp_path / "few")[0].startswith("warning: the starter model, adjusted by 63 samples")


def test_a_file_that_the_stores_owner_cannot_use_is_named_and_the_fix_mends_it(trained_original):
    need_root("giving files away")
    with public_directory() as folder:
        store = shutil.copytree(trained_original, folder / "store", symlinks=True)
        os.chown(store, NOBODY, NOBODY)
        (folder / "empty.yaml").touch(0o644)
        (problem,) = problems_in(findings_of("--config", folder / "empty.yaml", "--store", store, *NO_SERVERS)[:2])
        assert problem.startswith(f"failure: the user nobody cannot use {store}/")
        subprocess.run(problem.partition(" | ")[2], shell=True, check=True)
        assert problems_in(findings_of("--config", folder / "empty.yaml", "--store", store, *NO_SERVERS)[:4]) == []


def snapshot(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def test_it_neither_creates_nor_changes_a_store(trained_store, tmp_path):
    (tmp_path / "empty").mkdir(0o700)
    before = snapshot(tmp_path)
    missing, empty, trained = (
        problems_in(findings_of("--store", store, *NO_SERVERS))[0]
        for store in (tmp_path / "missing", tmp_path / "empty", trained_store)
    )
    assert snapshot(tmp_path) == before
    assert "there is no store" in missing
    assert "not checked, as there is no" in empty
    assert "does not answer" in trained


def test_it_leaves_an_empty_postgresql_empty_and_names_a_stopped_one(problems):
    with PostgreSQL() as server:
        assert "it is new, or was emptied" in problems(config={"database": server.url})[0]
        engine = sa.create_engine(sa.make_url(server.url).set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)
        assert sa.inspect(engine).get_table_names() == []
        server.stop()
        assert problems(config={"database": server.url})[0].startswith("failure: cannot use the database")


@pytest.mark.parametrize(
    ("policy", "sent"),
    [
        ({"exempt_recipients": ["@example.test"]}, True),
        ({"exempt_recipients": [], "reject_at": 20}, True),
        ({"shadow": True}, True),
        ({"exempt_recipients": []}, False),
    ],
)
def test_its_gtube_is_never_held(trained_store, policy, sent):
    config = {"policy": {"quarantine_at": 6} | policy, "quarantine": {"smtp": f"{LOOPBACK}:{free_port()}"}}
    with Milterd(trained_store, config) as milter:
        findings = findings_of(*milter.site_options, "--socket", milter.spec, "--sendmail-cf", os.devnull)
        milter.stop()
        assert ("DOCTOR: " in milter.log) == sent
    (finding,) = [finding for finding in findings if finding["check"] == "milter"]
    assert finding["level"] == ("ok" if sent else "warning")
    assert not [*(trained_store / "held/new").iterdir(), *(trained_store / "held/indexed").iterdir()]


def test_the_release_listener_must_answer_and_not_run_milterd(daemon, tmp_path):
    def release_problems(port):
        (tmp_path / "milterd.yaml").write_text(f"quarantine:\n  smtp: {LOOPBACK}:{port}\n")
        site = ["--config", tmp_path / "milterd.yaml", "--store", daemon.store, "--socket", daemon.spec]
        return problems_in(findings_of(*site, "--postfix-config", postfix.config_directory))

    with Postfix(daemon.address) as postfix:
        assert release_problems(postfix.release_port) == []
        (with_milters,), (silent,) = release_problems(postfix.port), release_problems(free_port())
        assert postfix.delivered() == []
    assert "has milterd among its milters" in with_milters
    assert "no mail server answers" in silent


def test_the_command_honours_mail_config_and_prints_each_fix(problems, daemon, tmp_path, monkeypatch):
    problems("non_smtpd_milters = $smtpd_milters")
    monkeypatch.setenv("MAIL_CONFIG", str(tmp_path))
    result = daemon.run("doctor", "--socket", daemon.spec, check=False)
    assert result.returncode == 1
    assert "FAIL  paths: non_smtpd_milters names milterd" in result.stdout
    assert "      fix: take milterd out of non_smtpd_milters" in result.stdout
    assert result.stdout.endswith("1 failure, 0 warnings.\n")


def test_a_real_sendmail_cf_is_sound_and_each_fault_in_it_is_named(daemon, tmp_path):
    with Sendmail(daemon.address) as sendmail:
        sound = (sendmail.directory / "sendmail.cf").read_text()

    def sendmail_problems(old="", new=""):
        assert old in sound
        (tmp_path / "sendmail.cf").write_text(sound.replace(old, new))
        site = [*daemon.site_options, "--socket", daemon.spec]
        return "\n".join(problems_in(findings_of(*site, "--sendmail-cf", tmp_path / "sendmail.cf")))

    assert sendmail_problems() == ""
    assert "has F=T, so mail stops" in sendmail_problems(", T=C:", ", F=T, T=C:")
    assert "the timeout E is 90 s" in sendmail_problems("E:30s", "E:1m30s")
    assert "the timeout C is 300 s" in sendmail_problems("T=C:5s;", "T=")
    assert "no longer than milter.scan_seconds" in sendmail_problems("E:30s", "E:5s")
    assert "the timeout R is 10 s, no longer than" in sendmail_problems("R:30s", "R:10s")
    assert "the timeout R is 10 s, no longer than" in sendmail_problems("R:30s;")
    assert "no filter has milterd's socket" in sendmail_problems("milter.sock", "other.sock")
    assert "no listener uses it" in sendmail_problems(", InputMailFilters=milterd")
    assert "twice" in sendmail_problems("InputMailFilters=milterd", "InputMailFilters=milterd;milterd")


def test_sendmails_release_port_is_known_by_its_name_too(tmp_path):
    definition = f"Xmilterd, S={Config().milter.socket}, T={TIMEOUTS}"
    (tmp_path / "cf").write_text(f"{definition}\nO InputMailFilters=milterd\nO DaemonPortOptions=Port=smtp\n")
    config = Config(quarantine=QuarantineConfig(smtp=f"{LOOPBACK}:25"))
    findings = check_sendmail(config, SendmailCf(config, tmp_path / "cf"))
    assert [(finding.check, finding.level) for finding in findings] == [("release", "failure")]
