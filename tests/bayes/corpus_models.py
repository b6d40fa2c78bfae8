"""Models trained on the public corpora, each built once for all the tests that use it."""

from functools import cache

import numpy as np

from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.scale import TAG_AT
from milterd.mail.identity import digest
from milterd.mail.outline import split_message
from milterd.mailboxes.folders import find_messages
from tests.made_up import read_message
from tests.rigs import corpora


@cache
def raw(entry):
    return find_messages(str(entry.path))[0].read()


@cache
def read(entry):
    return read_message(raw(entry))


def fit(entries, message=read, reported=()):
    labels = [Example(entry.is_spam) for entry in entries] + [Example(True, correction=True)] * len(reported)
    return TrainingSet(labels, map(message, [*entries, *reported])).build()


@cache
def parts(corpus, split):
    """The training part as `train` would store it, with each message once; the test spam; and the test ham."""
    train, test = corpora.split(corpora.entries(corpus), split)
    distinct = {}
    for entry in train:
        distinct.setdefault(digest(split_message(raw(entry))), entry)
    spam, ham = ([entry for entry in test if entry.is_spam == is_spam] for is_spam in (True, False))
    return list(distinct.values()), spam, ham


@cache
def built(corpus, split):
    return fit(parts(corpus, split)[0])


def trained(corpus="spamassassin", split="holdout"):
    return built(corpus, split).model, *parts(corpus, split)[1:]


def points(model, messages):
    return np.array([model.judge(message).score for message in messages])


def flagged(model, messages):
    return points(model, messages) >= TAG_AT
