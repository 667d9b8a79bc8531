"""A quadratic loss in the coefficients: all that averaging needs to know of a model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from mpisurv.arrays import Floats, Ints
from mpisurv.numerics.moments import Moments, add_outer

ALWAYS = -1  # the term of a column that is in every candidate
COLLINEAR = 1e-11  # a column is dependent when the earlier ones leave less than this share of its square


@dataclass(frozen=True)
class Quadratic:
    """loss(b) = b' gram b - 2 cross' b + offset"""

    gram: Floats  # (p, p)
    cross: Floats  # (p,)
    offset: float
    terms: Ints  # (p,): the term that each column belongs to, or ALWAYS
    variance: float = 1.0  # of the errors: a useless column lowers the loss by about this much
    rows: int | None = None  # when the loss is a sum of squares, and the variance is just its mean

    def loss(self, fits: Floats) -> Floats:
        """Of one fit (p,), or of each of several (M, p)."""
        return np.vecdot(fits @ self.gram, fits) - 2 * (fits @ self.cross) + self.offset

    def descent(self, fits: Floats) -> Floats:
        """cross - gram b, which is minus half the gradient."""
        return self.cross - fits @ self.gram

    def minimiser(self) -> Floats:
        return np.linalg.solve(self.gram, self.cross)

    def with_variance(self, variance: float) -> Self:
        """A perfect fit has no error variance, so keep it above what rounding leaves in the loss."""
        return replace(self, variance=max(variance, 1e-13 * self.offset, 1e-100))

    def with_residual_variance(self, fit: Floats, rows: int) -> Self:
        return replace(self.with_variance(float(self.loss(fit)) / (rows - len(fit))), rows=rows)


@dataclass(frozen=True)
class Scaling:
    """The coordinates that fits work in: the columns [1, (x - centre) / scale], and y - level."""

    centre: Floats
    scale: Floats
    level: float
    terms: Ints  # of the columns of x

    @classmethod
    def of(cls, moments: Moments, terms: Ints) -> Self:
        return cls(moments.mean[:-1], moments.spread[:-1], float(moments.mean[-1]), terms)

    def least_squares(self, moments: Moments) -> Quadratic:
        """The weighted sum of squared residuals of the rows behind these moments.

        In these coordinates the columns [1, x, y] have the cross-products weight mean mean' + scatter.
        """
        scale = np.append(self.scale, 1.0)
        mean = np.r_[1.0, (moments.mean - np.append(self.centre, self.level)) / scale]  # (p + 2,)
        gram = np.zeros((len(scale), len(scale)))
        np.divide(moments.scatter[:-1, :-1], self.scale, out=gram[1:, 1:])
        gram[1:, 1:] /= self.scale[:, None]
        add_outer(gram, mean[:-1], moments.weight * mean[:-1])
        with_response = moments.weight * mean[-1] * mean
        with_response[1:] += moments.scatter[-1] / scale
        return Quadratic(gram, with_response[:-1], with_response[-1], np.r_[ALWAYS, self.terms])

    def design(self, x: Floats) -> Floats:
        """Rows of x in these coordinates."""
        design = np.ones((len(x), len(self.centre) + 1))
        np.subtract(x, self.centre, out=design[:, 1:])
        design[:, 1:] /= self.scale
        return design

    def unscaled(self, fit: Floats) -> tuple[float, Floats]:
        """The fitted value at the centre, and the slopes in the user's units."""
        return self.level + float(fit[0]), fit[1:] / self.scale


def first_dependent(gram: Floats) -> tuple[int, Ints] | None:
    """The first column that is a linear combination of earlier ones, and those that make it up."""
    if not len(gram):
        return None
    length = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    unit = np.divide(gram, length, order="F")  # the order in which LAPACK can work in place
    unit /= length[:, None]
    factor, failed_at = lapack.dpotrf(unit, lower=True, overwrite_a=True)
    usable = failed_at - 1 if failed_at else len(gram)
    column = int(np.argmax(np.append(np.diag(factor)[:usable] ** 2 < COLLINEAR, True)))
    if column == len(gram):
        return None
    earlier = factor[:column, :column]
    cosines = gram[column, :column] / (length[column] * length[:column])
    shares = solve_triangular(earlier, solve_triangular(earlier, cosines, lower=True), lower=True, trans="T")
    return column, np.flatnonzero(np.abs(shares) > 1e-4)
