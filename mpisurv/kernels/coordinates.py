"""Penalised quadratic problems, by coordinate descent; and the sums that standardise their columns."""

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.kernels.compile import FLOAT, INDICES, INT, MATRIX, OUT_MATRIX, OUT_VECTOR, SINGLE_MATRIX, VECTOR, kernel

PLAIN_SWEEPS = 6  # a problem that needs more is ill-conditioned, and gains from overshooting each move
OVERSHOOT = 1.5


@kernel(SINGLE_MATRIX, INDICES, VECTOR, VECTOR, VECTOR, FLOAT, OUT_VECTOR, OUT_VECTOR)
def _sweep(
    metric: Array,
    starts: Ints,
    bounds: Floats,
    lasso: Floats,
    ridge: Floats,
    overshoot: float,
    gradient: Floats,
    slopes: Floats,
) -> float:
    """Move each term once. Returns the greatest change that a move made in its own gradient.

    With h the term's bound, and z = gradient + h b, the new b is z max(0, 1 - lasso / |z|) / (h + ridge).
    """
    greatest = 0.0
    pulled = np.empty(len(slopes))
    for term in range(len(bounds)):
        first, stop = starts[term], starts[term + 1]
        bound = bounds[term] / overshoot
        squares = 0.0
        for j in range(first, stop):
            pulled[j] = gradient[j] + bound * slopes[j]
            squares += pulled[j] * pulled[j]
        length = np.sqrt(squares)
        factor = (1 - lasso[term] / length) / (bound + ridge[term]) if length > lasso[term] else 0.0
        for j in range(first, stop):
            move = factor * pulled[j] - slopes[j]
            if move != 0:
                slopes[j] = factor * pulled[j]
                greatest = max(greatest, abs(move) * bounds[term])
                row = metric[j]
                for k in range(len(gradient)):
                    gradient[k] -= move * row[k]
    return greatest


@kernel(INDICES, VECTOR)
def _not_zero(starts: Ints, slopes: Floats) -> tuple[Ints, Ints, Ints]:
    """Those terms; their columns; and their starts among those columns."""
    terms = np.empty(len(starts), np.int64)
    columns = np.empty(len(slopes), np.int64)
    own_starts = np.zeros(len(starts), np.int64)
    count = width = 0
    for term in range(len(starts) - 1):
        if slopes[starts[term]] != 0:
            for column in range(starts[term], starts[term + 1]):
                columns[width] = column
                width += 1
            terms[count] = term
            count += 1
            own_starts[count] = width
    return terms[:count], columns[:width], own_starts[: count + 1]


@kernel(SINGLE_MATRIX, INDICES, VECTOR, VECTOR, VECTOR, FLOAT, INT, OUT_VECTOR, OUT_VECTOR)
def descend(
    metric: Array,
    starts: Ints,
    bounds: Floats,
    lasso: Floats,
    ridge: Floats,
    tolerance: float,
    most: int,
    gradient: Floats,
    slopes: Floats,
) -> int:
    """In place, minimise -g'd + d'Hd / 2 + the sum over terms of lasso |b| + ridge |b|^2 / 2, where b = slopes + d.

    Term t has the columns from starts[t] to starts[t + 1], and `bounds` holds the greatest eigenvalue of each one's
    block of H. A sweep over all terms alternates with sweeps over those that are not zero, in a copy of their part
    of H, which is small enough to stay in cache. Returns the sweeps.
    """
    sweeps = 1
    while _sweep(metric, starts, bounds, lasso, ridge, 1.0, gradient, slopes) > tolerance and sweeps < most:
        active, columns, own_starts = _not_zero(starts, slopes)
        part = np.empty((len(columns), len(columns)), np.float32)
        for i in range(len(columns)):
            for j in range(len(columns)):
                part[i, j] = metric[columns[i], columns[j]]
        own_bounds, own_lasso, own_ridge = bounds[active], lasso[active], ridge[active]
        own_gradient, own_slopes = gradient[columns], slopes[columns]

        change = np.inf
        while change > tolerance and sweeps < most:
            sweeps += 1
            overshoot = OVERSHOOT if sweeps > PLAIN_SWEEPS else 1.0
            change = _sweep(part, own_starts, own_bounds, own_lasso, own_ridge, overshoot, own_gradient, own_slopes)

        for i in range(len(columns)):
            move, row = own_slopes[i] - slopes[columns[i]], metric[columns[i]]
            slopes[columns[i]] = own_slopes[i]
            for k in range(len(gradient)):
                gradient[k] -= move * row[k]
        sweeps += 1
    return sweeps


@kernel(MATRIX, VECTOR, VECTOR, OUT_MATRIX, OUT_MATRIX)
def add_column_sums(x: Floats, shift: Floats, weight: Floats, sums: Floats, maxima: Floats) -> None:
    """Both are (2, p): each column's weighted sums of x - shift and of its square; and its greatest -x and x."""
    total, squares = sums[0], sums[1]
    negated_least, greatest = maxima[0], maxima[1]
    for i in range(len(x)):
        row, mass = x[i], weight[i]
        for j in range(len(row)):
            value = row[j] - shift[j]
            total[j] += mass * value
            squares[j] += mass * value * value
        for j in range(len(row)):
            negated_least[j] = -row[j] if -row[j] > negated_least[j] else negated_least[j]
            greatest[j] = row[j] if row[j] > greatest[j] else greatest[j]
