"""Find near-duplicate messages, by min-hash over the word pairs of their text."""

from collections.abc import Iterable

import numpy as np

from milterd.bayes.tokens import Region, Tokens

_BANDS = 4
_BAND_TOKENS = 3
_MIN_OVERLAP = 0.7
_COMPARED_PAIRS = 128  # So many show the overlap of two long messages to within about 0.04.


def word_pairs(tokens: Tokens, bits: int) -> Tokens:
    start, end = tokens.searchsorted(np.array([Region.PAIR, Region.PAIR + 1], np.uint32) << bits - 2)
    return tokens[start:end]


def _overlap(first: Tokens, second: Tokens) -> float:
    """Estimate the share of two messages' pairs that both have, from the lowest pairs of each."""
    both = np.concatenate((first, second))
    both.sort()
    if max(len(first), len(second)) == _COMPARED_PAIRS:  # Only so far are both lists sure to be complete.
        both = both[
            : both.searchsorted(min(one[-1] for one in (first, second) if len(one) == _COMPARED_PAIRS), "right")
        ]
    shared = int(np.count_nonzero(both[1:] == both[:-1]))
    return shared / max(len(both) - shared, 1)


class Groups:
    """Sorts messages into groups as they come. A group is named by the position of its first message."""

    def __init__(self, bits: int) -> None:
        region = 1 << bits - 2
        self._band_edges = Region.PAIR * region + np.arange(_BANDS + 1, dtype=np.uint32) * (region // _BANDS)
        self._leaders: dict[bytes, tuple[int, Tokens]] = {}
        self._position = -1

    def add(self, tokens: Tokens) -> int:
        self._position += 1
        *starts, end = tokens.searchsorted(self._band_edges).tolist()
        # Tokens are sorted hashes, so the first few after any point are a fair sample that near copies share.
        keys = [tokens[start : min(start + _BAND_TOKENS, end)].tobytes() for start in starts]
        pairs = tokens[starts[0] : min(starts[0] + _COMPARED_PAIRS, end)]
        for leader, known in dict(self._leaders[key] for key in keys if key in self._leaders).items():
            if _overlap(pairs, known) >= _MIN_OVERLAP:
                return leader
        self._leaders.update(dict.fromkeys(filter(None, keys), (self._position, pairs.copy())))
        return self._position


def group_similar(messages: Iterable[Tokens], bits: int) -> list[int]:
    """Return, for each message, the position of the first one that it nearly duplicates, or else its own."""
    return list(map(Groups(bits).add, messages))
