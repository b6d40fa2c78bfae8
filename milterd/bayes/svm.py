"""Solve two linear SVMs on the same samples at once, by dual coordinate descent.

The loss is the squared hinge, and there is no intercept. A sample is its list of tokens, each of which has the value
scale / root of the list's length. The two SVMs differ only in their scales. Their numbers are kept as the real and the
imaginary part of complex arrays, because fetching a sample's tokens from memory is most of the cost, and is shared.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from milterd.bayes.packed import Positions

Pairs = NDArray[np.complex64]

_RIDGE = 0.05  # Half the inverse of the usual cost parameter, C.
_PASSES = 3
_SETTLED = 0.4  # A sample this far beyond its margin is not visited again.


def descend(tokens_of: Callable[[int], Positions], targets: Mapping[int, float], squares: Pairs, vector: Pairs) -> None:
    """Add both solutions to `vector`, with each token's scale folded in.

    `targets` gives the score that each sample should pass: above it for spam, and below a negative one for ham.
    `squares` holds the square of each token's scale.
    """
    duals = dict.fromkeys(targets, (0.0, 0.0))
    shuffler = np.random.RandomState(0)  # Its stream is frozen, so a numpy upgrade does not change a model.
    active = list(targets)
    add_up = np.add.reduce
    for _ in range(_PASSES):
        shuffler.shuffle(active)
        unsettled = []
        for sample in active:
            rows, target, (first_dual, second_dual) = tokens_of(sample), targets[sample], duals[sample]
            size = len(rows) or 1
            signed_root = size**0.5 if target > 0 else -(size**0.5)
            current = vector.take(rows)
            scores = complex(add_up(current)) / signed_root
            first_gradient = scores.real - abs(target) + _RIDGE * first_dual
            second_gradient = scores.imag - abs(target) + _RIDGE * second_dual
            if first_gradient < 0 or second_gradient < 0 or first_dual or second_dual:
                change = squares.take(rows)
                norms = complex(add_up(change)) / size
                first_step = max(-first_gradient / (norms.real + _RIDGE), -first_dual)
                second_step = max(-second_gradient / (norms.imag + _RIDGE), -second_dual)
                first_dual, second_dual = duals[sample] = first_dual + first_step, second_dual + second_step
                change.real *= first_step / signed_root
                change.imag *= second_step / signed_root
                current += change
                vector[rows] = current
            if first_gradient < _SETTLED or second_gradient < _SETTLED or first_dual or second_dual:
                unsettled.append(sample)
        active = unsettled
