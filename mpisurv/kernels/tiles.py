"""Loops over one tile of covariate rows."""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.compile import (
    FLAGS,
    INDICES,
    INT,
    MATRIX,
    OUT_MATRIX,
    OUT_VECTOR,
    OUT_WORDS,
    VECTOR,
    WORDS,
    kernel,
)

STRIP_ROWS = 256  # few enough that a strip of a narrow tile stays in a core's nearest cache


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


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def add_narrow_products(x: Floats, y: Floats, weight: Floats, origin: Floats, products: Floats) -> int:
    """Add the cross-products of what `pack` would fill. Returns its number of rows.

    BLAS is slow on few columns. Here a strip of rows is turned on its side, so that each product is one long loop.
    """
    columns = x.shape[1]
    strip = np.empty((columns + 2, STRIP_ROWS + 8))  # the padding keeps its lines from sharing places in the cache
    row = rows = 0
    while row < len(x):
        filled = 0
        while row < len(x) and filled < STRIP_ROWS:
            if weight[row] > 0:
                root = np.sqrt(weight[row])
                source = x[row]
                for j in range(columns):
                    strip[j, filled] = root * (source[j] - origin[j])
                strip[columns, filled] = root * (y[row] - origin[columns])
                strip[columns + 1, filled] = root
                filled += 1
            row += 1
        for j in range(len(strip)):
            for k in range(j + 1):
                left, right = strip[j], strip[k]
                total = products[j, k]
                for i in range(filled):
                    total += left[i] * right[i]
                products[j, k] = products[k, j] = total
        rows += filled
    return rows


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


@kernel(MATRIX, FLAGS, VECTOR, MATRIX, OUT_MATRIX, OUT_MATRIX)
def add_powers(x: Floats, kind: Bools, weight: Floats, origins: Floats, sums: Floats, squares: Floats) -> None:
    """With d = x - origin, add weight d to the `sums` and weight d^2 to the `squares`.

    Those and the `origins` are (2, p), with a line for each `kind` of row. An empty `weight` is all ones.
    """
    for i in range(len(x)):
        line = np.int64(kind[i])
        row, origin, own_sums, own_squares = x[i], origins[line], sums[line], squares[line]
        factor = weight[i] if len(weight) else 1.0
        for j in range(len(row)):
            gap = row[j] - origin[j]
            own_sums[j] += factor * gap
            own_squares[j] += factor * gap * gap


@kernel(MATRIX, VECTOR, VECTOR, OUT_VECTOR)
def squared_lengths(x: Floats, centre: Floats, precision: Floats, out: Floats) -> None:
    """out = (x - centre)**2 @ precision"""
    for i in range(len(x)):
        row = x[i]
        total = 0.0
        for j in range(len(row)):
            total += (row[j] - centre[j]) ** 2 * precision[j]
        out[i] = total


@kernel(WORDS, INDICES, OUT_WORDS)
def put_rows(x: Array, places: Ints, out: Array) -> None:
    """out[places] = x, for rows of either precision, which are seen as words of 32 bits."""
    for i in range(len(x)):
        row, target = x[i], out[places[i]]
        for j in range(len(row)):
            target[j] = row[j]


@kernel(MATRIX, INDICES, OUT_MATRIX)
def add_rows_at(x: Floats, slots: Ints, sums: Floats) -> None:
    """sums[slots[i]] += x[i], for each row i"""
    for i in range(len(x)):
        row, total = x[i], sums[slots[i]]
        for j in range(len(row)):
            total[j] += row[j]
