"""Exact quantiles of values that are spread over ranks. Only counts cross ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Floats, Ints
from mpisurv.parallel.comm import Comm

DIGIT_BITS = 4  # of a key, settled by each Allreduce
ROUNDING = 1e-10  # in a share of the weight
SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class Ordered:
    """A rank's share of a sample, in order."""

    values: Floats
    running: Floats | None = None  # (n + 1,): how many come before each value, if values may stand for several

    @classmethod
    def of(cls, values: Floats, counts: Floats | None = None) -> "Ordered":
        """Without counts, the values are sorted in place."""
        if counts is None:
            values.sort()
            return cls(values)
        order = np.argsort(values)
        return cls(values[order], np.append(0.0, np.cumsum(counts[order])))

    @property
    def size(self) -> float:
        return len(self.values) if self.running is None else self.running[-1]

    def below(self, limits: Floats) -> Array:
        """How many lie under each."""
        places = self.values.searchsorted(limits)
        return places if self.running is None else self.running[places]

    def between(self, lower: float, upper: float) -> "Ordered":
        start, stop = self.values.searchsorted(lower), self.values.searchsorted(upper, "right")
        running = None if self.running is None else self.running[start : stop + 1] - self.running[start]
        return Ordered(self.values[start:stop], running)


def quantiles(
    samples: Iterable[Floats], probabilities: Sequence[float], comm: Comm, counts: Floats | None = None
) -> Floats:
    """R's default, type 7: (S, Q) for S samples and Q probabilities, to the same bit on any ranks. Collective.

    Each rank gives its own share of every sample, all finite. A sample that is empty on all ranks gives NaN.
    Any `counts` say how many times each value occurs, alike in every sample.
    """
    return quantiles_of_sorted([Ordered.of(np.array(sample, float), counts) for sample in samples], probabilities, comm)


def quantiles_of_sorted(samples: Sequence[Ordered], probabilities: Sequence[float], comm: Comm) -> Floats:
    """The same, when each rank's share is in order. Collective.

    With a sample's n values in order, as x[0] to x[n - 1], and (n - 1) p = j + f for a whole j and 0 <= f < 1,

        quantile = x[j] + f (x[j + 1] - x[j])
    """
    sizes = comm.sum([each.size for each in samples])  # (S,)
    positions = np.outer(sizes - 1, probabilities)  # (S, Q)
    below = np.floor(positions)
    neighbours = _values(_select(samples, np.hstack([below, np.ceil(positions)]).astype(np.int64), comm))
    neighbours[sizes == 0] = np.nan
    lower, upper = np.hsplit(neighbours, 2)
    return lower + (positions - below) * (upper - lower)


def weighted_quantiles(samples: Sequence[Ordered], probabilities: Sequence[float], comm: Comm) -> Floats:
    """The same under weights of any scale, which stand where the counts would. Collective.

    It is the value at which the running share of the weight reaches p, or midway to the next if that is just p.
    """
    totals = comm.sum([each.size for each in samples])
    shares = np.clip(np.add.outer([-ROUNDING, ROUNDING], probabilities), 0, 1 - ROUNDING).ravel()
    neighbours = _values(_select(samples, np.outer(totals, shares), comm))
    neighbours[totals == 0] = np.nan
    lower, upper = np.hsplit(neighbours, 2)
    return (lower + upper) / 2


def _select(samples: Sequence[Ordered], positions: Ints | Floats, comm: Comm) -> Array:
    """(S, K): the keys at these positions, from 0, in the order of all ranks' values together.

    The key at position j is the greatest number with at most j keys below it. It is built from its top
    digit down, by counting the keys below each value that the next digit could give.
    """
    found = np.zeros(positions.shape, np.uint64)
    digits = np.arange(1, 2**DIGIT_BITS, dtype=np.uint64)
    for shift in reversed(range(0, 64, DIGIT_BITS)):
        trials = found[:, :, None] | (digits << shift)  # (S, K, digits)
        below = comm.sum([each.below(tried) for each, tried in zip(samples, _values(trials), strict=True)])
        digit = np.sum(below <= positions[:, :, None], axis=2, dtype=np.uint64)
        found |= digit << shift
    return found


def _values(keys: Array) -> Floats:
    """Keys are unsigned integers in the order of the floats: all bits of a negative one flipped, or else its sign."""
    return np.where(keys >= SIGN, keys ^ SIGN, ~keys).view(np.float64)
