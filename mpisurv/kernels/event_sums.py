"""Scans of Cox's records for residuals and for the errors of curves. risk_sets.py has the notation."""

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.kernels.compile import (
    FLAGS,
    FLOAT,
    MATRIX,
    OUT_MATRICES,
    OUT_MATRIX,
    VECTOR,
    kernel,
)
from mpisurv.kernels.information import with_stayers
from mpisurv.kernels.risk_sets import RECORDS, tie_sums


@kernel(MATRIX, VECTOR, VECTOR, MATRIX, VECTOR, *RECORDS, OUT_MATRIX, OUT_MATRICES)
def means_at_events(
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
    sums: Floats,
    out: Floats,
) -> None:
    """At each time's last record, three sums over its events, into `out` (3, records, p). `sums` is as in `pack_means`.

    They are those of m / E, of (1 - g) m / E, and of m / W.
    """
    width = x.shape[1]
    running, failing = sums[0], sums[1]
    whole = np.empty(width + 1) if len(staying) else running
    for i in range(len(x)):
        row, value = x[i], factor[i]
        if fresh[i]:
            running[:] = 0.0
        for j in range(width):
            running[j] += value * (row[j] - centre[j])
        running[width] += risk[i]
        if event[i]:
            for j in range(width):
                failing[j] += value * (row[j] - centre[j])
            failing[width] += risk[i]
        if deaths[i]:
            if len(staying):
                with_stayers(running, staying, staying_rows, i, whole)
            _, hazard, escaped, square, mixed, both = tie_sums(deaths[i], failing[width] / whole[width], efron)
            inverse = 1 / whole[width]
            unit, share = failed[i] / deaths[i] * inverse, 1 / deaths[i]
            step, own_step, mean = out[0, i], out[1, i], out[2, i]
            for j in range(width):
                s1, e1 = whole[j] * inverse, failing[j] * inverse
                step[j] = unit * (s1 * square - e1 * mixed)
                own_step[j] = unit * (s1 * (square - mixed) - e1 * (mixed - both))
                mean[j] = share * (s1 * hazard - e1 * escaped)
            failing[:] = 0.0


@kernel(FLAGS, VECTOR, FLAGS, OUT_MATRIX, OUT_MATRICES)
def accumulate_means(event: Bools, deaths: Floats, fresh: Bools, carried: Floats, means: Floats) -> None:
    """From the earliest record on, turn the `means_at_events` into each record's own, in place.

    means[0] becomes A, the sum of m / E up to its time, and means[2] its time's mean m, if it is an event.
    `carried` (3, p) takes A, a tied event's A and that mean on to the next call, which has the later records.
    """
    running, of_events, mean = carried[0], carried[1], carried[2]
    for i in range(len(event) - 1, -1, -1):
        step, own_step, own_mean = means[0, i], means[1, i], means[2, i]
        if deaths[i]:
            for j in range(len(running)):
                of_events[j] = running[j] + own_step[j]
                running[j] += step[j]
                mean[j] = own_mean[j]
        source = of_events if event[i] else running
        for j in range(len(running)):
            step[j] = source[j]
            own_mean[j] = mean[j]
        if fresh[i]:
            running[:] = 0.0


@kernel(MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, OUT_MATRIX, OUT_MATRIX)
def score_terms(
    x: Floats, centre: Floats, observed: Floats, expected: Floats, risk: Floats, hazards: Floats, means: Floats
) -> None:
    """In place, the means m become observed (x - m), and the `hazards` A become that - expected x + risk A."""
    for i in range(len(x)):
        row, score, schoenfeld = x[i], hazards[i], means[i]
        for j in range(len(row)):
            centred = row[j] - centre[j]
            schoenfeld[j] = observed[i] * (centred - schoenfeld[j])
            score[j] = schoenfeld[j] - expected[i] * centred + risk[i] * score[j]


@kernel(VECTOR, *RECORDS[1:], FLOAT, OUT_MATRIX)
def variance_steps(
    risk: Floats,
    event: Bools,
    deaths: Floats,
    failed: Floats,
    fresh: Bools,
    efron: bool,
    at_risk: float,
    out: Floats,
) -> None:
    """At each time's last record, three sums over its events, into `out`: of 1 / E^2, of g / E^2 and of 1 / (W E)."""
    failing = 0.0
    for i in range(len(risk)):
        at_risk = risk[i] if fresh[i] else at_risk + risk[i]
        failing += risk[i] * event[i]
        if deaths[i]:
            _, hazard, _, square, mixed, _ = tie_sums(deaths[i], failing / at_risk, efron)
            unit = failed[i] / deaths[i] / at_risk / at_risk
            out[0, i], out[1, i], out[2, i] = unit * square, unit * mixed, hazard / (deaths[i] * at_risk)
            failing = 0.0
