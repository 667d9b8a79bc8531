"""From a linear predictor to a survival curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.censoring.imputation import ResidualLaw


@dataclass(frozen=True)
class ResidualCurve:
    """S(t | x) = the Kaplan-Meier curve of the residuals, read at log t - stretch * linear predictor."""

    stretch: float
    residuals: Floats  # rising
    surviving: Floats  # from 1, and level after the last residual

    @classmethod
    def of(cls, law: ResidualLaw, stretch: float) -> Self:
        steps = np.append(1.0, law.survival)
        halfway = (steps[:-1] + steps[1:]) / 2  # a node has half its own mass on either side
        residuals = np.r_[law.nodes[0] - 1e-9, law.nodes, law.nodes[-1] + 1e-9]
        return cls(stretch, residuals, np.r_[1.0, halfway, steps[-1]])

    def survival(self, linear_predictor: Floats, time: float) -> Floats:
        log_time = np.log(time) if time > 0 else -np.inf
        return np.interp(log_time - self.stretch * linear_predictor, self.residuals, self.surviving)

    def median(self, linear_predictor: Floats) -> Floats:
        """NaN if the curve never reaches one half. Where it rests at one half, the middle of that stretch."""
        if self.surviving[-1] > 0.5 + 1e-9:
            return np.full(len(linear_predictor), np.nan)
        ends = np.interp([-0.5 - 1e-9, -0.5 + 1e-9], -self.surviving, self.residuals)
        with np.errstate(over="ignore"):
            return np.exp(ends.mean() + self.stretch * linear_predictor)
