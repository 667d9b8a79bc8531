"""Sums over pairs of rows on any ranks, without ever forming the pairs."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.pairs import sum_later
from mpisurv.numerics.sorting import distinct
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
