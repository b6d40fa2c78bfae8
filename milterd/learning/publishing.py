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
from milterd.storage.database import Database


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
    database: Database,
    build: Build,
    labels: Sequence[Label],
    origin: Origin,
    fingerprint: str = "",
    held_back: bool = False,
) -> Manifest:
    manifest = describe(build, labels, origin, fingerprint, held_back)
    manifest = write_generation(database.store.generations / manifest.id, build.model.classifier, manifest)
    share_generation(database, manifest.id)
    return manifest


def publish(database: Database, candidate: str = "", held_back: str = "", **changes: object) -> None:
    superseded = read_learning(database).candidate
    update_learning(database, candidate=candidate, held_back=held_back, last_error="", **changes)
    prune_generations(database, also=superseded)


def switch_to(database: Database, generation: str, pinned: str) -> None:
    """Activate a generation that is in the store."""
    manifest = load_generation(database.store.generations / generation).manifest
    learning = read_learning(database)
    accepted = (
        {"candidate": "", "held_back": "", "benchmark": manifest.estimate} if generation == learning.candidate else {}
    )
    update_learning(database, active=generation, pinned=pinned, **accepted)
