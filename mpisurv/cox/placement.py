"""Moving rows to their places among the records of `RiskSets`: by stratum, and then from the latest time back.

A row gives a record for its exit, and one for any late entry. Time and event make one integer, the record's countdown,
so that one sort orders both: it rises as the time falls, and at one time it is greater for an event. Ranks take
near-equal stretches of (stratum, countdown). Only the countdowns move at first, so that each row of x can then go
straight to its place.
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
from mpisurv.numerics.sorting import distinct_keys, sort_in_place, stages, times_of
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import Shipment, splitters


class _Ends(NamedTuple):
    """The exits of a rank's rows, or their entries, before they move."""

    countdown: Ints
    is_used: Bools
    is_firm: Bools  # whether it must be on one rank with the others that tie with it, as events must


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
                for arrivals in leg.shipment.send_next(rows, np.ascontiguousarray(tile, dtype)):
                    records = leg.places[arrivals.places].astype(np.int64)
                    put_rows(arrivals.values.view(np.uint32), arrivals.rows, records, x.view(np.uint32))
        return x


def place(
    outcomes: Outcomes, strata: Ints | None, comm: Comm, fine_gray: bool = False
) -> tuple[Placement, Ints | None, Floats, Bools]:
    """Also gives each record's stratum, time and event. Collective."""
    is_ended = outcomes.of_any_cause.event if fine_gray else outcomes.event
    is_used = np.ones(len(outcomes), bool) if fine_gray else sees_an_event(outcomes, strata, comm)
    shipments, arrived = _shipped(_ends(outcomes, is_used, is_ended), strata, comm)
    exits = len(arrived[0])
    countdown = np.concatenate(arrived)
    del arrived  # which is as long as the data

    # Stable sorts, from the key that counts least to the one that counts most.
    if fine_gray:  # of the rows that leave at one time with no event, the censored come first
        censored_first = np.argsort(shipments[0].send(is_ended), kind="stable")
        countdown = countdown[censored_first]
        order = censored_first[sort_in_place(countdown)]
    else:
        order = sort_in_place(countdown)
    stratum = None
    if strata is not None:
        stratum = np.concatenate([shipment.send(strata) for shipment in shipments]).astype(np.int64)[order]
        by_stratum = sort_in_place(stratum)
        order = order[by_stratum]
        countdown = countdown[by_stratum]

    places = np.empty(len(order), np.min_scalar_type(len(order)))
    places[order] = np.arange(len(order), dtype=places.dtype)
    legs = list(map(Leg, shipments, np.split(places, [exits])))
    time, after_events = times_of(np.invert(countdown, out=countdown))
    return Placement(legs), stratum, time, ~after_events


def _ends(outcomes: Outcomes, is_used: Bools, is_ended: Bools) -> list[_Ends]:
    """The exits, and then any entries. One at time zero needs no record."""
    exits = _Ends(~stages(outcomes.time, ~outcomes.event), is_used, is_ended)
    if outcomes.entry is None:
        return [exits]
    is_late = is_used & (outcomes.entry > 0)
    return [exits, _Ends(~stages(outcomes.entry, True), is_late, np.broadcast_to(False, len(outcomes)))]


def _shipped(ends: list[_Ends], strata: Ints | None, comm: Comm) -> tuple[list[Shipment], list[Ints]]:
    """For each kind of end, the way to its ranks, and the countdowns that arrive here. Collective."""
    limits = splitters(np.concatenate([_sort_keys(strata, each.countdown)[each.is_used] for each in ends]), comm)
    nowhere = comm.size
    shipments = [Shipment(np.where(each.is_used, _destinations(strata, each, limits), nowhere), comm) for each in ends]
    return shipments, [shipment.send(each.countdown) for shipment, each in zip(shipments, ends, strict=True)]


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


def _destinations(strata: Ints | None, ends: _Ends, limits: Ints) -> Ints:
    """Each one's rank, given the (ranks - 1) `limits` between them. A key that equals a limit goes above it.

    When most rows are censored on one day, several limits are equal, and one rank would get all those rows.
    So ties that are not firm are dealt over all the ranks that their key borders.
    """
    keys = ends.countdown
    if strata is not None:
        keys = _as_one_key(strata, keys, limits)
        limits = _as_one_key(limits[:, 0], limits[:, 1], limits)
    destination = np.searchsorted(limits, keys, side="right")
    limit_below = np.append(0, limits)[destination]
    on_limits = np.flatnonzero((keys == limit_below) & (destination > 0))
    loose = on_limits[~ends.is_firm[on_limits]]
    lowest = np.searchsorted(limits, keys[loose], side="left")
    choices = destination[loose] - lowest + 1
    destination[loose] = lowest + loose % choices
    return destination


def _as_one_key(strata: Ints, countdown: Ints, limits: Ints) -> Ints:
    """Single numbers that compare with those of the (ranks - 1, 2) `limits` just as the pairs themselves do.

    Each half of a pair becomes a digit, its position among that half of the limits: odd on one, and even between two.
    """

    def digit(values: Ints, of_limits: Ints) -> Ints:
        marks = np.unique(of_limits)
        return np.searchsorted(marks, values, side="left") + np.searchsorted(marks, values, side="right")

    base = 2 * len(limits) + 1
    return digit(strata, limits[:, 0]) * base + digit(countdown, limits[:, 1])


def _sort_keys(strata: Ints | None, countdown: Ints) -> Ints:
    return countdown if strata is None else np.column_stack([strata, countdown])


def _in_step(tiles: Iterator[tuple[slice, Array]], width: int, comm: Comm) -> Iterator[tuple[slice, Array]]:
    """This rank's tiles, and then empty ones for as long as any other rank has more. Collective."""
    nothing = (slice(0, 0), np.empty((0, width)))
    while comm.any((tile := next(tiles, nothing)) is not nothing):
        yield tile
