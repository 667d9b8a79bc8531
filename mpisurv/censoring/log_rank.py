"""The log-rank test of equal survival in several groups, as R's `survdiff`."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.censoring.timeline import Timeline, numbered
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition

TILE_CELLS = 1 << 18  # of times x groups


@dataclass(frozen=True)
class LogRank:
    expected: Floats  # events in each group, if survival were equal
    test: ChiSquare
    strata: int | None = None


def log_rank(outcomes: Outcomes, times: Timeline, membership: Ints, groups: int, comm: Comm) -> LogRank:
    """Collective. A sum over times and groups is taken row by row, so no table of times x groups is formed."""
    at_risk, events = np.maximum(times.at_risk(), 1), times.events

    def counted(values: Array) -> Array:
        return values if outcomes.weight is None else values * outcomes.weight

    def exposed(terms: Floats) -> Floats:
        """For each group, the sum over times of the term x the group's number at risk."""
        return comm.sum(np.bincount(membership, counted(times.while_at_risk(terms)), groups))

    expected = exposed(events / at_risk)
    spread = _spread(events, at_risk)
    shared = [exposed(spread * times.at_risk_among(counted(membership == group)) / at_risk) for group in range(groups)]
    excess = comm.sum(np.bincount(membership, counted(outcomes.event), groups)) - expected
    return LogRank(expected, _test(excess, exposed(spread), np.array(shared)))


def stratified_log_rank(outcomes: Outcomes, strata: Ints, membership: Ints, groups: int, comm: Comm) -> LogRank:
    """The same sums, over the times of each stratum. Collective.

    The strata are laid end to end on one line. A row joins its group's number at risk at its entry, or at the start
    of its stratum, and leaves it at its time, so one running sum of whole numbers serves them all.
    """
    strata, count = numbered(strata, comm)
    place, group, change, failed = changes_at_risk(outcomes, strata, membership, groups, comm)
    places, slots = distinct_keys(place)
    events = np.bincount(slots, failed, len(places))
    order = np.argsort(slots, kind="stable")

    present = comm.before(np.bincount(group, change, groups), "sum")
    expected = np.zeros(groups)
    shared = np.zeros((groups, groups))
    starts = range(0, len(places), TILE_CELLS // groups)
    for start, some in zip(starts, np.split(order, np.searchsorted(slots[order], starts[1:])), strict=False):
        tile_events = events[start : start + starts.step]
        changes = np.zeros((len(tile_events), groups))
        np.add.at(changes, (slots[some] - start, group[some]), change[some])
        at_risk = present + np.cumsum(changes, axis=0) - changes  # (places, groups)
        present += changes.sum(axis=0)
        total = np.maximum(at_risk.sum(axis=1), 1)
        expected += (tile_events / total) @ at_risk
        shared += (at_risk.T * (_spread(tile_events, total) / total)) @ at_risk
    expected, shared = comm.sum(expected), comm.sum(shared)
    excess = comm.sum(np.bincount(group, failed, groups)) - expected
    return LogRank(expected, _test(excess, shared.sum(axis=1), shared), count)


def changes_at_risk(
    outcomes: Outcomes, strata: Ints, membership: Ints, groups: int, comm: Comm
) -> tuple[Ints, Ints, Floats, Floats]:
    """For this rank's stretch of the line: a place, a group, the change in its number just after, and its events."""
    rows, weights = len(outcomes), outcomes.weights
    moments, times = numbered(
        outcomes.time if outcomes.entry is None else np.append(outcomes.time, outcomes.entry), comm
    )
    keys = np.tile(strata * (times + 1), 2)  # exits, and then entries
    keys[: len(moments)] += moments + 1
    keys, slots = distinct_keys(keys * groups + np.tile(membership, 2))
    change = np.bincount(slots, np.append(-weights, weights)).astype(float, copy=False)  # integers, with no rows
    failed = np.bincount(slots[:rows], weights * outcomes.event, len(keys)).astype(float, copy=False)
    by_place = RangePartition(keys // groups, comm)
    return by_place.keys, by_place.send(keys % groups), by_place.send(change), by_place.send(failed)


def _spread(events: Array, at_risk: Floats) -> Floats:
    """A group with a share p of those at risk has hypergeometric variance spread x at_risk x p (1 - p)."""
    return events * (at_risk - events) / np.maximum(at_risk - 1, 1) / at_risk


def _test(excess: Floats, own: Floats, shared: Floats) -> ChiSquare:
    """Of the observed less the expected events, whose covariance is diag(own) - shared."""
    return equality_test(excess, np.diag(own) - shared, own.sum())


def equality_test(excess: Floats, covariance: Floats, scale: float) -> ChiSquare:
    """That each group's excess of events is zero. A variance that is next to nothing beside `scale` gives no df."""
    values, vectors = np.linalg.eigh(covariance)
    free = values > 1e-10 * scale
    return ChiSquare(float(np.sum((excess @ vectors[:, free]) ** 2 / values[free])), int(free.sum()))
