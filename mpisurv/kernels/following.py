"""Newton's method for Cox, compiled whole, to follow the maximum as subjects arrive one by one.

The records are those of risk_sets.py, with Efron's ties and no late entry. Copies are written as
loops, because Numba takes seconds to compile an assignment to a slice.
"""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.compile import BOOL, FLAGS, FLOAT, INDICES, MATRIX, OUT_MATRICES, OUT_MATRIX, VECTOR, kernel
from mpisurv.kernels.information import pack_means
from mpisurv.kernels.risk_sets import count_deaths, hazard_steps, sum_from_earliest

REUSED_STEPS, MOST_STEPS = 4, 10
NEARLY_THERE = 5e-5  # after a step this short, the next is likely to be the last
LEAST_PIVOT = 1e-6


@kernel(MATRIX, FLAGS, VECTOR, FLAGS, VECTOR, BOOL, OUT_MATRIX)
def _score(
    x: Floats, event: Bools, deaths: Floats, fresh: Bools, point: Floats, informed: bool, information: Floats
) -> Floats:
    """At the slopes `point`. If `informed`, it also fills in the information.

    With r a row's relative risk, H its cumulative hazard, and m the mean of x over an event's risk set:

        score = sum (event - r H) x        information = sum r H x x' - sum m m'
    """
    rows, width = x.shape
    hazards = np.empty(rows)
    nothing = np.empty(0)  # for weights and entries
    risk = x @ point
    start = 0
    shift = -np.inf  # the stratum's greatest predictor, so that no exponential overflows
    for i in range(rows):
        shift = max(shift, risk[i])
        if i + 1 == rows or fresh[i + 1]:
            for earlier in range(start, i + 1):
                risk[earlier] = np.exp(risk[earlier] - shift)
            start = i + 1
            shift = -np.inf
    records = risk, nothing, event, deaths, deaths, fresh, True
    hazard_steps(*records, 0.0, nothing, 0, True, hazards)
    sum_from_earliest(hazards, fresh)
    if informed:
        packed = np.empty((2 * rows, width))
        sums = np.zeros((2, width + 1))
        filled = pack_means(x, np.zeros(width), risk, packed[:0], *records, nothing, 0, sums, packed)
        means = packed[:filled].T @ packed[:filled]
        for i in range(rows):
            for j in range(width):
                packed[i, j] = risk[i] * hazards[i] * x[i, j]
        np.subtract(packed[:rows].T @ x, means, information)
    residuals = risk  # in its place
    for i in range(rows):
        residuals[i] = event[i] - risk[i] * hazards[i]
    return residuals @ x


@kernel(OUT_MATRIX, FLOAT)
def _invert(matrix: Floats, least_pivot: float) -> bool:
    """In place, by sweeping each column in turn. False unless the matrix is safely positive definite."""
    size = len(matrix)
    for k in range(size):
        least_pivot = max(least_pivot, LEAST_PIVOT * matrix[k, k])
    for k in range(size):
        pivot = matrix[k, k]
        matrix[k, k] = 1.0
        if not pivot > least_pivot:
            return False
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k:
                multiple = matrix[i, k]
                matrix[i, k] = 0.0
                for j in range(size):
                    matrix[i, j] -= multiple * matrix[k, j]
    return True


@kernel(MATRIX, VECTOR, FLAGS, INDICES, INDICES, INDICES, FLOAT, FLOAT, VECTOR, OUT_MATRIX, OUT_MATRICES)
def follow_maximum(
    x: Floats,
    time: Floats,
    event: Bools,
    stratum: Ints,
    arrival: Ints,
    counts: Ints,
    small_step: float,
    flat: float,
    start: Floats,
    points: Floats,
    covariances: Floats,
) -> int:
    """For each count, the maximum and its covariance among the records whose arrival is below that count.

    Each fit starts from the last, and takes its first steps with the last's covariance. Returns how
    many were done: it gives up at the first that is slow to converge or nearly singular.
    """
    some_x, some_time, some_event = x.copy(), time.copy(), event.copy()
    deaths, is_first = np.empty(len(x)), np.empty(len(x), np.bool_)
    for done in range(len(counts)):
        rows = 0  # that have arrived
        last_stratum = -1
        for i in range(len(x)):
            if arrival[i] < counts[done]:
                some_time[rows], some_event[rows] = time[i], event[i]
                is_first[rows] = stratum[i] != last_stratum
                last_stratum = stratum[i]
                for j in range(len(start)):
                    some_x[rows, j] = x[i, j]
                rows += 1
        count_deaths(some_time[:rows], some_event, is_first, np.empty(0), deaths)

        point = points[done]
        size = np.inf  # of the last step
        for j in range(len(start)):
            point[j] = points[done - 1, j] if done else start[j]
        has_own = False  # whether this count has a covariance of its own yet
        for steps in range(MOST_STEPS + 1):
            if steps == MOST_STEPS:
                return done
            informed = done == 0 or size < NEARLY_THERE or steps >= REUSED_STEPS
            score = _score(some_x[:rows], some_event, deaths, is_first, point, informed, covariances[done])
            if informed and not _invert(covariances[done], LEAST_PIVOT * rows):
                return done
            has_own = has_own or informed
            step = covariances[done if has_own else done - 1] @ score
            point += step
            size = np.sqrt(step @ step)
            if informed and size < small_step and step @ score < flat:
                break
    return len(counts)
