"""Scans of one stratum's records for the Cox partial likelihood. They run from the latest time to the earliest.

At each time the events come last, and `deaths` holds their number at the very last, and zero elsewhere.
`risk` is exp(x'b), and is negative for a late entry. Its running sum is the risk set's, and starts from `at_risk`.
"""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.compile import (
    BOOL,
    FLAGS,
    FLOAT,
    INDICES,
    INT,
    MATRIX,
    OUT_MATRIX,
    OUT_VECTOR,
    SIGNS,
    VECTOR,
    kernel,
)

RUN_SPREAD = 1e-3  # how far the denominators of one run of ties may differ; the error is its fourth power / 30


@kernel(VECTOR, FLAGS, OUT_VECTOR)
def count_deaths(time: Floats, event: Bools, out: Floats) -> None:
    count = 0.0
    for i in range(len(time)):
        count += event[i]
        if i + 1 < len(time) and time[i + 1] == time[i]:
            out[i] = 0.0
        else:
            out[i], count = count, 0.0


@kernel(VECTOR, FLAGS, SIGNS, FLOAT, OUT_VECTOR)
def survival_before(time: Floats, event: Bools, sign: Array, at_risk: float, out: Floats) -> float:
    """The Kaplan-Meier curve just before each record's time. Returns its final value.

    This scan alone runs from the earliest record, and `at_risk` counts the rows at risk there.
    """
    surviving = 1.0
    for i in range(len(time) - 1, -1, -1):
        out[i] = out[i + 1] if i + 1 < len(time) and time[i + 1] == time[i] else surviving
        if event[i]:
            surviving *= 1 - 1 / at_risk
        at_risk -= sign[i]
    return surviving


@kernel(FLOAT, FLOAT, BOOL)
def _tie_sums(count: float, share: float, efron: bool) -> tuple[float, float, float, float, float, float]:
    """With g = j / count and v = 1 / (1 - g share), the sums over j < count of log v, v, g v, v^2, g v^2, (g v)^2.

    Under Efron, event j sees the risk set less g of the events, who hold `share` of its risk. A run of
    like terms is summed by Gauss's two-point rule, so the time does not grow with the count.
    """
    if count == 1 or not efron:
        return 0.0, count, 0.0, count, 0.0, 0.0
    logs = hazard = escaped = square = mixed = tied = done = 0.0
    while done < count:
        reach = RUN_SPREAD * (count / abs(share) - done)
        run = min(np.floor(reach), count - done) if reach > 2 else min(2.0, count - done)
        for side in (-1.0, 1.0):
            gone = (done + (run - 1) / 2 + side * np.sqrt((run * run - 1) / 12)) / count
            inverse, weight = 1 / (1 - gone * share), run / 2
            logs -= weight * np.log1p(-gone * share)
            hazard, escaped = hazard + weight * inverse, escaped + weight * gone * inverse
            square, mixed = square + weight * inverse**2, mixed + weight * gone * inverse**2
            tied += weight * (gone * inverse) ** 2
        done += run
    return logs, hazard, escaped, square, mixed, tied


@kernel(VECTOR, FLAGS, VECTOR, BOOL, FLOAT)
def log_denominators(risk: Floats, event: Bools, deaths: Floats, efron: bool, at_risk: float) -> float:
    total = failing = 0.0
    for i in range(len(risk)):
        at_risk, failing = at_risk + risk[i], failing + risk[i] * event[i]
        if deaths[i]:
            total += deaths[i] * np.log(at_risk)
            if deaths[i] > 1:
                total -= _tie_sums(deaths[i], failing / at_risk, efron)[0]
            failing = 0.0
    return total


@kernel(VECTOR, FLAGS, VECTOR, BOOL, FLOAT, VECTOR, INT, BOOL, OUT_VECTOR)
def cumulative_hazards(
    risk: Floats,
    event: Bools,
    deaths: Floats,
    efron: bool,
    at_risk: float,
    clock: Floats,
    power: int,
    own: bool,
    out: Floats,
) -> float:
    """out = the sum of clock^power x hazard, up to each record's time. Returns the sum over all times.

    The power is 0, 1 or 2. For a record's `own` hazard, tied events leave out what they escape of their time's.
    """
    failing = total = 0.0
    first = 0  # of the present run of events
    for i in range(len(risk)):
        at_risk, failing, out[i] = at_risk + risk[i], failing + risk[i] * event[i], 0.0
        if deaths[i]:
            weight = (1.0 if power == 0 else clock[i] if power == 1 else clock[i] ** 2) / at_risk
            hazard, escaped = _tie_sums(deaths[i], failing / at_risk, efron)[1:3] if deaths[i] > 1 else (1.0, 0.0)
            out[i], total, failing = weight * (hazard - own * escaped), total + weight * hazard, 0.0
            if first:
                out[first - 1] += weight * own * escaped
        if deaths[i] or not event[i]:
            first = i + 1
    for i in range(len(risk) - 2, -1, -1):
        out[i] += out[i + 1]
    return total


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, FLAGS, VECTOR, BOOL, VECTOR, OUT_MATRIX, OUT_MATRIX)
def pack_means(
    x: Floats,
    centre: Floats,
    factor: Floats,
    risk: Floats,
    event: Bools,
    deaths: Floats,
    efron: bool,
    weight: Floats,
    sums: Floats,
    out: Floats,
) -> int:
    """Fill `out` with rows whose cross-product is the sum over events of weight x mean x mean'. Returns how many.

    The mean is x's over the risk set. `sums` carries [factor (x - centre), risk] from one call to the next,
    summed over the risk set and over the present time's events. `out` needs two rows for each record.
    """
    width, filled = x.shape[1], 0
    running, failing = sums[0], sums[1]
    for i in range(len(x)):
        row, value, tied = x[i], factor[i], efron and event[i] and deaths[i] != 1
        for j in range(width):
            running[j] += value * (row[j] - centre[j])
        running[width] += risk[i]
        if tied:
            for j in range(width):
                failing[j] += value * (row[j] - centre[j])
            failing[width] += risk[i]
        if deaths[i] and not tied:
            a, target = np.sqrt(weight[i] * deaths[i]) / running[width], out[filled]
            for j in range(width):
                target[j] = a * running[j]
            filled += 1
        elif deaths[i]:  # the sum is (a running - b failing)(a running - b failing)' + (c failing)(c failing)'
            square, mixed, both = _tie_sums(deaths[i], failing[width] / running[width], efron)[3:]
            unit = np.sqrt(weight[i]) / running[width]
            a, b = unit * np.sqrt(square), unit * mixed / np.sqrt(square)
            c = unit * np.sqrt(max(both - mixed**2 / square, 0.0))
            for j in range(width):
                out[filled, j], out[filled + 1, j] = a * running[j] - b * failing[j], c * failing[j]
            failing[:] = 0.0
            filled += 2
    return filled


@kernel(MATRIX, VECTOR, VECTOR, INDICES, OUT_MATRIX)
def add_to_slots(x: Floats, centre: Floats, risk: Floats, slots: Ints, sums: Floats) -> None:
    """sums[slots[i]] += risk[i] * (x[i] - centre)"""
    for i in range(len(x)):
        row, total, value = x[i], sums[slots[i]], risk[i]
        for j in range(len(row)):
            total[j] += value * (row[j] - centre[j])
