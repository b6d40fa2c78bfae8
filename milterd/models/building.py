"""The samples that a build uses, as they stood at one moment."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from milterd.bayes import ModelKind
from milterd.bayes.build import TrainingSet
from milterd.bayes.fitting import Example
from milterd.mail.message import TOKENIZER_VERSION
from milterd.samples import samples
from milterd.samples.samples import Counts, Entry
from milterd.samples.selection import over_bounds, within_bounds
from milterd.storage.site import Site


def examples_of(entries: Sequence[Entry]) -> list[Example]:
    return [Example(entry.spam, not entry.bulk, entry.is_trusted) for entry in entries]


def by_class(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Return the spam, and the ham."""
    return [[entry for entry in entries if entry.spam == spam] for spam in (True, False)]


def class_counts(entries: Sequence[Entry]) -> Counts:
    return Counts(*map(len, by_class(entries)))


def can_build(kind: ModelKind, entries: Sequence[Entry]) -> bool:
    """One sample moves the starter. The textbook model has no starter, and so needs both classes."""
    return len({entry.spam for entry in entries}) >= (1 if kind == "weighted" else 2)


class BuildInput:
    def __init__(self, site: Site, kind: ModelKind) -> None:
        prior = site.config.learning.spam_prior
        with site.database.reading() as connection:
            revision, stored = samples.REVISION.get(connection), samples.entries(connection)
            self.entries = within_bounds(stored)
            self.examples = examples_of(self.entries)
            self.training = None
            if can_build(kind, self.entries):
                self.training = TrainingSet(self.examples, samples.messages(connection, self.entries), kind, prior)
        self.kind = kind
        self._settings = (kind, prior, TOKENIZER_VERSION)
        unused = len(over_bounds(stored))
        waiting = len(stored) - len(self.entries) - unused
        self._progress = {"built_revision": revision, "unused_labels": unused, "waiting_labels": waiting, "kind": kind}

    def progress(self) -> dict[str, Any]:
        """Return the fields of `Learning` that record a build from these samples."""
        return self._progress | {"last_build": time.time(), "tokenizer": TOKENIZER_VERSION}

    def fingerprint(self, chosen: Sequence[int]) -> str:
        inputs = (self._settings, [(self.entries[at].identity, self.examples[at]) for at in chosen])
        return hashlib.sha256(msgspec.msgpack.encode(inputs)).hexdigest()[:32]
