"""Build each model as `train` would, score the test part as `score` would, and count the mistakes. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from milterd.bayes import ModelKind, metrics
from milterd.bayes.advice import sample_advice
from milterd.bayes.build import FOLDS, TrainingSet
from milterd.bayes.metrics import Interval, Scores, Share, share
from milterd.bayes.model import Model
from milterd.bayes.scale import MIN_SAMPLES, NEW_SPAM_MISSED, TAG_AT, risk
from milterd.bayes.tokens import Tokens
from milterd.config import Config
from milterd.evaluation.split import Parts, Split
from milterd.mail.message import Message
from milterd.models.building import by_class, class_counts, examples_of
from milterd.samples.samples import Counts, Entry
from milterd.samples.selection import aged_out, within_bounds

_LOWEST_LEVEL = 1.0  # The settings allow no lower `tag_at`.
LEVELS = (2.0, 3.0, 4.0, TAG_AT, 6.0, 8.0, 10.0, 15.0, 20.0)
MAX_MISTAKES = 10
_CURVE_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # Together, they cost about as much as the whole.


class Confusion(msgspec.Struct, frozen=True):
    spam_caught: int
    spam_missed: int
    ham_flagged: int
    ham_passed: int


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


class CurvePoint(msgspec.Struct, frozen=True):
    samples: int
    auc_error: float
    ham_flagged: Share
    spam_missed: Share


class Result(msgspec.Struct, frozen=True):
    """One model's figures. Spam is the positive class."""

    confusion: Confusion
    ham_flagged: Share
    spam_missed: Share
    accuracy: Share
    precision: Share
    recall: Share
    f1: Interval
    auc_error: Interval
    missed_at_1_in_1000: Share
    missed_at_1_in_100: Share
    can_enforce: bool
    thresholds: list[Threshold]
    worst_flagged: list[Mistake]
    worst_missed: list[Mistake]
    learning_curve: list[CurvePoint]


class Evaluation(msgspec.Struct, frozen=True):
    source: str
    split: Split
    train: Counts
    test: Counts
    repeats: int
    tag_at: float
    models: dict[ModelKind, Result]
    notes: list[str]
    """What the training part lacks, and which mail to add."""
    new_spam_missed: float = NEW_SPAM_MISSED


class Scored(NamedTuple):
    """A model, and an array of each thing that it made of the test part."""

    model: Model
    is_spam: NDArray[np.bool_]
    called_spam: NDArray[np.bool_]
    points: Scores
    log_odds: Scores
    joint_log_ham: Scores

    @property
    def classes(self) -> tuple[Scores, Scores]:
        """The log-odds of the spam, and of the ham."""
        return self.log_odds[self.is_spam], self.log_odds[~self.is_spam]

    @property
    def levels(self) -> tuple[Scores, Scores]:
        """The highest `tag_at` that flags each spam, and each ham, or 0 if none does."""
        levels = np.where(self.points >= _LOWEST_LEVEL, self.points, 0)
        return levels[self.is_spam], levels[~self.is_spam]

    @property
    def ham_flagged(self) -> Share:
        return _share_of(self.called_spam[~self.is_spam])

    @property
    def spam_missed(self) -> Share:
        return _share_of(~self.called_spam[self.is_spam])


def _share_of(flags: NDArray[np.bool_]) -> Share:
    return share(int(flags.sum()), len(flags))


def _newest_shares(train: Sequence[Entry]) -> list[list[int]]:
    """Return, for each point of the learning curve, the positions of the newest samples of each class."""
    positions = {entry.identity: at for at, entry in enumerate(train)}
    classes = by_class(train)
    return [
        sorted(positions[entry.identity] for members in classes for entry in members[-int(len(members) * part) :])
        for part in _CURVE_SHARES
        if min(map(len, classes)) * part >= MIN_SAMPLES / 2
    ]


class Experiment:
    """`messages` holds each entry's message by identity. The learning curve doubles the cost, so it is optional."""

    def __init__(
        self,
        config: Config,
        parts: Parts,
        messages: Mapping[str, Message],
        kinds: Sequence[ModelKind],
        with_curve: bool,
    ) -> None:
        leaving = {entry.identity for entry in aged_out(parts.train, config.learning.max_samples)}
        self._train = within_bounds([entry for entry in parts.train if entry.identity not in leaving])
        self._config, self._parts, self._messages, self._kinds = config, parts, messages, kinds
        self._smaller = _newest_shares(self._train) if with_curve else None
        self.fits = len(kinds) * (FOLDS + 1) * (1 + len(self._smaller or ()))

    def run(self, source: str, split: Split, step: Callable[[], object]) -> tuple[Evaluation, dict[ModelKind, Scored]]:
        """`step` is called after each of `fits`."""
        results, scored = {}, {}
        for kind in self._kinds:
            scored[kind], curve = self._try(kind, step)
            results[kind] = self._result(kind, scored[kind], curve)
        train, test = class_counts(self._train), class_counts(self._parts.test)
        notes, tag_at = list(map(str, sample_advice(train.spam, train.ham))), self._config.policy.tag_at
        return Evaluation(source, split, train, test, self._parts.repeats, tag_at, results, notes), scored

    def _try(self, kind: ModelKind, step: Callable[[], object]) -> tuple[Scored, list[CurvePoint]]:
        messages = (self._messages[entry.identity] for entry in self._train)
        training = TrainingSet(examples_of(self._train), messages, kind, self._config.learning.spam_prior)
        model = training.build(step=step).model
        tokens = [model.classifier.tokenize(self._messages[entry.identity]) for entry in self._parts.test]
        whole = self._score(model, tokens)
        if self._smaller is None:
            return whole, []
        curve = [
            _curve_point(len(chosen), self._score(training.build(chosen, step).model, tokens))
            for chosen in self._smaller
        ]
        return whole, [*curve, _curve_point(len(self._train), whole)]

    def _score(self, model: Model, tokens: Sequence[Tokens]) -> Scored:
        test = self._parts.test
        verdicts = [model.judge(self._messages[entry.identity], own) for entry, own in zip(test, tokens, strict=True)]
        return Scored(
            model,
            is_spam=np.array([entry.spam for entry in test]),
            called_spam=np.array([model.reports_spam(verdict, self._config.policy.tag_at) for verdict in verdicts]),
            points=np.array([verdict.score for verdict in verdicts]),
            log_odds=np.array([verdict.log_odds for verdict in verdicts]),
            joint_log_ham=np.array([model.classifier.joint_log_ham(own) for own in tokens]),
        )

    def _result(self, kind: ModelKind, scored: Scored, curve: list[CurvePoint]) -> Result:
        flagged, missed = scored.ham_flagged, scored.spam_missed
        caught = missed.total - missed.count
        return Result(
            confusion=Confusion(caught, missed.count, flagged.count, flagged.total - flagged.count),
            ham_flagged=flagged,
            spam_missed=missed,
            accuracy=_share_of(scored.called_spam == scored.is_spam),
            precision=share(caught, caught + flagged.count),
            recall=share(caught, missed.total),
            f1=metrics.f1(caught, flagged.count + missed.count),
            auc_error=metrics.auc_error_interval(*scored.classes),
            missed_at_1_in_1000=metrics.missed_at(*scored.levels, one_in=1000),
            missed_at_1_in_100=metrics.missed_at(*scored.levels, one_in=100),
            can_enforce=scored.model.scale.can_enforce,
            thresholds=self._thresholds(kind, scored),
            worst_flagged=self._worst(scored, spam=False),
            worst_missed=self._worst(scored, spam=True),
            learning_curve=curve,
        )

    def _thresholds(self, kind: ModelKind, scored: Scored) -> list[Threshold]:
        configured = filter(None, self._config.policy.levels_for())
        return [
            Threshold(
                points,
                ham_rejected=_share_of(scored.points[~scored.is_spam] >= points),
                spam_rejected=_share_of(scored.points[scored.is_spam] >= points),
                expected_ham_share=risk(points) if points >= TAG_AT and kind == "weighted" else None,
                extrapolated=points >= TAG_AT and scored.model.scale.is_extrapolated(points),
            )
            for points in sorted({*LEVELS, *configured})
        ]

    def _worst(self, scored: Scored, spam: bool) -> list[Mistake]:
        """List one class's mistakes, the most confident first."""
        mistakes = []
        for at in np.flatnonzero((scored.is_spam == spam) & (scored.called_spam != spam)).tolist():
            entry = self._parts.test[at]
            subject = self._messages[entry.identity].subject
            mistakes.append(Mistake(entry.name, subject, float(scored.points[at]), float(scored.log_odds[at])))
        return sorted(mistakes, key=attrgetter("score", "log_odds"), reverse=not spam)[:MAX_MISTAKES]


def _curve_point(samples: int, scored: Scored) -> CurvePoint:
    return CurvePoint(samples, metrics.auc_error(*scored.classes), scored.ham_flagged, scored.spam_missed)
