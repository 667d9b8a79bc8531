"""All ranks' marks, dealt into pieces so that every pair can be summed within one piece, and just once.

A mark is a row's exit or entry. It has a stage, which is its place in time, and the row's risk and stratum.
Pairs lie within a stratum. The marks are dealt twice:

1. Into spans of (stratum, stage), for the pairs within a span.
2. Into bands of (stratum, risk), for the pairs between spans. Of its stage, a mark then needs only its cell, which is
   its stratum's part of its span. Pairs between bands too follow from each band's totals by cell.

Each rank takes one piece in each round. So more rounds hold less at once, and one process is no special case.
A stage that many marks share, as when a study ends, gets a span to itself. That holds no pairs, and so is not sent.
Nor is the band of a risk that many share, as in a model of a few factors: its pairs follow from its totals by cell.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Index, Ints
from mpisurv.kernels.pairs import count_cuts_passed
from mpisurv.numerics.sorting import float_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import Shipment, sampled_rows

PIECE_ROWS, MOST_ROUNDS = 50_000, 64
SAMPLES, SAMPLES_PER_PIECE = 5_000, 50  # from which the cuts are chosen
CROWDED = 1 / 8  # of a rank's share of the marks, past which a band of one risk is not sent
TILE_ROWS = 65_536
NO_STRATA = np.empty(0, np.int64)


class Weights(NamedTuple):
    """A pair weighs its earlier mark's `as_earlier` times its later one's `as_later`."""

    as_earlier: Array
    as_later: Array


@dataclass(frozen=True)
class Marks:
    """One for each local row, or for each chosen one. They are made only for the rows of one round at a time."""

    stage: Callable[[Index], Ints]
    weights: Callable[[Index], list[Weights]]  # for each of the sums that are wanted
    chosen: Bools | None = None


class Cells(NamedTuple):
    """What a band must know of the others. For each sum, there are totals of the weights in each cell."""

    strata: Ints  # of each cell
    lower: list[Weights]  # in the bands of lower risk
    higher: list[Weights]
    tied: list[Weights]  # in the other pieces of a band that is not sent
    whole: list[Weights]  # in all bands

    @classmethod
    def of(cls, strata: Ints, lower: Floats, own: Floats, tied: Floats, whole: Floats) -> Self:
        """From totals of the shape (sums, 2, cells)."""
        higher = whole - lower - own - tied
        return cls(strata, *([Weights(*each) for each in totals] for totals in (lower, higher, tied, whole)))


@dataclass(frozen=True)
class Piece:
    """The marks that have come to this rank in one round, or some of those that have stayed on it."""

    stage: Ints  # in a band, the cell
    risk: Ints  # as `float_keys`
    strata: Ints | None
    weights: list[Weights]
    cells: Cells | None  # None for a span
    add_to_rows: Callable[[Floats, Floats], None]  # (a value for each mark, a total for each local row)

    def totals(self, cells: int) -> Floats:
        return _by_cell(self.stage, self.weights, cells)


class _Cuts(NamedTuple):
    """In order. Range r runs from cut r - 1 up to, but not including, cut r."""

    strata: Ints
    keys: Ints

    def around_ties(self) -> Self:
        """Where several cuts fall on one key, the last moves just past it, so that the key has a range to itself."""
        repeats = (self.strata[1:] == self.strata[:-1]) & (self.keys[1:] == self.keys[:-1])
        is_last = np.append(False, repeats) & ~np.append(repeats, False)
        return self._replace(keys=self.keys + (is_last & (self.keys < np.iinfo(np.int64).max)))

    def ranges_of_one_key(self) -> Ints:
        return 1 + np.flatnonzero((self.strata[1:] == self.strata[:-1]) & (self.keys[1:] - 1 == self.keys[:-1]))


@dataclass(frozen=True)
class Dealer:
    """Its methods are collective."""

    marks: Sequence[Marks]
    risk: Floats
    strata: Ints | None
    rounds: int
    comm: Comm

    @classmethod
    def in_small_pieces(cls, marks: Sequence[Marks], risk: Floats, strata: Ints | None, comm: Comm) -> Self:
        rounds = comm.count(len(risk) * len(marks)) // (comm.size * PIECE_ROWS)
        return cls(marks, risk, strata, int(np.clip(rounds, 1, MOST_ROUNDS)), comm)

    @property
    def count(self) -> int:
        """Of the spans, and of the bands. In round r, rank k takes number r x ranks + k."""
        return self.rounds * self.comm.size

    def pieces(self) -> Iterator[Piece]:
        """Spans, and then bands."""
        cuts, spans = self._cut([marks.stage for marks in self.marks])
        paired = self._without(cuts.ranges_of_one_key(), spans)
        for turn in range(self.rounds):
            yield self._dealt(paired, turn)
        del paired
        if self.count == 1:
            return

        # Only a stratum that is cut has pairs between spans. With c cuts, it has c + 1 cells.
        divided, times_cut = np.unique(cuts.strata, return_counts=True)
        cell_strata = np.repeat(divided, times_cut + 1)
        is_divided = None if self.strata is None else np.isin(self.strata, divided)

        def cells_of(span: Array) -> Callable[[Index], Ints]:
            if (strata := self.strata) is None:
                return lambda rows: span[rows]  # as narrow as it is, to send less
            return lambda rows: span[rows] + np.searchsorted(divided, strata[rows])

        by_cell = [
            Marks(cells_of(span), marks.weights, _both(marks.chosen, is_divided))
            for marks, span in zip(self.marks, spans, strict=True)
        ]
        yield from replace(self, marks=by_cell).bands(cell_strata)

    def bands(self, cell_strata: Ints) -> Iterator[Piece]:
        """These alone, for marks whose stages are cells: 0, 1 and so on, with these strata."""
        comm, cells = self.comm, len(cell_strata)
        whole = self._totals([marks.chosen for marks in self.marks], cells)
        done = np.zeros_like(whole)  # in earlier rounds
        cuts, bands = self._cut([lambda rows: float_keys(self.risk[rows])] * len(self.marks))
        crowded = self._crowded(cuts.ranges_of_one_key(), bands)
        sent = self._without(crowded, bands)
        for turn in range(self.rounds):
            band = self._dealt(sent, turn)
            own = band.totals(cells)

            # The rank that would have taken a crowded band stands for it, with its totals alone.
            due = crowded[crowded // comm.size == turn]
            unsent = {number: self._totals([each == number for each in bands], cells) for number in due}
            own = unsent.get(turn * comm.size + comm.rank, own)

            lower = done + comm.before(own, "sum")
            done += comm.sum(own)
            yield replace(band, cells=Cells.of(cell_strata, lower, own, np.zeros_like(own), whole))

            for number, in_band in unsent.items():
                below = comm.broadcast(lower, root=int(number % comm.size))
                for piece in self._at_home(number, bands):
                    here = piece.totals(cells)
                    yield replace(piece, cells=Cells.of(cell_strata, below, here, in_band - here, whole))

    def _crowded(self, among: Ints, bands: Sequence[Array]) -> Ints:
        """Those of these bands that have too many marks for one piece."""
        if not len(among):
            return among
        local = sum(np.bincount(band[tile], minlength=self.count + 1) for band in bands for tile in _tiles(len(band)))
        sizes = self.comm.sum(np.zeros(self.count + 1) + local)[: self.count]
        return among[sizes[among] > CROWDED * sizes.sum() / self.comm.size]

    def _without(self, unsent: Ints, ranges: list[Array]) -> list[Array]:
        """Each mark's range, or `count` in place of those that are not to be sent."""
        if not len(unsent):
            return ranges
        piece_of_range = np.arange(self.count + 1, dtype=ranges[0].dtype)
        piece_of_range[unsent] = self.count
        return [piece_of_range[each] for each in ranges]

    def _dealt(self, pieces: Sequence[Array], turn: int) -> Piece:
        """This rank's piece of one round. `pieces` has, for each kind of mark, the number of each row's piece."""
        comm = self.comm
        first = turn * comm.size
        due: list[Index] = []
        for piece in pieces:
            is_due = (piece >= first) & (piece < first + comm.size)
            due.append(slice(None) if is_due.all() else np.flatnonzero(is_due))
        if comm.size == 1:
            return _Batch(self, due).piece()
        destinations = np.concatenate([piece[rows] - first for piece, rows in zip(pieces, due, strict=True)])
        return _Batch(self, due, Shipment(destinations, comm)).piece()

    def _at_home(self, number: int, bands: Sequence[Array]) -> Iterator[Piece]:
        """This rank's marks of one band, a tile at a time. Not collective."""
        in_band = [np.flatnonzero(band == number) for band in bands]
        for tile in _tiles(max(map(len, in_band))):
            yield _Batch(self, [rows[tile] for rows in in_band]).piece()

    def _cut(self, keys: Sequence[Callable[[Index], Ints]]) -> tuple[_Cuts, list[Array]]:
        """Cuts that make near-equal ranges of (stratum, key), and each mark's range.

        There is a key for each kind of mark. The rows that are not chosen get `count`, and so go nowhere.
        """
        size, kind = len(self.risk), np.min_scalar_type(self.count)
        ranges = [np.zeros(size, kind) for _ in keys]
        cuts = _Cuts(NO_STRATA, NO_STRATA)
        if self.count > 1:
            cuts = self._cuts(keys).around_ties()
            for key, found in zip(keys, ranges, strict=True):
                for rows in _tiles(size):
                    passed = np.empty(len(found[rows]), np.int64)
                    strata = NO_STRATA if self.strata is None else self.strata[rows].astype(np.int64)
                    count_cuts_passed(*cuts, strata, key(rows), passed)
                    found[rows] = passed
        for found, marks in zip(ranges, self.marks, strict=True):
            if marks.chosen is not None:
                found[~marks.chosen] = self.count
        return cuts, ranges

    def _cuts(self, keys: Sequence[Callable[[Index], Ints]]) -> _Cuts:
        """As quantiles of a sample."""
        comm, size = self.comm, len(self.risk)
        chosen = [marks.chosen for marks in self.marks]
        total = comm.count(sum(size if some is None else np.count_nonzero(some) for some in chosen))
        sampled = sampled_rows(total, SAMPLES + SAMPLES_PER_PIECE * self.count, comm)
        offered = []
        for key, some in zip(keys, chosen, strict=True):
            rows = np.arange(*sampled.indices(size)) if some is None else np.flatnonzero(some)[sampled]
            strata = np.zeros(len(rows), np.int64) if self.strata is None else self.strata[rows]
            offered.append(np.column_stack([strata, key(rows)]))
        sample = comm.concatenate(np.concatenate(offered))
        if not len(sample):
            sample = np.zeros((1, 2), np.int64)
        sampled_strata, sampled_keys = sample.T
        cuts = np.lexsort([sampled_keys, sampled_strata])[np.arange(1, self.count) * len(sample) // self.count]
        return _Cuts(sampled_strata[cuts], sampled_keys[cuts])

    def _totals(self, chosen: Sequence[Bools | None], cells: int) -> Floats:
        """Of all ranks' marks, from the chosen rows of each kind: (sums, 2, cells)."""
        totals = np.zeros((len(self.marks[0].weights(slice(0))), 2, cells))
        for marks, some in zip(self.marks, chosen, strict=True):
            for tile in _tiles(len(self.risk)):
                rows = tile if some is None else tile.start + np.flatnonzero(some[tile])
                totals += _by_cell(marks.stage(rows), marks.weights(rows), cells)
        return self.comm.sum(totals)


class _Batch:
    """The marks of some local rows, which stay on this rank unless there is a shipment. With one, it is collective."""

    def __init__(self, dealer: Dealer, rows: Sequence[Index], shipment: Shipment | None = None) -> None:
        """There are `rows` for each kind of mark."""
        self._dealer = dealer
        self._rows = rows
        self._shipment = shipment
        self._ends = np.cumsum([len(dealer.risk) if isinstance(each, slice) else len(each) for each in rows])

    def piece(self) -> Piece:
        dealer, due = self._dealer, list(zip(self._dealer.marks, self._rows, strict=True))
        stage = self._sent([marks.stage(rows) for marks, rows in due]).astype(np.int64, copy=False)
        risk = self._sent([float_keys(dealer.risk[rows]) for rows in self._rows])
        strata = None if dealer.strata is None else self._sent([dealer.strata[rows] for rows in self._rows])
        weights = [
            Weights(self._sent([kind.as_earlier for kind in kinds]), self._sent([kind.as_later for kind in kinds]))
            for kinds in zip(*(marks.weights(rows) for marks, rows in due), strict=True)
        ]
        return Piece(stage, risk, strata, weights, None, self._add_to_rows)

    def _add_to_rows(self, values: Floats, totals: Floats) -> None:
        returned = self._shipment.bring_back(values) if self._shipment else values
        for rows, some in zip(self._rows, np.split(returned, self._ends[:-1]), strict=True):
            totals[rows] += some

    def _sent(self, by_kind: Sequence[Array]) -> Array:
        column = by_kind[0] if len(by_kind) == 1 else np.concatenate(by_kind)
        return self._shipment.send(column) if self._shipment else column


def _by_cell(cell: Ints, weights: Sequence[Weights], cells: int) -> Floats:
    """The totals of the weights: (sums, 2, cells)."""
    return np.array([[np.bincount(cell, column, cells) for column in each] for each in weights], float)


def _both(one: Bools | None, other: Bools | None) -> Bools | None:
    """None stands for all."""
    if one is None or other is None:
        return other if one is None else one
    return one & other


def _tiles(size: int) -> Iterator[slice]:
    return (slice(start, start + TILE_ROWS) for start in range(0, size, TILE_ROWS))
