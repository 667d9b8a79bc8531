"""Isotonic regression. SciPy's would cost a quarter of a second to import."""

import numpy as np

from mpisurv.arrays import Floats


def falling_fit(values: Floats, weights: Floats) -> Floats:
    """The sequence that never rises and is nearest to the values, by pooling adjacent violators."""
    pools: list[tuple[float, float, int]] = []  # the mean, weight and length of each
    for mean, weight in zip(values.tolist(), weights.tolist(), strict=True):
        length = 1
        while pools and pools[-1][0] < mean:
            last_mean, last_weight, last_length = pools.pop()
            mean = (mean * weight + last_mean * last_weight) / (weight + last_weight)
            weight += last_weight
            length += last_length
        pools.append((mean, weight, length))
    return np.repeat([mean for mean, _, _ in pools], [length for _, _, length in pools])
