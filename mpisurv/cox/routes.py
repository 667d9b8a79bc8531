"""The partial likelihood, by either of two exact routes.

With r = exp(x'b), H a row's cumulative hazard while at risk, and m the mean of x over a risk set:

    score = sum (event - r H) x          information = X' diag(r H) X - sum over events of m m'

Weighting each event time by a power of the Kaplan-Meier clock gives the terms of the test for
proportional hazards in just the same way.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.cox.records import Records, records_of
from mpisurv.cox.risk_sets import Groups, RiskSets
from mpisurv.dataset import passes
from mpisurv.dataset.blocks import Blocks
from mpisurv.kernels.risk_sets import add_to_groups, place_rows
from mpisurv.kernels.tiles import add_weighted_rows, multiply
from mpisurv.numerics.moments import weighted_products
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.parallel.ranges import RangePartition

SUMS_LIMIT = 500_000  # event times x columns, past which the per-time sums outweigh moving the rows
NEVER = -1e200  # a linear predictor of no risk at all


class Route(Protocol):
    """Every method is collective."""

    @property
    def name(self) -> str: ...

    def at(self, slopes: Floats) -> "Point": ...

    def derivatives(self, point: "Point", power: int) -> tuple[Floats, Floats]: ...

    def entering(self, point: "Point") -> Floats | None:
        """The sum of the risks that enter at each group, if any rows enter late."""


@dataclass(frozen=True)
class Point:
    """The likelihood at some slopes."""

    log_likelihood: float
    risk: Floats  # exp((x - centre) @ slopes - shift)
    shifts: Floats  # each stratum's greatest linear predictor, so that nothing overflows
    sets: RiskSets


def choose_route(blocks: Blocks, centre: Floats, efron: bool, route: str = "auto") -> Route:
    """Collective."""
    comm, records = blocks.comm, records_of(blocks.outcomes, blocks.strata, blocks.comm)
    if route == "auto":
        most, keys = SUMS_LIMIT // (len(centre) + 1), records.key[records.event]
        # Continuous times show in the first few, and need no sort of them all.
        many = comm.any(len(np.unique(keys[: 4 * most])) > most) or comm.any(len(keys := np.unique(keys)) > most)
        route = "rows" if many or len(np.unique(comm.concatenate(keys))) > most else "sums"
    return (
        SummedByTime.of(blocks, centre, records, efron)
        if route == "sums"
        else SortedRows.moved(blocks, centre, records, efron)
    )


@dataclass(frozen=True)
class SummedByTime:
    """For few distinct times. Rows stay in their file, and ranks Allreduce sums for each event time."""

    blocks: Blocks
    centre: Floats
    groups: Groups  # all of them, on every rank
    exits: Ints  # each row's group: the last event time at which it is at risk
    entries: Ints | None  # and the last at which it is not yet
    idle: Ints  # the rows that are at risk at no event
    name: str = "sums"

    @classmethod
    def of(cls, blocks: Blocks, centre: Floats, records: Records, efron: bool) -> Self:
        comm, rows = blocks.comm, len(blocks)
        events = records[records.event]
        events = events[np.unique(events.key, return_index=True)[1]]
        table = np.unique(
            comm.concatenate(np.c_[events.key, events.stratum, events.time, events.failed_before]), axis=0
        )
        table = table[np.unique(table[:, 0], return_index=True)[1]]
        # A last, empty group takes the records that come before every event of their stratum.
        key, stratum, time, failed_before = np.vstack([table, [np.inf, -2, 0, 0]]).T.copy()
        group = np.searchsorted(key, records.key)
        group[stratum[group] != records.stratum] = len(table)
        deaths = comm.sum(np.bincount(group[records.event], minlength=len(key)))
        entries = None
        if blocks.outcomes.entry is not None:
            entries = np.full(rows, len(table))
            entries[records.row[rows:]] = group[rows:]
        return cls(
            blocks,
            centre,
            Groups.of(SERIAL, efron, deaths, stratum.astype(np.int64), time, failed_before),
            group[:rows],
            entries,
            np.flatnonzero(records.idle[:rows]),
        )

    def at(self, slopes: Floats) -> Point:
        comm, event, size = self.blocks.comm, self.blocks.outcomes.event, len(self.groups.time)
        risk, shifts, numerators = _risks(
            passes.linear_predictor(self.blocks, self.centre, slopes), event, self.idle, self.blocks.strata, comm
        )
        added = np.bincount(self.exits, risk, size) - (
            0 if self.entries is None else np.bincount(self.entries, risk, size)
        )
        sets = self.groups.risk_sets(*comm.sum([added, np.bincount(self.exits, risk * event, size)]))
        return Point(_finite(numerators - sets.log_denominators), risk, shifts, sets)

    def derivatives(self, point: Point, power: int) -> tuple[Floats, Floats]:
        comm, event, width = self.blocks.comm, self.blocks.outcomes.event, len(self.centre)
        clock = self.groups.failed_before**power
        cumulative, escaped = point.sets.exposure(clock)
        exposure = (
            cumulative[self.exits]
            - event * escaped[self.exits]
            - (0 if self.entries is None else cumulative[self.entries])
        )
        expected = point.risk * np.maximum(exposure, 0)
        surplus = event * clock[self.exits] - expected
        score, products, sums = np.zeros(width), np.zeros((width, width)), np.zeros((2 * len(clock), width))
        for rows, x in self.blocks.tiles():
            add_weighted_rows(x, self.centre, surplus[rows], score)
            products += _gram(x, self.centre, expected[rows])
            add_to_groups(x, self.centre, point.risk[rows], 2 * self.exits[rows] + event[rows], sums)
            if self.entries is not None:
                add_to_groups(x, self.centre, -point.risk[rows], 2 * self.entries[rows], sums)
        # Each time is now two records: the sum over its events, and over the rest.
        is_event, ends = np.arange(len(sums)) % 2 == 1, np.arange(2, len(sums) + 1, 2)
        means = point.sets.mean_products(comm.sum(sums), np.ones(len(sums)), is_event, ends, clock)
        return comm.sum(score), comm.sum(products) - means

    def entering(self, point: Point) -> Floats | None:
        if self.entries is None:
            return None
        return self.blocks.comm.sum(np.bincount(self.entries, point.risk, len(self.groups.time)))


@dataclass(frozen=True)
class SortedRows:
    """For many distinct times. Each rank holds one stretch of time's rows in memory, and passes on running sums."""

    x: Floats  # centred, one row for each record
    sign: Floats
    event: Bools
    group: Ints  # of each record
    ends: Ints  # of each group
    groups: Groups
    idle: Ints
    strata: Ints | None
    name: str = "rows"

    @classmethod
    def of(cls, x: Floats, records: Records, efron: bool, comm: Comm = SERIAL) -> Self:
        """From records in the order of their keys."""
        last = np.append(records.key[1:] != records.key[:-1], True)[: len(x)]
        group, ends = np.cumsum(last) - last, np.flatnonzero(last) + 1
        deaths = np.bincount(group, records.event, len(ends)).astype(float)
        groups = Groups.of(comm, efron, deaths, records.stratum[last], records.time[last], records.failed_before[last])
        return cls(
            x,
            records.sign,
            records.event,
            group,
            ends,
            groups,
            np.flatnonzero(records.idle),
            records.stratum if comm.any(records.stratum.any()) else None,
        )

    @classmethod
    def moved(cls, blocks: Blocks, centre: Floats, records: Records, efron: bool) -> Self:
        """Keys move first, so that each row can go straight to its place, a tile at a time."""
        comm, rows = blocks.comm, len(blocks)
        # Only events need to meet on one rank. Spread other ties, as when most rows are censored on one day.
        by_key = RangePartition(records.key + ~records.event * (np.arange(len(records.key)) % 64 / 64), comm)
        order = np.argsort(by_key.keys, kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        place = by_key.bring_back(place)
        x = np.empty((len(order), len(centre)))
        for span, tile in _in_step(blocks):
            entering = slice(*(rows + np.searchsorted(records.row[rows:], [span.start, span.stop])))
            for chosen, values in ((span, tile), (entering, tile[records.row[entering] - span.start])):
                values, places = comm.deliver(by_key.destination[chosen], values, place[chosen])
                place_rows(values, centre, places, x)
        return cls.of(x, Records(*(by_key.send(column)[order] for column in vars(records).values())), efron, comm)

    def at(self, slopes: Floats) -> Point:
        predictor, size = np.empty(len(self.x)), len(self.ends)
        multiply(self.x, np.zeros(len(slopes)), slopes, predictor)
        risk, shifts, numerators = _risks(predictor, self.event, self.idle, self.strata, self.groups.comm)
        risk *= self.sign
        added = np.bincount(self.group, risk, size).astype(float)
        sets = self.groups.risk_sets(added, added)  # a group with events holds nothing else
        return Point(_finite(numerators - sets.log_denominators), risk, shifts, sets)

    def derivatives(self, point: Point, power: int) -> tuple[Floats, Floats]:
        clock, origin = self.groups.failed_before**power, np.zeros(self.x.shape[1])
        cumulative, escaped = point.sets.exposure(clock)
        expected = point.risk * (cumulative - escaped)[self.group]  # negative for an entry
        score = np.zeros(len(origin))
        add_weighted_rows(self.x, origin, self.event * clock[self.group] - expected, score)
        information = _gram(self.x, origin, expected) - _gram(self.x, origin, -expected)
        information -= point.sets.mean_products(self.x, point.risk, self.event, self.ends, clock)
        return self.groups.comm.sum(score), self.groups.comm.sum(information)

    def entering(self, point: Point) -> Floats | None:
        if not self.groups.comm.any(self.sign.min(initial=1) < 0):
            return None
        return np.bincount(self.group, np.maximum(-point.risk, 0), len(self.ends)).astype(float)


def _risks(
    predictor: Floats, event: Bools, idle: Ints, strata: Ints | None, comm: Comm
) -> tuple[Floats, Floats, float]:
    """exp(predictor - shift), the shifts, and the events' sum of predictor - shift. Overwrites the predictor."""
    predictor[idle] = NEVER
    if strata is None:
        shifts = comm.max([predictor.max(initial=NEVER)])
    else:
        shifts = np.full(int(comm.max(strata.max(initial=0))) + 1, NEVER)
        np.maximum.at(shifts, strata, predictor)
        shifts = comm.max(shifts)
    predictor -= shifts[0 if strata is None else strata]
    numerators = float(comm.sum(predictor @ event))
    return np.exp(predictor, out=predictor), shifts, numerators


def _finite(log_likelihood: float) -> float:
    """A risk set whose sum underflows must not look like a gain."""
    return log_likelihood if np.isfinite(log_likelihood) else -np.inf


def _gram(x: Floats, centre: Floats, weight: Floats) -> Floats:
    """The sum of weight * (x - centre)(x - centre)' over the rows of positive weight."""
    return weighted_products(x, weight, weight, np.append(centre, 0.0))[0][:-2, :-2]


def _in_step(blocks: Blocks) -> Iterator[tuple[slice, Floats]]:
    """This rank's tiles, and then empty ones for as long as any other rank has more. Collective."""
    tiles, nothing = blocks.tiles(), (slice(0, 0), np.empty((0, len(blocks.schema.columns))))
    while blocks.comm.any((tile := next(tiles, nothing)) is not nothing):
        yield tile
