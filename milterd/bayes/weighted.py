"""Naive Bayes with a learned weight on each token, after Wang and Manning's NBSVM.

A token's weight has two terms. The first is learned, and divided by the root of the message's token count. The second
is given to rare tokens that lean strongly to one class, and divided by their count: that mean keeps unfamiliar good
mail from being flagged.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.tokens import Tokens, tokenize
from milterd.mail.message import Message

MARGIN = 6.0
"""The log-odds that one unit of the SVMs' margin stands for; about where probabilities come out right."""
STRONG_PADDING = 5

Floats = NDArray[np.float32]


def _divisors(rows: NDArray[np.floating[Any]]) -> tuple[float, int]:
    # Counting floats directly is several times slower than counting booleans.
    return math.sqrt(len(rows) or 1), int(np.count_nonzero(rows[:, 1].astype(np.bool_))) + STRONG_PADDING


@dataclass(frozen=True)
class Weighted:
    spam_prior: float
    log_prob: Floats
    """log P(token | spam) and log P(token | ham), a row for each slot."""
    weight: NDArray[np.float16]
    """The two terms of each slot's weight."""
    vector: Floats
    """`weight` times the difference of the two `log_prob` columns: all that scoring reads."""

    @cached_property
    def bits(self) -> int:
        return len(self.vector).bit_length() - 1

    @cached_property
    def prior_log_odds(self) -> float:
        return math.log(self.spam_prior / (1 - self.spam_prior))

    def tokenize(self, message: Message) -> Tokens:
        return tokenize(message, self.bits)

    def log_odds(self, tokens: Tokens) -> float:
        rows = self.vector.take(tokens, 0)
        # Read as complex numbers, both columns add up in one contiguous pass.
        sums = complex(np.add.reduce(rows.view(np.complex64), None))
        root, strong = _divisors(rows)
        return self.prior_log_odds + sums.real / root + sums.imag / strong

    def joint_log_ham(self, tokens: Tokens) -> float:
        slots = tokens.astype(np.intp)  # Or each gather would.
        weights = self.weight.take(slots, 0).astype(np.float64)
        learned, strong = self.log_prob.take(slots, 0)[:, 1].astype(np.float64).dot(weights).tolist()
        root, strong_tokens = _divisors(weights)
        return math.log(1 - self.spam_prior) + float(learned / root + strong / strong_tokens)

    def contributions(self, tokens: Tokens) -> NDArray[np.float64]:
        rows = self.vector.take(tokens, 0)
        return rows @ (1 / np.array(_divisors(rows), np.float64))
