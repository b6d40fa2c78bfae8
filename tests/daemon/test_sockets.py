"""Listening, serving many connections, running as a user, and stopping."""

import os
import resource
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from milterd.errors import MilterdError
from milterd.system.sockets import parse_socket
from tests import made_up
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.load import Load, model_of
from tests.rigs.machine import NOBODY, Unavailable, need_program, need_root, nobodys_directory, public_directory
from tests.rigs.mail import SPAM, is_tagged
from tests.rigs.processes import is_running


@pytest.mark.parametrize(
    ("spec", "address"),
    [
        ("unix:/run/a.sock", "/run/a.sock"),
        ("local:a.sock", "a.sock"),
        ("inet:8895@localhost", ("localhost", 8895)),
        ("INET:127.0.0.1:8895", ("127.0.0.1", 8895)),
        ("inet:8895", ("127.0.0.1", 8895)),
        ("inet6:8895@::1", ("::1", 8895)),
        ("inet:[::1]:8895", ("::1", 8895)),
    ],
)
def test_both_mtas_ways_to_write_a_socket_are_read(spec, address):
    assert parse_socket(spec) == address


@pytest.mark.parametrize(
    "spec", ["", "/run/a.sock", "unix:", "inet:", "inet:0@a", "inet:a:65536", "unix:/" + "a" * 107]
)
def test_a_wrong_socket_is_refused_with_the_fix(spec):
    with pytest.raises(MilterdError, match=r"; (write|use) "):
        parse_socket(spec)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_it_serves_over_tcp_and_can_restart_on_the_same_port(trained_store, host):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        raise Unavailable(f"this machine has no {host}") from None
    with Milterd(trained_store, workers=2, tcp=host) as daemon:
        assert is_tagged(daemon.send(SPAM))
        daemon.restart()
        assert is_tagged(daemon.send(SPAM))


def test_a_socket_in_use_or_a_file_in_its_place_is_left_alone(daemon, tmp_path):
    (tmp_path / "file").write_text("precious")
    for path, cause in ((daemon.address, "already in use"), (tmp_path / "file", "not a socket")):
        result = run_milterd("serve", "--store", tmp_path / "store", "--socket", f"unix:{path}", check=False)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
        assert cause in result.stderr

    assert (tmp_path / "file").read_text() == "precious"
    assert is_tagged(daemon.send(SPAM))


def test_it_serves_with_a_thousand_idle_connections_open(trained_store):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    usual_limit = (need_program("prlimit", "util-linux"), "--nofile=1024:")
    with Milterd(trained_store, wrapper=usual_limit) as daemon, ExitStack() as stack:
        idle = [stack.enter_context(daemon.connect()) for _ in range(1100)]

        assert all(is_tagged(daemon.send(SPAM)) for _ in range(20))
        assert all(is_tagged(client.send(SPAM)) for client in idle[::100])


def test_every_worker_takes_connections(trained_store):
    def descriptors():
        return [len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in daemon.children[:2]]

    with Milterd(trained_store, workers=2) as daemon, ExitStack() as stack:
        daemon.wait_for_log("listening on")
        wanted = max(descriptors()) + 10
        daemon.wait_until(
            lambda: stack.enter_context(daemon.connect()) and min(descriptors()) > wanted, "both to serve"
        )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
@pytest.mark.parametrize("send", [Milterd.signal, Milterd.signal_all], ids=["supervisor", "group"])
def test_stopping_finishes_the_messages_in_flight(trained_store, send, number):
    with Milterd(trained_store, workers=2) as daemon, ExitStack() as stack:
        daemon.wait_for_log("listening on")
        family, clients = daemon.pids, [stack.enter_context(daemon.connect()) for _ in range(6)]
        for count, client in enumerate(clients):
            client.begin(SPAM, queue_id=f"LAST{count}")
            client.flush()
        send(daemon, number)
        daemon.wait_until(lambda: not Path(daemon.address).exists(), "the socket to go")
        daemon.wait_until(lambda: not is_running(family[-1]), "the idle maintenance process to end")

        assert all(is_tagged(client.finish()) for client in clients)
        stack.close()
        assert daemon.process.wait(30) == 0
        assert not any(map(is_running, family))
        daemon.wait_for_log("^LAST.: tag", 6, timeout=0)


def test_stopping_waits_for_a_slow_message_but_not_for_an_idle_connection(trained_store):
    with Milterd(trained_store) as daemon, daemon.connect() as slow, daemon.connect():
        slow.begin(SPAM)
        slow.flush()
        daemon.signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            daemon.process.wait(2)

        assert is_tagged(slow.finish())
        assert daemon.process.wait(15) == 0


def test_it_runs_as_a_user_while_root_runs_commands_on_its_store(trained_original):
    need_root("changing user")
    # The one capability lets it read a Python or a checkout in root's home. It gives no right to write.
    as_nobody = [need_program("setpriv", "util-linux"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    as_nobody += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]

    class Unprivileged(Milterd):
        def prepare(self):
            super().prepare()
            shutil.chown(self.directory, NOBODY)

    with public_directory() as folder:
        store = nobodys_directory(folder / "store")
        run_milterd("train", "--store", store, "--index", trained_original.parent / "index")
        with Unprivileged(store, workers=2, wrapper=as_nobody) as daemon:
            first = model_of(daemon.send(SPAM))
            daemon.run("learn", "--spam", stdin=made_up.message(True, 9000))
            daemon.wait_until(lambda: model_of(daemon.send(SPAM)) != first, "the daemon to apply root's label")
            daemon.run("model", "rollback")
            daemon.wait_until(lambda: model_of(daemon.send(SPAM)) == first, "root's rollback")

            # Left to libmilter, the first worker to stop would take the socket away from the rest.
            os.kill(daemon.children[0], signal.SIGKILL)
            daemon.wait_for_log("replacing it")
            assert is_tagged(daemon.send(SPAM))
            daemon.stop()
            assert "Permission denied" not in daemon.log

        files = [path.lstat() for path in store.rglob("*") if not path.is_symlink()]
        assert {(file.st_uid, file.st_mode & 0o077) for file in files} == {(NOBODY, 0)}


def test_the_number_of_workers_follows_a_reload_without_cutting_anyone_off(trained_store):
    class Configured(Milterd):
        def command(self):
            return [*self.program, "serve", *self.site_options, "--socket", self.spec]

    with Configured(trained_store, {"milter": {"workers": 3}}) as daemon, Load(daemon) as load:
        for workers in (1, 2):
            daemon.reload({"milter": {"workers": workers}})
            daemon.wait_until(lambda wanted=workers + 1: len(daemon.children) == wanted, f"{workers} worker(s)")
            load.wait_for_more()

    assert load.errors == []
    assert all(map(is_tagged, load.replies))
