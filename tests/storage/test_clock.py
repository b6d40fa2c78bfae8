import subprocess
import time

import pytest

from milterd.storage import clock
from milterd.storage.clock import TICK_SECONDS, Clock, proven_time
from milterd.storage.layout import Store
from tests.rigs.machine import need_root, output_of

DAY = 86400


class Machine:
    """It stands for the module `time`, and runs a daemon's clock."""

    def __init__(self, store):
        self.store, self.wall, self.uptime = store, time.time(), 0.0

    def time(self):
        return self.wall

    def monotonic(self):
        return self.uptime

    def run_daemon(self, ticks):
        running = Clock(self.store)
        running.tick()
        for _ in range(ticks):
            self.wall, self.uptime = self.wall + TICK_SECONDS, self.uptime + TICK_SECONDS
            running.tick()
        return self.wall - proven_time(self.store)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "time", Machine(Store(tmp_path)))
    return clock.time


def test_it_follows_a_sound_clock_and_catches_up_after_a_stop(machine):
    assert machine.run_daemon(3) == 0
    machine.wall += 4 * TICK_SECONDS
    assert [machine.run_daemon(2), machine.run_daemon(2)] == [pytest.approx(2 * TICK_SECONDS), pytest.approx(0)]


@pytest.mark.parametrize("days", [400, -400])
def test_a_clock_that_was_wrong_for_a_while_leaves_no_trace(machine, days):
    machine.run_daemon(1)
    right = machine.wall
    machine.wall += days * DAY
    machine.run_daemon(1)
    assert proven_time(machine.store) < right + 3 * TICK_SECONDS

    machine.wall -= days * DAY
    assert machine.run_daemon(1) == pytest.approx(0)


def test_time_goes_on_while_the_disk_is_full(machine, tmp_path):
    need_root("Mounting a small disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path]).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        machine.run_daemon(1)
        with pytest.raises(OSError, match="No space"):
            (tmp_path / "filler").write_bytes(bytes(100_000))
        assert machine.run_daemon(3) == 0
    finally:
        output_of("umount", tmp_path)
