"""Fit the weighted model: counts, log-probabilities, and a linear SVM that weighs the tokens."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from milterd.bayes.packed import PackedTokens
from milterd.bayes.rounding import share_rows
from milterd.bayes.starter import BITS, Starter
from milterd.bayes.svm import descend
from milterd.bayes.tokens import Region, tokenize
from milterd.bayes.weighted import MARGIN, Codes, Floats, Table, Weighted, add_up, terms_of
from milterd.mail.signs import SIGNS

_SMOOTHING = 0.1
# These are by `Region`: headers, pairs, words and 4-grams. A word has several 4-grams and two pairs to outvote it, and
# headers are short.
_EMPHASIS = np.array([1.5, 0.8, 1.5, 1.0], np.float32)
_STRONG_RATIO, _STRONG_WEIGHT = 2.8, MARGIN / 3
# A common token, such as a word of a mailing list's footer, says where mail came from rather than what it is.
_RARE_SHARE, _ALWAYS_RARE = 0.03, 30
_STARTER_GONE_AT = 1000  # With so many samples of each class, the starter's counts are no longer added.
_LEAST_STARTERS_SHARE = 0.25  # This much of its weights stays for good, and catches spam that is new to the site.
_MOST_DISCOUNT = 1 / 3
# Each sign starts as if it had been counted in so many messages of each class, and found in so many of them.
_SIGN_TRIALS, _SIGN_IN_SPAM, _SIGN_IN_HAM = 200, 10, 0.5
_MOST_SIGN_LOG_ODDS = 3.0


class Example(NamedTuple):
    """What a fit needs to know of a sample besides its message."""

    spam: bool
    correction: bool = False
    """Taught singly, so probably one of the model's mistakes and no fair sample of the site's mail."""
    trusted: bool = True


def _log_ratios(counts: Floats) -> tuple[Floats, Floats]:
    """Return log P(token | spam) - log P(token | ham), and the latter, from the counts in spam and in ham."""
    totals = counts.sum(1, keepdims=True) + 1
    # Equal smoothing would make a token seen once, in the larger class, count for the smaller.
    smoothing = 2 * _SMOOTHING * np.sqrt(totals) / np.sqrt(totals).sum()
    spam, ham = np.log((counts + smoothing) / (totals + smoothing * counts.shape[1]))
    return (spam - ham) * (counts[0] + counts[1] > 0), ham  # A token never seen says nothing.


class WeightedFitter:
    """Fits to any selection of the same samples, named by position. `signs` has each sample's signs.

    It renumbers `tokens` in place, from slots to rows of a table that has only the slots in use, and appends the
    starter's written mail to them.
    """

    _PASSES = 3  # More would cost time, and make a site's model no better.

    def __init__(
        self,
        tokens: PackedTokens,
        examples: Sequence[Example],
        signs: Sequence[Sequence[str]],
        bits: int,
        starter: Starter,
    ) -> None:
        self._tokens, self._signs, self._bits = tokens, signs, bits
        self._examples = [*examples, *(Example(spam) for spam, _ in starter.mail)]
        self._written = range(len(examples), len(self._examples))
        in_use = ((starter.spam | starter.ham) > 0).repeat(1 << bits - BITS)
        for _, message in starter.mail:
            slots = tokenize(message.with_doubtful(), bits)
            tokens.append(slots[in_use[slots]])
        for positions in tokens:
            in_use[positions] = True
        self._slots = in_use.nonzero()[0].astype(np.uint32)
        self._regions = (self._slots >> bits - 2).astype(np.uint8)
        theirs = self._slots >> bits - BITS
        self._starters_counts = np.array([starter.spam[theirs], starter.ham[theirs]], np.float32)
        self._starters_learned, self._starters_size = starter.learned[theirs], starter.samples

        row_of = in_use.cumsum(dtype=np.uint32) - np.uint32(1)
        for at, positions in enumerate(tokens):
            tokens[at] = row_of.take(positions)
        self._all_counts = self._count(range(len(examples)))

    def fit(self, chosen: Sequence[int], spam_prior: float) -> Weighted:
        learned, strong, ratio, log_ham = self._fit_site(chosen, signs := self._fit_signs(chosen))
        is_used = (learned != 0) | (strong != 0)
        rows, (learned, ratio, log_ham, is_strong) = share_rows(
            learned, ratio * is_used, log_ham * is_used, strong != 0
        )
        weight = np.stack((learned / np.where(ratio == 0, np.inf, ratio), is_strong * _STRONG_WEIGHT), 1)
        ratios = Table(self._by_slot(rows), terms_of(*weight.T * ratio))
        resemblance = self._fit_resemblance(chosen, signs, Table(rows, ratios.terms)) if self._written else None
        return Weighted(spam_prior, np.stack((log_ham + ratio, log_ham), 1), weight, ratios, resemblance, signs)

    def try_out(self, chosen: Sequence[int], others: Sequence[int], spam_prior: float) -> dict[int, float]:
        """Return the log-odds of `others` under a model fitted to `chosen`."""
        terms = terms_of(*self._fit_site(chosen, signs := self._fit_signs(chosen))[:2])
        prior = math.log(spam_prior / (1 - spam_prior))
        return {at: prior + self._evidence(at, terms.take(self._tokens[at], 0), signs) for at in others}

    def _evidence(self, at: int, rows: Floats, signs: dict[str, float]) -> float:
        return add_up(rows).total + sum(map(signs.__getitem__, self._signs[at]))

    def _by_slot(self, rows: Codes) -> Codes:
        codes = np.zeros(1 << self._bits, rows.dtype)
        codes[self._slots] = rows
        return codes

    def _count(self, chosen: Iterable[int]) -> Floats:
        """Count the spams, and the hams, that have each token."""
        spam, ham = counts = np.zeros((2, len(self._slots)), np.float32)
        for at in chosen:
            np.add.at(spam if self._examples[at].spam else ham, self._tokens[at], np.float32(1))
        return counts

    def _fit_signs(self, chosen: Sequence[int]) -> dict[str, float]:
        """Return each sign's log-ratio. None counts for good mail, since a sender could then put it on."""
        rates = []
        for spam, start in ((True, _SIGN_IN_SPAM), (False, _SIGN_IN_HAM)):
            members = [self._signs[at] for at in chosen if self._examples[at].spam == spam]
            found = Counter(chain(*members))
            rates.append(np.array([found[sign] + start for sign in SIGNS]) / (len(members) + _SIGN_TRIALS))
        return dict(zip(SIGNS, np.log(rates[0] / rates[1]).clip(0, _MOST_SIGN_LOG_ODDS).tolist(), strict=True))

    def _target(self, at: int, strong: Floats, signs: dict[str, float]) -> float:
        """A correction must carry its near copies over the threshold, against whatever made the model wrong."""
        side = 1.0 if self._examples[at].spam else -1.0
        if not self._examples[at].correction:
            return side * MARGIN
        own = strong.take(self._tokens[at])
        return side * max(MARGIN, 2 * MARGIN - side * self._evidence(at, terms_of(0 * own, own), signs))

    def _scales(self, ratio: Floats) -> Floats:
        """Say how freely the SVM may move each token."""
        return ratio * _EMPHASIS[self._regions]

    def _fit_site(self, chosen: Sequence[int], signs: dict[str, float]) -> tuple[Floats, ...]:
        spam = sum(self._examples[at].spam for at in chosen)
        share = max(1 - min(spam, len(chosen) - spam) / _STARTER_GONE_AT, 0.0) ** 2
        counts = self._all_counts - self._count(set(range(self._written.start)).difference(chosen))
        return self._fit_terms(chosen, counts, share, signs)

    def _fit_terms(
        self, chosen: Sequence[int], counts: Floats, share: float, signs: dict[str, float]
    ) -> tuple[Floats, ...]:
        """Start from `share` of the starter. Return each row's two terms, and what `_log_ratios` gives."""
        counts += share * self._starters_counts
        ratio, log_ham = _log_ratios(counts)
        is_rare = counts[0] + counts[1] < max(_RARE_SHARE * (len(chosen) + share * self._starters_size), _ALWAYS_RARE)
        # One mail program writes dozens of header tokens that go together, and any sender can copy them.
        is_body = self._regions != Region.HEADER
        strong = (is_body & is_rare & (np.abs(ratio) > _STRONG_RATIO)) * ratio * np.float32(_STRONG_WEIGHT)
        learned = max(share, _LEAST_STARTERS_SHARE) * self._starters_learned
        targets = {at: self._target(at, strong, signs) for at in chosen}
        squares = np.square(self._scales(ratio))
        # A correction is pressed hard, and its headers are often those of good mail too, so it moves none of them.
        in_body = squares * is_body
        descend(
            self._tokens,
            targets,
            lambda at: in_body if self._examples[at].correction else squares,
            learned,
            self._PASSES,
        )
        return learned, strong, ratio, log_ham

    def _fit_resemblance(self, chosen: Sequence[int], signs: dict[str, float], own: Table) -> Table:
        """Fit the whole starter again with the site's spam, and with only that of its ham which was a correction.

        A fit that saw the other ham would learn again that whatever differs from that ham is spam. The more of the
        written good mail the site's `own` table takes for spam, the more rests on this fit, and the less it may claim.
        """
        leaning = [own.sums(self._tokens[at]).total > 0 for at in self._written if not self._examples[at].spam]
        discount = 1 - _MOST_DISCOUNT * sum(leaning) / len(leaning)
        chosen = [at for at in chosen if self._examples[at].spam or self._examples[at].correction]
        learned, strong, *_ = self._fit_terms([*self._written, *chosen], self._count(chosen), 1.0, signs)
        rows, columns = share_rows(learned * discount, strong * discount)
        return Table(self._by_slot(rows), terms_of(*columns))
