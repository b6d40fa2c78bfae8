"""The maintenance process does all of the daemon's database work, so that no worker ever waits for it."""

import logging
import multiprocessing
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

import msgspec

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
from milterd.senders import correspondents, own_domains
from milterd.senders.rules import publish_rules
from milterd.status.outgoing import mail_about_stops
from milterd.storage.clock import TICK_SECONDS, Clock, proven_time
from milterd.storage.files import file_lock, finished_files, remove_leftovers
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.system.processes import die_with_parent
from milterd.text import printable

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.3  # Labels have stopped coming if there is none for so long.
_BATCH_SECONDS = 2.0  # The longest that a stream of labels puts off a build.
# Labels that never stop, as from a busy spam trap, must not have a model written every few seconds.
BUILDS_AT_ONCE = 60
SECONDS_PER_BUILD = 60.0
_RETRY_SECONDS = 30.0
_LOOK_SECONDS = 0.25

Job = Callable[[Site], object]


class Routine:
    """Repeats its jobs on a thread of its own, so that a slow routine delays no other.

    A job that fails stops none of the others, and a lasting fault is logged once.
    """

    def __init__(self, seconds: float, jobs: dict[str, Job], has_work: Callable[[], object] = lambda: False) -> None:
        self._seconds, self._jobs, self._has_work = seconds, jobs, has_work
        self._failing: set[str] = set()
        self._due = threading.Event()

    def wake_for_work(self) -> None:
        with suppress(OSError):  # The job reports the fault when its time comes.
            if not self._failing and self._has_work():
                self._due.set()

    def run_once(self, site: Site) -> None:
        for name, job in self._jobs.items():
            try:
                job(site)
            except Exception as error:
                if name not in self._failing:
                    expected = isinstance(error, MilterdError | OSError)
                    log.error("%s failed, and will be retried: %s", name, printable(error), exc_info=not expected)
                self._failing.add(name)
            else:
                if name in self._failing:
                    log.info("%s works again", name)
                self._failing.discard(name)

    def run(self, site: Site) -> None:
        while True:
            self._due.clear()
            self.run_once(site)
            self._due.wait(min(self._seconds, _RETRY_SECONDS) if self._failing else self._seconds)


class BuildRateLimit:
    """Permits BUILDS_AT_ONCE builds in a row, and earns one back every SECONDS_PER_BUILD."""

    def __init__(self) -> None:
        self._whole_at = 0.0

    def take(self, now: float) -> bool:
        if self._whole_at - now > (BUILDS_AT_ONCE - 1) * SECONDS_PER_BUILD:
            return False
        self._whole_at = max(self._whole_at, now) + SECONDS_PER_BUILD
        return True


def _unbuilt_revision(site: Site) -> int | None:
    with site.database.reading() as connection:
        revision = samples.REVISION.get(connection)
        return revision if LEARNING.get(connection).needs_build(revision) else None


class Builds:
    def __init__(self) -> None:
        self._rate_limit = BuildRateLimit()
        self._last_failure = -2 * _RETRY_SECONDS

    def keep_up(self, site: Site) -> None:
        """Start a build once labels have stopped coming, or have been coming for a while."""
        deadline, seen = time.monotonic() + _BATCH_SECONDS, None
        while (revision := _unbuilt_revision(site)) != seen and time.monotonic() < deadline:
            seen = revision
            time.sleep(_PAUSE_SECONDS)
        if revision is None:
            return
        with site.database.lock("trainer", wait=False) as is_free:
            if not (is_free and self._rate_limit.take(time.monotonic())):
                return
        regulars.publish(site)  # They must be known before a model can flag their text.
        self._run_builder(site)

    def _run_builder(self, site: Site) -> None:
        command = [sys.executable, "-P", "-m", "milterd.daemon.builder"]
        result = subprocess.run(command, input=msgspec.json.encode(site.config), stdout=subprocess.PIPE)
        if result.returncode:
            said = result.stdout.decode(errors="replace").strip()
            cause = said or f"the trainer ended with status {result.returncode}"
            log.error("the build failed, and will be tried again: %s", cause)
            with suppress(MilterdError, OSError):  # A full disk stops both the build and this.
                update_learning(site, last_error=cause)
            # Being killed once is no reason to keep corrections waiting, but a fault that lasts must not spin.
            time.sleep(_RETRY_SECONDS if time.monotonic() - self._last_failure < 2 * _RETRY_SECONDS else 0)
            self._last_failure = time.monotonic()


def _take_incoming(site: Site) -> None:
    if (site.store.incoming / READY).exists():
        import_incoming(site)


def _send_digests(site: Site) -> None:
    if site.config.quarantine.smtp:
        from milterd.quarantine.digest import send_daily_digest  # Only a site that holds mail needs its libraries.

        send_daily_digest(site, time.time())


def _remove_leftovers(site: Site) -> None:
    with file_lock(site.store.locks / "backup", wait=False) as is_free:
        if is_free:  # A long backup's files would look like leftovers.
            for folder in {site.store.path, *site.store.folders} - {site.store.incoming}:
                remove_leftovers(folder, "*")


def tidying(store: Store) -> Routine:
    clock = Clock(store)
    jobs: dict[str, Job] = {
        "keeping time": lambda _: clock.tick(),
        "removing leftovers": _remove_leftovers,
        "pruning decisions": history.prune,
        "pruning sent mail": correspondents.prune,
        "pruning own domains": lambda _: own_domains.drop_excess(store),
        "pruning regular senders": regulars.prune,
        "pruning what logins send": sharing.prune,
        "pruning models": trainer.tidy,
    }
    return Routine(TICK_SECONDS, jobs)


def _routines(site: Site) -> Iterator[Routine]:
    store = site.store
    # Other hosts' changes must be asked for. On a lone host, whoever makes a change also publishes it, and asking
    # only mends damage.
    sync_seconds = 0.5 if site.database.shared else 5
    corrections, sent = (partial(finished_files, store.outbox / name) for name in ("corrections", "senders"))
    yield Routine(5, {"applying corrections": hand_over}, corrections)
    yield Routine(sync_seconds, {"remembering sent mail": correspondents.keep_up}, sent)
    yield Routine(2 * sync_seconds, {"indexing held mail": index_spool}, partial(finished_files, store.held_new))
    yield Routine(5, {"importing": _take_incoming}, (store.incoming / READY).exists)
    yield Routine(1, {"recording decisions": history.hand_over_records})
    yield Routine(0.5, {"training": Builds().keep_up})
    yield Routine(sync_seconds, {"publishing rules": publish_rules})
    yield Routine(5, {"finding regular senders": regulars.keep_up})
    tallies = sharing.Sharing(site)
    yield Routine(min(sync_seconds, 2), {"sharing what logins send": lambda _: tallies.keep_up()})
    yield Routine(5, {"telling the admin of a stopped login": mail_about_stops})
    yield Routine(300, {"sending the digest": _send_digests})
    expiring: dict[str, Job] = {
        "comparing held mail with its index": partial(index_spool, in_full=True),
        "expiring held mail": lambda _: expire(site, proven_time(store)),
    }
    yield Routine(3600, expiring)
    yield tidying(store)
    if site.database.shared:
        yield Routine(_LOOK_SECONDS, {"following the site's model": partial(follow_site, quick=True)})
        yield Routine(60, {"checking the model": follow_site})  # A failing disk changes a file unseen.


def _migrate(site: Site) -> None:
    die_with_parent()
    with suppress(MilterdError, OSError), closing(site), site.database.reading():
        pass  # The routines report a fault, and try again.


def _wait_for_site(link: Link) -> Site | None:
    """Open the site once its store can be written. Returns None if the daemon stops first."""
    try:
        return Site(link.config)
    except (MilterdError, OSError) as error:
        log.error("maintenance cannot start yet: %s", printable(error))
    while link.wait():
        with suppress(MilterdError, OSError):
            return Site(link.config)
    return None


def run_maintenance(link: Link, counters: Counters, metrics_socket: socket.socket | None) -> None:
    if not (site := _wait_for_site(link)):
        return
    # Alembic takes 12 MB, which only a process that ends gives back.
    migration = multiprocessing.get_context("fork").Process(target=_migrate, args=(site,))
    migration.start()
    if metrics_socket:
        from milterd.daemon.metrics import serve_metrics  # Its libraries are loaded only by sites that use them.

        threading.Thread(target=serve_metrics, args=(metrics_socket, counters, site), daemon=True).start()
    while migration.is_alive():
        if not link.wait(0.02):
            return
    routines = list(_routines(site))
    for routine in routines:
        threading.Thread(target=routine.run, args=(site,), daemon=True).start()
    while link.wait(_LOOK_SECONDS):
        site.config = link.config
        for routine in routines:
            routine.wake_for_work()
