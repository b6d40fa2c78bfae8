"""Held mail without a daemon, a site that holds mail, and an SMTP server whose answers a test chooses."""

import base64
import itertools
import re
import socketserver
import threading
import time
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from milterd.config import Config, QuarantineConfig, WebConfig
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.records import RANDOM_BITS, Outcome
from milterd.quarantine import queries
from milterd.quarantine.indexing import refresh
from milterd.quarantine.review import Review
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter
from milterd.quarantine.spool import HeldEnvelope, hold
from milterd.samples import samples
from milterd.storage.site import Site
from tests import made_up
from tests.rigs.daemon import Milterd, json_lines
from tests.rigs.machine import CHECKOUT, LOOPBACK, free_port
from tests.rigs.mta import RECIPIENT, SENDER, wire_form
from tests.rigs.postfix import Postfix, milter_setting

DAY = 86400
MANUAL = CHECKOUT / "docs/quarantine.md"
ADMIN = Reviewer.admin("ann")
HOSTILE = "\x1b[2J\x9b\x07\u202e\"'><script>document.title='ran'</script><img src=/fetched>{{7*7}}"
_numbers = itertools.count(10_000)


def open_site(store, url=None, listener=None, web_url=None, **settings):
    limits = QuarantineConfig(**{"smtp": listener and listener.address} | settings)
    return Site(Config(store=str(store), database=url, quarantine=limits, web=WebConfig(url=web_url)))


def put(site, raw=None, *, age=0, to=(RECIPIENT,), **envelope):
    """Hold a message as the daemon does, and return its ID. By default it is new spam, unlike any other."""
    number = next(_numbers)
    held_id = f"{int((time.time() - age) * 1000) << RANDOM_BITS | number:016x}"
    message = wire_form(raw or made_up.message(True, number))
    usual = {
        "id": held_id,
        "host": "mx.example.test",
        "queue_id": f"4A{number}",
        "client_address": "192.0.2.25",
        "client_name": "mail.example.net",
        "sender": SENDER,
        "sender_options": [],
        "recipients": {recipient: [] for recipient in to},
        "score": 9.0,
        "model": "none",
    }
    hold(site.store, site.config.quarantine, HeldEnvelope(**usual | envelope), [message], len(message))
    return held_id


def because(*codes, to=(RECIPIENT,)):
    """Return the `outcomes` of a message that is held for these reasons."""
    return {name: Outcome("hold", adjustments=tuple(map(Adjustment, codes))) for name in to}


def put_hostile(site):
    """Hold a message with markup and terminal escapes in every field that is shown."""
    encoded = f"=?utf-8?B?{base64.b64encode(HOSTILE.encode()).decode()}?="
    raw = (
        f"From: {encoded} <a@example.net>\nSubject: {encoded}\nMessage-ID: {HOSTILE}\nX-<script>: {HOSTILE}\n"
        "Content-Type: multipart/mixed; boundary=b\n\n"
        f"--b\nContent-Type: text/plain; charset=utf-8\n\ncasino {HOSTILE}\n"
        "--b\nContent-Type: text/html\n\n<img src='/fetched'><a href='javascript:alert(1)'>prize</a>"
        "<a href='http://a.example/&quot;&gt;&lt;script&gt;\x1b'>&lt;img src=/fetched&gt;</a>"
        "<style>*{color:red}</style>\n"
        f'--b\nContent-Type: image/svg+xml; name="{encoded}"\n\n<svg onload=alert(1)>\n--b--\n'
    )
    fields = dict.fromkeys(("host", "queue_id", "client_address", "client_name", "sender", "model"), HOSTILE)
    return put(site, raw.encode(), to=[HOSTILE], **fields)


def listed(site, reviewer=ADMIN, **conditions):
    """Return the IDs that match, the least certain first."""
    refresh(site, reviewer)
    return [entry.id for entry in queries.find(site, reviewer, Filter(**conditions))]


def entry_of(site, held_id):
    refresh(site, ADMIN)
    return queries.get(site, ADMIN, held_id)


def states(site, held_id):
    """Return the state of each recipient's copy, by the name before the @."""
    return {copy.recipient.partition("@")[0]: copy.state for copy in entry_of(site, held_id).copies}


def decide(site, choice, *ids, reviewer=ADMIN, again=0, undoable=False, allow=False, **conditions):
    """Decide the messages with these IDs, or else all that match, and return the results."""
    refresh(site, reviewer)
    wanted = Filter(**conditions)
    review = Review(site, reviewer, choice, again=again, undoable=undoable, allow=allow)
    return list(review.run(ids or queries.matching_ids(site, reviewer, wanted), wanted))


def labels(site):
    with site.database.reading() as connection:
        return [(entry.spam, entry.rank, entry.reporter) for entry in samples.entries(connection)]


def change_settings(site, **quarantine):
    site.config = replace(site.config, quarantine=replace(site.config.quarantine, **quarantine))


def holding(smtp, **limits):
    """Settings that hold all spam, from loopback too."""
    return {"policy": {"quarantine_at": 5.0, "internal_networks": []}, "quarantine": {"smtp": smtp, **limits}}


def held_by(daemon):
    return [line["id"] for line in json_lines(daemon.run("quarantine", "list", "--json").stdout)]


def documented_listener(address, milters=""):
    """Return the lines for master.cf from the manual, with the site's other milters filled in."""
    lines = re.search(r"(?m)^127\.0\.0\.1:10026( inet .*(\n  -o .*)+)", MANUAL.read_text())[1]
    return address + lines.replace("smtpd_milters=", f"smtpd_milters={milters}")


@contextmanager
def postfix_site(store, main_cf="", later_milters="", settings=None):
    """A daemon that holds spam, behind a Postfix that has the listener from the manual."""
    address = f"{LOOPBACK}:{free_port()}"
    usual, master_cf = holding(address), documented_listener(address, later_milters)
    with Milterd(store, usual | (settings or {})) as daemon:
        main_cf += f"\nsmtpd_milters = {milter_setting(daemon.address)} {later_milters}"
        with Postfix(daemon.address, master_cf=master_cf, main_cf=main_cf) as postfix:
            yield daemon, postfix


class Received(NamedTuple):
    mail: str
    recipients: list[str]
    """Like `mail`, the commands as they came."""
    data: bytes


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def reply(self, text):
        self.wfile.write(f"{text}\r\n".encode())

    def handle(self):
        server, mail, recipients = self.server, "", []
        self.reply("220 listener")
        for raw in self.rfile:
            line = raw.decode().rstrip("\r\n")
            verb = line[:4].upper()
            if verb == "EHLO":
                self.reply("".join(f"250-{word}\r\n" for word in ("listener", *server.extensions)) + "250 HELP")
            elif verb == "QUIT":
                return
            elif verb == "DATA":
                self.reply("354 go on")
                data = b"".join(text.removeprefix(b".") for text in iter(self.rfile.readline, b".\r\n"))
                if (answer := server.answer(".", recipients)) is None:
                    return
                if answer.startswith("250"):
                    server.received.append(Received(mail, recipients, data))
                self.reply(answer)
            else:
                if verb == "MAIL":
                    mail, recipients = line, []
                if (answer := server.answer(line, recipients)) is None:
                    return
                if verb == "RCPT" and answer.startswith("250"):
                    recipients.append(line)
                self.reply(answer)


class Listener(socketserver.ThreadingTCPServer):
    """Replace `answer` to refuse things. It gets each command, and "." for a message. None hangs up."""

    daemon_threads = True
    extensions = ("8BITMIME", "SMTPUTF8", "DSN")

    def __init__(self):
        super().__init__((LOOPBACK, 0), _Session)
        self.address = "{}:{}".format(*self.server_address)
        self.received = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, line, recipients):
        return "250 ok"

    def refuse(self, word, answer):
        self.answer = lambda line, _: answer if line == word or (word != "." and word in line) else "250 ok"

    def accept_all(self):
        del self.answer

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
