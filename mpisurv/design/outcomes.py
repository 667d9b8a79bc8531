"""Follow-up times and how they ended."""

from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Outcomes:
    """Row i is at risk on (entry[i], time[i]], and then has the event or is censored.

    The scale may be time, log time, or the residuals of a fit. Copy it only with `replace`, so that no field is lost.
    """

    time: Floats
    event: Bools
    entry: Floats | None = None
    weight: Floats | None = None  # how many rows each stands for, in a sample that holds alike ones once

    @classmethod
    def unknown(cls, rows: int) -> "Outcomes":
        """For rows that are only to be predicted: all stand as censored at zero."""
        return cls(np.zeros(rows), np.zeros(rows, bool))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Bools | Ints) -> "Outcomes":
        entry = None if self.entry is None else self.entry[rows]
        weight = None if self.weight is None else self.weight[rows]
        return replace(self, time=self.time[rows], event=self.event[rows], entry=entry, weight=weight)

    @property
    def weights(self) -> Floats:
        """Ones, which take no memory, if there are none."""
        return np.broadcast_to(1.0, len(self)) if self.weight is None else self.weight

    def over(self, spread: Floats) -> "Outcomes":
        return replace(self, time=self.time / spread, entry=None if self.entry is None else self.entry / spread)

    def minus(self, fitted: Floats | float) -> "Outcomes":
        return replace(self, time=self.time - fitted, entry=None if self.entry is None else self.entry - fitted)

    def logged(self) -> "Outcomes":
        """On the log scale, where entry at time zero is minus infinity."""
        with np.errstate(divide="ignore"):
            return replace(self, time=np.log(self.time), entry=None if self.entry is None else np.log(self.entry))
