"""The variance of a sum over rows, from the totals of its independent units, which may span ranks."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.design.outcomes import Totals, Units
from mpisurv.kernels.tiles import add_rows_at
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm

Pass = Callable[[], Iterable[tuple[slice, Floats]]]  # one pass: where each tile lies, and its (rows, k) values

# The most that a rank holds of the units' totals. If they need more, they are taken in rounds of one pass each.
HELD_BYTES = 128 << 20
HELD_BYTES_PER_ROW = 32
SPARE = -1  # among a round's sums, the one that takes the rows of all other rounds


def robust_variance(units: Units, influences: Pass, width: int, comm: Comm) -> Floats:
    """(k, k), from each row's k influences, which include its weight. Collective, as `influences` may be.

    With z a unit's total, it is the sum of z z', with a survey's correction.
    """
    squares = (each.sign * _squares(each, influences, width, comm) for each in units.totals)
    return comm.broadcast(comm.sum(sum(squares, np.zeros((width, width)))))


def totals_by_key(keys: Ints, influences: Pass, width: int, comm: Comm) -> Iterator[tuple[Ints, Floats]]:
    """Some keys and their whole totals, and then more. Each is given on one rank. Collective throughout."""
    for each in _rounds(keys, influences, width, comm):
        yield each.keys[: each.unshared], each.sums[: each.unshared]
        shared = Keyed(each.keys[each.unshared :], comm)
        yield shared.owned, shared.totals(each.shared_sums)


def own_totals(keys: Ints, influences: Pass, width: int, comm: Comm) -> Iterator[tuple[Ints, Floats]]:
    """In each round, totals[places] is the whole total of each row's key, or else zero. Collective throughout."""
    for each in _rounds(keys, influences, width, comm):
        shared = Keyed(each.keys[each.unshared :], comm)
        each.shared_sums[:] = shared.at_rows(shared.totals(each.shared_sums))
        each.sums[SPARE] = 0
        yield each.places, each.sums


class _Round(NamedTuple):
    """A rank's sums for some of its keys: first those that no other has, then the shared ones, and last the spare."""

    keys: Ints
    unshared: int  # how many come first
    places: Ints  # of each row among the sums
    sums: Floats  # (keys + 1, k)

    @property
    def shared_sums(self) -> Floats:
        return self.sums[self.unshared : SPARE]


def _rounds(keys: Ints, influences: Pass, width: int, comm: Comm) -> Iterator[_Round]:
    """A key's round is its remainder, so that it is the same on every rank."""
    keys, slots = distinct_keys(keys)
    room = max(HELD_BYTES, HELD_BYTES_PER_ROW * len(slots))
    rounds = math.ceil(comm.max(8 * max(width, 1) * len(keys) / room))
    buffer = np.empty((np.bincount(keys % max(rounds, 1)).max(initial=0) + 1, width))
    for turn in range(rounds):
        due = np.flatnonzero(keys % rounds == turn)
        is_shared = _is_shared(keys[due], comm)
        due = due[np.argsort(is_shared, kind="stable")]
        of_keys = np.full(len(keys), len(due))
        of_keys[due] = np.arange(len(due))
        places = of_keys[slots]
        sums = buffer[: len(due) + 1]
        sums[:] = 0
        for rows, tile in influences():
            add_rows_at(tile, places[rows], sums)
        yield _Round(keys[due], int(np.count_nonzero(~is_shared)), places, sums)


def _squares(totals: Totals, influences: Pass, width: int, comm: Comm) -> Floats:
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
    holders = Keyed(keys, comm)
    return holders.at_rows(holders.sizes() > 1)
