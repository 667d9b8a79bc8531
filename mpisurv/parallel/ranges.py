"""Moving rows so that each rank holds one range of a key, and moving answers back."""

import numpy as np

from mpisurv.arrays import Array
from mpisurv.parallel.comm import Comm

SAMPLES = 64  # per rank


def splitters(ordered: Array, comm: Comm) -> Array:
    """Keys that cut all ranks' sorted keys into near-equal ranges, one for each rank. Collective."""
    stride = max(1, comm.count(len(ordered)) // (SAMPLES * comm.size))
    # Staggered, or ranks with like data would all offer the same quantiles.
    offered = np.sort(comm.concatenate(ordered[stride * comm.rank // comm.size :: stride]))
    return (
        offered[np.arange(1, comm.size) * len(offered) // comm.size]
        if len(offered)
        else np.zeros(comm.size - 1, ordered.dtype)
    )


class RangePartition:
    """Lower ranks get lower keys, and equal keys meet on one rank. Every method is collective."""

    def __init__(self, keys: Array, comm: Comm) -> None:
        self._comm, self._order = comm, np.argsort(keys)
        ordered = keys[self._order]
        self._sent = np.diff(np.searchsorted(ordered, splitters(ordered, comm)), prepend=0, append=len(keys))
        self.keys, self._arrived = comm.exchange(ordered, self._sent)  # one sorted run from each rank
        self.destination = np.empty(len(keys), np.int64)  # of each local row
        self.destination[self._order] = np.repeat(np.arange(comm.size), self._sent)

    def send(self, values: Array) -> Array:
        return self._comm.exchange(values[self._order], self._sent)[0]

    def bring_back(self, answers: Array) -> Array:
        returned = self._comm.exchange(answers, self._arrived)[0]
        at_home = np.empty_like(returned)
        at_home[self._order] = returned
        return at_home
