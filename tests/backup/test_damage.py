"""A damaged database or model never replaces a good backup, and a host mends its models from PostgreSQL."""

import os
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing

import pytest

from milterd.backup import archive
from milterd.backup.archive import back_up, restore
from milterd.backup.transfer import move_site
from milterd.config import Config
from milterd.doctor.findings import guarded
from milterd.doctor.site import check_database
from milterd.errors import MilterdError
from milterd.models import trainer
from milterd.models.manifests import checked_manifest, current_manifest, generation_ids
from milterd.models.registry import follow_site
from milterd.status import full_status
from milterd.storage.layout import Store
from milterd.storage.site import Site
from tests import made_up
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.mail import SPAM, is_tagged

PAGE = 4096


def save(store, target):
    with closing(Site(Config(store=str(store)))) as site:
        return back_up(site, str(target))


def zero_page(path, number):
    with path.open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(bytes(PAGE))


def pages_of_each_kind(path):
    """For the main tables and an index, one page of each kind. Of overflow pages it is the last, which ends a value."""
    query = (
        "SELECT pageno, max(path) FROM dbstat WHERE name IN ('sample_contents', 'labels', 'state', 'decisions',"
        " 'sqlite_autoindex_samples_1', 'sqlite_schema') GROUP BY name, pagetype"
    )
    with closing(sqlite3.connect(path)) as connection:
        return [number for number, _ in connection.execute(query)]


def test_a_zeroed_page_is_noticed_and_the_good_backup_stays(trained_store, tmp_path):
    long_text = " ".join(f"word{number}" for number in range(1500))
    run_milterd(
        "learn", "--ham", "--store", trained_store, stdin=made_up.compose("a@example.org", "long", long_text, 1)
    )
    good = save(trained_store, tmp_path / "backup.zip").read_bytes()
    database, config = trained_store / "milterd.sqlite", Config(store=str(trained_store))
    sound, pages = database.read_bytes(), pages_of_each_kind(database)
    assert len(pages) >= 10

    for page in pages:
        database.write_bytes(sound)
        zero_page(database, page)

        with pytest.raises(MilterdError, match=rf"no backup was written: .* {database}: it is damaged"):
            save(trained_store, tmp_path / "backup.zip")
        assert "is damaged" in full_status(config).database_error
        assert "failure" in [finding.level for finding in guarded("database", check_database(config))]
    assert (tmp_path / "backup.zip").read_bytes() == good
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["backup.zip"]


@pytest.mark.parametrize(("lost", "cause"), [("milterd.sqlite", "was emptied"), ("current/vector.npy", "is damaged")])
def test_a_site_that_has_lost_its_database_or_model_is_not_saved(trained_store, tmp_path, lost, cause):
    (trained_store / lost).write_bytes(b"")
    result = run_milterd("database", "backup", tmp_path / "backup.zip", "--store", trained_store, check=False)
    assert (result.returncode, (tmp_path / "backup.zip").exists()) == (1, False)
    assert cause in result.stderr


def test_a_damaged_model_that_is_out_of_service_is_left_out(trained_store, tmp_path):
    (old := trained_store / "generations/20200101-000000-0000").mkdir()
    (old / "manifest.json").write_bytes(b"")
    _, contents = restore(Config(store=str(tmp_path / "restored")), save(trained_store, tmp_path / "backup.zip"))
    assert (contents.generations, contents.samples) == (1, 1300)


def test_a_backup_of_a_damaged_database_is_refused_before_the_store_is_changed(trained_store, tmp_path):
    zero_page(trained_store / "milterd.sqlite", pages_of_each_kind(trained_store / "milterd.sqlite")[1])
    with zipfile.ZipFile(tmp_path / "old.zip", "w") as archive:
        archive.comment = b"milterd backup, format 1"
        for path in [trained_store / "milterd.sqlite", *trained_store.glob("generations/*/*")]:
            archive.write(path, path.relative_to(trained_store))

    with pytest.raises(MilterdError, match=r"old\.zip is damaged"):
        restore(Config(store=str(tmp_path / "restored")), tmp_path / "old.zip")
    assert list((tmp_path / "restored/generations").iterdir()) == []


@pytest.mark.parametrize("name", ["milterd", "mail.example.com/"])
def test_a_missing_folder_is_made_and_keeps_each_backup(trained_store, tmp_path, name):
    first = save(trained_store, f"{tmp_path}/{name}")
    first.rename(first.with_name("milterd-20200101-000000.zip"))
    save(trained_store, f"{tmp_path}/{name}")
    assert len(list((tmp_path / name).glob("milterd-*.zip"))) == 2
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o700


def test_an_old_backup_that_stands_in_for_the_folder_is_pointed_out(trained_store, tmp_path):
    save(trained_store, tmp_path / "backup.zip").rename(tmp_path / "milterd")
    assert (
        "to keep each one" in run_milterd("database", "backup", tmp_path / "milterd", "--store", trained_store).stderr
    )


def test_the_part_that_a_killed_backup_left_is_removed(tmp_path):
    (store := tmp_path / "store").mkdir()
    left, foreign = tmp_path / ".milterd-20200101-000000.zip.0123abcd", tmp_path / ".other.zip.0123abcd"
    for path in (left, foreign):
        path.touch()
        os.utime(path, (0, 0))
    save(store, tmp_path)
    assert (left.exists(), foreign.exists()) == (False, True)


def test_a_folder_among_the_damaged_files_stops_no_backup(tmp_path):
    (tmp_path / "store/held/damaged/stray").mkdir(parents=True)
    assert zipfile.is_zipfile(save(tmp_path / "store", tmp_path / "backup.zip"))


@pytest.mark.parametrize(("place", "bits"), [(6, 0x80), (8, 0x01), (10, 0x02), (33, 0x01), (45, 0x80)])
def test_damage_to_the_list_of_files_is_refused(tmp_path, place, bits):
    """The places in an entry are those of the version, the flags, the method, the comment's length and the offset."""
    (waiting := tmp_path / "store/outbox/corrections/1").parent.mkdir(parents=True)
    waiting.write_bytes(b"a correction")
    content = bytearray(save(tmp_path / "store", tmp_path / "backup.zip").read_bytes())
    content[content.index(b"PK\1\2") + place] ^= bits
    (tmp_path / "backup.zip").write_bytes(content)

    with pytest.raises(MilterdError, match=r"is damaged|no backup of this"):
        restore(Config(store=str(tmp_path / "restored")), tmp_path / "backup.zip")


def test_a_restore_that_is_cut_off_after_the_database_leaves_the_model_in_service(trained_store, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "take_over", lambda _: sys.exit())
    with pytest.raises(SystemExit):
        restore(Config(store=str(tmp_path / "restored")), save(trained_store, tmp_path / "backup.zip"))
    assert current_manifest(Store(tmp_path / "restored"), check=True) == current_manifest(Store(trained_store))


def test_a_backup_from_before_training_restores_to_a_site_that_can_be_saved(trained_store, tmp_path):
    (tmp_path / "untrained").mkdir()
    for file in trained_store.glob("milterd.sqlite*"):
        file.unlink()

    restore(Config(store=str(trained_store)), save(tmp_path / "untrained", tmp_path / "early.zip"))

    assert zipfile.is_zipfile(save(trained_store, tmp_path / "later.zip"))


def test_a_damaged_site_is_not_moved(trained_store, postgresql):
    zero_page(trained_store / "milterd.sqlite", pages_of_each_kind(trained_store / "milterd.sqlite")[1])
    with pytest.raises(MilterdError, match="is damaged"):
        move_site(Config(store=str(trained_store)), postgresql.fresh_database())


DAMAGES = [
    lambda folder: (folder / "vector.npy").write_bytes(b""),
    lambda folder: (folder / "manifest.json").unlink(),
    shutil.rmtree,
]


@pytest.mark.parametrize("site", ["postgresql"], indirect=True)
def test_a_host_replaces_its_damaged_copies(small_site):
    trainer.train(small_site, "textbook")
    store = small_site.store
    for damage in DAMAGES:
        for generation in generation_ids(store):
            damage(store.generations / generation)
        follow_site(small_site)
        assert current_manifest(store, check=True).ready
        follow_site(small_site, check_all=True)
        assert len([checked_manifest(store.generations / name) for name in generation_ids(store)]) == 2


def test_a_daemon_that_starts_with_a_damaged_copy_comes_to_filter(trained_store, postgresql):
    move_site(Config(store=str(trained_store)), url := postgresql.fresh_database())
    DAMAGES[0](trained_store / "current")
    with Milterd(trained_store, {"database": url}) as milter:
        milter.wait_until(lambda: is_tagged(milter.send(SPAM)), "the model to be fetched again")
