"""Use a released milterd as a site would, and pack what it stored for test_released_site.py.

    python -m tests.upgrade.write_site PATH_OF_THE_RELEASED_MILTERD tests/upgrade/VERSION.tar.xz

Run it once for each release that changes a stored format. It needs PostgreSQL.
"""

import json
import shutil
import socket
import sys
import tarfile
import time

from tests import made_up
from tests.quarantine.support import Listener
from tests.rigs.daemon import Milterd, json_lines
from tests.rigs.machine import output_of, public_directory
from tests.rigs.postgresql import PostgreSQL
from tests.rigs.processes import freeze

ANN, BOB = "ann@example.test", "bob+shop@example.test"
FRIEND, COUSIN = "friend@far.example", "cousin@far.example"
LOGIN, PASSWORD = "postmaster", "correct horse battery"


class ReleasedMilterd(Milterd):
    program = (sys.argv[1],) if __name__ == "__main__" else ()

    def run(self, *arguments, stdin="", check=True):
        try:
            return output_of(*self.program, *arguments, *self.site_options, input=stdin)
        except RuntimeError:
            if check:
                raise
            return ""


def settings(smtp, url, spamd=None):
    # The limits keep the stored decisions and held mail from growing too old for the test.
    return {
        "database": url,
        "policy": {"quarantine_at": 5},
        "quarantine": {"smtp": smtp, "keep_days": 3650},
        "learning": {"keep_generations": 2},
        "decisions": {"keep_days": 3650},
        "web": {"url": "https://mail.example.test/"},
        "spamd": {"socket": spamd and f"unix:{spamd}"},
    }


def report_as_spam(spamd, user, raw):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(spamd))
        request = f"TELL SPAMC/1.3\r\nMessage-class: spam\r\nSet: local\r\nUser: {user}\r\nContent-length: {len(raw)}"
        connection.sendall(request.encode() + b"\r\n\r\n" + raw)
        assert b"DidSet" in connection.recv(1000)


def use(daemon, listener, folder):
    """Train, correct, hold and review. Return what the released commands then say."""
    daemon.run("train", "--index", made_up.write_corpus(folder / "corpus", spam=100, ham=1100))
    daemon.run("learn", "--spam", "--reporter", ANN, "--wait", stdin=made_up.message(True, 9001).decode())
    daemon.run("web", "passwd", LOGIN, stdin=PASSWORD + "\n")
    daemon.run("web", "passwd", "limited", "--for", "@bücher.example", stdin=PASSWORD + "\n")
    daemon.run("senders", "block", "@pests.example")
    daemon.run("senders", "allow", FRIEND, "--for", ANN, "--network", "192.0.2.0/24")
    daemon.send(made_up.compose(ANN, "hello", "minutes"), sender=ANN, recipients=[FRIEND], auth=ANN)
    daemon.wait_until(lambda: daemon.send(made_up.message(False, 9002)).header("X-Spam-Score"), "the model")
    for number in range(9010, 9015):
        assert daemon.send(made_up.message(True, number), recipients=[ANN, BOB]).action == "discard"
    partly, *others = (line["id"] for line in json_lines(daemon.run("quarantine", "list", "--json", "--sort", "time")))
    listener.refuse(BOB, "452 4.2.2 Mailbox full")
    daemon.run("quarantine", "release", partly, check=False)
    listener.accept_all()
    for command, held_id in zip(("release", "confirm", "delete"), others, strict=False):
        daemon.run("quarantine", command, held_id)
    daemon.run("train")
    daemon.wait_until(lambda: "made-up-9014" in daemon.run("trace", ANN, "--json", check=False), "the decisions")
    status = json.loads(daemon.run("status", "--json"))
    return {
        "partly_released": partly,
        "time": time.time(),
        "link": daemon.run("quarantine", "link", ANN).strip(),
        "rules": json_lines(daemon.run("senders", "list", "--json")),
        "status": {name: value for name, value in status.items() if name not in ("store", "database")},
        "models": json_lines(daemon.run("model", "list", "--json")),
        "trace": json_lines(daemon.run("trace", ANN, "--json")),
        "quarantine": {
            state: json_lines(daemon.run("quarantine", "list", "--json", "--state", state))
            for state in ("held", "released", "confirmed", "deleted")
        },
    }


def write_site(folder, url):
    spamd = folder.parent / "spamd.sock"
    folder.mkdir()
    with Listener() as listener, ReleasedMilterd(folder / "store", settings(listener.address, url, spamd)) as daemon:
        said = use(daemon, listener, folder)
        # While the database process is stopped, a move, sent mail, decisions and held mail wait on the disk.
        freeze(daemon.children[-1:])
        report_as_spam(spamd, ANN, made_up.message(True, 9020))
        daemon.send(made_up.compose(ANN, "again", "agenda", 1), sender=ANN, recipients=[COUSIN], auth=ANN)
        daemon.send(made_up.message(True, 9021), recipients=[ANN], queue_id="WAITING")
        daemon.wait_for_log("^WAITING: hold")
        daemon.wait_until(lambda: any((daemon.store / "outbox/senders").iterdir()), "the sent mail")
        daemon.kill()
        daemon.run("database", "backup", folder / "backup.zip")
    shutil.rmtree(folder / "corpus")
    (folder / "said.json").write_text(json.dumps(said, indent=1))


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with public_directory() as scratch, PostgreSQL() as server, tarfile.open(sys.argv[2], "w:xz") as archive:
        write_site(scratch / "sqlite", None)
        write_site(scratch / "postgresql", server.url)
        output_of(server.programs / "pg_dump", "--dbname", server.url, "--file", scratch / "postgresql/dump.sql")
        for name in ("sqlite", "postgresql"):
            archive.add(scratch / name, name, filter=without_owner)
