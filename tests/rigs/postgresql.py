"""A private PostgreSQL on a unix socket, which processes in other network namespaces can reach too."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.rigs.machine import Unavailable, need_program, output_of
from tests.rigs.processes import Server, accepts_connections

USER = "milterd"


class PostgreSQL(Server):
    """`stop`, `kill`, `start` and `restart` keep the data. `url` names a database that exists from the start."""

    stop_signal = signal.SIGINT  # Unlike SIGTERM, this does not wait for clients to leave.

    def __init__(self):
        servers = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        if not servers:
            raise Unavailable("PostgreSQL's server is not installed: apt-get install postgresql")
        self.programs = servers[-1].parent
        self._numbers = itertools.count(1)

    def spawn_options(self):
        # PostgreSQL refuses to run as root.
        return {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}

    def prepare(self):
        if self.spawn_options():
            shutil.chown(self.directory, "postgres")
        self.url = self._url_of("postgres")
        options = ["--auth=trust", f"--username={USER}", "--encoding=UTF8", "--no-locale", "--no-sync"]
        output_of(self.programs / "initdb", *options, "data", cwd=self.directory, **self.spawn_options())

    def command(self):
        # Without fsync, data still survives a killed server. Only a crash of the machine would lose it.
        return [self.programs / "postgres", "-D", "data", "-k", self.directory, "-h", "", "-c", "fsync=off"]

    def is_ready(self):
        return subprocess.run([self.programs / "pg_isready", "--quiet", "--dbname", self.url]).returncode == 0

    def fresh_database(self):
        """Create an empty database and return its URL."""
        name = f"test_{next(self._numbers)}"
        output_of(self.programs / "psql", "--no-psqlrc", "--dbname", self.url, "--command", f"CREATE DATABASE {name}")
        return self._url_of(name)

    def _url_of(self, database):
        return f"postgresql://{USER}@/{database}?host={self.directory}"


class PgBouncer(Server):
    """A pooler that lends a session of `server` for one transaction at a time. `settings` are lines of its file."""

    def __init__(self, server, *settings):
        self._program = need_program("pgbouncer", "pgbouncer")
        self._server, self._settings = server, settings

    def spawn_options(self):
        return self._server.spawn_options()

    def prepare(self):
        if self.spawn_options():
            shutil.chown(self.directory, "postgres")
        lines = [
            *("[databases]", f"* = host={self._server.directory} user={USER}"),
            *("[pgbouncer]", f"unix_socket_dir = {self.directory}", "listen_port = 5432"),
            *("auth_type = any", "pool_mode = transaction", *self._settings),
        ]
        (self.directory / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def command(self):
        return [self._program, "pgbouncer.ini"]

    def is_ready(self):
        return accepts_connections(str(self.directory / ".s.PGSQL.5432"))

    def pooled(self, url):
        return url.replace(str(self._server.directory), str(self.directory))
