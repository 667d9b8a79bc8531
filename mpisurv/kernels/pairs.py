"""Sums over pairs in N log N time. One member's order is that of the loop, and the other's is that of a binary tree.

Node k of a tree has the children 2k and 2k + 1, and holds the sum in one of those two halves. So a walk from a leaf to
the root gathers all that lies on one side of the leaf, or adds the leaf in. Its length is fixed, so unlike a Fenwick
tree it has no branch to mispredict.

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

    The marks are in order of risk, and the first of each run of ties is `fresh`. out[i] gets i's part of the first
    sum, and half its part of the second.
    """
    levels = _levels(slots)
    in_later_half = np.zeros(1 << levels)

    def later(i: int) -> float:
        total = 0.0
        node = slot[i] + (1 << levels)
        for _ in range(levels):
            total += in_later_half[np.uint64(node >> 1)] * (~node & 1)
            node >>= 1
        return own[i] * total

    def add(i: int) -> None:
        node = slot[i] + (1 << levels)
        for _ in range(levels):
            in_later_half[np.uint64(node >> 1)] += other[i] * (node & 1)
            node >>= 1

    lower = tied = 0.0
    end = 0
    while end < len(slot):
        start = end
        end += 1
        while end < len(slot) and not fresh[end]:
            end += 1
        for i in range(start, end):
            out[i] = later(i)
            lower += out[i]
        for i in range(start, end):
            add(i)
        if end > start + 1:
            for i in range(start, end):
                with_ties = later(i) - out[i]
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
    is even. Going back in time, a row is at risk from its exit to its entry.

    A leaf counts the rows at risk of one run. If no risks are tied it has a bit for each of 64 rows, and the tree fits
    in the cache.
    """
    rows = len(fresh)
    has_ties = not fresh.all()
    run = np.empty(rows if has_ties else 0, np.int32)
    runs = 0
    for row in range(len(run)):
        runs += fresh[row]
        run[row] = runs - 1
    levels = _levels(runs if has_ties else rows // 64 + 1)
    leaves = np.zeros(1 << levels, np.int64)
    in_lower_half = np.zeros(1 << levels, np.int32)

    lower = tied = total = 0
    at_risk = outlasting = 0  # now, and before this stage's own marks went in
    last_leaf = outlasting_in_leaf = -1  # the same within the leaf that this stage last touched
    for i in range(len(mark) - 1, -1, -1):
        is_last = i + 1 == len(mark) or (len(strata) > 0 and strata[i] != strata[i + 1])
        if is_last:
            at_risk = 0
        if is_last or stage[i] != stage[i + 1]:
            outlasting = at_risk
            last_leaf = -1
        is_event = 1 - (stage[i] & 1)
        is_entry = mark[i] >= rows
        row = mark[i] - is_entry * rows
        change = 1 - 2 * is_entry

        # No row of this stage that has gone in is lower, since those have higher numbers.
        if has_ties:
            leaf = int(run[row])
            if leaf != last_leaf:
                outlasting_in_leaf = leaves[leaf]
                last_leaf = leaf
            tied += is_event * outlasting_in_leaf
            leaves[leaf] += change
            below = 0
        else:
            leaf, bit = row >> 6, row & 63
            leaves[leaf] ^= 1 << bit
            below = _ones(leaves[leaf] & ~(-1 << bit))
        node = leaf + (1 << levels)
        for _ in range(levels):
            is_higher = node & 1
            node >>= 1
            below += in_lower_half[np.uint64(node)] & -is_higher
            in_lower_half[np.uint64(node)] += change & (is_higher - 1)
        lower += is_event * below
        total += is_event * outlasting
        at_risk += change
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
