"""The route for many distinct times: each rank holds the rows of one stretch of time, and passes on running sums."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.censoring.timeline import timeline
from mpisurv.cox.risk_sets import RiskSets
from mpisurv.cox.routes import NEVER, Point, gram
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.risk_sets import survival_before
from mpisurv.kernels.tiles import add_weighted_rows, multiply, sum_where
from mpisurv.numerics.sorting import sort_in_place
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import Shipment, splitters


@dataclass(frozen=True)
class SortedRows:
    x: Array  # one row for each record, in float32 where that loses nothing
    centre: Floats
    sign: Array  # 1 for an exit, and -1 for an entry
    sets: RiskSets
    late_entry: bool
    name: str = "rows"

    @classmethod
    def of(cls, blocks: Blocks, centre: Floats, efron: bool) -> Self:
        """Times move first, so that each row can go straight to its place, a tile at a time. Collective."""
        shipments, places, sign, sets = _arranged(blocks, efron)
        single = not blocks.comm.any(not blocks.is_float32)
        x = np.empty((sum(map(len, places)), len(centre)), np.float32 if single else np.float64)
        for rows, tile in _in_step(blocks):
            for shipment, place in zip(shipments, places, strict=True):
                values, positions = shipment.send_next(rows, tile.astype(x.dtype, copy=False))
                x[place[positions]] = values
        return cls(x[: len(sign)], centre, sign, sets, blocks.outcomes.entry is not None)

    @classmethod
    def with_origins(cls, blocks: Blocks, centre: Floats) -> tuple[Self, Ints]:
        """On one process, with Efron's ties. Also returns the row that each record comes from."""
        shipments, places, sign, sets = _arranged(blocks, efron=True)
        origins = np.empty(sum(map(len, places)), np.int64)
        for shipment, place in zip(shipments, places, strict=True):
            origins[place] = shipment.send(np.arange(len(blocks)))
        origins = origins[: len(sign)]
        return cls(blocks.matrix()[origins], centre, sign, sets, blocks.outcomes.entry is not None), origins

    def select(self, records: Bools, columns: Bools | slice = slice(None)) -> Self:
        """On one process: the likelihood of these records alone, with these columns."""
        sets, chosen = self.sets, np.flatnonzero(records)
        kept = sets.time[chosen], sets.event[chosen], sets.clock[chosen]
        sets = RiskSets.of(sets.comm, sets.efron, np.searchsorted(chosen, sets.edges), *kept)
        x = np.ascontiguousarray(self.x[chosen][:, columns])
        return replace(self, x=x, centre=self.centre[columns].copy(), sign=self.sign[chosen], sets=sets)

    def at(self, slopes: Floats) -> Point:
        sets = self.sets
        risk = np.zeros(len(self.x))
        if slopes.any():  # the likelihood at zero needs no pass over x
            for _, rows, x in sets.tiles(self.x):
                multiply(x, self.centre, slopes, risk[rows])
        shifts = np.full(sets.strata, NEVER)
        for stratum, span in sets.spans():
            shifts[stratum] = risk[span].max()
        shifts = sets.comm.max(shifts)
        for stratum, span in sets.spans():
            risk[span] -= shifts[stratum]
        numerators = sum_where(risk, sets.event)
        np.exp(risk, out=risk)
        if self.late_entry:
            risk *= self.sign
        return Point(float(sets.comm.sum(numerators - sets.log_denominators(risk))), risk, risk, shifts)

    def score(self, point: Point) -> Floats:
        score, hazards = np.zeros(len(self.centre)), self.sets.cumulative_hazards(point.risk)
        for _, rows, x in self.sets.tiles(self.x):
            add_weighted_rows(x, self.centre, self.sets.event[rows] - point.risk[rows] * hazards[rows], score)
        return self.sets.comm.sum(score)

    def derivatives(self, point: Point, power: int) -> tuple[Floats, Floats]:
        sets, centre = self.sets, self.centre
        score, hazards = np.zeros(len(centre)), sets.cumulative_hazards(point.risk, power)
        information, totals = np.zeros((len(centre),) * 2), np.zeros((sets.strata, len(centre)))
        for stratum, rows, x in sets.tiles(self.x):
            expected = point.risk[rows] * hazards[rows]  # negative for an entry
            add_weighted_rows(x, centre, sets.event[rows] * sets.clock[rows] ** power - expected, score)
            information += gram(x, centre, expected) - (gram(x, centre, -expected) if self.late_entry else 0)
            if sets.comm.rank + 1 < sets.comm.size:
                add_weighted_rows(x, centre, point.risk[rows], totals[stratum])
        later = sets.comm.before(totals, "sum")
        information -= sets.mean_products(self.x, centre, point.risk, point.risk, power, later)
        return sets.comm.sum(score), sets.comm.sum(information)

    def entering(self, point: Point) -> Floats | None:
        return np.maximum(-point.risk, 0) if self.late_entry else None


def _arranged(blocks: Blocks, efron: bool) -> tuple[list[Shipment], list[Ints], Array, RiskSets]:
    """For exits and then any entries, their shipment and each arrival's place. Also the records' signs and sets."""
    comm, strata = blocks.comm, blocks.strata
    shipments, exits, keys = _shipped(blocks.outcomes, comm)
    order = sort_in_place(keys)
    sign = np.where(order < exits, np.int8(1), np.int8(-1))
    time, event = _from_keys(keys)

    clock, here = np.empty(len(time)), int(sign.sum(dtype=np.int64))
    surviving = survival_before(time, event, sign, float(comm.before(here, "sum")) + here, clock)
    clock *= -comm.after(surviving, "product")
    clock += 1
    edges = np.array([0, len(time)])
    if strata is not None:
        count = len(blocks.schema.strata or ())
        labels = _with_spare_stratum(blocks.outcomes, strata, count, comm)
        stratum = np.concatenate([shipment.send(labels) for shipment in shipments])[order]
        edges = np.append(0, np.cumsum(np.bincount(stratum, minlength=count)[:count]))
        by_stratum = np.argsort(stratum, kind="stable")
        for column in (order, sign, time, event, clock):
            column[:] = column[by_stratum]
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    places, used = np.split(place, [exits])[: len(shipments)], slice(edges[-1])
    return shipments, places, sign[used], RiskSets.of(comm, efron, edges, time[used], event[used], clock[used])


def _with_spare_stratum(outcomes: Outcomes, strata: Ints, count: int, comm: Comm) -> Array:
    """It takes the rows that miss their own stratum's events. They count for the clock, and for nothing else."""
    last, minus_first = np.full((2, count), -np.inf)
    np.maximum.at(last, strata[outcomes.event], outcomes.time[outcomes.event])
    np.maximum.at(minus_first, strata[outcomes.event], -outcomes.time[outcomes.event])
    last, minus_first = comm.max([last, minus_first])
    spare = outcomes.time < -minus_first[strata]
    if outcomes.entry is not None:
        spare |= outcomes.entry >= last[strata]
    return np.where(spare, count, strata).astype(np.int16)


def _shipped(outcomes: Outcomes, comm: Comm) -> tuple[list[Shipment], int, Ints]:
    """The shipments of exits and of any entries; how many exits arrive; and all the keys that do, exits first."""
    # A row that is at risk at no event is left behind, so that a wild value in it counts for nothing.
    if outcomes.entry is None:
        first_event = -comm.max(-outcomes.time[outcomes.event].min(initial=np.inf))
        kinds = [(_keys(outcomes.time, outcomes.event), outcomes.time >= first_event)]
    else:
        times = timeline(outcomes, comm)
        active = times.while_at_risk(times.events) > 0
        entries = _keys(outcomes.entry, np.zeros(len(outcomes), bool))
        kinds = [(_keys(outcomes.time, outcomes.event), active), (entries, active & (outcomes.entry > 0))]
    limits, shipments = splitters(np.concatenate([keys[used] for keys, used in kinds]), comm), []
    for keys, used in kinds:
        destination = np.searchsorted(limits, keys, side="right")
        # Only events need to meet on one rank. Spread other ties, as when most rows are censored on one day.
        on_limits = np.flatnonzero((np.append(0, limits)[destination] == keys) & (destination > 0))
        loose = on_limits[keys[on_limits] & 1 == 0]
        lowest_rank = np.searchsorted(limits, keys[loose], side="left")
        destination[loose] = lowest_rank + loose % (destination[loose] - lowest_rank + 1)
        destination[~used] = comm.size
        shipments.append(Shipment(destination, comm))
    arrived = [shipment.send(keys) for shipment, (keys, _) in zip(shipments, kinds, strict=True)]
    return shipments, len(arrived[0]), np.concatenate(arrived)


def _keys(time: Floats, event: Bools) -> Ints:
    """They rise from the latest time to the earliest, with events last. Times have no sign, which frees a bit."""
    keys = (time + 0.0).view(np.int64)
    np.subtract(2**62 - 1, keys, out=keys)
    keys <<= 1
    keys |= event
    return keys


def _from_keys(keys: Ints) -> tuple[Floats, Bools]:
    """Overwrites the keys."""
    event = (keys & 1).astype(bool)
    keys >>= 1
    return np.subtract(2**62 - 1, keys, out=keys).view(np.float64), event


def _in_step(blocks: Blocks) -> Iterator[tuple[slice, Floats]]:
    """This rank's tiles, and then empty ones for as long as any other rank has more. Collective."""
    tiles, nothing = blocks.tiles(), (slice(0, 0), np.empty((0, len(blocks.schema.columns))))
    while blocks.comm.any((tile := next(tiles, nothing)) is not nothing):
        yield tile
