"""Moving rows so that each rank holds one range of a key, and moving answers back."""

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.parallel.comm import Comm

SAMPLES = 20_000  # keys, from which the splitters are chosen
SAMPLES_PER_RANK = 200  # on top of those


def splitters(keys: Array, comm: Comm) -> Array:
    """Keys that cut all ranks' keys into near-equal ranges, one for each rank. Collective.

    A key may be a row of numbers, of which the first counts most.
    """
    if comm.size == 1:
        return keys[:0]
    stride = max(1, comm.count(len(keys)) // (SAMPLES + SAMPLES_PER_RANK * comm.size)) | 1
    # Staggered, or ranks with sorted and like keys would all offer the same quantiles.
    offered = comm.concatenate(keys[stride * comm.rank // comm.size :: stride])
    if not len(offered):
        return np.zeros((comm.size - 1, *keys.shape[1:]), keys.dtype)
    offered = np.sort(offered) if offered.ndim == 1 else offered[np.lexsort(offered.T[::-1])]
    return offered[np.arange(1, comm.size) * len(offered) // comm.size]


class Shipment:
    """Rows bound for other ranks, where they arrive in the order of ranks and then of rows. Collective throughout."""

    def __init__(self, destination: Array, comm: Comm) -> None:
        """A row whose destination is `comm.size` goes nowhere."""
        self.comm = comm
        self.destination = destination.astype(np.min_scalar_type(comm.size))
        self._sent = self._counts(self.destination)
        self._arrived = comm.exchange(self._sent, np.ones(comm.size, np.int64))[0]
        self._next = np.cumsum(self._arrived) - self._arrived  # the place of each rank's next row among all arrivals

    def send(self, values: Array) -> Array:
        return self._send(values, self.destination)[0]

    def send_next(self, rows: slice, values: Array) -> tuple[Array, Ints]:
        """Send the rows a piece at a time, in order. Also returns where those that come belong among all arrivals."""
        received, counts = self._send(values, self.destination[rows])
        positions = np.arange(len(received)) + np.repeat(self._next - np.cumsum(counts) + counts, counts)
        self._next += counts
        return received, positions

    def bring_back(self, answers: Array) -> Array:
        """One answer for each arrival, back to its row. A row that went nowhere gets zero."""
        returned = self.comm.exchange(answers, self._arrived)[0]
        at_home = np.zeros((len(self.destination), *returned.shape[1:]), returned.dtype)
        at_home[np.argsort(self.destination, kind="stable")[: len(returned)]] = returned
        return at_home

    def _send(self, values: Array, destination: Array) -> tuple[Array, Ints]:
        counts = self._counts(destination)
        if counts.max() < len(values):
            values = values.take(np.argsort(destination, kind="stable")[: counts.sum()], axis=0)
        return self.comm.exchange(values, counts)

    def _counts(self, destination: Array) -> Ints:
        return np.bincount(destination, minlength=self.comm.size + 1)[:-1]


class RangePartition(Shipment):
    """Lower ranks get lower keys, and equal keys meet on one rank."""

    def __init__(self, keys: Array, comm: Comm) -> None:
        super().__init__(np.searchsorted(splitters(keys, comm), keys, side="right"), comm)
        self.keys = self.send(keys)


def union(local: Array, comm: Comm, most: float = np.inf) -> Array | None:
    """All ranks' distinct values, sorted, or None if there are more than `most`. Collective.

    Repeats are dropped before anything is gathered, so no rank gets a copy from every other.
    """
    first = np.unique(local[: int(min(2 * most, len(local)))])  # continuous values show at once, with no long sort
    if comm.any(len(first) > most):
        return None
    mine = np.unique(RangePartition(np.unique(local), comm).keys)
    return comm.concatenate(mine) if comm.count(len(mine)) <= most else None
