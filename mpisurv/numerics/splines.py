"""Natural cubic splines: cubic between their knots, smooth across them, and straight beyond the outer two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial
from typing import Self

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.kernels.expansion import piecewise_cubics

DEGREE = 3


@dataclass(frozen=True)
class SplineBasis:
    """C functions, each a polynomial on each of the K + 1 pieces that K knots make, and zero at the first knot."""

    knots: Floats  # (K,)
    powers: Floats  # (K + 1, C, 3): of (x - the piece's origin)^1..3, which is its left knot, or else the first

    @classmethod
    def natural(cls, knots: Sequence[float]) -> Self:
        """The columns of R's `ns`, given all its knots in order."""
        distinct = np.unique(knots)
        padded = np.r_[[knots[0]] * DEGREE, knots, [knots[-1]] * DEGREE]
        # (K, B-splines, 3), less the first B-spline, which stands for the intercept
        taylor = np.stack(
            [_b_splines(padded, distinct, order)[:, 1:] / factorial(order) for order in (1, 2, 3)], axis=2
        )

        # As R does, take the combinations with no curvature at either end from a QR decomposition.
        end_curvatures = taylor[[0, -1], :, 1]
        unbent = np.linalg.qr(end_curvatures.T, mode="complete").Q[:, 2:]
        at_knots = np.einsum("kbp,bc->kcp", taylor, unbent)

        powers = np.concatenate([at_knots[:1], at_knots])
        powers[[0, -1], :, 1:] = 0
        return cls(distinct, powers)

    @classmethod
    def bends(cls, knots: Sequence[float]) -> Self:
        """For each inner knot, the spline that is 1 there and 0 at the other knots, which must all differ."""
        basis = cls.natural(knots)
        to_bends = np.linalg.inv(basis._at_knots()[1:])[:, :-1]
        return replace(basis, powers=np.ascontiguousarray(np.einsum("kcp,cd->kdp", basis.powers, to_bends)))

    def evaluate(self, x: Floats, out: Floats) -> None:
        """`out` is (C, rows)."""
        piecewise_cubics(x, self._pieces, self.powers, out)

    def line(self) -> Floats:
        """(C,): the coefficients that make a `natural` basis into the straight line x - first knot."""
        conditions = np.concatenate([self._at_knots(), self.powers[1:, :, 0] * np.ptp(self.knots)])
        wanted = np.append(self.knots - self.knots[0], np.full(len(self.knots), np.ptp(self.knots)))
        return np.linalg.lstsq(conditions, wanted)[0]

    @cached_property
    def _pieces(self) -> Floats:
        """(K + 1, 3): the origin and the two ends of each."""
        knots = self.knots
        return np.column_stack([np.append(knots[0], knots), np.append(-np.inf, knots), np.append(knots, np.inf)])

    def _at_knots(self) -> Floats:
        """(K, C)"""
        values = np.empty((self.powers.shape[1], len(self.knots)))
        self.evaluate(self.knots, values)
        return values.T


def _b_splines(knots: Floats, x: Floats, order: int) -> Floats:
    """(len(x), B-splines): their derivatives of this order, from the right but at the last knot. De Boor's recursion:

    B[i, d] = (x - t[i]) S[i] + (t[i + d + 1] - x) S[i + 1],   B'[i, d] = d (S[i] - S[i + 1]),
    where S[i] = B[i, d - 1] / (t[i + d] - t[i]).
    """
    interval = np.minimum(np.searchsorted(knots, x, side="right") - 1, len(knots) - DEGREE - 2)
    values = np.eye(len(knots) - 1)[interval]
    for degree in range(1, DEGREE + 1):
        widths = knots[degree:] - knots[:-degree]
        scaled = np.divide(values, widths, out=np.zeros_like(values), where=widths > 0)
        if degree > DEGREE - order:
            values = degree * (scaled[:, :-1] - scaled[:, 1:])
        else:
            rising = x[:, None] - knots[: -degree - 1]
            falling = knots[degree + 1 :] - x[:, None]
            values = rising * scaled[:, :-1] + falling * scaled[:, 1:]
    return values
