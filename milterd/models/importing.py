"""Bring a textbook model in from probability files, and make one to write out."""

import logging
from pathlib import Path

from milterd.bayes.build import Build, TrainingSet
from milterd.bayes.model import Model
from milterd.bayes.scale import MIN_SAMPLES, Scale
from milterd.bayes.textbook import Textbook
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.models.building import Snapshot, labels_of
from milterd.models.generations import load_current
from milterd.models.manifests import Manifest, ModelError
from milterd.models.probability_files import READY, probability_files, read_probability_files
from milterd.models.publishing import publish, save
from milterd.samples import samples
from milterd.samples.reports import Rank
from milterd.storage.files import write_file
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.system.owner import as_caller
from milterd.text import printable

log = logging.getLogger(__name__)

_MAX_CALIBRATION_SAMPLES = 4000  # An import must be in service within moments.


def textbook_from_samples(site: Site) -> Textbook:
    snapshot = Snapshot(site, "textbook")
    classifier = snapshot.training.build().model.classifier if snapshot.training else None
    if not isinstance(classifier, Textbook):
        raise MilterdError(f"the store {site.store.path} lacks spam or ham samples", "run `milterd train` first")
    return classifier


def export_model(config: Config, folder: Path) -> int:
    """Write the probability files of the model in service, or else of the samples. Returns the number of words."""
    classifier = load_current(Store(config.store)).model.classifier
    if not isinstance(classifier, Textbook):
        classifier = textbook_from_samples(Site.existing(config))
    with as_caller(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in probability_files(classifier).items():
            write_file(folder / name, content)
    return len(classifier.vocabulary.words)


def import_model(site: Site, folder: Path) -> Manifest:
    """Activate probability files, calibrated on the trusted samples if there are enough."""
    with as_caller(folder):
        classifier = read_probability_files(folder)
    with site.database.lock("trainer"):
        with site.database.reading() as connection:
            trusted = [entry for entry in samples.entries(connection) if entry.rank == Rank.ADMIN]
            classes = [[entry for entry in trusted if entry.spam == spam] for spam in (True, False)]
            entries = [entry for members in classes for entry in members[-_MAX_CALIBRATION_SAMPLES // 2 :]]
            if min(map(len, classes)) < MIN_SAMPLES:
                entries = []
            messages = list(samples.messages(connection, entries))
        build = Build(Model(classifier, Scale()), None, {})
        if entries:
            log_odds = (classifier.log_odds(classifier.tokenize(message)) for message in messages)
            build = TrainingSet(labels_of(entries), messages).calibrated(classifier, dict(enumerate(log_odds)))
        manifest = save(site, build, labels_of(entries), "import")
        publish(site, active=manifest.id, pinned="an imported model is in service")
        return manifest


def import_incoming(site: Site) -> None:
    """Import what an outside program has left in incoming/. A refusal is explained in the file `refused`."""
    folder = site.store.incoming
    marker, refusal = folder / READY, folder / "refused"
    written = marker.stat().st_mtime_ns
    try:
        manifest = import_model(site, folder)
    except ModelError as error:
        log.error("refused the probability files: %s", printable(error))
        write_file(refusal, f"{error}\n".encode(errors="replace"))
    else:
        refusal.unlink(missing_ok=True)
        log.info("imported the probability files as model %s", manifest.id)
    if marker.stat().st_mtime_ns == written:  # Otherwise the next set is there already.
        marker.unlink()
