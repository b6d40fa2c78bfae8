"""What the sections share: the mail, and each filter trained on it. Each is made when first needed."""

import shutil
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from benchmarks.generated import Writer
from benchmarks.peers.rspamd import Redis, Rspamd
from scripts.milter_client import Mail
from tests.rigs import corpora
from tests.rigs.daemon import run_milterd
from tests.rigs.machine import public_directory


class Workbench(ExitStack):
    def __init__(self, labelled, rounds, other_mail=None):
        super().__init__()
        self.labelled = labelled
        self.rounds = rounds
        self.training, self.test = corpora.split(labelled, "holdout")
        self.test, self.scored = other_mail or self.test, other_mail or labelled
        self._directory = self.enter_context(public_directory())
        self._config = self._directory / "milterd.yaml"
        self._config.write_text("{}")  # The defaults, whatever this machine's own configuration says.

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._directory))

    def new_index(self, entries):
        return corpora.write_index(self.new_folder() / "index", entries)

    def new_writer(self):
        return Writer(self.labelled)

    def run(self, store, *arguments):
        return run_milterd(*arguments, "--config", self._config, "--store", store, timeout=3600)

    def new_store(self, index):
        store = self.new_folder() / "store"
        self.run(store, "train", "--index", index)
        return store

    @cached_property
    def store(self):
        """Trained on the training mail. A section that adds labels takes `copy_of_store` instead."""
        return self.new_store(self.new_index(self.training))

    def copy_of_store(self):
        return shutil.copytree(self.store, self.new_folder() / "store", symlinks=True)

    @cached_property
    def redis(self):
        """Holding rspamd's model of the training mail."""
        redis = self.enter_context(Redis())
        with Rspamd(redis) as rspamd:
            rspamd.train(self.training)
            rspamd.restart()  # Its second start completes its cache of patterns.
        return redis

    @cached_property
    def typical_mail(self):
        return [Mail.parse(entry.read()) for entry in self.test]


def spread(items, count):
    """At most `count` items, taken evenly from first to last."""
    return items[:: -(-len(items) // count)]
