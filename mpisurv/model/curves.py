"""From a linear predictor to a survival curve. Each kind says which way its predictor runs.

Each also gives its cumulative hazard, -log S: as `hazard`, at some times for all rows (rows, times); and as
`behind`, at each row's given time. `reaching` is its inverse, which is NaN for a height that it never reaches.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, log_ndtr, ndtr, ndtri_exp

from mpisurv.arrays import Bools, Floats, Ints

LOG_LOG_2 = np.log(np.log(2))
SAFE_LOG = 300.0  # the product of two such exponentials is still finite, and not zero


@dataclass(frozen=True)
class Predictor:
    """All that a curve needs to know of some rows."""

    linear: Floats
    strata: Ints | None = None  # positions among the model's
    spread: Floats | None = None  # of log time, if that depends on the covariates
    competing: Floats | None = None  # (rows, competing causes): their linear predictors
    given: Floats | None = None  # the time that each row is known to have passed with no event

    def __len__(self) -> int:
        return len(self.linear)

    def __getitem__(self, rows: slice | Bools | Ints) -> "Predictor":
        return Predictor(**{name: column[rows] for name, column in vars(self).items() if column is not None})

    @property
    def since(self) -> Floats:
        return np.zeros(len(self)) if self.given is None else self.given


@dataclass(frozen=True)
class ResidualCurve:
    """S(t | x) = the Kaplan-Meier curve of the residuals, read at (log t - stretch * linear predictor) / spread."""

    ratio: ClassVar[str] = "time"
    stretch: float
    residuals: Floats  # rising
    surviving: Floats  # from 1, and level after the last residual
    whole_times: bool = False  # if so, a time of 3 stands for 2.5 to 3.5, and outlasting it is outlasting 3.5

    def residual(self, predictor: Predictor, time: float | Floats) -> Floats:
        time = np.where(time >= 1, np.floor(time) + 0.5, time) if self.whole_times else time
        return (_log(time) - self.stretch * predictor.linear) / _spread(predictor)

    def survival(self, predictor: Predictor, time: float | Floats) -> Floats:
        return np.interp(self.residual(predictor, time), self.residuals, self.surviving)

    def hazard(self, predictor: Predictor, times: Floats, out: Floats | None = None) -> Floats:
        # (times, rows), since `interp` looks first where it found the last value, and rows often come in order.
        surviving = self.survival(predictor, times[:, None])
        with np.errstate(divide="ignore"):
            return np.negative(np.log(surviving, out=surviving).T, out=out, order="C")

    def behind(self, predictor: Predictor) -> Floats:
        return -_log(self.survival(predictor, predictor.since))

    def reaching(self, predictor: Predictor, hazard: Floats) -> Floats:
        residuals = np.interp(-np.exp(-hazard), -self.surviving, self.residuals, right=np.nan)
        return _exp(residuals * _spread(predictor) + self.stretch * predictor.linear)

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
        if self.distribution == "weibull":
            return np.exp(-_exp(z))
        return ndtr(-z) if self.distribution == "lognormal" else expit(-z)

    def median(self, predictor: Predictor) -> Floats:
        median_error = LOG_LOG_2 if self.distribution == "weibull" else 0.0  # the other laws are symmetric
        return _exp(predictor.linear + self.scale * median_error)

    def hazard(self, predictor: Predictor, times: Floats, out: Floats | None = None) -> Floats:
        if self.distribution == "weibull":
            return _exp_of_sums(-predictor.linear / self.scale, _log(times) / self.scale, out)
        return np.positive(self._hazard(predictor.linear[:, None], times), out=out)  # only to fill `out`

    def behind(self, predictor: Predictor) -> Floats:
        return self._hazard(predictor.linear, predictor.since)

    def reaching(self, predictor: Predictor, hazard: Floats) -> Floats:
        if self.distribution == "weibull":
            z = _log(hazard)
        elif self.distribution == "lognormal":
            z = -ndtri_exp(-hazard)
        else:
            z = hazard + _log(-np.expm1(-hazard))
        return _exp(predictor.linear + self.scale * z)

    def _hazard(self, linear: Floats, times: Floats) -> Floats:
        z = _log(times) / self.scale - linear / self.scale
        if self.distribution == "weibull":
            return _exp(z)
        if self.distribution == "lognormal":
            return -log_ndtr(-z)
        return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))  # log(1 + e^z), which cannot overflow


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
            taken = np.searchsorted(self.time[steps], time, side="right")
            log_height = np.append(-np.inf, self.log_hazard[steps])[taken]
            survival[rows] = np.exp(-_exp(log_height + predictor.linear[rows] - self.reference))
        return survival

    def median(self, predictor: Predictor) -> Floats:
        """NaN for a row whose curve is still above one half at the last event."""
        return self.reaching(predictor, np.full(len(predictor), np.log(2)))

    def hazard(self, predictor: Predictor, times: Floats, out: Floats | None = None) -> Floats:
        if predictor.strata is None:
            return _exp_of_sums(predictor.linear - self.reference, self._log_heights(times), out)
        hazard = np.empty((len(predictor), len(times))) if out is None else out
        for stratum, rows in grouped(predictor.strata):
            hazard[rows] = self.of_stratum(stratum).hazard(Predictor(predictor.linear[rows]), times)
        return hazard

    def behind(self, predictor: Predictor) -> Floats:
        if predictor.given is None or not len(self.time):
            return np.zeros(len(predictor))
        steps = self.steps_reached(predictor.strata, predictor.given)
        return _exp(np.where(steps < 0, -np.inf, self.log_hazard[steps]) + predictor.linear - self.reference)

    def reaching(self, predictor: Predictor, hazard: Floats) -> Floats:
        heights = _log(hazard) + self.reference - predictor.linear
        times = np.empty(len(predictor))
        for rows, steps in self._by_stratum(predictor.strata):
            times[rows] = np.append(self.time[steps], np.nan)[np.searchsorted(self.log_hazard[steps], heights[rows])]
        return times

    def of_stratum(self, stratum: int) -> "HazardCurve":
        steps = self._steps_of(stratum)
        return replace(self, stratum=self.stratum[steps], time=self.time[steps], log_hazard=self.log_hazard[steps])

    def _log_heights(self, times: Floats) -> Floats:
        """For a single stratum."""
        steps = np.searchsorted(self.time, times, side="right") - 1
        return np.where(steps < 0, -np.inf, self.log_hazard[steps]) if len(self.time) else np.full(len(times), -np.inf)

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
        for stratum, rows in grouped(strata):
            yield rows, self._steps_of(stratum)

    def _steps_of(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.stratum, [stratum, stratum + 1]))


Curve = ResidualCurve | ParametricCurve | HazardCurve


def grouped(strata: Ints) -> Iterator[tuple[int, Ints]]:
    """Each stratum that is present, and its rows."""
    order = np.argsort(strata)
    present, starts = np.unique(strata[order], return_index=True)
    return zip(present.tolist(), np.split(order, starts[1:]), strict=False)


def _exp_of_sums(of_rows: Floats, of_times: Floats, out: Floats | None) -> Floats:
    """(rows, times). As a product of exponentials where that is safe, since it is several times as fast."""
    sizes = np.abs(np.append(of_rows, of_times[np.isfinite(of_times)]))
    if sizes.max(initial=0) < SAFE_LOG:
        return np.einsum("i,j->ij", np.exp(of_rows), np.exp(of_times), out=out)
    with np.errstate(over="ignore"):
        return np.exp(np.add.outer(of_rows, of_times), out=out)


def _spread(predictor: Predictor) -> Floats | float:
    return 1.0 if predictor.spread is None else predictor.spread


def _log(values: float | Floats) -> Floats:
    """Minus infinity at zero, and below."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0.0))


def _exp(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(values)
