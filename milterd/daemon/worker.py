"""A worker process: it answers the milter and spamd sockets until it is told to stop, or finds itself stuck."""

import gc
import logging
import time
from socket import socket

from milterd.daemon.process import Link
from milterd.filtering.counters import Counters
from milterd.filtering.pipeline import Pipeline
from milterd.milter.server import MilterServer
from milterd.senders.published import wait_after_upgrade
from milterd.spamd.server import SpamdServer
from milterd.storage.layout import Store

log = logging.getLogger(__name__)

DRAIN_SECONDS = 30
# An SMTP session that has only just begun has no message yet, so it is given a moment to start one.
QUIET_SECONDS = 1.0


def run_worker(link: Link, counters: Counters, milter_socket: socket, spamd_socket: socket | None) -> None:
    wait_after_upgrade(Store(link.config.store))
    pipeline = Pipeline(link.config, counters)
    milter = MilterServer(milter_socket, pipeline)
    spamd = SpamdServer(spamd_socket, pipeline) if spamd_socket else None
    gc.freeze()
    while link.wait():
        if pipeline.config is not link.config:
            pipeline.configure(link.config)
        if pipeline.scanning.busy_seconds() > pipeline.config.milter.scan_seconds or not milter.is_running:
            log.error("%s; this worker is leaving", "a scan is stuck" if milter.is_running else "libmilter has ended")
            link.report("stuck")
            break
    milter.stop_accepting()
    if spamd:
        spamd.stop_accepting()
    if link.ending != "stop":
        time.sleep(QUIET_SECONDS)  # libmilter does not count a connection that it has accepted but not yet read.
    _drain(link, pipeline, milter)
    pipeline.recorder.close()


def _drain(link: Link, pipeline: Pipeline, milter: MilterServer) -> None:
    deadline = time.monotonic() + DRAIN_SECONDS
    quiet_since = time.monotonic()
    while time.monotonic() < deadline:
        link.wait(0.05)  # No order matters now, but one left unread could hold up the supervisor.
        if pipeline.in_flight:
            quiet_since = time.monotonic()
        elif not milter.has_connections or time.monotonic() - quiet_since > QUIET_SECONDS:
            return
