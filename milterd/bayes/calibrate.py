"""Fit the points scale to the scores of mail that a model has not seen."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.metrics import Scores
from milterd.bayes.scale import MIN_SAMPLES, RISK_AT_TAG, STARTERS_THRESHOLD, Scale, compress
from milterd.bayes.weighted import MARGIN

# Scores here are in margins, measured from that of a message with no evidence.
_MIN_THRESHOLD = 0.15  # Mail that the model knows nothing about lies at 0, and must not be flagged.
_MIN_MEASURED, _MOST_EXTRAPOLATED = 10, 0.35
_USUAL_DECAY, _MIN_DECAY = 0.25, 0.15


def _tail_quantile(ham: Scores) -> float:
    """Extend a normal curve through the top 5% of falling scores, to where it leaves RISK_AT_TAG above it."""
    top = ham[: max(len(ham) // 20, 25)]
    quantile = NormalDist().inv_cdf
    expected = np.array([quantile(1 - (rank + 0.625) / (len(ham) + 0.25)) for rank in range(len(top))])
    return float(top.mean() + top.std() / expected.std() * (quantile(1 - RISK_AT_TAG) - expected.mean()))


def _threshold(ham: Scores, spam: Scores, heavy_tailed: bool) -> float:
    """Sink from the starter's threshold as ham accumulates, but only as far as the spam needs and the ham allows."""
    lowest = _MIN_THRESHOLD + (STARTERS_THRESHOLD - _MIN_THRESHOLD) * math.sqrt(MIN_SAMPLES / (MIN_SAMPLES + len(ham)))
    usual = float(np.clip(np.quantile(spam, 0.01), lowest, STARTERS_THRESHOLD)) if len(spam) else STARTERS_THRESHOLD
    if len(ham) < _MIN_MEASURED:
        return usual
    if heavy_tailed:  # The textbook model puts a few long good messages above nearly all spam, so it aims at 1%.
        return max(usual, float(ham[len(ham) // 100]))
    # A curve through a few dozen unlike messages ends far beyond them all. That is right only where spam outnumbers
    # them, since the model then leans towards spam on any mail.
    beyond = _MOST_EXTRAPOLATED * math.sqrt(max(len(spam) / len(ham), 1))
    return max(usual, min(_tail_quantile(ham), float(ham[0]) + beyond))


def _decay(ham: Scores) -> float:
    """Beyond the threshold, assume the slower fall of an exponential tail, fitted to the top 1%."""
    top = ham[: max(len(ham) // 100, _MIN_MEASURED)]
    excess = float((top - top[-1:]).sum())
    return max((excess + _USUAL_DECAY * _MIN_MEASURED) / (len(top) + _MIN_MEASURED), _MIN_DECAY)


def _logistic_fit(scores: Scores, is_spam: NDArray[np.bool_], centre: float) -> tuple[float, float]:
    """Platt's method by Newton steps, drawn lightly towards the slope of 1 through `centre`."""
    spam, ham = int(is_spam.sum()), int((~is_spam).sum())
    targets = np.where(is_spam, (spam + 1) / (spam + 2), 1 / (ham + 2))
    inputs = np.stack([scores - centre, np.ones(len(scores))], 1)
    usual, pull = np.array([1.0, 0.0]), np.diag([1.0, 0.1])
    fit = np.zeros(2)
    for _ in range(30):
        predicted = (1 + np.tanh(inputs @ fit / 2)) / 2
        gradient = inputs.T @ (predicted - targets) + pull @ (fit - usual)
        fit -= np.linalg.solve((inputs.T * (predicted * (1 - predicted))) @ inputs + pull, gradient)
    slope = max(float(fit[0]), 0.01)  # The probability must rise with the score, even for a useless model.
    return slope, float(fit[1]) - slope * centre


def calibrate(log_odds: Sequence[float], is_spam: Sequence[bool], centre: float, heavy_tailed: bool) -> Scale:
    """Place 5 points where 0.1% of good mail is expected. `centre` is the log-odds of a message with no evidence."""
    scores = np.array([compress(value, heavy_tailed) for value in log_odds])
    labels = np.array(is_spam, np.bool_)
    centre = compress(centre, heavy_tailed)
    margins = (scores - centre) / MARGIN
    ham = np.sort(margins[~labels])[::-1]
    slope, intercept = _logistic_fit(scores, labels, centre)
    return Scale(
        threshold=centre + MARGIN * _threshold(ham, margins[labels], heavy_tailed),
        decade=MARGIN * _decay(ham) * math.log(10),
        slope=slope,
        intercept=intercept,
        heavy_tailed=heavy_tailed,
        distinct_ham=len(ham),
    )
