"""Loops over one tile of covariate rows."""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.compile import (
    FLAGS,
    INDICES,
    INT,
    MATRIX,
    OUT_INDICES,
    OUT_MATRICES,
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


@kernel(VECTOR, INT, OUT_INDICES)
def _next_weighted(weight: Floats, start: int, found: Ints) -> tuple[int, int]:
    """Fill `found` with the rows of positive weight from `start`. Returns the row to go on from, and their number."""
    row = start
    count = 0
    while row < len(weight) and count < len(found):
        found[count] = row  # written over if it has no weight, which is quicker than a branch
        count += weight[row] > 0
        row += 1
    return row, count


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, INT, OUT_MATRIX)
def pack(x: Floats, y: Floats, weight: Floats, origin: Floats, start: int, out: Floats) -> tuple[int, int]:
    """Fill `out` with sqrt(weight) * [x - origin, y - origin, 1] for the rows of positive weight from `start`.

    Returns the row to go on from, and the number of rows filled.
    """
    columns = x.shape[1]
    rows = np.empty(len(out), np.int64)
    start, filled = _next_weighted(weight, start, rows)
    for line in range(filled):
        row = rows[line]
        root = np.sqrt(weight[row])
        source, target = x[row], out[line]
        for j in range(columns):
            target[j] = root * (source[j] - origin[j])
        target[columns] = root * (y[row] - origin[columns])
        target[columns + 1] = root
    return start, filled


@kernel(MATRIX, VECTOR, MATRIX, MATRIX, INT, OUT_MATRICES)
def pack_twice(
    x: Floats, y: Floats, weights: Floats, origins: Floats, start: int, out: Floats
) -> tuple[int, tuple[int, int], bool]:
    """As `pack`, for two lines of weights and of origins, until either line of `out` is full.

    Returns the row to go on from, the rows filled in each line, and whether every row that it passed was finite.
    """
    columns = x.shape[1]
    first_origin, second_origin = origins[0], origins[1]
    row = start
    first_filled = second_filled = 0
    zero = 0.0
    while row < len(x) and max(first_filled, second_filled) < out.shape[1]:
        source = x[row]
        first, second = out[0, first_filled], out[1, second_filled]
        first_root, second_root = np.sqrt(weights[0, row]), np.sqrt(weights[1, row])
        for j in range(columns):
            cell = source[j]
            first[j] = first_root * (cell - first_origin[j])
            second[j] = second_root * (cell - second_origin[j])
            zero += cell * 0.0  # NaN for an infinite or NaN cell
        first[columns] = first_root * (y[row] - first_origin[columns])
        second[columns] = second_root * (y[row] - second_origin[columns])
        first[columns + 1] = first_root
        second[columns + 1] = second_root
        # A row of no weight is written over, which is quicker than a branch.
        first_filled += first_root > 0
        second_filled += second_root > 0
        row += 1
    return row, (first_filled, second_filled), zero == 0.0


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def add_narrow_products(x: Floats, y: Floats, weight: Floats, origin: Floats, products: Floats) -> int:
    """Add the cross-products of what `pack` would fill. Returns its number of rows.

    BLAS is slow on few columns. Here a strip of rows is turned on its side, so that each product is one long loop.
    """
    columns = x.shape[1]
    strip = np.empty((columns + 2, STRIP_ROWS + 8))  # the padding keeps its lines from sharing places in the cache
    rows = np.empty(STRIP_ROWS, np.int64)
    start = count = 0
    while start < len(x):
        start, filled = _next_weighted(weight, start, rows)
        for line in range(filled):
            row = rows[line]
            root = np.sqrt(weight[row])
            source = x[row]
            for j in range(columns):
                strip[j, line] = root * (source[j] - origin[j])
            strip[columns, line] = root * (y[row] - origin[columns])
            strip[columns + 1, line] = root
        for j in range(len(strip)):
            for k in range(j + 1):
                left, right = strip[j], strip[k]
                total = products[j, k]
                for i in range(filled):
                    total += left[i] * right[i]
                products[j, k] = products[k, j] = total
        count += filled
    return count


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


@kernel(WORDS, INDICES, INDICES, OUT_WORDS)
def put_rows(x: Array, rows: Ints, places: Ints, out: Array) -> None:
    """out[places] = x[rows], for rows of either precision, which are seen as words of 32 bits."""
    for i in range(len(rows)):
        row, target = x[rows[i]], out[places[i]]
        for j in range(len(row)):
            target[j] = row[j]


@kernel(MATRIX, INDICES, OUT_MATRIX)
def add_rows_at(x: Floats, slots: Ints, sums: Floats) -> None:
    """sums[slots[i]] += x[i], for each row i"""
    for i in range(len(x)):
        row, total = x[i], sums[slots[i]]
        for j in range(len(row)):
            total[j] += row[j]
