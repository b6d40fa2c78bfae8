"""The points scale: a model's log-odds to points and a probability. It needs no numpy, so `status` starts quickly."""

import math

import msgspec

TAG_AT = 5.0
MAX_POINTS = 50.0
RISK_AT_TAG = 0.001
POINTS_PER_DECADE = 5.0
MIN_SAMPLES = 50
MIN_HAM_TO_ENFORCE = 1000
STARTERS_THRESHOLD = 0.55
"""The evidence, in margins of the SVM, that gives TAG_AT until a site has ham to measure it on."""
NEW_SPAM_MISSED = 0.2
"""The share that passes of spam from another site, as the accuracy benchmark measures it."""
_MIN_DOUBT = 1e-6
_MOST_MISSED_SHARE = 0.85


def risk(points: float) -> float:
    """Return the share of good mail expected to reach `points`, for TAG_AT and above."""
    return RISK_AT_TAG * 10 ** ((TAG_AT - points) / POINTS_PER_DECADE)


def compress(log_odds: float, heavy_tailed: bool) -> float:
    """The textbook model's log-odds grow with a message's length, so it is calibrated on their logarithm."""
    return math.asinh(log_odds) if heavy_tailed else log_odds


class Scale(msgspec.Struct, frozen=True):
    """The default takes log-odds at their word, for a model that came with no mail to measure it on."""

    threshold: float = -math.log(RISK_AT_TAG)
    decade: float = 20.0
    """The rise in log-odds that makes good mail ten times rarer."""
    slope: float = 1.0
    intercept: float = 0.0
    heavy_tailed: bool = False
    distinct_ham: int = 0
    """How many good messages it was measured on, near-duplicates counted once."""

    def points(self, log_odds: float) -> float:
        decades = (compress(log_odds, self.heavy_tailed) - self.threshold) / self.decade
        exact = TAG_AT + POINTS_PER_DECADE * decades if decades >= 0 else TAG_AT * math.exp(decades)
        return min(math.floor(exact * 10) / 10, MAX_POINTS)  # Rounding up would tag mail below the threshold.

    def probability(self, log_odds: float) -> float:
        logit = self.slope * compress(log_odds, self.heavy_tailed) + self.intercept
        return min(max((1 + math.tanh(logit / 2)) / 2, _MIN_DOUBT), 1 - _MIN_DOUBT)

    @property
    def can_enforce(self) -> bool:
        """Whether enough good mail stands behind the scale to hold or reject on its word."""
        return self.distinct_ham >= MIN_HAM_TO_ENFORCE

    def is_extrapolated(self, points: float) -> bool:
        """Whether the risk at `points` is smaller than the samples can show."""
        return risk(points) * self.distinct_ham < 1


class Estimate(msgspec.Struct, frozen=True):
    """Mistakes at TAG_AT on trusted samples, each scored by a model that had not seen it."""

    ham: int
    ham_flagged: int
    spam: int
    spam_missed: int
    auc_error: float
    ham_leaning: int = 0
    """Good mail whose evidence, on balance, points to spam. Unlike `ham_flagged`, a higher threshold cannot hide it."""

    @property
    def flagged_share(self) -> float:
        return self.ham_flagged / self.ham

    @property
    def missed_share(self) -> float:
        return self.spam_missed / self.spam

    @property
    def catches_next_to_nothing(self) -> bool:
        return min(self.spam, self.ham) >= MIN_SAMPLES and self.missed_share > _MOST_MISSED_SHARE
