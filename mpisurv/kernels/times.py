"""Sorting times, and scanning them."""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.compile import (
    BYTES,
    FLAGS,
    FLOAT,
    INDICES,
    INT,
    OUT_INDICES,
    OUT_MATRIX,
    OUT_VECTOR,
    VECTOR,
    kernel,
)

FEW_KEYS = 32  # which are left to an insertion sort
MOST_BUCKETS = 2048  # so that the ends of all of them stay in cache


@kernel(INDICES, INDICES, OUT_INDICES, OUT_INDICES)
def _deal(keys: Ints, rows: Ints, dealt_keys: Ints, dealt_rows: Ints) -> Ints:
    """Deal the keys, with their rows, into buckets by their leading bits. Empty `rows` are 0, 1, 2 and so on.

    Returns where each bucket ends.
    """
    least = greatest = keys[0]
    for i in range(len(keys)):
        least = min(least, keys[i])
        greatest = max(greatest, keys[i])
    buckets = min(len(keys), MOST_BUCKETS)
    shift = 0
    while not 0 <= (greatest >> shift) - (least >> shift) < buckets:  # a negative width has overflowed
        shift += 1
    first = least >> shift

    places = np.zeros(buckets + 1, np.int64)
    for key in keys:
        places[(key >> shift) - first + 1] += 1
    for bucket in range(buckets):
        places[bucket + 1] += places[bucket]
    for i in range(len(keys)):
        bucket = (keys[i] >> shift) - first
        place = places[bucket]
        dealt_keys[place] = keys[i]
        dealt_rows[place] = rows[i] if len(rows) else i
        places[bucket] = place + 1
    return places[:buckets]


@kernel(OUT_INDICES, OUT_INDICES)
def _insertion_sort(keys: Ints, order: Ints) -> None:
    for i in range(1, len(keys)):
        key = keys[i]
        row = order[i]
        place = i
        while place and keys[place - 1] > key:
            keys[place] = keys[place - 1]
            order[place] = order[place - 1]
            place -= 1
        keys[place] = key
        order[place] = row


@kernel(INDICES)
def _are_rising(keys: Ints) -> bool:
    i = 1
    while i < len(keys) and keys[i - 1] <= keys[i]:
        i += 1
    return i >= len(keys)


@kernel(INDICES, OUT_INDICES, OUT_INDICES)
def sort_keys(keys: Ints, ordered: Ints, order: Ints) -> None:
    """ordered = keys[order], which rise. A stable radix sort, twice as quick as `np.argsort`.

    The keys are dealt into buckets, and so is each bucket in turn, until all are small.
    """
    if not len(keys):
        return
    waiting = [(0, _deal(keys, order[:0], ordered, order))]  # where some buckets start, and their ends from there
    while waiting:
        origin, ends = waiting.pop()
        start = origin
        for end in ends:
            stop = origin + end
            if stop - start > FEW_KEYS and not _are_rising(ordered[start:stop]):
                bucket = ordered[start:stop]
                rows = order[start:stop]
                waiting.append((start, _deal(bucket.copy(), rows.copy(), bucket, rows)))
            start = stop
    _insertion_sort(ordered, order)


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


@kernel(INDICES, INDICES, OUT_INDICES, OUT_INDICES)
def merge_pairs(keys: Ints, edges: Ints, merged: Ints, slots: Ints) -> Ints:
    """The keys rise strictly in each run between two `edges`. Merge the runs in pairs, and drop the repeats.

    Each key gets its slot in `merged`. Returns the edges of the new runs there.
    """
    runs = len(edges) - 1
    merged_edges = np.zeros((runs + 1) // 2 + 1, np.int64)
    count = 0
    for run in range(0, runs, 2):
        left = edges[run]
        right = middle = edges[run + 1]
        end = edges[min(run + 2, runs)]
        while left < middle and right < end:  # with no branch to guess: the greater key's slot is written again later
            left_key = keys[left]
            right_key = keys[right]
            merged[count] = min(left_key, right_key)
            slots[left] = slots[right] = count
            left += left_key <= right_key
            right += right_key <= left_key
            count += 1
        for rest in range(left, middle) if left < middle else range(right, end):
            merged[count] = keys[rest]
            slots[rest] = count
            count += 1
        merged_edges[run // 2 + 1] = count
    return merged_edges


@kernel(OUT_INDICES, INDICES)
def renumber(slots: Ints, new_slots: Ints) -> None:
    """slots = new_slots[slots], in place"""
    for i in range(len(slots)):
        slots[i] = new_slots[slots[i]]


@kernel(INDICES, BYTES, OUT_INDICES)
def count_at(slots: Ints, few: Array, counts: Ints) -> None:
    """counts[slots[i]] += few[i]"""
    for i in range(len(slots)):
        counts[slots[i]] += few[i]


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


@kernel(INDICES, INDICES, INT, OUT_VECTOR)
def censoring_curve(events: Ints, censored: Ints, at_risk: int, out: Floats) -> float:
    """out = the Kaplan-Meier curve of the censorings just before each time, which events leave first. Returns its end.

    So many are `at_risk` at the first time, and none enters later.
    """
    remaining = 1.0
    for i in range(len(out)):
        out[i] = remaining
        at_risk -= events[i]
        remaining *= 1 - censored[i] / max(at_risk, 1)
        at_risk -= censored[i]
    return remaining


@kernel(VECTOR, FLAGS, VECTOR, FLOAT, FLOAT, OUT_MATRIX)
def count_in_bins(values: Floats, event: Bools, weight: Floats, least: float, width: float, counts: Floats) -> None:
    """Round each value up to one of evenly spaced bins: in counts[0] if censored, in counts[1] if an event."""
    for i in range(len(values)):
        position = min(max((values[i] - least) / width, 0.0), counts.shape[1] - 1.0)
        counts[np.int64(event[i]), int(np.ceil(position))] += weight[i] if len(weight) else 1.0
