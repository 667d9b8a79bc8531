"""Moving rows so that each rank holds one range of a key, and moving answers back."""

from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.parallel.comm import Comm

SAMPLES = 20_000  # keys, from which the splitters are chosen
SAMPLES_PER_RANK = 200  # on top of those
FEW_RANKS = 8  # up to which a search for each rank's rows is quicker than a sort


def sampled_rows(total: int, wanted: int, comm: Comm) -> slice:
    """This rank's part of a sample of about `wanted` rows, out of all ranks' `total`."""
    stride = total // wanted | 1
    # Staggered, or ranks with sorted and like keys would all offer the same quantiles.
    return slice(stride * comm.rank // comm.size, None, stride)


def splitters(keys: Array, comm: Comm) -> Array:
    """Keys that cut all ranks' keys into near-equal ranges, one for each rank. Collective.

    A key may be a row of numbers, of which the first counts most.
    """
    if comm.size == 1:
        return keys[:0]
    sampled = sampled_rows(comm.count(len(keys)), SAMPLES + SAMPLES_PER_RANK * comm.size, comm)
    offered = comm.concatenate(keys[sampled])
    if not len(offered):
        return np.zeros((comm.size - 1, *keys.shape[1:]), keys.dtype)
    offered = np.sort(offered) if offered.ndim == 1 else offered[np.lexsort(offered.T[::-1])]
    return offered[np.arange(1, comm.size) * len(offered) // comm.size]


class Arrivals(NamedTuple):
    """`values[rows]` belong at these `places` among all that a shipment brings to this rank."""

    values: Array
    rows: Ints
    places: Ints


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
        if self._sent.max() < len(values):
            values = values.take(self._order(self.destination)[: self._sent.sum()], axis=0)
        return self.comm.exchange(values, self._sent)[0]

    def send_next(self, rows: slice, values: Array) -> list[Arrivals]:
        """Send the rows a piece at a time, in order. Those that stay on this rank are not copied."""
        here = self.comm.rank
        destination = self.destination[rows]
        leaving = self._counts(destination)
        order = self._order(destination)[: leaving.sum()]
        lower, staying, higher = np.split(order, [leaving[:here].sum(), leaving[: here + 1].sum()])
        leaving[here] = 0
        received, counts = self.comm.exchange(values.take(np.append(lower, higher), axis=0), leaving)

        in_order = np.arange(len(received))
        come = Arrivals(received, in_order, in_order + np.repeat(self._next - np.cumsum(counts) + counts, counts))
        stayed = Arrivals(values, staying, self._next[here] + np.arange(len(staying)))
        self._next += counts
        self._next[here] += len(staying)
        return [stayed, come]

    def bring_back(self, answers: Array) -> Array:
        """One answer for each arrival, back to its row. A row that went nowhere gets zero."""
        returned = self.comm.exchange(answers, self._arrived)[0]
        at_home = np.zeros((len(self.destination), *returned.shape[1:]), returned.dtype)
        at_home[self._order(self.destination)[: len(returned)]] = returned
        return at_home

    def _order(self, destination: Array) -> Ints:
        """By destination, and then by row."""
        if self.comm.size > FEW_RANKS:
            return np.argsort(destination, kind="stable")
        return np.concatenate([np.flatnonzero(destination == rank) for rank in range(self.comm.size)])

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
