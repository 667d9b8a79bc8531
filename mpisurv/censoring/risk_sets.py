"""The weight that fails and the weight that survives at each event time, however widely the weights are spread."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Index, Ints
from mpisurv.censoring.stretches import OfRows, Stretch
from mpisurv.censoring.timeline import Journey
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.numerics.summation import coarse, grid_for
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Seen:
    """The numbers of subjects at each time of a stretch: with any counts, and without weights of sampling."""

    at_risk: Floats
    events: Floats

    @classmethod
    def of(cls, stretch: Stretch, outcomes: Outcomes) -> Self:
        """The `outcomes` are those of the whole sweep. Collective."""
        counts = outcomes.unweighted.weights
        return cls(stretch.at_risk(counts.__getitem__), stretch.ending(counts[stretch.exits] * stretch.rows.event))


@dataclass(frozen=True)
class RowWeights:
    """Positive weights for all the local rows, in whose running sums a heavy row leaves no rounding when it exits."""

    of_rows: OfRows
    grid: float  # for `coarse`
    least: float

    @classmethod
    def of(cls, of_rows: OfRows, comm: Comm) -> Self:
        """Collective."""
        weights = of_rows(slice(None))
        return cls(of_rows, grid_for(comm.broadcast(float(comm.sum(weights.sum())))), comm.extent(weights)[0])

    def surviving(self, stretch: Stretch) -> Floats:
        """At each time, the weight of the rows at risk that do not fail then. Collective."""

        def rounded(rows: Index) -> Floats:
            return coarse(self.of_rows(rows), self.grid)

        def rest(rows: Index) -> Floats:
            return self.of_rows(rows) - rounded(rows)

        surviving = np.zeros(len(stretch.time))
        for part in (rounded, rest):
            surviving += stretch.at_risk(part) - stretch.ending(part(stretch.exits) * stretch.rows.event)
        return surviving


def sampling_weights(outcomes: Outcomes, comm: Comm) -> RowWeights | None:
    """None if there are none. Collective."""
    return RowWeights.of(outcomes.weights.__getitem__, comm) if outcomes.is_weighted else None


@dataclass(frozen=True)
class StepWeights:
    """Of one stretch. A step is a time with an event, and is held where that time is. Every method is collective."""

    stretch: Stretch
    is_step: Bools  # of each time
    failing: Floats  # d, at each step
    surviving: Floats  # Y - d, which is zero just when no row survives
    survival_before: Floats  # S(u-)

    @classmethod
    def of(cls, stretch: Stretch, seen: Seen, weights: RowWeights | None) -> Self:
        """With no weights of sampling, they are the numbers `seen`."""
        is_step = seen.events > 0
        failing = seen.events[is_step]
        surviving = seen.at_risk[is_step] - failing
        if weights is not None:
            failing = stretch.ending(weights.of_rows(stretch.exits) * stretch.rows.event)[is_step]
            surviving = np.where(surviving > 0, np.maximum(weights.surviving(stretch)[is_step], weights.least), 0.0)
        return cls(stretch, is_step, failing, surviving, stretch.product_before(surviving / (failing + surviving)))

    @cached_property
    def at_risk(self) -> Floats:
        return self.failing + self.surviving

    @cached_property
    def greenwood(self) -> Floats:
        """d / (Y (Y - d)) at each step, or zero if no row survives it."""
        return 1 / self.at_risk * self.failing / np.where(self.surviving > 0, self.surviving, np.inf)

    @property
    def survival(self) -> Floats:
        return self.survival_before * (self.surviving / self.at_risk)

    @cached_property
    def share(self) -> Floats:
        """S(u-) / Y: the share of all subjects that a row of weight one stands for, if it fails at the step."""
        return self.survival_before / self.at_risk

    def rise(self, is_of_cause: Bools) -> Floats:
        """In the Aalen-Johansen curve of the cause of which these of the stretch's rows fail: S(u-) d_k / Y."""
        return self.share * self.ending(self.stretch.rows.weights * is_of_cause)

    def ending(self, values: Array) -> Floats:
        """From a value for each of the stretch's rows, the sum over those that exit at each step."""
        return self.stretch.ending(values)[self.is_step]

    def at_events(self, values: Floats) -> Floats:
        """From a value at each step, that at each of the stretch's rows' exits, or zero if that is no step."""
        return self.stretch.at_rows(self._with_zeros(values))

    def at_all_times(self, values: Floats, start: float) -> Floats:
        """From a value at each step, that of the latest step at each time."""
        return np.append(self.stretch.last_before(values, start), values)[self._steps_reached]

    @cached_property
    def _steps_reached(self) -> Ints:
        """At each time, how many of this rank's steps are no later."""
        return np.cumsum(self.is_step)

    def _with_zeros(self, values: Floats) -> Floats:
        at_times = np.zeros(len(self.is_step))
        at_times[self.is_step] = values
        return at_times

    # The rest need a sweep of one stretch, which holds every row's entry and exit.

    def while_at_risk(self, values: Floats) -> Floats:
        """From a value at each step, the sum over those at which each local row is at risk."""
        stretch = self.stretch
        passed = stretch.journey.back(stretch.sum_through(self._with_zeros(values)))
        at_exit, at_entry = np.split(passed, [len(stretch.rows)])
        return at_exit if stretch.entries is None else at_exit - at_entry

    def journey_to(self, steps: Ints) -> Journey:
        """The way from any rank to the holders of these steps, which are numbered from 0 over all ranks."""
        comm, holders = self.stretch.journey.comm, self.stretch.holders
        if comm.size == 1:
            return Journey(comm, steps)
        wanted, slots = distinct_keys(steps)
        if holders.size == 1:
            return Journey(comm, slots, wanted)
        edges = np.cumsum([0, *holders.collect(len(self.failing))])
        sent = np.diff(np.searchsorted(wanted, edges))
        asked, arrived = comm.exchange(wanted, sent)
        return Journey(comm, slots, asked - edges[comm.rank], arrived, sent)
