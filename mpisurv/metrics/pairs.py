"""Sums over pairs of rows on any ranks, without ever forming the pairs. `pieces.py` shares out the work.

Two marks of one stratum are comparable if their stages differ. They are concordant if the earlier has the higher risk,
and half so if the risks are tied.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Index, Ints
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels.pairs import count_outlasting, sum_later
from mpisurv.kernels.times import sum_in_runs
from mpisurv.metrics.pieces import NO_STRATA, Dealer, Marks, Piece, Weights
from mpisurv.numerics.sorting import distinct_keys, float_keys, sort_in_place, stages
from mpisurv.parallel.comm import Comm

NO_PAIRS = 1e-9  # a total weight below this is what rounding leaves when entries cancel exits


@dataclass(frozen=True)
class PairSums:
    """The weight of the pairs of which each local row is either member."""

    concordant: Floats
    comparable: Floats
    counts: Floats  # this rank's share of all pairs: the wholly concordant, those tied in risk, and the comparable

    @classmethod
    def zeros(cls, rows: int) -> Self:
        return cls(np.zeros(rows), np.zeros(rows), np.zeros(3))


def add_pairs(pieces: Iterable[Piece], sums: Sequence[PairSums]) -> None:
    """To each of the `sums`, the pairs under one of the marks' weights. Collective."""
    for piece in pieces:
        _add_piece(piece, sums)


def count_pairs(outcomes: Outcomes, risk: Floats, comm: Comm, strata: Ints | None = None) -> Floats:
    """This rank's share of Harrell's pairs, as `PairSums.counts`, but far sooner. Collective."""
    if comm.size == 1 and outcomes.weight is None:  # a row's entry can then share its place in the order of risk
        order, fresh = _by_risk(float_keys(risk), strata)
        stage = stages(outcomes.time, ~outcomes.event)[order]
        if outcomes.entry is not None:
            stage = np.append(stage, stages(outcomes.entry, True)[order])
        return _count(fresh, stage, None if strata is None else strata[order])

    weight = np.broadcast_to(np.int8(1), len(outcomes)) if outcomes.weight is None else outcomes.weight
    marks = follow_up(outcomes, lambda rows: [outcomes.event[rows] * weight[rows]], weight)
    are_plain_rows = outcomes.weight is None and outcomes.entry is None
    counts = np.zeros(3)
    for piece in Dealer(marks, risk, strata, 1, comm).pieces():
        if are_plain_rows and not piece.cells:
            order, fresh = _by_risk(piece.risk, piece.strata)
            counts += _count(fresh, piece.stage[order], None if piece.strata is None else piece.strata[order])
        else:
            counts += _with_later(piece, 0, *_Scan.of(piece)).counts
    return counts


def follow_up(outcomes: Outcomes, as_event: Callable[[Index], list[Array]], weight: Array) -> list[Marks]:
    """Marks that pair each event with the rows that outlast it, or are censored at the same time.

    A pair weighs the event's `as_event`, of which there is one for each sum, times the other row's `weight`.
    """

    def at_exit(rows: Index) -> list[Weights]:
        as_later = weight[rows]
        return [Weights(each, as_later) for each in as_event(rows)]

    exits = Marks(lambda rows: stages(outcomes.time[rows], ~outcomes.event[rows]), at_exit)
    if (entry := outcomes.entry) is None:
        return [exits]

    def at_entry(rows: Index) -> list[Weights]:
        """To an event that comes before the row's entry, this cancels its exit."""
        as_later = -weight[rows]
        return [Weights(np.zeros_like(as_later), as_later)] * len(as_event(slice(0)))

    return [exits, Marks(lambda rows: stages(entry[rows], True), at_entry, entry > 0)]


def _sorted(keys: Ints, strata: Ints | None) -> tuple[Ints, Ints, Ints]:
    """The stable order by (stratum, key), and the keys and strata in that order. Overwrites the keys."""
    order = sort_in_place(keys)
    if strata is None:
        return order, keys, NO_STRATA
    strata = strata[order].astype(np.int64, copy=False)
    by_stratum = sort_in_place(strata)
    return order[by_stratum], keys[by_stratum], strata


def _by_risk(risk: Ints, strata: Ints | None) -> tuple[Ints, Bools]:
    """The order by (stratum, risk), and which are the first of a run of ties. Overwrites the risks."""
    order, risk, sorted_strata = _sorted(risk, strata)
    fresh = np.ones(len(risk), bool)
    fresh[1:] = risk[1:] != risk[:-1]
    if strata is not None:
        fresh[1:] |= sorted_strata[1:] != sorted_strata[:-1]
    return order, fresh


def _count(fresh: Bools, stage: Ints, strata: Ints | None) -> Floats:
    """Of whole rows with no weights, in the order of `_by_risk`. The stages are their exits, and then any entries."""
    mark, stage, sorted_strata = _sorted(stage, None if strata is None else np.resize(strata, len(stage)))
    return np.array(count_outlasting(fresh, mark, stage, sorted_strata), float)


class _Elsewhere(NamedTuple):
    """For a band, the totals in each slot of the weights that its marks meet."""

    concordant: Floats  # in the bands on the concordant side
    tied: Floats  # in the band's other pieces
    whole: Floats  # in all bands


@dataclass(frozen=True)
class _Scan:
    """A piece's marks in the order of `_by_risk`. A slot is a distinct (stratum, stage), in that order."""

    fresh: Bools
    slot: Ints
    slots: int
    slot_strata: Ints | None

    @classmethod
    def of(cls, piece: Piece) -> tuple[Ints, Self]:
        """With the order of the marks. Overwrites the piece's risks."""
        order, fresh = _by_risk(piece.risk, piece.strata)
        if piece.cells:
            return order, cls(fresh, piece.stage[order], len(piece.cells.strata), piece.cells.strata)
        distinct_stages, slot = distinct_keys(piece.stage)
        if piece.strata is None:
            return order, cls(fresh, slot[order], len(distinct_stages), None)
        width = max(len(distinct_stages), 1)
        places, slot = distinct_keys(distinct_keys(piece.strata)[1] * width + slot)
        return order, cls(fresh, slot[order], len(places), places // width)

    def mirrored(self) -> "_Scan":
        """With risks and slots both reversed, so that each mark meets the earlier ones of higher risk."""
        is_last = np.roll(self.fresh, -1)
        slot_strata = None if self.slot_strata is None else self.slot_strata[::-1]
        return _Scan(is_last[::-1].copy(), self.slots - 1 - self.slot[::-1], self.slots, slot_strata)

    def sums(self, own: Floats, other: Floats, elsewhere: _Elsewhere | None) -> PairSums:
        """For each mark, its `own` weight times the `other` weights of those in later slots."""
        concordant = np.empty(len(own))
        lower, tied = sum_later(self.fresh, self.slot, self.slots, own, other, concordant)
        if elsewhere is None:
            comparable = own * self._later(np.bincount(self.slot, other, self.slots))
        else:
            comparable = own * self._later(elsewhere.whole)
            between_bands = own * self._later(elsewhere.concordant)
            concordant += between_bands
            lower += between_bands.sum()
            if elsewhere.tied.any():
                between_pieces = own * self._later(elsewhere.tied)
                concordant += between_pieces / 2
                tied += between_pieces.sum()
        return PairSums(concordant, comparable, np.array([lower, tied, comparable.sum()]))

    def _later(self, by_slot: Array) -> Floats:
        """For each mark, the sum over the later slots of its stratum."""
        onwards = by_slot[::-1].astype(float)
        if self.slot_strata is None:
            np.cumsum(onwards, out=onwards)
        else:
            sum_in_runs(self.slot_strata[::-1].copy(), onwards)
        return (onwards[::-1] - by_slot)[self.slot]


def _add_piece(piece: Piece, sums: Sequence[PairSums]) -> None:
    """Collective."""
    order, scan = _Scan.of(piece)
    mirrored = scan.mirrored()
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    for index, total in enumerate(sums):
        with_later = _with_later(piece, index, order, scan)
        with_earlier = _with_earlier(piece, index, order, mirrored)
        piece.add_to_rows((with_later.concordant + with_earlier.concordant[::-1])[places], total.concordant)
        piece.add_to_rows((with_later.comparable + with_earlier.comparable[::-1])[places], total.comparable)
        total.counts[:] += with_later.counts
        del with_later, with_earlier  # before the next are made


def _with_later(piece: Piece, index: int, order: Ints, scan: _Scan) -> PairSums:
    """Under one of the weights, the pairs of which each mark is the earlier. They are in the scan's order."""
    as_earlier, as_later = (column[order].astype(float, copy=False) for column in piece.weights[index])
    cells = piece.cells
    elsewhere = cells and _Elsewhere(*(met[index].as_later for met in (cells.lower, cells.tied, cells.whole)))
    return scan.sums(as_earlier, as_later, elsewhere)


def _with_earlier(piece: Piece, index: int, order: Ints, mirrored: _Scan) -> PairSums:
    """The same for the pairs of which it is the later, in the mirrored order."""
    as_earlier, as_later = (column[order[::-1]].astype(float, copy=False) for column in piece.weights[index])
    cells = piece.cells
    elsewhere = cells and _Elsewhere(*(met[index].as_earlier[::-1] for met in (cells.higher, cells.tied, cells.whole)))
    return mirrored.sums(as_later, as_earlier, elsewhere)
