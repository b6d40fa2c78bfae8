"""The maintenance process does all of the daemon's database work, so that no worker ever waits for it."""

import logging
import os
import shutil
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from milterd.config import Config
from milterd.corrections import regulars
from milterd.corrections.applying import hand_over
from milterd.daemon.process import Link
from milterd.decisions import history
from milterd.errors import MilterdError
from milterd.filtering.counters import Counters
from milterd.models import trainer
from milterd.models.importing import import_incoming
from milterd.models.probability_files import READY
from milterd.models.registry import LEARNING, follow_site, update_learning
from milterd.outgoing import sharing
from milterd.quarantine.expiry import expire
from milterd.quarantine.indexing import index_spool
from milterd.samples import samples
from milterd.senders import correspondents
from milterd.senders.rules import publish_rules
from milterd.status.outgoing import mail_about_stops
from milterd.storage.clock import TICK_SECONDS, Clock, proven_time
from milterd.storage.files import file_lock, finished_files
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.system.watch import watch
from milterd.text import printable

log = logging.getLogger(__name__)

_BATCH_SECONDS = 2.0  # The longest that a stream of labels puts off a build.
# Labels that never stop, as from a busy spam trap, must not have a model written every few seconds.
BUILDS_AT_ONCE = 60
SECONDS_PER_BUILD = 60.0
_RETRY_SECONDS = 30.0
_LOOK_SECONDS = 0.25
_LEFTOVER_SECONDS = 3600


class RepeatingJob:
    """Repeats a job on a thread of its own, so that a slow one delays no other. A lasting fault is logged once."""

    def __init__(self, name: str, seconds: float, job: Callable[[], None]) -> None:
        self._name, self._seconds, self._job = name, seconds, job
        self._due = threading.Event()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def wake(self) -> None:
        self._due.set()

    def _run(self) -> None:
        failing = False
        while True:
            self._due.clear()
            try:
                self._job()
                if failing:
                    log.info("%s works again", self._name)
                failing = False
            except Exception as error:
                if not failing:
                    expected = isinstance(error, MilterdError | OSError)
                    log.error("%s failed, and will be retried: %s", self._name, printable(error), exc_info=not expected)
                failing = True
            self._due.wait(min(self._seconds, _RETRY_SECONDS) if failing else self._seconds)


def _remove_leftovers(store: Store) -> None:
    for folder in {store.path, *store.folders} - {store.incoming}:
        for leftover in folder.glob(".*.????????"):
            with suppress(FileNotFoundError):
                details = leftover.lstat()
                if time.time() - details.st_mtime >= _LEFTOVER_SECONDS:
                    remove = shutil.rmtree if stat.S_ISDIR(details.st_mode) else os.unlink
                    remove(leftover)


class BuildRateLimit:
    """Permits BUILDS_AT_ONCE builds in a row, and earns one back every SECONDS_PER_BUILD."""

    def __init__(self) -> None:
        self._whole_at = 0.0

    def take(self, now: float) -> bool:
        if self._whole_at - now > (BUILDS_AT_ONCE - 1) * SECONDS_PER_BUILD:
            return False
        self._whole_at = max(self._whole_at, now) + SECONDS_PER_BUILD
        return True


class Maintenance:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._revision = -1
        self._rate_limit = BuildRateLimit()
        self._waiting_since = 0.0
        self._last_failure = -2 * _RETRY_SECONDS

    def build(self) -> None:
        """Start a build once labels have stopped coming, or have been coming for a while."""
        with self._site.database.reading() as connection:
            revision, learning = samples.REVISION.get(connection), LEARNING.get(connection)
            settled, self._revision = revision == self._revision, revision
        if not learning.needs_build(revision):
            self._waiting_since = 0
            return
        self._waiting_since = self._waiting_since or time.monotonic()
        if settled or time.monotonic() - self._waiting_since > _BATCH_SECONDS:
            with self._site.database.lock("trainer", wait=False) as is_free:
                if not (is_free and self._rate_limit.take(time.monotonic())):
                    return
            self._waiting_since = 0
            regulars.publish(self._site)  # They must be known before a model can flag their text.
            self._run_builder()

    def _run_builder(self) -> None:
        command = [sys.executable, "-P", "-m", "milterd.daemon.builder"]
        result = subprocess.run(command, input=msgspec.json.encode(self._site.config), stdout=subprocess.PIPE)
        if result.returncode:
            cause = (
                result.stdout.decode(errors="replace").strip() or f"the trainer ended with status {result.returncode}"
            )
            update_learning(self._site, last_error=cause)
            log.error("%s; trying again", cause)
            # Being killed once is no reason to keep corrections waiting, but a fault that lasts must not spin.
            time.sleep(_RETRY_SECONDS if time.monotonic() - self._last_failure < 2 * _RETRY_SECONDS else 0)
            self._last_failure = time.monotonic()

    def take_incoming(self) -> None:
        if (self._site.store.incoming / READY).exists():
            import_incoming(self._site)

    def send_digests(self) -> None:
        if self._site.config.quarantine.smtp:
            from milterd.quarantine.digest import send_daily_digest  # Only a site that holds mail needs its libraries.

            send_daily_digest(self._site, time.time())

    def expire_held(self) -> None:
        index_spool(self._site, in_full=True)
        expire(self._site, proven_time(self._site.store))

    def tidy(self) -> None:
        store = self._site.store
        with file_lock(store.locks / "backup", wait=False) as is_free:
            if is_free:  # A long backup's files would look like leftovers.
                _remove_leftovers(store)
        history.prune(self._site)
        correspondents.prune(self._site)
        regulars.prune(self._site)
        sharing.prune(self._site)
        trainer.tidy(self._site)


def _wait_for_site(link: Link, config: Config) -> Site | None:
    """Open the site once its store can be written. Returns None if the daemon stops first."""
    has_reported = False
    while True:
        try:
            return Site(config)
        except (MilterdError, OSError) as error:
            if not has_reported:
                log.error("maintenance cannot start yet: %s", printable(error))
            has_reported = True
        link.report()
        order = link.wait(1)
        if order == "stop":
            return None
        if isinstance(order, Config):
            config = order


def _start_jobs(site: Site) -> None:
    maintenance, store = Maintenance(site), site.store
    # Other hosts' changes must be asked for. On a lone host, whoever makes a change also publishes it, and asking
    # only mends damage.
    sync_seconds = 0.5 if site.database.shared else 5
    by_folder = {
        store.outbox / "corrections": RepeatingJob("applying corrections", 5, lambda: hand_over(site)),
        store.outbox / "senders": RepeatingJob(
            "remembering sent mail", sync_seconds, lambda: correspondents.keep_up(site)
        ),
        store.held_new: RepeatingJob("indexing held mail", 2 * sync_seconds, lambda: index_spool(site)),
    }

    def wake_for_new_files() -> None:
        for folder, job in by_folder.items():
            if finished_files(folder):
                job.wake()

    RepeatingJob("looking for new files", _LOOK_SECONDS, wake_for_new_files)
    RepeatingJob("recording decisions", 1, lambda: history.hand_over_records(site))
    RepeatingJob("publishing rules", sync_seconds, lambda: publish_rules(site))
    RepeatingJob("finding regular senders", 5, lambda: regulars.keep_up(site))
    RepeatingJob("sharing what logins send", min(sync_seconds, 2), sharing.Sharing(site).keep_up)
    RepeatingJob("telling the admin of a stopped login", 5, lambda: mail_about_stops(site))
    RepeatingJob("sending the digest", 300, maintenance.send_digests)
    RepeatingJob("expiring held mail", 3600, maintenance.expire_held)
    RepeatingJob("training", 0.5, maintenance.build)
    RepeatingJob("keeping time", TICK_SECONDS, Clock(store).tick)
    RepeatingJob("tidying", 600, maintenance.tidy)
    watch(store.incoming / READY, RepeatingJob("importing", 1, maintenance.take_incoming).wake)
    if site.database.shared:
        RepeatingJob("following the site's model", _LOOK_SECONDS, lambda: follow_site(site))


def run_maintenance(link: Link, config: Config, counters: Counters, metrics_socket: socket.socket | None) -> None:
    site = _wait_for_site(link, config)
    if site is None:
        return
    if metrics_socket:
        from milterd.daemon.metrics import serve_metrics  # Its libraries are loaded only by sites that use them.

        threading.Thread(target=serve_metrics, args=(metrics_socket, counters, site), daemon=True).start()
    _start_jobs(site)
    while True:
        link.report()
        order = link.wait(1)
        if order == "stop":
            return
        if isinstance(order, Config):
            site.config = order
