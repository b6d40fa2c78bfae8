"""Write a model as a generation, and load one. A generation appears whole, and is checked before it is used."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from milterd.bayes import STARTER
from milterd.bayes.model import Classifier, Model
from milterd.bayes.textbook import Textbook, Vocabulary
from milterd.bayes.weighted import Table, Weighted, terms_of
from milterd.models.manifests import MANIFEST, Manifest, checked_manifest, checksum, current_folder, damaged
from milterd.models.probability_files import VOCABULARY, probability_files
from milterd.storage.files import appearing, write_file, writing
from milterd.storage.layout import Store

_SIGNS = "signs.json"


class Generation(NamedTuple):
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
        else:
            write_file(partial / _SIGNS, msgspec.json.encode(classifier.signs))
        for name, array in _arrays(classifier).items():
            with writing(partial / name) as file:
                np.save(file, array)
        checksums = {path.name: checksum(path) for path in sorted(partial.iterdir())}
        manifest = msgspec.structs.replace(manifest, checksums=checksums)
        write_file(partial / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


def _mapped(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))  # The memmap subclass would slow every read.


def _table(folder: Path, prefix: str, manifest: Manifest) -> Table:
    terms = _mapped(folder / f"{prefix}vector.npy")
    codes = np.arange(len(terms), dtype=np.uint32) if manifest.format == 1 else _mapped(folder / f"{prefix}rows.npy")
    if manifest.format < 3:  # These count every token as known, so each gets a learned term too small to matter.
        terms = terms_of(terms[:, 0] + 1e-30, terms[:, 1])
    return Table(codes, terms)


def _load_weighted(folder: Path, manifest: Manifest) -> Weighted:
    return Weighted(
        manifest.spam_prior,
        _mapped(folder / "log-prob.npy"),
        _mapped(folder / "weight.npy"),
        _table(folder, "", manifest),
        _table(folder, "resemblance-", manifest) if "resemblance-rows.npy" in manifest.checksums else None,
        msgspec.json.decode((folder / _SIGNS).read_bytes(), type=dict[str, float]) if manifest.format >= 3 else {},
    )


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


def load_starter() -> Generation:
    return load_generation(STARTER)


def load_current(store: Store) -> Generation:
    return load_generation(current_folder(store) or STARTER)
