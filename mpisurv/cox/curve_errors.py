"""The errors of a Cox model's baseline, from which its predictions get their bands.

H, V and A are the running sums over events of 1 / E, 1 / E^2 and m / E. With ordinary errors, H has the variance V
for known slopes, and falls by A for each unit of them.

With robust errors a row pulls H, up to time t, by xi = w (event / (W E) - r x the part of V while it is at risk).
So a cluster's total is alpha - V rho, where both change only when one of its rows enters or leaves: at a jump.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.cox.residuals import Residuals
from mpisurv.cox.risk_sets import EventMeans, runs
from mpisurv.design.keys import nested
from mpisurv.design.outcomes import Units, strata_or_zeros
from mpisurv.inference.sandwich import own_totals
from mpisurv.kernels.event_sums import variance_steps
from mpisurv.kernels.risk_sets import sum_from_latest
from mpisurv.kernels.slots import add_to_slots
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.model.curve_errors import HazardErrors
from mpisurv.model.curves import HazardCurve
from mpisurv.numerics.sorting import sort_in_place
from mpisurv.parallel.ranges import RangePartition

MOST_NUMBERS = 1_000_000  # in a model's means and links
FEWEST_KNOTS = 100  # in a stratum, which hold the errors to 0.1%
TILE_ROWS = 4096


@dataclass(frozen=True)
class _Slots:
    """Some of a curve's steps. Each has a slot for the times since the one before, and each stratum one more after."""

    curve: HazardCurve
    steps: Ints
    strata: int

    def __len__(self) -> int:
        return len(self.steps) + self.strata

    def of(self, stratum: Ints, time: Floats, side: str = "left") -> Ints:
        """That of the first step at or, from the "right", after each time."""
        return np.searchsorted(self.steps, self.curve.steps_before(stratum, time, side)) + stratum

    def through(self, sums: Floats, from_end: bool = False) -> Floats:
        """At each step, the total of its stratum's slots up to its own; or of those after it."""
        later_strata = np.arange(1, self.strata)
        edges = np.searchsorted(self.curve.stratum[self.steps], later_strata) + later_strata
        by_stratum = np.split(sums, edges)
        if from_end:
            return np.concatenate([each[1:][::-1].cumsum(axis=0)[::-1] for each in by_stratum])
        return np.concatenate([each[:-1].cumsum(axis=0) for each in by_stratum])


class _Jumps(NamedTuple):
    """The entries of this rank's rows, or their exits."""

    time: Floats
    side: str
    alpha: Floats
    rho: Floats


def hazard_errors(fit: Residuals, curve: HazardCurve) -> HazardErrors | None:
    """None if there are too many strata and columns to keep. Collective."""
    blocks, sets = fit.blocks, fit.route.sets
    risk = fit.point.record_risk
    units = blocks.outcomes.units
    width = blocks.schema.width
    knots = _knots(curve, MOST_NUMBERS // max(1, 2 * width if units else width))
    if knots is None:
        return None
    strata = len(blocks.schema.strata or [""])
    steps = _Slots(curve, np.arange(len(curve.time)), strata)
    at_knots = _Slots(curve, knots, strata)

    died = np.flatnonzero(sets.deaths)
    when = sets.at_records(sets.strata)[died], sets.time[died]
    variances = np.zeros((3, len(risk)))
    variance_steps(risk, *sets.records(), sets.later(risk), variances)

    def through_steps(by_record: Floats) -> Floats:
        return steps.through(sets.comm.sum(np.bincount(steps.of(*when), by_record[died], len(steps))))

    hazard_steps, _ = sets.hazard_steps(risk, power=0, own=False)
    hazard = through_steps(hazard_steps)  # H, (steps,)
    del hazard_steps
    variance = through_steps(variances[0])  # V

    means = np.zeros((len(at_knots), width))  # which become A / H, (knots, p)
    slots = at_knots.of(*when)
    for rows, at_events in EventMeans(sets, fit.route.covariates(fit.point), risk):
        here = slice(*np.searchsorted(died, [rows.start, rows.stop]))
        add_rows_at(at_events[0, died[here] - rows.start], slots[here], means)
    means = at_knots.through(sets.comm.sum(means)) / hazard[knots, None]

    links = None
    if units:
        units = units.keyed(int(blocks.comm.before(len(blocks), "sum")), len(blocks))
        jumps = _jumps(fit, variances)
        links = _links(fit, units, jumps, at_knots, variance[knots]) / hazard[knots, None]
        variance = _robust_variance(fit, units, jumps, steps, variance)
    return blocks.comm.broadcast(HazardErrors(variance / hazard**2, knots, means, links))


def _knots(curve: HazardCurve, most: int) -> Ints | None:
    """All the steps or, of more than `most`, some that are evenly spaced in log H."""
    steps = np.arange(len(curve.time))
    if len(steps) <= most:
        return steps
    _, starts = runs(curve.stratum, len(steps))
    count = most // len(starts)
    if count < FEWEST_KNOTS:
        return None
    knots = []
    for own in np.split(steps, starts[1:]):
        heights = curve.log_hazard[own]
        spaced = own[np.searchsorted(heights, np.linspace(heights[0], heights[-1], count)[:-1])]
        knots.append(own if len(own) <= count else np.unique(np.append(spaced, own[-1])))
    return np.concatenate(knots)


def _jumps(fit: Residuals, variances: Floats) -> list[_Jumps]:
    """From the kernel's `variance_steps`, which it overwrites. Collective."""
    route, outcomes = fit.route, fit.blocks.outcomes
    sets = route.sets
    steps, escaped, own = variances
    risk = route.by_row(np.maximum(fit.point.risk, 0))
    at_exit, at_entry = route.at_ends(sets.sums_from_earliest(steps))

    # Tied events find their time's values at its last record.
    events = np.flatnonzero(sets.event)
    died = np.flatnonzero(sets.deaths)
    last = died[np.searchsorted(died, events)]
    escaped[events], own[events] = escaped[last], own[last]
    gain = outcomes.weights * route.at_ends(own)[0] + risk * route.at_ends(escaped)[0]

    entry = np.full(len(risk), -np.inf) if outcomes.entry is None else outcomes.entry
    return [
        _Jumps(entry, "right", risk * at_entry, risk),
        _Jumps(outcomes.time, "left", outcomes.event * gain - risk * at_exit, -risk),
    ]


def _robust_variance(fit: Residuals, units: Units, jumps: list[_Jumps], steps: _Slots, variance: Floats) -> Floats:
    """At each step, the sum over clusters of (alpha - V rho)^2. Each cluster's jumps meet on one rank. Collective."""
    comm, stratum = fit.blocks.comm, _strata(fit)
    assert units.cluster is not None
    by_key = RangePartition(nested(units.cluster, stratum), comm)
    slot = np.concatenate([by_key.send(steps.of(stratum, each.time, each.side)) for each in jumps])
    order = sort_in_place(slot)
    keys = np.tile(by_key.keys, len(jumps))[order]
    by_unit = sort_in_place(keys)
    order, slot = order[by_unit], slot[by_unit]
    is_first = np.append(True, keys[1:] != keys[:-1])[: len(keys)]

    def before_and_after(changes: list[Floats]) -> Floats:
        states = np.zeros((2, len(order)))
        states[1] = np.concatenate([by_key.send(each) for each in changes])[order]
        sum_from_latest(states[1], is_first, 0.0)
        np.copyto(states[0, 1:], states[1, :-1], where=~is_first[1:])
        return states

    def changes(products: Floats) -> Floats:
        return comm.sum(np.bincount(slot, products[1] - products[0], len(steps)))

    alpha = before_and_after([each.alpha for each in jumps])
    rho = before_and_after([each.rho for each in jumps])
    rho[1, np.roll(is_first, -1)] = 0  # but for rounding, once all of a cluster's rows have left
    # Sums with rho are taken from the end, where they are small and V is large.
    squares = steps.through(changes(alpha**2))
    mixed = -steps.through(changes(alpha * rho), from_end=True)
    at_risk = -steps.through(changes(rho**2), from_end=True)
    return np.maximum(squares - 2 * variance * mixed + variance**2 * at_risk, 0)


def _links(fit: Residuals, units: Units, jumps: list[_Jumps], knots: _Slots, variance: Floats) -> Floats:
    """At each knot, the sum over clusters of (alpha - V rho) x their dfbeta. Collective."""
    route, comm, width = fit.route, fit.blocks.comm, len(fit.slopes)
    assert units.cluster is not None
    pieces = np.maximum(route.by_row(np.ones(len(fit.point.risk))), 1)  # each takes its share of its row's jumps
    strata = _strata(fit)
    held = []
    for each in jumps:
        columns = knots.of(strata, each.time, each.side), each.alpha / pieces, each.rho / pieces
        held.append([route.held(column) for column in columns])
    by_alpha, by_rho = np.zeros((2, len(knots), width))
    for places, totals in own_totals(route.held(units.cluster), fit.scores.tiles, width, comm):
        for start in range(0, len(places), TILE_ROWS):
            rows = slice(start, start + TILE_ROWS)
            scores = totals[places[rows]]
            for slot, alpha, rho in held:
                add_to_slots(scores, np.zeros(width), alpha[rows], slot[rows], by_alpha)
                add_to_slots(scores, np.zeros(width), rho[rows], slot[rows], by_rho)
    with_scores = knots.through(comm.sum(by_alpha)) + variance[:, None] * knots.through(comm.sum(by_rho), from_end=True)
    return with_scores @ fit.inverse


def _strata(fit: Residuals) -> Ints:
    return strata_or_zeros(fit.blocks.strata, len(fit.blocks))
