"""The samples that a build uses, as they stood at one moment."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from milterd.bayes import ModelKind
from milterd.bayes.build import Build, Label, TrainingSet
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.manifests import Manifest, Origin
from milterd.models.publishing import save
from milterd.samples import samples
from milterd.samples.reports import Rank
from milterd.samples.samples import Entry
from milterd.samples.selection import over_bounds, within_bounds
from milterd.storage.site import Site


def labels_of(entries: Sequence[Entry]) -> list[Label]:
    return [Label(entry.spam, not entry.bulk, entry.rank == Rank.ADMIN) for entry in entries]


class Snapshot:
    def __init__(self, site: Site, kind: ModelKind) -> None:
        settings = site.config.learning
        with site.database.reading() as connection:
            revision = samples.REVISION.get(connection)
            stored = samples.entries(connection)
            self.entries = within_bounds(stored)
            self.labels = labels_of(self.entries)
            self.training = None
            if len({label.spam for label in self.labels}) == 2:
                messages = samples.messages(connection, self.entries)
                self.training = TrainingSet(self.labels, messages, kind, settings.spam_prior)
        self.kind = kind
        self._settings = (kind, settings.spam_prior, TOKENIZER_VERSION)
        self._progress = {"built_revision": revision, "unused_labels": len(over_bounds(stored)), "kind": kind}

    def progress(self) -> dict[str, Any]:
        return self._progress | {"last_build": time.time()}

    def fingerprint(self, chosen: Sequence[int]) -> str:
        inputs = (self._settings, [(self.entries[at].digest, self.labels[at]) for at in chosen])
        return hashlib.sha256(msgspec.msgpack.encode(inputs)).hexdigest()[:32]

    def save(
        self, site: Site, build: Build, chosen: Sequence[int], origin: Origin, held_back: bool = False
    ) -> Manifest:
        labels = [self.labels[at] for at in chosen]
        return save(site, build, labels, origin, self.fingerprint(chosen), held_back)
