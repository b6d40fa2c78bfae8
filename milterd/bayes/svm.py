"""Solve a linear SVM by dual coordinate descent.

The loss is the squared hinge, and there is no intercept. A sample is its list of tokens, each of which has the value
scale / root of the list's length.
"""

from collections.abc import Callable, Mapping

import numpy as np

from milterd.bayes.packed import PackedTokens
from milterd.bayes.weighted import MARGIN, Floats

_RIDGE = 0.05  # Half the inverse of the usual cost parameter, C.
_SETTLED = 0.4 * MARGIN  # A sample this far beyond its target is not visited again.


def descend(
    tokens: PackedTokens,
    targets: Mapping[int, float],
    squares_of: Callable[[int], Floats],
    vector: Floats,
    passes: int,
) -> None:
    """Move `vector`, which has each token's scale folded in, no further than the samples ask.

    `targets` gives the score that each sample should pass: above it for spam, and below a negative one for ham.
    `squares_of` gives, for a sample, the square of each token's scale.
    """
    duals = dict.fromkeys(targets, 0.0)
    shuffler = np.random.RandomState(0)  # Its stream is frozen, so a numpy upgrade does not change a model.
    active = list(targets)
    add_up = np.add.reduce
    for _ in range(passes):
        shuffler.shuffle(active)
        # Of two near copies with opposite labels, the one visited last wins. Corrections have the farther targets.
        active.sort(key=lambda sample: abs(targets[sample]))
        unsettled = []
        for sample in active:
            rows, target, dual = tokens[sample], targets[sample], duals[sample]
            size = len(rows) or 1
            signed_root = size**0.5 if target > 0 else -(size**0.5)
            current = vector.take(rows)
            gradient = float(add_up(current)) / signed_root - abs(target) + _RIDGE * dual
            if gradient < 0 or dual:
                change = squares_of(sample).take(rows)
                step = max(-gradient / (float(add_up(change)) / size + _RIDGE), -dual)
                dual = duals[sample] = dual + step
                vector[rows] = current + change * (step / signed_root)
            if gradient < _SETTLED or dual:
                unsettled.append(sample)
        active = unsettled
