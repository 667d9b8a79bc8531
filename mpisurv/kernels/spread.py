"""Loops over the columns that set a row's spread: c and c^2, where c = (x - centre) factor, held within +-3."""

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


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def add_sums(
    x: Floats, centre: Floats, factor: Floats, precision: Floats, imputed: Floats, excess: Floats, totals: Floats
) -> None:
    """totals += [precision @ (x - centre), imputed @ (x - centre), excess @ c, excess @ c^2]"""
    by_precision, by_imputed, linear, squared = totals[0], totals[1], totals[2], totals[3]
    for i in range(len(x)):
        row = x[i]
        own_precision, own_imputed, own_excess = precision[i], imputed[i], excess[i]
        for j in range(len(row)):
            centred = row[j] - centre[j]
            c = _held(centred * factor[j])
            by_precision[j] += own_precision * centred
            by_imputed[j] += own_imputed * centred
            linear[j] += own_excess * c
            squared[j] += own_excess * c * c


@kernel(MATRIX, VECTOR, VECTOR, OUT_MATRIX)
def fill_powers(x: Floats, centre: Floats, factor: Floats, out: Floats) -> None:
    """out = [c, c^2]"""
    for i in range(len(x)):
        row = x[i]
        linear = out[i, : len(row)]
        squared = out[i, len(row) :]
        for j in range(len(row)):
            c = _held((row[j] - centre[j]) * factor[j])
            linear[j] = c
            squared[j] = c * c
