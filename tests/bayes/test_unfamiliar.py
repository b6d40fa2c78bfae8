"""Good mail of kinds that the samples lack must pass, and spam must not pass by borrowing good text."""

import random
import re

import pytest
from msgspec.structs import replace

from milterd.bayes.advice import sample_advice
from milterd.bayes.build import Label, TrainingSet
from milterd.bayes.explain import PADDING, explanation
from milterd.bayes.scale import TAG_AT
from tests.bayes.corpus_models import built, fit, flagged, parts, points, read, trained
from tests.rigs import corpora

SITES = ("spamassassin", "enron", "list")
MOST_FLAGGED = {"spanish": 0.02, "bounces": 0.05, **dict.fromkeys(SITES, 0.08)}


def good_mail(corpus):
    ham = [entry for entry in corpora.entries(corpus) if not entry.is_spam]
    return [read(entry) for entry in ham[:: len(ham) // 2000 + 1]]


def modern_spam():
    return [entry for entry in corpora.entries("list") if entry.is_spam]


def assert_unfamiliar_mail_passes(model, site):
    for corpus, most in MOST_FLAGGED.items():
        if corpus != site:
            scores = points(model, good_mail(corpus))
            assert (scores >= TAG_AT).mean() <= most, corpus
            assert (scores >= 10).mean() <= 0.005, corpus


@pytest.mark.parametrize("site", SITES)
def test_other_sites_good_mail_passes(site):
    assert_unfamiliar_mail_passes(built(site, "future").model, site)


def test_a_site_whose_only_english_is_spam_lets_most_english_mail_pass():
    ham = [read(entry) for entry in corpora.entries("spanish")]
    spam = [replace(read(entry), fields="") for entry in corpora.entries("spamassassin") if entry.is_spam]
    cut = len(spam) * 7 // 10

    model = TrainingSet([Label(False)] * len(ham) + [Label(True)] * cut, ham + spam[:cut]).build().model

    assert flagged(model, good_mail("enron")).mean() <= 0.08
    assert flagged(model, spam[cut:]).mean() >= 0.85


def test_a_narrow_site_still_catches_its_spam():
    model, spam, ham = trained("list", "future")
    assert flagged(model, map(read, spam)).mean() >= 0.97
    assert not flagged(model, map(read, ham)).any()


def test_twenty_reports_teach_spam_in_a_new_language():
    japanese = [entry for entry in modern_spam() if len(re.findall("[ぁ-ヿ]", read(entry).text)) > 10]

    model = fit(parts("enron", "future")[0], reported=japanese[:20]).model

    assert flagged(model, map(read, japanese[20:])).mean() >= 0.8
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


@pytest.mark.parametrize(
    ("site", "named"), [("spamassassin", None), ("enron", "other languages"), ("list", "everyday letters in English")]
)
def test_narrow_ham_is_noted_with_what_it_lacks(site, named):
    estimate = built(site, "future").estimate
    fixes = [advice.fix for advice in sample_advice(estimate.spam, estimate.ham, estimate)]
    assert [named in fix for fix in fixes] == [True] * bool(named)


def caught_with_padding(site, split):
    """Return the model, and each spam that it catches with 1,500 characters of the site's good text."""
    model, spam, _ = trained(site, split)
    ham = [read(entry).text for entry in parts(site, split)[0] if not entry.is_spam]
    paddings, chance = [text[:1500] for text in ham if len(text) >= 1500], random.Random(1)
    caught = [message for message in map(read, spam[:400]) if model.judge(message).score >= TAG_AT]
    return model, [(message, chance.choice(paddings)) for message in caught]


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("layout", ["{padding} {text}", "{text} {padding}"])
def test_most_padded_spam_stays_caught(site, layout):
    model, pairs = caught_with_padding(site, "future")
    padded = [replace(spam, text=layout.format(text=spam.text, padding=padding)) for spam, padding in pairs]
    assert flagged(model, padded).mean() >= 0.5


@pytest.mark.parametrize("site", SITES)
def test_padding_in_another_language_does_not_limit_the_points(site):
    model, pairs = caught_with_padding(site, "future")
    spanish = [message.text[:1500] for message in good_mail("spanish") if len(message.text) >= 1500]
    padded = [replace(spam, text=f"{padding} {spam.text}") for (spam, _), padding in zip(pairs, spanish, strict=False)]
    assert flagged(model, padded).mean() >= 0.5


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
    model, pairs = caught_with_padding("enron", "future")
    found = [explanation(model, replace(spam, text=f"{padding} {spam.text}")) for spam, padding in pairs[:60]]
    set_aside = [one for one in found if PADDING in [item.text for item in one.evidence]]

    assert len(set_aside) >= 20
    for verdict, evidence, _, (note,) in set_aside:
        total = model.classifier.prior_log_odds + sum(item.contribution for item in evidence)
        assert total == pytest.approx(verdict.log_odds, abs=1e-3)
        assert TAG_AT <= verdict.score < 8
        assert "padding" in note


def test_spam_among_good_words_in_doubtful_text_stays_caught():
    model, pairs = caught_with_padding("spamassassin", "holdout")
    mixed = [replace(spam, text="", doubtful=f"{padding} {spam.text}") for spam, padding in pairs]
    assert flagged(model, mixed).mean() >= 0.95


def test_good_mail_whose_text_is_all_doubtful_passes():
    model, _, ham = trained()
    doubtful = [replace(message, text="", doubtful=message.text) for message in map(read, ham)]
    assert flagged(model, doubtful).mean() <= 0.0025
