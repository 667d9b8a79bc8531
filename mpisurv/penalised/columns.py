"""The columns as a penalty sees them: centred, and on one scale. All rows settle that, once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.kernels.coordinates import add_column_sums
from mpisurv.numerics.quadratic import COLLINEAR

BINARY_SCALE = 0.5  # by its own small spread, a rare 0/1 column would often be chosen for nothing
MOST_IN_ONE_ROW = 0.9  # of a column's variance
FEWEST_TO_DOUBT = 50  # rows

Tiles = Iterator[tuple[slice, Array]]


@dataclass(frozen=True)
class Standardiser:
    """z = (x - centre) factor and then, for each term of several columns, z[span] = z[span] rotation.

    A rotation makes its term's columns orthonormal, so that no baseline level matters. A constant column has the
    factor zero, and so keeps its place and gets no coefficient.
    """

    centre: Floats
    spread: Floats
    factor: Floats
    rotations: dict[range, Floats]
    is_lopsided: Bools  # whether one row holds nearly all of a measurement's variance

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        """One pass. Collective."""
        spans = [span for span in blocks.schema.spans if len(span) > 1]
        found = _Summary.of(blocks, spans)
        variance = np.where(found.greatest > found.least, found.variance, 0.0)
        above = found.greatest - found.mean
        below = found.mean - found.least
        # Only a column with no values between its two extremes has so great a variance.
        has_two_values = np.isclose(variance, above * below, rtol=1e-9, atol=0)
        is_binary = has_two_values & (found.least == 0) & (found.greatest == 1)
        scale = np.where(is_binary, BINARY_SCALE, np.sqrt(variance))
        factor = np.divide(1, scale, out=np.zeros(len(scale)), where=variance > 0)
        rotations = {
            span: _whitener(covariance * np.outer(factor[span], factor[span]))
            for span, covariance in found.covariances.items()
        }
        is_in_one_row = np.maximum(above, below) ** 2 > MOST_IN_ONE_ROW * found.weight * variance
        is_lopsided = is_in_one_row & ~has_two_values & (found.weight >= FEWEST_TO_DOUBT)
        return cls(found.mean, np.sqrt(variance), factor, rotations, is_lopsided)

    def tiles(self, blocks: Blocks, dtype: type) -> Tiles:
        """One pass over z."""
        for rows, x in blocks.tiles():
            z = np.subtract(x, self.centre, out=np.empty(x.shape, dtype), casting="same_kind")
            z *= self.factor.astype(dtype)
            for span, rotation in self.rotations.items():
                z[:, span.start : span.stop] = z[:, span.start : span.stop] @ rotation
            yield rows, z

    def in_own_units(self, slopes: Floats) -> Floats:
        """From coefficients of z, those of x. Both are (fits, p)."""
        slopes = slopes.copy()
        for span, rotation in self.rotations.items():
            slopes[:, span] = slopes[:, span] @ rotation.T
        return slopes * self.factor + 0.0  # which turns -0.0 into 0.0

    def rank(self, span: range) -> int:
        """How many directions a term has."""
        used = self.rotations[span].any(axis=0) if span in self.rotations else self.factor[span.start : span.stop]
        return int(np.count_nonzero(used))


@dataclass(frozen=True)
class _Summary:
    """Of all ranks' rows. `Moments` would hold columns x columns."""

    weight: float
    mean: Floats  # (p,), as are the next three
    variance: Floats
    least: Floats
    greatest: Floats
    covariances: dict[range, Floats]  # within each of some spans of the columns

    @classmethod
    def of(cls, blocks: Blocks, spans: list[range]) -> Self:
        """One pass. Collective."""
        comm = blocks.comm
        weights = blocks.outcomes.weights
        total = float(comm.sum(weights.sum()))
        shift, tiles = _near_the_mean(blocks)
        sums = np.zeros((2, len(shift)))  # of x - shift, and of its square
        maxima = np.full((2, len(shift)), -np.inf)  # of -x, and of x
        products = [np.zeros((len(span), len(span))) for span in spans]
        with np.errstate(invalid="ignore", over="ignore"):
            for rows, x in tiles:
                weight = np.ascontiguousarray(weights[rows])
                add_column_sums(x, shift, weight, sums, maxima)
                for span, product in zip(spans, products, strict=True):
                    own = x[:, span.start : span.stop] - shift[span]
                    product += own.T @ (own * weight[:, None])
        if comm.any(not np.isfinite(sums).all()):
            passes.refuse_bad_cells(blocks)

        mean, square = comm.broadcast(comm.sum(sums)) / total
        negated_least, greatest = comm.max(maxima)
        # All the products go in one Allreduce.
        pooled = comm.broadcast(comm.sum(np.concatenate([np.empty(0), *map(np.ravel, products)]))) / total
        ends = np.cumsum([product.size for product in products], dtype=int)
        covariances = {
            span: flat.reshape(len(span), -1) - np.outer(mean[span], mean[span])
            for span, flat in zip(spans, np.split(pooled, ends), strict=False)
        }
        return cls(total, shift + mean, np.maximum(square - mean**2, 0), -negated_least, greatest, covariances)


def _near_the_mean(blocks: Blocks) -> tuple[Floats, Tiles]:
    """The mean of the ranks' first tiles, about which squares lose no digits; and all the tiles. Collective."""
    tiles = blocks.tiles()
    rows, x = next(tiles, (slice(0, 0), np.empty((0, blocks.schema.width))))
    with np.errstate(invalid="ignore", over="ignore"):
        sums = blocks.comm.broadcast(blocks.comm.sum(np.append(x.sum(axis=0), len(x))))
    return sums[:-1] / sums[-1], chain([(rows, x)], tiles)


def _whitener(covariance: Floats) -> Floats:
    """W with W' covariance W = I, but for columns of zeros, which come last, where it is singular.

    Where it is not, W is the symmetric root, which rounding cannot turn as it can the eigenvectors of equal values.
    """
    values, vectors = np.linalg.eigh(covariance)
    kept = values > COLLINEAR * values[-1]
    whitener = vectors[:, kept] / np.sqrt(values[kept])
    return whitener @ vectors.T if kept.all() else np.pad(whitener, [(0, 0), (0, int(np.sum(~kept)))])
