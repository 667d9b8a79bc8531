"""Loops over a tile of a formula's columns. Those that are built lie along rows, so that their loops vectorise."""

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import INDICES, MATRICES, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel

RUN = 256  # values at a time, which then stay in the first cache


@kernel(VECTOR, MATRIX, MATRICES, OUT_MATRIX)
def piecewise_cubics(x: Floats, pieces: Floats, powers: Floats, out: Floats) -> None:
    """out[c] = the sum over pieces k of powers[k, c] @ (d, d^2, d^3), which is how much the function rises on each.

    pieces[k] is an origin and two ends, and d is x, held between those ends, less that origin.
    """
    for start in range(0, len(x), RUN):
        values = x[start : start + RUN]
        for c in range(len(out)):
            total = out[c, start : start + RUN]
            total[:] = 0.0
            for k in range(len(pieces)):
                origin, lower, upper = pieces[k, 0], pieces[k, 1], pieces[k, 2]
                linear, square, cube = powers[k, c, 0], powers[k, c, 1], powers[k, c, 2]
                for i in range(len(values)):
                    d = values[i] if values[i] > lower else lower
                    d = (d if d < upper else upper) - origin
                    total[i] += d * (linear + d * (square + d * cube))


@kernel(VECTOR, VECTOR, VECTOR, OUT_MATRIX)
def mark_intervals(x: Floats, lower: Floats, upper: Floats, out: Floats) -> None:
    """out[c, i] = whether lower[c] <= x[i] <= upper[c]"""
    for c in range(len(out)):
        marks, least, greatest = out[c], lower[c], upper[c]
        for i in range(len(x)):
            marks[i] = 1.0 if (x[i] >= least) & (x[i] <= greatest) else 0.0


@kernel(MATRIX, INDICES, INDICES, OUT_MATRIX)
def copy_columns(x: Floats, sources: Ints, targets: Ints, out: Floats) -> None:
    """out[:, targets] = x[:, sources]. Each index holds runs, as (start, stop) of a source and (start) of a target."""
    for i in range(len(x)):
        for run in range(len(targets)):
            source = x[i, sources[2 * run] : sources[2 * run + 1]]
            target = out[i, targets[run] :]
            for j in range(len(source)):
                target[j] = source[j]


@kernel(MATRIX, INDICES, INDICES, OUT_MATRIX)
def copy_rows_to_columns(built: Floats, sources: Ints, targets: Ints, out: Floats) -> None:
    """out[:, targets] = built[sources].T"""
    for start in range(0, len(out), RUN // 8):
        target = out[start : start + RUN // 8]
        for j in range(len(sources)):
            source, column = built[sources[j], start : start + RUN // 8], abs(targets[j])
            for i in range(len(source)):
                target[i, column] = source[i]


@kernel(MATRIX, INDICES, VECTOR, VECTOR, OUT_VECTOR)
def add_multiples(built: Floats, sources: Ints, centre: Floats, slopes: Floats, out: Floats) -> None:
    """out += (built[sources].T - centre) @ slopes"""
    for j in range(len(sources)):
        source, middle, slope = built[sources[j]], centre[j], slopes[j]
        for i in range(len(out)):
            out[i] += (source[i] - middle) * slope


@kernel(MATRIX, INDICES, VECTOR, VECTOR, OUT_VECTOR)
def weighted_sums(built: Floats, sources: Ints, centre: Floats, values: Floats, out: Floats) -> None:
    """out = values @ (built[sources].T - centre)"""
    for j in range(len(sources)):
        source, middle, total = built[sources[j]], centre[j], 0.0
        for i in range(len(values)):
            total += (source[i] - middle) * values[i]
        out[j] = total
