"""Expiry in the real daemon, on a machine whose clock is wrong."""

import sys
import time

import pytest

from milterd.quarantine.digest import send_digests
from milterd.storage.clock import Clock
from tests.quarantine.support import DAY, listed, open_site, put
from tests.rigs.daemon import Milterd

AHEAD = f"import runpy, time; time.time = lambda real=time.time: real() + {400 * DAY}; runpy.run_module('milterd')"


class FastMilterd(Milterd):
    program = (sys.executable, "-c", AHEAD)


@pytest.mark.parametrize("has_run", [True, False], ids=["after a sound run", "just upgraded or restored"])
def test_a_clock_that_is_400_days_ahead_expires_only_what_was_due_anyway(tmp_path, listener, has_run):
    readers = ("ann@example.test",)
    site = open_site(tmp_path, listener=listener, digest_to=readers)
    young, _due = put(site, age=20 * DAY), put(site, age=40 * DAY)
    send_digests(site, time.time() - 10 * DAY)
    if has_run:
        Clock(site.store).tick()

    with FastMilterd(tmp_path, {"quarantine": {"smtp": listener.address, "digest_to": readers}}) as daemon:
        daemon.wait_for_log("expired unreviewed")

    assert listed(site) == [young]
