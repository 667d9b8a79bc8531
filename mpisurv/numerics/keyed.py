"""Rows that share a key, on whatever ranks they lie."""

from functools import cached_property

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition


class Keyed:
    """Each group is owned by one rank, and lower ranks own lower keys. Collective throughout.

    Every row's key is sent, so where many rows may share one, use `Groups`.
    """

    def __init__(self, keys: Ints, comm: Comm) -> None:
        self.keys, self.comm = keys, comm
        self._by_key = RangePartition(keys, comm)
        self.owned, self._slots = distinct_keys(self._by_key.keys)

    @cached_property
    def count(self) -> int:
        return self.comm.count(len(self.owned))

    def sizes(self) -> Ints:
        """The rows of each owned group."""
        return np.bincount(self._slots)

    def totals(self, values: Array) -> Floats:
        """Of each owned group, from a number or a row of them for each local row."""
        arrived = self._by_key.send(values.astype(float, copy=False))
        if values.ndim == 1:
            return np.bincount(self._slots, arrived).astype(float, copy=False)
        totals = np.zeros((len(self.owned), values.shape[1]))
        add_rows_at(arrived, self._slots, totals)
        return totals

    def at_rows(self, values: Array) -> Array:
        """From a value for each owned group, that of each local row."""
        return self._by_key.bring_back(values[self._slots])

    def least(self, values: Array) -> Array:
        """For each local row, the least value in its group."""
        return self._reduced(np.minimum, values)

    def greatest(self, values: Array) -> Array:
        return self._reduced(np.maximum, values)

    def is_first(self) -> Bools:
        """True for just one row of each group."""
        first = np.zeros(len(self._slots), bool)
        first[np.unique(self._slots, return_index=True)[1]] = True
        return self._by_key.bring_back(first)

    def span(self, values: Ints) -> bool:
        """Whether any group has several values."""
        return self.comm.any(np.any(self.least(values) != values))

    def _reduced(self, choose: np.ufunc, values: Array) -> Array:
        arrived = self._by_key.send(values)
        chosen = np.empty(len(self.owned), values.dtype)
        chosen[self._slots] = arrived
        choose.at(chosen, self._slots, arrived)
        return self.at_rows(chosen)


class Groups:
    """As `Keyed`, but each rank sends one value for a group, so that no rank gets all the rows of a large one."""

    def __init__(self, keys: Ints, comm: Comm) -> None:
        """Collective, as every method is."""
        self.keys = keys  # of each local row
        self.comm = comm
        distinct, self._slots = distinct_keys(keys)
        self._distinct = Keyed(distinct, comm)
        self.count = self._distinct.count

    def totals(self, values: Array) -> Floats:
        """Of each owned group, from a number for each local row."""
        return self._distinct.totals(np.bincount(self._slots, values))

    def at_rows(self, values: Array) -> Array:
        """From a value for each owned group, that of each local row."""
        return self._distinct.at_rows(values)[self._slots]

    def least(self, values: Ints) -> Ints:
        """For each local row, the least value in its group."""
        own = np.full(len(self._distinct.keys), np.iinfo(np.int64).max)
        np.minimum.at(own, self._slots, values)
        return self._distinct.least(own)[self._slots]

    def agree(self, values: Ints) -> Bools:
        """For each local row, whether its whole group has one value."""
        return self.least(values) == ~self.least(~values)  # ~ reverses the order of integers

    def span(self, values: Ints) -> bool:
        """Whether any group has several values."""
        return self.comm.any(np.any(self.least(values) != values))
