"""Fit the weighted model: counts, log-probabilities, and a linear SVM that weighs the tokens."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from milterd.bayes.packed import PackedTokens, Positions
from milterd.bayes.rounding import share_rows
from milterd.bayes.starter import BITS, Starter
from milterd.bayes.svm import descend
from milterd.bayes.tokens import Region, Tokens, tokenize
from milterd.bayes.weighted import MARGIN, Codes, Floats, Table, Weighted, add_up, terms_of
from milterd.mail.signs import SIGNS

_SMOOTHING = 0.1
# These are by `Region`: headers, pairs, words and 4-grams. A word has several 4-grams and two pairs to outvote it, and
# headers are short.
_EMPHASIS = np.array([2.0, 0.8, 1.5, 1.0], np.float32)
_STRONG_RATIO, _STRONG_WEIGHT = 2.8, MARGIN / 3
# A common token, such as a word of a mailing list's footer, says where mail came from rather than what it is.
_RARE_SHARE, _ALWAYS_RARE = 0.03, 30
_STARTER_GONE_AT = 1000  # With so many samples of each class, only they decide how the site's ham and spam differ.
_LEAST_STARTERS_SHARE = 0.25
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


def slot_bits(samples: int) -> int:
    """Size the tables so that collisions stay rare, and a small site's model stays small."""
    return BITS if samples < 10_000 else BITS + 1


def _log_ratios(counts: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Return log P(token | spam) - log P(token | ham), and the latter. Both arguments have spam first, then ham."""
    # Equal smoothing would make a token seen once, in the larger class, count for the smaller.
    smoothing = 2 * _SMOOTHING * np.sqrt(totals) / np.sqrt(totals).sum()
    spam, ham = np.log((counts + smoothing) / (totals + smoothing * counts.shape[1]))
    return (spam - ham) * (counts[0] + counts[1] > 0), ham  # A token never seen says nothing.


def _count(messages: Iterable[Tokens | Positions], counts: Floats, each: int = 1) -> None:
    for rows in messages:
        np.add.at(counts, rows, np.float32(each))


class WeightedFitter:
    """Fits to any selection of the same samples, named by position.

    It renumbers `tokens` in place, from slots to rows of a table that has only the slots in use. The rows that only
    the starter uses come last, so that a fit which does not need them can leave them out. `signs` has each sample's.
    """

    def __init__(
        self,
        tokens: PackedTokens,
        examples: Sequence[Example],
        signs: Sequence[Sequence[str]],
        bits: int,
        starter: Starter,
    ) -> None:
        self._tokens, self._examples, self._signs, self._bits = tokens, examples, signs, bits
        in_samples = np.zeros(1 << bits, np.bool_)
        for slots in tokens:
            in_samples[slots] = True
        in_starter = ((starter.spam | starter.ham) > 0).repeat(1 << bits - BITS)
        self._size = int(np.count_nonzero(in_samples))
        self._slots = np.concatenate((in_samples.nonzero()[0], (in_starter > in_samples).nonzero()[0]), dtype=np.int32)
        self._regions = (self._slots >> bits - 2).astype(np.uint8)
        theirs = self._slots >> bits - BITS
        self._starters_counts = np.array([starter.spam[theirs], starter.ham[theirs]], np.float32)
        self._starters_totals = np.array([[starter.spam.sum()], [starter.ham.sum()]], np.float32)
        self._starters_learned = starter.learned[theirs]
        self._starters_size = starter.samples

        row_of = np.zeros(1 << bits, np.uint32)
        row_of[self._slots] = np.arange(len(self._slots))
        self._all_counts = np.zeros((2, len(self._slots)), np.float32)
        for at, slots in enumerate(tokens):
            tokens[at] = rows = row_of.take(slots)
            _count([rows], self._all_counts[int(not examples[at].spam)])
        # The starter's written mail has the positions below 0.
        self._written_spam = [spam for spam, _ in starter.mail]
        written = (tokenize(message.with_doubtful(), bits) for _, message in starter.mail)
        self._written = [row_of.take(slots[in_starter[slots]]).astype(np.intp) for slots in written]

    def fit(self, chosen: Sequence[int], spam_prior: float) -> Weighted:
        counts, signs = self._counts(chosen, len(self._slots)), self._fit_signs(chosen)
        learned, strong, ratio, log_ham = self._fit_terms(chosen, counts, self._starters_share(chosen), signs)
        is_used = (learned != 0) | (strong != 0)
        rows, (learned, ratio, log_ham, is_strong) = share_rows(
            learned, ratio * is_used, log_ham * is_used, strong != 0
        )
        weight = np.stack((learned / np.where(ratio == 0, 1, ratio), is_strong * _STRONG_WEIGHT), 1)
        ratios = Table(self._by_slot(rows), terms_of(*weight.T * ratio))
        resemblance = self._fit_resemblance(chosen, counts, signs, ratios.terms[rows]) if self._written else None
        return Weighted(spam_prior, np.stack((log_ham + ratio, log_ham), 1), weight, ratios, resemblance, signs)

    def try_out(self, chosen: Sequence[int], others: Sequence[int], spam_prior: float) -> dict[int, float]:
        """Return the log-odds of `others` under a model fitted to `chosen`."""
        signs = self._fit_signs(chosen)
        counts = self._counts(chosen, self._size)
        terms = terms_of(*self._fit_terms(chosen, counts, self._starters_share(chosen), signs)[:2])
        prior = math.log(spam_prior / (1 - spam_prior))
        return {
            at: prior + add_up(terms.take(self._tokens[at], 0)).total + sum(map(signs.__getitem__, self._signs[at]))
            for at in others
        }

    def _by_slot(self, rows: Codes) -> Codes:
        codes = np.zeros(1 << self._bits, rows.dtype)
        codes[self._slots] = rows
        return codes

    def _rows(self, at: int) -> Positions:
        return self._tokens[at] if at >= 0 else self._written[at]

    def _is_correction(self, at: int) -> bool:
        return at >= 0 and self._examples[at].correction

    def _starters_share(self, chosen: Sequence[int]) -> float:
        spam = sum(self._examples[at].spam for at in chosen)
        return max(1 - min(spam, len(chosen) - spam) / _STARTER_GONE_AT, 0.0) ** 2

    def _counts(self, chosen: Sequence[int], size: int) -> Floats:
        """Count the spams, and the hams, that have each of the first `size` rows."""
        others = set(range(len(self._tokens))).difference(chosen)
        spam, ham = counts = self._all_counts[:, :size].copy()
        _count((self._tokens[at] for at in others if self._examples[at].spam), spam, -1)
        _count((self._tokens[at] for at in others if not self._examples[at].spam), ham, -1)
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
        side = 1.0 if (self._examples[at].spam if at >= 0 else self._written_spam[at]) else -1.0
        if not self._is_correction(at):
            return side * MARGIN
        own = strong.take(self._tokens[at])
        rest = add_up(terms_of(np.zeros_like(own), own)).total + sum(map(signs.__getitem__, self._signs[at]))
        return side * max(MARGIN, 2 * MARGIN - side * rest)

    def _fit_terms(
        self, chosen: Sequence[int], counts: Floats, share: float, signs: dict[str, float]
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Start from `share` of the starter. Return each row's two terms, and what `_log_ratios` gives."""
        size = counts.shape[1]
        totals = counts.sum(1, keepdims=True) + share * self._starters_totals + 1
        counts = counts + share * self._starters_counts[:, :size]
        ratio, log_ham = _log_ratios(counts, totals)
        is_rare = counts[0] + counts[1] < max(_RARE_SHARE * (len(chosen) + share * self._starters_size), _ALWAYS_RARE)
        # One mail program writes dozens of header tokens that go together, and any sender can copy them.
        is_body = self._regions[:size] != Region.HEADER
        strong = (is_body & is_rare & (np.abs(ratio) > _STRONG_RATIO)) * ratio * np.float32(_STRONG_WEIGHT)
        learned = max(share, _LEAST_STARTERS_SHARE) * self._starters_learned[:size]
        targets = {at: self._target(at, strong, signs) for at in chosen}
        squares = np.square(ratio * _EMPHASIS[self._regions[:size]])
        # A correction is pressed hard, and its headers are often those of good mail too, so it moves none of them.
        in_body = squares * is_body
        descend(self._rows, targets, lambda at: in_body if self._is_correction(at) else squares, learned)
        return learned, strong, ratio, log_ham

    def _fit_resemblance(self, chosen: Sequence[int], counts: Floats, signs: dict[str, float], own: Floats) -> Table:
        """Fit the whole starter again with the site's spam, and with only that of its ham which was a correction.

        A fit that saw the other ham would learn again that whatever differs from that ham is spam. The more of the
        written good mail the site's `own` terms take for spam, the more rests on this fit, and the less it may claim.
        """
        written = range(-len(self._written), 0)
        leaning = [add_up(own.take(self._rows(at), 0)).total > 0 for at in written if not self._written_spam[at]]
        discount = 1 - _MOST_DISCOUNT * sum(leaning) / len(leaning)
        chosen = [at for at in chosen if self._examples[at].spam or self._examples[at].correction]
        counts[1] = 0
        _count((self._tokens[at] for at in chosen if not self._examples[at].spam), counts[1])
        learned, strong, *_ = self._fit_terms([*written, *chosen], counts, 1.0, signs)
        rows, columns = share_rows(learned * discount, strong * discount)
        return Table(self._by_slot(rows), terms_of(*columns))
