"""Loops over the columns that set a row's spread: c and c^2, where c is x standardised and held within +-3."""

from mpisurv.arrays import Floats
from mpisurv.kernels.compile import MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel

REACH = 3.0


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, OUT_VECTOR)
def multiply_clipped(x: Floats, centre: Floats, factor: Floats, linear: Floats, squared: Floats, out: Floats) -> None:
    """out = c @ linear + c^2 @ squared, with c from (x - centre) * factor"""
    for i in range(len(x)):
        row = x[i]
        total = 0.0
        for j in range(len(row)):
            c = (row[j] - centre[j]) * factor[j]
            c = -REACH if c < -REACH else c
            c = REACH if c > REACH else c
            total += c * (linear[j] + c * squared[j])
        out[i] = total


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def add_clipped_rows(x: Floats, centre: Floats, factor: Floats, values: Floats, totals: Floats) -> None:
    """totals += [values @ c, values @ c^2]"""
    linear, squared = totals[0], totals[1]
    for i in range(len(x)):
        row, value = x[i], values[i]
        for j in range(len(row)):
            c = (row[j] - centre[j]) * factor[j]
            c = -REACH if c < -REACH else c
            c = REACH if c > REACH else c
            linear[j] += value * c
            squared[j] += value * c * c
