"""Loops over one tile of covariate rows."""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.compile import FLAGS, INDICES, INT, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel


@kernel(MATRIX)
def all_finite(x: Floats) -> bool:
    cells = x.ravel()
    total = 0.0
    for i in range(cells.size):
        total += cells[i] * 0.0  # NaN for an infinite or NaN cell
    return total == 0.0


@kernel(VECTOR, FLAGS)
def sum_where(values: Floats, chosen: Bools) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] if chosen[i] else 0.0
    return total


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, INT, OUT_MATRIX)
def pack(x: Floats, y: Floats, weight: Floats, origin: Floats, start: int, out: Floats) -> tuple[int, int]:
    """Fill `out` with sqrt(weight) * [x - origin, y - origin, 1] for the rows of positive weight from `start`.

    Returns the row to go on from, and the number of rows filled.
    """
    columns = x.shape[1]
    row, filled = start, 0
    while row < len(x) and filled < len(out):
        if weight[row] > 0:
            root = np.sqrt(weight[row])
            source, target = x[row], out[filled]
            for j in range(columns):
                target[j] = root * (source[j] - origin[j])
            target[columns] = root * (y[row] - origin[columns])
            target[columns + 1] = root
            filled += 1
        row += 1
    return row, filled


@kernel(MATRIX, VECTOR, VECTOR, OUT_VECTOR)
def multiply(x: Floats, centre: Floats, slopes: Floats, out: Floats) -> None:
    """out = (x - centre) @ slopes"""
    for i in range(len(x)):
        row = x[i]
        total = 0.0
        for j in range(len(row)):
            total += (row[j] - centre[j]) * slopes[j]
        out[i] = total


@kernel(MATRIX, VECTOR, VECTOR, OUT_VECTOR)
def add_weighted_rows(x: Floats, centre: Floats, values: Floats, total: Floats) -> None:
    """total += values @ (x - centre)"""
    for i in range(len(x)):
        row, value = x[i], values[i]
        for j in range(len(row)):
            total[j] += (row[j] - centre[j]) * value


@kernel(MATRIX, VECTOR, VECTOR, OUT_VECTOR)
def squared_lengths(x: Floats, centre: Floats, precision: Floats, out: Floats) -> None:
    """out = (x - centre)**2 @ precision"""
    for i in range(len(x)):
        row = x[i]
        total = 0.0
        for j in range(len(row)):
            total += (row[j] - centre[j]) ** 2 * precision[j]
        out[i] = total


@kernel(MATRIX, INDICES, OUT_MATRIX)
def add_rows_at(x: Floats, slots: Ints, sums: Floats) -> None:
    """sums[slots[i]] += x[i], for each row i"""
    for i in range(len(x)):
        row, total = x[i], sums[slots[i]]
        for j in range(len(row)):
            total[j] += row[j]
