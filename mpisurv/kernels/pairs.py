"""Sums over pairs in N log N time. One member's order is that of the loop, and the other's is that of a binary tree.

Node k of a tree has the children 2k and 2k + 1, and holds the sum in one of those two halves. So a single walk from a
leaf to the root gathers all that lies on one side of the leaf, and adds the leaf in. Its length is fixed, so unlike a
Fenwick tree it has no branch to mispredict.

Strata lie one after another in both orders, so those that are done are on the other side, and need not be cleared.
"""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.compile import FLAGS, INDICES, INT, OUT_INDICES, OUT_VECTOR, VECTOR, kernel


@kernel(INT)
def _levels(leaves: int) -> int:
    levels = 0
    while leaves > 1 << levels:
        levels += 1
    return levels


@kernel(FLAGS, INDICES, INT, VECTOR, VECTOR, OUT_VECTOR)
def sum_later(fresh: Bools, slot: Ints, slots: int, own: Floats, other: Floats, out: Floats) -> tuple[float, float]:
    """The sums of own[i] x other[j], where j has a later slot than i: with a lower risk, and with the same.

    The marks are in order of risk, and the first of each run of ties is `fresh`. out[i], which starts at zero, gets
    i's part of the first sum and half its part of the second.
    """
    levels = _levels(slots)
    in_later_half = np.zeros(1 << levels)

    def later_then_add(i: int, weight: float) -> float:
        total, node = 0.0, slot[i] + (1 << levels)
        for _ in range(levels):
            is_later = float(node & 1)
            node >>= 1
            total += in_later_half[np.uint64(node)] * (1 - is_later)
            in_later_half[np.uint64(node)] += weight * is_later
        return total

    lower = tied = 0.0
    end = 0
    while end < len(slot):
        start = end
        end += 1
        while end < len(slot) and not fresh[end]:
            end += 1
        if end == start + 1:
            out[start] = own[start] * later_then_add(start, other[start])
            lower += out[start]
            continue
        for i in range(start, end):
            if own[i] != 0:
                out[i] = own[i] * later_then_add(i, 0.0)
                lower += out[i]
        for i in range(start, end):
            if other[i] != 0:
                later_then_add(i, other[i])
        for i in range(start, end):
            if own[i] != 0:
                with_ties = own[i] * later_then_add(i, 0.0) - out[i]
                out[i] += with_ties / 2
                tied += with_ties
    return lower, tied


@kernel(INT)
def _ones(word: int) -> int:
    """How many bits are set. The compiler knows this idiom, and makes it one instruction."""
    count = 0
    while word:
        word &= word - 1
        count += 1
    return count


@kernel(FLAGS, INDICES, INDICES, INDICES)
def count_outlasting(fresh: Bools, mark: Ints, stage: Ints, strata: Ints) -> tuple[int, int, int]:
    """Over the events, the rows that outlast them: those of lower risk, those of the same, and all.

    The n rows are numbered in order of risk, and the first of each run of ties is `fresh`. Mark r is the exit of row r,
    and n + r its entry. The marks are in order of any `strata`, then `stage`, and then their number. An event's stage
    is even. Going back in time, a row is at risk from its exit to its entry, and is then one bit of a leaf.
    """
    rows = len(fresh)
    levels = _levels(rows // 64 + 1)
    leaves = np.zeros(1 << levels, np.int64)
    in_lower_half = np.zeros(1 << levels, np.int32)

    def below_then_add(row: int, change: int) -> int:
        leaf, bit = row >> 6, row & 63
        total = _ones(leaves[leaf] & ~(-1 << bit))
        leaves[leaf] ^= (change & 1) << bit
        node = leaf + (1 << levels)
        for _ in range(levels):
            is_higher = node & 1
            node >>= 1
            total += in_lower_half[np.uint64(node)] & -is_higher
            in_lower_half[np.uint64(node)] += change & (is_higher - 1)
        return total

    tie_start, tie_end = np.empty(rows, np.int64), np.empty(rows, np.int64)  # set only where there are ties
    is_tied = np.zeros(rows, np.bool_)
    start = 0
    for end in range(1, rows + 1):
        if end == rows or fresh[end]:
            if end > start + 1:
                for row in range(start, end):
                    is_tied[row] = True
                    tie_start[row] = start
                    tie_end[row] = end
            start = end

    lower = tied = total = 0
    at_risk = outlasting = 0  # now, and before this stage's own marks went in
    twins = last_tie = 0  # how many rows of this stage have gone in from the latest run of ties, and its start
    for i in range(len(mark) - 1, -1, -1):
        is_last = i + 1 == len(mark) or (len(strata) > 0 and strata[i] != strata[i + 1])
        if is_last:
            at_risk = 0
        if is_last or stage[i] != stage[i + 1]:
            outlasting = at_risk
            twins = 0
        is_entry = mark[i] >= rows
        row, change = mark[i] - is_entry * rows, 1 - 2 * is_entry
        below = below_then_add(row, change)  # this stage's other rows that have gone in are all higher
        at_risk += change
        is_event = 1 - (stage[i] & 1)
        if is_tied[row] and is_event:
            twins = twins + 1 if tie_start[row] == last_tie else 1
            last_tie = tie_start[row]
            below = below_then_add(tie_start[row], 0)
            tied += below_then_add(tie_end[row], 0) - below - twins
        lower += is_event * below
        total += is_event * outlasting
    return lower, tied, total


@kernel(INDICES, INDICES, INDICES, INDICES, OUT_INDICES)
def count_cuts_passed(cut_strata: Ints, cut_keys: Ints, strata: Ints, keys: Ints, out: Ints) -> None:
    """How many of the sorted cuts are no greater than each (stratum, key). With no strata, `strata` is empty."""
    for i in range(len(keys)):
        stratum = strata[i] if len(strata) else 0
        passed, left = 0, len(cut_keys)
        while left:  # a binary search with no branch to mispredict
            cut = passed + left // 2
            is_passed = (cut_strata[cut] < stratum) | ((cut_strata[cut] == stratum) & (cut_keys[cut] <= keys[i]))
            passed += is_passed * (left - left // 2)
            left //= 2
        out[i] = passed
