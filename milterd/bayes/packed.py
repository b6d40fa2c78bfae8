"""The tokens of many messages, in half the memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]

_MAX_SHORT_GAP = np.iinfo(np.uint16).max


class PackedTokens:
    """A list of arrays of rising numbers. Each is kept as its gaps, which nearly always fit in 16 bits."""

    def __init__(self) -> None:
        self._gaps: list[NDArray[np.unsignedinteger[Any]]] = []

    def __len__(self) -> int:
        return len(self._gaps)

    def __iter__(self) -> Iterator[Positions]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, at: int) -> Positions:
        return np.add.accumulate(self._gaps[at], dtype=np.intp)

    def __setitem__(self, at: int, tokens: NDArray[np.uint32]) -> None:
        self._gaps[at] = _gaps(tokens)

    def append(self, tokens: NDArray[np.uint32]) -> None:
        self._gaps.append(_gaps(tokens))


def _gaps(tokens: NDArray[np.uint32]) -> NDArray[np.unsignedinteger[Any]]:
    gaps = tokens.copy()
    gaps[1:] -= tokens[:-1]
    return gaps.astype(np.uint16) if np.maximum.reduce(gaps, initial=0) <= _MAX_SHORT_GAP else gaps
