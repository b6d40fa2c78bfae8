"""Build each model as `train` would, score the test part as `score` would, and count the mistakes. No I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from milterd.bayes import ModelKind, metrics
from milterd.bayes.advice import sample_advice
from milterd.bayes.build import FOLDS, TrainingSet
from milterd.bayes.metrics import Share, share
from milterd.bayes.model import Model
from milterd.bayes.scale import MIN_SAMPLES, NEW_SPAM_MISSED, TAG_AT, risk
from milterd.bayes.tokens import Tokens
from milterd.config import Config
from milterd.evaluation.split import Parts
from milterd.mail.message import Message
from milterd.models.building import class_counts, examples_of
from milterd.samples.samples import Entry
from milterd.samples.selection import aged_out, within_bounds

_LOWEST_LEVEL = 1.0  # The settings allow no lower `tag_at`.
LEVELS = (2.0, 3.0, 4.0, TAG_AT, 6.0, 8.0, 10.0, 15.0, 20.0)
MAX_MISTAKES = 10
_CURVE_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # Together, they cost about as much as the whole.


class Threshold(msgspec.Struct, frozen=True):
    """What a level of `points` would have tagged, held or rejected."""

    points: float
    ham_rejected: Share
    spam_rejected: Share
    expected_ham_share: float | None
    """Only the weighted model's scale aims at a share, and only from TAG_AT."""
    extrapolated: bool


class Mistake(msgspec.Struct, frozen=True):
    source: str
    subject: str
    score: float
    log_odds: float


class Scored:
    """A model, and an array of each thing that it made of the test part."""

    def __init__(self, model: Model, tag_at: float, test: list[tuple[Entry, Message]], tokens: list[Tokens]) -> None:
        verdicts = [model.judge(message, own) for (_, message), own in zip(test, tokens, strict=True)]
        self.test, self.scale = test, model.scale
        self.is_spam = np.array([entry.spam for entry, _ in test])
        self.is_wrong = np.array([model.reports_spam(verdict, tag_at) for verdict in verdicts]) != self.is_spam
        self.points = np.array([verdict.score for verdict in verdicts])
        self.levels = np.where(self.points >= _LOWEST_LEVEL, self.points, 0)
        """The highest `tag_at` that flags each message, or 0 if none does."""
        self.log_odds = np.array([verdict.log_odds for verdict in verdicts])
        self.joint_log_ham = np.array([model.classifier.joint_log_ham(own) for own in tokens])
        self.spam_missed, self.ham_flagged = map(_share_of, self.by_class(self.is_wrong))

    def by_class(self, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Divide one of the arrays into the values of the spam, and those of the ham."""
        return values[self.is_spam], values[~self.is_spam]

    def threshold(self, points: float) -> Threshold:
        spam, ham = map(_share_of, self.by_class(self.points >= points))
        expected = risk(points) if points >= TAG_AT and not self.scale.heavy_tailed else None
        return Threshold(points, ham, spam, expected, points >= TAG_AT and self.scale.is_extrapolated(points))

    def worst(self, spam: bool) -> list[Mistake]:
        """List one class's mistakes, the most confident first."""
        mistakes = [
            Mistake(entry.name, message.subject, float(self.points[at]), float(self.log_odds[at]))
            for at, (entry, message) in enumerate(self.test)
            if entry.spam == spam and self.is_wrong[at]
        ]
        return sorted(mistakes, key=attrgetter("score", "log_odds"), reverse=not spam)[:MAX_MISTAKES]

    def curve_point(self, samples: int) -> dict[str, Any]:
        mistakes = {"ham_flagged": self.ham_flagged, "spam_missed": self.spam_missed}
        return {"samples": samples, "auc_error": metrics.auc_error(*self.by_class(self.log_odds)), **mistakes}


class Result:
    """One model's figures, under their names in the JSON. Spam is the positive class."""

    def __init__(self, scored: Scored, levels: Iterable[float], learning_curve: list[dict[str, Any]]) -> None:
        flagged, missed = scored.ham_flagged.count, scored.spam_missed.count
        passed, caught = scored.ham_flagged.total - flagged, scored.spam_missed.total - missed
        self.confusion = {"spam_caught": caught, "spam_missed": missed, "ham_flagged": flagged, "ham_passed": passed}
        self.ham_flagged, self.spam_missed = scored.ham_flagged, scored.spam_missed
        self.accuracy = _share_of(~scored.is_wrong)
        self.precision = share(caught, caught + flagged)
        self.recall = share(caught, caught + missed)
        self.f1 = metrics.f1(caught, flagged + missed)
        self.auc_error = metrics.auc_error_interval(*scored.by_class(scored.log_odds))
        self.missed_at_1_in_1000 = metrics.missed_at(*scored.by_class(scored.levels), one_in=1000)
        self.missed_at_1_in_100 = metrics.missed_at(*scored.by_class(scored.levels), one_in=100)
        self.can_enforce = scored.scale.can_enforce
        self.thresholds = list(map(scored.threshold, sorted(levels)))
        self.worst_flagged, self.worst_missed = scored.worst(spam=False), scored.worst(spam=True)
        self.learning_curve = learning_curve


def _share_of(flags: NDArray[np.bool_]) -> Share:
    return share(int(flags.sum()), len(flags))


def _newest_shares(train: Sequence[Entry]) -> list[list[int]]:
    """Return, for each point of the learning curve, the positions of the newest samples of each class."""
    classes = [[at for at, entry in enumerate(train) if entry.spam == spam] for spam in (True, False)]
    return [
        sorted(at for members in classes for at in members[-int(len(members) * part) :])
        for part in _CURVE_SHARES
        if min(map(len, classes)) * part >= MIN_SAMPLES / 2
    ]


class Evaluation:
    """`messages` holds each entry's message by identity. The learning curve doubles the cost, so it is optional."""

    def __init__(
        self, config: Config, source: str, parts: Parts, messages: Mapping[str, Message], with_curve: bool
    ) -> None:
        leaving = {entry.identity for entry in aged_out(parts.train, config.learning.max_samples)}
        self._train = within_bounds([entry for entry in parts.train if entry.identity not in leaving])
        self._config, self._messages, self._with_curve = config, messages, with_curve
        self._test = [(entry, messages[entry.identity]) for entry in parts.test]
        self._smaller = _newest_shares(self._train) if with_curve else []
        self.fits_per_model = (FOLDS + 1) * (1 + len(self._smaller))
        self.source, self.split, self.repeats, self.tag_at = source, parts.split, parts.repeats, config.policy.tag_at
        self.train, self.test = class_counts(self._train), class_counts(parts.test)
        self.notes = list(map(str, sample_advice(self.train.spam, self.train.ham)))
        """What the training part lacks, and which mail to add."""
        self.scored: dict[ModelKind, Scored] = {}
        self.models: dict[ModelKind, Result] = {}

    def measure(self, kind: ModelKind, step: Callable[[], object]) -> None:
        """Add a model to `scored` and `models`. `step` is called after each fit."""
        train = (self._messages[entry.identity] for entry in self._train)
        training = TrainingSet(examples_of(self._train), train, kind, self._config.learning.spam_prior)
        model = training.build(step=step).model
        tokens = [model.classifier.tokenize(message) for _, message in self._test]
        whole = self.scored[kind] = Scored(model, self.tag_at, self._test, tokens)
        curve = [
            Scored(training.build(chosen, step).model, self.tag_at, self._test, tokens).curve_point(len(chosen))
            for chosen in self._smaller
        ]
        if self._with_curve:
            curve.append(whole.curve_point(len(self._train)))
        self.models[kind] = Result(whole, {*LEVELS, *filter(None, self._config.policy.levels_for())}, curve)

    def as_json(self) -> dict[str, object]:
        names = ("source", "split", "train", "test", "repeats", "tag_at", "notes")
        models = {kind: vars(result) for kind, result in self.models.items()}
        return {name: getattr(self, name) for name in names} | {"models": models, "new_spam_missed": NEW_SPAM_MISSED}
