"""Hosts as network namespaces on a private bridge. None has a route to this machine's own network."""

import pwd
import re
import subprocess
from contextlib import ExitStack

from tests.rigs.daemon import Milterd
from tests.rigs.machine import Unavailable, need_program, need_root, output_of
from tests.rigs.postfix import Postfix
from tests.rigs.postgresql import USER, PostgreSQL


class Namespace:
    """It lasts as long as a process that waits for its input to close. `wrapper` runs a command inside."""

    def __init__(self, stack, name):
        command = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name} && ip link set lo up && echo && read _"]
        holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not holder.stdout.readline():
            raise Unavailable("this machine does not allow private network namespaces")
        self.pid = holder.pid
        self.wrapper = ["nsenter", f"--target={self.pid}", "--net", "--uts"]

    def ip(self, *commands):
        output_of(*self.wrapper, "ip", "-batch", "-", input="\n".join(commands))


class Network(ExitStack):
    """`hub` has the address HUB, and each host that joins gets the next."""

    HUB = "192.0.2.1"

    def __enter__(self):
        need_root("a network namespace")
        need_program("ip", "iproute2")
        self._joined = 1
        self.hub = Namespace(self, "hub")
        self.hub.ip("link add bridge0 type bridge", f"address add {self.HUB}/24 dev bridge0", "link set bridge0 up")
        return self

    def join(self, name):
        self._joined += 1
        host = Namespace(self, name)
        host.cable, host.address = f"cable{self._joined}", f"192.0.2.{self._joined}"
        self.hub.ip(f"link add {host.cable} master bridge0 up type veth peer name eth0 netns {host.pid}")
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def unplug(self, host):
        """From now on its packets vanish, and nobody is told: as when a machine loses power."""
        self.hub.ip(f"link set {host.cable} nomaster")


class HubPostgreSQL(PostgreSQL):
    """Hosts reach it over TCP, and the test through its unix socket."""

    def __init__(self, network):
        super().__init__()
        self._hub = network.hub

    def prepare(self):
        super().prepare()
        with (self.directory / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def spawn_options(self):
        # Only root can enter the namespace, so nsenter changes user for the server. Before it, initdb runs.
        return {} if (self.directory / "data").exists() else super().spawn_options()

    def command(self):
        owner = pwd.getpwnam("postgres")
        user = [f"--setuid={owner.pw_uid}", f"--setgid={owner.pw_gid}"]
        return [*self._hub.wrapper, *user, *super().command(), "-h", Network.HUB]

    def over_tcp(self, url):
        return f"postgresql://{USER}@{Network.HUB}/{re.search(r'@/([^?]+)', url)[1]}"


class HostMilterd(Milterd):
    """The daemon, and its commands, on one host."""

    def __init__(self, host, store, config):
        super().__init__(store, config, wrapper=host.wrapper)
        self.host = host

    def run(self, *arguments, **options):
        return super().run(*arguments, wrapper=self.host.wrapper, **options)


class HostPostfix(Postfix):
    """Only that host can send it mail."""

    def __init__(self, host, **options):
        super().__init__(**options)
        self._host = host

    def command(self):
        return [*self._host.wrapper, *super().command()]

    def is_ready(self):
        return "daemon started" in self.log
