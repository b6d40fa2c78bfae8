import json
import shutil
import zipfile

import pytest
from msgspec.structs import replace

from milterd.bayes.scale import TAG_AT
from milterd.bayes.starter import written_mail
from milterd.config import Config, LearningConfig
from milterd.models import importing, registry, trainer
from milterd.models.generations import load_current
from milterd.models.manifests import ModelError, checksum, current_manifest
from milterd.status import site_status
from milterd.storage.site import Site
from tests.made_up import CASES
from tests.teaching import entries, verdicts

PROBES = [path.read_bytes() for path in sorted(CASES.glob("0*.eml"))]

pytestmark = pytest.mark.parametrize("site", ["sqlite"], indirect=True)


@pytest.fixture
def elsewhere(tmp_path):
    return Site(Config(store=str(tmp_path / "elsewhere")))


@pytest.fixture
def export(small_site, tmp_path):
    importing.export_model(small_site.config, tmp_path / "export")
    return tmp_path / "export"


@pytest.mark.parametrize("kind", ["weighted", "textbook"])
def test_an_export_gives_the_same_scores_through_incoming(small_site, elsewhere, kind):
    trainer.train(small_site, kind)
    incoming = elsewhere.store.incoming
    importing.export_model(small_site.config, incoming)
    for path in incoming.glob("*.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (incoming / "ready").touch()

    importing.import_incoming(elsewhere)

    assert len(PROBES) > 5
    assert verdicts(elsewhere, *PROBES) == verdicts(small_site, *PROBES)
    assert current_manifest(elsewhere.store).estimate == current_manifest(small_site.store).estimate


def test_the_starter_can_be_exported(elsewhere, small_site, tmp_path):
    importing.export_model(elsewhere.config, tmp_path / "export")
    importing.import_model(small_site, tmp_path / "export")
    assert verdicts(small_site, *PROBES) == verdicts(elsewhere, *PROBES)


@pytest.mark.parametrize("has_samples", [False, True])
def test_an_outside_programs_model_spares_good_mail_and_only_tags(export, small_site, elsewhere, has_samples):
    next(export.glob("*.zip")).unlink()
    site = small_site if has_samples else elsewhere

    manifest = importing.import_model(site, export)

    model = load_current(site.store).model
    ham = [model.judge(message).score >= TAG_AT for spam, message in written_mail() if not spam]
    assert sum(ham) <= 0.015 * len(ham)
    assert (manifest.kind, manifest.estimate, manifest.scale.distinct_ham) == ("textbook", None, 0)
    status = site_status(site)
    assert status.thresholds["tag"].ham_risk is None and any("only tags" in note.cause for note in status.notes)


@pytest.mark.parametrize("damage", ["cut short", "empty", "incomplete", "too large", "altered"])
def test_a_damaged_export_is_refused_by_name(export, elsewhere, tmp_path, monkeypatch, damage):
    archive = next(export.glob("*.zip"))
    if damage == "incomplete":
        shutil.unpack_archive(archive, tmp_path / "files")
        (tmp_path / "files/vector.npy").unlink()
        archive.write_bytes(registry.packed(tmp_path / "files"))
    elif damage == "too large":
        monkeypatch.setattr(registry, "MAX_ARCHIVE_MIB", 1)
    elif damage == "altered":  # An archive ends with the offset of its list of files, and two more bytes.
        archive.write_bytes(archive.read_bytes()[:-3] + b"\x7f\0\0")
    else:
        archive.write_bytes(archive.read_bytes()[: 5000 if damage == "cut short" else 0])

    with pytest.raises(ModelError, match=f"{archive} is damaged.*export it again"):
        importing.import_model(elsewhere, export)

    assert current_manifest(elsewhere.store) is None


def test_an_export_can_name_no_file_outside_itself(export, elsewhere, tmp_path):
    archive = next(export.glob("*.zip"))
    shutil.unpack_archive(archive, tmp_path / "files")
    manifest = json.loads((tmp_path / "files/manifest.json").read_text())
    manifest["checksums"][str(export / "prior.txt")] = checksum(export / "prior.txt")
    (tmp_path / "files/manifest.json").write_text(json.dumps(manifest))
    archive.write_bytes(registry.packed(tmp_path / "files"))
    with zipfile.ZipFile(archive, "a") as more:
        more.writestr("..", b"")

    with pytest.raises(ModelError, match="impossible value"):
        importing.import_model(elsewhere, export)


def test_exporting_removes_no_sample_and_replaces_an_earlier_export(small_site, export):
    importing.export_model(replace(small_site.config, learning=LearningConfig(max_samples=200, spam_prior=0.3)), export)
    assert (len(entries(small_site)), len(list(export.glob("*.zip")))) == (260, 1)
