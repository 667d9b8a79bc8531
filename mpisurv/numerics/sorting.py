"""Sorting and merging keys, which are 64-bit integers. A float's key is the integer that its bits spell."""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.times import merge_pairs, number_distinct, renumber, sort_keys

MAGNITUDE = np.iinfo(np.int64).max  # all of a float's bits but its sign


def sort_in_place(keys: Ints) -> Ints:
    """Returns where each key came from. Equal keys keep their order."""
    keys[:], order = _sorted(keys)
    return order


def distinct(values: Floats) -> tuple[Floats, Ints]:
    """The sorted distinct values, and the slot of each value among them."""
    keys, slots = distinct_keys(_as_keys(values))
    return _as_floats(keys), slots


def distinct_keys(keys: Ints) -> tuple[Ints, Ints]:
    """The same for integers."""
    ordered, order = _sorted(keys)
    slots = np.empty_like(order)
    count = number_distinct(ordered, order, slots)
    del order
    return _first(count, ordered), slots


def distinct_in_runs(values: Array, lengths: Ints) -> tuple[Array, Ints]:
    """The same for floats or keys in runs of these lengths, each sorted and distinct. They may be overwritten."""
    are_keys = values.dtype == np.int64
    keys = values if are_keys else _as_keys(values)
    merged = np.empty_like(keys)
    slots = np.empty_like(keys)
    edges = merge_pairs(keys, np.cumsum(np.append(0, lengths)), merged, slots)
    while len(edges) > 2:
        keys, merged = merged, keys
        new_slots = np.empty(edges[-1], np.int64)
        edges = merge_pairs(keys, edges, merged, new_slots)
        renumber(slots, new_slots)
        del new_slots
    merged = _first(edges[-1], merged)
    return merged if are_keys else _as_floats(merged), slots


def float_keys(values: Floats) -> Ints:
    """Integers in the same order, in a new array. The bits of a negative float run the wrong way, so are mirrored."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)  # adding makes -0.0 into 0.0
    bits ^= (bits >> 63) & MAGNITUDE
    return bits


def stages(time: Floats, after_events: Bools | bool) -> Ints:
    """Integers in the order of (time, after_events). The bits of a positive float sort as it does."""
    stage = (time + 0.0).view(np.int64)  # adding makes -0.0 into 0.0
    stage -= 2**62
    stage *= 2
    stage += after_events
    return stage


def times_of(stage: Ints) -> tuple[Floats, Bools]:
    """The reverse of `stages`, which it overwrites."""
    after_events = (stage & 1).astype(bool)
    stage >>= 1
    stage += 2**62
    return stage.view(np.float64), after_events


def _sorted(keys: Ints) -> tuple[Ints, Ints]:
    ordered = np.empty(len(keys), np.int64)
    order = np.empty(len(keys), np.int64)
    sort_keys(np.ascontiguousarray(keys), ordered, order)
    return ordered, order


def _first(count: int, keys: Ints) -> Ints:
    """A copy only if that frees much memory."""
    return keys[:count] if count > 0.9 * len(keys) else keys[:count].copy()


def _as_keys(values: Floats) -> Ints:
    """A mere view, if no value has a minus sign."""
    bits = np.ascontiguousarray(values, np.float64).view(np.int64)
    return bits if bits.min(initial=0) == 0 else float_keys(values)


def _as_floats(ordered: Ints) -> Floats:
    """In place."""
    ordered[: np.searchsorted(ordered, 0)] ^= MAGNITUDE
    return ordered.view(np.float64)
