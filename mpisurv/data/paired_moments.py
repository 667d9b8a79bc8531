"""The moments of the rows under two weightings, from one reading of each row."""

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.data.blocks import Blocks, Part
from mpisurv.kernels.tiles import pack_twice
from mpisurv.numerics.moments import NARROW, PACKED_ROWS, Moments, add_outer

# The columns at which this pays. Past them, the products take nearly all the time, and their matrices the memory.
PAIRED_WIDTHS = range(NARROW + 1, 501)


def paired_moments(blocks: Blocks, part: Part, response: Floats, first: Array, second: Array) -> list[Moments]:
    """NaN if a cell of any row is not finite. Each array here has a line for each weighting."""
    width = len(blocks.schema.columns)
    origins = np.zeros((2, width + 1))
    packed = np.empty((2, PACKED_ROWS, width + 2))
    products = np.zeros((2, width + 2, width + 2))  # of [x - origin, response - origin, 1]
    counts = np.zeros(2, np.int64)
    for rows, x in blocks.tiles(part):
        y = response[rows]
        weights = np.array([first[rows], second[rows]], float)
        for line in np.flatnonzero(counts == 0).tolist():
            if total := weights[line].sum():  # the first rows' mean is near enough that of all to lose nothing
                origins[line] = np.append(weights[line] @ x, weights[line] @ y) / total
        start = 0
        while start < len(x):
            start, filled, is_finite = pack_twice(x, y, weights, origins, start, packed)
            for line, count in enumerate(filled):
                some = packed[line, :count]
                products[line] += some.T @ some  # NumPy hands this form to BLAS syrk
            counts += filled
            if not is_finite:
                products[:] = np.nan
    return list(map(_about_mean, products, origins, counts.tolist()))


def _about_mean(products: Floats, origin: Floats, rows: int) -> Moments:
    weight = products[-1, -1]
    if weight == 0:
        return Moments.empty(len(origin) - 1)
    sums = products[-1, :-1]
    scatter = products[:-1, :-1].copy()
    add_outer(scatter, sums, -sums / weight)
    return Moments(rows, weight, origin + sums / weight, scatter)
