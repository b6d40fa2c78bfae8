"""Export a model, and import an export or an outside program's probability files."""

import logging
import math
import tempfile
from pathlib import Path

from msgspec.structs import replace

from milterd.bayes import STARTER
from milterd.bayes.build import Build, calibrated
from milterd.bayes.model import Model
from milterd.bayes.scale import MIN_SAMPLES, Scale
from milterd.bayes.starter import written_mail
from milterd.bayes.textbook import Textbook, TextbookFitter
from milterd.config import Config
from milterd.models.building import by_class, examples_of, save
from milterd.models.generations import load_generation
from milterd.models.manifests import Manifest, ModelError, current_folder
from milterd.models.probability_files import READY, content_hash, probability_files, read_file, read_probability_files
from milterd.models.registry import MAX_ARCHIVE_MIB, Pin, packed, publish, unpack
from milterd.samples import samples
from milterd.samples.samples import Counts
from milterd.samples.selection import within_bounds
from milterd.storage.files import write_file
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.system.owner import as_caller
from milterd.text import printable

log = logging.getLogger(__name__)

_CALIBRATION_SAMPLES = 2000  # Of each class. An import must be in service within moments.


def _whole_model(folder: Path) -> Path:
    """An export names its generation after its probability files, so a program that changes them leaves it behind."""
    return folder / f"model-{content_hash(folder)}.zip"


def _count_words(config: Config, has_samples: bool) -> Textbook:
    """Fit a textbook model to the samples or, unless they have both classes, to the mail that ships."""
    mail = written_mail()
    if has_samples:
        with Site.existing(config).database.reading() as connection:
            if all(by_class(entries := within_bounds(samples.entries(connection)))):
                mail = list(zip((entry.spam for entry in entries), samples.messages(connection, entries), strict=True))
    is_spam, messages = zip(*mail, strict=True)
    prior = config.learning.spam_prior or sum(is_spam) / len(mail)
    return TextbookFitter(messages, is_spam).fit(range(len(mail)), prior)


def export_model(config: Config, folder: Path) -> Manifest:
    """Write the current model whole, and probability files beside it."""
    source = current_folder(Store(config.store)) or STARTER
    generation, archive = load_generation(source), packed(source)
    classifier = generation.model.classifier
    words = classifier if isinstance(classifier, Textbook) else _count_words(config, source != STARTER)
    with as_caller(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob(f"model-{'[0-9a-f]' * 16}.zip"):
            earlier.unlink()
        for name, content in probability_files(words).items():
            write_file(folder / name, content)
        write_file(_whole_model(folder), archive)
    return generation.manifest


def _unpacked(archive: bytes, path: Path) -> tuple[Build, Counts]:
    with tempfile.TemporaryDirectory(prefix="milterd-import-") as scratch:
        try:
            unpack(archive, Path(scratch, path.name))
            generation = load_generation(Path(scratch, path.name))
        except ModelError as error:
            cause = error.cause.replace(scratch, str(path.parent))
            raise ModelError(cause, "export it again, with a milterd no newer than this one") from None
    manifest = generation.manifest
    return Build(generation.model, manifest.estimate, {}), Counts(manifest.spam, manifest.ham)


def _uncompressed(scale: Scale) -> Scale:
    """Keep the places of 5 and 10 points. With no samples to correct it by, the probability is the program's own."""
    threshold = math.sinh(scale.threshold)
    return Scale(threshold, math.sinh(scale.threshold + scale.decade) - threshold)


def _calibrated(site: Site, classifier: Textbook) -> tuple[Build, Counts]:
    """Take the more cautious scale: that of the mail that ships, or that of the admin's newest samples.

    The program may have learned from these very samples, so they bear out no estimate, and no holding or rejecting.
    """
    shipped = calibrated(classifier, [], []).model.scale
    with site.database.reading() as connection:
        trusted = [entry for entry in samples.entries(connection) if entry.is_trusted]
        spam, ham = (members[-_CALIBRATION_SAMPLES:] for members in by_class(trusted))
        if min(len(spam), len(ham)) < MIN_SAMPLES:
            return Build(Model(classifier, _uncompressed(shipped)), None, {}), Counts()
        own = calibrated(classifier, examples_of(spam + ham), list(samples.messages(connection, spam + ham)))
    scale = replace(own.model.scale, threshold=max(own.model.scale.threshold, shipped.threshold), distinct_ham=0)
    return Build(Model(classifier, scale), None, {}), Counts(len(spam), len(ham))


def import_model(site: Site, folder: Path) -> Manifest:
    with as_caller(folder):
        classifier, path = read_probability_files(folder), _whole_model(folder)
        archive = read_file(path, MAX_ARCHIVE_MIB) if path.exists() else None
    with site.database.lock("trainer"):
        build, counts = _calibrated(site, classifier) if archive is None else _unpacked(archive, path)
        manifest = save(site, build, counts, "import")
        publish(site, active=manifest.id, pinned=Pin.IMPORT)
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
