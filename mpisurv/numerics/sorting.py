"""Sorting floats as the integers that their bits spell."""

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.times import number_distinct, sort_keys


def sort_in_place(keys: Ints) -> Ints:
    """Returns where each key came from. Equal keys keep their order."""
    order = np.arange(len(keys))
    sort_keys(keys, order)
    return order


def distinct(values: Floats) -> tuple[Floats, Ints]:
    """The sorted distinct values, and the slot of each value among them."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)  # adding makes -0.0 into 0.0
    keys, slots = _distinct_in_place(_mirror_negatives(bits))
    return _mirror_negatives(keys).view(np.float64), slots


def distinct_keys(keys: Ints) -> tuple[Ints, Ints]:
    """The same for integers."""
    return _distinct_in_place(keys.copy())


def _distinct_in_place(keys: Ints) -> tuple[Ints, Ints]:
    order = sort_in_place(keys)
    slots = np.empty_like(order)
    count = number_distinct(keys, order, slots)
    return keys if count == len(keys) else keys[:count].copy(), slots


def _mirror_negatives(bits: Ints) -> Ints:
    """In place, and its own inverse. The bits of negative floats run the wrong way."""
    return np.bitwise_xor(bits, np.iinfo(np.int64).max, out=bits, where=bits < 0)
