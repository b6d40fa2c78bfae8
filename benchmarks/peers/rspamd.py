"""Debian 13's rspamd, at its fastest or with its stock rules. Bayes is on Redis, and only errors are logged.

It runs in a Debian 13 root and an empty network namespace, so it can fetch and look up nothing.
"""

import http.client
import json
import os
import shutil
import socket
import time
from contextlib import ExitStack, closing

from tests.rigs import debian13
from tests.rigs.daemon import Milter
from tests.rigs.machine import Unavailable, need_program
from tests.rigs.processes import Server, accepts_connections

USER = "_rspamd"
MIN_LEARNS = 200  # With fewer in either class it gives no opinion, and so does less work.
COMPILE_SECONDS = 25  # Until it has compiled the patterns of its stock rules, it is slow and its look-ups time out.
SPAM_ABOVE = 0.55  # Where its BAYES_SPAM symbol starts to appear.

BAYES_ALONE = """\
.include "$CONFDIR/metrics.conf"
.include "$CONFDIR/actions.conf"
.include "$CONFDIR/groups.conf"
.include "$CONFDIR/statistic.conf"
"""

CONFIG = """\
{common}
options {{
  .include "$CONFDIR/options.inc"
  .include(priority=10) "$LOCAL_CONFDIR/options.inc"
}}
logging {{ type = "console"; level = "error"; }}
worker "controller" {{ bind_socket = "$RUNDIR/controller.sock mode=0666"; count = 1; }}
worker "rspamd_proxy" {{
  bind_socket = "{milter_socket}"; count = 1; milter = yes; timeout = 120s;
  upstream "local" {{ default = yes; self_scan = yes; }}
}}
{extra}
"""

OPTIONS = """\
filters = "";
explicit_modules = [];
history_rows = 1;
disable_monitoring = true;
dns { nameserver = ["127.0.0.1"]; timeout = 0.01s; retransmits = 1; sockets = 1; }
"""

# Bayes alone never reaches the stock score for adding a header.
ACTIONS = "add_header = 0.001; greylist = null;\n"

SPAMD_WORKER = 'worker "normal" { bind_socket = "$RUNDIR/spamd.sock mode=0666"; count = 1; }'

# Its own symbols round the probability, which would cost it accuracy through ties.
EXACT_PROBABILITY = """\
rspamd_config:register_symbol({
  name = 'PROBABILITY', type = 'postfilter', score = 0,
  callback = function(task)
    local probability = task:get_mempool():get_variable('bayes_prob', 'double') or 0.5
    task:insert_result('PROBABILITY', 0, string.format('%.17g', probability))
  end,
})
"""


def debian_root():
    return debian13.root_with("rspamd", "redis-server")


def _offline(command):
    script = f'{need_program("ip", "iproute2")} link set lo up && exec "$@" 3<&0'
    return ["unshare", "--net", "sh", "-c", script, "sh", *command]


class Redis(Server):
    """Holds rspamd's model, in memory only."""

    def prepare(self):
        self.address = str(self.directory / "redis.sock")

    def command(self):
        listen = ["--port", 0, "--unixsocket", self.address, "--unixsocketperm", 666]
        return debian13.inside(debian_root(), ["redis-server", *listen, "--save", ""], [self.directory])

    def is_ready(self):
        return accepts_connections(self.address)


class Rspamd(Milter):
    """One milter worker, with Bayes alone. `spamd` adds a worker on `spamd_address`; `probability` needs `exact`."""

    def __init__(self, redis, *, tcp=False, spamd=False, exact=False):
        super().__init__(tcp=tcp)
        self._root = debian_root()
        self._extra = [SPAMD_WORKER] * spamd + ['lua = "$LOCAL_CONFDIR/exact.lua";'] * exact
        self.redis = redis

    def prepare(self):
        super().prepare()
        self.spamd_address = str(self.directory / "spamd.sock")
        # Compiled patterns are kept for as long as the model is. The start that compiles them takes ten seconds and
        # holds on to 150 MiB more than any later one, so its memory is not what a site would see.
        patterns = self.redis.directory / "patterns"
        patterns.mkdir(exist_ok=True)
        shutil.chown(patterns, debian13.user_id(self._root, USER))
        files = self._files() | {"local.d/classifier-bayes.conf": f'servers = "{self.redis.address}";\n'}
        files["options.inc"] += f'hs_cache_dir = "{patterns}/";\n'
        for name, text in files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(text)
        shutil.chown(self.directory, debian13.user_id(self._root, USER))

    def _files(self):
        milter_socket = "systemd:0" if self._tcp else self.address
        return {
            "rspamd.conf": CONFIG.format(milter_socket=milter_socket, extra="\n".join(self._extra), common=BAYES_ALONE),
            "options.inc": OPTIONS,
            "exact.lua": EXACT_PROBABILITY,
            "override.d/actions.conf": ACTIONS,
        }

    def command(self):
        folders = [f"--var={name}={self.directory}" for name in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        rspamd = ["rspamd", "--no-fork", "-u", USER, "-g", USER, "-c", self.directory / "rspamd.conf", *folders]
        return self._isolated(debian13.inside(self._root, rspamd, [self.directory, self.redis.directory]))

    def _isolated(self, command):
        return _offline(command)

    def spawn_options(self):
        # To be reached over TCP from outside its namespace, it inherits a listener as if from systemd.
        if not self._tcp:
            return {}
        self._listener = socket.create_server(self.address)
        return {"stdin": self._listener, "env": os.environ | {"LISTEN_FDS": "1"}}

    def stop(self):
        if self._tcp and self.process:
            self._listener.close()
        return super().stop()

    def _post(self, path, raw, headers=None):
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(60)  # Now and then the controller never answers.
            connection.sock.connect(str(self.directory / "controller.sock"))
            connection.request("POST", path, raw, headers or {})
            return json.loads(connection.getresponse().read() or "{}")

    def train(self, entries):
        """Offer it every message. By default it declines those that it already gets right with confidence."""
        learned = {"spam": 0, "ham": 0}
        for entry in entries:
            learned[entry.label] += self._post(f"/learn{entry.label}", entry.read()).get("success", False)
        if min(learned.values()) < MIN_LEARNS:
            raise Unavailable(f"rspamd needs to learn {MIN_LEARNS} of each class, but learned {learned}")

    def symbols(self, raw, **envelope):
        return self._post("/checkv2", raw, envelope).get("symbols", {})

    def probability(self, raw):
        symbol = self.symbols(raw).get("PROBABILITY")
        return float(symbol["options"][0]) if symbol else 0.5


class _Neighbour(Server):
    """The twin of a name server, in an empty network namespace that rspamd then joins."""

    def __init__(self, dnsmasq):
        self._original = dnsmasq

    def command(self):
        return _offline(self._original.command())

    def is_ready(self):
        return "started" in self.log


class StockRspamd(Rspamd):
    """With its stock rules, SPF, DKIM and DMARC, but with nothing that needs a service on the internet."""

    def __init__(self, redis, dnsmasq):
        super().__init__(redis)
        self._dnsmasq = dnsmasq

    def _files(self):
        common = '.include "$CONFDIR/common.conf"'
        return {
            "rspamd.conf": CONFIG.format(milter_socket=self.address, extra="", common=common),
            "options.inc": f'disable_monitoring = true;\ndns {{ nameserver = ["{self._dnsmasq.nameserver}"]; }}\n',
            "override.d/actions.conf": "greylist = null;\n",
            **{f"local.d/{name}.conf": "enabled = false;\n" for name in ("rbl", "fuzzy_check", "asn", "greylist")},
        }

    def _isolated(self, command):
        return ["nsenter", f"--net=/proc/{self._neighbour.process.pid}/ns/net", *command]

    def __enter__(self):
        with ExitStack() as stack:
            self._neighbour = stack.enter_context(_Neighbour(self._dnsmasq))
            super().__enter__()
            self._neighbours_cleanup = stack.pop_all()
        time.sleep(COMPILE_SECONDS)
        return self

    def __exit__(self, *_):
        with self._neighbours_cleanup:
            super().__exit__()


def verdicts(training, test, _folder):
    with Redis() as redis, Rspamd(redis, exact=True) as rspamd:
        rspamd.train(training)
        probabilities = [rspamd.probability(entry.read()) for entry in test]
    return [(probability, probability >= SPAM_ABOVE) for probability in probabilities]
