"""When the keeper builds, and what it tidies away."""

import json
import os

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from milterd.config import LearningConfig
from milterd.daemon.keeper import BUILDS_AT_ONCE, SECONDS_PER_BUILD, Allowance, Keeper
from milterd.learning import trainer
from milterd.mail.message import TOKENIZER_VERSION
from milterd.store import backup, samples
from milterd.store.manifests import current_manifest, generation_ids
from milterd.store.registry import read_learning, update_learning
from tests import made_up
from tests.teaching import entries, fill, teach


@pytest.fixture
def site(database):
    fill(database, ham=200)
    trainer.train(database, None)
    return database


def as_from_an_older_tokenizer(site):
    path = site.store.current / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tokenizer": 1, "fingerprint": "other"}))
    with site.writing() as connection:
        connection.execute(samples.contents.update().values(tokenizer=1, reading=b"of no use now"))


def let_it_build(site):
    keeper = Keeper(site)
    for _ in range(4):
        keeper.build()


def test_an_older_tokenizers_model_is_rebuilt_once_and_its_samples_are_read_again(site):
    as_from_an_older_tokenizer(site)
    assert current_manifest(site.store, check=True).ready

    let_it_build(site)

    assert (current_manifest(site.store).outdated, len(generation_ids(site.store))) == (False, 2)
    with site.reading() as connection:
        assert set(connection.scalars(sa.select(samples.contents.c.tokenizer))) == {TOKENIZER_VERSION}
        assert all(message.text for message in samples.messages(connection, samples.entries(connection)))


def test_a_rebuild_that_was_held_back_is_not_repeated(site):
    as_from_an_older_tokenizer(site)
    teach(site, True, *(made_up.message(False, number) for number in range(800, 950)), bulk=True)
    let_it_build(site)
    learning = read_learning(site)

    let_it_build(site)

    assert learning.held_back
    assert read_learning(site) == learning


def test_endless_labels_get_a_build_a_minute_and_a_quiet_spell_restores_the_rest():
    allowance, hour = Allowance(), int(3600 / SECONDS_PER_BUILD)
    hours = [sum(allowance.take(start + second) for second in range(3600)) for start in (0, 3600, 86400)]
    assert hours == [BUILDS_AT_ONCE + hour - 1, hour, BUILDS_AT_ONCE + hour - 1]


def test_samples_stay_bounded_while_the_model_is_pinned(site):
    site.config = replace(site.config, learning=LearningConfig(max_samples=200))
    update_learning(site, pinned="rolled back")
    Keeper(site).tidy()
    assert len(entries(site)) == 200


def test_old_leftovers_go_but_not_the_files_of_a_backup_under_way(database):
    leftover = database.store.held_new / ".message.12345678"
    leftover.touch()
    with backup._stage(database.store) as stage:
        for path in (leftover, stage.path):
            os.utime(path, (0, 0))
        Keeper(database).tidy()
        assert stage.path.exists()

    Keeper(database).tidy()
    assert not leftover.exists()
