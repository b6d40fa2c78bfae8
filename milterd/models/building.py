"""Build models of the samples as they stood at one moment, and store a model as a generation."""

import hashlib
import secrets
import time
from collections.abc import Callable, Collection, Sequence

import msgspec

from milterd.bayes import ModelKind
from milterd.bayes.build import Build, TrainingSet
from milterd.bayes.fitting import Example
from milterd.bayes.textbook import Textbook
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.generations import write_generation
from milterd.models.manifests import Manifest, Origin
from milterd.models.registry import add_shared_generation
from milterd.samples import samples
from milterd.samples.samples import Counts, Entry
from milterd.samples.selection import personal, within_bounds
from milterd.storage.files import file_lock
from milterd.storage.site import Site


def examples_of(entries: Sequence[Entry]) -> list[Example]:
    return [Example(entry.spam, not entry.bulk, entry.is_trusted) for entry in entries]


def by_class(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Return the spam, and the ham."""
    return [[entry for entry in entries if entry.spam == spam] for spam in (True, False)]


def class_counts(entries: Sequence[Entry]) -> Counts:
    return Counts(*map(len, by_class(entries)))


class BuildInput:
    """Each method leaves out the labels of the users who are named in `without`."""

    def __init__(self, site: Site, kind: ModelKind) -> None:
        self.kind, self._prior = kind, site.config.learning.spam_prior
        with site.database.reading() as connection:
            revision, stored = samples.REVISION.get(connection), samples.entries(connection)
            self.entries = within_bounds(stored)
            messages = samples.messages(connection, self.entries)
            self._training = TrainingSet(examples_of(self.entries), messages, kind, self._prior)
        self.users = {entry.reporter for entry in self.entries if not entry.is_trusted}
        self.progress = {
            "kind": kind,
            "built_revision": revision,
            "tokenizer": TOKENIZER_VERSION,
            "last_build": time.time(),
            "waiting_labels": (waiting := len(personal(stored))),
            "unused_labels": len(stored) - len(self.entries) - waiting,
        }
        """The fields of `Learning` that record a build from these samples."""

    def _chosen(self, without: Collection[str]) -> list[int]:
        return [at for at, entry in enumerate(self.entries) if entry.is_trusted or entry.reporter not in without]

    def counts(self, without: Collection[str] = ()) -> Counts:
        return class_counts([self.entries[at] for at in self._chosen(without)])

    def can_build(self, without: Collection[str] = ()) -> bool:
        """One sample moves the starter. The textbook model has no starter, and so needs both classes."""
        counts = self.counts(without)
        return bool(counts.total if self.kind == "weighted" else counts.spam and counts.ham)

    def build(self, without: Collection[str] = (), step: Callable[[], object] = lambda: None) -> Build:
        return self._training.build(self._chosen(without), step)

    def fingerprint(self, without: Collection[str] = ()) -> str:
        used = [(self.entries[at].identity, self._training.labels[at]) for at in self._chosen(without)]
        inputs = ((self.kind, self._prior, TOKENIZER_VERSION), used)
        return hashlib.sha256(msgspec.msgpack.encode(inputs)).hexdigest()[:32]


def save(
    site: Site, build: Build, counts: Counts, origin: Origin, fingerprint: str = "", held_back: bool = False
) -> Manifest:
    now, classifier = time.time(), build.model.classifier
    manifest = Manifest(
        tokenizer=TOKENIZER_VERSION,
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 256):02x}{secrets.token_hex(1)}",
        created=now,
        kind="textbook" if isinstance(classifier, Textbook) else "weighted",
        origin=origin,
        spam=counts.spam,
        ham=counts.ham,
        spam_prior=classifier.spam_prior,
        scale=build.model.scale,
        estimate=build.estimate,
        fingerprint=fingerprint,
        held_back=held_back,
    )
    with file_lock(site.store.locks / "generations"):  # `follow_site` would remove one that is not yet shared.
        manifest = write_generation(site.store.generations / manifest.id, classifier, manifest)
        if site.database.shared:
            with site.database.writing() as connection:
                add_shared_generation(connection, site.store, manifest.id)
    return manifest
