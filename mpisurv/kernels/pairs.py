"""Counting pairs in N log N time, with a Fenwick tree over the slots of risk.

Rows come in the order of stratum and stage, with `strata` empty if there are none. They are taken from the last back,
so that the tree holds just the later ones. A later stratum has higher slots, so its rows are never lower or tied, and
need not be cleared from the tree.
"""

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.kernels.compile import INDICES, INT, MATRIX, OUT_MATRIX, SIGNS, kernel


@kernel(INDICES, INDICES, INDICES, INT, MATRIX, OUT_MATRIX)
def sum_later(strata: Ints, stage: Ints, slot: Ints, slots: int, weights: Floats, out: Floats) -> None:
    """For each row, sum each of k columns of weights over the rows of its stratum at a later stage.

    out[i] is the k sums over those with a lower slot, then over those with the same slot, then over all of them.
    """
    width = weights.shape[1]
    tree, at_slot, total = np.zeros((slots + 1, width)), np.zeros((slots, width)), np.zeros(width)
    end = len(stage)
    while end > 0:
        start = end - 1
        while start > 0 and stage[start - 1] == stage[start]:
            if len(strata) and strata[start - 1] != strata[start]:
                break
            start -= 1
        for row in range(start, end):
            for k in range(width):
                lower, node = 0.0, slot[row]
                while node > 0:
                    lower += tree[node, k]
                    node &= node - 1
                out[row, k], out[row, width + k], out[row, 2 * width + k] = lower, at_slot[slot[row], k], total[k]
        for row in range(start, end):
            for k in range(width):
                weight, node = weights[row, k], slot[row] + 1
                at_slot[slot[row], k] += weight
                total[k] += weight
                while node <= slots and weight != 0:
                    tree[node, k] += weight
                    node += node & -node
        if len(strata) and strata[start - 1] != strata[start]:
            total[:] = 0
        end = start


@kernel(INDICES, INDICES, INDICES, SIGNS, INT)
def count_later(strata: Ints, stage: Ints, slot: Ints, role: Array, slots: int) -> tuple[int, int, int]:
    """The same sums, of ones, and only as totals over the events. Integers make it much quicker.

    A row's role is 2 for an event, 1 for another exit, and -1 for an entry, which cancels its exit.
    """
    tree = np.zeros(slots + 1, np.int32)
    at_slot = np.zeros(slots, np.int32)
    lower = tied = total = later = 0
    end = len(stage)
    while end > 0:
        start = end - 1
        while start > 0 and stage[start - 1] == stage[start]:
            if len(strata) and strata[start - 1] != strata[start]:
                break
            start -= 1
        for row in range(start, end):
            if role[row] == 2:
                tied += at_slot[slot[row]]
                total += later
                node = slot[row]
                while node > 0:
                    lower += tree[node]
                    node &= node - 1
        for row in range(start, end):
            sign = min(role[row], 1)
            at_slot[slot[row]] += sign
            later += sign
            node = slot[row] + 1
            while node <= slots:
                tree[node] += sign
                node += node & -node
        if len(strata) and strata[start - 1] != strata[start]:
            later = 0
        end = start
    return lower, tied, total
