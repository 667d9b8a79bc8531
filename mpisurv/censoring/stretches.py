"""A sweep forward through the distinct times of all ranks' rows, one stretch of time after another.

A `Timeline` holds them all at once. A curve needs only running sums, so with many rows it can hold far less.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, repeat
from operator import add, mul
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Floats, Index
from mpisurv.censoring.timeline import GATHER_LIMIT, Journey, pooled
from mpisurv.design.outcomes import Outcomes
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import sampled_rows

STRETCH_ROWS, MOST_STRETCHES = 100_000, 12  # the rows are each rank's
SAMPLES = 2000  # from which the ends of the stretches are chosen

OfRows = Callable[[Index], Array]  # a value for each of some local rows


class _Carry:
    """What running sums take over from earlier stretches and from lower ranks.

    Like collectives, they are matched by their order: the k-th in a stretch continues the k-th in the one before.
    """

    def __init__(self, holders: Comm, previous: "_Carry | None") -> None:
        self._holders = holders
        self._inherited = iter(previous._ends if previous else ())
        self._ends: list[Any] = []

    def before(self, own: Any, join: Callable[[Any, Any], Any], start: Any) -> Any:
        """Given what this rank's times come to, what the `start` and all earlier times do. Collective."""
        running = list(accumulate(self._holders.collect(own), join, initial=next(self._inherited, start)))
        self._ends.append(running[-1])
        return running[self._holders.rank]


@dataclass(frozen=True)
class Stretch:
    """The distinct times at which rows exit or enter, within one stretch. Every method is collective.

    Later ranks of `holders` hold later times. If the times are few every rank holds all, and `holders` is serial.
    Every stretch of a sweep must be asked for the same running sums and products, in the same order.
    """

    holders: Comm
    time: Floats
    journey: Journey  # of the exits, and then the entries
    exits: Index  # the local rows that exit within it
    entries: Index | None  # and those that enter; None if all rows are at risk from the start
    rows: Outcomes  # those of `exits`
    is_first: bool
    _carry: _Carry

    def ending(self, values: Array) -> Floats:
        """From a value for each of `rows`, the sum over all ranks' rows that exit at each time."""
        return self.journey.summed(values, len(self.time))

    def at_rows(self, values: Floats) -> Floats:
        """From a value at each time, that at the exit of each of `rows`."""
        return self.journey.back(values)[: len(self.rows)]

    def at_risk(self, value: OfRows) -> Floats:
        """At each time, the sum of the value over the rows at risk. It is exact for whole numbers."""
        change = np.negative(value(self.exits), dtype=float)
        opening = 0.0
        if self.entries is not None:
            change = np.append(change, value(self.entries))
        elif self.is_first:
            opening = float(self.journey.comm.sum(value(slice(None)).sum()))
        return self.sum_before(self.journey.summed(change, len(self.time)), opening)

    def sum_through(self, terms: Array) -> Array:
        """At each time, the sum of the terms up to and including it."""
        running = np.cumsum(terms)
        running += self._carry.before(terms.sum().item(), add, 0)
        return running

    def sum_before(self, terms: Floats, start: float = 0.0) -> Floats:
        """At each time, the sum of the earlier terms."""
        return np.cumsum(np.append(self._carry.before(terms.sum().item(), add, start), terms))[:-1]

    def product_before(self, factors: Floats) -> Floats:
        """At each time, the product of the earlier factors."""
        running = np.cumprod(np.append(1.0, factors))
        running *= self._carry.before(running[-1].item(), mul, 1.0)
        return running[:-1]

    def last_before(self, values: Floats, start: float) -> float:
        """From values at some of the times, the last that comes before any of this rank's times."""
        [last] = self._carry.before(values[-1:].tolist(), lambda earlier, later: later or earlier, [start])
        return float(last)


def stretches(
    outcomes: Outcomes, comm: Comm, gather_limit: int = GATHER_LIMIT, is_whole: bool = False
) -> Iterator[Stretch]:
    """In order of time, each with a like share of the exits and entries; or one that `is_whole`. Collective."""
    ends = np.empty(0) if is_whole else _ends(outcomes, comm)
    all_exits = _between(outcomes.time, ends)
    all_entries = repeat(None) if outcomes.entry is None else _between(outcomes.entry, ends)
    carry = None
    for exits, entries in zip(all_exits, all_entries, strict=False):
        rows = outcomes[exits]
        times = rows.time if outcomes.entry is None else np.append(rows.time, outcomes.entry[entries])
        time, journey, holders = pooled(times, comm, gather_limit // (len(ends) + 1))
        del times
        is_first = carry is None
        carry = _Carry(holders, carry)
        yield Stretch(holders, time, journey, exits, entries, rows, is_first, carry)


def exits_by_stretch(outcomes: Outcomes, comm: Comm) -> Iterator[Index]:
    """Only the local rows that exit in each. Collective."""
    return _between(outcomes.time, _ends(outcomes, comm))


def _ends(outcomes: Outcomes, comm: Comm) -> Floats:
    """The last time of each stretch but the last. Collective."""
    columns = [outcomes.time] if outcomes.entry is None else [outcomes.time, outcomes.entry]
    total = comm.count(len(outcomes) * len(columns))
    count = min(total // (comm.size * STRETCH_ROWS), MOST_STRETCHES)
    if count <= 1:
        return np.empty(0)
    sampled = sampled_rows(total, SAMPLES, comm)
    sample = np.sort(comm.concatenate(np.concatenate([column[sampled] for column in columns])))
    return np.unique(sample[np.arange(1, count) * len(sample) // count])


def _between(times: Floats, ends: Floats) -> Iterator[Index]:
    """The rows of each stretch in turn."""
    if not len(ends):
        yield slice(None)
        return
    is_done = np.zeros(len(times), bool)
    for end in (*ends, np.inf):
        is_reached = times <= end
        rows = np.flatnonzero(is_reached ^ is_done)
        is_done = is_reached
        yield rows
