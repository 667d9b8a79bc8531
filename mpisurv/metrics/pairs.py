"""Sums over pairs of rows on any ranks, without ever forming the pairs."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.pairs import count_later, sum_later
from mpisurv.numerics.sorting import distinct, sort_in_place
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition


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


def later_rows(stage: Ints, risk: Floats, weights: Floats, comm: Comm) -> Later:
    """A row is later if its stage is greater. Collective.

    Pairs within one range of stages are counted on the rank that takes that range. Pairs that span
    two ranges need only know which ranges, and are counted by `later_groups`.
    """
    if comm.size == 1:
        return Later(*np.hsplit(_local(stage, risk, weights), 3))
    by_stage = RangePartition(stage, comm)
    within = by_stage.bring_back(_local(by_stage.keys, by_stage.send(risk), by_stage.send(weights)))
    return Later(*np.hsplit(within + _across(by_stage.destination.astype(np.int64), comm.size, risk, weights, comm), 3))


def later_groups(group: Ints, groups: int, risk: Floats, weights: Floats, comm: Comm) -> Later:
    """The same, when the stages are just 0, 1, ... groups - 1. Collective."""
    return Later(*np.hsplit(_across(group, groups, risk, weights, comm), 3))


def count_pairs(outcomes: Outcomes, risk: Floats, comm: Comm) -> Floats:
    """This rank's share of Harrell's pairs: those that are concordant, those tied in risk, and all. Collective.

    They are split between ranks as in `later_rows`.
    """
    stage = stages(outcomes.time, ~outcomes.event)
    role = outcomes.event.astype(np.int8) + np.int8(1)
    if outcomes.entry is not None:
        late = outcomes.entry > 0
        stage = np.append(stage, stages(outcomes.entry[late], True))
        role = np.append(role, np.full(np.count_nonzero(late), -1, np.int8))
        risk = np.append(risk, risk[late])
    if comm.size == 1:
        return _count(stage, risk, role)
    by_stage = RangePartition(stage, comm)
    counts = _count(by_stage.keys, by_stage.send(risk), by_stage.send(role))

    by_risk = RangePartition(risk, comm)
    group = by_risk.send(by_stage.destination).astype(np.int64)
    role = by_risk.send(role)
    events = np.bincount(group, role == 2, comm.size)
    by_group = np.bincount(group, np.minimum(role, 1), comm.size)
    after_group = np.cumsum(by_group[::-1])[::-1] - by_group
    lower, tied, _ = _count(group, by_risk.keys, role)
    lower += events @ comm.before(after_group, "sum")  # lower ranks hold lower risks
    return counts + np.array([lower, tied, events @ comm.sum(after_group)])


def stages(time: Floats, after_events: Bools | bool) -> Ints:
    """Integers in the order of (time, after_events). The bits of a positive float sort as it does."""
    return ((time + 0.0).view(np.int64) - 2**62) * 2 + after_events


def _count(stage: Ints, risk: Floats, role: Array) -> Floats:
    """Sorts `stage` in place."""
    values, slots = distinct(risk)
    count = len(values)
    del values
    order = sort_in_place(stage)
    return np.array(count_later(stage, slots[order], role[order], count), float)


def _across(group: Ints, groups: int, risk: Floats, weights: Floats, comm: Comm) -> Floats:
    by_risk = RangePartition(risk, comm)
    group, weights, width = by_risk.send(group), by_risk.send(weights), weights.shape[1]
    sums = _local(group, by_risk.keys, weights)
    by_group = np.column_stack([np.bincount(group, column, groups) for column in weights.T])
    after_group = np.cumsum(by_group[::-1], axis=0)[::-1] - by_group
    sums[:, :width] += comm.before(after_group, "sum")[group]  # lower ranks hold lower risks
    sums[:, 2 * width :] = comm.sum(after_group)[group]
    return by_risk.bring_back(sums)


def _local(stage: Ints, risk: Floats, weights: Floats) -> Floats:
    values, slots = distinct(risk)
    sums = np.empty((len(risk), 3 * weights.shape[1]))
    sum_later(np.argsort(stage), stage, slots, len(values), np.ascontiguousarray(weights), sums)
    return sums
