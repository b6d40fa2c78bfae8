"""Find near-duplicate messages, by min-hash over the word pairs of their text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.packed import PackedTokens
from milterd.bayes.tokens import Region, Tokens

Numbers = NDArray[np.integer[Any]]

_BANDS = 4
_BAND_TOKENS = 3
_MIN_OVERLAP = 0.7


def word_pairs(tokens: Numbers, bits: int) -> Tokens:
    start, end = tokens.searchsorted(np.array([Region.PAIR << bits - 2, Region.PAIR + 1 << bits - 2], tokens.dtype))
    return tokens[start:end].astype(np.uint32)


def _overlap(first: Tokens, second: Tokens) -> float:
    both = np.concatenate((first, second))
    both.sort()
    shared = int(np.count_nonzero(both[1:] == both[:-1]))
    return shared / max(len(both) - shared, 1)


def group_similar(messages: list[Tokens] | PackedTokens, bits: int) -> list[int]:
    """Return, for each message, the position of the first one that it nearly duplicates, or else its own."""
    band_starts = (Region.PAIR << bits - 2) + np.arange(_BANDS, dtype=np.uint32) * ((1 << bits - 2) // _BANDS)
    leaders: dict[bytes, int] = {}
    groups = []
    for position in range(len(messages)):
        pairs = word_pairs(messages[position], bits)
        # Tokens are sorted hashes, so the first few after any point are a fair sample that near copies share.
        keys = [pairs[start : start + _BAND_TOKENS].tobytes() for start in pairs.searchsorted(band_starts).tolist()]
        for leader in dict.fromkeys(leaders[key] for key in keys if key in leaders):
            if _overlap(pairs, word_pairs(messages[leader], bits)) >= _MIN_OVERLAP:
                groups.append(leader)
                break
        else:
            leaders.update(dict.fromkeys(filter(None, keys), position))
            groups.append(position)
    return groups
