"""milterd itself, run as its users run it: through the command line and its sockets."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from scripts.milter_client import MilterClient
from tests.rigs.dns import nameless_resolver
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.processes import Server

MILTERD = (sys.executable, "-m", "milterd")


def run_milterd(*arguments, stdin=b"", check=True, timeout=600, wrapper=()):
    """Run one command. The result's stdout and stderr are text; with `check`, a failure raises with stderr."""
    command = [*wrapper, *MILTERD, *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=timeout)
    result.stdout, result.stderr = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
    if check and result.returncode:
        raise RuntimeError(f"milterd {arguments[0]} exited with {result.returncode}:\n{result.stderr}")
    return result


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Milter(Server):
    """A milter at `address`: a unix socket's path, or with `tcp` a (host, port). `spec` is libmilter's form of it.

    `tcp` may name the host.
    """

    def __init__(self, *, tcp=False):
        self._tcp = tcp

    def prepare(self):
        host = self._tcp if isinstance(self._tcp, str) else LOOPBACK
        self.address = (host, free_port()) if self._tcp else str(self.directory / "milter.sock")
        self.spec = "inet:{1}@{0}".format(*self.address) if self._tcp else f"unix:{self.address}"

    def is_ready(self):
        try:
            self.connect(timeout=2).close()
        except OSError:
            return False
        return True

    def start(self):
        super().start()
        if not self._tcp:
            Path(self.address).chmod(0o666)  # The mail servers under test run as other users.

    def connect(self, **options):
        return MilterClient(self.address, **options)

    def send(self, mail, **envelope):
        """Send one message from an outside client, on a connection of its own."""
        with self.connect() as client:
            return client.send(mail, **envelope)


class Milterd(Milter):
    """`milterd serve` on a store. `arguments` go after that command, and `wrapper` (such as prlimit) before it."""

    program = MILTERD

    def __init__(self, store, config=None, workers=1, *, tcp=False, arguments=(), wrapper=()):
        super().__init__(tcp=tcp)
        self.store = Path(store).resolve()
        self.config = config or {}
        self.workers = workers
        self._arguments = arguments
        self._wrapper = wrapper

    def prepare(self):
        super().prepare()
        self.config_path = self.directory / "milterd.yaml"
        self.write_config(self.config)

    def write_config(self, config):
        """Replace the file. The daemon reads it at its next SIGHUP or restart."""
        self.config = config
        settings = json.loads(json.dumps(config, default=str))
        settings.setdefault("dns", {}).setdefault("nameservers", [nameless_resolver()])
        self.config_path.write_text(yaml.safe_dump(settings))

    @property
    def site_options(self):
        return ["--config", self.config_path, "--store", self.store]

    def command(self):
        options = ["--socket", self.spec, "--workers", self.workers, *self._arguments]
        return [*self._wrapper, *self.program, "serve", *self.site_options, *options]

    def run(self, *arguments, **options):
        """As `run_milterd`, on this daemon's config and store."""
        return run_milterd(*arguments, *self.site_options, **options)

    @property
    def children(self):
        """The workers and the maintenance process, oldest first. Workers are started first."""
        pid = self.process.pid
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def reload(self, config):
        """Have the supervisor read new settings. The workers get them a moment later."""
        before = self.log.count("reloaded the settings")
        self.write_config(config)
        self.signal(signal.SIGHUP)
        self.wait_for_log("reloaded the settings", before + 1)

    def status(self):
        return json.loads(self.run("status", "--json").stdout)


class FaultyMilterd(Milterd):
    """Its scans go wrong for the subjects that faulty_milterd.py lists."""

    program = (sys.executable, "-P", Path(__file__).with_name("faulty_milterd.py"))
