"""Scans of records for the Cox partial likelihood. They run through each stratum from its latest time to its earliest.

At each time the events come last. At the very last, `deaths` holds their number d and `failed` their weight W; both are
zero elsewhere. `risk` is weight x exp(x'b), and is negative for a late entry. Its running sum is the risk set's: it
starts from `at_risk`, and again from zero at each record that is `fresh`, as the first of a new stratum.

Efron's event j, of 0 to d - 1, sees the risk set less g = j / d of the events. With s0 and s1 the risk set's sums of
risk and of risk x, and e0 and e1 the events', it has the denominator E = s0 - g e0 and the mean m = (s1 - g e1) / E.
Breslow's has g = 0. Each counts W / d times.

Fine and Gray's risk sets also hold rows that have left. Their part of s0 is `staying`, and of s1 `staying_rows`, at
each record. Cox's have none, and those arrays are empty.
"""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.kernels.compile import (
    BOOL,
    FLAGS,
    FLOAT,
    INT,
    MATRIX,
    OUT_MATRIX,
    OUT_VECTOR,
    SIGNS,
    VECTOR,
    kernel,
)

RECORDS = (VECTOR, FLAGS, VECTOR, VECTOR, FLAGS, BOOL)  # staying, event, deaths, failed, fresh, efron
RUN_SPREAD = 1e-3  # how far the denominators of one run of ties may differ; the error is its fourth power / 30


@kernel(VECTOR, FLAGS, FLAGS, VECTOR, OUT_VECTOR)
def count_deaths(time: Floats, event: Bools, fresh: Bools, weight: Floats, out: Floats) -> None:
    """An empty `weight` is all ones."""
    count = 0.0
    for i in range(len(time)):
        count += event[i] * (weight[i] if len(weight) else 1.0)
        if i + 1 < len(time) and time[i + 1] == time[i] and not fresh[i + 1]:
            out[i] = 0.0
        else:
            out[i] = count
            count = 0.0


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
def tie_sums(count: float, share: float, efron: bool) -> tuple[float, float, float, float, float, float]:
    """With g = j / count and v = 1 / (1 - g share), the sums over j < count of log v, v, g v, v^2, g v^2, (g v)^2.

    The `share` is e0 / s0, so that v = s0 / E. A run of like terms is summed by Gauss's two-point rule, so the time
    does not grow with the count.
    """
    if count == 1 or not efron:
        return 0.0, count, 0.0, count, 0.0, 0.0
    logs = hazard = escaped = square = mixed = tied = done = 0.0
    while done < count:
        reach = RUN_SPREAD * (count / abs(share) - done)
        run = min(np.floor(reach), count - done) if reach > 2 else min(2.0, count - done)
        for side in (-1.0, 1.0):
            gone = (done + (run - 1) / 2 + side * np.sqrt((run * run - 1) / 12)) / count
            inverse = 1 / (1 - gone * share)
            weight = run / 2
            logs -= weight * np.log1p(-gone * share)
            hazard += weight * inverse
            escaped += weight * gone * inverse
            square += weight * inverse**2
            mixed += weight * gone * inverse**2
            tied += weight * (gone * inverse) ** 2
        done += run
    return logs, hazard, escaped, square, mixed, tied


@kernel(VECTOR, *RECORDS, FLOAT)
def log_denominators(
    risk: Floats,
    staying: Floats,
    event: Bools,
    deaths: Floats,
    failed: Floats,
    fresh: Bools,
    efron: bool,
    at_risk: float,
) -> float:
    """The sum over events of log E."""
    total = failing = 0.0
    product = 1.0
    for i in range(len(risk)):
        at_risk = risk[i] if fresh[i] else at_risk + risk[i]
        failing += risk[i] * event[i]
        s0 = at_risk + staying[i] if len(staying) else at_risk
        # One logarithm serves many events. And whether a record is an event takes no branch, which would mispredict.
        is_plain = failed[i] == 1
        product *= s0 if is_plain else 1.0
        if not 1e-20 < product < 1e250:
            total += np.log(product)
            product = 1.0
        if failed[i] != is_plain:
            total += failed[i] * np.log(s0)
        if deaths[i] > 1:
            total -= failed[i] / deaths[i] * tie_sums(deaths[i], failing / s0, efron)[0]
        failing *= deaths[i] == 0
    return total + np.log(product)


@kernel(VECTOR, *RECORDS, FLOAT, VECTOR, INT, BOOL, OUT_VECTOR)
def hazard_steps(
    risk: Floats,
    staying: Floats,
    event: Bools,
    deaths: Floats,
    failed: Floats,
    fresh: Bools,
    efron: bool,
    at_risk: float,
    clock: Floats,
    power: int,
    own: bool,
    out: Floats,
) -> float:
    """Steps whose `sum_from_earliest` is the sum over events of clock^power / E, up to each record's time.

    The power is 0, 1 or 2. For a record's `own` hazard, tied events leave out the share g that they escape.
    Returns the first stratum's whole sum.
    """
    failing = total = 0.0
    in_first = True
    before_events = -1  # the stratum's last record before the present run of events
    for i in range(len(risk)):
        if fresh[i]:
            at_risk = 0.0
            in_first = False
            before_events = -1
        at_risk += risk[i]
        failing += risk[i] * event[i]
        s0 = at_risk + staying[i] if len(staying) else at_risk
        is_last = deaths[i] != 0
        weight = (1.0 if power == 0 else clock[i] if power == 1 else clock[i] ** 2) * failed[i]
        out[i] = step = weight / (s0 if is_last else 1.0)  # zero for most records, with no branch to mispredict
        if deaths[i] > 1:
            _, hazard, escaped, _, _, _ = tie_sums(deaths[i], failing / s0, efron)
            unit = step / deaths[i]
            step = unit * hazard
            out[i] = unit * (hazard - own * escaped)
            if before_events >= 0:
                out[before_events] += unit * own * escaped
        if in_first:
            total += step
        failing *= not is_last
        before_events = i if is_last | (not event[i]) else before_events
    return total


@kernel(VECTOR, VECTOR, VECTOR, FLAGS, FLOAT, FLOAT)
def worst_cancellation(
    risk: Floats, entering: Floats, deaths: Floats, fresh: Bools, at_risk: float, subtracted: float
) -> float:
    """The greatest ratio, at any event, of the running sum of `entering` to that of `risk`."""
    worst = 0.0
    for i in range(len(risk)):
        if fresh[i]:
            at_risk = subtracted = 0.0
        at_risk += risk[i]
        subtracted += entering[i]
        if deaths[i]:
            ratio = abs(subtracted / at_risk)
            worst = np.inf if np.isnan(ratio) else max(worst, ratio)
    return worst


@kernel(OUT_VECTOR, FLAGS, FLOAT)
def sum_from_latest(values: Floats, fresh: Bools, total: float) -> None:
    """In place, within each stratum, and in the first from `total`."""
    for i in range(len(values)):
        total = values[i] = values[i] if fresh[i] else total + values[i]


@kernel(OUT_VECTOR, FLAGS)
def sum_from_earliest(values: Floats, fresh: Bools) -> None:
    """In place, within each stratum."""
    total = 0.0
    for i in range(len(values) - 1, -1, -1):
        total = values[i] = total + values[i]
        if fresh[i]:
            total = 0.0


@kernel(MATRIX, VECTOR, VECTOR, FLAGS, BOOL, OUT_VECTOR, VECTOR, OUT_MATRIX)
def scan_rows(
    x: Floats,
    centre: Floats,
    factor: Floats,
    fresh: Bools,
    from_earliest: bool,
    total: Floats,
    multiple: Floats,
    out: Floats,
) -> None:
    """out = multiple x the running `total` of factor (x - centre) within each stratum. Both may be empty."""
    for step in range(len(x)):
        i = len(x) - 1 - step if from_earliest else step
        row, value = x[i], factor[i]
        if fresh[i] and not from_earliest:
            total[:] = 0.0
        if value:
            for j in range(len(row)):
                total[j] += value * (row[j] - centre[j])
        if len(out):
            target, times = out[i], multiple[i]
            for j in range(len(row)):
                target[j] = times * total[j]
        if fresh[i] and from_earliest:
            total[:] = 0.0
