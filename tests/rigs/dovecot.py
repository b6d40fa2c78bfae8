"""A private Dovecot 2.3 or 2.4 with IMAP and LMTP, in which every user exists and has Junk and Trash folders."""

import imaplib
import os
import smtplib
import time

from milterd.config import Config, SpamdConfig
from milterd.doctor.dovecot import check_dovecot
from milterd.dovecot.install import install
from tests.rigs.machine import (
    LOOPBACK,
    NOBODY,
    Unavailable,
    free_port,
    need_program,
    need_root,
    nobodys_directory,
    output_of,
)
from tests.rigs.mta import SENDER, wire_form
from tests.rigs.processes import Server, accepts_connections

PASSWORD = "not-a-secret"

VERSION_CONFIG = {
    "2.3": """\
disable_plaintext_auth = no
mail_location = {storage}:~/Maildir
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = passwd-file
  args = {directory}/users
}}
userdb {{
  driver = static
  args = uid={nobody} gid={nobody} home={directory}/home/%n
}}
""",
    "2.4": """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
auth_allow_cleartext = yes
mail_driver = {storage}
mail_path = ~/Maildir
mail_home = {directory}/home/%{{user | username}}
mail_uid = {nobody}
mail_gid = {nobody}
passdb static {{
  password = {password}
}}
userdb passwd-file {{
  passwd_file_path = {directory}/users
}}
userdb static {{
}}
""",
}

CONFIG = """\
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
protocols = imap lmtp
listen = {loopback}
ssl = no
postmaster_address = postmaster@example.test
mail_fsync = never
namespace inbox {{
  inbox = yes
  mailbox Junk {{
    auto = subscribe
    special_use = \\Junk
  }}
  mailbox Trash {{
    auto = subscribe
    special_use = \\Trash
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {port}
  }}
}}
"""


class Dovecot(Server):
    """IMAP is on `port` and LMTP on the socket `lmtp`. `config` is added to dovecot.conf. Mail runs as `nobody`.

    Any name can log in, and `doveadm` lists those in `users`.
    """

    def __init__(self, config="", users=(), storage="maildir"):
        need_root("Dovecot")
        self._program = need_program("dovecot", "dovecot-imapd dovecot-lmtpd dovecot-sieve")
        need_program("sievec", "dovecot-sieve")
        self.version = output_of(self._program, "--version")[:3]
        if self.version not in VERSION_CONFIG:
            raise Unavailable(f"this rig is for Dovecot 2.3 and 2.4, but {self.version} is installed")
        self._extra, self._users, self._storage = config, users, storage

    def prepare(self):
        self.port = free_port()
        self.lmtp = str(self.directory / "run/lmtp")
        nobodys_directory(self.directory / "home")
        config = (VERSION_CONFIG[self.version] + CONFIG).format(
            directory=self.directory,
            port=self.port,
            loopback=LOOPBACK,
            nobody=NOBODY,
            password=PASSWORD,
            storage=self._storage,
        )
        self.config = self.directory / "dovecot.conf"
        self.config.write_text(f"{config}{self._extra}\n")
        accounts = (f"{user}::{NOBODY}:{NOBODY}::{self.home(user)}\n" for user in self._users)
        (self.directory / "users").write_text("".join(accounts))

    def home(self, user):
        return self.directory / "home" / user.partition("@")[0]

    def command(self):
        return [self._program, "-F", "-c", self.directory / "dovecot.conf"]

    def is_ready(self):
        return accepts_connections((LOOPBACK, self.port)) and accepts_connections(self.lmtp)

    def login(self, user):
        """An imaplib session, for use in a `with` block."""
        session = imaplib.IMAP4(LOOPBACK, self.port, timeout=60)
        session.login(user, PASSWORD)
        return session

    def put(self, user, folder, *messages, seen=True, days_old=0):
        """Upload messages, making the folder if need be. Its name is as IMAP spells it, in modified UTF-7."""
        with self.login(user) as session:
            session.create(f'"{folder}"')
            for raw in messages:
                arrival = time.time() - days_old * 86400
                assert session.append(f'"{folder}"', "\\Seen" if seen else None, arrival, raw)[0] == "OK"

    def deliver(self, user, raw):
        with smtplib.LMTP(self.lmtp, local_hostname="mx.example.test") as session:
            session.sendmail(SENDER, [user], wire_form(raw))

    def maildir(self, user, folder):
        """Make a Maildir folder and return its `cur`, for mailboxes that are too large to upload."""
        top = self.home(user) / "Maildir"
        box = top if folder == "INBOX" else top / f".{folder}"
        for place in (
            self.home(user),
            top,
            box,
            *(base / name for base in (top, box) for name in ("cur", "new", "tmp")),
        ):
            place.mkdir(exist_ok=True)
            os.chown(place, NOBODY, NOBODY)
        return box / "cur"

    def messages(self, user, folder="INBOX"):
        with self.login(user) as session:
            if session.select(folder, readonly=True)[1] == [b"0"]:
                return []
            return [part[1] for part in session.fetch("1:*", "(BODY.PEEK[])")[1] if isinstance(part, tuple)]

    def wait_for_mail(self, user, folder="INBOX", count=1):
        self.wait_until(lambda: len(self.messages(user, folder)) >= count, f"{count} message(s) in {user}'s {folder}")
        return self.messages(user, folder)

    def move(self, user, source, destination, which="*"):
        """Move messages as a mail client does; by default, the newest."""
        with self.login(user) as session:
            session.select(source)
            status, detail = session.xatom("MOVE", which, destination)
            if status != "OK":
                raise RuntimeError(f"Dovecot refused the move: {detail}")


class ReportingDovecot(Dovecot):
    """Wired by `milterd dovecot install` to the milterd `site`, which has a `store`, a `spamd` path and its `group`."""

    def __init__(self, site, config="", **options):
        need_program("spamc", "spamc")
        super().__init__("auth_username_chars =\n" + config, **options)
        self._settings = Config(store=str(site.store), spamd=SpamdConfig(f"unix:{site.spamd}", site.group))

    def prepare(self):
        super().prepare()
        self.install()

    def install(self):
        return install(self._settings, None, self.config)

    def findings(self):
        return [(finding.level, finding.message) for finding in check_dovecot(self._settings, self.config)]
