"""Moving rows to their places among the records of `RiskSets`: by stratum, and then from the latest time back.

Time and event make one integer, a row's moment, so that one sort orders both. Ranks take near-equal stretches of
(stratum, moment). Only the moments move at first, so that each row of x can then go straight to its place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.censoring.timeline import timeline
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.tiles import put_rows
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys, sort_in_place
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import Shipment, splitters

MIDDLE = 2**62 - 1  # of the integers that the bits of a time can spell, which sort as it does


class Leg(NamedTuple):
    """The journey of the rows' exits, or of their late entries."""

    shipment: Shipment
    places: Array  # of each arrival, among the records


@dataclass(frozen=True)
class Placement:
    """A row has a record for its exit, and one for any late entry; or none. Every method is collective."""

    legs: list[Leg]  # the exits first

    def __len__(self) -> int:
        return sum(len(leg.places) for leg in self.legs)

    def held(self, exits: Array, entries: Array | None = None) -> Array:
        """From a value for each row, that for each record. An entry has its exit's, unless it has its own."""
        records = np.empty(len(self), exits.dtype)
        for leg, values in zip(self.legs, (exits, exits if entries is None else entries), strict=False):
            records[leg.places] = leg.shipment.send(values)
        return records

    def by_row(self, values: Floats) -> Floats:
        """From values for each record, their sums for each row."""
        of_exits, of_entries = self.at_ends(values)
        return np.add(of_exits, of_entries, out=of_exits)

    def at_ends(self, values: Floats) -> tuple[Floats, Floats | float]:
        """Those of each row's exit, and of its entry. A row with no such record has zero."""
        of_exits, *of_entries = (leg.shipment.bring_back(values[leg.places]) for leg in self.legs)
        return of_exits, of_entries[0] if of_entries else 0.0

    def covariates(self, blocks: Blocks) -> Array:
        """x for each record, in float32 where that loses nothing."""
        is_single = not blocks.comm.any(not blocks.is_float32)
        return self.moved(blocks.tiles(), blocks.schema.width, np.float32 if is_single else np.float64)

    def moved(self, tiles: Iterator[tuple[slice, Array]], width: int, dtype: type) -> Array:
        """From this rank's rows of any matrix, a tile at a time, a row for each record."""
        x: Array = np.empty((len(self), width), dtype)
        for rows, tile in _in_step(tiles, width, self.legs[0].shipment.comm):
            for leg in self.legs:
                values, arrivals = leg.shipment.send_next(rows, np.ascontiguousarray(tile, dtype))
                put_rows(values.view(np.uint32), leg.places[arrivals].astype(np.int64), x.view(np.uint32))
        return x


def place(
    outcomes: Outcomes, strata: Ints | None, comm: Comm, fine_gray: bool = False
) -> tuple[Placement, Ints | None, Floats, Bools]:
    """Also gives each record's stratum, time and event. Collective."""
    is_used = np.ones(len(outcomes), bool) if fine_gray else sees_an_event(outcomes, strata, comm)
    is_ended = outcomes.of_any_cause.event if fine_gray else outcomes.event
    kinds = [(_moments(outcomes.time, outcomes.event), is_used)]
    if outcomes.entry is not None:
        kinds.append((_moments(outcomes.entry, np.zeros(len(outcomes), bool)), is_used & (outcomes.entry > 0)))

    limits = splitters(np.concatenate([_sort_keys(strata, moments)[used] for moments, used in kinds]), comm)
    shipments = [
        Shipment(np.where(used, _destinations(strata, moments, is_firm, limits), comm.size), comm)
        for (moments, used), is_firm in zip(kinds, (is_ended, np.broadcast_to(False, len(outcomes))), strict=False)
    ]
    arrived = [shipment.send(moments) for shipment, (moments, _) in zip(shipments, kinds, strict=True)]
    exits = len(arrived[0])
    moments = np.concatenate(arrived)
    del kinds, arrived  # each is as long as the data

    if fine_gray:  # of the rows that leave at one time with no event, the censored come first
        censored_first = np.argsort(shipments[0].send(is_ended), kind="stable")
        moments = moments[censored_first]
        order = censored_first[sort_in_place(moments)]
    else:
        order = sort_in_place(moments)
    stratum = None
    if strata is not None:
        stratum = np.concatenate([shipment.send(strata) for shipment in shipments]).astype(np.int64)[order]
        by_stratum = sort_in_place(stratum)  # which keeps the order of time within each
        order = order[by_stratum]
        moments = moments[by_stratum]
    places = np.empty(len(order), np.min_scalar_type(len(order)))
    places[order] = np.arange(len(order), dtype=places.dtype)
    legs = list(map(Leg, shipments, np.split(places, [exits])))
    return Placement(legs), stratum, *_from_moments(moments)


def sees_an_event(outcomes: Outcomes, strata: Ints | None, comm: Comm) -> Bools:
    """The other rows are left behind, so that a wild value in one counts for nothing. So are strata with no events."""
    first, last = _event_span(outcomes, strata, comm)
    if outcomes.entry is None:
        return outcomes.time >= first
    times = timeline(outcomes.unweighted, comm)
    return (outcomes.time >= first) & (outcomes.entry < last) & (times.while_at_risk(times.events) > 0)


def _event_span(outcomes: Outcomes, strata: Ints | None, comm: Comm) -> tuple[Floats | float, Floats | float]:
    """The times of the first and the last event in each row's stratum. Collective."""
    event_times = outcomes.time[outcomes.event]
    if strata is None:
        return comm.extent(event_times)
    keys, slots = distinct_keys(strata.astype(np.int64))
    by_stratum = Keyed(keys, comm)

    def greatest(values: Floats) -> Floats:
        here = np.full(len(keys), -np.inf)
        np.maximum.at(here, slots[outcomes.event], values)
        return by_stratum.greatest(here)[slots]

    return -greatest(-event_times), greatest(event_times)


def _destinations(strata: Ints | None, moments: Ints, is_firm: Bools, limits: Ints) -> Ints:
    """Each row's rank. Firm ties, as events are, meet on one.

    Others are spread over that rank and lower ones, as when most rows are censored on one day.
    """
    keys = moments
    if strata is not None:
        keys, limits = _among(limits, strata, moments), _among(limits, *limits.T)
    destination = np.searchsorted(limits, keys, side="right")
    on_limits = np.flatnonzero((np.append(0, limits)[destination] == keys) & (destination > 0))
    loose = on_limits[~is_firm[on_limits]]
    lowest_rank = np.searchsorted(limits, keys[loose], side="left")
    destination[loose] = lowest_rank + loose % (destination[loose] - lowest_rank + 1)
    return destination


def _among(limits: Ints, strata: Ints, moments: Ints) -> Ints:
    """Single numbers that compare with those of the limits just as the pairs (stratum, moment) do."""

    def position(column: Ints, values: Ints) -> Ints:
        """Odd on a limit, and even between two."""
        marks = np.unique(column)
        return np.searchsorted(marks, values, side="left") + np.searchsorted(marks, values, side="right")

    return position(limits[:, 0], strata) * (2 * len(limits) + 1) + position(limits[:, 1], moments)


def _sort_keys(strata: Ints | None, moments: Ints) -> Ints:
    return moments if strata is None else np.column_stack([strata, moments])


def _moments(time: Floats, event: Bools) -> Ints:
    """2 (MIDDLE - the bits of the time) + event. Times have no sign, which frees that last bit."""
    moments = (time + 0.0).view(np.int64)
    np.subtract(MIDDLE, moments, out=moments)
    moments <<= 1
    moments |= event
    return moments


def _from_moments(moments: Ints) -> tuple[Floats, Bools]:
    """Overwrites them."""
    event = (moments & 1).astype(bool)
    moments >>= 1
    return np.subtract(MIDDLE, moments, out=moments).view(np.float64), event


def _in_step(tiles: Iterator[tuple[slice, Array]], width: int, comm: Comm) -> Iterator[tuple[slice, Array]]:
    """This rank's tiles, and then empty ones for as long as any other rank has more. Collective."""
    nothing = (slice(0, 0), np.empty((0, width)))
    while comm.any((tile := next(tiles, nothing)) is not nothing):
        yield tile
