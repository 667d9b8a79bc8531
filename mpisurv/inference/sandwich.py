"""The variance of a sum over rows, from the totals of its independent units, which may span ranks."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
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


def totals_by_key(keys: Ints, influences: Influences, width: int, comm: Comm) -> Iterator[tuple[Ints, Floats]]:
    """Some keys and their whole totals, and then more. Each is given on one rank. Collective throughout."""
    keys, slots = distinct_keys(keys)
    room = max(HELD_BYTES, HELD_BYTES_PER_ROW * len(slots))
    rounds = math.ceil(comm.max(8 * width * len(keys) / room))
    for turn in range(rounds):
        is_due = keys % rounds == turn
        due = keys[is_due]
        is_shared = _is_shared(due, comm)
        # Totals that are whole here come first, then those that are shared, and last a spare row for the rest.
        order = np.argsort(is_shared, kind="stable")
        places = np.full(len(keys), len(due))
        places[np.flatnonzero(is_due)[order]] = np.arange(len(due))
        sums = np.zeros((len(due) + 1, width))
        for rows, tile in influences():
            add_rows_at(tile, places[slots[rows]], sums)

        whole = np.count_nonzero(~is_shared)
        yield due[~is_shared], sums[:whole]
        yield _joined(due[is_shared], sums[whole:-1], comm)
        del sums


def _squares(totals: Totals, influences: Influences, width: int, comm: Comm) -> Floats:
    """This rank's share."""

    def scaled() -> Iterator[tuple[slice, Floats]]:
        for rows, tile in influences():
            yield rows, tile if totals.factor is None else tile * totals.factor[rows, None]

    squares = np.zeros((width, width))
    for _, sums in scaled() if totals.keys is None else totals_by_key(totals.keys, scaled, width, comm):
        squares += sums.T @ sums
    return squares


def _is_shared(keys: Ints, comm: Comm) -> Bools:
    """Which of this rank's keys another has too. Only their totals need leave it."""
    if comm.size == 1:
        return np.zeros(len(keys), bool)
    by_key = RangePartition(keys, comm)
    _, slots = distinct_keys(by_key.keys)
    return by_key.bring_back(np.bincount(slots)[slots] > 1)


def _joined(keys: Ints, sums: Floats, comm: Comm) -> tuple[Ints, Floats]:
    """On the rank that owns each key."""
    by_key = RangePartition(keys, comm)
    owned, slots = distinct_keys(by_key.keys)
    joined = np.zeros((len(owned), sums.shape[1]))
    add_rows_at(by_key.send(sums), slots, joined)
    return owned, joined
