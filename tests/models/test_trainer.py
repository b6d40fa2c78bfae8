import json

import msgspec
import pytest
from msgspec.structs import replace

from milterd.bayes.scale import TAG_AT, Estimate
from milterd.config import Config, LearningConfig
from milterd.corrections import applying
from milterd.filtering.counters import Counters
from milterd.filtering.model_source import ModelSource
from milterd.mailboxes.folders import find_messages
from milterd.models import gate, switching, trainer
from milterd.models.manifests import current_manifest, generation_ids
from milterd.models.registry import Learning, Pin, read_learning
from milterd.samples import samples
from milterd.status import site_status
from milterd.storage.site import Site
from tests import made_up
from tests.made_up import case
from tests.rigs import corpora
from tests.teaching import entries, fill, teach, verdicts

MISSED = made_up.compose(
    "shop@example.org", "Replica watches", "Luxury replica watches at wholesale, with express shipping"
)
PROBES = [MISSED, case("00-base-spam").read_bytes(), case("00-base-ham").read_bytes()]

on_one_database = pytest.mark.parametrize("site", ["sqlite"], indirect=True)


def test_a_correction_catches_a_near_copy(small_site):
    near_copy = MISSED.replace(b"express", b"overnight")
    assert verdicts(small_site, near_copy)[0].score < TAG_AT
    teach(small_site, True, MISSED, by="bob")
    assert site_status(small_site).pending_labels == 1

    trainer.apply_corrections(small_site)

    assert verdicts(small_site, near_copy)[0].score >= TAG_AT
    assert site_status(small_site).pending_labels == 0


@pytest.mark.parametrize(
    "take_back",
    [lambda small_site: teach(small_site, None, MISSED), lambda small_site: applying.undo(small_site, "bob")],
    ids=["forget", "undo"],
)
def test_taking_a_label_back_gives_exactly_the_earlier_scores(small_site, take_back):
    before = verdicts(small_site, *PROBES)
    teach(small_site, True, MISSED, by="bob")
    trainer.apply_corrections(small_site)
    assert verdicts(small_site, *PROBES) != before

    take_back(small_site)
    trainer.apply_corrections(small_site)

    assert verdicts(small_site, *PROBES) == before


def test_labels_that_cancel_out_make_no_generation(small_site):
    teach(small_site, True, MISSED)
    teach(small_site, None, MISSED)
    trainer.apply_corrections(small_site)
    assert len(generation_ids(small_site.store)) == 1
    assert site_status(small_site).pending_labels == 0


def poison(small_site):
    teach(small_site, True, *(made_up.message(False, number) for number in range(800, 950)), by="mallory")


@on_one_database
def test_one_bad_reporter_is_left_out_and_the_others_are_heard(small_site):
    poison(small_site)
    teach(small_site, True, MISSED, by="bob")
    trainer.apply_corrections(small_site)

    assert [verdict.score >= TAG_AT for verdict in verdicts(small_site, *PROBES)] == [True, True, False]
    assert "leaves out the labels from mallory" in site_status(small_site).held_back


@on_one_database
@pytest.mark.parametrize("names", [1, 10])
def test_a_slow_trickle_of_bad_labels_is_held_back_before_it_does_harm(small_site, names):
    """Each build is hardly worse than the one before it, so only the model of the admin's samples shows the drift."""
    good = [made_up.message(False, number) for number in range(2000, 2100)]
    for turn, first in enumerate(range(800, 950, 15)):
        bad = [made_up.message(False, number) for number in range(first, first + 15)]
        teach(small_site, True, *bad, by=f"mallory{turn % names}")
        trainer.apply_corrections(small_site)
        assert max(verdict.score for verdict in verdicts(small_site, *good)) < TAG_AT
    assert "leaves out the labels from" in site_status(small_site).held_back


def test_undoing_the_bad_reporter_clears_what_was_held_back(small_site):
    poison(small_site)
    trainer.apply_corrections(small_site)
    applying.undo(small_site, "mallory")
    trainer.apply_corrections(small_site)
    assert site_status(small_site).held_back is None
    assert len(generation_ids(small_site.store)) == 1


def test_the_admin_can_accept_what_was_held_back(small_site):
    poison(small_site)
    trainer.apply_corrections(small_site)
    candidate = read_learning(small_site).candidate

    switching.accept(small_site)

    assert (current_manifest(small_site.store).id, site_status(small_site).held_back) == (candidate, None)


@on_one_database
def test_training_again_does_not_let_held_back_labels_in(small_site):
    poison(small_site)
    trainer.apply_corrections(small_site)
    trainer.train(small_site, None)
    assert [verdict.score >= TAG_AT for verdict in verdicts(small_site, *PROBES[1:])] == [True, False]
    assert "mallory" in site_status(small_site).held_back


def test_losing_the_samples_does_not_switch_filtering_off(small_site):
    with small_site.database.writing() as connection:
        samples.remove(connection, [entry.identity for entry in samples.entries(connection)])
    teach(small_site, True, MISSED)

    trainer.apply_corrections(small_site)

    assert site_status(small_site).ready
    assert read_learning(small_site).pinned is Pin.LOST_SAMPLES


def test_the_gate_ignores_noise():
    active = Estimate(ham=3000, ham_flagged=3, spam=1300, spam_missed=130, auc_error=0.001)
    assert not gate.objection(active, replace(active, ham_flagged=7, spam_missed=170, auc_error=0.002))
    assert "flags 2.00% of trusted ham" in gate.objection(active, replace(active, ham_flagged=60))


def test_the_store_stays_bounded(small_site):
    small_site.config = replace(small_site.config, learning=LearningConfig(max_samples=200, keep_generations=2))
    for first in (200, 300, 400):
        teach(small_site, False, *(made_up.message(False, number) for number in range(first, first + 100)), bulk=True)
        trainer.apply_corrections(small_site)

    assert [sum(entry.spam == spam for entry in entries(small_site)) for spam in (True, False)] == [60, 140]
    assert len(generation_ids(small_site.store)) == 2


@pytest.mark.parametrize("names", [1, 30])
def test_three_hundred_good_messages_called_spam_do_little_harm(corpus_store, names):
    site = Site(Config(store=str(corpus_store)))
    _, test = corpora.split(corpora.entries("spamassassin"), "holdout")
    ham, spam = (
        [find_messages(str(entry.path))[0].read() for entry in test if entry.label == label]
        for label in ("ham", "spam")
    )
    for number, raw in enumerate(ham[::4][:300]):
        teach(site, True, raw, by=f"mallory{number % names}")

    trainer.apply_corrections(site)

    others = [raw for number, raw in enumerate(ham) if number % 4]
    assert sum(verdict.score >= TAG_AT for verdict in verdicts(site, *others)) / len(others) < 0.005
    assert sum(verdict.score >= TAG_AT for verdict in verdicts(site, *spam)) / len(spam) > 0.85


@on_one_database
def test_a_workers_last_resort_is_never_a_model_that_was_held_back(small_site):
    trained = read_learning(small_site).active
    poison(small_site)
    teach(small_site, True, MISSED, by="bob")
    trainer.apply_corrections(small_site)
    (small_site.store.current / "vector.npy").unlink()

    assert ModelSource(small_site.store, Counters()).generation.manifest.id == trained


def test_a_correction_applies_after_the_bound_is_lowered(corpus_store):
    site = Site(Config(store=str(corpus_store), learning=LearningConfig(max_samples=200)))
    teach(site, True, MISSED)
    trainer.apply_corrections(site)
    assert site_status(site).held_back is None
    assert verdicts(site, MISSED)[0].score >= TAG_AT


def spam_as_ham(site):
    """The Message-IDs are given the length of those in the other samples, or the model would tell them apart."""
    spam = [made_up.message(True, number).replace(b"up-%d" % number, b"up-10") for number in range(100, 500)]
    teach(site, False, *spam, bulk=True)


@on_one_database
def test_a_model_that_catches_next_to_nothing_does_not_replace_a_good_one(small_site):
    before = verdicts(small_site, *PROBES)
    spam_as_ham(small_site)
    trainer.train(small_site, None)
    assert verdicts(small_site, *PROBES) == before
    assert "the ham samples probably hold spam" in site_status(small_site).held_back


@on_one_database
def test_a_first_model_that_catches_next_to_nothing_leaves_the_starter_in_service(site):
    fill(site)
    spam_as_ham(site)
    trainer.train(site, None)
    assert read_learning(site).is_candidate_useless
    assert ModelSource(site.store, Counters()).generation.manifest.id == "starter"
    assert any("train --undo" in str(note) for note in site_status(site).notes)


@pytest.mark.parametrize(
    ("stored", "pin"),
    [
        ("", Pin.NONE),
        ("rolled back to 20260101-120000-00aa", Pin.ROLLBACK),
        ("an imported model is in service", Pin.IMPORT),
        ("only 3 spam and 0 ham samples are left, too few to replace the model", Pin.LOST_SAMPLES),
    ],
)
def test_what_a_release_stored_as_a_sentence_is_read_as_a_pin(stored, pin):
    assert msgspec.json.decode(json.dumps({"pinned": stored}), type=Learning).pinned is pin


@on_one_database
@pytest.mark.parametrize("rescued", [0, 1])
def test_a_rescue_from_a_junk_folder_that_was_trained_clears_the_next_such_mail(small_site, rescued):
    twins, following = (MISSED, MISSED.replace(b"express", b"free")), MISSED.replace(b"express", b"overnight")
    teach(small_site, True, *twins, bulk=True)
    trainer.train(small_site, None)
    assert verdicts(small_site, following)[0].score >= TAG_AT

    teach(small_site, False, twins[rescued], by="bob")
    trainer.apply_corrections(small_site)

    assert verdicts(small_site, following)[0].score < TAG_AT
