"""Sorting and merging keys, which are 64-bit integers. A float's key is the integer that its bits spell."""

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.kernels.times import merge_pairs, number_distinct, renumber, sort_keys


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
    if bits.min(initial=0) == 0:
        return bits
    return _mirror_negatives(np.add(values, 0.0, dtype=np.float64).view(np.int64))  # adding makes -0.0 into 0.0


def _as_floats(ordered: Ints) -> Floats:
    """In place."""
    _mirror_negatives(ordered[: np.searchsorted(ordered, 0)])
    return ordered.view(np.float64)


def _mirror_negatives(bits: Ints) -> Ints:
    """In place, and its own inverse. The bits of negative floats run the wrong way."""
    return np.bitwise_xor(bits, np.iinfo(np.int64).max, out=bits, where=bits < 0)
