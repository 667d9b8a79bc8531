"""Scans for the Cox partial likelihood, from the latest time back to the earliest.

Records with the same time form a group, and group k ends before record `ends[k]`. A `fresh` group
starts a stratum, so nothing is carried into it.
"""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.compile import BOOL, FLAGS, FLOAT, INDICES, INT, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel


@kernel(VECTOR, FLAGS, FLOAT, OUT_VECTOR)
def running_sums(terms: Floats, fresh: Bools, carried: float, out: Floats) -> None:
    for k in range(len(terms)):
        carried = out[k] = terms[k] if fresh[k] else carried + terms[k]


@kernel(VECTOR, VECTOR, VECTOR, BOOL, OUT_MATRIX)
def tie_terms(at_risk: Floats, failing: Floats, deaths: Floats, efron: bool, out: Floats) -> float:
    """From each time's sums of exp(x'b), over its risk set and over its events. Returns the sum of log denominators.

    Under Efron, event j of d sees the risk set less j / d of the events. With s1 and e1 the same two sums
    of exp(x'b) x, out[:, k] is: the hazard; the part of it that the events themselves escape; and a, b, c
    such that the sum of mean * mean' is (a s1 - b e1)(a s1 - b e1)' + (c e1)(c e1)'.
    """
    total = 0.0
    for k in range(len(deaths)):
        count, whole = deaths[k], at_risk[k]
        if count == 0:
            out[:, k] = 0.0
        elif count == 1 or not efron:
            total += count * np.log(whole)
            out[0, k], out[1, k], out[2, k], out[3, k], out[4, k] = count / whole, 0, np.sqrt(count) / whole, 0, 0
        else:
            hazard = escaped = square = mixed = tied = 0.0
            for j in range(int(count)):
                gone = j / count
                inverse = 1 / (1 - gone * failing[k] / whole)
                total += np.log(whole / inverse)
                hazard, escaped = hazard + inverse, escaped + gone * inverse
                square, mixed, tied = square + inverse**2, mixed + gone * inverse**2, tied + (gone * inverse) ** 2
            out[0, k], out[1, k], out[2, k] = hazard / whole, escaped / whole, np.sqrt(square) / whole
            out[3, k], out[4, k] = mixed / np.sqrt(square) / whole, np.sqrt(max(tied - mixed**2 / square, 0)) / whole
    return total


@kernel(MATRIX, VECTOR, FLAGS, INDICES, FLAGS, MATRIX, VECTOR, INT, OUT_VECTOR, OUT_MATRIX)
def pack_means(
    x: Floats,
    risk: Floats,
    event: Bools,
    ends: Ints,
    fresh: Bools,
    terms: Floats,
    weight: Floats,
    start: int,
    carried: Floats,
    out: Floats,
) -> tuple[int, int]:
    """From group `start`, fill `out` with rows whose cross-product is the sum of weight * mean * mean'.

    `carried` is s1, the running sum of risk * x. Returns the group to go on from, and the rows filled.
    """
    width = x.shape[1]
    failing = np.zeros(width)
    group, filled = start, 0
    while group < len(ends) and filled + 2 <= len(out):
        if fresh[group]:
            carried[:] = 0.0
        tied = terms[3, group] != 0
        for record in range(ends[group - 1] if group else 0, ends[group]):
            row, value = x[record], risk[record]
            for j in range(width):
                carried[j] += value * row[j]
            if tied and event[record]:
                for j in range(width):
                    failing[j] += value * row[j]
        if terms[2, group] != 0:
            root, target = np.sqrt(weight[group]), out[filled]
            a, b, c = root * terms[2, group], root * terms[3, group], root * terms[4, group]
            for j in range(width):
                target[j] = a * carried[j] - b * failing[j]
            filled += 1
            if tied:
                for j in range(width):
                    out[filled, j], failing[j] = c * failing[j], 0.0
                filled += 1
        group += 1
    return group, filled


@kernel(MATRIX, VECTOR, VECTOR, INDICES, OUT_MATRIX)
def add_to_groups(x: Floats, centre: Floats, risk: Floats, slots: Ints, sums: Floats) -> None:
    """sums[slots[i]] += risk[i] * (x[i] - centre)"""
    for i in range(len(x)):
        row, total, value = x[i], sums[slots[i]], risk[i]
        for j in range(len(row)):
            total[j] += value * (row[j] - centre[j])


@kernel(MATRIX, VECTOR, INDICES, OUT_MATRIX)
def place_rows(x: Floats, centre: Floats, places: Ints, out: Floats) -> None:
    """out[places[i]] = x[i] - centre"""
    for i in range(len(x)):
        row, target = x[i], out[places[i]]
        for j in range(len(row)):
            target[j] = row[j] - centre[j]
