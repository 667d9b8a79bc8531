"""The partial likelihood, by either of two exact routes: `summed.py` and `sorted_rows.py`.

With w a row's weight, r = exp(x'b + offset), H its cumulative hazard while at risk, and m a risk set's mean of x:

    score = sum w (event - r H) x          information = X' diag(w r H) X - sum over events of w m m'

Weighting each event time by a power of the Kaplan-Meier clock gives the terms of the test for
proportional hazards in just the same way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mpisurv.arrays import Array, Bools, Floats
from mpisurv.cox.risk_sets import Covariates, RiskSets
from mpisurv.inference.scores import Holder
from mpisurv.kernels.tiles import sum_where
from mpisurv.numerics.moments import weighted_products

NEVER = -1e200  # a linear predictor of no risk at all


class Route(Holder, Protocol):
    """Every method is collective."""

    @property
    def name(self) -> str: ...

    @property
    def sets(self) -> RiskSets: ...

    def at(self, slopes: Floats) -> "Point": ...

    def expected(self, point: "Point", power: int = 0) -> Floats:
        """w r H, for each row that it holds."""

    def score(self, point: "Point") -> Floats:
        """Far cheaper than `derivatives`."""

    def derivatives(self, point: "Point", powers: Sequence[int] = (0,)) -> tuple[Floats, Floats]:
        """In one pass: the score under the first of these powers, and the information under each, as (powers, p, p)."""

    def covariates(self, point: "Point") -> Covariates:
        """Of the records."""

    def at_ends(self, values: Floats) -> tuple[Floats, Floats | float]:
        """From a value for each record, that at the exit of each of this rank's own rows, and at any late entry."""

    def terms(self, point: "Point") -> Iterator["ScoreTerms"]:
        """Collective before the first, which is valid only until the next is asked for."""

    def entering(self, point: "Point") -> Floats | None:
        """The risk that enters at each record, if any rows enter late."""


@dataclass(frozen=True)
class Point:
    """The likelihood at some slopes."""

    value: float
    risk: Floats  # of each row that the route holds: w exp((x - centre) @ slopes + offset - shift)
    record_risk: Floats  # of each record of its risk sets
    shifts: Floats  # the greatest linear predictor in each of their strata, so that nothing overflows

    @property
    def log_likelihood(self) -> float:
        """A risk set whose sum underflows must not look like a gain."""
        return self.value if np.isfinite(self.value) else -np.inf


class ScoreTerms(NamedTuple):
    """Two ways to part the score among the rows, for a tile of those that a route holds. Each is (rows, p).

    With A the sum of m x hazard while a row is at risk, and m the mean at its own time:
    """

    rows: slice
    score: Floats  # w (event (x - m) - r (x H - A))
    schoenfeld: Floats  # w event (x - m)


def gram(x: Floats, centre: Floats, weight: Floats) -> Floats:
    """The sum of weight * (x - centre)(x - centre)' over the rows of positive weight."""
    width = len(centre)
    products, _ = weighted_products(x, weight, weight, np.append(centre, 0.0))  # any response will do
    return products[:width, :width]


def weighted_total(values: Floats, chosen: Bools, weight: Array | None) -> float:
    return sum_where(values if weight is None else values * weight, chosen)
