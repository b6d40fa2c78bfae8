"""One answer to "is it working, and why is it not learning?", for the command line, the page and the metrics."""

from contextlib import closing
from itertools import starmap
from typing import get_args

import msgspec

from milterd.backup.verify import verify_database
from milterd.bayes.scale import MIN_SAMPLES, NEW_SPAM_MISSED, Estimate, risk
from milterd.config import Config, Levels, PolicyConfig
from milterd.corrections.correction import CORRECTION_OUTBOX
from milterd.dangers.troubles import troubles
from milterd.decisions.history import recent_records
from milterd.models.manifests import Manifest, ModelError, current_manifest, starter_manifest
from milterd.models.registry import LEARNING, unknown_model_error
from milterd.outgoing.sharing import held_up
from milterd.quarantine.digest_faults import digest_problem
from milterd.samples import samples
from milterd.samples.samples import Counts
from milterd.status.filtering import daemon_notes, disk_notes, traffic_notes
from milterd.status.learning import label_notes, model_notes
from milterd.status.notes import Note, State
from milterd.status.outgoing import login_note
from milterd.storage.database import DatabaseError
from milterd.storage.layout import Store
from milterd.storage.presence import is_shown
from milterd.storage.site import Site

_MAX_OVERRULED = 1000


class Threshold(msgspec.Struct):
    points: float
    ham_risk: float | None
    """It is None if the scale was measured on too little of the site's good mail, and for the textbook model."""
    extrapolated: bool


class Status(msgspec.Struct, kw_only=True):
    """The fields are the JSON of `milterd status`."""

    state: State = "not ready"
    healthy: bool = False
    """The state is "filtering"."""
    ready: bool = False
    """There is a usable model, be it the starter, whether or not a daemon is using it."""
    model: str | None = None
    kind: str | None = None
    store: str
    database: str
    database_error: str | None = None
    daemon_running: bool = False
    samples: Counts = Counts()
    reporters: dict[str, Counts] = {}
    overruled: list[str] = []
    """Samples that a user and the admin label differently."""
    pending_labels: int = 0
    unused_labels: int = 0
    waiting_labels: int = 0
    last_build: float | None = None
    pinned: str | None = None
    held_back: str | None = None
    can_enforce: bool = False
    estimate: Estimate | None = None
    """It covers mail like the samples."""
    new_spam_missed: float = NEW_SPAM_MISSED
    thresholds: dict[str, Threshold] = {}
    recipients: dict[str, dict[str, Threshold]] = {}
    """The thresholds of each entry in policy.recipients, with those that it inherits."""
    relays: tuple[str, ...] = ()
    deferred_logins: list[str] = []
    """The logins and internal clients that are stopped, or at their hourly limit."""
    notes: list[Note]

    @property
    def learning_notes(self) -> list[Note]:
        """The notes that bear on a training run."""
        return [note for note in self.notes if note.state in (None, "not ready", "database fault")]


def _thresholds(levels: Levels, manifest: Manifest) -> dict[str, Threshold]:
    named = {"tag": levels.tag_at, "hold": levels.quarantine_at, "reject": levels.reject_at}
    scale = manifest.scale
    is_measured = manifest.kind == "weighted" and scale.distinct_ham >= MIN_SAMPLES
    return {
        name: Threshold(points, risk(points) if is_measured else None, scale.is_extrapolated(points))
        for name, points in named.items()
        if points
    }


def _read_model(manifest: Manifest, policy: PolicyConfig, status: Status) -> None:
    status.ready, status.samples = True, Counts(manifest.spam, manifest.ham)
    serving = manifest if manifest.ready else starter_manifest()
    status.model, status.kind, status.can_enforce = serving.id, serving.kind, serving.scale.can_enforce
    status.estimate = None if serving.tags_only else serving.estimate
    status.thresholds = _thresholds(policy.levels_for(), serving)
    status.recipients = {name: _thresholds(policy.levels_for(name), serving) for name in policy.recipients}


def _read_database(site: Site, status: Status, verify: bool) -> list[Note]:
    """Fill in the fields that come from the database, and return the notes that do."""
    if verify:
        verify_database(site)
    with site.database.reading() as connection:
        status.samples = samples.count(connection)
        status.reporters = {reporter.name: given for reporter, given in samples.reporters(connection)}
        status.overruled = samples.overruled(connection, _MAX_OVERRULED)
        learning, unsent = LEARNING.get(connection), digest_problem(connection)
        status.pending_labels += max(samples.REVISION.get(connection) - learning.built_revision, 0)
    status.unused_labels, status.waiting_labels = learning.unused_labels, learning.waiting_labels
    status.last_build = learning.last_build
    status.pinned, status.held_back = learning.pinned or None, learning.held_back or None
    lost, deferred = unknown_model_error(site.config, learning), held_up(site)
    status.deferred_logins = [tally.login for tally in deferred]
    return [
        *([Note.of(lost, "database fault")] if lost else ()),
        *([Note(unsent, "see the mail log, then run `milterd quarantine digest`")] if unsent else ()),
        *map(login_note, deferred),
        *(traffic_notes(site.config.policy, recent_records(site)) if status.daemon_running else ()),
        *label_notes(learning, status.overruled, 0 if status.daemon_running else status.pending_labels),
    ]


def site_status(site: Site, probe: bool = False, verify: bool = False) -> Status:
    """With the database down, it reports what this host's disk shows.

    `probe` also reads all of the model's files, and waits for the daemon to answer. `verify` reads the whole database.
    """
    store, policy, notes = site.store, site.config.policy, []
    manifest: Manifest | None = None
    try:
        manifest = current_manifest(store, check=probe) or starter_manifest()
    except ModelError as error:
        notes.append(Note.of(error, "not ready"))
    status = Status(
        store=str(store.path),
        database=site.database.name,
        daemon_running=is_shown(store, "daemon"),
        pending_labels=len(CORRECTION_OUTBOX.waiting(store)),
        relays=policy.relays,
        notes=notes,
    )
    if manifest:
        _read_model(manifest, policy, status)
    try:
        from_database = _read_database(site, status, verify)
    except DatabaseError as error:
        status.database_error, from_database = str(error), [Note.of(error, "database fault")]
    notes += model_notes(manifest, status.samples) if manifest else ()
    notes += [*daemon_notes(store, probe), *from_database, *disk_notes(store)]
    notes += starmap(Note, troubles(site.config))
    if policy.shadow:
        notes.append(Note("shadow mode is on: mail gets only X-Milterd", "`milterd report` compares the filters"))
    notes.sort(key=lambda note: get_args(State).index(note.state or "filtering"))
    status.state = (notes and notes[0].state) or "filtering"
    status.healthy = status.state == "filtering"
    return status


def full_status(config: Config) -> Status:
    """Make every check. Asking does not create a store, whose path may have been mistyped."""
    store = Store(config.store)
    if config.database or store.generations.exists():
        with closing(Site(config)) as site:
            return site_status(site, probe=True, verify=True)
    note = Note(f"there is no store at {store.path}", "`milterd serve` or `milterd train` makes it", "stopped")
    notes = [note, *model_notes(starter_manifest(), Counts())]
    status = Status(state="stopped", store=str(store.path), database=str(store.database), notes=notes)
    _read_model(starter_manifest(), config.policy, status)
    return status
