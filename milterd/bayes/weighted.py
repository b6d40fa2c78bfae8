"""Naive Bayes with a learned weight on each token, after Wang and Manning's NBSVM.

A token's weight has two terms. The first is learned, and divided by the root of the message's token count. The second
is given to strong tokens, which are rare and lean far to one class, and is divided by their count.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.tokens import MAX_TOKENS, Tokens, tokenize
from milterd.mail.message import Message

MARGIN = 6.0
"""The log-odds that one unit of the SVMs' margin stands for; about where probabilities come out right."""
STRONG_PADDING = 5

Floats = NDArray[np.float32]
Codes = NDArray[np.unsignedinteger[Any]]

_ONES = np.ones(MAX_TOKENS, np.float32)


class Sums(NamedTuple):
    """What a message's tokens add up to."""

    total: float
    strong: float
    """How many of them are strong."""
    strong_for_spam: float


@dataclass(frozen=True)
class Table:
    """A weighted value for every slot. Slots that are alike share a row, which keeps a model small and quick."""

    codes: Codes
    """For each slot, the number of its row."""
    terms: Floats
    """In each row: the learned term, the strong term, whether the latter is there, and whether it is above 0."""

    @classmethod
    def of(cls, codes: Codes, products: Floats) -> "Table":
        """`products` has the learned and the strong term of each row."""
        return cls(codes, np.column_stack((products, products[:, 1] != 0, products[:, 1] > 0)))

    def rows(self, tokens: Tokens) -> Floats:
        return self.terms.take(self.codes.take(tokens), 0)

    def sums(self, tokens: Tokens) -> Sums:
        return add_up(self.rows(tokens))

    def contributions(self, tokens: Tokens) -> NDArray[np.float64]:
        rows = self.rows(tokens).astype(np.float64)
        divisors = np.array([math.sqrt(len(rows) or 1), rows[:, 2].sum() + STRONG_PADDING])
        return np.asarray(rows[:, :2] @ (1 / divisors))


def add_up(rows: Floats) -> Sums:
    learned, strong, strong_tokens, for_spam = _ONES[: len(rows)].dot(rows).tolist()
    return Sums(
        learned / math.sqrt(len(rows) or 1) + strong / (strong_tokens + STRONG_PADDING), strong_tokens, for_spam
    )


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
    """Log-odds of the site's spam against ordinary mail. A model of the first format has none."""

    @cached_property
    def bits(self) -> int:
        return len(self.ratios.codes).bit_length() - 1

    @cached_property
    def prior_log_odds(self) -> float:
        return math.log(self.spam_prior / (1 - self.spam_prior))

    @cached_property
    def _ham(self) -> Table:
        return Table.of(self.ratios.codes, self.weight * self.log_prob[:, 1:])

    def tokenize(self, message: Message) -> Tokens:
        return tokenize(message, self.bits)

    def log_odds(self, tokens: Tokens) -> float:
        return self.prior_log_odds + self.ratios.sums(tokens).total

    def joint_log_ham(self, tokens: Tokens) -> float:
        return math.log(1 - self.spam_prior) + self._ham.sums(tokens).total
