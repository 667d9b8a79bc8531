"""Round times, at which curves are read and the numbers at risk are counted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats

MOST_TICKS = 8  # on a log scale; of more, only the powers of ten are shown
DECADES = 6  # the most that a log scale spans
EARLY, MOST_OF_IT = 0.15, 0.8  # curves that make this much of their change so early in follow-up get a log scale
FIRST_CHANGE = 0.05  # which a log scale may leave in its first, linear stretch

Steps = tuple[Floats, Floats]  # times, and the risk at each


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

    def of_log_scale(self, curves: Sequence[Steps]) -> Floats | None:
        """Its ticks past zero, or None if an even scale suits these curves."""
        end = max(time[-1] for time, _ in curves)
        changing = [(time, risk) for time, risk in curves if risk[-1] > 0]

        def reached(share: float) -> list[float]:
            """When each curve has made this share of its change."""
            return [time[np.argmax(risk >= share * risk[-1])] for time, risk in changing]

        starts_late = self.even[0] > 0
        if starts_late or not changing or not 0 < np.median(reached(MOST_OF_IT)) < EARLY * end:
            return None
        shortest = min(time[time > 0].min(initial=end) for time, _ in changing)
        first_change = max(min(reached(FIRST_CHANGE)), shortest)
        decades = self.logarithmic[::2]
        first_tick = decades[decades <= min(first_change, EARLY * end)].max(initial=0)
        shown = self.logarithmic[self.logarithmic >= first_tick]
        return shown if len(shown) <= MOST_TICKS else shown[::2]


def round_times(first: float, last: float) -> Floats:
    """Evenly spaced round numbers, of which up to eight or nine are past the `first`, and one is not."""
    span = last - first
    decade = 10 ** np.floor(np.log10(span / 9))
    step = next(decade * multiple for multiple in (1, 2, 5, 10) if span / (decade * multiple) < 9)
    counts = range(int(first / step + 1e-9), int(last / step + 1e-9) + 1)
    return np.array([float(f"{step * count:.12g}") for count in counts])
