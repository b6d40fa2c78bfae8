"""Write a model as a generation, and load one. A generation appears whole, and is checked before it is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from milterd.bayes.model import Classifier, Model
from milterd.bayes.textbook import Textbook, Vocabulary
from milterd.bayes.weighted import Weighted
from milterd.errors import MilterdError
from milterd.models.manifests import MANIFEST, Manifest, checked_manifest, checksum, current_folder, damaged
from milterd.models.probability_files import VOCABULARY, probability_files
from milterd.storage.files import appearing, write_file, writing
from milterd.storage.layout import Store

_WEIGHTED_FILES = ("log-prob.npy", "weight.npy", "vector.npy")


@dataclass(frozen=True)
class Generation:
    manifest: Manifest
    model: Model


def write_generation(folder: Path, classifier: Classifier, manifest: Manifest) -> Manifest:
    arrays: dict[str, NDArray[Any]] = {"log-prob.npy": classifier.log_prob, "vector.npy": classifier.vector}
    with appearing(folder) as partial:
        if isinstance(classifier, Weighted):
            arrays["weight.npy"] = classifier.weight
        else:
            for name, content in probability_files(classifier).items():
                write_file(partial / name, content)
        for name, array in arrays.items():
            with writing(partial / name) as file:
                np.save(file, array)
        checksums = {path.name: checksum(path) for path in sorted(partial.iterdir())}
        manifest = msgspec.structs.replace(manifest, checksums=checksums)
        write_file(partial / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


def load_generation(folder: Path) -> Generation:
    """Map a generation read-only, so that processes share it."""
    manifest = checked_manifest(folder)

    def array(name: str) -> NDArray[Any]:
        return np.asarray(np.load(folder / name, mmap_mode="r"))  # The memmap subclass would slow every gather.

    classifier: Classifier
    try:
        if manifest.kind == "weighted":
            classifier = Weighted(manifest.spam_prior, *map(array, _WEIGHTED_FILES))
        else:
            vocabulary = Vocabulary((folder / VOCABULARY).read_text("utf-8").split())
            classifier = Textbook(manifest.spam_prior, vocabulary, array("log-prob.npy"))
    except (OSError, ValueError) as error:
        raise damaged(folder, str(error)) from None
    return Generation(manifest, Model(classifier, manifest.scale))


def load_current(store: Store) -> Generation:
    folder = current_folder(store.require())
    if folder is None:
        raise MilterdError(
            f"not ready: the store {store.path} has no model", "run `milterd train --spam PATH --ham PATH`"
        )
    return load_generation(folder)
