"""The Debian package, and with it the wheel, used as a new admin would on a throwaway copy of this machine."""

import gzip
import os
import re
import shlex
import sys

import click
import pytest

from milterd.cli import commands
from tests import made_up
from tests.operations.throwaway import OUTSIDE_CLIENT, Throwaway
from tests.rigs.machine import CHECKOUT, need_program, output_of
from tests.rigs.postfix import milter_setting

AS_SERVICE = "setpriv --reuid milterd --regid milterd --init-groups --no-new-privs"
STOCK_POSTFIX = """\
cp /usr/share/postfix/main.cf.debian /etc/postfix/main.cf
cp /usr/share/postfix/master.cf.dist /etc/postfix/master.cf
postconf -e myhostname=mx.example.test mydestination=example.test mynetworks=127.0.0.0/8 inet_protocols=ipv4 \\
    compatibility_level=3.6 alias_maps= smtpd_peername_lookup=no maillog_file=/var/log/throwaway
useradd --no-create-home reader
"""
SEND = f"""\
import smtplib, sys
with smtplib.SMTP("127.0.0.1", 25, "mail.example.net", source_address=("{OUTSIDE_CLIENT}", 0)) as session:
    session.sendmail("sender@example.net", "reader@example.test", sys.stdin.read())
"""


@pytest.fixture
def machine():
    with Throwaway() as throwaway:
        yield throwaway


@pytest.fixture
def package(machine, once):
    """It asks for `machine` so that nothing is built where it cannot be tried."""

    def build(folder):
        output_of(CHECKOUT / "scripts/build-deb", folder, env=os.environ | {"DPKG_DEB_COMPRESSOR_LEVEL": "1"})

    (path,) = once("package", build).glob("*.deb")
    return path


def serve(machine):
    """Start the daemon as its unit would."""
    machine.run(f"umask 077; {AS_SERVICE} milterd serve >daemon.log 2>&1 &")
    log = machine.directory / "daemon.log"
    machine.wait_until(lambda: log.exists() and "listening on" in log.read_text(), f"the daemon to start: see {log}")


def write_maildir(maildir):
    for spam, folder in ((True, maildir / ".Junk"), (False, maildir)):
        for name in ("cur", "new", "tmp"):
            (folder / name).mkdir(parents=True)
        for number in range(150):
            (folder / f"cur/{1_700_000_000 + number}.M1.host:2,S").write_bytes(made_up.message(spam, number))


def test_an_admin_installs_trains_and_sees_spam_tagged_and_purging_keeps_the_data(machine, package):
    write_maildir(machine.directory / "Maildir")
    machine.run(f"{STOCK_POSTFIX}\ndpkg --install {package}")
    assert machine.run("stat -c '%U:%G %a' /var/lib/milterd /var/spool/postfix/milterd").splitlines() == [
        "milterd:milterd 700",
        "milterd:postfix 2750",
    ]
    assert machine.run("cd /etc/systemd/system/multi-user.target.wants; echo milterd*") == "milterd.service\n"

    machine.run("milterd train --spam Maildir/.Junk --ham Maildir")
    serve(machine)
    assert machine.run("stat -c '%G %a' /var/spool/postfix/milterd/milter.sock") == "postfix 660\n"
    machine.run(f"postconf -e 'smtpd_milters = {milter_setting('milterd/milter.sock')}'; postfix start")
    assert machine.run("postconf -Fh smtp/inet/chroot") == "y\n"
    for name in ("00-base-spam", "00-base-ham"):
        machine.run(f"python3 -c {shlex.quote(SEND)}", stdin=made_up.case(name).read_text())

    def verdicts():
        found = re.findall(r"X-Spam-Status: (\w+)", machine.run("cat /var/mail/reader || true"))
        return len(found) == 2 and sorted(found)

    assert machine.wait_until(verdicts, "two scanned messages") == ["No", "Yes"]
    checks = machine.run("milterd doctor").splitlines()
    # It warns that there is little ham.
    assert [line for line in checks if re.match("WARN|FAIL", line) and "distinct ham" not in line] == []

    machine.run(f"echo '# mine' >>/etc/milterd/milterd.yaml; dpkg --install {package}")
    assert machine.run("tail -n 1 /etc/milterd/milterd.yaml") == "# mine\n"
    machine.run("dpkg --purge milterd")
    assert machine.run("ls -d /usr/lib/milterd /usr/bin/milterd /etc/milterd 2>/dev/null || true") == ""
    assert machine.run("stat -L -c %U /var/lib/milterd/milterd.sqlite /var/lib/milterd/current") == "milterd\n" * 2


def test_the_package_works_without_postfix_and_carries_its_demo_and_extras(machine, package):
    machine.run(f"sed -i '/^postfix:/d' /etc/group; mkdir -p /var/lib/milterd/locks; dpkg --install {package}")
    assert machine.run("stat -c %U:%G /var/lib/milterd/locks /var/spool/postfix/milterd") == "milterd:milterd\n" * 2
    serve(machine)

    assert "SPAM: spam.eml" in machine.run(f"/usr/lib/milterd/bin/python {CHECKOUT}/scripts/demo.py")
    python = "/usr/lib/milterd/bin/python -I"
    imports = machine.run(f"{python} -v -c 'import psycopg, milterd.evaluation.report, milterd.cli.web' 2>&1")
    assert "# code object from '/usr/lib/milterd" in imports
    assert "# code object from /usr/lib/milterd" not in imports, "compiled from source, not read from bytecode"
    shipped = output_of("dpkg-deb", "--contents", package)
    for path in ("man1/milterd.1.gz", "completions/milterd", "_milterd", "milterd.fish", "examples/alerts.yml"):
        assert re.search(rf" [1-9]\d+ .*/{path}\n", shipped)
    assert int(output_of("dpkg-deb", "--field", package, "Installed-Size")) * 1024 <= 150_000_000


def test_the_package_names_the_licence_of_each_library_and_has_a_changelog(package, tmp_path):
    output_of("dpkg-deb", "--extract", package, tmp_path)
    doc = tmp_path / "usr/share/doc/milterd"
    notices = (doc / "copyright").read_text()
    bundled = {path.name.split("-")[0] for path in tmp_path.rglob("*.dist-info")} - {"milterd"}
    listed = {re.sub("[-.]", "_", name).lower() for name in re.findall(r"(?m)^(\S+) [\d.]+\S*: .", notices)}

    assert len(bundled) > 20
    assert {name.lower() for name in bundled} <= listed
    assert "GNU GENERAL PUBLIC LICENSE" in notices
    assert "The Apache SpamAssassin public corpus" in notices
    assert gzip.decompress((doc / "changelog.gz").read_bytes()) == (CHECKOUT / "CHANGELOG.md").read_bytes()
    assert re.match(rb"milterd \([\d.]+\) ", gzip.decompress((doc / "changelog.Debian.gz").read_bytes()))


def test_the_man_page_renders_cleanly_with_every_command():
    page = output_of(sys.executable, CHECKOUT / "packaging/manpage.py")
    man = [need_program("groff", "groff-base"), "-man", "-Tascii", "-P-cbou", "-ww"]
    assert output_of("sh", "-c", f"{shlex.join(man)} -z 2>&1", input=page) == ""
    text = output_of(*man, input=page)
    for name in [*commands.list_commands(click.Context(commands)), "model rollback", "quarantine release"]:
        assert f"milterd {name} [OPTIONS]" in text
    assert "--postfix-config DIR" in text


@pytest.mark.parametrize(("typed", "offered"), [("doc", "doctor"), ("model roll", "rollback"), ("serve --d", "--demo")])
def test_the_shell_is_offered_completions(typed, offered):
    asked = {"COMP_WORDS": f"milterd {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | asked | {"_MILTERD_COMPLETE": "bash_complete"}
    assert output_of(sys.executable, "-m", "milterd", env=environment) == f"plain,{offered}\n"
