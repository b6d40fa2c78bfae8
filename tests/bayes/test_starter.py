"""The starter that ships, and what a site gains by it on spam that it has never seen."""

import re

import pytest

from milterd.bayes import STARTER
from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.scale import NEW_SPAM_MISSED, TAG_AT
from milterd.bayes.starter import written_mail
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.generations import load_starter
from scripts.build_starter import read_written
from tests.bayes.corpus_models import fit, flagged, mail_of, parts, read, readdressed, trained
from tests.made_up import CASES, case, read_message
from tests.rigs import corpora


def story(name):
    return read_message((CASES / f"stories/{name}.eml").read_bytes())


def test_it_was_built_for_this_tokenizer_and_only_tags():
    manifest = load_starter().manifest
    assert (manifest.tokenizer, manifest.tags_only, manifest.scale.can_enforce) == (TOKENIZER_VERSION, True, False)
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 7e6


def test_it_was_built_from_todays_written_mail_and_reader():
    is_current = written_mail() == read_written()
    assert is_current, "run `python -m scripts.build_starter`"


def test_the_written_mail_repeats_no_sentence_of_the_notices_that_it_is_measured_on():
    def runs(messages):
        texts = (re.findall(r"\w+", message.text) for message in messages)
        return {" ".join(words[at : at + 13]) for words in texts for at in range(len(words) - 12)}

    assert not runs(message for _, message in written_mail()) & runs(mail_of("notices", "ham"))


def test_a_build_from_no_samples_judges_as_the_starter_does():
    starter, built = load_starter().model, TrainingSet([], []).build().model
    mail = [message for _, message in written_mail()[::10]] + [read_message(case("00-base-spam").read_bytes())]
    assert (flagged(starter, mail) == flagged(built, mail)).mean() >= 0.99


def test_a_fraud_gains_nothing_by_posing_as_a_bounce():
    for model in (load_starter().model, trained("mixed", "future")[0]):
        assert flagged(model, [story("fake-bounce/1-plain"), story("fake-bounce/2-as-bounce")]).all()


def test_two_reports_catch_the_same_pdf_and_no_other():
    reported = [story("pdf/1-reported"), story("pdf/2-reported")]
    model = TrainingSet([Example(True, correction=True)] * 2, reported).build().model
    assert model.judge(story("pdf/4-same-pdf")).score >= TAG_AT > model.judge(story("pdf/5-real")).score


def test_untrained_it_catches_most_spam_and_spares_good_mail():
    model = load_starter().model
    for spam in (map(read, parts("list", "future")[1]), mail_of("other-spam", "spam")):
        assert flagged(model, spam).mean() >= 0.74
    for corpus in ("list", "enron", "spanish"):
        assert flagged(model, mail_of(corpus, "ham", 4000)).mean() <= 0.003


def test_a_site_catches_its_spam_whoever_gets_it_and_most_spam_from_elsewhere():
    model, later, _ = trained("mixed", "future")
    assert flagged(model, map(read, later)).mean() >= 0.92
    assert flagged(model, map(readdressed, later)).mean() >= 0.92
    assert 1 - flagged(model, mail_of("other-spam", "spam")).mean() == pytest.approx(NEW_SPAM_MISSED, abs=0.04)


@pytest.mark.parametrize("count", [1, 50, 300])
def test_more_samples_never_make_it_clearly_worse(count):
    samples, later, _ = parts("mixed", "future")
    few = [entry for label in ("spam", "ham") for entry in corpora.evenly(corpora.of_class(samples, label), count)]
    starter, model = load_starter().model, fit(few).model
    for spam in ([read(entry) for entry in later[::3]], mail_of("other-spam", "spam", 400)):
        assert flagged(model, spam).mean() >= flagged(starter, spam).mean() - 0.05
    assert flagged(model, mail_of("enron", "ham", 1000)).mean() <= 0.005
