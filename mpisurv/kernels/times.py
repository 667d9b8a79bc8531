"""Sorting times, and scanning them."""

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.compile import FLAGS, FLOAT, INDICES, OUT_INDICES, OUT_MATRIX, OUT_VECTOR, VECTOR, kernel

FEW_KEYS, RADIX_BITS = 32, 11


@kernel(OUT_INDICES, OUT_INDICES)
def _insertion_sort(keys: Ints, order: Ints) -> None:
    for i in range(1, len(keys)):
        key, row, at = keys[i], order[i], i
        while at and keys[at - 1] > key:
            keys[at], order[at] = keys[at - 1], order[at - 1]
            at -= 1
        keys[at], order[at] = key, row


@kernel(OUT_INDICES, OUT_INDICES)
def sort_keys(keys: Ints, order: Ints) -> None:
    """Sort the keys in place, and `order` along with them. A stable radix sort, quicker than `np.argsort`.

    Each stretch is dealt into buckets by its leading bits, until the buckets are small.
    """
    waiting = [(0, len(keys))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start <= FEW_KEYS:
            continue
        some, rows = keys[start:stop], order[start:stop]
        least, greatest = some[0], some[0]
        for i in range(len(some)):
            least, greatest = min(least, some[i]), max(greatest, some[i])
        if least == greatest:
            continue
        shift, buckets = 0, min(len(some), 1 << RADIX_BITS)
        while (greatest >> shift) - (least >> shift) >= buckets or (greatest >> shift) - (least >> shift) < 0:
            shift += 1  # a negative width has overflowed
        first, unsorted, their_rows = least >> shift, some.copy(), rows.copy()
        places = np.zeros(buckets + 1, np.int64)
        for key in unsorted:
            places[(key >> shift) - first + 1] += 1
        for bucket in range(buckets):
            places[bucket + 1] += places[bucket]
            if places[bucket + 1] - places[bucket] > FEW_KEYS:
                waiting.append((start + places[bucket], start + places[bucket + 1]))
        for i in range(len(some)):
            bucket = (unsorted[i] >> shift) - first
            some[places[bucket]], rows[places[bucket]] = unsorted[i], their_rows[i]
            places[bucket] += 1
    _insertion_sort(keys, order)


@kernel(OUT_INDICES, INDICES, OUT_INDICES)
def number_distinct(ordered: Ints, order: Ints, slots: Ints) -> int:
    """Move the distinct values of `ordered` to its front, and give each original row its slot there.

    Returns how many there are.
    """
    count = 0
    for i in range(len(ordered)):
        if count == 0 or ordered[i] != ordered[count - 1]:
            ordered[count] = ordered[i]
            count += 1
        slots[order[i]] = count - 1
    return count


@kernel(INDICES, FLAGS, OUT_INDICES)
def count_at(slots: Ints, chosen: Bools, counts: Ints) -> None:
    """counts[slots[i]] += chosen[i]"""
    for i in range(len(slots)):
        counts[slots[i]] += chosen[i]


@kernel(INDICES, OUT_VECTOR)
def sum_in_runs(keys: Ints, values: Floats) -> None:
    """In place: a running sum that starts afresh wherever the key changes."""
    for i in range(1, len(keys)):
        if keys[i] == keys[i - 1]:
            values[i] += values[i - 1]


@kernel(OUT_VECTOR, FLOAT)
def sum_from_end(values: Floats, later: float) -> None:
    """In place: each becomes the sum of itself, those after it, and `later`."""
    for i in range(len(values) - 1, -1, -1):
        later = values[i] = later + values[i]


@kernel(VECTOR, INDICES, INDICES, OUT_VECTOR)
def censoring_curve(at_risk: Floats, events: Ints, censored: Ints, out: Floats) -> float:
    """out = the Kaplan-Meier curve of the censorings just before each time, which events leave first. Returns its end.

    `out` may be `at_risk` itself.
    """
    remaining = 1.0
    for i in range(len(at_risk)):
        out[i], remaining = remaining, remaining * (1 - censored[i] / max(at_risk[i] - events[i], 1))
    return remaining


@kernel(VECTOR, FLAGS, VECTOR, FLOAT, FLOAT, OUT_MATRIX)
def count_in_bins(values: Floats, event: Bools, weight: Floats, least: float, width: float, counts: Floats) -> None:
    """Round each value up to one of evenly spaced bins: in counts[0] if censored, in counts[1] if an event."""
    for i in range(len(values)):
        position = min(max((values[i] - least) / width, 0.0), counts.shape[1] - 1.0)
        counts[np.int64(event[i]), int(np.ceil(position))] += weight[i] if len(weight) else 1.0
