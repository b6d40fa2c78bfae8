"""`train --dovecot` and `train --imap`, against a real Dovecot."""

import base64
import json
import os
import pwd
import re
import shutil
import socketserver
import ssl
import threading
import zlib
from contextlib import contextmanager
from datetime import date, timedelta

import pytest

from milterd.erasing import erase_user
from milterd.mailboxes import dovecot
from milterd.training import servers
from tests import made_up
from tests.made_up import GTUBE
from tests.rigs.daemon import MILTERD, json_lines
from tests.rigs.dovecot import PASSWORD, Dovecot
from tests.rigs.machine import CHECKOUT, free_port, need_program, nobodys_directory, output_of, public_directory
from tests.samples.support import Trainer, labelled, mail
from tests.teaching import teach


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


@pytest.fixture(scope="module")
def office():
    config = "namespace inbox {\n  mailbox Quatsch {\n    special_use = \\Junk\n  }\n}"
    with Dovecot(config, users=["ann", "bob@example.test"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 40))
        server.put("ann", "INBOX", *mail(True, 900, 3), seen=False)
        server.put("ann", "Courrier ind&AOk-sirable", *mail(True, 0, 40), GTUBE, seen=False)
        server.put("ann", "Gel&APY-schte Elemente", *mail(True, 910, 2))
        server.put("ann", "Sent", *mail(False, 920, 2))
        server.put("ann", "Ugh", *mail(True, 930, 10))
        server.put("bob@example.test", "INBOX", *mail(False, 40, 20))
        server.put("bob@example.test", "2024", *mail(False, 60, 10))
        server.put("bob@example.test", "Quatsch", *mail(True, 40, 20))
        server.put("bob@example.test", "Quatsch.Not so", *mail(False, 940, 2))
        server.put("bob@example.test", "Yuck", *mail(True, 950, 30))
        yield server


def message_files(server):
    return sorted(str(path) for path in server.directory.glob("home/**/*") if path.parent.name in ("cur", "new"))


def test_one_command_learns_every_users_folders_rightly_and_changes_no_flag(office, trainer):
    before = message_files(office)
    result = trainer.dovecot(office)

    assert trainer.learned() == labelled(True, mail(True, 0, 60)) | labelled(False, mail(False, 0, 70))
    assert "is active" in result.stdout
    assert all(f"folder {name}: " in result.stderr for name in ("Ugh", "Yuck"))
    assert message_files(office) == before


def test_a_service_account_is_passed_over_but_not_a_virtual_user_with_such_a_name():
    with Dovecot(users=["ann", "news", "nobody"]) as server:
        assert [account.name for account in dovecot.accounts(server.config)] == ["ann", "news"]
        assert [account.name for account in dovecot.accounts(server.config, ["nobody"])] == ["nobody"]


@pytest.mark.parametrize("owns_home", [False, True])
def test_a_service_account_is_known_by_a_home_that_it_does_not_own(monkeypatch, tmp_path, owns_home):
    with Dovecot(users=["ann", "nobody"]) as server:
        home = nobodys_directory(tmp_path / "home") if owns_home else tmp_path
        nobody, find = pwd.getpwnam("nobody"), pwd.getpwnam
        moved = pwd.struct_passwd((*nobody[:5], str(home), nobody.pw_shell))
        monkeypatch.setattr(pwd, "getpwnam", lambda name: moved if name == "nobody" else find(name))
        assert [account.name for account in dovecot.accounts(server.config)] == ["ann", *["nobody"] * owns_home]


def test_a_dry_run_shows_the_plan_and_makes_no_store(office, trainer):
    plan = json_lines(trainer.dovecot(office, "--dry-run", "--json", "--spam-folder", "yuck").stdout)
    rows = {(row["user"][:3], row["folder"]): (row["messages"], row["taken"], row["use"]) for row in plan}
    assert rows["ann", "INBOX"] == (43, 40, "ham")
    assert rows["ann", "Courrier indésirable"] == (41, 40, "spam")
    assert rows["ann", "Ugh"] == (10, 0, "left out")
    assert rows["bob", "Yuck"] == (30, 30, "spam")
    assert not trainer.store.exists()


def test_a_folder_name_that_nobody_has_is_refused(office, trainer):
    trainer.dovecot(office, "--ham-folder", "Hugh", error="no user has a folder 'Hugh'")


def test_the_owners_rescue_outranks_the_junk_folder(office, trainer):
    trainer.dovecot(office, "--user", "ann")
    assert teach(trainer.site, False, made_up.message(True, 0), by="ann") == ["moved"]
    trainer.dovecot(office, "--user", "ann")
    assert trainer.learned().items() >= labelled(False, mail(True, 0, 1)).items()


def test_an_unreadable_mailbox_is_reported_and_the_rest_go_on(office, trainer):
    office.home("eve").mkdir(mode=0o700)
    result = trainer.dovecot(office, "--user", "eve", "--user", "ann", error="1 message or mailbox could not be used")
    assert "eve" in result.stderr and "Permission denied" in result.stderr
    assert len(trainer.learned()) == 80


def test_a_damaged_message_costs_only_itself(trainer):
    with Dovecot(users=["ann"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 9))
        sorted(server.home("ann").glob("Maildir/cur/*"))[3].chmod(0)
        os.chown(sorted(server.home("ann").glob("Maildir/cur/*"))[3], 0, 0)
        trainer.dovecot(server, error="1 message or mailbox")
    assert len(trainer.learned()) == 8


def test_the_sample_is_recent_fair_and_within_the_bound(trainer):
    trainer.config.write_text("learning: {max_samples: 200}")
    with Dovecot(users=["ann", "bob"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 100), days_old=10)
        server.put("ann", "INBOX", *mail(False, 100, 100), days_old=100)
        server.put("bob", "INBOX", *mail(False, 200, 40))
        server.put("bob", "Junk", *mail(True, 0, 60))
        trainer.dovecot(server)
    ham = mail(False, 0, 100) + mail(False, 200, 40)
    assert trainer.learned() == labelled(False, ham) | labelled(True, mail(True, 0, 60))


def filtered(raw, score):
    flag = "X-Spam-Flag: YES\n" * (score >= 5)
    return f"X-Milterd: ref=1\nX-Spam-Score: {score}\n{flag}".encode() + raw


def test_a_refresh_reads_only_what_is_new_and_has_lain_long_enough(trainer, monkeypatch):
    with Dovecot(users=["ann"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 60), days_old=30)
        server.put("ann", "Junk", *mail(True, 0, 60), days_old=30)
        server.put("ann", "Ugh", *mail(True, 100, 6), days_old=30)
        assert trainer.added(server) == 120
        assert json.loads(trainer.dovecot(server, "--refresh", "--json").stdout)["known"] == 0

        server.put("ann", "INBOX", *mail(False, 60, 3), days_old=2)
        server.put("ann", "INBOX", *mail(False, 70, 2), filtered(made_up.message(True, 70), 4.5), days_old=20)
        server.put("ann", "Junk", filtered(made_up.message(False, 80), 13.5), days_old=20)
        for folder in ("Ugh", "Ugh too"):
            server.put("ann", folder, *mail(True, 110, 2), days_old=20)
        assert trainer.added(server, "--refresh") == 2

        class NextWeek(date):
            @classmethod
            def today(cls):
                return date.today() + timedelta(7)

        monkeypatch.setattr(servers, "date", NextWeek)
        assert [trainer.added(server, "--refresh") for _ in range(2)] == [3, 0]


def test_the_units_command_works_with_the_units_rights_on_the_service_users_store():
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", (CHECKOUT / "systemd/milterd-refresh.service").read_text()))
    rights = "-all" + unit["CapabilityBoundingSet"].lower().replace("cap_", ",+").replace(" ", "")
    private_socket = "service auth {\n  unix_listener auth-userdb {\n    mode = 0600\n    user = nobody\n  }\n}"
    with Dovecot(private_socket, users=["ann"]) as server, public_directory() as folder:
        server.put("ann", "INBOX", *mail(False, 0, 2), days_old=30)
        server.put("ann", "Junk", *mail(True, 0, 2), days_old=30)
        (store := folder / "store").mkdir(0o700)
        shutil.chown(store, "daemon")
        limited = [need_program("setpriv", "util-linux"), "--no-new-privs", f"--bounding-set={rights}", *MILTERD]
        options = ["--dovecot-config", server.config, "--store", store, "--json"]

        assert json.loads(output_of(*limited, *unit["ExecStart"].split()[1:], *options))["added"] == 4
        assert {path.owner() for path in store.rglob("*")} == {"daemon"}


def key_files(folder):
    openssl = need_program("openssl", "openssl")
    output_of(openssl, "genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", folder / "key")
    output_of(openssl, "pkey", "-in", folder / "key", "-pubout", "-out", folder / "public")
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    output_of(openssl, "req", "-x509", "-key", folder / "key", *subject, "-out", folder / "certificate")


@pytest.fixture(scope="module")
def keys():
    with public_directory() as folder:
        key_files(folder)
        (folder / "key").chmod(0o644)
        yield folder


PLUGINS = {
    "2.3": {
        "compress": "mail_plugins = zlib\nplugin {{\n  zlib_save = gz\n}}",
        "encrypt": "mail_plugins = mail_crypt\nplugin {{\n  mail_crypt_global_private_key = <{0}/key\n"
        "  mail_crypt_global_public_key = <{0}/public\n  mail_crypt_save_version = 2\n}}",
        "tls": "ssl = yes\nssl_cert = <{0}/certificate\nssl_key = <{0}/key\n",
    },
    "2.4": {
        "compress": "mail_plugins = mail_compress\nmail_compress_write_method = gz",
        "encrypt": "mail_plugins = mail_crypt\ncrypt_global_public_key_file = {0}/public\n"
        "crypt_global_private_key main {{\n  crypt_private_key_file = {0}/key\n}}",
        "tls": "ssl = yes\nssl_server_cert_file = {0}/certificate\nssl_server_key_file = {0}/key\n",
    },
}


def settings(name, keys):
    return PLUGINS[Dovecot().version].get(name, "").format(keys)


@pytest.mark.parametrize(
    ("storage", "plugin"), [("sdbox", ""), ("mdbox", "compress"), ("maildir", "compress"), ("maildir", "encrypt")]
)
def test_any_storage_is_read(trainer, keys, storage, plugin):
    with Dovecot(settings(plugin, keys), users=["ann"], storage=storage) as server:
        server.put("ann", "INBOX", *mail(False, 0, 3))
        server.put("ann", "Junk", *mail(True, 0, 2))
        trainer.dovecot(server)
        is_plain = any(b"Subject" in path.read_bytes() for path in server.home("ann").rglob("[um1]*") if path.is_file())
    assert is_plain == (not plugin)
    assert trainer.learned() == labelled(False, mail(False, 0, 3)) | labelled(True, mail(True, 0, 2))


@pytest.mark.parametrize(("storage", "method"), [("maildir", "lz4"), ("sdbox", "zstd")])
def test_a_long_message_that_dovecot_compressed_is_read_by_its_path(trainer, keys, storage, method):
    long = made_up.compose("ann@example.net", "long", "".join(f"line {number}\n" for number in range(30_000)))
    with Dovecot(settings("compress", keys).replace("gz", method), storage=storage) as server:
        server.put("ann", "INBOX", long)
        trainer.run("--ham", server.home("ann") / "Maildir")
    assert trainer.learned() == labelled(False, [long])


def test_a_shared_database_remembers_what_was_read(office, trainer, postgresql):
    trainer.config.write_text(f"database: {postgresql.fresh_database()}")
    assert [trainer.added(office, *options) for options in ((), ("--refresh",))] == [130, 0]
    assert "with 130 labels" in trainer.run("--undo").stdout


@pytest.fixture(scope="module")
def remote(keys):
    port = free_port()
    listener = f"service imap-login {{\n  inet_listener imaps {{\n    port = {port}\n  }}\n}}"
    with Dovecot(settings("tls", keys) + listener) as server:
        server.put("ann@example.test", "INBOX", *mail(False, 0, 3))
        server.put("ann@example.test", "Spam", *mail(True, 0, 2))
        yield {
            scheme: f"{scheme}://ann@example.test@127.0.0.1:{at}"
            for scheme, at in (("imaps", port), ("imap", server.port))
        }


@pytest.mark.parametrize("scheme", ["imaps", "imap"])
def test_a_remote_server_is_read_only_over_verified_tls(remote, keys, trainer, tmp_path, monkeypatch, scheme):
    (tmp_path / "password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    options = ("--imap", remote[scheme], "--password-file", tmp_path / "password")
    assert "cannot be verified" in trainer.run(*options, error="could not be used").stderr

    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "certificate"))
    trainer.run(*options)
    assert sorted(trainer.learned().values()) == [False] * 3 + [True] * 2


def test_no_password_goes_to_a_server_without_tls(office, trainer, monkeypatch):
    monkeypatch.setenv("MILTERD_IMAP_PASSWORD", PASSWORD)
    result = trainer.run("--imap", f"imap://ann@127.0.0.1:{office.port}", error="could not be used")
    assert "offers no STARTTLS" in result.stderr


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("imaps://ann:secret@127.0.0.1:1", "password in a URL"),
        ("127.0.0.1", "must name a user"),
        ("imaps://ann@127.0.0.1:1", "no password"),
    ],
)
def test_a_wrong_url_gets_advice(trainer, url, error):
    assert "secret" not in str(trainer.run("--imap", url, error=error).exception)


@pytest.mark.parametrize("name", ["[todo", "a]b", "NIL", "007", "with (brackets)", 'say \\"so\\"'])
def test_any_folder_name_is_read(office, trainer, name):
    user = f"odd{zlib.crc32(name.encode())}"
    office.put(user, name, *mail(False, 0, 2))
    trainer.dovecot(office, "--user", user)
    assert trainer.learned() == labelled(False, mail(False, 0, 2))


VIRTUAL = "mail_plugins = virtual\nnamespace views {\n  prefix = Views.\n  separator = .\n%s\n}"
VIEWS = {"2.3": "location = virtual:~/views", "2.4": "mail_driver = virtual\nmail_path = ~/views"}


def test_a_virtual_folder_is_left_out_though_no_flag_marks_it(trainer):
    with Dovecot(VIRTUAL % VIEWS[Dovecot().version], users=["ann"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 3))
        server.put("ann", "INBOX", *mail(True, 10, 2), seen=False)
        server.put("ann", "Trash", *mail(True, 20, 2))
        view = nobodys_directory(nobodys_directory(server.home("ann") / "views") / "Everything")
        (view / "dovecot-virtual").write_text("*\n  all\n")
        assert len(server.messages("ann", "Views.Everything")) == 7
        trainer.dovecot(server)
    assert trainer.learned() == labelled(False, mail(False, 0, 3))


def test_a_named_folder_holds_for_later_users_until_it_is_taken_back(trainer):
    with Dovecot(users=["ann", "bob"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 30), days_old=30)
        server.put("ann", "Junk", *mail(True, 0, 30), days_old=30)
        server.put("ann", "Nuisance", *mail(True, 30, 2), days_old=30)
        server.put("ann", "Archive", *mail(False, 30, 6), days_old=30)
        trainer.dovecot(server, "--spam-folder", "Nuisance")
        trainer.dovecot(server, "--spam-folder", "Archive")
        trainer.run("--undo")

        server.put("ann", "Archive", *mail(False, 40, 2), days_old=20)
        server.put("bob", "nuisance", *mail(True, 40, 2), days_old=20)
        assert trainer.added(server, "--refresh") == 4
    assert (
        trainer.learned().items() >= (labelled(False, mail(False, 40, 2)) | labelled(True, mail(True, 40, 2))).items()
    )


def test_an_erased_user_is_named_nowhere_and_a_refresh_does_not_copy_their_mail_again(trainer, monkeypatch):
    monkeypatch.setattr(servers, "SETTLING_DAYS", -1)
    with Dovecot(users=["annika", "bob"]) as server:
        server.put("annika", "Divorce", *mail(False, 0, 30))
        server.put("bob", "INBOX", *mail(False, 30, 30))
        server.put("bob", "Junk", *mail(True, 0, 30))
        trainer.dovecot(server)
        assert erase_user(trainer.site, "annika@example.test").samples == 30
        assert trainer.added(server, "--refresh") == 0
    on_disk = b"".join(path.read_bytes() for path in trainer.store.rglob("*") if path.is_file())
    assert (b"annika" in on_disk, b"Divorce" in on_disk, b"bob" in on_disk) == (False, False, True)


def test_a_refresh_tries_an_unread_message_again(trainer):
    with Dovecot(users=["ann"]) as server:
        server.put("ann", "INBOX", *mail(False, 0, 9), days_old=30)
        server.put("ann", "Junk", *mail(True, 0, 9), days_old=30)
        damaged = sorted(server.home("ann").glob("Maildir/cur/*"))[3]
        damaged.chmod(0)
        trainer.dovecot(server, error="1 message or mailbox")
        damaged.chmod(0o600)
        assert [trainer.added(server, "--refresh") for _ in range(2)] == [1, 0]


@contextmanager
def token_only_server(keys, heard):
    """As Microsoft 365 does, it offers only XOAUTH2. It has no folders."""

    class Session(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"* OK ready\r\n")
            for line in self.rfile:
                heard.append(line)
                tag, command = line.split()[:2]
                if command == b"AUTHENTICATE":
                    self.wfile.write(b"+ \r\n")
                    heard.append(base64.b64decode(self.rfile.readline()))
                self.wfile.write(b"* CAPABILITY IMAP4rev1 AUTH=XOAUTH2 LOGINDISABLED\r\n%b OK done\r\n" % tag)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "certificate", keys / "key")
    with socketserver.TCPServer(("127.0.0.1", 0), Session) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"imaps://ann@example.test@127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_a_server_that_takes_only_tokens_gets_no_password(keys, trainer, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "certificate"))
    (secret := tmp_path / "secret").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    heard = []
    with token_only_server(keys, heard) as url:
        refused = trainer.run("--imap", url, "--password-file", secret, "--dry-run", error="could not be used")
        assert "--token-file" in refused.stderr
        assert {line.split()[1] for line in heard} == {b"CAPABILITY"}

        trainer.run("--imap", url, "--token-file", secret, "--dry-run")
    assert b"user=ann@example.test\1auth=Bearer s3cret\1\1" in heard
