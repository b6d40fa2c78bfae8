"""Store a built model as a generation, and change the one in service. Callers hold the "trainer" lock."""

import secrets
import time

from milterd.bayes.build import Build
from milterd.bayes.textbook import Textbook
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.generations import load_generation, write_generation
from milterd.models.manifests import Manifest, Origin
from milterd.models.registry import Pin, add_shared_generation, prune_generations, read_learning, update_learning
from milterd.samples.samples import Counts
from milterd.storage.site import Site

_NONE_HELD_BACK = {"candidate": "", "held_back": "", "is_candidate_useless": False}


def save(
    site: Site, build: Build, counts: Counts, origin: Origin, fingerprint: str = "", held_back: bool = False
) -> Manifest:
    now = time.time()
    manifest = Manifest(
        tokenizer=TOKENIZER_VERSION,
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 256):02x}{secrets.token_hex(1)}",
        created=now,
        kind="textbook" if isinstance(build.model.classifier, Textbook) else "weighted",
        origin=origin,
        spam=counts.spam,
        ham=counts.ham,
        spam_prior=build.model.classifier.spam_prior,
        scale=build.model.scale,
        estimate=build.estimate,
        fingerprint=fingerprint,
        held_back=held_back,
    )
    manifest = write_generation(site.store.generations / manifest.id, build.model.classifier, manifest)
    if site.database.shared:
        with site.database.writing() as connection:
            add_shared_generation(connection, site.store, manifest.id)
    return manifest


def publish(site: Site, **changes: object) -> None:
    """Record the end of a build. It supersedes any earlier one that failed or was held back."""
    superseded = read_learning(site).candidate
    update_learning(site, **_NONE_HELD_BACK | changes, last_error="")
    prune_generations(site, also=superseded)


def switch_to(site: Site, generation: str, pinned: Pin) -> Manifest:
    """Activate a generation that is in the store."""
    manifest = load_generation(site.store.generations / generation).manifest
    is_accepted = generation == read_learning(site).candidate
    accepted = _NONE_HELD_BACK | {"benchmark": manifest.estimate} if is_accepted else {}
    update_learning(site, active=generation, pinned=pinned, **accepted)
    return manifest
