import math

import numpy as np
import pytest
from sklearn.naive_bayes import MultinomialNB

from milterd.bayes.calibrate import calibrate
from milterd.bayes.model import Model
from milterd.bayes.scale import TAG_AT, Scale
from milterd.bayes.textbook import VOCABULARY_SIZE, Textbook, TextbookFitter, Vocabulary
from milterd.mail.message import Message
from tests import made_up
from tests.made_up import read_message


def saying(text):
    return Message("", "", text, [], False)


def joints(classifier, text):
    tokens = classifier.tokenize(saying(text))
    ham = classifier.joint_log_ham(tokens)
    return ham + classifier.log_odds(tokens), ham


@pytest.mark.parametrize(
    ("matrix", "products"), [([[0, 0], [5, 0], [4, 0]], [22, 0]), ([[0, 6], [3, 0], [5, 1]], [21, 9])]
)
def test_a_joint_is_the_counts_times_the_matrix(matrix, products):
    classifier = Textbook(0.5, Vocabulary(["a", "b", "c"]), np.array(matrix, float))
    assert np.subtract(joints(classifier, "a b b c c c"), math.log(0.5)) == pytest.approx(products)


def test_easy_money():
    classifier = Textbook(3 / 8, Vocabulary(["easy", "money"]), np.log([[1 / 3, 1 / 5], [2 / 3, 1 / 5]]))
    assert np.exp(joints(classifier, "easy money")) == pytest.approx([1 / 12, 1 / 40])
    assert Model(classifier, Scale()).judge(saying("easy money")).probability == pytest.approx(10 / 13)


@pytest.mark.parametrize("prior", [0.25, 0.55])
def test_it_matches_scikit_learn(prior):
    labels = [number % 4 == 0 for number in range(200)]
    messages = [read_message(made_up.message(spam, number)) for number, spam in enumerate(labels)]
    vocabulary = Vocabulary.most_frequent(messages)
    tokens = [vocabulary.tokenize(message) for message in messages]
    counts = np.array([np.bincount(sample, minlength=len(vocabulary.words)) for sample in tokens])

    ours = TextbookFitter(messages, labels).fit(range(200), prior)
    theirs = MultinomialNB(class_prior=[1 - prior, prior]).fit(counts, labels).predict_joint_log_proba(counts)

    assert [ours.joint_log_ham(sample) for sample in tokens] == pytest.approx(theirs[:, 0])
    assert [ours.log_odds(sample) for sample in tokens] == pytest.approx(theirs[:, 1] - theirs[:, 0])


def test_the_vocabulary_is_the_most_frequent_words_and_no_numbers():
    words = Vocabulary.most_frequent(
        [saying("2027 2027 2027 zebra zebra " + " ".join(f"w{n}" for n in range(3000)))]
    ).words
    assert (len(words), words[0]) == (VOCABULARY_SIZE, "zebra")


def test_a_few_good_messages_that_outscore_all_spam_do_not_set_the_threshold():
    ham, spam = [2000.0, 1500.0, *range(-400, -2)], list(range(20, 220))
    scale = calibrate([*ham, *spam], [False] * len(ham) + [True] * len(spam), centre=0, heavy_tailed=True)
    assert scale.points(min(spam)) >= TAG_AT > scale.points(0)
