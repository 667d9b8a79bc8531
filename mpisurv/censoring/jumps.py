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
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.risk_sets import StepWeights
from mpisurv.censoring.timeline import numbered, pooled
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.kernels.times import sum_in_runs
from mpisurv.numerics.summation import coarse, grid_for
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.seams import Seams

FEW_ROWS, ROUNDS = 100_000, 4  # with more rows on a rank, the units are taken in rounds, to hold less at once


class StepGains(NamedTuple):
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


def covariance_by_jumps(sets: StepWeights, failed: Sequence[Bools], influences: Sequence[StepGains]) -> Floats:
    """(m, m, steps), from m influences and the rows that fail in each way. The stretch must be whole. Collective."""
    stretch = sets.stretch
    comm, outcomes = stretch.journey.comm, stretch.rows
    rows = len(outcomes)
    own = [np.select(failed, [sets.at_events(gain) for gain in each.own]) for each in influences]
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
        entered = 0 if outcomes.entry is None else entry_step[due]
        some = _Rows(totals.keys[due], weight, entered, exit_step[due], gains)
        covariance += totals.sign * _squares(some, sets, drift)
    return covariance


class _Jumps(NamedTuple):
    """This rank's part of them, in order of unit and then step. So even a survey's largest stratum is shared."""

    unit: Ints
    step: Ints
    in_weight: Floats  # R
    in_influences: list[Floats]  # each I

    @classmethod
    def of(cls, rows: _Rows, steps: int, comm: Comm) -> "_Jumps":
        """Collective."""
        unit, _ = numbered(rows.key, comm)
        first = unit * (steps + 1)
        places, journey, _ = pooled(np.append(first + rows.exit_step, first + rows.entry_step), comm, gather_limit=0)
        matters = places % (steps + 1) < steps  # not those after the last step
        in_weight = journey.summed(np.append(-rows.weight, rows.weight), len(places))[matters]
        in_influences = [journey.summed(gain, len(places))[matters] for gain in rows.gains]
        return cls(*np.divmod(places[matters], steps + 1), in_weight, in_influences)


def _squares(rows: _Rows, sets: StepWeights, drift: Sequence[Floats]) -> Floats:
    """V, for the units of these rows: (m, m, steps). Collective."""
    stretch = sets.stretch
    comm, through = stretch.journey.comm, stretch.sum_through
    steps = len(sets.failing)
    jumps = _Jumps.of(rows, stretch.holders.count(steps), comm)
    journey = sets.journey_to(jumps.step)
    seams = Seams.between(jumps.unit, comm)

    # R and I just after each jump. With Q the drift of all earlier steps, I = sum (jump in I + Q x jump in R) - Q R.
    weight, carried = _running(jumps.unit, jumps.in_weight, seams)
    influences = []
    for jump, rate in zip(jumps.in_influences, drift, strict=True):
        drifted = journey.back(stretch.sum_before(rate))
        summed, _ = _running(jumps.unit, jump + drifted * jumps.in_weight, seams)
        influences.append(summed - drifted * weight)

    # And just before. R is taken from the unit's last jump, since a subtraction would leave rounding in it.
    weight_before = np.zeros(len(weight))
    weight_before[:1] = carried
    np.copyto(weight_before[1:], weight[:-1], where=jumps.unit[1:] == jumps.unit[:-1])
    influences_before = [after - jump for after, jump in zip(influences, jumps.in_influences, strict=True)]

    def changed(after: Floats, before: Floats) -> Floats:
        """At each step, by its jumps."""
        return journey.summed(after - before, steps)

    # A heavy unit must leave no rounding in B, which the drift among light ones would magnify.
    new, old = np.square(weight), np.square(weight_before)
    grid = grid_for(comm.broadcast(float(comm.sum(new.sum()))))
    b = through(changed(coarse(new, grid), coarse(old, grid)))
    b += through(changed(new - coarse(new, grid), old - coarse(old, grid)))

    c = [
        through(changed(after * weight, before * weight_before) - q * b) + q * b  # before the step's own drift
        for after, before, q in zip(influences, influences_before, drift, strict=True)
    ]
    v = np.empty((len(drift), len(drift), steps))
    for j, k in combinations_with_replacement(range(len(drift)), 2):
        jumped = changed(influences[j] * influences[k], influences_before[j] * influences_before[k])
        v[j, k] = v[k, j] = through(jumped - drift[j] * c[k] - drift[k] * c[j] + drift[j] * drift[k] * b)
    return v


def _running(unit: Ints, jumps: Floats, seams: Seams) -> tuple[Floats, float]:
    """Each unit's running total, and what the first brings from lower ranks. Collective."""
    totals = jumps.copy()
    sum_in_runs(unit, totals)
    carried = float(seams.from_later(totals[-1:].sum()).sum())  # "later" is Cox's order, and here means lower ranks
    if len(unit):
        totals[: np.searchsorted(unit, unit[0], side="right")] += carried
    return totals, carried
