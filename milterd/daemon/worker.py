"""A worker process: it answers the milter and spamd sockets until it is told to stop, or finds itself stuck."""

import gc
import logging
import socket
import threading
import time

import milter

from milterd.config import Config
from milterd.daemon.process import Link
from milterd.filtering.counters import Counters
from milterd.filtering.pipeline import Service
from milterd.milter.callbacks import Callbacks
from milterd.milter.listener import stop_accepting
from milterd.spamd.server import SpamdServer
from milterd.storage.layout import Store

log = logging.getLogger(__name__)

DRAIN_SECONDS = 30
# An SMTP session that has only just begun has no message yet, so it is given a moment to start one.
_QUIET_SECONDS = 1.0


def run_worker(
    link: Link,
    config: Config,
    counters: Counters,
    models: Store,
    milter_socket: socket.socket,
    spamd_socket: socket.socket | None,
) -> None:
    service = Service(config, counters, models)
    Callbacks(service).install()
    libmilter = threading.Thread(target=milter.main, name="libmilter", daemon=True)
    libmilter.start()
    spamd = SpamdServer(spamd_socket, service) if spamd_socket else None
    gc.freeze()
    order = None
    while order not in ("stop", "retire"):
        if service.scanning.busy_seconds() > service.config.milter.scan_seconds or not libmilter.is_alive():
            log.error(
                "%s; this worker is leaving", "a scan is stuck" if libmilter.is_alive() else "libmilter has ended"
            )
            link.report("stuck")
            break
        link.report()
        order = link.wait()
        if isinstance(order, Config):
            service.configure(order)
    stop_accepting(milter_socket)
    if spamd:
        spamd.stop_accepting()
    if order != "stop":
        time.sleep(_QUIET_SECONDS)  # libmilter does not count a connection that it has accepted but not yet read.
    _drain(link, service)
    service.recorder.close()


def _drain(link: Link, service: Service) -> None:
    deadline = time.monotonic() + DRAIN_SECONDS
    quiet_since = time.monotonic()
    while time.monotonic() < deadline:
        link.report()
        link.wait(0.05)  # No order matters now, but one left unread could hold up the supervisor.
        opened, closed = milter.getdiag()
        if service.in_flight:
            quiet_since = time.monotonic()
        elif opened == closed or time.monotonic() - quiet_since > _QUIET_SECONDS:
            return
