"""Round times, at which curves are read and the numbers at risk are counted."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats

DECADES = 6  # the most that a log scale spans


@dataclass(frozen=True)
class Ticks:
    """Those of a figure's time axis, on either scale."""

    even: Floats
    logarithmic: Floats  # powers of ten, and three times those

    @classmethod
    def within(cls, first: float, longest: float) -> Self:
        """For follow-up from the `first` entry."""
        if longest == 0:
            return cls(np.zeros(1), np.zeros(0))
        top = int(np.floor(np.log10(longest)))
        powers = np.array([float(f"{lead}e{power}") for power in range(top - DECADES, top + 1) for lead in (1, 3)])
        return cls(round_times(first, longest), powers[powers <= longest])

    @property
    def all(self) -> Floats:
        return np.unique(np.r_[0, self.even, self.logarithmic])


def round_times(first: float, last: float) -> Floats:
    """Evenly spaced round numbers, of which up to eight or nine are past the `first`, and one is not."""
    span = last - first
    decade = 10 ** np.floor(np.log10(span / 9))
    step = next(decade * multiple for multiple in (1, 2, 5, 10) if span / (decade * multiple) < 9)
    counts = range(int(first / step + 1e-9), int(last / step + 1e-9) + 1)
    return np.array([float(f"{step * count:.12g}") for count in counts])
