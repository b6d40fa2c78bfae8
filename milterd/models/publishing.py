"""Store a built model as a generation, and change the one in service. Callers hold the "trainer" lock."""

import secrets
import time
from collections.abc import Sequence

from milterd.bayes.build import Build, Label
from milterd.bayes.textbook import Textbook
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.generations import load_generation, write_generation
from milterd.models.manifests import Manifest, Origin
from milterd.models.registry import prune_generations, read_learning, share_generation, update_learning
from milterd.storage.site import Site


def describe(
    build: Build, labels: Sequence[Label], origin: Origin, fingerprint: str = "", held_back: bool = False
) -> Manifest:
    now, spam = time.time(), sum(label.spam for label in labels)
    return Manifest(
        tokenizer=TOKENIZER_VERSION,
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 256):02x}{secrets.token_hex(1)}",
        created=now,
        kind="textbook" if isinstance(build.model.classifier, Textbook) else "weighted",
        origin=origin,
        spam=spam,
        ham=len(labels) - spam,
        spam_prior=build.model.classifier.spam_prior,
        scale=build.model.scale,
        estimate=build.estimate,
        fingerprint=fingerprint,
        held_back=held_back,
    )


def save(
    site: Site,
    build: Build,
    labels: Sequence[Label],
    origin: Origin,
    fingerprint: str = "",
    held_back: bool = False,
) -> Manifest:
    manifest = describe(build, labels, origin, fingerprint, held_back)
    manifest = write_generation(site.store.generations / manifest.id, build.model.classifier, manifest)
    share_generation(site, manifest.id)
    return manifest


def publish(site: Site, candidate: str = "", held_back: str = "", **changes: object) -> None:
    superseded = read_learning(site).candidate
    update_learning(site, candidate=candidate, held_back=held_back, last_error="", **changes)
    prune_generations(site, also=superseded)


def switch_to(site: Site, generation: str, pinned: str) -> None:
    """Activate a generation that is in the store."""
    manifest = load_generation(site.store.generations / generation).manifest
    learning = read_learning(site)
    accepted = (
        {"candidate": "", "held_back": "", "benchmark": manifest.estimate} if generation == learning.candidate else {}
    )
    update_learning(site, active=generation, pinned=pinned, **accepted)
