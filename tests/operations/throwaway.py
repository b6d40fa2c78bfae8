"""A copy of this machine to install things on. Its system folders, network and processes end with it."""

import signal
import subprocess
from pathlib import Path

from tests.rigs.machine import Unavailable, need_program, need_root, output_of
from tests.rigs.processes import Server

OUTSIDE_CLIENT = "192.0.2.25"

# An empty /run keeps the package's scripts from finding the machine's systemd. Postfix gets no mail or settings
# of the machine's own. The resolver knows no names.
SET_UP = f"""\
mkdir layers
mount -t tmpfs none layers
for top in etc usr var; do
    mkdir layers/$top layers/$top.work
    mount -t overlay none -o lowerdir=/$top,upperdir=layers/$top,workdir=layers/$top.work /$top
done
for folder in /run /var/mail /var/spool/postfix /var/lib/postfix; do
    mount -t tmpfs -o mode=755 none $folder
done
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/throwaway
chown postfix: /var/lib/postfix
chmod 1777 /var/mail
hostname mx.example.test
ip link set lo up
ip address add {OUTSIDE_CLIENT} dev lo
rm -f /etc/resolv.conf
echo nameserver 127.0.0.1 >/etc/resolv.conf
dnsmasq --conf-file=/dev/null --no-resolv --local=/#/ --pid-file=
touch ready
exec sleep infinity
"""


class Throwaway(Server):
    """/tmp is shared with the real machine, so files pass through `directory`."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        need_root("installing a package")
        need_program("postconf", "postfix")
        need_program("dnsmasq", "dnsmasq-base")
        need_program("ip", "iproute2")
        if Path("/etc/milterd").exists() or Path("/var/lib/milterd").exists():
            raise Unavailable("milterd is installed on this machine, so it cannot be tried as on a new one")
        self._unshare = ["unshare", "--mount", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        if subprocess.run([*self._unshare, "true"], capture_output=True).returncode:
            raise Unavailable("this machine does not allow private namespaces")

    def command(self):
        return [*self._unshare, "sh", "-ec", SET_UP]

    def is_ready(self):
        return (self.directory / "ready").exists()

    def run(self, script, stdin=""):
        """Run shell commands inside, as root, and return what they print. The first to fail raises."""
        enter = ["nsenter", "--target", self.pids[1], "--mount", "--net", "--uts", "--pid", "--root", "--wd"]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        only_inside = "test -e /etc/dpkg/dpkg.cfg.d/throwaway"  # These commands must never reach the real /etc.
        return output_of(*enter, "sh", "-ec", f"{only_inside}\n{script}", input=stdin, env=environment)
