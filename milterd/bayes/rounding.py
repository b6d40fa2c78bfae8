"""Round a model's numbers, so that its millions of slots can share some thousands of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.weighted import Codes, Floats

_KEPT_BITS = 3
_DROPPED_BITS = 23 - _KEPT_BITS  # A 32-bit float has 23 bits after its sign and exponent.
_FIELD_BITS = 32 - _DROPPED_BITS
_SMALLEST = 2**-7  # A term this small moves a message's log-odds by less than 0.001.


def share_rows(*columns: NDArray[Any]) -> tuple[Codes, list[Floats]]:
    """Round up to five columns, by at most 6%. Return each row's number among the distinct rows, and their columns.

    Row 0 is all zeros. A message has hundreds of tokens, whose errors cancel.
    """
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = np.where(np.abs(column) < _SMALLEST, 0, column).astype(np.float32).view(np.uint32)
        keys <<= _FIELD_BITS
        keys |= (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
    ordered = np.sort(np.append(keys, np.uint64(0)))  # Sorting is several times quicker than `np.unique`.
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    shifts = range(_FIELD_BITS * (len(columns) - 1), -1, -_FIELD_BITS)
    rounded = [((distinct >> shift).astype(np.uint32) << _DROPPED_BITS).view(np.float32) for shift in shifts]
    return distinct.searchsorted(keys).astype(np.min_scalar_type(len(distinct))), rounded
