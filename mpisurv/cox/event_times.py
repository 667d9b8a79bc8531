"""Numbering the event times of every stratum, so that all ranks add their rows into the same table.

With the T distinct times of all strata together, a row that has reached k of them has T - k still ahead. Its key is

    stratum x (T + 1) + the times ahead

which rises with the stratum, and then from the latest time back, as the records of `RiskSets` do. The keys that events
have are the slots of the table. A row belongs to the first slot at or after its own key: the last event time at which
it is at risk. If that slot is another stratum's, the row left before any event of its own, and goes to a spare slot at
the end, which is a stratum by itself and so adds to no risk set.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.kernels.slots import count_reached
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import union

SPARE = -1  # the stratum of the spare slot


@dataclass(frozen=True)
class EventTimes:
    """The same on every rank."""

    times: Floats  # (T,), rising
    keys: Ints  # (slots - 1,), rising

    @classmethod
    def of(cls, time: Floats, strata: Ints | None, marked: Bools | slice, comm: Comm, most: float) -> Self | None:
        """Those of the `marked` rows. None if they would take more than `most` slots. Collective."""
        times = union(time[marked], comm, most)
        if times is None:
            return None
        pooled = cls(times, np.arange(len(times)))
        if strata is None:
            return pooled
        keys = union(pooled._key(pooled.reached(time[marked]), strata[marked]), comm, most)
        return None if keys is None else cls(times, keys)

    @property
    def stratum(self) -> Ints:
        """Of each slot."""
        return np.append(self.keys // self._span, SPARE)

    def at_slots(self, by_time: Floats) -> Floats:
        """From a value for each of the `times`. The spare slot gets zero."""
        return np.append(by_time[::-1][self.keys % self._span], 0.0)

    def reached(self, time: Floats) -> Ints:
        """How many of the `times` are no later than each of these."""
        counts = np.zeros(len(time), np.int64)
        count_reached(self.times, np.ascontiguousarray(time), counts)
        return counts

    def slot(self, reached: Ints, strata: Ints | None) -> Ints:
        """Of each row."""
        if strata is None:  # every key is a slot, and the greatest is the spare
            return len(self.times) - reached
        slots = np.searchsorted(self.keys, self._key(reached, strata))
        slots[self.stratum[slots] != strata] = len(self.keys)
        return slots

    @property
    def _span(self) -> int:
        return len(self.times) + 1

    def _key(self, reached: Ints, strata: Ints) -> Ints:
        return strata * self._span + (len(self.times) - reached)
