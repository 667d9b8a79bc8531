"""Penalised least squares in a matrix of coefficients, held flat, row by row.

The loss is theta' G theta - 2 cross' theta + total, with G = root' root. The penalty is the nuclear
norm of a matrix with `height` rows or, if `height` is zero, the sum of absolute values.
"""

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.kernels.compile import FLOAT, INT, MATRIX, OUT_VECTOR, VECTOR, kernel

GAP_EVERY = 5  # iterations; the gap costs about as much as one


@kernel(MATRIX, VECTOR, VECTOR)
def sandwich(root: Floats, middle: Floats, vector: Floats) -> Floats:
    """root' diag(middle) root vector, reading each row from memory once."""
    out = np.zeros(len(vector))
    for i in range(len(root)):
        row, total = root[i], 0.0
        for j in range(len(row)):
            total += row[j] * vector[j]
        total *= middle[i]
        for j in range(len(row)):
            out[j] += total * row[j]
    return out


@kernel(VECTOR, INT)
def _wide(flat: Floats, height: int) -> Floats:
    matrix = flat.copy().reshape(height, len(flat) // height)
    return matrix if height <= matrix.shape[1] else np.ascontiguousarray(matrix.T)


@kernel(VECTOR, INT, FLOAT)
def shrink(flat: Floats, height: int, by: float) -> tuple[Floats, float]:
    """Lower each singular value, or each entry, towards zero. Also returns the result's norm."""
    if height == 0:
        sizes = np.maximum(np.abs(flat) - by, 0.0)
        return np.sign(flat) * sizes, sizes.sum()
    matrix = _wide(flat, height)
    squares, vectors = np.linalg.eigh(matrix @ matrix.T)  # quicker than an SVD
    kept = squares > by * by
    values, basis = np.sqrt(squares[kept]), np.ascontiguousarray(vectors[:, kept])
    if not len(values):
        return np.zeros(len(flat)), 0.0
    result = (basis * (1 - by / values)) @ (basis.T @ matrix)
    return (result.ravel() if len(matrix) == height else result.T.copy().ravel()), (values - by).sum()


@kernel(VECTOR, INT)
def dual_norm(flat: Floats, height: int) -> float:
    """The greatest singular value, or the greatest entry."""
    if height == 0:
        return np.abs(flat).max()
    matrix = _wide(flat, height)
    return np.sqrt(max(np.linalg.eigvalsh(matrix @ matrix.T)[-1], 0.0))


@kernel(VECTOR, VECTOR, FLOAT, VECTOR, FLOAT, INT, FLOAT)
def relative_gap(
    theta: Floats, gram_theta: Floats, norm: float, cross: Floats, total: float, height: int, penalty: float
) -> float:
    """The duality gap, as a share of the objective. The dual point is the residual, scaled to be feasible."""
    explained = (cross * theta).sum()
    squares = max(total - 2 * explained + (theta * gram_theta).sum(), 0.0)
    scale = min(1.0, penalty / max(2 * dual_norm(cross - gram_theta, height), 1e-300))
    primal = squares + penalty * norm
    return (primal - 2 * scale * (total - explained) + scale**2 * squares) / max(primal, 1e-300)


@kernel(MATRIX, VECTOR, VECTOR, FLOAT, INT, FLOAT, FLOAT, FLOAT, FLOAT, INT, OUT_VECTOR, OUT_VECTOR)
def prsm(
    root: Floats,
    spectrum: Floats,
    cross: Floats,
    total: float,
    height: int,
    penalty: float,
    alpha: float,
    beta: float,
    tolerance: float,
    most: int,
    theta: Floats,
    multiplier: Floats,
) -> tuple[int, bool]:
    """Strictly contractive Peaceman-Rachford splitting, in place. Returns the iterations, and whether the gap closed.

    The rows of `root` are orthogonal, with squared lengths `spectrum`, so (2G + beta)^-1 is one sandwich.
    With a tolerance of zero, it takes just `most` iterations.
    """
    middle, ones = 2 / (2 * spectrum + beta), np.ones(len(root))
    for iteration in range(1, most + 1):
        side = 2 * cross + beta * theta + multiplier
        smooth = (side - sandwich(root, middle, side)) / beta
        multiplier -= alpha * beta * (smooth - theta)
        theta[:], norm = shrink(smooth - multiplier / beta, height, penalty / beta)
        multiplier -= alpha * beta * (smooth - theta)
        if tolerance and iteration % GAP_EVERY == 0:
            gap = relative_gap(theta, sandwich(root, ones, theta), norm, cross, total, height, penalty)
            if gap < tolerance:
                return iteration, True
    return most, False
