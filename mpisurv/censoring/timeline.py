"""Events, censorings and numbers at risk at each distinct time, over all ranks. Ties are exact equality."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels import times as kernels
from mpisurv.numerics.sorting import distinct, distinct_in_runs, distinct_keys
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.parallel.ranges import splitters

GATHER_LIMIT = 200_000  # distinct times, summed over ranks, past which no rank holds them all


@dataclass(frozen=True)
class Timeline:
    """The distinct times of one stretch of time. Later ranks of `comm` hold later stretches.

    With few distinct times every rank holds the whole timeline, and `comm` is serial.
    These are the times at which rows exit, and the stretch's first. An entry counts at the latest that is not after it.
    """

    comm: Comm
    time: Floats
    events: Array  # integers; or, if the rows have weights or counts, the sums of those. So are the next two.
    censored: Array
    _entered: Array | None
    journey: "Journey"
    _rows: int

    def at_risk(self) -> Floats:
        """The number at each time. Built in place, since it may be as long as the data. Collective."""
        leaving = np.add(self.events, self.censored, dtype=float)
        if self._entered is not None:  # a row that enters at zero is not at risk at zero
            leaving -= self._entered
        later = self.comm.after(leaving.sum(), "sum")
        kernels.sum_from_end(leaving, float(later))
        return leaving

    def at_rows(self, values: Floats) -> Floats:
        """From one value per distinct time, the value at each local row's own time. Collective."""
        return self.journey.back(values, slice(self._rows))

    def while_at_risk(self, terms: Array) -> Floats:
        """For each local row, the sum of the terms over the times at which it is at risk. Collective."""
        exits, entries = np.split(self.journey.back(self.sum_through(terms)), [self._rows])
        return exits - entries if len(entries) else exits

    def product_before(self, factors: Floats) -> Floats:
        """At each time, the product of the factors at all earlier times. Collective."""
        running = np.empty(len(factors) + 1)
        running[0] = 1.0
        np.cumprod(factors, out=running[1:])
        running *= self.comm.before(running[-1], "product")
        return running[:-1]

    def sum_through(self, terms: Array) -> Array:
        """At each time, the sum of the terms up to and including it. Collective."""
        running = np.cumsum(terms)
        running += self.comm.before(terms.sum(), "sum").astype(running.dtype)
        return running


@dataclass(frozen=True)
class Journey:
    """How a rank's rows reached the timeline, so that values can come back the same way.

        rows --row_slots--> local distinct times --sent, arrived--> their holder --merged_slots--> the timeline

    On one rank there is only the first leg. If every rank holds the whole timeline, there is no second.
    """

    comm: Comm
    row_slots: Ints  # of each local row and then each entry, among the local distinct times
    merged_slots: Ints | None = None  # of each time that arrived here, on the timeline
    arrived: Ints | None = None  # how many came from each rank
    sent: Ints | None = None  # and how many went to each

    def local_size(self, size: int) -> int:
        """How many of a timeline's `size` times are among this rank's own."""
        if self.sent is not None:
            return int(self.sent.sum())
        return size if self.merged_slots is None else len(self.merged_slots)

    def summed(self, values: Array, size: int) -> Floats:
        """From a value at each local row's exit, and perhaps each entry, the sum over all ranks at each time."""
        local = np.bincount(self.row_slots[: len(values)], values, self.local_size(size))
        return self.merged(local.astype(float, copy=False), size)

    def merged(self, local: Array, size: int) -> Array:
        """From a float, a flag or a count at each local distinct time, the sum over all ranks at each time."""
        if self.merged_slots is None:
            return local
        totals = np.zeros(size, local.dtype)
        if self.sent is None:
            np.add.at(totals, self.merged_slots, local)
            return self.comm.sum(totals).astype(local.dtype)
        if local.dtype == np.int64 and self.comm.max(local.max(initial=0)) < 256:  # as when few times are tied
            local, _ = self.comm.exchange(local.astype(np.uint8), self.sent)
            kernels.count_at(self.merged_slots, local, totals)
        else:
            local, _ = self.comm.exchange(local, self.sent)
            np.add.at(totals, self.merged_slots, local)
        return totals

    def back(self, values: Array, wanted: slice = slice(None)) -> Array:
        """From a value at each time of the timeline, that at each local row's exit, and then at any entry."""
        if self.merged_slots is not None:
            values = values[self.merged_slots]
        if self.arrived is not None:
            values, _ = self.comm.exchange(values, self.arrived)
        return values[self.row_slots[wanted]]


def timeline(outcomes: Outcomes, comm: Comm, gather_limit: int = GATHER_LIMIT) -> Timeline:
    """Collective. Only tables of (distinct time, counts) cross ranks, by Allgather or, when large, Alltoallv."""
    rows = len(outcomes)
    if outcomes.entry is None:
        time, journey, holders = pooled(outcomes.time, comm, gather_limit)
    else:
        time, journey, holders = pooled(np.append(outcomes.time, outcomes.entry), comm, gather_limit)
        time = _exits_alone(time, journey, rows)
    exit_slots, entry_slots = np.split(journey.row_slots, [rows])

    def counted(slots: Ints, chosen: Bools) -> Array:
        return journey.merged(_counts(slots, chosen, outcomes.weight, journey.local_size(len(time))), len(time))

    entered = None
    if outcomes.entry is not None:
        entered = counted(entry_slots, np.ones(rows, bool))
        if outcomes.weight is None:
            entered = entered.astype(np.min_scalar_type(entered.max(initial=0)))
    events = counted(exit_slots, outcomes.event)
    censored = counted(exit_slots, ~outcomes.event)
    return Timeline(holders, time, events, censored, entered, journey, rows)


def pooled(values: Array, comm: Comm, gather_limit: int = GATHER_LIMIT) -> tuple[Array, Journey, Comm]:
    """This rank's stretch of all ranks' distinct times or keys, the way there, and those who share them. Collective."""
    in_order = distinct_keys if values.dtype == np.int64 else distinct
    values, slots = in_order(values)
    if comm.size == 1:
        return values, Journey(comm, slots), SERIAL
    local_size = len(values)
    if comm.sum(local_size) <= gather_limit:
        first = int(comm.before(local_size, "sum"))
        values, merged = in_order(comm.concatenate(values))
        return values, Journey(comm, slots, merged[first : first + local_size]), SERIAL
    sent = np.diff(np.searchsorted(values, splitters(values, comm)), prepend=0, append=local_size)
    values, arrived = comm.exchange(values, sent)
    values, merged = distinct_in_runs(values, arrived)
    return values, Journey(comm, slots, merged, arrived, sent), comm


def numbered(values: Array, comm: Comm) -> tuple[Ints, int]:
    """The position of each time or key among all ranks' distinct ones, and how many those are. Collective."""
    held, journey, holders = pooled(values, comm)
    earlier = int(holders.before(len(held), "sum"))
    return journey.back(np.arange(earlier, earlier + len(held))), holders.count(len(held))


def _exits_alone(time: Floats, journey: Journey, rows: int) -> Floats:
    """Drop the times at which rows only enter, which may be half of all. Changes the journey in place. Collective."""
    is_local_exit = np.zeros(journey.local_size(len(time)), bool)
    is_local_exit[journey.row_slots[:rows]] = True
    is_kept = journey.merged(is_local_exit, len(time))
    is_kept[:1] = True  # for the entries before any exit
    new_slots = is_kept.astype(np.int64)
    np.cumsum(new_slots, out=new_slots)
    new_slots -= 1
    kernels.renumber(journey.row_slots if journey.merged_slots is None else journey.merged_slots, new_slots)
    del new_slots
    return time[is_kept]


def _counts(slots: Ints, chosen: Bools, weight: Floats | None, size: int) -> Array:
    if weight is not None:
        return np.bincount(slots, chosen * weight, size).astype(float, copy=False)
    counts = np.zeros(size, np.int64)
    kernels.count_at(slots, np.ascontiguousarray(chosen).view(np.uint8), counts)
    return counts
