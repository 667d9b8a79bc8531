"""Scans of Cox's records that leave rows for BLAS to multiply into the information. risk_sets.py has the notation."""

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.kernels.compile import INT, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel
from mpisurv.kernels.risk_sets import RECORDS, tie_sums

SMALLEST = 1e-300  # a sum of risks that can be divided by


@kernel(VECTOR, VECTOR, MATRIX, INT, OUT_VECTOR)
def with_stayers(running: Floats, staying: Floats, staying_rows: Floats, i: int, out: Floats) -> None:
    for j in range(len(out) - 1):
        out[j] = running[j] + staying_rows[i, j]
    out[-1] = running[-1] + staying[i]


@kernel(MATRIX, VECTOR, VECTOR, MATRIX, VECTOR, *RECORDS, VECTOR, INT, OUT_MATRIX, OUT_MATRIX)
def pack_means(
    x: Floats,
    centre: Floats,
    factor: Floats,
    staying_rows: Floats,
    risk: Floats,
    staying: Floats,
    event: Bools,
    deaths: Floats,
    failed: Floats,
    fresh: Bools,
    efron: bool,
    clock: Floats,
    power: int,
    sums: Floats,
    out: Floats,
) -> int:
    """Fill `out` with rows whose cross-product is the sum over events of clock^power m m'. Returns how many.

    A record adds factor (x - centre) to s1. `sums` carries [s1, s0] and [e1, e0] from one call to the next.
    `out` needs two rows for each record.
    """
    width, filled = x.shape[1], 0
    running, failing = sums[0], sums[1]
    whole = np.empty(width + 1) if len(staying) else running
    for i in range(len(x)):
        row, value = x[i], factor[i]
        tied = efron and event[i] and deaths[i] != 1
        if fresh[i]:
            running[:] = 0.0
        for j in range(width):
            running[j] += value * (row[j] - centre[j])
        running[width] += risk[i]
        if tied:
            for j in range(width):
                failing[j] += value * (row[j] - centre[j])
            failing[width] += risk[i]
        if not deaths[i]:
            continue
        if len(staying):
            with_stayers(running, staying, staying_rows, i, whole)
        weight = (1.0 if power == 0 else clock[i] if power == 1 else clock[i] ** 2) * failed[i]
        if not tied:
            a = np.sqrt(weight) / whole[width]
            target = out[filled]
            for j in range(width):
                target[j] = a * whole[j]
            if failing[width]:  # the others that tie with this event have no weight
                failing[:] = 0.0
            filled += 1
        else:  # the sum is (a s1 - b e1)(a s1 - b e1)' + (c e1)(c e1)'
            square, mixed, both = tie_sums(deaths[i], failing[width] / whole[width], efron)[3:]
            unit = np.sqrt(weight / deaths[i]) / whole[width]
            a = unit * np.sqrt(square)
            b = unit * mixed / np.sqrt(square)
            c = unit * np.sqrt(max(both - mixed**2 / square, 0.0))
            for j in range(width):
                out[filled, j] = a * whole[j] - b * failing[j]
                out[filled + 1, j] = c * failing[j]
            failing[:] = 0.0
            filled += 2
    return filled


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, *RECORDS[1:], VECTOR, INT, OUT_MATRIX, OUT_MATRIX)
def pack_deviations(
    x: Floats,
    centre: Floats,
    risk: Floats,
    hazards: Floats,
    event: Bools,
    deaths: Floats,
    failed: Floats,
    fresh: Bools,
    efron: bool,
    clock: Floats,
    power: int,
    sums: Floats,
    out: Floats,
) -> int:
    """Fill `out` with rows whose cross-product is the information, if risk sets only grow. Returns how many.

    The information is the sum over events of the risk set's scatter about its mean, times clock^power / E. By Welford's
    rule, a row of risk r that joins a set adds

        r s0 / (s0 + r) d d',    with d = x - s1 / s0

    to that scatter. It does so for every event that it sees, which multiplies this by its own H, in `hazards`.
    So one product serves, where `pack_means` needs a second, and nothing is lost by subtracting them.

    Efron's tied events join a set of their own, of which the share 1 - g is at risk. With s0 the others' risk, and d
    the gap between the two means, the sets together have a further scatter of s0 (1 - g) e0 / E d d'.

    `sums` is as in `pack_means`, and `out` needs one row more than x.
    """
    width, filled = x.shape[1], 0
    others, failing = sums[0], sums[1]
    for i in range(len(x)):
        if fresh[i]:
            others[:] = 0.0
        is_tied = efron and event[i] and deaths[i] != 1
        joined = failing if is_tied or failing[width] else others  # a tie that has begun may still count as one death
        row, value = x[i], risk[i]
        target = out[filled]
        before = joined[width]
        joined[width] += value
        has_mean = before > SMALLEST
        inverse = 1 / before if has_mean else 0.0
        root = np.sqrt(value * hazards[i] * (before / joined[width])) if has_mean else 0.0
        for j in range(width):
            centred = row[j] - centre[j]
            target[j] = root * (centred - joined[j] * inverse)
            joined[j] += value * centred
        filled += root > 0
        if not (deaths[i] and failing[width]):
            continue

        s0, e0 = others[width], failing[width]
        if s0 > SMALLEST and e0 > SMALLEST:
            whole = s0 + e0
            _, hazard, escaped, square, mixed, _ = tie_sums(deaths[i], e0 / whole, efron)
            unit = clock[i] ** power * failed[i] / (deaths[i] * whole)
            # The events' own H has unit (hazard - escaped) from this time. The gap has unit (square - mixed) instead.
            gap_hazard = hazards[i] + unit * (square - mixed - hazard + escaped)
            root = np.sqrt(max(gap_hazard * s0 * (e0 / whole), 0.0))
            for j in range(width):
                out[filled, j] = root * (failing[j] / e0 - others[j] / s0)
            filled += 1
        for j in range(width + 1):
            others[j] += failing[j]
            failing[j] = 0.0
    return filled
