"""What the model must achieve on the public corpora. Figures beside the peers' are the benchmark's business."""

import base64
import random
import re
from html import escape

import numpy as np
import pytest

from milterd.bayes.metrics import auc_error
from milterd.bayes.scale import TAG_AT
from milterd.mail.display import display
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from tests.bayes.corpus_models import fit, flagged, raw, read, trained
from tests.made_up import read_message
from tests.rigs import corpora
from tests.rigs.daemon import json_lines, run_milterd


@pytest.mark.parametrize(
    ("corpus", "split", "most_auc_error", "most_missed"),
    [
        ("spamassassin", "holdout", 0.00016, 25),
        ("spamassassin", "future", 0.00087, 24),
        ("enron", "holdout", 0.00021, 52),
        ("enron", "future", 0.00090, 130),
    ],
)
def test_mistakes_on_held_out_mail(corpus, split, most_auc_error, most_missed):
    model, spam, ham = trained(corpus, split)
    log_odds = [np.array([model.judge(read(entry)).log_odds for entry in part]) for part in (spam, ham)]

    assert flagged(model, map(read, ham)).mean() <= 0.0025
    assert (~flagged(model, map(read, spam))).sum() <= most_missed
    assert auc_error(*log_odds) <= most_auc_error


def test_probabilities_are_honest():
    model, spam, ham = trained("enron", "holdout")
    probability = np.array([model.judge(read(entry)).probability for entry in spam + ham])
    is_spam = np.arange(len(probability)) < len(spam)
    for low, high in ((0, 0.02), (0.02, 0.5), (0.5, 0.98), (0.98, 1)):
        within = (low < probability) & (probability <= high)
        assert is_spam[within].mean() == pytest.approx(
            probability[within].mean(), abs=0.1 if high - low > 0.1 else 0.01
        )


@pytest.mark.parametrize("corpus", ["spamassassin", "enron"])
@pytest.mark.parametrize(
    ("spam", "ham", "draws", "least_caught"), [(50, 50, 4, 0.35), (1000, 50, 2, 0.1), (50, 1000, 2, 0.1)]
)
def test_few_or_lopsided_samples_stay_cautious(corpus, spam, ham, draws, least_caught):
    chance, rates = random.Random(1), []
    for _ in range(draws):
        shuffled = chance.sample(corpora.entries(corpus), 6000)
        spams, hams = ([entry for entry in shuffled if entry.label == label] for label in ("spam", "ham"))
        model = fit(spams[:spam] + hams[:ham]).model
        rates.append([flagged(model, map(read, rest)).mean() for rest in (hams[ham:][:2000], spams[spam:][:500])])
    ham_flagged, spam_caught = np.mean(rates, 0)
    assert ham_flagged <= 0.005
    assert spam_caught >= least_caught


def test_years_of_ham_against_a_month_of_spam_do_not_make_the_date_evidence():
    chance = random.Random(1)

    def dated(entry, year):
        head, _, body = raw(entry).partition(b"\n\n")
        head = re.sub(
            rb"\d+ \w{3} 200\d", b"%d %s %d" % (chance.randint(1, 28), b"Dec" if year == 2026 else b"May", year), head
        )
        return read_message(head.replace(b"2002", b"%d" % year) + b"\n\n" + body)

    train, _ = corpora.split(corpora.entries("spamassassin"), "holdout")
    model = fit(train, lambda entry: dated(entry, 2026 if entry.label == "spam" else chance.randint(2021, 2025))).model
    assert flagged(model, [dated(entry, 2026) for entry in trained()[2]]).mean() <= 0.0025


def rewritten(entry, plain=lambda text: text, html=lambda text: text, as_html=False, charset="utf-8"):
    """The message with each text part changed, then encoded in base64."""
    outline = split_message(raw(entry))
    for part in outline.parts:
        if part.body:
            text = part.text()
            if as_html and part.type != "text/html":
                part.type, text = "text/html", escape(text)
            text = html(text) if part.type == "text/html" else plain(text)
            part.body, part.encoding, part.charset = base64.encodebytes(text.encode(charset)), "base64", charset
    return read_outline(outline)


def share_changed(change):
    model, spam, ham = trained()
    return (flagged(model, map(change, spam + ham)) != flagged(model, map(read, spam + ham))).mean()


def test_re_encoding_changes_no_verdict():
    assert share_changed(lambda entry: rewritten(entry, charset="utf-16")) == 0
    assert share_changed(lambda entry: read_message(raw(entry).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))) == 0


def test_signatures_put_first_change_few_verdicts():
    signature = b"v=1; d=relay.example; s=k; b=" + base64.encodebytes(random.Random(1).randbytes(1500)).replace(
        b"\n", b"\n\t"
    )
    headers = b"".join(
        b"%s: %s=\n" % (name, signature) for name in (b"ARC-Seal", b"ARC-Message-Signature", b"DKIM-Signature") * 2
    )
    assert share_changed(lambda entry: read_message(headers + raw(entry))) <= 0.01


def test_styles_put_first_change_few_verdicts():
    styles = (
        "<style>"
        + "".join(f".c{number} td {{ color: #333333; padding: {number}px }}\n" for number in range(1400))
        + "</style>"
    )
    assert share_changed(lambda entry: rewritten(entry, html=lambda text: styles + text)) <= 0.01


def share_still_caught(change):
    model, spam, _ = trained()
    return flagged(model, [change(entry) for entry in spam if model.judge(read(entry)).score >= TAG_AT]).mean()


@pytest.mark.parametrize("style", ["display:none", "font-size:0"])
def test_hidden_ham_does_not_save_spam(style):
    words = " ".join(display(split_message(raw(entry))).text for entry in trained()[2][500:520]).split()
    hidden = f'<div style="{style}">{escape(" ".join(words[:500]))}</div>'
    assert share_still_caught(lambda entry: rewritten(entry, html=lambda text: hidden + text, as_html=True)) >= 0.95


def test_zero_width_characters_do_not_save_spam():
    def split_words(text):
        return re.sub(
            r"<[^>]*>|&\w+;|([a-zA-Z]{2})(?=[a-zA-Z])", lambda found: found[0] + "\u200b" * bool(found[1]), text
        )

    assert share_still_caught(lambda entry: rewritten(entry, split_words, split_words)) >= 0.95


def test_every_message_of_the_corpora_gets_a_verdict(corpus_original, tmp_path):
    paths = [
        entry.path for name in ("spamassassin", "enron") for entry in corpora.entries(name)
    ] + corpora.mime_samples()
    index = corpora.write_index(tmp_path / "index", [corpora.Entry("ham", path) for path in paths])

    lines = json_lines(run_milterd("score", "--store", corpus_original, "--index", index, "--json").stdout)

    assert [line["source"] for line in lines] == list(map(str, paths))
