"""Write a model as a generation, and load one. A generation appears whole, and is checked before it is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from milterd.bayes.model import Classifier, Model
from milterd.bayes.textbook import Textbook, Vocabulary
from milterd.bayes.weighted import Table, Weighted
from milterd.errors import MilterdError
from milterd.models.manifests import MANIFEST, Manifest, checked_manifest, checksum, current_folder, damaged
from milterd.models.probability_files import VOCABULARY, probability_files
from milterd.storage.files import appearing, write_file, writing
from milterd.storage.layout import Store


@dataclass(frozen=True)
class Generation:
    manifest: Manifest
    model: Model


def _arrays(classifier: Classifier) -> dict[str, NDArray[Any]]:
    if isinstance(classifier, Textbook):
        return {"log-prob.npy": classifier.log_prob, "vector.npy": classifier.vector}
    arrays: dict[str, NDArray[Any]] = {"log-prob.npy": classifier.log_prob, "weight.npy": classifier.weight}
    for prefix, table in (("", classifier.ratios), ("resemblance-", classifier.resemblance)):
        if table:
            arrays |= {f"{prefix}rows.npy": table.codes, f"{prefix}vector.npy": table.terms}
    return arrays


def write_generation(folder: Path, classifier: Classifier, manifest: Manifest) -> Manifest:
    with appearing(folder) as partial:
        if isinstance(classifier, Textbook):
            for name, content in probability_files(classifier).items():
                write_file(partial / name, content)
        for name, array in _arrays(classifier).items():
            with writing(partial / name) as file:
                np.save(file, array)
        checksums = {path.name: checksum(path) for path in sorted(partial.iterdir())}
        manifest = msgspec.structs.replace(manifest, checksums=checksums)
        write_file(partial / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


def _mapped(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))  # The memmap subclass would slow every read.


def _load_weighted(folder: Path, manifest: Manifest) -> Weighted:
    log_prob, weight, vector = (_mapped(folder / name) for name in ("log-prob.npy", "weight.npy", "vector.npy"))
    if manifest.format == 1:  # It has a row for every slot. Those without a weight can all share the first such row.
        is_kept = (weight[:, 0] != 0) | (weight[:, 1] != 0)
        empty = is_kept.argmin()
        is_kept[empty] = True
        rows = is_kept.cumsum(dtype=np.uint32) - np.uint32(1)
        ratios = Table.of(np.where(is_kept, rows, rows[empty]), vector[is_kept])
        return Weighted(manifest.spam_prior, log_prob[is_kept], weight[is_kept], ratios, resemblance=None)
    ratios = Table(_mapped(folder / "rows.npy"), vector)
    resemblance = Table(_mapped(folder / "resemblance-rows.npy"), _mapped(folder / "resemblance-vector.npy"))
    return Weighted(manifest.spam_prior, log_prob, weight, ratios, resemblance)


def load_generation(folder: Path) -> Generation:
    """Map a generation read-only, so that processes share it."""
    manifest = checked_manifest(folder)
    classifier: Classifier
    try:
        if manifest.kind == "weighted":
            classifier = _load_weighted(folder, manifest)
        else:
            vocabulary = Vocabulary((folder / VOCABULARY).read_text("utf-8").split())
            classifier = Textbook(manifest.spam_prior, vocabulary, _mapped(folder / "log-prob.npy"))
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
