"""Build models from the stored samples and pass them through the gate. One process of a site does so at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence

from milterd.bayes import ModelKind
from milterd.bayes.build import Build, TrainingSet
from milterd.bayes.scale import Estimate
from milterd.models import gate
from milterd.models.building import BuildInput, can_build, class_counts
from milterd.models.manifests import Manifest, ModelError, Origin, current_manifest
from milterd.models.publishing import publish, save
from milterd.models.registry import Pin, follow_site, prune_generations, read_learning, update_learning
from milterd.samples import samples
from milterd.samples.selection import aged_out
from milterd.storage.site import Site
from milterd.text import counted, printable

log = logging.getLogger(__name__)

_MAX_SUSPECTS = 3


def train(
    site: Site, kind: ModelKind | None, step: Callable[[], object] = lambda: None, unattended: bool = False
) -> Manifest | None:
    """Build and activate a model, and return the one in service, or None if none was built. Hold the "trainer" lock.

    The admin's own labels are held back only if they make a useless model or, `unattended`, a clearly worse one.
    """
    inputs, active = _begin(site, kind)
    if not inputs.training:
        update_learning(site, **inputs.progress())
        return None
    _publish_through_gate(site, inputs, inputs.training, active, "train", unattended, step)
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
        samples.remove(connection, [entry.identity for entry in leaving])
    log.info("%s aged out, to keep to learning.max_samples", counted(len(leaving), "sample"))
    return len(leaving)


def tidy(site: Site) -> None:
    """Keep the generations and the samples within their bounds, unless a build is doing so."""
    with site.database.lock("trainer", wait=False) as is_free:
        if is_free:
            follow_site(site)  # A crash may have come between a change of model and the move of `current`.
            prune_generations(site)
            if read_learning(site).pinned:  # Labels still come, and no build ages them out.
                age_out(site)


def _begin(site: Site, kind: ModelKind | None) -> tuple[BuildInput, Manifest | None]:
    """Put the samples in order for a build. Returns them, and the model in service if it is sound."""
    follow_site(site)
    try:
        active = current_manifest(site.store, check=True)
    except ModelError:
        active = None
    age_out(site)
    samples.read_again(site)
    return BuildInput(site, kind or read_learning(site).kind), active


def apply_corrections(site: Site, wait: bool = True) -> None:
    """Rebuild with the labels that have come since the last build, and publish what passes the gate."""
    with site.database.lock("trainer", wait) as is_trainer:
        if not is_trainer:
            return
        if read_learning(site).pinned:
            follow_site(site)
            return
        inputs, active = _begin(site, None)
        if active and active.fingerprint == inputs.fingerprint(range(len(inputs.examples))):
            publish(site, **inputs.progress())
        elif active and gate.has_lost_samples(active, class_counts(inputs.entries)):
            log.warning("keeping model %s: %s", active.id, Pin.LOST_SAMPLES)
            publish(site, pinned=Pin.LOST_SAMPLES, **inputs.progress())
        elif inputs.training:
            _publish_through_gate(site, inputs, inputs.training, active, "corrections", unattended=True)
        else:
            publish(site, active="", **inputs.progress())


def _selections(inputs: BuildInput, suspects: list[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield who is left out and the samples that remain: one suspect, then more, and at last every user."""
    for number in sorted({*range(1, min(len(suspects), _MAX_SUSPECTS) + 1), len(suspects)} - {0}):
        left_out = set(suspects[:number])
        chosen = [at for at, entry in enumerate(inputs.entries) if entry.is_trusted or entry.reporter not in left_out]
        if can_build(inputs.kind, [inputs.entries[at] for at in chosen]):
            yield ", ".join(map(printable, suspects[:number])) if number <= _MAX_SUSPECTS else "all users", chosen


def _benchmark(site: Site, inputs: BuildInput, training: TrainingSet, whole: Build) -> Estimate | None:
    """Estimate the admin's samples alone. The model in service would not do, as a trickle of bad labels moves it."""
    trusted = [at for at, entry in enumerate(inputs.entries) if entry.is_trusted]
    if len(trusted) == len(inputs.examples) or not whole.estimate:
        return whole.estimate
    learning = read_learning(site)
    if learning.kind == inputs.kind and gate.is_on_similar_samples(learning.benchmark, whole.estimate):
        return learning.benchmark
    return training.build(trusted).estimate


def _publish_through_gate(
    site: Site,
    inputs: BuildInput,
    training: TrainingSet,
    active: Manifest | None,
    origin: Origin,
    unattended: bool,
    step: Callable[[], object] = lambda: None,
) -> None:
    everything = range(len(inputs.examples))
    build = training.build(step=step)
    benchmark = _benchmark(site, inputs, training, build)
    in_service = active.estimate if active and active.origin != "import" and active.kind == inputs.kind else None
    if gate.is_on_fewer_samples(in_service, build.estimate):
        in_service = None

    def objection(build: Build, chosen: Sequence[int]) -> str:
        has_user_labels = not all(inputs.entries[at].is_trusted for at in chosen)
        return (
            gate.objection(benchmark if has_user_labels else None, build.estimate, of_users=True)
            or gate.useless(in_service, build.estimate)
            or gate.objection(in_service if unattended else None, build.estimate)
        )

    def store(build: Build, chosen: Sequence[int], held_back: bool = False) -> Manifest:
        counts = class_counts([inputs.entries[at] for at in chosen])
        return save(site, build, counts, origin, inputs.fingerprint(chosen), held_back)

    reason = objection(build, everything)
    whole = store(build, everything, held_back=bool(reason))
    changes = {**inputs.progress(), "pinned": Pin.NONE, "benchmark": benchmark}
    if not reason:
        publish(site, active=whole.id, **changes)
        log.info("published model %s, from %d spam and %d ham", whole.id, whole.spam, whole.ham)
        return
    changes["is_candidate_useless"] = bool(gate.useless(in_service, build.estimate))
    for names, chosen in _selections(inputs, gate.suspects(inputs.entries, build)):
        if not (active and active.fingerprint == inputs.fingerprint(chosen)):
            build = training.build(chosen)
            if objection(build, chosen):
                continue
            changes["active"] = store(build, chosen).id
        changes["is_candidate_useless"] = False
        reason += f"; the model in service leaves out the labels from {names}"
        break
    publish(site, candidate=whole.id, held_back=reason, **changes)
    log.warning("held back model %s: %s", whole.id, reason)
