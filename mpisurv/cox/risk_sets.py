"""The part of the partial likelihood that both routes share: running sums over records in order of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels import risk_sets as kernels
from mpisurv.parallel.comm import Comm

TILE_CELLS = 100_000  # so that a tile stays in a core's own cache from one kernel to the next


@dataclass(frozen=True)
class RiskSets:
    """This rank's records, by stratum and then from the latest time back. Later ranks hold earlier times.

    A record is an exit from the risk set or a late entry into it, or the sum of several. At each time
    the events come last. `risk` is a record's exp(x'b), negative for an entry, so its running sum is the
    risk set's. Every method but `spans` and `tiles` is collective.
    """

    comm: Comm
    efron: bool
    edges: Ints  # stratum s has the records from edges[s] up to edges[s + 1]
    time: Floats
    event: Bools
    deaths: Floats  # a time's number of events, at its last record
    clock: Floats  # one minus the Kaplan-Meier curve just before the time, for the test of proportionality

    @classmethod
    def of(cls, comm: Comm, efron: bool, edges: Ints, time: Floats, event: Bools, clock: Floats) -> Self:
        """From records that are one row each."""
        sets = cls(comm, efron, edges, time, event, np.empty(len(time)), clock)
        for _, span in sets.spans():
            kernels.count_deaths(time[span], event[span], sets.deaths[span])
        return sets

    @property
    def strata(self) -> int:
        return len(self.edges) - 1

    def spans(self) -> Iterator[tuple[int, slice]]:
        """Each stratum that has records here, and where they lie."""
        for stratum in np.flatnonzero(np.diff(self.edges)).tolist():
            yield stratum, slice(self.edges[stratum], self.edges[stratum + 1])

    def log_denominators(self, risk: Floats) -> float:
        """This rank's part of the sum over events of the log of their risk set's risk."""
        later = self._later(risk)
        return sum(
            kernels.log_denominators(risk[span], self.event[span], self.deaths[span], self.efron, later[stratum])
            for stratum, span in self.spans()
        )

    def cumulative_hazards(self, risk: Floats, power: int = 0, own: bool = True) -> Floats:
        """At each record, the sum of clock^power x hazard up to its time: its `own`, or its stratum's."""
        later, totals, hazards = self._later(risk), np.zeros(self.strata), np.zeros(len(risk))
        for stratum, span in self.spans():
            records = risk[span], self.event[span], self.deaths[span], self.efron, later[stratum]
            totals[stratum] = kernels.cumulative_hazards(*records, self.clock[span], power, own, hazards[span])
        earlier = self.comm.after(totals, "sum")
        for stratum, span in self.spans():
            hazards[span] += earlier[stratum]
        return hazards

    def mean_products(
        self, x: Array, centre: Floats, factor: Floats, risk: Floats, power: int, later: Floats | float = 0.0
    ) -> Floats:
        """This rank's sum over events of clock^power x mean x mean', with x's mean over the risk set.

        A record adds factor (x - centre) to its stratum's running sum, which starts from `later`.
        """
        width = len(centre)
        sums, products = np.zeros((self.strata, 2, width + 1)), np.zeros((width, width))
        sums[:, 0, :-1], sums[:, 0, -1] = later, self._later(risk)
        packed = np.empty((2 * min(_tile_rows(x), len(x)), width))
        for stratum, rows, tile in self.tiles(x):
            records = factor[rows], risk[rows], self.event[rows], self.deaths[rows], self.efron
            filled = kernels.pack_means(tile, centre, *records, self.clock[rows] ** power, sums[stratum], packed)
            products += packed[:filled].T @ packed[:filled]
        return products

    def cancellation(self, risk: Floats, entering: Floats) -> float:
        """The most by which the risk that has been subtracted from a risk set outweighs what is left in it."""
        later, later_entering, worst = self._later(risk), self._later(entering), 0.0
        for stratum, span in self.spans():
            ratios = (later_entering[stratum] + entering[span].cumsum()) / (later[stratum] + risk[span].cumsum())
            worst = max(worst, np.nan_to_num(np.abs(ratios[self.deaths[span] > 0]), nan=np.inf).max(initial=0))
        return float(self.comm.max(worst))

    def tiles(self, x: Array) -> Iterator[tuple[int, slice, Floats]]:
        """One row of x for each record, in float64 tiles that each lie within a stratum."""
        for stratum, span in self.spans():
            for start in range(span.start, span.stop, step := _tile_rows(x)):
                rows = slice(start, min(start + step, span.stop))
                yield stratum, rows, x[rows].astype(np.float64, copy=False)

    def _later(self, values: Floats) -> Floats:
        """For each stratum, the sum over the ranks that hold later times."""
        totals = np.zeros(self.strata)
        if self.comm.rank + 1 < self.comm.size:
            for stratum, span in self.spans():
                totals[stratum] = values[span].sum()
        return self.comm.before(totals, "sum")


def _tile_rows(x: Array) -> int:
    return max(512, TILE_CELLS // (x.shape[1] + 1))
