"""Fit the weighted model: counts, log-probabilities, and linear SVMs that weigh the tokens.

The constants were chosen by cross-validation inside the training parts of the corpora, and by training on one corpus's
training part and testing on another's.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import median

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.ordinary import LETTERS, ordinary_mail
from milterd.bayes.packed import PackedTokens, Positions
from milterd.bayes.rounding import share_rows
from milterd.bayes.svm import descend
from milterd.bayes.tokens import Tokens, hash_message, tokenize
from milterd.bayes.weighted import MARGIN, STRONG_PADDING, Codes, Floats, Table, Weighted, add_up
from milterd.mail.message import Message

_SMOOTHING = 0.1
# These are by `Region`: headers, pairs, words and 4-grams. A word has several 4-grams and two pairs to outvote it, and
# headers are short.
_EMPHASIS = np.array([1.5, 0.8, 1.5, 1.0], np.float32)
_RESEMBLANCE_EMPHASIS = np.array([2.0, 0.8, 1.5, 1.0], np.float32)
# One SVM scales each token by its log-ratio, more on the spam side; the other takes all tokens alike. With the rule
# on rarity below, that cut the error on new kinds of mail by a third.
_SPAM_SIDE, _HAM_SIDE, _RATIO_SHARE = 1.5, 0.6, 0.6
_ALIKE, _LEAST_RATIO, _ALIKE_SHARE = 2.0, 0.1, 0.5
_STRONG_RATIO, _STRONG_SHARE = 2.8, 0.33
# A common token, such as a word of a mailing list's footer, says where mail came from rather than what it is.
_RARE_SHARE, _ALWAYS_RARE = 0.03, 30
_CORRECTION_MARGIN = 2.0
_TO_LINES, _OWN_SHARE = 300, 0.2
_LEANING_WITHOUT_ENGLISH = 7.5
_SIGNS = ("hidden-text", "invisible-characters", "look-alike-letters", "too-complex")
_DISGUISES = Message("", "", "", [f"sign:{sign}" for sign in _SIGNS], False)
_DISGUISE_SIGHTINGS = 2  # Each disguise starts as if seen in this many spams; the site's own mail then moves it.


def slot_bits(samples: int) -> int:
    """Size the tables so that collisions stay rare, and a small site's model stays small."""
    return 20 if samples < 2600 else 21 if samples < 10_000 else 22


def _log_ratios(spam: Floats, ham: Floats) -> tuple[Floats, Floats]:
    """Return log P(token | spam) - log P(token | ham), and the latter, from counts of messages."""
    totals = [float(counts.sum(dtype=np.float64)) + 1 for counts in (spam, ham)]
    seen = spam + ham > 0
    columns = []
    for counts, total in zip((spam, ham), totals, strict=True):
        # Equal smoothing would make a token seen once, in the larger class, count for the smaller.
        smoothing = 2 * _SMOOTHING * math.sqrt(total) / sum(map(math.sqrt, totals))
        columns.append(np.log((counts + smoothing) / (total + smoothing * int(np.count_nonzero(seen)))))
    return (columns[0] - columns[1]) * seen, columns[1]  # A token never seen says nothing.


def _strong_terms(ratio: Floats, sightings: Floats, samples: int) -> Floats:
    is_rare = sightings < max(_RARE_SHARE * samples, _ALWAYS_RARE)
    return (is_rare & (np.abs(ratio) > _STRONG_RATIO)) * ratio * np.float32(_STRONG_SHARE * MARGIN)


def _count(messages: Iterable[Tokens | Positions], counts: Floats, each: int = 1) -> None:
    for rows in messages:
        np.add.at(counts, rows, np.float32(each))


class WeightedFitter:
    """Fits to any selection of the same samples, named by position.

    It renumbers `tokens` in place, from slots to rows of a table that has only the slots in use. The rows that only
    ordinary mail uses come last, so that a fit which does not need them can leave them out.
    `recipients` has each sample's To line.
    """

    def __init__(
        self,
        tokens: PackedTokens,
        is_spam: Sequence[bool],
        is_correction: Sequence[bool],
        recipients: Sequence[str],
        bits: int,
    ) -> None:
        self._recipients = recipients
        self._tokens, self._is_spam, self._is_correction, self._bits = tokens, is_spam, is_correction, bits
        self._ordinary = {kind: [tokenize(one, bits) for one in mail] for kind, mail in ordinary_mail().items()}
        ordinary = list(chain(*self._ordinary.values()))
        disguises = hash_message(_DISGUISES, bits).slots
        in_samples, in_ordinary = self._in_use(chain(tokens, [disguises])), self._in_use(ordinary)
        self._size = int(np.count_nonzero(in_samples))
        self._slots = np.concatenate((in_samples.nonzero()[0], (in_ordinary > in_samples).nonzero()[0]), dtype=np.int32)
        self._regions = (self._slots >> bits - 2).astype(np.uint8)

        row_of = np.zeros(1 << bits, np.uint32)
        row_of[self._slots] = np.arange(len(self._slots))
        self._disguises = row_of.take(disguises)
        self._ordinary_rows = [row_of.take(slots).astype(np.intp) for slots in ordinary]
        self._all_counts = {spam: np.zeros(self._size, np.float32) for spam in (True, False)}
        self._all_counts[True][self._disguises] = _DISGUISE_SIGHTINGS
        for at, slots in enumerate(tokens):
            tokens[at] = rows = row_of.take(slots)
            _count([rows], self._all_counts[is_spam[at]])

    def fit(self, chosen: Sequence[int], spam_prior: float) -> Weighted:
        spam, ham = self._counts(chosen)
        ratio, log_ham = _log_ratios(spam, ham)
        learned, strong = self._fit_terms(chosen, ratio, spam + ham)
        is_used = (learned != 0) | (strong != 0)
        rows, (learned, ratio, log_ham, is_strong) = share_rows(
            learned, ratio * is_used, log_ham * is_used, strong != 0
        )
        weight = np.stack((learned / np.where(ratio == 0, 1, ratio), is_strong * (_STRONG_SHARE * MARGIN)), 1)
        ratios = Table.of(self._by_slot(rows), weight * ratio[:, np.newaxis])
        resemblance = self._fit_resemblance(chosen, spam, ham, self.leanings(ratios)[LETTERS])
        return Weighted(spam_prior, np.stack((log_ham + ratio, log_ham), 1), weight, ratios, resemblance)

    def try_out(self, chosen: Sequence[int], others: Sequence[int], spam_prior: float) -> dict[int, float]:
        """Return the log-odds of `others` under a model fitted to `chosen`."""
        spam, ham = self._counts(chosen)
        learned, strong = self._fit_terms(chosen, _log_ratios(spam, ham)[0], spam + ham)
        terms = np.column_stack((learned, strong, strong != 0, strong > 0))
        prior = math.log(spam_prior / (1 - spam_prior))
        return {at: prior + add_up(terms.take(self._tokens[at], 0)).total for at in others}

    def leanings(self, ratios: Table) -> dict[str, float]:
        """Return the median evidence for spam in each kind of ordinary mail. It is high for what the ham lacks."""
        return {kind: median(ratios.sums(tokens).total for tokens in mail) for kind, mail in self._ordinary.items()}

    def _in_use(self, messages: Iterable[Tokens | Positions]) -> NDArray[np.bool_]:
        in_use = np.zeros(1 << self._bits, np.bool_)
        for slots in messages:
            in_use[slots] = True
        return in_use

    def _by_slot(self, rows: Codes) -> Codes:
        codes = np.zeros(1 << self._bits, rows.dtype)
        codes[self._slots[: len(rows)]] = rows
        return codes

    def _counts(self, chosen: Sequence[int]) -> tuple[Floats, Floats]:
        """Count the spams, and the hams, that have each token."""
        others = set(range(len(self._tokens))).difference(chosen)
        spam, ham = (self._all_counts[label].copy() for label in (True, False))
        _count((self._tokens[at] for at in others if self._is_spam[at]), spam, -1)
        _count((self._tokens[at] for at in others if not self._is_spam[at]), ham, -1)
        return spam, ham

    def _target(self, at: int, strong: Floats) -> float:
        """A correction must carry its near copies over the threshold, against whatever made the model wrong."""
        sign = 1.0 if self._is_spam[at] else -1.0
        if not self._is_correction[at]:
            return sign
        own = strong.take(self._tokens[at])
        mean = float(own.sum()) / (int(np.count_nonzero(own)) + STRONG_PADDING) / MARGIN
        return sign * max(1.0, _CORRECTION_MARGIN - sign * mean)

    def _fit_terms(self, chosen: Sequence[int], ratio: Floats, sightings: Floats) -> tuple[Floats, Floats]:
        """Return each token's learned term and strong term, for the site's spam against its ham."""
        strong = _strong_terms(ratio, sightings, len(chosen))
        emphasis = _EMPHASIS[self._regions[: self._size]]
        squares, vector = np.empty(self._size, np.complex64), np.zeros(self._size, np.complex64)
        squares.real = np.square(np.maximum(ratio * _SPAM_SIDE, ratio * -_HAM_SIDE) * emphasis)
        squares.imag = np.square((np.abs(ratio) > _LEAST_RATIO) * emphasis * _ALIKE)
        vector[self._disguises] = ratio[self._disguises] * (1 + 1j)
        descend(self._tokens.__getitem__, {at: self._target(at, strong) for at in chosen}, squares, vector)
        return vector.real * (_RATIO_SHARE * MARGIN) + vector.imag * (_ALIKE_SHARE * MARGIN), strong

    def _own_addresses(self, chosen: Sequence[int]) -> Positions:
        """Find the tokens that many of the spam's To lines share, such as the site's domain. Good mail has them too."""
        lines = [self._recipients[at] for at in chosen if self._is_spam[at] and self._recipients[at]][-_TO_LINES:]
        counts = Counter(chain(*(tokenize(Message(line, "", "", [], False), self._bits).tolist() for line in lines)))
        shared = [slot for slot, count in counts.items() if count >= _OWN_SHARE * len(lines)]
        return self._slots[: self._size].searchsorted(shared)

    def _fit_resemblance(self, chosen: Sequence[int], spam: Floats, ham: Floats, on_letters: float) -> Table:
        """Set the site's spam against ordinary mail, and against the ham that was taught as a correction.

        The site's other ham only decides which tokens are strong. An SVM that saw it would learn again how mail
        differs from that ham, and let three to ten times as much unfamiliar good mail through.

        Where the ham has no English, which `on_letters` shows, the English spam would make all English look like
        spam. The English letters are then set further from it.
        """
        spam, ham = (np.pad(counts, (0, len(self._slots) - self._size)) for counts in (spam, ham))
        _count(self._ordinary_rows, ham)
        # Only the ham decides what is rare here. A token that most spam has, and good mail lacks, is what spam is like.
        strong = _strong_terms(_log_ratios(spam, ham)[0], ham, len(chosen))
        del spam, ham

        def tokens_of(at: int) -> Positions:
            return self._tokens[at] if at >= 0 else self._ordinary_rows[at]

        margins = {LETTERS: max(1.0, on_letters - _LEANING_WITHOUT_ENGLISH)}
        ordinary = [-margins.get(kind, 1.0) for kind, mail in self._ordinary.items() for _ in mail]
        targets = dict(enumerate(ordinary, -len(ordinary)))  # Ordinary mail has the positions below 0.
        targets |= {at: -1.0 for at in chosen if self._is_correction[at]}
        targets |= {at: 1.0 for at in chosen if self._is_spam[at]}
        vector = np.zeros(len(self._slots), np.complex64)
        squares = (np.square(_RESEMBLANCE_EMPHASIS * _ALIKE) * np.complex64(1 + 1j))[self._regions]
        own = self._own_addresses(chosen)
        squares[own] = strong[own] = 0
        descend(tokens_of, targets, squares, vector)
        rows, columns = share_rows(vector.real * ((_RATIO_SHARE + _ALIKE_SHARE) * MARGIN), strong)
        return Table.of(self._by_slot(rows), np.stack(columns, 1))
