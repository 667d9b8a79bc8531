"""The part of the partial likelihood that both routes share: running sums over records in order of time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels import risk_sets as kernels
from mpisurv.kernels.event_sums import accumulate_means, means_at_events
from mpisurv.kernels.information import pack_deviations, pack_means
from mpisurv.kernels.tiles import add_weighted_rows
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.seams import Seams

TILE_CELLS = 100_000  # so that a tile stays in a core's own cache from one kernel to the next
TILES_IN_A_PRODUCT = 16
ONES = np.empty(0)  # as the kernels' weights


@dataclass(frozen=True)
class Covariates:
    """Record i adds factor[i] (x[i] - centre) to its risk set's sum of risk x."""

    x: Array  # (records, p)
    centre: Floats
    factor: Floats


class OwnMeans(NamedTuple):
    """A tile of records, which is valid only until the next is asked for."""

    rows: slice
    hazards: Floats  # A, the sum of m / E over the events at which each is at risk, from time zero
    means: Floats  # for an event, the mean m of its time
    pulls: Floats | None = None  # what each unit of its weight adds to the score by other ways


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

    def sums_from_latest(self, values: Floats) -> Floats:
        """Within each stratum, over each record and those before it. Collective."""
        sums = values.astype(float)
        kernels.sum_from_latest(sums, self.fresh, self.later(sums))
        return sums

    def sums_from_earliest(self, values: Floats, of_first: float | None = None) -> Floats:
        """The same over those after it, in place. `of_first` is any other total for later ranks. Collective."""
        kernels.sum_from_earliest(values, self.fresh)
        earlier = self.seams.from_earlier(values[:1].sum() if of_first is None else of_first)
        if len(earlier):
            values[self.last] += earlier.sum()
        return values

    def later(self, values: Floats) -> float:
        """Their sum over the first stratum's records on other ranks. Collective."""
        return float(self.seams.from_later(values[self.last].sum() if self.seams.earlier.any() else 0).sum())

    def records(self, rows: slice = slice(None)) -> tuple[Bools, Floats, Floats, Bools, bool]:
        """As the kernels take them."""
        return self.event[rows], self.deaths[rows], self.failed[rows], self.fresh[rows], self.efron

    def staying(self, risk: Floats) -> Floats:
        """What rows that have left add to s0, at each record. In Cox's model they add nothing."""
        return np.empty(0)

    def staying_rows(self, covariates: Covariates) -> Callable[[slice, Floats], Floats]:
        """The same for s1, from a tile's place and its x."""
        return lambda rows, x: x[:0]

    def log_denominators(self, risk: Floats, later: float | None = None) -> float:
        """This rank's part of the sum over events of log E. Given what `later` would give, it is not collective."""
        later = self.later(risk) if later is None else later
        return kernels.log_denominators(risk, self.staying(risk), *self.records(), later)

    def hazard_steps(self, risk: Floats, power: int, own: bool, later: float | None = None) -> tuple[Floats, float]:
        """And the first stratum's total."""
        later = self.later(risk) if later is None else later
        steps = np.empty(len(risk))
        records = risk, self.staying(risk), *self.records()
        return steps, kernels.hazard_steps(*records, later, self.clock, power, own, steps)

    def cumulative_hazards(self, risk: Floats, power: int = 0, own: bool = True) -> Floats:
        """At each record, the sum of clock^power / E up to its time: its `own`, or its stratum's."""
        return self.sums_from_earliest(*self.hazard_steps(risk, power, own))

    def mean_products(self, covariates: Covariates, risk: Floats, power: int) -> Iterator[tuple[slice, Floats]]:
        """For each tile, the sum over its events of clock^power m m'. The caller then finds the tile in cache."""
        for rows, means in self._packed_means(covariates, risk, power):
            yield rows, means.T @ means

    def scatters(
        self, covariates: Covariates, hazards: Sequence[Floats], powers: Sequence[int]
    ) -> Iterator[tuple[slice, Floats]]:
        """Each tile's part of the information, as (powers, p, p), given the `cumulative_hazards` under each power.

        Only for records that are one row each, where none enters late and none stays.
        """
        x, risk = covariates.x, covariates.factor
        sums = np.array([_Pass(self, covariates, risk).sums] * len(powers))
        packed = np.empty((min(_tile_rows(x), len(x)) + 1, x.shape[1]))
        for rows, tile in tiles(x):
            products = np.empty((len(powers), x.shape[1], x.shape[1]))
            for at, power in enumerate(powers):
                records = risk[rows], hazards[at][rows], *self.records(rows), self.clock[rows]
                filled = pack_deviations(tile, covariates.centre, *records, power, sums[at], packed)
                np.matmul(packed[:filled].T, packed[:filled], out=products[at])
            yield rows, products

    def sum_of_mean_products(self, covariates: Covariates, risk: Floats) -> Floats:
        """This rank's sum of m m', in float32. With many columns, a product is quick only if it takes many rows."""
        total = np.zeros((len(covariates.centre),) * 2)
        tiles = (means.astype(np.float32) for _, means in self._packed_means(covariates, risk, 0))
        while some := list(islice(tiles, TILES_IN_A_PRODUCT)):
            means = np.vstack(some)
            total += means.T @ means
        return total

    def _packed_means(self, covariates: Covariates, risk: Floats, power: int) -> Iterator[tuple[slice, Floats]]:
        x = covariates.x
        scan = _Pass(self, covariates, risk)
        packed = np.empty((2 * min(_tile_rows(x), len(x)), x.shape[1]))
        for rows in tile_spans(x):
            filled = pack_means(*scan.arguments(rows, self.clock[rows], power, scan.sums, packed))
            yield rows, packed[:filled]

    def own_means(self, covariates: Covariates, risk: Floats) -> Iterator[OwnMeans]:
        """Two passes, since risk sets add up from the latest time, and A from the earliest."""
        at_events = EventMeans(self, covariates, risk)
        of_first = np.zeros(len(covariates.centre))
        for rows, means in at_events:
            if self.seams.later.any():
                of_first += means[0, np.flatnonzero(self.deaths[self.first][rows])].sum(axis=0)

        carried = np.zeros((3, len(of_first)))
        carried[0] = self.seams.from_earlier(of_first).sum(axis=0)
        for rows in reversed(tile_spans(covariates.x)):
            means = at_events.again(rows)
            accumulate_means(self.event[rows], self.deaths[rows], self.fresh[rows], carried, means)
            yield OwnMeans(rows, means[0], means[2])

    def cancellation(self, risk: Floats, entering: Floats) -> float:
        """The most by which the risk that has been subtracted from a risk set outweighs what is left in it."""
        later = self.later(risk), self.later(entering)
        return float(self.comm.max(kernels.worst_cancellation(risk, entering, self.deaths, self.fresh, *later)))


class _Pass:
    """What the kernels need to scan x from the latest time. Making one is collective."""

    def __init__(self, sets: RiskSets, covariates: Covariates, risk: Floats) -> None:
        self._sets, self._covariates, self._risk = sets, covariates, risk
        self._staying, self._staying_rows = sets.staying(risk), sets.staying_rows(covariates)
        of_last = np.zeros(len(covariates.centre))
        for rows, x in tiles(covariates.x, sets.last) if sets.seams.earlier.any() else ():
            add_weighted_rows(x, covariates.centre, covariates.factor[rows], of_last)
        later = np.append(sets.seams.from_later(of_last).sum(axis=0), sets.later(risk))
        self.sums = np.array([later, np.zeros(len(later))])  # [s1, s0] and [e1, e0], from the other ranks

    def arguments(self, rows: slice, *more: Any) -> list[Any]:
        """Those that both kernels start with, and then `more`."""
        covariates = self._covariates
        x = covariates.x[rows].astype(np.float64, copy=False)
        of_x = x, covariates.centre, covariates.factor[rows], self._staying_rows(rows, x)
        return [*of_x, self._risk[rows], self._staying[rows], *self._sets.records(rows), *more]


class EventMeans(_Pass):
    """The kernel's `means_at_events`, a tile at a time. After one pass, any tile can be had `again`."""

    def __init__(self, sets: RiskSets, covariates: Covariates, risk: Floats) -> None:
        super().__init__(sets, covariates, risk)
        self._openings: dict[int, Floats] = {}
        self._means: Floats = np.zeros(0)

    def __iter__(self) -> Iterator[tuple[slice, Floats]]:
        for rows in tile_spans(self._covariates.x):
            self._openings[rows.start] = self.sums.copy()
            yield rows, self._filled(rows, self.sums)

    def again(self, rows: slice) -> Floats:
        return self._filled(rows, self._openings[rows.start].copy())

    def _filled(self, rows: slice, sums: Floats) -> Floats:
        shape = (3, rows.stop - rows.start, len(self._covariates.centre))
        if self._means.shape != shape:
            self._means = np.zeros(shape)
        means_at_events(*self.arguments(rows, sums, self._means))
        return self._means


def runs(stratum: Ints | None, records: int) -> tuple[Ints, Ints]:
    """The strata of records that are in order, and the first record of each."""
    if stratum is None or not records:
        return np.zeros(min(records, 1), np.int64), np.zeros(min(records, 1), np.int64)
    starts = np.append(0, 1 + np.flatnonzero(stratum[1:] != stratum[:-1]))
    return stratum[starts], starts


def tiles(x: Array, among: slice | None = None, backwards: bool = False) -> Iterator[tuple[slice, Floats]]:
    """Of one row for each record, in float64."""
    for rows in tile_spans(x, among)[:: -1 if backwards else 1]:
        yield rows, x[rows].astype(np.float64, copy=False)


def tile_spans(x: Array, among: slice | None = None) -> list[slice]:
    start, stop, _ = (among or slice(None)).indices(len(x))
    step = _tile_rows(x)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def _tile_rows(x: Array) -> int:
    return max(512, TILE_CELLS // (x.shape[1] + 1))


def _fresh(starts: Ints, records: int) -> Bools:
    fresh = np.zeros(records, bool)
    fresh[starts[1:]] = True
    return fresh
