"""Samples to a calibrated model. The same samples in the same order always give the same model."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from milterd.bayes import ModelKind
from milterd.bayes.calibrate import calibrate
from milterd.bayes.fitting import Example, WeightedFitter
from milterd.bayes.metrics import auc_error
from milterd.bayes.model import Classifier, Model
from milterd.bayes.packed import PackedTokens
from milterd.bayes.scale import MIN_SAMPLES, TAG_AT, Estimate
from milterd.bayes.similar import Groups
from milterd.bayes.starter import BITS, Starter, read_starter, written_mail
from milterd.bayes.textbook import Textbook, TextbookFitter
from milterd.bayes.tokens import tokenize
from milterd.mail.message import Message
from milterd.mail.signs import SIGNS

FOLDS = 4
# With so many samples, a build saves time in two ways. It uses two folds, which cost a third as much as four. And of
# the near-duplicates that were trained in bulk, all but the first few are spare: they teach little, and are left out.
_MANY_SAMPLES, _MOST_COPIES = 20_000, 2


@dataclass(frozen=True)
class Build:
    model: Model
    estimate: Estimate | None
    unseen_log_odds: dict[int, float]
    """By position, each sample's log-odds under a model fitted without it."""


class TrainingSet:
    """Tokenized samples, oldest first, from which models can be built. `messages` is read once.

    A weighted model starts from `starter`, or else from the one that ships, and needs no samples.
    A textbook model needs both classes.
    """

    def __init__(
        self,
        labels: Sequence[Example],
        messages: Iterable[Message],
        kind: ModelKind = "weighted",
        spam_prior: float | None = None,
        starter: Starter | None = None,
    ) -> None:
        self.labels = labels
        self._spam_prior = spam_prior
        bits = BITS if len(labels) < 10_000 else BITS + 1  # Collisions stay rare, and a small site's model small.
        kept = list(messages) if kind == "textbook" else None
        self._groups: list[int] = []
        self._spare: set[int] = set()
        tokens, signs = self._read(kept or messages, bits)
        self._fitter = (
            TextbookFitter(kept, [label.spam for label in labels])
            if kept
            else WeightedFitter(tokens, labels, signs, bits, starter or read_starter())
        )

    def _read(self, messages: Iterable[Message], bits: int) -> tuple[PackedTokens, list[tuple[str, ...]]]:
        """Group the samples and mark the spare ones. Return each sample's tokens, and its signs."""
        packed, signs, groups = PackedTokens(), [], Groups(bits)
        copies: Counter[tuple[int, bool]] = Counter()
        for at, message in enumerate(messages):
            tokens = tokenize(message.with_doubtful(), bits)
            self._groups.append(groups.add(tokens))
            if len(self.labels) >= _MANY_SAMPLES and self._is_bulk(at):
                copies[key := (self._groups[at], self.labels[at].spam)] += 1
                if copies[key] > _MOST_COPIES:
                    self._spare.add(at)
                    tokens = tokens[:0]
            packed.append(tokens)
            signs.append(tuple(filter(SIGNS.__contains__, message.facts)))
        return packed, signs

    def build(self, chosen: Sequence[int] | None = None, step: Callable[[], object] = lambda: None) -> Build:
        """Build from the samples at `chosen`, or all. `step` is called after each of the FOLDS + 1 fits."""
        chosen = range(len(self.labels)) if chosen is None else chosen
        spam = sum(self.labels[at].spam for at in chosen)
        prior = self._spam_prior or (spam / len(chosen) if 0 < spam < len(chosen) else 0.5)
        chosen = [at for at in chosen if at not in self._spare]
        folds = self._folds(chosen)
        unseen: dict[int, float] = {}
        for fold in range(FOLDS):
            if others := [at for at in chosen if folds[at] == fold]:
                unseen |= self._fitter.try_out([at for at in chosen if folds[at] != fold], others, prior)
            step()
        classifier = self._fitter.fit(chosen, prior)
        step()
        return self.calibrated(classifier, dict(sorted(unseen.items())))

    def calibrated(self, classifier: Classifier, unseen: dict[int, float]) -> Build:
        """Calibrate on the log-odds of samples that `classifier` has not seen."""
        measured = list(unseen)
        # The fairest samples that there are enough of: trained in bulk, else trusted, else any.
        for fair in ([at for at in measured if self.labels[at].trusted], [at for at in measured if self._is_bulk(at)]):
            spam = sum(self.labels[at].spam for at in fair)
            if min(spam, len(fair) - spam) >= MIN_SAMPLES:
                measured = fair
        # A campaign or a newsletter is one piece of evidence, however many copies there are.
        distinct = list({(self._groups[at], self.labels[at].spam): at for at in measured}.values())
        scale = calibrate(
            [unseen[at] for at in distinct],
            [self.labels[at].spam for at in distinct],
            centre=classifier.prior_log_odds,
            heavy_tailed=isinstance(classifier, Textbook),
        )
        model = Model(classifier, scale)
        return Build(model, self._estimate(model, [at for at in measured if self.labels[at].trusted], unseen), unseen)

    def _is_bulk(self, at: int) -> bool:
        return self.labels[at].trusted and not self.labels[at].correction

    def _estimate(self, model: Model, positions: list[int], unseen: dict[int, float]) -> Estimate | None:
        spam = [unseen[at] for at in positions if self.labels[at].spam]
        ham = [unseen[at] for at in positions if not self.labels[at].spam]
        if not spam or not ham:
            return None
        return Estimate(
            ham=len(ham),
            ham_flagged=sum(model.scale.points(value) >= TAG_AT for value in ham),
            spam=len(spam),
            spam_missed=sum(model.scale.points(value) < TAG_AT for value in spam),
            auc_error=auc_error(np.array(spam), np.array(ham)),
            ham_leaning=sum(value > model.classifier.prior_log_odds for value in ham),
        )

    def _folds(self, chosen: Sequence[int]) -> dict[int, int]:
        """Cut each class into stretches of time, so that a fold is as new to the rest as tomorrow's mail will be."""
        folds = FOLDS if len(self.labels) < _MANY_SAMPLES else 2
        group_folds: dict[int, int] = {}
        # Corrections are dealt out apart, so that a new one does not shift the folds that the scale is measured on.
        for kind in ((False, True), (True, True), (False, False), (True, False)):
            members = (at for at in chosen if (self.labels[at].spam, self._is_bulk(at)) == kind)
            groups = list(dict.fromkeys(self._groups[at] for at in members))
            for rank, group in enumerate(groups):
                group_folds.setdefault(group, rank * folds // len(groups))
        return {at: group_folds[self._groups[at]] for at in chosen}


def calibrated(classifier: Textbook, labels: Sequence[Example], messages: Sequence[Message]) -> Build:
    """Give an outside program's model a scale, from samples or, if there are none, from the mail that ships."""
    written = [] if labels else written_mail()
    labels, messages = labels or [Example(spam) for spam, _ in written], messages or [each for _, each in written]
    log_odds = (classifier.log_odds(classifier.tokenize(message)) for message in messages)
    build = TrainingSet(labels, messages, "textbook").calibrated(classifier, dict(enumerate(log_odds)))
    if not written:
        return build
    # Written mail is not this site's, so it bears out no estimate, and no holding or rejecting.
    return Build(Model(classifier, replace(build.model.scale, distinct_ham=0)), None, {})
