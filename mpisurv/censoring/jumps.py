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
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, product

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.risk_sets import StepWeights
from mpisurv.censoring.timeline import numbered, pooled
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.kernels.times import sum_in_runs
from mpisurv.numerics.summation import coarse, grid_for
from mpisurv.parallel.comm import Comm

FEW_ROWS, ROUNDS = 100_000, 4  # with more rows on a rank, the units are taken in rounds, to hold less at once


def log_survival_variance(outcomes: Outcomes, sets: StepWeights) -> Floats:
    """Of the log of the Kaplan-Meier curve, at each step. Collective."""
    own, drift = _log_survival_influence(sets)
    variance = _covariance(outcomes, sets, [sets.at_events(own)], [drift])[0, 0]
    return np.maximum(variance, 0)


def incidence_variance(outcomes: Outcomes, of_cause: Bools, sets: StepWeights) -> Floats:
    """Of the Aalen-Johansen curve F = sum S(u-) d_k / Y, at each step. The outcomes' event is of any cause. Collective.

    With L the influence on -log S, that on F is K + (1 - F) L, where K gains S(u-) x the influence on d_k / Y,
    less (1 - F(u)) x the gain in L. With one cause K is zero, and this is the Kaplan-Meier curve's.
    """
    share, rise = sets.incidence(outcomes.weights * of_cause)
    if outcomes.units is None and outcomes.entry is None and not outcomes.is_weighted:
        return _multinomial_variance(sets, share, rise)
    spared = 1 - sets.times.sum_through(rise)
    own, drift = _log_survival_influence(sets)
    cause_own = of_cause * sets.at_events(share) - sets.at_events(rise / sets.at_risk + spared * own)
    cause_drift = rise / sets.at_risk - spared * drift
    v = _covariance(outcomes, sets, [cause_own, sets.at_events(own)], [cause_drift, drift])
    return np.maximum(v[0, 0] + 2 * spared * v[0, 1] + spared**2 * v[1, 1], 0)


def _multinomial_variance(sets: StepWeights, share: Floats, rise: Floats) -> Floats:
    """The same for independent subjects who all start at zero, whose gains at different steps are then uncorrelated.

    With g Greenwood's term and c = S(u-) d_k / Y^2, the variance of F(t) is the sum over the steps u <= t of

        c (S(u-) - rise) - 2 c (F(t) - F(u)) + g (F(t) - F(u))^2
    """
    through = sets.times.sum_through
    risk, g, c = through(rise), sets.greenwood, rise / sets.at_risk
    variance = through(c * (share * sets.at_risk - rise) + risk * (2 * c + g * risk))
    variance += risk * (risk * through(g) - 2 * through(c + g * risk))
    return np.maximum(variance, 0)


def _log_survival_influence(sets: StepWeights) -> tuple[Floats, Floats]:
    """A step adds log Y - log (Y - d) to -log S. So own = 1 / Y, and drift = d / (Y (Y - d))."""
    return 1 / sets.at_risk, sets.greenwood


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


def _covariance(outcomes: Outcomes, sets: StepWeights, own: Sequence[Floats], drift: Sequence[Floats]) -> Floats:
    """(m, m, steps), from m influences: each has an `own` for each row, and a `drift` for each step. Collective."""
    times, comm, rows = sets.times, sets.times.journey.comm, len(outcomes)
    exit_step, entry_step = np.split(times.journey.back(times.sum_through(sets.is_step)), [rows])
    exit_step -= outcomes.event
    units = (outcomes.units or Units()).keyed(int(comm.before(rows, "sum")), rows)
    weights = unit_weights(outcomes)
    rounds = ROUNDS if comm.any(rows > FEW_ROWS) else 1

    covariance = np.zeros((len(own), len(own), len(sets.failing)))
    for totals, turn in product(units.totals, range(rounds)):
        assert totals.keys is not None
        due = np.flatnonzero(totals.keys % rounds == turn)
        weight = weights[due] * (1 if totals.factor is None else totals.factor[due])
        gains = [weight * outcomes.event[due] * each[due] for each in own]
        some = _Rows(totals.keys[due], weight, 0 if outcomes.entry is None else entry_step[due], exit_step[due], gains)
        covariance += totals.sign * _squares(some, sets, drift)
    return covariance


def _squares(rows: _Rows, sets: StepWeights, drift: Sequence[Floats]) -> Floats:
    """V, for the units of these rows. Collective."""
    comm, through, size = sets.times.journey.comm, sets.times.sum_through, len(sets.failing)
    unit, step, weight_jump, influence_jumps = _jumps(rows, sets.times.comm.count(size), comm)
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
