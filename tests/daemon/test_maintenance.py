"""When the maintenance process builds, and what it tidies away."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.backup import archive
from milterd.config import Config, LearningConfig
from milterd.daemon import maintenance
from milterd.daemon.maintenance import BUILDS_AT_ONCE, SECONDS_PER_BUILD, BuildRateLimit, Builds, tidying
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.manifests import current_manifest, generation_ids, make_current
from milterd.models.registry import Pin, read_learning, update_learning
from milterd.samples import samples
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity
from milterd.storage.site import Site
from tests import made_up
from tests.rigs.daemon import Milterd
from tests.teaching import entries, teach


def as_from_an_older_tokenizer(small_site):
    path = small_site.store.current / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tokenizer": 1, "fingerprint": "other"}))
    update_learning(small_site, tokenizer=1)
    with small_site.database.writing() as connection:
        connection.execute(samples.contents.update().values(tokenizer=1, reading=b"of no use now"))


def tidy(site):
    tidying(site.store).run_once(site)


def let_it_build(small_site):
    builds = Builds()
    for _ in range(2):
        builds.keep_up(small_site)


def test_an_older_tokenizers_model_is_rebuilt_once_and_its_samples_are_read_again(small_site):
    as_from_an_older_tokenizer(small_site)
    assert current_manifest(small_site.store, check=True).ready

    let_it_build(small_site)

    assert (current_manifest(small_site.store).tokenizer, len(generation_ids(small_site.store))) == (
        TOKENIZER_VERSION,
        2,
    )
    with small_site.database.reading() as connection:
        assert set(connection.scalars(sa.select(samples.contents.c.tokenizer))) == {TOKENIZER_VERSION}
        assert all(message.text for message in samples.messages(connection, samples.entries(connection)))


def test_a_rebuild_that_was_held_back_is_not_repeated(small_site):
    as_from_an_older_tokenizer(small_site)
    teach(small_site, True, *(made_up.message(False, number) for number in range(800, 950)), bulk=True)
    let_it_build(small_site)
    learning = read_learning(small_site)

    let_it_build(small_site)

    assert learning.held_back
    assert read_learning(small_site) == learning


def test_endless_labels_get_a_build_a_minute_and_a_quiet_spell_restores_the_rest():
    rate_limit, hour = BuildRateLimit(), int(3600 / SECONDS_PER_BUILD)
    hours = [sum(rate_limit.take(start + second) for second in range(3600)) for start in (0, 3600, 86400)]
    assert hours == [BUILDS_AT_ONCE + hour - 1, hour, BUILDS_AT_ONCE + hour - 1]


def test_a_build_that_keeps_failing_waits_even_if_its_fault_cannot_be_stored(tmp_path, monkeypatch, caplog):
    site = Site(Config(store=str(tmp_path)))
    monkeypatch.setattr(maintenance, "sys", SimpleNamespace(executable="false"))
    monkeypatch.setattr(maintenance, "time", SimpleNamespace(monotonic=time.monotonic, sleep=(pauses := []).append))
    site.store.database.write_bytes(b"not a database" * 1000)
    builds = Builds()

    for _ in range(2):
        builds._run_builder(site)

    assert pauses[0] == 0 < pauses[1]
    assert "the trainer ended with status 1" in caplog.text


def test_samples_stay_bounded_while_the_model_is_pinned(small_site):
    small_site.config = replace(small_site.config, learning=LearningConfig(max_samples=200))
    update_learning(small_site, pinned=Pin.ROLLBACK)
    tidy(small_site)
    assert len(entries(small_site)) == 200


def test_a_model_that_a_crash_left_published_but_not_current_goes_into_service(small_site):
    earlier = read_learning(small_site).active
    teach(small_site, True, made_up.message(True, 900))
    let_it_build(small_site)
    make_current(small_site.store, earlier)

    tidy(small_site)

    assert current_manifest(small_site.store, check=True).id == read_learning(small_site).active != earlier


def test_old_leftovers_go_but_not_the_files_of_a_backup_under_way(site):
    leftover = site.store.held_new / ".message.12345678"
    leftover.touch()
    with archive._stage(site.store) as stage:
        for path in (leftover, stage.path):
            os.utime(path, (0, 0))
        tidy(site)
        assert stage.path.exists()

    tidy(site)
    assert not leftover.exists()


def test_what_waits_for_a_database_that_is_down_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(ACTIVITY_OUTBOX, "_limit", 2)
    site = Site(Config(store=str(tmp_path)))
    site.store.database.write_bytes(b"not a database" * 1000)
    for _ in range(5):
        ACTIVITY_OUTBOX.put(site.store, Activity([], []))

    tidy(site)

    assert len(ACTIVITY_OUTBOX.waiting(site.store)) == 2


def test_a_daemon_that_has_made_its_database_does_not_keep_alembic(tmp_path):
    with Milterd(tmp_path / "store") as daemon:
        daemon.wait_until((tmp_path / "store/senders/rules.sqlite").exists, "the rules to be published")
        # Alembic's templates load this library, which nothing else in the daemon needs.
        assert "markupsafe" not in Path(f"/proc/{daemon.children[-1]}/maps").read_text()
