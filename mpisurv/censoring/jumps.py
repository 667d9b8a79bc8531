"""The covariance of influences that are totalled over clusters, or that start late, at every step and in N log N.

A unit's total influence I, and its weight at risk R, need be followed only through its jumps: where one of its rows
enters or leaves. Between them R is constant, and I falls by R x drift. With q the drift, sums over the units then pass
from step to step as

    B = sum R^2     gains the jumps' changes
    C = sum I R     gains the jumps' changes, and then - q B
    V = sum I I'    gains the jumps' changes, and then - q C' - C q' + q q' B

A row that fails leaves before the drift of its own step. One that enters or is censored does so before the next step's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.risk_sets import StepWeights
from mpisurv.censoring.timeline import numbered, pooled
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.kernels.times import sum_in_runs
from mpisurv.numerics.summation import coarse, grid_for
from mpisurv.parallel.comm import Comm

FEW_ROWS, ROUNDS = 100_000, 4  # with more rows on a rank, the units are taken in rounds, to hold less at once


class Influence(NamedTuple):
    """A row's weight w times a curve's derivative in that weight, as what it gains and loses at each step."""

    own: Sequence[Floats]  # it gains w x this if it fails there. There is one for each way of failing.
    drift: Floats  # it loses w x this if it survives


def unit_weights(outcomes: Outcomes) -> Floats:
    """What multiplies a row's influence before it is squared: sqrt(n), if it stands for n independent subjects."""
    return np.sqrt(outcomes.weights) if outcomes.is_counted and outcomes.units is None else outcomes.weights


@dataclass(frozen=True)
class _Rows:
    """Some of a rank's rows. A jump's step is the first whose drift it comes before."""

    key: Ints  # of the row's unit
    weight: Floats
    entry_step: Ints | int
    exit_step: Ints
    gains: list[Floats]  # in each influence, at the exit


def covariance_by_jumps(sets: StepWeights, failed: Sequence[Bools], influences: Sequence[Influence]) -> Floats:
    """(m, m, steps), from m influences and the rows that fail in each way. The stretch must be whole. Collective."""
    stretch, outcomes = sets.stretch, sets.stretch.rows
    comm, rows = stretch.journey.comm, len(outcomes)
    own = [sum(way * sets.at_events(gain) for way, gain in zip(failed, each.own, strict=True)) for each in influences]
    drift = [each.drift for each in influences]
    exit_step, entry_step = np.split(stretch.journey.back(stretch.sum_through(sets.is_step)), [rows])
    exit_step -= outcomes.event
    units = (outcomes.units or Units()).keyed(int(comm.before(rows, "sum")), rows)
    weights = unit_weights(outcomes)
    rounds = ROUNDS if comm.any(rows > FEW_ROWS) else 1

    covariance = np.zeros((len(own), len(own), len(sets.failing)))
    for totals, turn in product(units.totals, range(rounds)):
        assert totals.keys is not None
        due = np.flatnonzero(totals.keys % rounds == turn)
        weight = weights[due] * (1 if totals.factor is None else totals.factor[due])
        gains = [weight * each[due] for each in own]
        some = _Rows(totals.keys[due], weight, 0 if outcomes.entry is None else entry_step[due], exit_step[due], gains)
        covariance += totals.sign * _squares(some, sets, drift)
    return covariance


def _squares(rows: _Rows, sets: StepWeights, drift: Sequence[Floats]) -> Floats:
    """V, for the units of these rows. Collective."""
    stretch, size = sets.stretch, len(sets.failing)
    comm, through = stretch.journey.comm, stretch.sum_through
    unit, step, weight_jump, influence_jumps = _jumps(rows, stretch.holders.count(size), comm)
    journey = sets.journey_to(step)

    # R and I just after each jump. With Q the drift of all earlier steps, I = sum (jump in I + Q x jump in R) - Q R.
    weight, weight_before = _running(unit, weight_jump, comm)
    influences = []
    for jump, rate in zip(influence_jumps, drift, strict=True):
        drifted = journey.back(stretch.sum_before(rate))
        influences.append(_running(unit, jump + drifted * weight_jump, comm)[0] - drifted * weight)

    def changed(after: Floats, before: Floats) -> Floats:
        return journey.summed(after - before, size)

    # A heavy unit must leave no rounding in B, which the drift among light ones would magnify.
    new, old = np.square(weight), np.square(weight_before)
    grid = grid_for(comm.broadcast(float(comm.sum(new.sum()))))
    b = through(changed(coarse(new, grid), coarse(old, grid)))
    b += through(changed(new - coarse(new, grid), old - coarse(old, grid)))

    earlier = [influence - jump for influence, jump in zip(influences, influence_jumps, strict=True)]
    c = [
        through(changed(after * weight, before * weight_before) - q * b) + q * b
        for after, before, q in zip(influences, earlier, drift, strict=True)
    ]
    v = np.empty((len(drift), len(drift), size))
    for j, k in combinations_with_replacement(range(len(drift)), 2):
        jumped = changed(influences[j] * influences[k], earlier[j] * earlier[k])
        v[j, k] = v[k, j] = through(jumped - drift[j] * c[k] - drift[k] * c[j] + drift[j] * drift[k] * b)
    return v


def _jumps(rows: _Rows, steps: int, comm: Comm) -> tuple[Ints, Ints, Floats, list[Floats]]:
    """The unit, the step, and the jumps in R and in each I, for this rank's stretch of all the jumps. Collective.

    They are in order of unit and then step, so even a survey's largest stratum is shared among the ranks.
    """
    first = numbered(rows.key, comm)[0] * (steps + 1)
    places, journey, _ = pooled(np.append(first + rows.exit_step, first + rows.entry_step), comm, gather_limit=0)
    matters = places % (steps + 1) < steps  # not those after the last step
    weight_jump = journey.summed(np.append(-rows.weight, rows.weight), len(places))[matters]
    influence_jumps = [journey.summed(gain, len(places))[matters] for gain in rows.gains]
    unit, step = np.divmod(places[matters], steps + 1)
    return unit, step, weight_jump, influence_jumps


def _running(unit: Ints, jumps: Floats, comm: Comm) -> tuple[Floats, Floats]:
    """Each unit's running total, after and before each jump. A unit may begin on a lower rank. Collective."""
    after = jumps.copy()
    sum_in_runs(unit, after)
    ends = comm.collect(list(zip(unit[-1:], after[-1:], strict=True)))[: comm.rank]
    before = np.zeros(len(unit))
    if len(unit):
        carried = 0.0
        for last_unit, total in chain(*ends):
            carried += total if last_unit == unit[0] else 0.0
        after[: np.searchsorted(unit, unit[0], side="right")] += carried
        before[0] = carried
        np.copyto(before[1:], after[:-1], where=unit[1:] == unit[:-1])
    return after, before
