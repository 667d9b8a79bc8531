"""Absolute risks from each cause's cumulative hazard, and the running sums behind restricted means.

`hazards` is (causes, rows, nodes), with the event of interest first. Run j lies between nodes j - 1 and j.
`behind` is (causes, rows): the hazard that each row has already come through, which does not count.

In a run, cause k's hazard rises by l_k, and L is their sum. With S the chance of no event before it,

    F_k += S (1 - exp(-L)) l_k / L,        S *= exp(-L)

Where a share f of l_k has passed, F_k has made the share (1 - exp(-L f)) / (1 - exp(-L)) of that rise.
That is exact if the hazards are proportional within the run, and never falls as time goes on.
"""

import math

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import FLOAT, INDICES, INT, MATRICES, MATRIX, OUT_MATRICES, OUT_VECTOR, VECTOR, kernel

CERTAIN = 1e100  # stands for an infinite hazard
SERIES = 0.02  # below this, eight terms are exact to rounding, and far quicker than expm1


@kernel(FLOAT, FLOAT, FLOAT)
def _rise(start: float, end: float, behind: float) -> float:
    """From `start`, or from `behind` if that is higher, to `end`."""
    rise = (end if end < CERTAIN else CERTAIN) - (start if start > behind else behind)
    return rise if rise > 0 else 0.0


@kernel(MATRICES, MATRIX, INT, OUT_VECTOR, OUT_VECTOR)
def _walk(hazards: Floats, behind: Floats, row: int, totals: Floats, rates: Floats) -> None:
    """Each run's total L, and its rate S (1 - exp(-L)) / L, at which any cause's hazard becomes risk."""
    totals[:] = 0
    for cause in range(len(hazards)):
        own, past = hazards[cause, row], behind[cause, row]
        for j in range(1, len(own)):
            totals[j] += _rise(own[j - 1], own[j], past)
    for j in range(len(totals)):  # (1 - exp(-x)) / x by its series, in a loop of its own so that it vectorises
        x = totals[j]
        tail = 1 / 120 - x * (1 / 720 - x * (1 / 5040 - x * (1 / 40320)))
        rates[j] = 1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * tail)))
    free = 1.0
    for j in range(len(totals)):
        total, rate = totals[j], rates[j]
        if total < SERIES:
            rates[j] = free * rate
            free *= 1 - rate * total
        else:
            failing = -math.expm1(-total)
            rates[j] = free * failing / total
            free *= 1 - failing


@kernel(MATRICES, MATRIX, MATRICES, INDICES, OUT_MATRICES)
def risks_at(hazards: Floats, behind: Floats, reached: Floats, runs: Ints, risks: Floats) -> None:
    """At some times, each in one of the `runs`, by when the hazards have `reached` (causes, rows, times).

    `risks` has that shape too, or holds only the first causes.
    """
    totals, rates = np.empty(hazards.shape[2]), np.empty(hazards.shape[2])
    path = np.zeros(hazards.shape[2])  # the risk at each node
    for row in range(hazards.shape[1]):
        _walk(hazards, behind, row, totals, rates)
        for cause in range(len(risks)):
            own, past = hazards[cause, row], behind[cause, row]
            risk = 0.0
            for j in range(1, len(own)):
                risk += rates[j] * _rise(own[j - 1], own[j], past)
                path[j] = risk
            for at, j in enumerate(runs):
                rise = _rise(own[j - 1], own[j], past)
                part = _rise(own[j - 1], reached[cause, row, at], past)
                share = math.expm1(-totals[j] * (part / rise)) / math.expm1(-totals[j]) if part < rise else 1.0
                risks[cause, row, at] = min(path[j - 1] + share * (path[j] - path[j - 1]), path[j], 1.0)


@kernel(MATRICES, MATRIX, OUT_VECTOR)
def hazard_at_half(hazards: Floats, behind: Floats, found: Floats) -> None:
    """The event's own cumulative hazard when its risk reaches one half, or NaN."""
    totals, rates = np.empty(hazards.shape[2]), np.empty(hazards.shape[2])
    for row in range(hazards.shape[1]):
        _walk(hazards, behind, row, totals, rates)
        own, past = hazards[0, row], behind[0, row]
        lacking = 0.5
        found[row] = np.nan
        for j in range(1, len(own)):
            rise = _rise(own[j - 1], own[j], past)
            if rates[j] * rise >= lacking:
                share = lacking / (rates[j] * rise)
                passed = min(-math.log1p(share * math.expm1(-totals[j])) / totals[j], 1.0)
                found[row] = max(own[j - 1], past) + passed * rise
                break
            lacking -= rates[j] * rise


@kernel(MATRICES, MATRIX, VECTOR, MATRIX, VECTOR, OUT_VECTOR)
def area_left(hazards: Floats, behind: Floats, nodes: Floats, shares: Floats, since: Floats, areas: Floats) -> None:
    """The area under one minus the first causes' risks, from each row's time `since` to the last node.

    `shares` is (those causes, nodes): the mean of f over each run's time. With every cause, the area is that under S.
    The risk runs ahead of f, by L f (1 - f) / 2 if L is small.
    """
    totals, rates = np.empty(hazards.shape[2]), np.empty(hazards.shape[2])
    for row in range(hazards.shape[1]):
        _walk(hazards, behind, row, totals, rates)
        area = _rise(nodes[0], nodes[-1], since[row])
        for cause in range(len(shares)):
            own, past, mean = hazards[cause, row], behind[cause, row], shares[cause]
            risk = 0.0
            for j in range(1, len(own)):
                gain = rates[j] * _rise(own[j - 1], own[j], past)
                share = mean[j] * (1 + (1 - mean[j]) * totals[j] / (3 + totals[j]))
                area -= _rise(nodes[j - 1], nodes[j], since[row]) * (risk + share * gain)
                risk += gain
        areas[row] = area


@kernel(VECTOR, VECTOR, OUT_VECTOR)
def discounted_sums(values: Floats, factors: Floats, sums: Floats) -> None:
    """sums[j] = values[j] + factors[j] * sums[j - 1]"""
    total = 0.0
    for j in range(len(values)):
        total = values[j] + factors[j] * total
        sums[j] = total
