"""A site that has trained nothing."""

import pytest

from milterd.bayes.scale import TAG_AT
from milterd.filtering.counters import Counters
from milterd.filtering.model_source import ModelSource
from milterd.models import trainer
from milterd.models.manifests import current_manifest
from milterd.models.registry import read_learning, update_learning
from milterd.status import site_status
from tests import made_up
from tests.rigs.machine import CHECKOUT
from tests.teaching import fill, teach, verdicts

SPAM, HAM = ((CHECKOUT / f"scripts/demo-mail/{name}.eml").read_bytes() for name in ("spam", "ham"))
MISSED = made_up.compose(
    "ann@example.org", "Garden sheds", "Our timber sheds are back in the yard, so come by on Monday"
)

pytestmark = pytest.mark.parametrize("site", ["sqlite"], indirect=True)


def flagged(site, *messages):
    return [verdict.score >= TAG_AT for verdict in verdicts(site, *messages)]


def in_service(site):
    return ModelSource(site.store, Counters()).generation.manifest


def test_the_starter_serves_and_only_tags(site):
    manifest = in_service(site)
    assert (manifest.id, manifest.tags_only, manifest.scale.can_enforce) == ("starter", True, False)
    assert flagged(site, SPAM, HAM) == [True, False]
    assert any("the starter model is in use" in str(note) for note in site_status(site).notes)


@pytest.mark.parametrize(("message", "spam"), [(MISSED, True), (SPAM, False)], ids=["missed", "flagged"])
def test_one_correction_takes_effect_and_forgetting_it_brings_the_starter_back(site, message, spam):
    assert flagged(site, message) == [not spam]
    teach(site, spam, message)
    trainer.apply_corrections(site)
    assert flagged(site, message, HAM) == [spam, False]
    assert in_service(site).tags_only

    teach(site, None, message)
    trainer.apply_corrections(site)
    assert in_service(site).id == "starter"


@pytest.mark.parametrize("samples", [5, 49, 50])
def test_any_number_of_samples_gives_a_model_that_keeps_what_the_starter_knew(site, samples):
    fill(site, samples, samples)
    trainer.apply_corrections(site)
    assert in_service(site).spam == samples
    assert flagged(site, SPAM, made_up.message(True, 900), HAM, made_up.message(False, 900)) == [True] * 2 + [False] * 2


def test_the_starter_stands_in_for_a_textbook_model_of_too_few_samples(site):
    fill(site, 3, 3)
    trainer.train(site, "textbook")
    assert (current_manifest(site.store).kind, in_service(site).id) == ("textbook", "starter")


def test_samples_that_a_release_built_no_model_from_are_due_a_build(site):
    fill(site, 3, 0)
    update_learning(site, built_revision=3)
    assert read_learning(site).needs_build(3)
    trainer.apply_corrections(site)
    assert (in_service(site).spam, read_learning(site).needs_build(3)) == (3, False)
