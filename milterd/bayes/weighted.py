"""Naive Bayes with a learned weight on each token, after Wang and Manning's NBSVM.

A token's weight has two terms. The first is learned, and divided by the root of the message's token count. The second
is given to strong tokens, which are rare and lean far to one class, and is divided by their count.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from milterd.bayes.packed import Positions
from milterd.bayes.tokens import MAX_TOKENS, Tokens, tokenize
from milterd.mail.message import Message

MARGIN = 6.0
"""The log-odds that one unit of the SVM's margin stands for; about where probabilities come out right."""
_STRONG_PADDING = 20  # A short message has few strong tokens, and those alone must not decide.

Floats = NDArray[np.float32]
Codes = NDArray[np.unsignedinteger[Any]]

_ONES = np.ones(MAX_TOKENS, np.float32)


class Sums(Struct):
    """What the rows of a message's tokens add up to."""

    total: float
    divisors: tuple[float, float]
    """Of the learned terms, and of the strong ones."""
    strong_for_spam: float
    """How many tokens have a strong term above 0."""


def terms_of(learned: Floats, strong: Floats) -> Floats:
    """Give each row its two terms, whether it has a strong term, and whether that is above 0."""
    return np.column_stack((learned, strong, strong != 0, strong > 0))


def add_up(rows: Floats) -> Sums:
    learned, strong, strong_tokens, for_spam = _ONES[: len(rows)].dot(rows).tolist()
    # Tokens that the model knows nothing of weaken the evidence for good mail, but cannot wash out that for spam.
    root = math.sqrt(np.count_nonzero(rows[:, 0] != 0) if learned > 0 else len(rows) or 1)
    count = strong_tokens + _STRONG_PADDING
    return Sums(learned / root + strong / count, (root, count), for_spam)


@dataclass(frozen=True)
class Table:
    """The terms of every slot. Slots that are alike share a row, which keeps a model small and quick."""

    codes: Codes
    """For each slot, the number of its row."""
    terms: Floats

    def rows(self, tokens: Tokens | Positions) -> Floats:
        return self.terms.take(self.codes.take(tokens), 0)

    def sums(self, tokens: Tokens | Positions) -> Sums:
        return add_up(self.rows(tokens))

    def contributions(self, tokens: Tokens) -> NDArray[np.float64]:
        rows = self.rows(tokens)
        return np.asarray(rows[:, :2] @ (1 / np.array(add_up(rows).divisors)))


@dataclass(frozen=True)
class Weighted:
    spam_prior: float
    log_prob: Floats
    """For each row of `ratios`, log P(token | spam) and log P(token | ham)."""
    weight: Floats
    """For each row of `ratios`, the two terms of the weight."""
    ratios: Table
    """Log-odds of the site's spam against its ham: `weight` times the difference of the `log_prob` columns."""
    resemblance: Table | None
    """Log-odds of spam against the starter's good mail. The starter itself needs none."""
    signs: Mapping[str, float]
    """The log-odds that each sign adds, by its fact."""

    @cached_property
    def bits(self) -> int:
        return len(self.ratios.codes).bit_length() - 1

    @cached_property
    def prior_log_odds(self) -> float:
        return math.log(self.spam_prior / (1 - self.spam_prior))

    @cached_property
    def _ham_terms(self) -> Floats:
        return self.weight * self.log_prob[:, 1:]

    def tokenize(self, message: Message) -> Tokens:
        return tokenize(message, self.bits)

    def sign_log_odds(self, message: Message) -> float:
        return sum(map(self.signs.__getitem__, self.signs.keys() & message.facts))

    def joint_log_ham(self, tokens: Tokens) -> float:
        codes = self.ratios.codes.take(tokens)
        root, count = add_up(self.ratios.terms.take(codes, 0)).divisors
        learned, strong = _ONES[: len(codes)].dot(self._ham_terms.take(codes, 0)).tolist()
        return math.log(1 - self.spam_prior) + float(learned / root + strong / count)
