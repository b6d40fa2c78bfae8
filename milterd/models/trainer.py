"""Build models from the stored samples and pass them through the gate. One process of a site does so at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence

from milterd.bayes import ModelKind
from milterd.bayes.build import Build, TrainingSet
from milterd.bayes.scale import Estimate
from milterd.models import gate
from milterd.models.building import Snapshot
from milterd.models.manifests import Manifest, ModelError, Origin, current_manifest
from milterd.models.publishing import publish
from milterd.models.registry import follow_site, prune_generations, read_learning, update_learning
from milterd.samples import samples
from milterd.samples.reports import Rank
from milterd.samples.selection import aged_out
from milterd.storage.site import Site
from milterd.text import counted, printable

log = logging.getLogger(__name__)

_MAX_SUSPECTS = 3


def train(site: Site, kind: ModelKind | None, step: Callable[[], object] = lambda: None) -> Manifest | None:
    """Build and activate a model as the admin has asked. Returns the model in service, or None if a class is empty."""
    with site.database.lock("trainer"):
        return build_and_publish(site, kind, step)


def build_and_publish(
    site: Site, kind: ModelKind | None, step: Callable[[], object] = lambda: None, unattended: bool = False
) -> Manifest | None:
    """Do the work of `train` for a caller that holds the "trainer" lock.

    The admin's own labels are held back only if they make a useless model or, `unattended`, a clearly worse one.
    """
    snapshot, active = _begin(site, kind)
    if not snapshot.training:
        update_learning(site, **snapshot.progress())
        return None
    _publish_through_gate(site, snapshot, snapshot.training, active, "train", unattended, step)
    return current_manifest(site.store)


def age_out(site: Site) -> int:
    """Remove the samples that exceed the store's bound, and return how many. Call it holding the "trainer" lock."""
    limit = site.config.learning.max_samples
    with site.database.reading() as connection:
        counts = samples.count(connection)
    if counts.spam + counts.ham <= limit:
        return 0
    with site.database.writing() as connection:
        leaving = aged_out(samples.entries(connection), limit)
        samples.remove(connection, [entry.digest for entry in leaving])
    log.info("%s aged out, to keep to learning.max_samples", counted(len(leaving), "sample"))
    return len(leaving)


def tidy(site: Site) -> None:
    """Keep the generations and the samples within their bounds, unless a build is doing so."""
    with site.database.lock("trainer", wait=False) as is_free:
        if is_free:
            prune_generations(site)
            if read_learning(site).pinned:  # Labels still come, and no build ages them out.
                age_out(site)


def _begin(site: Site, kind: ModelKind | None) -> tuple[Snapshot, Manifest | None]:
    """Put the samples in order for a build. Returns them, and the model in service if it is sound."""
    follow_site(site)
    samples.hand_over_reports(site)
    try:
        active = current_manifest(site.store, check=True)
    except ModelError:
        active = None
    age_out(site)
    samples.read_again(site)
    return Snapshot(site, kind or read_learning(site).kind), active


def apply_corrections(site: Site, wait: bool = True) -> None:
    """Rebuild with the labels that have come since the last build, and publish what passes the gate."""
    with site.database.lock("trainer", wait) as is_trainer:
        if not is_trainer:
            return
        if read_learning(site).pinned:
            follow_site(site)
            return
        snapshot, active = _begin(site, None)
        if active and active.fingerprint == snapshot.fingerprint(range(len(snapshot.labels))):
            publish(site, **snapshot.progress())
        elif active and (reason := gate.lost_samples(active, snapshot.labels)):
            log.warning("keeping model %s: %s", active.id, reason)
            publish(site, pinned=reason, **snapshot.progress())
        elif snapshot.training:
            _publish_through_gate(site, snapshot, snapshot.training, active, "corrections", unattended=True)
        else:
            publish(site, active="", **snapshot.progress())


def _selections(snapshot: Snapshot, suspects: list[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield who is left out and the samples that remain: one suspect, then more, and at last every user."""
    for number in sorted({*range(1, min(len(suspects), _MAX_SUSPECTS) + 1), len(suspects)} - {0}):
        left_out = set(suspects[:number])
        chosen = [
            at
            for at, entry in enumerate(snapshot.entries)
            if entry.rank == Rank.ADMIN or entry.reporter not in left_out
        ]
        if len({snapshot.labels[at].spam for at in chosen}) == 2:
            yield ", ".join(map(printable, suspects[:number])) if number <= _MAX_SUSPECTS else "all users", chosen


def _benchmark(site: Site, snapshot: Snapshot, training: TrainingSet, whole: Build) -> Estimate | None:
    """Estimate the admin's samples alone. The model in service would not do, as a trickle of bad labels moves it."""
    trusted = [at for at, label in enumerate(snapshot.labels) if label.trusted]
    if len(trusted) == len(snapshot.labels) or not whole.estimate:
        return whole.estimate
    learning = read_learning(site)
    if learning.kind == snapshot.kind and gate.is_on_similar_samples(learning.benchmark, whole.estimate):
        return learning.benchmark
    return training.build(trusted).estimate


def _publish_through_gate(
    site: Site,
    snapshot: Snapshot,
    training: TrainingSet,
    active: Manifest | None,
    origin: Origin,
    unattended: bool,
    step: Callable[[], object] = lambda: None,
) -> None:
    everything = range(len(snapshot.labels))
    build = training.build(step=step)
    benchmark = _benchmark(site, snapshot, training, build)
    in_service = None
    if unattended and active and active.origin != "import" and active.kind == snapshot.kind:
        in_service = None if gate.is_on_fewer_samples(active.estimate, build.estimate) else active.estimate

    def objection(build: Build, chosen: Sequence[int]) -> str:
        has_user_labels = not all(snapshot.labels[at].trusted for at in chosen)
        by_users = gate.objection(benchmark, build.estimate, of_users=True) if has_user_labels else ""
        return (
            by_users
            or gate.objection(in_service, build.estimate)
            or gate.useless(active, build.estimate, snapshot.kind)
        )

    reason = objection(build, everything)
    whole = snapshot.save(site, build, everything, origin, held_back=bool(reason))
    changes = {**snapshot.progress(), "pinned": "", "benchmark": benchmark}
    if not reason:
        publish(site, active=whole.id, **changes)
        log.info("published model %s, from %d spam and %d ham", whole.id, whole.spam, whole.ham)
        return
    for names, chosen in _selections(snapshot, gate.suspects(snapshot.entries, build)):
        if not (active and active.fingerprint == snapshot.fingerprint(chosen)):
            build = training.build(chosen)
            if objection(build, chosen):
                continue
            changes["active"] = snapshot.save(site, build, chosen, origin).id
        reason += f"; the model in service leaves out the labels from {names}"
        break
    publish(site, whole.id, reason, **changes)
    log.warning("held back model %s: %s", whole.id, reason)
