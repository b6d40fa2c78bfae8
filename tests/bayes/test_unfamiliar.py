"""Good mail of kinds that the samples lack must pass, and spam must not pass by borrowing good text."""

import random
import re

import pytest
from msgspec.structs import replace

from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.explain import PADDING, explanation
from milterd.bayes.scale import TAG_AT
from tests.bayes.corpus_models import built, caught, disguises, fit, flagged, mail_of, parts, points, read, trained
from tests.rigs import corpora

SITES = ("spamassassin", "enron", "list")
MOST_FLAGGED = 0.02


def good_mail(corpus):
    return mail_of(corpus, "ham", 1000)


def modern_spam():
    return [entry for entry in corpora.entries("list") if entry.is_spam]


def assert_unfamiliar_mail_passes(model, site):
    for corpus in ("spanish", "bounces", *SITES):
        if corpus != site:
            scores = points(model, good_mail(corpus))
            assert (scores >= TAG_AT).mean() <= MOST_FLAGGED, corpus
            assert (scores >= 10).mean() <= 0.005, corpus


@pytest.mark.parametrize("site", SITES)
def test_other_sites_good_mail_passes(site):
    assert_unfamiliar_mail_passes(built(site, "future").model, site)


def test_a_site_whose_only_english_is_spam_lets_most_english_mail_pass():
    ham = [read(entry) for entry in corpora.entries("spanish")]
    spam = [replace(read(entry), fields="") for entry in corpora.entries("spamassassin") if entry.is_spam]
    cut = len(spam) * 7 // 10

    model = TrainingSet([Example(False)] * len(ham) + [Example(True)] * cut, ham + spam[:cut]).build().model

    assert flagged(model, good_mail("enron")).mean() <= 0.08
    assert flagged(model, spam[cut:]).mean() >= 0.85


def test_a_narrow_site_still_catches_its_spam():
    model, spam, ham = trained("list", "future")
    assert flagged(model, map(read, spam)).mean() >= 0.97
    assert not flagged(model, map(read, ham)).any()


def test_twenty_reports_teach_spam_in_a_new_language():
    japanese = [entry for entry in modern_spam() if len(re.findall("[ぁ-ヿ]", read(entry).text)) > 10]

    model = fit(parts("enron", "future")[0], reported=japanese[:20]).model

    # Most of the others copy a bank's real notice word for word, and the language alone must not flag mail.
    assert flagged(model, map(read, japanese[20:])).mean() >= 0.6
    assert_unfamiliar_mail_passes(model, "enron")


@pytest.mark.parametrize("site", ["spamassassin", "enron"])
def test_a_few_reports_of_modern_spam_do_not_make_modern_mail_suspect(site):
    before = built(site, "future").model
    after = fit(parts(site, "future")[0], reported=random.Random(1).sample(modern_spam(), 6)).model
    for mail in map(good_mail, ("spanish", "bounces")):
        assert flagged(after, mail).mean() <= flagged(before, mail).mean() + 0.01


def test_explain_says_that_points_were_limited():
    model, message = built("enron", "future").model, good_mail("spanish")[0]

    verdict, _, limited_from, (note,) = explanation(model, message)

    assert verdict.score < TAG_AT < limited_from
    assert verdict.probability < 0.5
    assert f"limited from {limited_from} to {verdict.score}" in note


@pytest.mark.parametrize("site", SITES)
def test_disguised_spam_mostly_stays_caught(site):
    model, spam, _ = trained(site, "future")
    found = caught(model, spam[:200])
    least = {"wrapped in a multipart": 0.97, "from MAILER-DAEMON": 0.85, "good text on both sides": 0.25}
    least |= {"100 made-up words after": 0.9, "doubtful, after good text": 0.85}
    for name, change in disguises(site, "future").items():
        assert flagged(model, map(change, found)).mean() >= least.get(name, 0.5), name


def test_a_spam_like_footer_does_not_make_good_text_padding():
    footer = (
        "this communication does not constitute an offer or solicitation to buy or sell any securities or investment "
        "advice. past performance is no guarantee of future results. we accept no liability for any loss or damage. "
        "any unauthorized use, disclosure or copying of the information contained in this e-mail is prohibited."
    )
    model, _, ham = trained("enron", "future")
    for mail in (map(read, ham[:500]), good_mail("spanish")[:500]):
        weighings = [model.weigh(replace(message, text=f"{message.text} {footer}")) for message in mail]
        assert sum(weighing.padding is not None for weighing in weighings) <= 0.02 * len(weighings)


def test_padding_is_explained_and_earns_too_few_points_to_be_held():
    model, spam, _ = trained("enron", "future")
    padded = map(disguises("enron", "future")["good text before"], caught(model, spam[:100]))
    found = [explanation(model, message) for message in padded]
    set_aside = [one for one in found if PADDING in [item.text for item in one.evidence]]

    assert len(set_aside) >= 20
    for verdict, evidence, _, (note,) in set_aside:
        total = model.classifier.prior_log_odds + sum(item.contribution for item in evidence)
        assert total == pytest.approx(verdict.log_odds, abs=1e-3)
        assert TAG_AT <= verdict.score < 8
        assert "padding" in note


def test_good_mail_whose_text_is_all_doubtful_passes():
    model, _, ham = trained()
    doubtful = [replace(message, text="", doubtful=message.text) for message in map(read, ham)]
    assert flagged(model, doubtful).mean() <= 0.0025
