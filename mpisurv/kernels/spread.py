"""Loops over the columns that set a row's spread: c and c^2, where c is x standardised and held within +-3.

`columns` holds a row each of centres, of 1 / scale, and then of any coefficients.
"""

from mpisurv.arrays import Floats
from mpisurv.kernels.compile import FLOAT, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel

REACH = 3.0


@kernel(FLOAT)
def _held(value: float) -> float:
    value = value if value > -REACH else -REACH
    return value if value < REACH else REACH


@kernel(MATRIX, MATRIX, OUT_VECTOR, OUT_VECTOR)
def multiply_both(x: Floats, columns: Floats, fitted: Floats, log_spread: Floats) -> None:
    """fitted = (x - centre) @ slopes, and log_spread = c @ linear + c^2 @ squared"""
    centre, factor, slopes, linear, squared = columns[0], columns[1], columns[2], columns[3], columns[4]
    for i in range(len(x)):
        row = x[i]
        location = scale = 0.0
        for j in range(len(row)):
            centred = row[j] - centre[j]
            c = _held(centred * factor[j])
            location += centred * slopes[j]
            scale += c * (linear[j] + c * squared[j])
        fitted[i] = location
        log_spread[i] = scale


@kernel(MATRIX, MATRIX, VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def add_both(x: Floats, columns: Floats, first: Floats, second: Floats, third: Floats, totals: Floats) -> None:
    """totals += [first @ (x - centre), second @ (x - centre), third @ c, third @ c^2]"""
    centre, factor = columns[0], columns[1]
    by_first, by_second, linear, squared = totals[0], totals[1], totals[2], totals[3]
    for i in range(len(x)):
        row, one, two, three = x[i], first[i], second[i], third[i]
        for j in range(len(row)):
            centred = row[j] - centre[j]
            c = _held(centred * factor[j])
            by_first[j] += one * centred
            by_second[j] += two * centred
            linear[j] += three * c
            squared[j] += three * c * c


@kernel(MATRIX, MATRIX, OUT_MATRIX)
def fill_powers(x: Floats, columns: Floats, out: Floats) -> None:
    """out = [c, c^2]"""
    centre, factor = columns[0], columns[1]
    for i in range(len(x)):
        row, linear, squared = x[i], out[i, : x.shape[1]], out[i, x.shape[1] :]
        for j in range(len(row)):
            c = _held((row[j] - centre[j]) * factor[j])
            linear[j] = c
            squared[j] = c * c
