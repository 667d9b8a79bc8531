"""The partial likelihood, by either of two exact routes: `summed.py` and `sorted_rows.py`.

With r = exp(x'b), H a row's cumulative hazard while at risk, and m the mean of x over a risk set:

    score = sum (event - r H) x          information = X' diag(r H) X - sum over events of m m'

Weighting each event time by a power of the Kaplan-Meier clock gives the terms of the test for
proportional hazards in just the same way.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.cox.risk_sets import RiskSets
from mpisurv.numerics.moments import weighted_products

NEVER = -1e200  # a linear predictor of no risk at all


class Route(Protocol):
    """Every method is collective."""

    @property
    def name(self) -> str: ...

    @property
    def sets(self) -> RiskSets: ...

    def at(self, slopes: Floats) -> "Point": ...

    def score(self, point: "Point") -> Floats:
        """Far cheaper than `derivatives`."""

    def derivatives(self, point: "Point", power: int) -> tuple[Floats, Floats]: ...

    def entering(self, point: "Point") -> Floats | None:
        """The risk that enters at each record, if any rows enter late."""


@dataclass(frozen=True)
class Point:
    """The likelihood at some slopes."""

    value: float
    risk: Floats  # of each row that the route holds: exp((x - centre) @ slopes - shift)
    record_risk: Floats  # of each record of its risk sets
    shifts: Floats  # each stratum's greatest linear predictor, so that nothing overflows

    @property
    def log_likelihood(self) -> float:
        """A risk set whose sum underflows must not look like a gain."""
        return self.value if np.isfinite(self.value) else -np.inf


def gram(x: Floats, centre: Floats, weight: Floats) -> Floats:
    """The sum of weight * (x - centre)(x - centre)' over the rows of positive weight."""
    return weighted_products(x, weight, weight, np.append(centre, 0.0))[0][:-2, :-2]
