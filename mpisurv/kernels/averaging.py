"""The last pass over x of an averaged fit. It waits on memory, so it does much with a row at once."""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import FLOAT, MATRIX, OUT_VECTOR, VECTOR, kernel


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
