"""Follow-up times and how they ended."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Outcomes:
    """Row i is at risk on (entry[i], time[i]], and then has the event or is censored.

    The scale may be time, log time, or the residuals of a fit.
    """

    time: Floats
    event: Bools
    entry: Floats | None = None

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Bools | Ints) -> "Outcomes":
        entry = None if self.entry is None else self.entry[rows]
        return Outcomes(self.time[rows], self.event[rows], entry)

    def minus(self, fitted: Floats | float) -> "Outcomes":
        return Outcomes(self.time - fitted, self.event, None if self.entry is None else self.entry - fitted)

    def logged(self) -> "Outcomes":
        """On the log scale, where entry at time zero is minus infinity."""
        with np.errstate(divide="ignore"):
            return Outcomes(np.log(self.time), self.event, None if self.entry is None else np.log(self.entry))
