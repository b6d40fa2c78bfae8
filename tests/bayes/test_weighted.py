import json
import math
import random
import re
import string
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from milterd.bayes.advice import sample_advice
from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.explain import explain, explanation
from milterd.bayes.scale import MAX_POINTS, TAG_AT, Scale
from milterd.bayes.similar import group_similar
from milterd.bayes.tokens import tokenize
from milterd.mail.message import Message
from milterd.models.generations import load_current
from milterd.storage.layout import Store
from tests import made_up
from tests.made_up import case, read_message
from tests.rigs.daemon import json_lines, run_milterd


@pytest.fixture(scope="module")
def model(trained_original):
    return load_current(Store(trained_original)).model


def read_case(prefix):
    return read_message(case(prefix).read_bytes())


def build(*corrections, spam=60, ham=60, kind="weighted"):
    labels = [Example(True)] * spam + [Example(False)] * ham
    messages = [read_message(made_up.message(label.spam, number)) for number, label in enumerate(labels)]
    labels += [Example(True, correction=True)] * len(corrections)
    return TrainingSet(labels, [*messages, *corrections], kind).build().model


@cache
def plain_model(kind):
    return build(kind=kind)


def test_both_joints_can_be_recomputed_from_the_files(trained_original):
    folder = trained_original / "current"
    prior = json.loads((folder / "manifest.json").read_text())["spam_prior"]
    log_prob, weight = (np.load(folder / name).astype(float) for name in ("log-prob.npy", "weight.npy"))
    rows = np.load(folder / "rows.npy")
    tokens = rows[tokenize(read_case("00-base-spam"), len(rows).bit_length() - 1)]
    learned, strong = weight[tokens].T
    weights = learned / math.sqrt(np.count_nonzero(learned)) + strong / (np.count_nonzero(strong) + 20)

    (line,) = json_lines(run_milterd("score", "--store", trained_original, "--json", case("00-base-spam")).stdout)

    expected = np.log([prior, 1 - prior]) + weights @ log_prob[tokens]
    assert [line["joint_log_spam"], line["joint_log_ham"]] == pytest.approx(expected, abs=1e-3)
    assert line["log_odds"] == pytest.approx(line["joint_log_spam"] - line["joint_log_ham"])


@pytest.mark.parametrize(
    ("prefix", "is_spam"),
    [("00-base-spam", True), ("08", True), ("10", True), ("00-base-ham", False), ("05", False), ("09", False)],
)
def test_the_cases_get_their_verdicts(model, prefix, is_spam):
    assert (model.judge(read_case(prefix)).score >= TAG_AT) == is_spam


@pytest.mark.parametrize(("spam", "ham"), [(60, 60), (1100, 1100)])
def test_a_few_ordinary_words_do_not_save_a_copy_of_the_usual_spam(spam, ham):
    assert build(spam=spam, ham=ham).judge(read_case("16")).score >= TAG_AT


def test_a_disguise_counts_against_a_message_before_any_has_been_seen(model):
    assert model.judge(read_case("10")).log_odds > model.judge(read_case("00-base-spam")).log_odds


@pytest.mark.parametrize(("learned", "scanned"), [("07", "07"), ("11a", "11b")])
def test_one_correction_raises_the_score_of_its_kin(learned, scanned):
    assert build(read_case(learned)).judge(read_case(scanned)).log_odds > build().judge(read_case(scanned)).log_odds + 1


@pytest.mark.parametrize("samples", [0, 60])
def test_a_correction_reaches_its_text_from_any_sender_and_no_other_text_from_a_like_sender(samples):
    pitch = ("Quick question", "Would you have ten minutes this week for a call about your website?")
    reported, again, letter = (
        read_message(made_up.compose(*parts))
        for parts in (
            ("rep@agency.example", *pitch),
            ("x@other.net", *pitch),
            ("al@agency.example", "Lunch", "At noon?"),
        )
    )
    before, after = build(spam=samples, ham=samples), build(reported, spam=samples, ham=samples)

    assert before.judge(again).score < TAG_AT <= after.judge(again).score
    assert after.judge(letter).score == pytest.approx(before.judge(letter).score, abs=0.5)


def test_a_sign_weighs_the_same_in_any_text_and_loses_its_weight_where_good_mail_has_it(model):
    plain = read_case("00-base-ham")
    marked = replace(plain, facts=["sign:unusual-domain"])
    site = TrainingSet([Example(False)] * 30, [marked] * 30).build().model

    assert model.judge(marked).log_odds > model.judge(plain).log_odds + 2
    assert site.classifier.sign_log_odds(marked) == 0


def test_tokens_that_were_never_seen_do_not_weaken_evidence_for_spam(model):
    table = model.classifier.ratios
    tokens = model.classifier.tokenize(read_case("00-base-spam"))
    unseen = np.flatnonzero(table.codes == 0)[:2000].astype(np.uint32)
    assert table.sums(np.union1d(tokens, unseen)).total == pytest.approx(table.sums(tokens).total, abs=1e-3)


def test_explain_names_a_danger_that_the_words_do_not_show(tmp_path):
    explained = run_milterd("explain", "--store", tmp_path, made_up.CASES / "stories/attachment/2.eml").stdout
    assert "(program): It carries a program: invoice.pdf.exe" in explained


def arrays(model):
    tables = (model.classifier.ratios, model.classifier.resemblance)
    return [array for table in tables for array in (table.codes, table.terms)]


def test_the_same_samples_give_the_same_model():
    first, second = build(), build()
    assert first.scale == second.scale
    assert all(map(np.array_equal, arrays(first), arrays(second)))


@pytest.mark.parametrize(("spam", "ham"), [(0, 0), (1, 0), (0, 1), (1, 1), (50, 50), (1000, 50), (50, 1000)])
def test_mail_with_no_evidence_is_never_flagged(spam, ham):
    assert build(spam=spam, ham=ham).judge(Message("", "", "", [], False)).score < TAG_AT


def test_near_duplicates_count_once_towards_rejecting():
    ham = case("00-base-ham").read_bytes()
    copies = [
        read_message(ham + b"ticket " + bytes([97 + n % 26, 97 + n // 26 % 26, 97 + n // 676])) for n in range(1200)
    ]
    spam = [read_message(made_up.message(True, number)) for number in range(60)]

    model = TrainingSet([Example(False)] * 1200 + [Example(True)] * 60, copies + spam).build().model

    assert not model.scale.can_enforce
    assert model.judge(read_case("00-base-ham")).score < TAG_AT


def test_near_duplicates_are_grouped_and_other_mail_is_not():
    assert group_similar(
        [tokenize(read_case(name), 20) for name in ("00-base-spam", "04", "06", "00-base-ham", "05")], 20
    ) == [0, 1, 0, 3, 3]


def test_digits_are_not_evidence():
    first, second = (Message(f"message-id: <{n}@x>", "", f"on {n}", [], False) for n in ("2022-01-31", "2027-12-04"))
    assert np.array_equal(tokenize(first, 20), tokenize(second, 20))


@given(st.floats(-200, 200), st.floats(0, 50))
def test_points_rise_with_the_log_odds_and_stay_in_range(log_odds, more):
    scale = Scale(threshold=3.3, decade=4.0)
    assert 0 <= scale.points(log_odds) <= scale.points(log_odds + more) <= MAX_POINTS
    assert 0 < scale.probability(log_odds) <= scale.probability(log_odds + more) < 1
    assert (scale.points(log_odds) >= TAG_AT) == (log_odds >= 3.3)


WORDS = f"{made_up.SPAM_WORDS} {made_up.HAM_WORDS} é 漢 ... \N{GRINNING FACE}".split()
TEXTS = st.lists(st.sampled_from(WORDS), max_size=80).map(" ".join)
LINKS = st.lists(st.sampled_from(["link:prize.example.com", "link:friends.example.com"]), unique=True)


@given(
    st.builds(made_up.compose, st.text(max_size=9), st.text(max_size=9), st.text(max_size=60) | TEXTS)
    | st.binary(max_size=30),
    TEXTS,
    LINKS,
)
def test_contributions_add_up_to_the_log_odds(model, raw, doubtful, links):
    message = replace(read_message(raw), doubtful=doubtful, doubtful_facts=links)
    verdict, evidence, *_ = explanation(model, message)
    assert verdict == model.judge(message)
    total = model.classifier.prior_log_odds + sum(item.contribution for item in evidence)
    assert total == pytest.approx(verdict.log_odds, abs=1e-3)


@pytest.mark.parametrize("kind", ["weighted", "textbook"])
@given(text=TEXTS, doubtful=TEXTS, links=LINKS)
def test_doubtful_text_never_lowers_a_verdict(kind, text, doubtful, links):
    model, certain = plain_model(kind), Message("", "", text, [], False)
    verdict = model.judge(replace(certain, doubtful=doubtful, doubtful_facts=links))
    assert all(np.greater_equal(verdict, model.judge(certain)))


def test_doubtful_spam_counts_whatever_stands_beside_it(model):
    message = Message("", "", "", [], False, doubtful=f"{made_up.HAM_WORDS} {made_up.SPAM_WORDS} {made_up.HAM_WORDS}")
    verdict, _, _, notes = explanation(model, message)
    assert verdict.score >= TAG_AT
    assert "may or may not show" in notes[0]


def test_a_doubtful_link_counts_only_if_it_favours_spam():
    good = Message("", "", made_up.HAM_WORDS, ["link:friends.example.com"], False)
    labels = [Example(True), Example(False)] * 2
    model = TrainingSet(labels, [read_case("07"), good] * 2).build().model
    links = ["link:friends.example.com", "link:prize.example.com"]

    evidence = explanation(model, Message("", "", "", [], False, doubtful_facts=links)).evidence

    assert [item.text for item in evidence if item.where == "link"] == ["prize.example.com"]


def test_the_longest_message_is_scored(model):
    noise = "".join(random.Random(1).choices(string.ascii_lowercase + string.punctuation, k=20_000))
    assert model.judge(Message(noise, "", " ".join(noise), list(noise), False, " ".join(noise))).score < TAG_AT


def test_a_large_store_leaves_out_spare_copies_but_no_correction(monkeypatch):
    monkeypatch.setattr("milterd.bayes.build._MANY_SAMPLES", 100)
    labels = [Example(True)] * 60 + [Example(False)] * 60
    messages = [read_message(made_up.message(label.spam, number)) for number, label in enumerate(labels)]
    labels += [Example(True)] * 10 + [Example(True, correction=True)]

    result = TrainingSet(labels, messages + [read_case("07")] * 11).build()

    assert list(result.unseen_log_odds) == [*range(122), 130]
    assert result.model.classifier.spam_prior == 71 / 131
    assert result.model.judge(read_case("07")).score >= TAG_AT


@pytest.mark.parametrize(
    ("spam", "ham", "fixes"), [(300, 900, []), (5, 900, []), (60, 900, ["--spam"]), (900, 100, ["--ham"])]
)
def test_lopsided_classes_are_noted(spam, ham, fixes):
    assert [re.search(r"--\w+", advice.fix)[0] for advice in sample_advice(spam, ham)] == fixes


@pytest.mark.parametrize("kind", ["weighted", "textbook"])
def test_evidence_is_whole_words_of_the_message(kind):
    evidence = explain(plain_model(kind).classifier, read_case("00-base-spam"))
    words = {item.text for item in evidence if item.where == "text"}
    assert {"casino", "jackpot"} <= words
    assert all(word in case("00-base-spam").read_text().lower() for word in words)


def test_a_links_host_is_evidence():
    evidence = explain(build(read_case("07")).classifier, read_case("07"))
    assert [(item.text, item.contribution > 0) for item in evidence if item.where == "link"] == [
        ("prize.example.com", True)
    ]
