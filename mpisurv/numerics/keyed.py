"""Rows that share a key, on whatever ranks they lie."""

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition


class Keyed:
    """Each group is owned by one rank, and lower ranks own lower keys. Collective throughout."""

    def __init__(self, keys: Ints, comm: Comm) -> None:
        self.keys, self.comm = keys, comm
        self._by_key = RangePartition(keys, comm)
        self.owned, self._slots = distinct_keys(self._by_key.keys)
        self.count = comm.count(len(self.owned))

    def totals(self, values: Array) -> Floats:
        """Of each owned group."""
        return np.bincount(self._slots, self._by_key.send(values.astype(float))).astype(float)

    def at_rows(self, values: Array) -> Array:
        """From a value for each owned group, that of each local row."""
        return self._by_key.bring_back(values[self._slots])

    def least(self, values: Ints) -> Ints:
        """For each local row, the least value in its group."""
        least = np.full(len(self.owned), np.iinfo(np.int64).max)
        np.minimum.at(least, self._slots, self._by_key.send(values))
        return self.at_rows(least)

    def agree(self, values: Ints) -> Bools:
        """For each local row, whether its whole group has one value."""
        return self.least(values) == ~self.least(~values)

    def span(self, values: Ints) -> bool:
        """Whether any group has several values."""
        return self.comm.any(np.any(self.least(values) != values))
