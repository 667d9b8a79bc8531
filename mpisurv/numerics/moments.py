"""Weighted counts, means and cross-products: all that least squares needs to know of the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.kernels.tiles import add_narrow_products, pack
from mpisurv.parallel.comm import Comm

PACKED_ROWS = 1024  # few enough to stay in cache between the packing and BLAS
NARROW = 20  # columns, up to which a plain loop beats BLAS
BAND_ROWS = 128  # of a matrix that is changed in place


@dataclass(frozen=True)
class Moments:
    """Of the p + 1 columns [x, y]. They add, across tiles, blocks and ranks.

    Cross-products are held about the mean, so a column such as 1e9 + noise loses nothing.
    """

    rows: int  # of positive weight
    weight: float
    mean: Floats  # (p + 1,)
    scatter: Floats  # (p + 1, p + 1): the sum of weight * (row - mean)(row - mean)'

    @classmethod
    def empty(cls, columns: int) -> Self:
        return cls(0, 0.0, np.zeros(columns + 1), np.zeros((columns + 1, columns + 1)))

    @property
    def spread(self) -> Floats:
        """Weighted standard deviations."""
        return np.sqrt(np.maximum(np.diag(self.scatter), 0) / self.weight)

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.rows and other.rows):
            return self if self.rows else other
        weight = self.weight + other.weight
        gap = other.mean - self.mean
        scatter = self.scatter + other.scatter
        add_outer(scatter, gap, gap * (self.weight * other.weight / weight))
        return Moments(self.rows + other.rows, weight, self.mean + gap * (other.weight / weight), scatter)

    def including(self, x: Floats, y: Floats, weight: Floats) -> "Moments":
        """These moments with a tile added. Rows of zero weight cost almost nothing.

        With the tile's cross-products P and sums s taken about the old mean, and W the new total weight:

            new mean = mean + s / W
            new scatter = scatter + P - s s' / W
        """
        first = int(np.argmax(weight > 0))
        if weight[first] <= 0:
            return self
        origin = self.mean if self.rows else np.append(x[first], y[first])
        products, rows = weighted_products(x, y, weight, origin)
        total = self.weight + products[-1, -1]
        sums = products[-1, :-1]
        scatter = self.scatter + products[:-1, :-1]
        add_outer(scatter, sums, -sums / total)
        return Moments(self.rows + rows, total, origin + sums / total, scatter)

    def across(self, comm: Comm) -> "Moments":
        """The sum over all ranks. Collective."""
        if comm.size == 1:
            return self
        totals = comm.sum(np.r_[self.rows, self.weight, self.weight * self.mean])
        if totals[0] == 0:
            return self
        mean = totals[2:] / totals[1]
        gap = self.mean - mean
        scatter = np.outer(gap, gap * self.weight)
        scatter += self.scatter
        return Moments(int(totals[0]), float(totals[1]), mean, comm.sum(scatter))


def add_outer(matrix: Floats, left: Floats, right: Floats) -> None:
    """matrix += left right', with no second matrix of that size."""
    for start in range(0, len(matrix), BAND_ROWS):
        band = slice(start, start + BAND_ROWS)
        matrix[band] += np.outer(left[band], right)


def weighted_products(x: Floats, y: Floats, weight: Floats, origin: Floats) -> tuple[Floats, int]:
    """The weighted cross-products of [x - origin, y - origin, 1] over the rows of positive weight, and their number."""
    products = np.zeros((len(origin) + 1,) * 2)
    if x.shape[1] <= NARROW:
        return products, add_narrow_products(x, y, weight, origin, products)
    packed = np.empty((min(PACKED_ROWS, len(x)), len(origin) + 1))
    row = rows = 0
    while row < len(x):
        row, filled = pack(x, y, weight, origin, row, packed)
        if rows:
            products += packed[:filled].T @ packed[:filled]  # NumPy hands this form to BLAS syrk
        else:  # a wide tile is packed all at once, and so needs no second matrix
            np.matmul(packed[:filled].T, packed[:filled], out=products)
        rows += filled
    return products, rows
