"""milterd with a spamd socket, and clients for it."""

import grp
import socket
import subprocess

from milterd.config import Config
from milterd.corrections.applying import hand_over
from milterd.samples import samples
from milterd.storage.site import Site
from tests.rigs.daemon import Milterd
from tests.rigs.machine import LOOPBACK, free_port, need_program


def request(command, message=b"", *headers, version="1.5"):
    lines = [f"{command} SPAMC/{version}", *headers, f"Content-length: {len(message)}", "", ""]
    return "\r\n".join(lines).encode() + message


def read_reply(connection):
    with connection.makefile("rb") as reply:
        return reply.read()


class SpamdSite(Milterd):
    """`spamd` is a unix socket's path, given to the group numbered `gid` if there is one, or a (host, port)."""

    def __init__(self, store, config=None, *, spamd_tcp=False, gid=None, **options):
        super().__init__(store, config, **options)
        self._spamd_tcp = spamd_tcp
        self.group = None if gid is None else grp.getgrgid(gid).gr_name

    def prepare(self):
        self.spamd = (LOOPBACK, free_port()) if self._spamd_tcp else str(self.directory / "spamd.sock")
        super().prepare()

    def write_config(self, config):
        spec = "inet:{}:{}".format(*self.spamd) if self._spamd_tcp else f"unix:{self.spamd}"
        super().write_config(config | {"spamd": {"socket": spec, "group": self.group}})

    def dial(self):
        connection = socket.socket(socket.AF_INET if self._spamd_tcp else socket.AF_UNIX)
        connection.settimeout(60)
        connection.connect(self.spamd)
        return connection

    def ask(self, raw):
        with self.dial() as connection:
            connection.sendall(raw)
            connection.shutdown(socket.SHUT_WR)
            return read_reply(connection)

    def spamc(self, message, *options):
        where = ["-d", self.spamd[0], "-p", str(self.spamd[1])] if self._spamd_tcp else ["-U", self.spamd]
        command = [need_program("spamc", "spamc"), "-F", "/dev/null", *where, "-x", *options]
        return subprocess.run(command, input=message, capture_output=True, timeout=60)

    def labels(self):
        """Every acknowledged correction, as {subject: (is spam, rank, reporter)}."""
        site = Site(Config(store=str(self.store)))
        hand_over(site)
        with site.database.reading() as connection:
            entries = samples.entries(connection)
        site.close()
        return {entry.name: (entry.spam, entry.rank, entry.reporter) for entry in entries if not entry.bulk}
