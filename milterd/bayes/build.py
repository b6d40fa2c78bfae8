"""Samples to a calibrated model. The same samples in the same order always give the same model."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milterd.bayes import ModelKind
from milterd.bayes.calibrate import calibrate
from milterd.bayes.fitting import WeightedFitter, slot_bits
from milterd.bayes.metrics import auc_error
from milterd.bayes.model import Classifier, Model
from milterd.bayes.ordinary import LETTERS
from milterd.bayes.packed import PackedTokens
from milterd.bayes.scale import MIN_SAMPLES, TAG_AT, Estimate
from milterd.bayes.similar import Groups
from milterd.bayes.textbook import Textbook, TextbookFitter
from milterd.bayes.tokens import tokenize
from milterd.bayes.weighted import Weighted
from milterd.mail.message import Message

FOLDS = 4
_CLEAR_LEANING = 4.0  # In log-odds. Broad ham leaves every kind of ordinary mail below it.
_TO_LINE = re.compile("^to: .*", re.MULTILINE)
# With so many samples, a build saves time in two ways. It uses two folds, which cost a third as much as four. And of
# the near-duplicates that were trained in bulk, all but the first few are spare: they teach little, and are left out.
_MANY_SAMPLES, _MOST_COPIES = 20_000, 2


class Label(NamedTuple):
    spam: bool
    correction: bool = False
    """Taught singly, so probably one of the model's mistakes and no fair sample of the site's mail."""
    trusted: bool = True


@dataclass(frozen=True)
class Build:
    model: Model
    estimate: Estimate | None
    unseen_log_odds: dict[int, float]
    """By position, each sample's log-odds under a model fitted without it."""


class TrainingSet:
    """Tokenized samples, oldest first, from which models can be built. `messages` is read once."""

    def __init__(
        self,
        labels: Sequence[Label],
        messages: Iterable[Message],
        kind: ModelKind = "weighted",
        spam_prior: float | None = None,
        bits: int | None = None,
    ) -> None:
        self.labels = labels
        self._spam_prior = spam_prior
        bits = bits or slot_bits(len(labels))
        kept = list(messages) if kind == "textbook" else None
        self._groups: list[int] = []
        self._spare: set[int] = set()
        tokens, recipients = self._read(kept or messages, bits)
        is_spam = [label.spam for label in labels]
        self._fitter = (
            TextbookFitter(kept, is_spam)
            if kept
            else WeightedFitter(tokens, is_spam, [label.correction for label in labels], recipients, bits)
        )

    def _read(self, messages: Iterable[Message], bits: int) -> tuple[PackedTokens, list[str]]:
        """Group the samples and mark the spare ones. Return each sample's tokens, and its To line."""
        packed, recipients, groups = PackedTokens(), [], Groups(bits)
        copies: Counter[tuple[int, bool]] = Counter()
        for at, message in enumerate(messages):
            tokens = tokenize(message, bits)
            self._groups.append(groups.add(tokens))
            if len(self.labels) >= _MANY_SAMPLES and self._is_bulk(at):
                copies[key := (self._groups[at], self.labels[at].spam)] += 1
                if copies[key] > _MOST_COPIES:
                    self._spare.add(at)
                    tokens = tokens[:0]
            packed.append(tokens)
            recipients.append(sys.intern(found[0]) if (found := _TO_LINE.search(message.fields)) else "")
        return packed, recipients

    def build(self, chosen: Sequence[int] | None = None, step: Callable[[], object] = lambda: None) -> Build:
        """Build from the samples at `chosen`, or all. `step` is called after each of the FOLDS + 1 fits."""
        chosen = range(len(self.labels)) if chosen is None else chosen
        prior = self._spam_prior or sum(self.labels[at].spam for at in chosen) / len(chosen)
        chosen = [at for at in chosen if at not in self._spare]
        folds = self._folds(chosen)
        unseen: dict[int, float] = {}
        for fold in range(FOLDS):
            rest = [at for at in chosen if folds[at] != fold]
            if len(rest) < len(chosen) and len({self.labels[at].spam for at in rest}) == 2:
                unseen |= self._fitter.try_out(rest, [at for at in chosen if folds[at] == fold], prior)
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
        leanings = {}
        if isinstance(self._fitter, WeightedFitter) and isinstance(classifier, Weighted):
            leanings = self._fitter.leanings(classifier.ratios)
        scale = calibrate(
            [unseen[at] for at in distinct],
            [self.labels[at].spam for at in distinct],
            centre=classifier.prior_log_odds,
            heavy_tailed=isinstance(classifier, Textbook),
            on_letters=leanings.get(LETTERS, 0.0),
        )
        trusted = [at for at in measured if self.labels[at].trusted]
        model = Model(classifier, scale)
        return Build(model, self._estimate(model, trusted, unseen, leanings), unseen)

    def _is_bulk(self, at: int) -> bool:
        return self.labels[at].trusted and not self.labels[at].correction

    def _estimate(
        self, model: Model, positions: list[int], unseen: dict[int, float], leanings: dict[str, float]
    ) -> Estimate | None:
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
            lacking=tuple(kind for kind, leaning in leanings.items() if leaning > _CLEAR_LEANING),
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
