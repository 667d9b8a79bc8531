"""Events, censorings and numbers at risk at each distinct time, over all ranks. Ties are exact equality."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels.times import number_distinct
from mpisurv.outcomes import Outcomes
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.parallel.ranges import splitters

GATHER_LIMIT = 200_000  # distinct times, summed over ranks, past which no rank holds them all


@dataclass(frozen=True)
class Timeline:
    """The distinct times of one stretch of time. Later ranks of `comm` hold later stretches.

    With few distinct times every rank holds the whole timeline, and `comm` is serial.
    """

    comm: Comm
    time: Floats
    events: Ints
    censored: Ints
    at_risk: Ints
    _route: "_Route"
    _rows: int

    def at_rows(self, values: Floats) -> Floats:
        """From one value per distinct time, the value at each local row's own time. Collective."""
        return self.at_exits_and_entries(values)[: self._rows]

    def at_exits_and_entries(self, values: Floats) -> Floats:
        """The same, followed by the value at each local row's entry time if there are any. Collective."""
        return self._route.back(values)

    def while_at_risk(self, terms: Array) -> Floats:
        """For each local row, the sum of the terms over the times at which it is at risk. Collective."""
        exits, entries = np.split(self.at_exits_and_entries(self.sum_through(terms)), [self._rows])
        return exits - entries if len(entries) else exits

    def at_risk_among(self, chosen: Bools) -> Floats:
        """At each time, how many of the chosen local rows, of all ranks, are at risk. Collective."""
        signs = np.append(chosen, -1.0 * chosen)[: len(self._route.row_slots)]
        leaving = self._route.forward(signs, len(self.time))
        return self.comm.sum(leaving.sum()) - self.sum_through(leaving) + leaving

    def product_before(self, factors: Floats) -> Floats:
        """At each time, the product of the factors at all earlier times. Collective."""
        running = np.empty(len(factors) + 1)
        running[0] = 1.0
        np.cumprod(factors, out=running[1:])
        running *= self.comm.before(running[-1], "product")
        return running[:-1]

    def sum_through(self, terms: Array) -> Array:
        """At each time, the sum of the terms up to and including it. Collective."""
        return _sum_through(terms, self.comm)


@dataclass(frozen=True)
class _Route:
    """How a rank's rows reached the timeline, so that values can come back the same way."""

    comm: Comm
    row_slots: Ints  # of each local row and then each entry, among the local distinct times
    merged_slots: Ints | None = None  # of each time that arrived here, on the timeline
    arrived: Ints | None = None  # how many came from each rank, when the timeline is partitioned
    sent: Ints | None = None

    def forward(self, values: Floats, size: int) -> Floats:
        """The sum of all ranks' rows' values at each time."""
        sums = np.bincount(self.row_slots, values).astype(float)
        if self.merged_slots is None:
            return sums
        if self.sent is None:
            return self.comm.sum(np.bincount(self.merged_slots, sums, size))
        return np.bincount(self.merged_slots, self.comm.exchange(sums, self.sent)[0], size).astype(float)

    def back(self, values: Floats) -> Floats:
        if self.merged_slots is not None:
            values = values[self.merged_slots]
        if self.arrived is not None:
            values, _ = self.comm.exchange(values, self.arrived)
        return values[self.row_slots]


def timeline(outcomes: Outcomes, comm: Comm, gather_limit: int = GATHER_LIMIT) -> Timeline:
    """Collective. Only tables of (distinct time, counts) cross ranks, by Allgather or, when large, Alltoallv."""
    rows, late = len(outcomes), outcomes.entry is not None
    time, slots = distinct(outcomes.time if outcomes.entry is None else np.append(outcomes.time, outcomes.entry))
    # Events, censorings and, if there are any, entries. A row that enters at zero is not at risk at zero.
    counts = [np.bincount(slots[:rows][kind], minlength=len(time)) for kind in (outcomes.event, ~outcomes.event)]
    counts += [np.bincount(slots[rows:], minlength=len(time))] if late else []
    route, holders = _Route(comm, slots), SERIAL
    if comm.size > 1:
        local_size = len(time)
        if comm.sum(local_size) <= gather_limit:
            first = int(comm.before(local_size, "sum"))
            time, merged = distinct(comm.concatenate(time))
            counts = [_totals(merged, comm.concatenate(count), len(time)) for count in counts]
            route = _Route(comm, slots, merged[first : first + local_size])
        else:
            sent = np.diff(np.searchsorted(time, splitters(time, comm)), prepend=0, append=local_size)
            time, arrived = comm.exchange(time, sent)
            time, merged = distinct(time)
            counts = [_totals(merged, comm.exchange(count, sent)[0], len(time)) for count in counts]
            route, holders = _Route(comm, slots, merged, arrived, sent), comm
    events, censored, *entered = counts
    leaving = events + censored - entered[0] if late else events + censored
    at_risk = leaving  # in place, because with continuous times these are as long as the data
    at_risk -= _sum_through(leaving, holders)
    at_risk += 0 if late else comm.count(rows)
    return Timeline(holders, time, events, censored, at_risk, route, rows)


def distinct(values: Floats) -> tuple[Floats, Ints]:
    """The sorted distinct values, and the slot of each value among them."""
    order = np.argsort(values)
    ordered, slots = values[order], np.empty_like(order)
    count = number_distinct(ordered, order, slots)
    return (ordered if count == len(ordered) else ordered[:count].copy()), slots


def _totals(slots: Ints, counts: Ints, size: int) -> Ints:
    totals = np.zeros(size, np.int64)
    np.add.at(totals, slots, counts)
    return totals


def _sum_through(terms: Array, comm: Comm) -> Array:
    running = np.cumsum(terms)
    running += comm.before(terms.sum(), "sum").astype(running.dtype)
    return running
