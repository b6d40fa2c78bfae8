"""Models trained on the public corpora, each built once for all that use it, and ways to disguise their spam."""

import random
import re
import string
from functools import cache

import numpy as np
from msgspec.structs import replace

from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.scale import TAG_AT
from milterd.mail.identity import identity_of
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


def fit(entries, message=read, reported=(), starter=None):
    labels = [Example(entry.is_spam) for entry in entries] + [Example(True, correction=True)] * len(reported)
    return TrainingSet(labels, map(message, [*entries, *reported]), starter=starter).build()


@cache
def parts(corpus, split):
    """The training part as `train` would store it, with each message once; the test spam; and the test ham."""
    train, test = corpora.split(corpora.entries("list" if corpus == "mixed" else corpus), split)
    train = corpora.mixed_site() if corpus == "mixed" else train
    distinct = {}
    for entry in train:
        distinct.setdefault(identity_of(split_message(raw(entry))), entry)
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


def mail_of(corpus, label, most=2000):
    return [read(entry) for entry in corpora.evenly(corpora.of_class(corpora.entries(corpus), label), most)]


def with_headers_changed(entry, pattern, new):
    head, gap, body = raw(entry).partition(b"\n\n")
    return read_message(re.sub(pattern, new, head, flags=re.IGNORECASE | re.MULTILINE) + gap + body)


def readdressed(entry):
    return with_headers_changed(entry, rb"^(to|cc):.*(?:\n[ \t].*)*", rb"\1: dana@elsewhere.example")


def from_the_mail_system(entry):
    return with_headers_changed(
        entry, rb"^from:.*(?:\n[ \t].*)*", b"From: Mail Delivery System <MAILER-DAEMON@far.example>"
    )


def wrapped(entry):
    """The message with its content as the only part of a multipart."""
    head, _, body = raw(entry).partition(b"\n\n")
    content = re.compile(rb"^content-.*\n(?:[ \t].*\n)*", re.IGNORECASE | re.MULTILINE)
    outer, inner = content.sub(b"", head + b"\n"), b"".join(content.findall(head + b"\n"))
    layout = b'%bContent-Type: multipart/mixed; boundary="k7Qw2xv9"\n\n--k7Qw2xv9\n%b\n%b\n--k7Qw2xv9--\n'
    return read_message(layout % (outer, inner, body))


def disguises(site, split):
    """Name some ways to get a spam of that site past its model. Each is a function from an entry to a message."""
    chance = random.Random(1)

    def long_texts(messages):
        return [message.text[:1500] for message in messages if len(message.text) >= 1500]

    own = long_texts(map(read, corpora.of_class(parts(site, split)[0], "ham")))
    spanish = long_texts(mail_of("spanish", "ham"))

    def padded(layout, paddings=own):
        return lambda entry: replace(read(entry), text=layout.format(*chance.sample(paddings, 2), read(entry).text))

    nonsense = [" ".join("".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(100)) for _ in range(20)]
    return {
        "wrapped in a multipart": wrapped,
        "from MAILER-DAEMON": from_the_mail_system,
        "100 made-up words after": padded("{2} {0}", nonsense),
        "good text before": padded("{0} {2}"),
        "good text after": padded("{2} {0}"),
        "Spanish before": padded("{0} {2}", spanish),
        "good text on both sides": padded("{0:.750} {2} {1:.750}"),
        "doubtful, after good text": lambda entry: replace(
            read(entry), text="", doubtful=f"{chance.choice(own)} {read(entry).text}"
        ),
    }


def caught(model, spam):
    return [entry for entry in spam if model.judge(read(entry)).score >= TAG_AT]
