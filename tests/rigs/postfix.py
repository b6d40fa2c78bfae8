"""A private Postfix in front of a milter. It shares only its programs with the machine's own."""

import os
import re
import shutil
import time
from pathlib import Path

from tests.rigs.machine import LOOPBACK, NOBODY, free_port, need_program, need_root, output_of
from tests.rigs.mta import DOMAIN, HOSTNAME, MAX_MESSAGE_BYTES, Mta

OUTSIDE_CLIENT = "192.0.2.25"
MILTER_OPTIONS = "default_action=accept, connect_timeout=5s, command_timeout=10s, content_timeout=30s"

MAIN_CF = """\
compatibility_level = 3.6
myhostname = {hostname}
queue_directory = {directory}/queue
data_directory = {directory}/data
maillog_file_prefixes = {directory}
maillog_file = {directory}/log
inet_interfaces = {loopback}
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
smtpd_authorized_xclient_hosts = 127.0.0.0/8
smtputf8_enable = yes
message_size_limit = {max_bytes}
in_flow_delay = 0
smtpd_client_connection_count_limit = 0
local_header_rewrite_clients =

# Nothing is looked up, and nothing leaves.
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
mydestination =
alias_maps =
alias_database =
default_transport = error:this server sends no mail out
relay_transport = $default_transport

virtual_mailbox_domains = {domain}
virtual_mailbox_base = {directory}
virtual_mailbox_maps = static:mail/
virtual_mailbox_limit = 0
virtual_uid_maps = static:{nobody}
virtual_gid_maps = static:{nobody}
virtual_transport = {transport}

smtpd_milters = {milter}
"""

MASTER_CF = """\
{loopback}:{port} inet n - {chroot} - - smtpd
{loopback}:{release_port} inet n - {chroot} - - smtpd -o smtpd_milters=
cleanup  unix       n - {chroot} -   0 cleanup
pickup   unix       n - n 60  1 pickup
qmgr     unix       n - n 300 1 qmgr
rewrite  unix       - - n -   - trivial-rewrite
bounce   unix       - - n -   0 bounce
defer    unix       - - n -   0 bounce
trace    unix       - - n -   0 bounce
flush    unix       n - n -   0 flush
showq    unix       n - n -   - showq
proxymap unix       - - n -   - proxymap
anvil    unix       - - n -   1 anvil
scache   unix       - - n -   1 scache
error    unix       - - n -   - error
retry    unix       - - n -   - error
discard  unix       - - n -   - discard
virtual  unix       - n n -   - virtual
lmtp     unix       - - n -   - lmtp
postlog  unix-dgram n - n -   1 postlogd
"""

# Making these here saves the seconds that `postfix check` takes.
QUEUES = "active bounce corrupt defer deferred flush hold incoming maildrop private public saved trace"


def milter_setting(address):
    """The documented value of smtpd_milters, for a unix socket's path or a (host, port)."""
    socket = "inet:{}:{}".format(*address) if isinstance(address, tuple) else f"unix:{address}"
    return f"{{ {socket}, {MILTER_OPTIONS} }}"


class Postfix(Mta):
    """Listens on `port` with the milter, and on `release_port` without it.

    `lmtp` is a socket to deliver to instead of the Maildir. `main_cf` and `master_cf` are added last, so they
    override. With `chroot`, as on Debian, a unix socket's path is taken to be under `queue_directory`.
    """

    def __init__(self, milter=None, *, lmtp=None, release_port=None, chroot=False, main_cf="", master_cf=""):
        need_root("Postfix")
        self._postconf = need_program("postconf", "postfix")
        self.release_port = release_port or free_port()
        self._extra_lines = {"main.cf": main_cf, "master.cf": master_cf}
        self._settings = {
            "milter": milter_setting(milter) if milter else "",
            "transport": f"lmtp:unix:{lmtp}" if lmtp else "virtual",
            "chroot": "y" if chroot else "n",
        }

    def prepare(self):
        super().prepare()
        self.config_directory = self.directory / "etc"
        self.queue_directory = self.directory / "queue"
        for folder in (self.config_directory, self.queue_directory, self.queue_directory / "pid"):
            folder.mkdir()
        for folder in (self.directory / "data", *(self.queue_directory / name for name in QUEUES.split())):
            folder.mkdir()
            shutil.chown(folder, "postfix", "postdrop")
        for name, template in (("main.cf", MAIN_CF), ("master.cf", MASTER_CF)):
            text = template.format(
                directory=self.directory,
                port=self.port,
                release_port=self.release_port,
                hostname=HOSTNAME,
                domain=DOMAIN,
                loopback=LOOPBACK,
                nobody=NOBODY,
                max_bytes=MAX_MESSAGE_BYTES,
                **self._settings,
            )
            if name == "main.cf":
                # Every process warns of a setting that is given twice. postlogd sends those warnings to its own
                # socket before it reads any, and hangs for good if that socket's short queue is full.
                for setting in re.findall(r"(?m)^(\w+) *=", self._extra_lines[name]):
                    text = re.sub(rf"(?m)^{setting} =.*\n", "", text)
            (self.config_directory / name).write_text(f"{text}{self._extra_lines[name]}\n")
            # Postfix waits until a file that may still be being written is a little older.
            os.utime(self.config_directory / name, (time.time() - 60,) * 2)

    def command(self):
        daemons = output_of(self._postconf, "-c", self.config_directory, "-h", "daemon_directory").strip()
        return [Path(daemons) / "master", "-c", self.config_directory, "-d"]

    def connect(self, port=None, *, client=OUTSIDE_CLIENT, login=None):
        """A session that seems to come from the IPv4 `client` (None: loopback), authenticated if `login` is given."""
        session = super().connect(port)
        claims = [f"ADDR={client} NAME=mail.example.net"] if client else []
        if login:
            claims.append(f"LOGIN={login}")
        if claims:
            code, text = session.docmd("XCLIENT", " ".join(claims))
            if code != 220:
                raise RuntimeError(f"Postfix answered XCLIENT with {code} {text!r}")
            session.ehlo()
        return session

    def queued(self):
        """The IDs of the messages that are still on their way."""
        queues = (self.queue_directory / name for name in ("maildrop", "incoming", "active", "deferred", "hold"))
        return [path.name for queue in queues for path in queue.rglob("??*")]
