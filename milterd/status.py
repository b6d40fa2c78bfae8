"""One answer to "is it working, and why is it not learning?", for the command line, the page and the metrics."""

import msgspec

from milterd.bayes.scale import MIN_HAM_TO_ENFORCE, MIN_SAMPLES, Estimate, risk
from milterd.filtering.policy import not_ready_reason
from milterd.learning import samples
from milterd.learning.reports import LABEL_OUTBOX
from milterd.learning.samples import Counts
from milterd.models.manifests import Manifest, ModelError, current_manifest
from milterd.models.registry import LEARNING, Learning
from milterd.storage.database import DatabaseError
from milterd.storage.files import is_locked
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.text import counted

_LOPSIDED = 10
_MAX_OVERRULED = 1000


class Threshold(msgspec.Struct):
    points: float
    ham_risk: float
    extrapolated: bool


class Status(msgspec.Struct, kw_only=True):
    ready: bool = False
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
    last_build: float | None = None
    pinned: str | None = None
    held_back: str | None = None
    can_enforce: bool = False
    estimate: Estimate | None = None
    thresholds: dict[str, Threshold] = {}
    notes: list[str]
    """Whatever needs the admin's attention, each with its remedy."""


def _learning_notes(status: Status, learning: Learning) -> list[str]:
    notes = []
    fewer, more = sorted((status.samples.spam, status.samples.ham))
    if fewer >= MIN_SAMPLES and more > _LOPSIDED * fewer:
        notes.append(
            f"the samples are lopsided, {more // fewer} to 1; "
            f"train on more {'spam' if fewer == status.samples.spam else 'ham'}"
        )
    if learning.pinned:
        notes.append(
            f"not learning: {learning.pinned}; with samples enough, `milterd model resume` or `train` lifts that"
        )
    elif status.pending_labels and not status.daemon_running:
        notes.append(
            f"{counted(status.pending_labels, 'label')} not yet applied; start `milterd serve` or run `milterd train`"
        )
    if learning.held_back:
        notes.append(
            f"held back model {learning.candidate}: {learning.held_back}; "
            "use `milterd learn --undo --reporter NAME`, or `milterd model accept`"
        )
    if learning.unused_labels:
        notes.append(
            f"{counted(learning.unused_labels, 'label')} from users are over their limit; "
            "`milterd learn` without --reporter has none"
        )
    if status.overruled:
        notes.append(
            f"the admin's label overrules a user's on {counted(len(status.overruled), 'sample')}, lately "
            f"{status.overruled[0]}; if the user is right, give it to `milterd learn` without --reporter"
        )
    if learning.last_error:
        notes.append(f"the last build failed: {learning.last_error}")
    return notes


def missing_store_status(store: Store) -> Status:
    note = f"{not_ready_reason(0, 0)}; there is no store at {store.path} until `milterd train` or `serve` makes it"
    return Status(store=str(store.path), database=str(store.database), notes=[note])


def site_status(site: Site, check_model: bool = False) -> Status:
    """With the database down, it reports what this host's disk shows. `check_model` reads all of the model's files."""
    store, policy, notes = site.store, site.config.policy, []
    manifest: Manifest | None = None
    try:
        manifest = current_manifest(store, check_model)
    except ModelError as error:
        notes.append(str(error))
    counts = Counts(manifest.spam, manifest.ham) if manifest else Counts()
    learning, revision, reporters, overruled, database_error = Learning(), 0, [], [], None
    try:
        with site.database.reading() as connection:
            counts, reporters = samples.count(connection), samples.reporters(connection)
            overruled = samples.overruled(connection, _MAX_OVERRULED)
            learning, revision = LEARNING.get(connection), samples.REVISION.get(connection)
    except DatabaseError as error:
        notes.append(database_error := str(error))
    scale = manifest.scale if manifest and manifest.ready else None
    if not scale and min(counts.spam, counts.ham) >= MIN_SAMPLES:
        notes.append("no model is ready, though there are samples enough; run `milterd train`")
    elif not scale:
        notes.append(
            f"{not_ready_reason(counts.spam, counts.ham)}; mail gets only X-Milterd until `milterd train` has them"
        )
    elif not scale.can_enforce:
        notes.append(
            f"the model rests on {scale.distinct_ham:,} distinct ham samples; "
            f"below {MIN_HAM_TO_ENFORCE:,}, rejecting and holding fall back to tagging"
        )
    if policy.shadow:
        notes.append("shadow mode is on: mail gets only X-Milterd; `milterd shadow` compares the filters")
    levels = {"tag": policy.tag_at, "hold": policy.quarantine_at, "reject": policy.reject_at}
    status = Status(
        ready=scale is not None,
        model=manifest.id if manifest else None,
        kind=manifest.kind if manifest else None,
        store=str(store.path),
        database=site.database.name,
        database_error=database_error,
        daemon_running=is_locked(store.locks / "daemon"),
        samples=counts,
        reporters={reporter.name: given for reporter, given in reporters},
        overruled=overruled,
        pending_labels=max(revision - learning.built_revision, 0) + len(LABEL_OUTBOX.waiting(store)),
        unused_labels=learning.unused_labels,
        last_build=learning.last_build,
        pinned=learning.pinned or None,
        held_back=learning.held_back or None,
        can_enforce=bool(scale and scale.can_enforce),
        estimate=manifest.estimate if manifest else None,
        thresholds={
            name: Threshold(points, risk(points), scale.is_extrapolated(points))
            for name, points in levels.items()
            if points and scale
        },
        notes=notes,
    )
    notes += _learning_notes(status, learning)
    return status
