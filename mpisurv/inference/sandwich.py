"""The variance of a sum over rows, from the totals of its independent units, which may span ranks."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.design.outcomes import Totals, Units
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition

Influences = Callable[[], Iterable[tuple[slice, Floats]]]  # one pass: where each tile lies, and its (rows, k) values

# The most that a rank holds of the units' totals. If they need more, they are taken in rounds of one pass each.
HELD_BYTES, HELD_BYTES_PER_ROW = 128 << 20, 32


def robust_variance(units: Units, influences: Influences, width: int, comm: Comm) -> Floats:
    """(k, k), from each row's k influences, which include its weight. Collective, as `influences` may be.

    With z a unit's total, it is the sum of z z', with a survey's correction.
    """
    squares = (each.sign * _squares(each, influences, width, comm) for each in units.totals)
    return comm.broadcast(comm.sum(sum(squares, np.zeros((width, width)))))


def _squares(totals: Totals, influences: Influences, width: int, comm: Comm) -> Floats:
    """This rank's share."""

    def scaled() -> Iterable[tuple[slice, Floats]]:
        for rows, tile in influences():
            yield rows, tile if totals.factor is None else tile * totals.factor[rows, None]

    squares = np.zeros((width, width))
    if totals.keys is None:
        for _, tile in scaled():
            squares += tile.T @ tile
        return squares

    keys, slots = distinct_keys(totals.keys)
    room = max(HELD_BYTES, HELD_BYTES_PER_ROW * len(slots))
    rounds = math.ceil(comm.max(8 * width * len(keys) / room))
    for turn in range(rounds):
        is_due = keys % rounds == turn
        due = keys[is_due]
        places = np.where(is_due, np.cumsum(is_due) - 1, len(due))  # the rest go to a spare last row
        sums = np.zeros((len(due) + 1, width))
        for rows, tile in scaled():
            add_rows_at(tile, places[slots[rows]], sums)
        squares += _joined_squares(due, sums[:-1], comm)
    return squares


def _joined_squares(keys: Ints, sums: Floats, comm: Comm) -> Floats:
    """Only a total that several ranks share leaves its rank, for the one that owns its key. Overwrites the sums."""
    if comm.size == 1:
        return sums.T @ sums
    by_key = RangePartition(keys, comm)
    _, slots = distinct_keys(by_key.keys)
    is_shared = by_key.bring_back(np.bincount(slots)[slots] > 1)

    shared = RangePartition(keys[is_shared], comm)
    owned, slots = distinct_keys(shared.keys)
    joined = np.zeros((len(owned), sums.shape[1]))
    add_rows_at(shared.send(sums[is_shared]), slots, joined)
    sums[is_shared] = 0
    return sums.T @ sums + joined.T @ joined
