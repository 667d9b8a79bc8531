"""The first and the last pass over x of an averaged fit. Both wait on memory, so each does much with a row at once."""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import FLOAT, INT, MATRIX, OUT_MATRICES, OUT_VECTOR, VECTOR, kernel


@kernel(MATRIX, VECTOR, MATRIX, MATRIX, INT, OUT_MATRICES)
def pack_twice(
    x: Floats, y: Floats, weights: Floats, origins: Floats, start: int, out: Floats
) -> tuple[int, tuple[int, int], bool]:
    """As `tiles.pack`, for two lines of weights and of origins, until either line of `out` is full.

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


@kernel(MATRIX, VECTOR, VECTOR, MATRIX, FLOAT, FLOAT, FLOAT, OUT_VECTOR)
def fit_and_screen(
    x: Floats, y: Floats, weight: Floats, columns: Floats, level: float, limit: float, widest: float, fitted: Floats
) -> Ints:
    """fitted = (x - centre) @ slopes. Returns the rows that may sway the largest model, whose level this is.

    `columns` has a line each of centres, of 1 / scale^2, of the slopes, and of the largest model's. In the notation of
    `fitted_and_swaying`, (1 - h)^2 is over 1 - 2 h, so a row that sways has h (w r^2 + 2 limit) > limit.
    """
    centre, precision, slopes, largest_slopes = columns[0], columns[1], columns[2], columns[3]
    suspects = np.empty(len(x), np.int64)
    count = 0
    for i in range(len(x)):
        row = x[i]
        own = largest = length = 0.0
        for j in range(len(row)):
            gap = row[j] - centre[j]
            own += gap * slopes[j]
            largest += gap * largest_slopes[j]
            length += gap * gap * precision[j]
        fitted[i] = own
        most_leverage = weight[i] * (1 + length) * widest
        if most_leverage * (weight[i] * (y[i] - level - largest) ** 2 + 2 * limit) > limit:
            suspects[count] = i
            count += 1
    return suspects[:count]
