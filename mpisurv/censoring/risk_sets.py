"""The weight that fails and the weight that survives at each event time, however widely the weights are spread."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.censoring.timeline import Journey, Timeline
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.numerics.summation import coarse, grid_for


@dataclass(frozen=True)
class StepWeights:
    """A step is a time with an event. Steps are numbered from 0 over all ranks, and held as their times are.

    Every method is collective.
    """

    times: Timeline
    is_step: Bools  # of each time
    failing: Floats  # d, at each step
    surviving: Floats  # Y - d, which is zero just when no row survives

    @classmethod
    def of(cls, outcomes: Outcomes, times: Timeline) -> Self:
        """`times` is the timeline of the unweighted outcomes."""
        comm, weights, is_step = times.journey.comm, outcomes.weights, times.events > 0
        if not outcomes.is_weighted:  # whole numbers, whose sums are exact
            failing = times.events[is_step].astype(float)
            return cls(times, is_step, failing, times.at_risk()[is_step] - failing)
        rounded = coarse(weights, grid_for(comm.broadcast(float(comm.sum(weights.sum())))))
        surviving = np.zeros(np.count_nonzero(is_step))
        for part in (rounded, weights - rounded):
            surviving += (times.at_risk_among(part) - times.ending(part * outcomes.event))[is_step]
        any_survive = (times.at_risk() > times.events)[is_step]
        surviving = np.where(any_survive, np.maximum(surviving, comm.extent(weights)[0]), 0.0)
        return cls(times, is_step, times.ending(weights * outcomes.event)[is_step], surviving)

    @property
    def at_risk(self) -> Floats:
        return self.failing + self.surviving

    @property
    def greenwood(self) -> Floats:
        """d / (Y (Y - d)) at each step, or zero if no row survives it."""
        return 1 / self.at_risk * self.failing / np.where(self.surviving > 0, self.surviving, np.inf)

    def survival(self) -> tuple[Floats, Floats]:
        """Just before each step, and at it."""
        factors = self.surviving / self.at_risk
        before = self.times.product_before(factors)
        return before, before * factors

    def incidence(self, weights: Floats) -> tuple[Floats, Floats]:
        """S(u-) / Y at each step, and the rise there in a cause's Aalen-Johansen curve, which is that times d_k.

        `weights` are those of the local rows that fail of the cause, and zero for the others.
        """
        share = self.survival()[0] / self.at_risk
        return share, share * self.times.ending(weights)[self.is_step]

    def while_at_risk(self, values: Floats) -> Floats:
        """From a value at each step, the sum over those at which each local row is at risk."""
        return self.times.while_at_risk(self._spread(values))

    def at_events(self, values: Floats) -> Floats:
        """From a value at each step, that at each local row's time, or zero if that is no step."""
        return self.times.at_rows(self._spread(values))

    def _spread(self, values: Floats) -> Floats:
        at_times = np.zeros(len(self.is_step))
        at_times[self.is_step] = values
        return at_times

    def at_all_times(self, values: Floats, start: float) -> Floats:
        """From a value at each step, that of the latest step at each time."""
        comm = self.times.comm
        earlier = [last for some in comm.collect(values[-1:].tolist())[: comm.rank] for last in some]
        return np.append([start, *earlier][-1], values)[np.cumsum(self.is_step)]

    def journey_to(self, steps: Ints) -> Journey:
        """The way from any rank to the holders of these steps."""
        comm, holders = self.times.journey.comm, self.times.comm
        if comm.size == 1:
            return Journey(comm, steps)
        wanted, slots = distinct_keys(steps)
        if holders.size == 1:
            return Journey(comm, slots, wanted)
        edges = np.cumsum([0, *holders.collect(len(self.failing))])
        sent = np.diff(np.searchsorted(wanted, edges))
        asked, arrived = comm.exchange(wanted, sent)
        return Journey(comm, slots, asked - edges[comm.rank], arrived, sent)
