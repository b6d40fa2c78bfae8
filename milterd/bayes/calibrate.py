"""Fit the points scale to the scores of mail that a model has not seen."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.metrics import Scores
from milterd.bayes.scale import MIN_SAMPLES, RISK_AT_TAG, Scale, compress
from milterd.bayes.weighted import MARGIN

# Scores here are in margins, measured from that of a message with no evidence.
_BLIND_THRESHOLD = 1.0  # With next to no samples, flag only what looks as bad as the training spam.
_MIN_THRESHOLD = 0.15  # Mail that the model knows nothing about lies at 0, and must not be flagged.
_MIN_MEASURED = 10
_USUAL_DECAY, _MIN_DECAY = 0.25, 0.15
# Samples that never overlap say nothing of mail unlike either class. These floors are shares of the median spam.
_LEAST_THRESHOLD_SHARE, _LEAST_DECADE_SHARE = 0.25, 0.2
_SPAM_SPENT, _LETTERS_SHARE, _MOST_THRESHOLD_SHARE = 0.02, 0.7, 0.5


def _tail_quantile(ham: Scores) -> float:
    """Extend a normal curve through the top 5% of falling scores, to where it leaves RISK_AT_TAG above it."""
    top = ham[: max(len(ham) // 20, 25)]
    quantile = NormalDist().inv_cdf
    expected = np.array([quantile(1 - (rank + 0.625) / (len(ham) + 0.25)) for rank in range(len(top))])
    return float(top.mean() + top.std() / expected.std() * (quantile(1 - RISK_AT_TAG) - expected.mean()))


def _threshold(ham: Scores, median_spam: float) -> float:
    """Blend the ham's tail with a rule of thumb, which gives way as samples accumulate.

    The tail alone swings with a few odd messages. The rule is where 0.1% lay in cross-validation, as a share of the
    median spam score: all of it with 50 good samples, and a third of it with thousands.
    """
    if len(ham) < _MIN_MEASURED:
        return max([_BLIND_THRESHOLD, *ham[:1]])
    usual = median_spam * (0.25 + 0.75 * math.sqrt(50 / len(ham)))
    trust = min(0.7, 5000 / (5000 + len(ham)))
    return max(trust * usual + (1 - trust) * _tail_quantile(ham), _LEAST_THRESHOLD_SHARE * median_spam, _MIN_THRESHOLD)


def _spend_gap(threshold: float, spam: Scores, letters: float) -> float:
    """Where the classes lie far apart, raise the threshold as far as costs next to no spam.

    Such ham is narrow, and other good mail will fall into the gap. The same holds where ordinary English letters,
    whose median score is `letters`, lean far towards spam.
    """
    if len(spam) < MIN_SAMPLES:
        return threshold
    low, median = np.quantile(spam, [_SPAM_SPENT, 0.5]).tolist()
    return max(threshold, min(max(low, _LETTERS_SHARE * letters), _MOST_THRESHOLD_SHARE * median))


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


def calibrate(
    log_odds: Sequence[float], is_spam: Sequence[bool], centre: float, heavy_tailed: bool, on_letters: float
) -> Scale:
    """Place 5 points where 0.1% of good mail is expected.

    `centre` is the log-odds of a message with no evidence, and `on_letters` the median evidence in ordinary letters.
    """
    scores = np.array([compress(value, heavy_tailed) for value in log_odds])
    labels = np.array(is_spam, np.bool_)
    centre = compress(centre, heavy_tailed)
    margins = (scores - centre) / MARGIN
    ham = np.sort(margins[~labels])[::-1]
    median_spam = float(np.median(margins[labels])) if labels.any() else _BLIND_THRESHOLD
    slope, intercept = _logistic_fit(scores, labels, centre)
    return Scale(
        threshold=centre
        + MARGIN * _spend_gap(float(_threshold(ham, median_spam)), margins[labels], on_letters / MARGIN),
        decade=MARGIN * max(_decay(ham) * math.log(10), _LEAST_DECADE_SHARE * median_spam),
        slope=slope,
        intercept=intercept,
        heavy_tailed=heavy_tailed,
        distinct_ham=len(ham),
    )
