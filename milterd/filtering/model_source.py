"""Keep a worker on the store's current generation, or else the starter. One that fails its checks is refused."""

import logging
import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from milterd.filtering.counters import Counters
from milterd.models.generations import Generation, load_generation, load_starter
from milterd.models.manifests import ModelError, current_folder, generation_ids, read_manifest
from milterd.storage.layout import Store
from milterd.storage.presence import Sign
from milterd.system.watch import watch
from milterd.text import printable

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_RETRY_SECONDS = 5


class ModelSource:
    """`generation` is replaced in one assignment, so a scan that reads it once is scored by one model."""

    def __init__(self, store: Store, counters: Counters) -> None:
        self.generation: Generation | None = None
        """It is None only if no model can be read."""
        self._store, self._counters = store, counters
        self._folder: Path | None = None
        self._seen: object = None
        self._retry_at = math.inf
        self._no_model, self._older_model = Sign(store, "no-model"), Sign(store, "older-model")
        self._check()

    def follow(self) -> None:
        changed = threading.Event()
        watch(self._store.current, changed.set)

        def run() -> None:
            while True:
                changed.wait(_POLL_SECONDS)
                changed.clear()
                self._check()

        threading.Thread(target=run, name="reload", daemon=True).start()

    def _signature(self) -> object:
        """The result changes when `current` is swapped, or when the files behind it are completed or mended."""
        with suppress(OSError), os.scandir(self._store.current) as files:
            return {(file.name, file.inode(), file.stat().st_mtime_ns) for file in files}
        with suppress(OSError):
            return self._store.current.readlink()
        return "absent"

    def _check(self) -> None:
        signature = self._signature()
        is_new, self._seen = signature != self._seen, signature
        # A load may fail for a cause that the files do not show, such as a permission or a lack of memory.
        if not is_new and time.monotonic() < self._retry_at:
            return
        folder = None
        try:
            folder = current_folder(self._store)
            self._use(folder)
            self._retry_at = math.inf
        except Exception as error:  # Whatever a model does to us, mail must be answered.
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            # Files changed in place show through the mapping, so the model in memory is as bad as they are.
            kept = self.generation if folder != self._folder else None
            if is_new:
                self._counters.count("reload_failures")
                outcome = f"keeping model {kept.manifest.id}" if kept else "looking for an older one"
                unexpected = not isinstance(error, ModelError)
                log.error("refused the current model: %s; %s", printable(error), outcome, exc_info=unexpected)
            if not kept:
                self._fall_back(folder)
        has_model, has_refused = self.generation is not None, self._retry_at != math.inf
        self._counters.set_ready(has_model)
        self._no_model.show(not has_model)
        self._older_model.show(has_refused and has_model)

    def _fall_back(self, refused: Path | None) -> None:
        with suppress(OSError):
            for name in reversed(generation_ids(self._store)):
                folder = self._store.generations / name
                with suppress(Exception):
                    if (refused is None or name < refused.name) and not read_manifest(folder).held_back:
                        self._use(folder)
                        return
        self.generation = None

    def _use(self, folder: Path | None) -> None:
        generation = load_generation(folder) if folder and read_manifest(folder).ready else load_starter()
        self.generation, self._folder = generation, folder
        log.info("using model %s", generation.manifest.id)
