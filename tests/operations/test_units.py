"""The systemd units, by systemd's own analysis, and by what the services do: their system calls and notifications."""

import os
import re
import signal
import socket
from functools import cache
from urllib.request import ProxyHandler, build_opener

import pytest

from milterd.daemon.worker import DRAIN_SECONDS
from tests import made_up
from tests.rigs.daemon import MILTERD, Milterd, run_milterd
from tests.rigs.machine import CHECKOUT, LOOPBACK, free_port, need_program, output_of
from tests.rigs.postgresql import PostgreSQL
from tests.rigs.processes import Server, accepts_connections

DAEMON, WEB = CHECKOUT / "systemd/milterd.service", CHECKOUT / "systemd/milterd-web.service"


def analyze(*arguments):
    return output_of(need_program("systemd-analyze", "systemd"), *arguments)


def settings(unit, name):
    return re.findall(rf"(?m)^{name}=(.*)", unit.read_text())


@cache
def calls_in(name):
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"(?m)^ +([@\w-]+)$", analyze("syscall-filter", name))
    return set().union(*map(calls_in, members))


def assert_within_sandbox(unit, trace):
    allowed = set()
    for group in settings(unit, "SystemCallFilter"):
        allowed = allowed - calls_in(group[1:]) if group[0] == "~" else allowed | calls_in(group)
    if os.geteuid() == 0:
        allowed.add("fchown")  # SQLite calls it only for root, which the service never is.
    assert set(re.findall(r"(?m)^\d+ +(\w+)\(", trace)) - allowed == set()
    # glibc asks netlink which address families are in use, and does without the answer.
    families = set(re.findall(r" socket\((AF_\w+)", trace)) - {"AF_NETLINK"}
    assert families <= set(settings(unit, "RestrictAddressFamilies")[0].split())
    assert not re.findall(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", trace)  # MemoryDenyWriteExecute
    assert not re.findall(r"CLONE_NEW", trace)  # RestrictNamespaces


class Manager:
    """Stands in for systemd's notification socket. `wrapper` starts a command under it, and under strace."""

    def __init__(self, channel, trace):
        self._channel, self.trace = channel, trace
        name = channel.getsockname()[1:].decode()
        strace = [need_program("strace", "strace"), "--daemonize", "--follow-forks", "--output", trace]
        self.wrapper = ["env", f"NOTIFY_SOCKET=@{name}", *strace]

    def next_state(self):
        while (notice := self._channel.recv(4096).decode()) == "WATCHDOG=1":
            pass
        return notice.split("\n")[0]

    def await_watchdog(self):
        assert self._channel.recv(4096) == b"WATCHDOG=1"


@pytest.fixture
def manager(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind("")
        channel.settimeout(120)
        yield Manager(channel, tmp_path / "trace")


@pytest.mark.parametrize("unit", [DAEMON, WEB], ids=lambda unit: unit.name)
def test_a_unit_is_valid_unprivileged_and_well_confined(unit, tmp_path):
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/usr/bin/milterd", " ".join(MILTERD)))
    analyze("verify", "--man=no", "--recursive-errors=no", copy)  # With that option, a warning is a failure.
    exposure = re.search(r"Overall exposure level for \S+ ([\d.]+)", analyze("security", "--offline=true", unit))
    assert float(exposure[1]) <= 2.0
    assert settings(unit, "User") == ["milterd"]


def test_systemd_waits_longer_than_the_drain():
    assert int(settings(DAEMON, "TimeoutStopSec")[0]) > DRAIN_SECONDS + 5


def test_the_daemon_notifies_systemd_and_stays_within_its_sandbox(manager, tmp_path):
    with PostgreSQL() as database:
        config = {
            "database": database.url,
            "policy": {"quarantine_at": 8},
            "quarantine": {"smtp": f"{LOOPBACK}:{free_port()}"},
            "spamd": {"socket": "unix:spamd.sock"},
            "metrics": {"listen": f"{LOOPBACK}:{free_port()}"},
        }
        with Milterd(tmp_path / "store", config, wrapper=manager.wrapper) as milter:
            assert manager.next_state() == "READY=1"
            manager.await_watchdog()
            assert milter.send(made_up.GTUBE).action == "discard"
            milter.signal(signal.SIGHUP)
            assert [manager.next_state(), manager.next_state()] == ["RELOADING=1", "READY=1"]
            milter.run("learn", "--spam", made_up.case("00-base-spam"))
            milter.run("learn", "--ham", made_up.case("00-base-ham"))
            milter.wait_for_log("published model", timeout=180)
            assert milter.stop() == 0
    trace = manager.trace.read_text(errors="replace")
    assert "STOPPING=1" in trace
    assert "setpriority(" in trace, "the builder was not traced"
    assert_within_sandbox(DAEMON, trace)


class Page(Server):
    def __init__(self, store, wrapper):
        self._store, self._wrapper, self.port = store, wrapper, free_port()

    def command(self):
        return [*self._wrapper, *MILTERD, "web", "--listen", f"{LOOPBACK}:{self.port}", "--store", self._store]

    def is_ready(self):
        return accepts_connections((LOOPBACK, self.port))


def test_the_review_page_notifies_systemd_and_stays_within_its_sandbox(manager, trained_store):
    run_milterd("web", "passwd", "admin", "--store", trained_store, stdin=b"a long enough password")
    with Page(trained_store, manager.wrapper) as page:
        assert manager.next_state() == "READY=1"
        manager.await_watchdog()
        assert b"password" in build_opener(ProxyHandler({})).open(f"http://{LOOPBACK}:{page.port}/").read()
    assert_within_sandbox(WEB, manager.trace.read_text(errors="replace"))
