"""The supervisor holds the sockets, forks the other processes, and replaces any that dies or sticks.

It has no threads, so that forking stays safe, and does no work that could fail or block.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal

import msgspec

from milterd.config import Config
from milterd.daemon.process import REPORT_SECONDS, STOP_SIGNALS, Ending, Link, release_memory, set_limits
from milterd.daemon.worker import run_worker
from milterd.errors import MilterdError
from milterd.filtering.counters import SLOTS, Counters
from milterd.milter.listener import open_milter_socket
from milterd.storage.layout import Store
from milterd.storage.presence import announce_daemon, announce_reload
from milterd.system.listening import listen
from milterd.system.owner import as_caller
from milterd.system.processes import notify
from milterd.system.sockets import describe, parse_host_port, parse_socket
from milterd.text import printable

log = logging.getLogger(__name__)

_RESPAWN_SECONDS = 1.0
_GRACE_SECONDS = 3  # Beyond the scan deadline, before a silent worker is killed.
_SLOW_START_SECONDS = 60

Role = Literal["worker", "maintenance"]


@dataclass
class Child:
    role: Role
    slot: int
    core: int | None
    process: BaseProcess
    pipe: Connection
    started: float = field(default_factory=time.monotonic)
    silence: float = 0.0
    ready: bool = False
    leaving: bool = False

    def tell(self, order: Config | Ending) -> None:
        self.leaving |= not isinstance(order, Config)
        try:
            self.pipe.send(order)
        except OSError:  # It has died, or has stopped reading and now has half an order.
            self.process.kill()


class Supervisor:
    def __init__(self, read_config: Callable[[], Config]) -> None:
        self._read_config = read_config
        self._config = config = read_config()
        self._store = _opened_store(config)
        self._counters = Counters()
        self._children: list[Child] = []
        self._cores = deque(sorted(os.sched_getaffinity(0)))
        self._cores.rotate(os.getpid())  # So that several daemons on one host do not all take its first cores.
        self._not_before = 0.0
        self._signals = _signal_pipe()
        set_limits()
        with as_caller():
            self._milter = open_milter_socket(config.milter)
            self._spamd = listen(parse_socket(config.spamd.socket), config.spamd.group) if config.spamd.socket else None
            self._metrics = listen(parse_host_port(config.metrics.listen)) if config.metrics.listen else None
        try:
            announce_daemon(self._store, parse_socket(config.milter.socket))
        except OSError as error:
            log.error(
                "cannot write to the store %s: %s; mail is tagged, but nothing is held, learned or kept for `trace`",
                *(self._store.path, error.strerror),
            )

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT."""
        release_memory()
        gc.freeze()  # The collector would otherwise touch, and so copy, every page that the children share.
        announced = False
        while True:
            self._fill_vacancies()
            serving = [child for child in self._children if child.role == "worker" and child.ready]
            if not announced and len(serving) >= self._config.milter.workers:
                announced = True
                address = describe(parse_socket(self._config.milter.socket))
                log.info("listening on %s; workers: %d; store: %s", address, len(serving), self._store.path)
                notify("READY=1")
            if serving:
                notify("WATCHDOG=1")
            received = self._wait()
            if received - {signal.SIGHUP}:
                self._stop()
                return
            if received:
                self._reload()

    def _child_main(self, role: Role, slot: int, core: int | None, pipe: Connection, supervisor: int) -> None:
        link = Link(pipe, supervisor, self._config)
        # Each header takes the interpreter's lock. Threads on several cores put each other to sleep over it, which
        # under concurrent sessions adds half to a message's cost.
        if core is not None:
            with suppress(OSError):  # The core has gone offline, or a sandbox forbids this.
                os.sched_setaffinity(0, {core})
        self._counters.use_slot(slot)
        status = 1
        try:
            if role == "worker":
                run_worker(link, self._counters, self._milter, self._spamd)
            else:
                from milterd.daemon.maintenance import run_maintenance  # Only it needs the database libraries.

                for listener in filter(None, (self._milter, self._spamd)):
                    listener.close()
                run_maintenance(link, self._counters, self._metrics)
            status = 0
        except Exception as error:
            log.error("the %s failed: %s", role, printable(error), exc_info=not isinstance(error, MilterdError))
        os._exit(status)  # libmilter's threads never end.

    def _fill_vacancies(self) -> None:
        roles: dict[Role, int] = {"worker": self._config.milter.workers, "maintenance": 1}
        for role, wanted in roles.items():
            staying = [child for child in self._children if child.role == role and not child.leaving]
            for child in staying[wanted:]:
                child.tell("retire")
            for _ in range(wanted - len(staying) if time.monotonic() >= self._not_before else 0):
                self._start(role)

    def _least_used_core(self) -> int:
        self._cores.rotate()  # A worker that was starved of its core is followed by one on another, if any is free.
        return min(self._cores, key=[child.core for child in self._children if not child.leaving].count)

    def _start(self, role: Role) -> None:
        slot = min(set(range(1, SLOTS)) - {child.slot for child in self._children}, default=SLOTS - 1)
        core = self._least_used_core() if role == "worker" and self._config.milter.pin_workers else None
        try:
            ours, theirs = _pipe()
            with theirs:
                arguments = (role, slot, core, theirs, os.getpid())
                process = multiprocessing.get_context("fork").Process(target=self._child_main, args=arguments)
                process.start()
        except OSError as error:
            log.error("cannot start a %s: %s", role, error)
            self._not_before = time.monotonic() + _RESPAWN_SECONDS
        else:
            self._children.append(Child(role, slot, core, process, ours))

    def _wait(self) -> set[int]:
        """Sleep until something happens, and look after the children. Returns the signals that have come."""
        started = time.monotonic()
        ready = wait([self._signals, *(child.pipe for child in self._children)], REPORT_SECONDS)
        waited = min(time.monotonic() - started, REPORT_SECONDS)  # So that a pause of the whole daemon condemns nobody.
        for child in list(self._children):
            if child.pipe in ready:
                self._hear(child)
            else:
                self._miss(child, waited)
        return set(os.read(self._signals, 64)) if self._signals in ready else set()

    def _hear(self, child: Child) -> None:
        try:
            state = child.pipe.recv()
        except (EOFError, OSError):
            self._bury(child)
            return
        child.silence, child.ready = 0, True
        if state == "stuck":
            child.leaving = True
            self._counters.count("worker_restarts")

    def _miss(self, child: Child, seconds: float) -> None:
        child.silence += seconds
        patience = self._config.milter.scan_seconds + _GRACE_SECONDS
        if (child.role == "maintenance" or not child.ready) and not child.leaving:
            patience = _SLOW_START_SECONDS
        if child.silence > patience:
            log.error("%s %s is stuck; killing it", child.role, child.process.pid)
            child.process.kill()
            child.silence = 0

    def _bury(self, child: Child) -> None:
        child.process.kill()  # Its pipe has closed, so it is ending. This makes sure that the wait is short.
        child.process.join()
        if not child.leaving:
            log.error("%s %s ended with status %s; replacing it", child.role, child.process.pid, child.process.exitcode)
            self._counters.count("worker_restarts")
            self._not_before = child.started + _RESPAWN_SECONDS
        self._counters.vacate(child.slot)
        self._children.remove(child)
        child.pipe.close()
        child.process.close()

    def _reload(self) -> None:
        """Give the running children the new settings, so that no connection is touched."""
        notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            self._config = _applicable(self._config, self._read_config())
        except MilterdError as error:
            self._counters.count("reload_failures")
            log.error("keeping the old settings: %s", printable(error))
        else:
            for child in self._children:
                child.tell(self._config)
            announce_reload(self._store)
            log.info("reloaded the settings")
        notify("READY=1")

    def _stop(self) -> None:
        log.info("stopping; finishing the messages in flight")
        notify("STOPPING=1")
        for listener in filter(None, (self._milter, self._spamd)):
            if isinstance(path := listener.getsockname(), str):
                with as_caller():
                    Path(path).unlink(missing_ok=True)
            listener.close()
        for child in self._children:
            child.tell("stop")
        while self._children:
            self._wait()
        log.info("stopped")


def _opened_store(config: Config) -> Store:
    """A store that cannot be written, as after a disk fault, still serves if it has a model."""
    store = Store(config.store)
    try:
        return store.create()
    except MilterdError:
        if not os.access(store.current, os.R_OK):
            raise
        return store


def _signal_pipe() -> int:
    """Return a descriptor from which the number of each signal can be read, so that one wait serves for everything."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    return reader


def _pipe() -> tuple[Connection, Connection]:
    """Return our end and the child's. Ours gives up on a child that does not read."""
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _GRACE_SECONDS, 0))
    return Connection(ours.detach()), Connection(theirs.detach())


def _applicable(old: Config, new: Config) -> Config:
    """Return the new settings, less the changes that need a restart."""
    replace = msgspec.structs.replace
    milter = replace(new.milter, socket=old.milter.socket, group=old.milter.group, pin_workers=old.milter.pin_workers)
    kept = replace(new, store=old.store, database=old.database, milter=milter, spamd=old.spamd, metrics=old.metrics)
    if kept != new:
        log.warning(
            "a change to the store, the database, a socket or pin_workers takes a restart; the others apply now"
        )
    return kept
