"""The log-rank test of equal survival in several groups, as R's `survdiff`."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Floats, Index, Ints
from mpisurv.censoring.stretches import stretches
from mpisurv.censoring.timeline import GATHER_LIMIT, numbered
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.sorting import distinct_keys, sort_in_place
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition

TILE_CELLS = 1 << 18  # of times x groups


@dataclass(frozen=True)
class LogRank:
    expected: Floats  # events in each group, if survival were equal
    test: ChiSquare
    strata: int | None = None


class _Sums:
    """Over times with d events among Y at risk, of whom a vector y are in each group.

    expected = sum d y / Y,     shared = sum s y y' / Y,     s = d (Y - d) / (Y (Y - 1))

    The observed less the expected events have the hypergeometric covariance, diag(shared 1) - shared.
    """

    def __init__(self, groups: int) -> None:
        self.expected = np.zeros(groups)
        self.shared = np.zeros((groups, groups))

    def add(self, events: Array, by_group: Floats) -> None:
        """The numbers at risk are (groups, times)."""
        at_risk = np.maximum(by_group.sum(axis=0), 1)
        spread = events * (at_risk - events) / np.maximum(at_risk - 1, 1) / at_risk
        self.expected += by_group @ (events / at_risk)
        self.shared += (by_group * (spread / at_risk)) @ by_group.T

    def tested(self, outcomes: Outcomes, membership: Ints, comm: Comm, strata: int | None = None) -> LogRank:
        """Collective."""
        expected, shared = comm.sum(self.expected), comm.sum(self.shared)
        observed = comm.sum(np.bincount(membership, outcomes.weights * outcomes.event, len(expected)))
        covariance = np.diag(shared.sum(axis=1)) - shared
        return LogRank(expected, equality_test(observed - expected, covariance, shared.sum()), strata)


def log_rank(
    outcomes: Outcomes, membership: Ints, groups: int, comm: Comm, gather_limit: int = GATHER_LIMIT
) -> LogRank:
    """Collective."""

    def counts_in(group: int, rows: Index) -> Floats:
        return outcomes.weights[rows] * (membership[rows] == group)

    sums = _Sums(groups)
    for stretch in stretches(outcomes, comm, gather_limit):
        events = stretch.ending(stretch.rows.weights * stretch.rows.event)
        steps = np.flatnonzero(events)
        by_group = np.empty((groups, len(steps)))
        for group in range(groups):
            by_group[group] = stretch.at_risk(partial(counts_in, group))[steps]
        if stretch.holders.size > 1 or comm.is_root:  # times that every rank holds are counted once
            sums.add(events[steps], by_group)
    return sums.tested(outcomes, membership, comm)


def stratified_log_rank(outcomes: Outcomes, strata: Ints, membership: Ints, groups: int, comm: Comm) -> LogRank:
    """The same sums, over the times of each stratum. Collective.

    The strata are laid end to end on one line. A row joins its group's number at risk at its entry, or at the start
    of its stratum, and leaves it at its time, so one running sum of whole numbers serves them all.
    """
    strata, count = numbered(strata, comm)
    changes = changes_at_risk(outcomes, strata, membership, groups, comm)
    places, slots = distinct_keys(changes.place)
    events = np.bincount(slots, changes.events, len(places))

    sums = _Sums(groups)
    present = comm.before(np.bincount(changes.group, changes.change, groups), "sum")
    tile_places = TILE_CELLS // groups
    for start in range(0, len(places), tile_places):
        tile_events = events[start : start + tile_places]
        some = slice(*np.searchsorted(slots, [start, start + tile_places]))
        table = np.zeros((len(tile_events), groups))
        np.add.at(table, (slots[some] - start, changes.group[some]), changes.change[some])
        at_risk = present + np.cumsum(table, axis=0) - table  # (places, groups)
        present += table.sum(axis=0)
        sums.add(tile_events, at_risk.T)
    return sums.tested(outcomes, membership, comm, count)


class Changes(NamedTuple):
    """In the groups' numbers at risk, along this rank's part of a line, in order."""

    place: Ints
    group: Ints
    change: Floats  # just after the place
    events: Floats


def changes_at_risk(outcomes: Outcomes, strata: Ints | None, membership: Ints, groups: int, comm: Comm) -> Changes:
    """The strata are numbered from 0. With none, the rows are at risk already, and only leave. Collective."""
    rows, weights = len(outcomes), outcomes.weights
    times = outcomes.time if outcomes.entry is None else np.append(outcomes.time, outcomes.entry)
    time_numbers, time_count = numbered(times, comm)
    if strata is None:
        place, group, change = time_numbers, membership, -weights
    else:
        place = np.tile(strata * (time_count + 1), 2)  # exits, and then entries, at the stratum's start
        place[: len(times)] += time_numbers + 1
        group = np.tile(membership, 2)
        change = np.append(-weights, weights)

    # Only each distinct (place, group) is sent. The casts are for a rank with no rows, whose sums are integers.
    keys, slots = distinct_keys(place * groups + group)
    del time_numbers, place, group
    change = np.bincount(slots, change).astype(float, copy=False)
    events = np.bincount(slots[:rows], weights * outcomes.event, len(keys)).astype(float, copy=False)
    del slots
    by_place = RangePartition(keys // groups, comm)
    order = sort_in_place(by_place.keys) if comm.size > 1 else slice(None)
    return Changes(by_place.keys, *(by_place.send(column)[order] for column in (keys % groups, change, events)))


def equality_test(excess: Floats, covariance: Floats, scale: float) -> ChiSquare:
    """That each group's excess of events is zero. A variance that is next to nothing beside `scale` gives no df."""
    values, vectors = np.linalg.eigh(covariance)
    free = values > 1e-10 * scale
    return ChiSquare(float(np.sum((excess @ vectors[:, free]) ** 2 / values[free])), int(free.sum()))
