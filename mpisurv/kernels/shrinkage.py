"""Penalised least squares in a flat vector of coefficients.

The loss is theta' G theta - 2 cross' theta + total, with G = root' root. The root may have fewer columns than theta
has entries: the rest belong to pixels that never vary. The penalty is the nuclear norm of the matrix theta[cells],
which is no taller than it is wide, or, if there are no cells, the sum of absolute values.
"""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import FLOAT, INDEX_MATRIX, INT, MATRIX, OUT_VECTOR, VECTOR, kernel

GAP_EVERY = 5  # iterations; the gap costs about as much as one


@kernel(MATRIX, VECTOR, VECTOR)
def sandwich(root: Floats, middle: Floats, vector: Floats) -> Floats:
    """root' diag(middle) root vector, reading each row from memory once.

    Four rows at a time share their passes over the vector and the result, which is half as fast again.
    """
    out = np.zeros(len(vector))
    in_fours = len(root) - len(root) % 4
    for i in range(0, in_fours, 4):
        a, b, c, d = root[i], root[i + 1], root[i + 2], root[i + 3]
        on_a = on_b = on_c = on_d = 0.0
        for j in range(len(a)):
            on_a += a[j] * vector[j]
            on_b += b[j] * vector[j]
            on_c += c[j] * vector[j]
            on_d += d[j] * vector[j]
        on_a *= middle[i]
        on_b *= middle[i + 1]
        on_c *= middle[i + 2]
        on_d *= middle[i + 3]
        for j in range(len(a)):
            out[j] += on_a * a[j] + on_b * b[j] + on_c * c[j] + on_d * d[j]
    for i in range(in_fours, len(root)):
        row, total = root[i], 0.0
        for j in range(len(row)):
            total += row[j] * vector[j]
        total *= middle[i]
        for j in range(len(row)):
            out[j] += total * row[j]
    return out


@kernel(VECTOR, INDEX_MATRIX)
def _unfolded(flat: Floats, cells: Ints) -> Floats:
    return flat[cells.ravel()].reshape(cells.shape)


@kernel(VECTOR, INDEX_MATRIX, FLOAT)
def shrink(flat: Floats, cells: Ints, by: float) -> tuple[Floats, float]:
    """Lower each singular value, or each entry, towards zero. Also returns the result's norm.

    With M M' = U diag(s^2) U', the result is U diag(max(1 - by / s, 0)) U' M. That is quicker than an SVD.
    """
    if not cells.size:
        sizes = np.maximum(np.abs(flat) - by, 0.0)
        return np.sign(flat) * sizes, sizes.sum()
    matrix = _unfolded(flat, cells)
    squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    kept = squares > by * by
    values = np.sqrt(squares[kept])
    shrunk = np.zeros(len(flat))
    if len(values):
        basis = np.ascontiguousarray(vectors[:, kept])
        shrunk[cells.ravel()] = ((basis * (1 - by / values)) @ (basis.T @ matrix)).ravel()
    return shrunk, (values - by).sum()


@kernel(VECTOR, INDEX_MATRIX)
def dual_norm(flat: Floats, cells: Ints) -> float:
    """The greatest singular value, or the greatest entry."""
    if not cells.size:
        return np.abs(flat).max()
    matrix = _unfolded(flat, cells)
    return np.sqrt(max(np.linalg.eigvalsh(matrix @ matrix.T)[-1], 0.0))


@kernel(VECTOR, VECTOR, FLOAT, VECTOR, FLOAT, INDEX_MATRIX, FLOAT)
def relative_gap(
    theta: Floats, gram_theta: Floats, norm: float, cross: Floats, total: float, cells: Ints, strength: float
) -> float:
    """The duality gap, as a share of the objective. The dual point is the residual, scaled to be feasible."""
    explained = (cross * theta).sum()
    squares = max(total - 2 * explained + (theta * gram_theta).sum(), 0.0)
    scale = min(1.0, strength / max(2 * dual_norm(cross - gram_theta, cells), 1e-300))
    primal = squares + strength * norm
    return (primal - 2 * scale * (total - explained) + scale**2 * squares) / max(primal, 1e-300)


@kernel(MATRIX, VECTOR, VECTOR, FLOAT, INDEX_MATRIX, FLOAT, FLOAT, FLOAT, FLOAT, INT, OUT_VECTOR, OUT_VECTOR)
def prsm(
    root: Floats,
    spectrum: Floats,
    cross: Floats,
    total: float,
    cells: Ints,
    strength: float,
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
        theta[:], norm = shrink(smooth - multiplier / beta, cells, strength / beta)
        multiplier -= alpha * beta * (smooth - theta)
        if tolerance and iteration % GAP_EVERY == 0:
            gap = relative_gap(theta, sandwich(root, ones, theta), norm, cross, total, cells, strength)
            if gap < tolerance:
                return iteration, True
    return most, False
