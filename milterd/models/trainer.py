"""Build models from the stored samples and pass them through the gate. One process of a site does so at a time."""

import logging
from collections.abc import Callable, Collection

from milterd.bayes import ModelKind
from milterd.bayes.build import Build
from milterd.bayes.scale import Estimate
from milterd.models import gate
from milterd.models.building import BuildInput, save
from milterd.models.manifests import Manifest, ModelError, Origin, current_manifest
from milterd.models.registry import Pin, follow_site, prune_generations, publish, read_learning, update_learning
from milterd.samples import samples
from milterd.samples.selection import aged_out
from milterd.storage.site import Site
from milterd.text import counted, printable

log = logging.getLogger(__name__)


def train(
    site: Site, kind: ModelKind | None, step: Callable[[], object] = lambda: None, unattended: bool = False
) -> Manifest | None:
    """Build and activate a model, and return the one in service, or None if none was built. Hold the "trainer" lock.

    The admin's own labels are held back only if they make a useless model or, `unattended`, a clearly worse one.
    """
    inputs, active = _begin(site, kind)
    if not inputs.can_build():
        update_learning(site, **inputs.progress)
        return None
    _publish_through_gate(site, inputs, active, "train", unattended, step)
    return current_manifest(site.store)


def age_out(site: Site) -> int:
    """Remove the samples that exceed the store's bound, and return how many. Call it holding the "trainer" lock."""
    limit = site.config.learning.max_samples
    with site.database.reading() as connection:
        if samples.count(connection).total <= limit:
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
        if not is_trainer or read_learning(site).pinned:
            follow_site(site)
            return
        inputs, active = _begin(site, None)
        if active and active.fingerprint == inputs.fingerprint():
            publish(site, **inputs.progress)
        elif active and gate.has_lost_samples(active, inputs.counts()):
            log.warning("keeping model %s: %s", active.id, Pin.LOST_SAMPLES)
            publish(site, pinned=Pin.LOST_SAMPLES, **inputs.progress)
        elif inputs.can_build():
            _publish_through_gate(site, inputs, active, "corrections", unattended=True)
        else:
            publish(site, active="", **inputs.progress)


def _benchmark(site: Site, inputs: BuildInput, whole: Estimate | None) -> Estimate | None:
    """Estimate the admin's samples alone. The model in service would not do, as a trickle of bad labels moves it."""
    if not inputs.users or not whole:
        return whole
    learning = read_learning(site)
    if learning.kind == inputs.kind and gate.is_on_similar_samples(learning.benchmark, whole):
        return learning.benchmark
    return inputs.build(without=inputs.users).estimate


def _publish_through_gate(
    site: Site,
    inputs: BuildInput,
    active: Manifest | None,
    origin: Origin,
    unattended: bool,
    step: Callable[[], object] = lambda: None,
) -> None:
    build = inputs.build(step=step)
    benchmark, in_service = _benchmark(site, inputs, build.estimate), gate.comparable(active, inputs.kind, build)

    def objection(build: Build, without: Collection[str] = ()) -> str:
        return (
            gate.objection(benchmark if inputs.users.difference(without) else None, build.estimate, of_users=True)
            or gate.useless(in_service, build.estimate)
            or gate.objection(in_service if unattended else None, build.estimate)
        )

    reason = objection(build)
    whole = save(site, build, inputs.counts(), origin, inputs.fingerprint(), held_back=bool(reason))
    changes: dict[str, object] = {**inputs.progress, "pinned": Pin.NONE, "benchmark": benchmark}
    if not reason:
        publish(site, active=whole.id, **changes)
        log.info("published model %s, from %d spam and %d ham", whole.id, whole.spam, whole.ham)
        return
    is_useless = bool(gate.useless(in_service, build.estimate))
    for without in filter(inputs.can_build, gate.suspects(inputs.entries, build)):
        if not (active and active.fingerprint == inputs.fingerprint(without)):
            if objection(build := inputs.build(without), without):
                continue
            changes["active"] = save(site, build, inputs.counts(without), origin, inputs.fingerprint(without)).id
        names = printable(", ".join(without)) if len(without) <= gate.MAX_SUSPECTS else "all users"
        is_useless, reason = False, f"{reason}; the model in service leaves out the labels from {names}"
        break
    publish(site, candidate=whole.id, held_back=reason, is_candidate_useless=is_useless, **changes)
    log.warning("held back model %s: %s", whole.id, reason)
