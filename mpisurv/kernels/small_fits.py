"""Whole Cox and AFT fits of a few columns that one rank holds, as a scan makes by the thousand.

The `columns` C are (parameters, records), and the predictor is C'b plus an offset. Both models give each record a
residual m, and act on a column x as a symmetric operator W, so that

    score = C m        information = C W C'

For Cox's model, `risk_sets.py` defines the records' order, the risks r, and Efron's g, E and means. Then

    m = weight x event - r H,  with H the sum of (1 - g) / E over the events that a record is at risk of
    W x = r (H x - the same sum of mean(x) (1 - g) / E)

where g counts only for the tied events themselves. For an AFT model, `aft/likelihood.py` defines l(z), and log time is
the first column. Then m = weight x l'(z), and W is the diagonal of -weight x l''(z).
"""

from typing import NamedTuple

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
    POSITIONS,
    VECTOR,
    kernel,
    named_tuple,
)
from mpisurv.kernels.error_laws import log_likelihood
from mpisurv.kernels.risk_sets import tie_sums

COX = -1  # in place of an error law
MAX_STEPS, MAX_HALVINGS = 100, 30
LONGEST_MOVE = 3.0  # of an event's predictor, in one step. A longer one could leap to where all is flat.
SMALL_GAIN = 1e-14  # the square of the distance to the maximum, in standard errors
SMALL_STEP = 1e-5  # on the way to infinity the gain vanishes too, but the step does not


class Records(NamedTuple):
    """The exits of rows, and their late entries. Each event time's events are side by side.

    Positions are unsigned, which spares each look-up a test for a negative one.
    """

    law: int
    efron: bool
    weight: Floats  # the row's count; negative for an entry, and zero where a cell is missing
    event: Bools
    fresh: Bools  # whether it is the first of its stratum
    slot: Array  # twice the position of the latest event time at which it is at risk, plus one if it fails then
    first: Array  # for each event time: its first event,
    last: Array  # its last,
    is_earliest: Bools  # and whether it ends its stratum


class State(NamedTuple):
    """What the information at a point is worked out from, and room to do so."""

    predictor: Floats
    residual: Floats
    diagonal: Floats  # of W, but for the means of Cox's risk sets
    risk: Floats
    ties: Floats  # (event times, 3): the sums of 1, g and g^2, over E^2
    by_slot: Floats
    running: Floats
    spare: Floats


OUT_FLAGS = BOOL[::1]
RECORDS = named_tuple(Records, INT, BOOL, OUT_VECTOR, OUT_FLAGS, OUT_FLAGS, *[POSITIONS] * 3, OUT_FLAGS)
STATE = named_tuple(State, *[OUT_VECTOR] * 4, OUT_MATRIX, *[OUT_VECTOR] * 3)


@kernel(VECTOR, VECTOR)
def dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for i in range(len(one)):
        total += one[i] * other[i]
    return total


@kernel(VECTOR, FLOAT, OUT_VECTOR)
def add_multiple(values: Floats, factor: float, total: Floats) -> None:
    for i in range(len(values)):
        total[i] += factor * values[i]


@kernel(RECORDS, STATE)
def _cox(records: Records, state: State) -> float:
    weight, event, fresh, slot = records.weight, records.event, records.fresh, records.slot
    predictor, risk, running, hazard = state.predictor, state.risk, state.running, state.by_slot
    first, last, ties = records.first, records.last, state.ties
    for i in range(len(risk)):
        risk[i] = weight[i] * np.exp(predictor[i])
    at_risk = 0.0
    for i in range(len(risk)):
        at_risk = risk[i] if fresh[i] else at_risk + risk[i]
        running[i] = at_risk

    value = so_far = 0.0
    product = 1.0  # of denominators, so that one logarithm serves many events
    for t in range(len(records.first) - 1, -1, -1):
        deaths = failing = 0.0
        for i in range(first[t], last[t] + np.uint32(1)):
            deaths += weight[i]
            failing += risk[i]
            value += weight[i] * predictor[i]
        inverse = 1 / running[last[t]] if deaths else 0.0
        logs, step, escaped, square, mixed, tied = 0.0, deaths, 0.0, deaths, 0.0, 0.0
        if deaths > 1:
            logs, step, escaped, square, mixed, tied = tie_sums(deaths, failing * inverse, records.efron)
            value += logs + deaths * np.log(inverse)
        elif deaths:
            product *= inverse
            if not 1e-100 < product < 1e100:
                value += np.log(product)
                product = 1.0
        so_far = step * inverse + (0.0 if records.is_earliest[t] else so_far)
        hazard[2 * t] = so_far
        hazard[2 * t + 1] = so_far - escaped * inverse
        ties[t, 0] = square * inverse**2
        ties[t, 1] = mixed * inverse**2
        ties[t, 2] = tied * inverse**2

    for i in range(len(risk)):
        state.diagonal[i] = risk[i] * hazard[slot[i]]
        state.residual[i] = weight[i] * event[i] - state.diagonal[i]
    return value + np.log(product)


@kernel(RECORDS, STATE, VECTOR, OUT_VECTOR)
def _subtract_means(records: Records, state: State, x: Floats, out: Floats) -> None:
    """The part of Cox's W x that is not diagonal."""
    risk, running, means, ties = state.risk, state.running, state.by_slot, state.ties
    fresh, slot = records.fresh, records.slot
    total = 0.0
    for i in range(len(x)):
        total = risk[i] * x[i] + (0.0 if fresh[i] else total)
        running[i] = total
    so_far = 0.0
    for t in range(len(records.first) - 1, -1, -1):
        first, last = records.first[t], records.last[t]
        s1 = running[last]
        e1 = s1 - running[first] + risk[first] * x[first]
        so_far = ties[t, 0] * s1 - ties[t, 1] * e1 + (0.0 if records.is_earliest[t] else so_far)
        means[2 * t] = so_far
        means[2 * t + 1] = so_far - (ties[t, 1] * s1 - ties[t, 2] * e1)
    for i in range(len(x)):
        out[i] -= risk[i] * means[slot[i]]


@kernel(RECORDS)
def _events(records: Records) -> float:
    total = 0.0
    for i in range(len(records.weight)):
        total += records.weight[i] * records.event[i]
    return total


@kernel(RECORDS, STATE, MATRIX, VECTOR, OUT_VECTOR)
def evaluate(records: Records, state: State, columns: Floats, point: Floats, score: Floats) -> float:
    """The log-likelihood, less a constant, at the point whose predictor the state holds. Fills in the rest of that."""
    if records.law == COX:
        value = _cox(records, state)
    else:
        log_likelihood(records.law, state.predictor, records.event, state.running, state.residual, state.diagonal)
        value = dot(records.weight, state.running)
        for i in range(len(records.weight)):
            state.residual[i] *= records.weight[i]
            state.diagonal[i] *= records.weight[i]
    for j in range(len(columns)):
        score[j] = dot(columns[j], state.residual)
    if records.law != COX:
        events = _events(records)
        value += events * np.log(point[0])
        score[0] += events / point[0]
    return value


@kernel(RECORDS, STATE, MATRIX, VECTOR, INT, OUT_MATRIX)
def inform(records: Records, state: State, columns: Floats, point: Floats, start: int, information: Floats) -> None:
    """The rows of the information's lower triangle, from `start` on."""
    operated = state.spare
    for j in range(start, len(columns)):
        x = columns[j]
        for i in range(len(x)):
            operated[i] = state.diagonal[i] * x[i]
        if records.law == COX:
            _subtract_means(records, state, x, operated)
        for other in range(j + 1):
            information[j, other] = dot(columns[other], operated)
    if records.law != COX and start == 0:
        information[0, 0] += _events(records) / point[0] ** 2


@kernel(MATRIX, FLOAT, OUT_MATRIX, OUT_VECTOR)
def factorise(information: Floats, floor: float, lower: Floats, pivots: Floats) -> None:
    """Cholesky's factor, with every pivot taken as positive, so that a step still goes uphill.

    A pivot is what a column tells beyond the earlier ones. One under the floor is given as zero, and raised to it.
    """
    for j in range(len(pivots)):
        for other in range(j + 1):
            left = information[j, other] - dot(lower[j, :other], lower[other, :other])
            if other < j:
                lower[j, other] = left / lower[other, other] if pivots[other] else 0.0
            else:
                pivots[j] = 0.0 if abs(left) < max(floor, 1e-12 * information[j, j]) else left
                lower[j, j] = np.sqrt(abs(left) if pivots[j] else floor)


@kernel(MATRIX, OUT_VECTOR)
def whiten(lower: Floats, values: Floats) -> None:
    """In place, to the inverse of the factor times the values."""
    for j in range(len(values)):
        values[j] = (values[j] - dot(lower[j, :j], values[:j])) / lower[j, j]


@kernel(MATRIX, VECTOR, VECTOR, OUT_VECTOR)
def _newton_step(lower: Floats, pivots: Floats, score: Floats, step: Floats) -> None:
    """A parameter with no pivot stays where it is."""
    for j in range(len(step)):
        step[j] = score[j]
    whiten(lower, step)
    for j in range(len(step) - 1, -1, -1):
        step[j] = step[j] / lower[j, j] if pivots[j] else 0.0
        add_multiple(lower[j, :j], -step[j], step[:j])


@kernel(VECTOR, VECTOR, VECTOR, FLOAT, OUT_MATRIX)
def _learn(step: Floats, before: Floats, after: Floats, share: float, information: Floats) -> None:
    """The BFGS update, from the scores before and after this share of Newton's step."""
    promised = dot(step, before)
    fall = share * (promised - dot(step, after))
    for j in range(len(step) if fall > 0 else 0):
        for other in range(j + 1):
            information[j, other] += (before[j] - after[j]) * (before[other] - after[other]) / fall
            information[j, other] -= before[j] * before[other] / promised


@kernel(RECORDS, STATE, MATRIX, VECTOR, FLOAT, OUT_VECTOR, OUT_VECTOR)
def _advance(
    records: Records, state: State, columns: Floats, step: Floats, value: float, point: Floats, score: Floats
) -> tuple[float, float]:
    """Move by a share of the step that does not lose. Returns the new value and that share, or zero if none will do."""
    move = state.spare
    for i in range(len(move)):
        move[i] = 0.0
    for j in range(len(step)):
        add_multiple(columns[j], step[j], move)
    longest = LONGEST_MOVE
    for i in range(len(move)):
        longest = max(longest, abs(move[i]) * (records.event[i] & (records.weight[i] > 0)))

    share, taken = LONGEST_MOVE / longest, 0.0
    for halvings in range(MAX_HALVINGS + 1):
        share = share if halvings < MAX_HALVINGS else 0.0
        add_multiple(move, share - taken, state.predictor)
        add_multiple(step, share - taken, point)
        taken = share
        reached = evaluate(records, state, columns, point, score)
        if value - 1e-12 * abs(value) <= reached < np.inf:
            return reached, share
        share /= 2
    return value, 0.0


@kernel(RECORDS, STATE, MATRIX, FLOAT, FLOAT, OUT_VECTOR, OUT_VECTOR, OUT_MATRIX)
def climb(
    records: Records,
    state: State,
    columns: Floats,
    floor: float,
    value: float,
    point: Floats,
    score: Floats,
    information: Floats,
) -> tuple[float, bool]:
    """From a point with this value, score, predictor and rough information, to the maximum, where all are exact.

    Quasi-Newton steps need only the score, and serve while each gains under a tenth of the last. A parameter that runs
    off to infinity is followed until its pivot is under the floor. Returns the value, and whether it converged.
    """
    size = len(point)
    lower = np.empty((size, size))
    room = np.empty((3, size))
    pivots, step, before = room[0], room[1], room[2]
    is_exact = False
    last_gain = np.inf
    for _ in range(2 * MAX_STEPS):
        factorise(information, floor, lower, pivots)
        _newton_step(lower, pivots, score, step)
        gain = dot(step, score)
        if is_exact and gain < SMALL_GAIN and dot(step, step) < SMALL_STEP**2:
            return value, True
        if not is_exact and not (SMALL_GAIN <= gain < last_gain / 10):
            if last_gain == np.inf:  # no step has filled in the state yet
                evaluate(records, state, columns, point, score)
            inform(records, state, columns, point, 0, information)
            is_exact = True
            continue
        for j in range(size):
            before[j] = score[j]
        value, share = _advance(records, state, columns, step, value, point, score)
        if not share:
            break
        _learn(step, before, score, share, information)
        is_exact = False
        last_gain = gain
    return value, False


@kernel(VECTOR, POSITIONS, FLAGS, VECTOR, OUT_VECTOR)
def standardise(x: Floats, rows: Array, event: Bools, weight: Floats, out: Floats) -> tuple[float, float]:
    """The values of the records' rows, with zero where there is no weight. Returns the scale, and their length.

    The centre is the events'. So is the scale if they vary, since a wild value on a censored row may count for nothing.
    The scale is zero for a constant.
    """
    for i in range(len(out)):
        out[i] = x[rows[i]]
    events = total = 0.0
    for i in range(len(out)):
        out[i] = out[i] if weight[i] else 0.0
        events += weight[i] * event[i]
        total += weight[i] * event[i] * out[i]
    centre = total / events
    among_events = everyone = among_all = 0.0
    for i in range(len(out)):
        out[i] = out[i] - centre if weight[i] else 0.0
        among_events += weight[i] * event[i] * out[i] ** 2
        among_all += abs(weight[i]) * out[i] ** 2
        everyone += abs(weight[i])
    rounding = 1e-11 * abs(centre)
    scale = np.sqrt(among_events / events)
    scale = scale if scale > rounding else np.sqrt(among_all / everyone)
    if scale <= rounding:
        for i in range(len(out)):
            out[i] = 0.0
        return 0.0, 0.0
    for i in range(len(out)):
        out[i] *= 1 / scale
    return scale, np.sqrt(among_all) / scale


@kernel(VECTOR, VECTOR)
def deviation(x: Floats, counts: Floats) -> float:
    """The standard deviation of the values that are not missing."""
    subjects = total = squares = 0.0
    for i in range(len(x)):
        subjects += 0.0 if np.isnan(x[i]) else counts[i]
        total += 0.0 if np.isnan(x[i]) else counts[i] * x[i]
    for i in range(len(x)):
        squares += 0.0 if np.isnan(x[i]) else counts[i] * (x[i] - total / subjects) ** 2
    return np.sqrt(squares / (subjects - 1))
