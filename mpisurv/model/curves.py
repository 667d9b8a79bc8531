"""From a linear predictor to a survival curve. Each kind says which way its predictor runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, ndtr

from mpisurv.arrays import Bools, Floats, Ints

LOG_LOG_2 = np.log(np.log(2))


@dataclass(frozen=True)
class Predictor:
    """All that a curve needs to know of some rows."""

    linear: Floats
    strata: Ints | None = None  # positions among the model's
    spread: Floats | None = None  # of log time, if that depends on the covariates

    def __getitem__(self, rows: slice | Bools) -> "Predictor":
        strata = None if self.strata is None else self.strata[rows]
        spread = None if self.spread is None else self.spread[rows]
        return Predictor(self.linear[rows], strata, spread)


@dataclass(frozen=True)
class ResidualCurve:
    """S(t | x) = the Kaplan-Meier curve of the residuals, read at (log t - stretch * linear predictor) / spread."""

    ratio: ClassVar[str] = "time"
    stretch: float
    residuals: Floats  # rising
    surviving: Floats  # from 1, and level after the last residual
    whole_times: bool = False  # if so, a time of 3 stands for 2.5 to 3.5, and outlasting it is outlasting 3.5

    def survival(self, predictor: Predictor, time: float) -> Floats:
        time = np.floor(time) + 0.5 if self.whole_times and time >= 1 else time
        residuals = _log(time) - self.stretch * predictor.linear
        return np.interp(residuals / _spread(predictor), self.residuals, self.surviving)

    def median(self, predictor: Predictor) -> Floats:
        """NaN if the curve never reaches one half. Where it rests at one half, the middle of that stretch."""
        if self.surviving[-1] > 0.5 + 1e-9:
            return np.full(len(predictor.linear), np.nan)
        ends = np.interp([-0.5 - 1e-9, -0.5 + 1e-9], -self.surviving, self.residuals)
        return _exp(ends.mean() * _spread(predictor) + self.stretch * predictor.linear)


@dataclass(frozen=True)
class ParametricCurve:
    """log T = linear predictor + scale * error."""

    ratio: ClassVar[str] = "time"
    distribution: str
    scale: float

    def survival(self, predictor: Predictor, time: float) -> Floats:
        z = (_log(time) - predictor.linear) / self.scale
        return (
            np.exp(-_exp(z))
            if self.distribution == "weibull"
            else (ndtr if self.distribution == "lognormal" else expit)(-z)
        )

    def median(self, predictor: Predictor) -> Floats:
        return _exp(predictor.linear + self.scale * LOG_LOG_2 * (self.distribution == "weibull"))


@dataclass(frozen=True)
class HazardCurve:
    """S(t | x) = exp(-H(t) exp(linear predictor - reference)), with a step function H for each stratum."""

    ratio: ClassVar[str] = "hazard"
    reference: float
    stratum: Ints  # rising, as is the time within each
    time: Floats
    log_hazard: Floats  # log H

    @classmethod
    def none(cls, reference: float) -> "HazardCurve":
        """For a model with too many strata to keep a baseline for each."""
        return cls(reference, np.empty(0, np.int64), np.empty(0), np.empty(0))

    def survival(self, predictor: Predictor, time: float) -> Floats:
        survival = np.empty(len(predictor.linear))
        for rows, steps in self._by_stratum(predictor.strata):
            height = np.append(-np.inf, self.log_hazard[steps])[np.searchsorted(self.time[steps], time, side="right")]
            survival[rows] = np.exp(-_exp(height + predictor.linear[rows] - self.reference))
        return survival

    def median(self, predictor: Predictor) -> Floats:
        """NaN for a row whose curve is still above one half at the last event."""
        median = np.empty(len(predictor.linear))
        for rows, steps in self._by_stratum(predictor.strata):
            reached = np.searchsorted(self.log_hazard[steps], LOG_LOG_2 + self.reference - predictor.linear[rows])
            median[rows] = np.append(self.time[steps], np.nan)[reached]
        return median

    def steps_before(self, strata: Ints | None, times: Floats, side: Any = "left") -> Ints:
        """How many steps lie in earlier strata, or before each row's time in its own; from the "right", or at it."""
        counts = np.empty(len(times), np.int64)
        for rows, steps in self._by_stratum(strata):
            counts[rows] = (steps.start or 0) + np.searchsorted(self.time[steps], times[rows], side)
        return counts

    def steps_reached(self, strata: Ints | None, times: Floats) -> Ints:
        """The last step of each row's stratum up to its time, or -1."""
        last = self.steps_before(strata, times, "right") - 1
        return last if strata is None else np.where(self.stratum[last] == strata, last, -1)

    def _by_stratum(self, strata: Ints | None) -> Iterator[tuple[Ints | slice, slice]]:
        """Each stratum's rows, and its steps."""
        if strata is None:
            yield slice(None), slice(None)
            return
        order = np.argsort(strata)
        present, starts = np.unique(strata[order], return_index=True)
        for stratum, rows in zip(present, np.split(order, starts[1:]), strict=False):
            yield rows, slice(*np.searchsorted(self.stratum, [stratum, stratum + 1]))


Curve = ResidualCurve | ParametricCurve | HazardCurve


def _spread(predictor: Predictor) -> Floats | float:
    return 1.0 if predictor.spread is None else predictor.spread


def _log(time: float) -> float:
    return float(np.log(time)) if time > 0 else -np.inf


def _exp(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(values)
