"""Sums from which large terms are taken out again, and leave nothing behind."""

import math

from mpisurv.arrays import Floats


def grid_for(total: float) -> float:
    """A power of two, for `coarse`. The `total` bounds the sum of all the terms' sizes, on all ranks."""
    return math.ldexp(4.0, math.frexp(total)[1])


def coarse(values: Floats, grid: float) -> Floats:
    """Rounded to the spacing of the floats at `grid`, so that any sum or difference of them is exact.

    What is left, values - coarse, is 1e-15 of the total at most, and so its own rounding does not show.
    """
    return (values + grid) - grid
