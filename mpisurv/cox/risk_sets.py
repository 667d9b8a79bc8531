"""The part of the partial likelihood that both routes share: running sums over records in order of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.cox.seams import Seams
from mpisurv.kernels import risk_sets as kernels
from mpisurv.kernels.tiles import add_weighted_rows
from mpisurv.parallel.comm import Comm

TILE_CELLS = 100_000  # so that a tile stays in a core's own cache from one kernel to the next
ONES = np.empty(0)  # as the kernels' weights


@dataclass(frozen=True)
class Covariates:
    """Record i adds factor[i] (x[i] - centre) to its risk set's sum of risk x."""

    x: Array  # (records, p)
    centre: Floats
    factor: Floats


@dataclass(frozen=True)
class RiskSets:
    """Records by stratum, and then from the latest time back. Each rank holds the next stretch of them.

    A record is an exit from the risk set or a late entry into it, or the sum of several. At each time the events come
    last, on one rank. `kernels/risk_sets.py` has the notation. Every method that takes a `risk` is collective.
    """

    seams: Seams
    efron: bool
    strata: Ints  # those that have records here
    starts: Ints  # the first record of each
    time: Floats
    event: Bools
    deaths: Floats  # a time's number of events, at its last record
    failed: Floats  # their weight, which is the very same array unless there are weights of sampling
    clock: Floats  # one minus the Kaplan-Meier curve just before the time, for the test of proportionality

    @classmethod
    def of(
        cls,
        comm: Comm,
        efron: bool,
        stratum: Ints | None,
        time: Floats,
        event: Bools,
        clock: Floats,
        weight: Floats | None = None,
        is_counted: bool = False,
    ) -> Self:
        """From records that are one row each. Collective."""
        strata, starts = runs(stratum, len(time))
        fresh = _fresh(starts, len(time))

        def summed(weight: Floats) -> Floats:
            totals = np.empty(len(time))
            kernels.count_deaths(time, event, fresh, weight, totals)
            return totals

        failed = summed(ONES if weight is None else weight)
        deaths = failed if weight is None or is_counted else summed(ONES)
        return cls(Seams.between(strata, comm), efron, strata, starts, time, event, deaths, failed, clock)

    @property
    def comm(self) -> Comm:
        return self.seams.comm

    @cached_property
    def fresh(self) -> Bools:
        """The records that start a stratum, apart from the first, which may go on from another rank."""
        return _fresh(self.starts, len(self.time))

    @property
    def first(self) -> slice:
        """The records of this rank's first stratum."""
        return slice(0, self.starts[1] if len(self.starts) > 1 else len(self.time))

    @property
    def last(self) -> slice:
        return slice(self.starts[-1] if len(self.starts) else 0, len(self.time))

    def at_records(self, by_stratum: Array) -> Array:
        """From a value for each of the `strata`. For a single one, it takes no memory."""
        if len(by_stratum) == 1:
            return np.broadcast_to(by_stratum, len(self.time))
        return np.repeat(by_stratum, np.diff(self.starts, append=len(self.time)))

    def greatest(self, values: Floats) -> Floats:
        """In each of the `strata`, on any rank. Collective."""
        greatest = np.maximum.reduceat(values, self.starts)
        first, last = greatest[:1], greatest[-1:]
        later = self.seams.from_later(last.max(initial=-np.inf))
        earlier = self.seams.from_earlier(first.max(initial=-np.inf))
        np.maximum(first, later.max(initial=-np.inf), out=first)
        np.maximum(last, earlier.max(initial=-np.inf), out=last)
        return greatest

    def log_denominators(self, risk: Floats) -> float:
        """This rank's part of the sum over events of log E."""
        return kernels.log_denominators(risk, *self._records(), self._later(risk))

    def cumulative_hazards(self, risk: Floats, power: int = 0, own: bool = True) -> Floats:
        """At each record, the sum of clock^power / E up to its time: its `own`, or its stratum's."""
        hazards = np.empty(len(risk))
        of_first = kernels.cumulative_hazards(
            risk, *self._records(), self._later(risk), self.clock, power, own, hazards
        )
        earlier = self.seams.from_earlier(of_first)
        if len(earlier):
            hazards[self.last] += earlier.sum()
        return hazards

    def mean_products(self, covariates: Covariates, risk: Floats, power: int) -> Floats:
        """This rank's sum over events of clock^power m m'."""
        x, centre, factor = covariates.x, covariates.centre, covariates.factor
        sums = self._opening_sums(covariates, risk)
        products = np.zeros((len(centre), len(centre)))
        packed = np.empty((2 * min(_tile_rows(x), len(x)), len(centre)))
        for rows, tile in tiles(x):
            records = factor[rows], risk[rows], *self._records(rows)
            filled = kernels.pack_means(tile, centre, *records, self.clock[rows], power, sums, packed)
            products += packed[:filled].T @ packed[:filled]
        return products

    def own_means(self, covariates: Covariates, risk: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Tiles of each record's A, the sum of m / E up to its time; and of the mean m of its time, for an event.

        Risk sets add up from the latest time, and A from the earliest. So a first pass keeps the sums with which each
        tile opens, and the second takes the tiles in reverse. A tile is valid only until the next is asked for.
        """
        x, centre, factor = covariates.x, covariates.centre, covariates.factor
        means = np.zeros((3, min(_tile_rows(x), len(x)), len(centre)))

        def fill(rows: slice, sums: Floats) -> None:
            tile = x[rows].astype(np.float64, copy=False)
            kernels.means_at_events(tile, centre, factor[rows], risk[rows], *self._records(rows), sums, means)

        sums = self._opening_sums(covariates, risk)
        openings = []
        of_first = np.zeros(len(centre))
        for rows in _tile_spans(x, slice(0, len(x))):
            openings.append((rows, sums.copy()))
            fill(rows, sums)
            if self.seams.later.any():
                of_first += means[0, np.flatnonzero(self.deaths[self.first][rows])].sum(axis=0)

        carried = np.zeros((3, len(centre)))
        carried[0] = self.seams.from_earlier(of_first).sum(axis=0)
        for rows, sums in reversed(openings):
            fill(rows, sums)
            kernels.accumulate_means(self.event[rows], self.deaths[rows], self.fresh[rows], carried, means)
            yield rows, means[0, : rows.stop - rows.start], means[2, : rows.stop - rows.start]

    def cancellation(self, risk: Floats, entering: Floats) -> float:
        """The most by which the risk that has been subtracted from a risk set outweighs what is left in it."""
        subtracted, left = (self._running_sums(each)[self.deaths > 0] for each in (entering, risk))
        return float(self.comm.max(np.nan_to_num(np.abs(subtracted / left), nan=np.inf).max(initial=0)))

    def _running_sums(self, values: Floats) -> Floats:
        sums = np.empty(len(values))
        kernels.running_sums(values, self.fresh, self._later(values), sums)
        return sums

    def _records(self, rows: slice = slice(None)) -> tuple[Bools, Floats, Floats, Bools, bool]:
        """As the kernels take them."""
        return self.event[rows], self.deaths[rows], self.failed[rows], self.fresh[rows], self.efron

    def _later(self, values: Floats) -> float:
        """Their sum over the first stratum's records on other ranks."""
        return float(self.seams.from_later(values[self.last].sum() if self.seams.earlier.any() else 0).sum())

    def _opening_sums(self, covariates: Covariates, risk: Floats) -> Floats:
        """[s1, s0] of those same records, over an [e1, e0] of zeros."""
        of_last = np.zeros(len(covariates.centre))
        for rows, x in tiles(covariates.x, self.last) if self.seams.earlier.any() else ():
            add_weighted_rows(x, covariates.centre, covariates.factor[rows], of_last)
        later = np.append(self.seams.from_later(of_last).sum(axis=0), self._later(risk))
        return np.array([later, np.zeros(len(later))])


def runs(stratum: Ints | None, records: int) -> tuple[Ints, Ints]:
    """The strata of records that are in order, and the first record of each."""
    if stratum is None or not records:
        return np.zeros(min(records, 1), np.int64), np.zeros(min(records, 1), np.int64)
    starts = np.append(0, 1 + np.flatnonzero(stratum[1:] != stratum[:-1]))
    return stratum[starts], starts


def tiles(x: Array, among: slice | None = None) -> Iterator[tuple[slice, Floats]]:
    """Of one row for each record, in float64."""
    for rows in _tile_spans(x, among or slice(0, len(x))):
        yield rows, x[rows].astype(np.float64, copy=False)


def _tile_spans(x: Array, among: slice) -> Iterator[slice]:
    step = _tile_rows(x)
    return (slice(start, min(start + step, among.stop)) for start in range(among.start, among.stop, step))


def _tile_rows(x: Array) -> int:
    return max(512, TILE_CELLS // (x.shape[1] + 1))


def _fresh(starts: Ints, records: int) -> Bools:
    fresh = np.zeros(records, bool)
    fresh[starts[1:]] = True
    return fresh
