"""No fault of ours blocks mail, and the supervisor replaces whatever dies or sticks."""

import ctypes
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from milterd.errors import MilterdError
from milterd.milter import thread_state
from milterd.milter.thread_state import forget_thread_state
from tests import made_up
from tests.rigs.daemon import FaultyMilterd, Milterd
from tests.rigs.load import Load
from tests.rigs.machine import need_root, wait_until
from tests.rigs.mail import HAM, SPAM, case, is_tagged, verdict_headers, with_subject
from tests.rigs.processes import freeze, is_running

IMPATIENT = {"milter": {"scan_seconds": 1}, "policy": {"reject_at": 5}}


def assert_delivered_unscanned(reply):
    assert (reply.action, verdict_headers(reply)) == ("accept", ["x-milterd"])
    assert reply.header("X-Milterd").startswith("not scanned")


def test_a_scan_that_raises_delivers_the_message_without_its_forged_verdicts(trained_store):
    with FaultyMilterd(trained_store, {"policy": {"reject_at": 5}}) as daemon, daemon.connect() as client:
        assert_delivered_unscanned(client.send(with_subject(case("01"), b"please raise"), queue_id="BROKEN1"))
        assert client.send(SPAM).action == "reject"
        daemon.wait_for_log(r"^BROKEN1: unscanned \(the scan failed with RuntimeError")


def test_a_scan_past_its_deadline_delivers_the_message_and_retires_the_worker(trained_store):
    with FaultyMilterd(trained_store, IMPATIENT) as daemon:
        worker = daemon.children[0]
        assert_delivered_unscanned(daemon.send(with_subject(case("01"), b"please hang")))

        daemon.wait_until(lambda: not is_running(worker), "the stuck worker to leave")
        daemon.wait_until(lambda: daemon.send(SPAM).action == "reject", "a new worker")


@pytest.mark.parametrize("fault", [b"crash", b"seize"])
def test_a_worker_that_cannot_answer_is_ended_so_that_the_mta_need_not_wait(trained_store, fault):
    with FaultyMilterd(trained_store, IMPATIENT) as daemon:
        with pytest.raises(OSError, match="closed the connection"):
            daemon.send(with_subject(SPAM, b"please " + fault))

        daemon.wait_until(lambda: daemon.send(SPAM).action == "reject", "a new worker")
        assert "replacing it" in daemon.log


def test_a_numpy_warning_in_a_scan_is_harmless(trained_store):
    with FaultyMilterd(trained_store) as daemon, ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(daemon.send, [with_subject(SPAM, b"casino bonus, please warn")] * 200))

        assert all(map(is_tagged, replies))
        assert "replacing" not in daemon.log


def test_a_thread_can_be_made_to_forget_the_state_that_another_will_free():
    noted = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyGILState_GetThisThreadState", ctypes.pythonapi))

    with ThreadPoolExecutor(1) as thread:
        before, _, after = (thread.submit(step).result() for step in (noted, forget_thread_state, noted))

    assert before
    assert after is None


def test_the_daemon_refuses_a_python_whose_thread_states_it_cannot_reach(monkeypatch):
    thread_state.require_working_guard()
    monkeypatch.setattr(thread_state, "_KEYS", [])

    with pytest.raises(MilterdError, match="install milterd with Python"):
        thread_state.require_working_guard()


def test_a_stopped_worker_is_replaced_while_the_other_serves(trained_store):
    # Settings this large fill the pipe to a child that does not read, which must not stop the supervisor.
    long_list = {"policy": {"spam_traps": [f"{'trap' * 200}{number}" for number in range(500)]}}
    with Milterd(trained_store, {"milter": {"scan_seconds": 1}}, workers=2) as daemon:
        daemon.wait_for_log("listening on")
        stopped = daemon.children[0]
        freeze([stopped])
        with Load(daemon) as load:
            daemon.reload(daemon.config | long_list)
            daemon.wait_until(lambda: not is_running(stopped), "the stopped worker to be killed")
            daemon.wait_for_log("using model", 3)

    assert load.errors == []
    assert load.replies


def test_killed_children_are_replaced_and_waiting_connections_are_served(trained_store):
    with Milterd(trained_store) as daemon:
        daemon.wait_for_log("listening on")
        killed = daemon.children
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, killed)))

        assert is_tagged(daemon.send(SPAM))
        daemon.run("learn", "--spam", stdin=made_up.message(True, 9000))
        daemon.wait_for_log("published model")


def test_a_pause_of_the_whole_daemon_condemns_nobody(trained_store):
    with Milterd(trained_store, {"milter": {"scan_seconds": 0.5}}) as daemon:
        daemon.wait_for_log("listening on")
        children = daemon.children
        freeze(daemon.pids)
        with pytest.raises(TimeoutError):
            daemon.connect(timeout=4)
        daemon.signal_all(signal.SIGCONT)
        daemon.reload(daemon.config)

        assert daemon.send(HAM).action == "accept"
        assert daemon.children == children


def test_children_die_with_the_supervisor_and_a_new_one_takes_over_the_socket(trained_store):
    with Milterd(trained_store, workers=2) as daemon:
        family = daemon.pids
        daemon.signal(signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, family)), "the orphans to end")
        daemon.restart()

        assert is_tagged(daemon.send(SPAM))


def test_a_damaged_database_stops_no_scan(trained_store):
    (trained_store / "milterd.sqlite").write_bytes(b"not a database" * 1000)
    with Milterd(trained_store) as daemon:
        daemon.wait_for_log("cannot use the database")

        assert is_tagged(daemon.send(SPAM))


def test_a_store_that_cannot_be_written_gets_mail_tagged_instead_of_held(trained_store):
    with Milterd(trained_store, {"policy": {"quarantine_at": 5}, "quarantine": {"smtp": "127.0.0.1:10026"}}) as daemon:
        daemon.wait_for_log("listening on")
        for name in ("held", "outbox"):
            shutil.move(trained_store / name, trained_store / f"{name}.gone")
            (trained_store / name).touch()

        assert is_tagged(daemon.send(SPAM, queue_id="UNHELD1"))
        daemon.wait_for_log(r"^UNHELD1: tag \(could not hold it")


def test_a_read_only_store_still_filters(trained_store):
    need_root("Mounting a store read-only")
    (trained_store / "senders").rmdir()  # A store from an older version lacks folders that this one would make.
    mount = ("unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', trained_store)
    with Milterd(trained_store, wrapper=mount) as daemon:
        assert is_tagged(daemon.send(SPAM, queue_id="READONLY1"))

        daemon.wait_for_log("^READONLY1: tag")
        daemon.wait_for_log("cannot write to the store .*Read-only")
        daemon.wait_for_log("maintenance cannot start yet")
        assert "replacing" not in daemon.log


def test_a_fault_on_an_untrained_site_leaves_another_filters_verdict(tmp_path):
    with FaultyMilterd(tmp_path / "store") as daemon:
        reply = daemon.send(b"X-Spam-Flag: YES\n" + with_subject(HAM, b"please raise"))

    assert (reply.header("X-Spam-Flag"), reply.header("X-Milterd")[:11]) == ("YES", "not scanned")
