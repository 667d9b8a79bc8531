"""Sums over pairs of rows on any ranks, without ever forming the pairs. A pair lies within one of any strata.

Pairs within one range of stages are counted on the rank that takes that range. Pairs that span two ranges need only
know which ranges, and are counted after a second split, by risk. That takes a table of sums by stratum and range, so
it is kept for the few strata that may be large. Each of the others goes whole to one rank.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.pairs import count_later, sum_later
from mpisurv.numerics.sorting import distinct, distinct_keys, sort_in_place
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition, Shipment, splitters

NO_STRATA = np.empty(0, np.int64)
NO_PAIRS = 1e-9  # a total weight below this is what rounding leaves when entries cancel exits


@dataclass(frozen=True)
class Later:
    """For each local row, (rows, k) sums of the weights of later rows."""

    lower: Floats  # those with a lower risk
    tied: Floats
    total: Floats

    @property
    def concordant(self) -> Floats:
        """Counting a tie as half."""
        return self.lower + self.tied / 2


def later_rows(stage: Ints, risk: Floats, weights: Floats, comm: Comm, strata: Ints | None = None) -> Later:
    """A row is later if its stage is greater. Collective."""
    columns = stage, risk, weights
    if comm.size == 1:
        sums = _sums(*columns, strata)
    elif strata is None:
        sums = _shared_sums(*columns, None, comm)
    else:
        is_large, numbers, whole = _by_size(strata, comm)
        sums = np.empty((len(risk), 3 * weights.shape[1]))
        sums[is_large] = _shared_sums(stage[is_large], risk[is_large], weights[is_large], numbers, comm)
        arrived = _moved(lambda column: whole.send(column[~is_large]), *columns, strata)
        sums[~is_large] = whole.bring_back(_sums(*arrived))
    return Later(*np.hsplit(sums, 3))


def later_groups(group: Ints, groups: int, risk: Floats, weights: Floats, comm: Comm) -> Later:
    """The same, when the stages are just 0, 1, ... groups - 1. Collective."""
    return Later(*np.hsplit(_sums_across(group, groups, risk, weights, None, comm), 3))


def count_pairs(outcomes: Outcomes, risk: Floats, comm: Comm, strata: Ints | None = None) -> Floats:
    """This rank's share of Harrell's pairs: those that are concordant, those tied in risk, and all. Collective.

    A pair counts for the product of its rows' weights.
    """
    stage = stages(outcomes.time, ~outcomes.event)
    role = outcomes.event.astype(np.int8) + np.int8(1)
    weight = outcomes.weight
    if outcomes.entry is not None:
        late = outcomes.entry > 0
        stage = np.append(stage, stages(outcomes.entry[late], True))
        role = np.append(role, np.full(np.count_nonzero(late), -1, np.int8))
        risk, weight, strata = _moved(lambda column: np.append(column, column[late]), risk, weight, strata)
    columns = stage, risk, role, weight
    if comm.size == 1:
        return _count(*columns, strata)
    if strata is None:
        return _shared_count(comm, *columns, None)
    is_large, numbers, whole = _by_size(strata, comm)
    counts = _count(*_moved(lambda column: whole.send(column[~is_large]), *columns, strata))
    stage, risk, role, weight = _moved(lambda column: column[is_large], *columns)
    return counts + _shared_count(comm, stage, risk, role, weight, numbers)


def stages(time: Floats, after_events: Bools | bool) -> Ints:
    """Integers in the order of (time, after_events). The bits of a positive float sort as it does."""
    return ((time + 0.0).view(np.int64) - 2**62) * 2 + after_events


def _by_size(strata: Ints, comm: Comm) -> tuple[Bools, Ints, Shipment]:
    """The rows whose stratum may be large, its number among those, and where the other rows go. Collective.

    A stratum with more than a rank's share of the rows must lie on a cut between ranks.
    """
    cuts = splitters(strata, comm)
    is_large = np.isin(strata, cuts)
    numbers = np.searchsorted(np.unique(cuts), strata[is_large])
    return is_large, numbers, Shipment(np.searchsorted(cuts, strata[~is_large]), comm)


def _shared_count(
    comm: Comm, stage: Ints, risk: Floats, role: Array, weight: Floats | None, strata: Ints | None
) -> Floats:
    """Any strata are numbered from 0, and are few. Collective."""
    by_stage = RangePartition(stage, comm)
    counts = _count(by_stage.keys, *_moved(by_stage.send, risk, role, weight, strata))

    by_risk = RangePartition(risk, comm)
    group = by_risk.send(by_stage.destination).astype(np.int64)
    role, weight, strata = _moved(by_risk.send, role, weight, strata)
    cell, cells = _cells(group, comm.size, strata, comm)
    own = np.int8(1) if weight is None else weight
    events = np.bincount(cell, own * (role == 2), cells)
    after = _after(np.bincount(cell, own * np.minimum(role, 1), cells), comm.size)
    lower, tied, _ = _count(group, by_risk.keys, role, weight, strata)
    lower += events @ comm.before(after, "sum")  # lower ranks hold lower risks
    return counts + np.array([lower, tied, events @ comm.sum(after)])


def _shared_sums(stage: Ints, risk: Floats, weights: Floats, strata: Ints | None, comm: Comm) -> Floats:
    """Any strata are numbered from 0, and are few. Collective."""
    by_stage = RangePartition(stage, comm)
    within = by_stage.bring_back(_sums(by_stage.keys, *_moved(by_stage.send, risk, weights, strata)))
    return within + _sums_across(by_stage.destination.astype(np.int64), comm.size, risk, weights, strata, comm)


def _sums_across(group: Ints, groups: int, risk: Floats, weights: Floats, strata: Ints | None, comm: Comm) -> Floats:
    by_risk, width = RangePartition(risk, comm), weights.shape[1]
    group, weights, strata = _moved(by_risk.send, group, weights, strata)
    sums = _sums(group, by_risk.keys, weights, strata)
    cell, cells = _cells(group, groups, strata, comm)
    after = np.column_stack([_after(np.bincount(cell, column, cells), groups) for column in weights.T])
    sums[:, :width] += comm.before(after, "sum")[cell]  # lower ranks hold lower risks
    sums[:, 2 * width :] = comm.sum(after)[cell]
    return by_risk.bring_back(sums)


def _cells(group: Ints, groups: int, strata: Ints | None, comm: Comm) -> tuple[Ints, int]:
    """Each row's place in a flat table of strata x groups, and the table's size. Collective."""
    if strata is None:
        return group, groups
    return strata * groups + group, (int(comm.max(strata.max(initial=0))) + 1) * groups


def _after(table: Array, groups: int) -> Floats:
    """For each cell, the sum over the later groups of its stratum."""
    by_group = table.reshape(-1, groups)
    return (np.cumsum(by_group[:, ::-1], axis=1)[:, ::-1] - by_group).ravel()


def _count(stage: Ints, risk: Floats, role: Array, weight: Floats | None, strata: Ints | None) -> Floats:
    """Of the rows on this rank. Overwrites `stage`."""
    slot, slots = _slots(risk, strata)
    order, strata, stage = _sorted(strata, stage)
    slot, role = slot[order], role[order]
    if weight is None:
        return np.array(count_later(strata, stage, slot, role, slots), float)
    signed = weight[order] * np.minimum(role, 1)
    sums = np.empty((len(stage), 3))
    sum_later(strata, stage, slot, slots, signed[:, None], sums)
    return (signed * (role == 2)) @ sums


def _sums(stage: Ints, risk: Floats, weights: Floats, strata: Ints | None) -> Floats:
    """Of the rows on this rank."""
    slot, slots = _slots(risk, strata)
    order, strata, stage = _sorted(strata, stage.copy())
    sums = np.empty((len(risk), 3 * weights.shape[1]))
    sum_later(strata, stage, slot[order], slots, weights.take(order, axis=0), sums)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return sums.take(places, axis=0)


def _sorted(strata: Ints | None, stage: Ints) -> tuple[Ints, Ints, Ints]:
    """The order by stratum and stage, and both in that order, as the kernels take them. Overwrites `stage`."""
    order = sort_in_place(stage)
    if strata is None:
        return order, NO_STRATA, stage
    strata = strata[order]
    by_stratum = sort_in_place(strata)
    return order[by_stratum], strata, stage[by_stratum]


def _slots(risk: Floats, strata: Ints | None) -> tuple[Ints, int]:
    """Each row's place among the distinct (stratum, risk), and how many those are."""
    values, slot = distinct(risk)
    if strata is None:
        return slot, len(values)
    pairs, slot = distinct_keys(distinct_keys(strata)[1] * len(values) + slot)
    return slot, len(pairs)


def _moved(move: Callable[[Array], Array], *columns: Array | None) -> list[Any]:
    """Each array after it is indexed, or sent to other ranks. None stays None."""
    return [None if column is None else move(column) for column in columns]
