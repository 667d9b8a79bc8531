"""Robust variances of curves at every event time, in N log N: the infinitesimal jackknife, as in R's `survfit`.

A row's influence is its weight times the curve's derivative in that weight. At each step it gains w x `own` if the
row fails there, and loses w x `drift` if the row survives it. So a unit's total influence I, and its weight at risk R,
need be followed only through its jumps: where one of its rows enters or leaves. Between them R is constant, and
I falls by R x drift. With q the drift, sums over the units then pass from step to step as

    B = sum R^2     gains the jumps' changes
    C = sum I R     gains the jumps' changes, and then - q B
    V = sum I I'    gains the jumps' changes, and then - q C' - C q' + q q' B

A row that fails leaves before the drift of its own step. One that enters or is censored does so before the next step's.
"""

from collections.abc import Sequence
from itertools import chain, combinations_with_replacement

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.risk_sets import RiskSets
from mpisurv.censoring.timeline import numbered, pooled
from mpisurv.design.outcomes import Outcomes, Totals, Units
from mpisurv.kernels.times import sum_in_runs
from mpisurv.numerics.summation import coarse, grid_for
from mpisurv.parallel.comm import Comm


def log_survival_variance(outcomes: Outcomes, sets: RiskSets) -> Floats:
    """Of the log of the Kaplan-Meier curve, at each step. Collective."""
    own, drift = _log_survival_influence(sets)
    variance = _covariance(outcomes, sets, [sets.at_events(own)], [drift])[0, 0]
    return np.maximum(variance, 0)


def incidence_variance(outcomes: Outcomes, of_cause: Bools, sets: RiskSets) -> Floats:
    """Of the Aalen-Johansen curve F = sum S(u-) d_k / Y, at each step. The outcomes' event is of any cause. Collective.

    With L the influence on -log S, that on F is K + (1 - F) L, where K gains S(u-) x the influence on d_k / Y,
    less (1 - F(u)) x the gain in L. With one cause K is zero, and this is the Kaplan-Meier curve's.
    """
    share = sets.survival()[0] / sets.at_risk  # S(u-) / Y
    rise = share * sets.times.ending(outcomes.weights * of_cause)[sets.is_step]
    spared = 1 - sets.times.sum_through(rise)
    own, drift = _log_survival_influence(sets)
    cause_own = of_cause * sets.at_events(share) - sets.at_events(rise / sets.at_risk + spared * own)
    cause_drift = rise / sets.at_risk - spared * drift
    v = _covariance(outcomes, sets, [cause_own, sets.at_events(own)], [cause_drift, drift])
    return np.maximum(v[0, 0] + 2 * spared * v[0, 1] + spared**2 * v[1, 1], 0)


def _log_survival_influence(sets: RiskSets) -> tuple[Floats, Floats]:
    """A step adds log Y - log (Y - d) to -log S. So own = 1 / Y, and drift = d / (Y (Y - d))."""
    own = 1 / sets.at_risk
    return own, own * sets.failing / np.where(sets.surviving > 0, sets.surviving, np.inf)


def _covariance(outcomes: Outcomes, sets: RiskSets, own: Sequence[Floats], drift: Sequence[Floats]) -> Floats:
    """(m, m, steps), from m influences: each has an `own` for each row, and a `drift` for each step. Collective."""
    comm, units = sets.times.journey.comm, outcomes.units or Units()
    covariance = np.zeros((len(own), len(own), len(sets.failing)))
    if sets.times.comm.count(len(sets.failing)):
        for totals in units.keyed(int(comm.before(len(outcomes), "sum")), len(outcomes)).totals:
            covariance += totals.sign * _squares(outcomes, totals, sets, own, drift)
    return covariance


def _squares(
    outcomes: Outcomes, totals: Totals, sets: RiskSets, own: Sequence[Floats], drift: Sequence[Floats]
) -> Floats:
    """V, for one way of totalling the rows. Collective."""
    comm, through, size = sets.times.journey.comm, sets.times.sum_through, len(sets.failing)
    unit, step, weight_jump, influence_jumps = _jumps(outcomes, totals, sets, own)
    journey = sets.journey_to(step)

    # R and I just after each jump. With Q the drift of all earlier steps, I = sum (jump in I + Q x jump in R) - Q R.
    weight, weight_before = _running(unit, weight_jump, comm)
    influences = []
    for jump, rate in zip(influence_jumps, drift, strict=True):
        drifted = journey.back(sets.times.sum_before(rate))
        influences.append(_running(unit, jump + drifted * weight_jump, comm)[0] - drifted * weight)

    def changed(after: Floats, before: Floats) -> Floats:
        return journey.summed(after - before, size)

    # A heavy unit must leave no rounding in B, which the drift among light ones would magnify.
    new, old = np.square(weight), np.square(weight_before)
    grid = grid_for(comm.broadcast(float(comm.sum(new.sum()))))
    b = through(changed(coarse(new, grid), coarse(old, grid)))
    b += through(changed(new - coarse(new, grid), old - coarse(old, grid)))
    del new, old

    earlier = [influence - jump for influence, jump in zip(influences, influence_jumps, strict=True)]
    c = [
        through(changed(after * weight, before * weight_before) - q * b) + q * b
        for after, before, q in zip(influences, earlier, drift, strict=True)
    ]
    v = np.empty((len(own), len(own), size))
    for j, k in combinations_with_replacement(range(len(own)), 2):
        jumped = changed(influences[j] * influences[k], earlier[j] * earlier[k])
        v[j, k] = v[k, j] = through(jumped - drift[j] * c[k] - drift[k] * c[j] + drift[j] * drift[k] * b)
    return v


def _jumps(
    outcomes: Outcomes, totals: Totals, sets: RiskSets, own: Sequence[Floats]
) -> tuple[Ints, Ints, Floats, list[Floats]]:
    """The unit, the step, and the jumps in R and in each I, for this rank's stretch of all the jumps. Collective.

    They are in order of unit and then step, so even a survey's largest stratum is shared among the ranks.
    """
    assert totals.keys is not None
    times, comm, rows = sets.times, sets.times.journey.comm, len(outcomes)
    steps = times.comm.count(len(sets.failing))
    passed = times.journey.back(times.sum_through(sets.is_step))  # the steps up to each exit, and then any entry
    places = np.tile(numbered(totals.keys, comm)[0] * (steps + 1), 2)
    places[: len(passed)] += passed
    places[:rows] -= outcomes.event
    del passed
    places, journey, _ = pooled(places, comm, gather_limit=0)

    weights = outcomes.weights if totals.factor is None else outcomes.weights * totals.factor
    matters = places % (steps + 1) < steps  # not those after the last step
    weight_jump = journey.summed(np.append(-weights, weights), len(places))[matters]
    influence_jumps = [journey.summed(weights * outcomes.event * each, len(places))[matters] for each in own]
    del journey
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
