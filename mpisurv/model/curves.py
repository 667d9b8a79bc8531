"""From a linear predictor to a survival curve."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats


@dataclass(frozen=True)
class ResidualCurve:
    """S(t | x) = the Kaplan-Meier curve of the residuals, read at log t - stretch * linear predictor."""

    stretch: float
    residuals: Floats  # rising
    surviving: Floats  # from 1, and level after the last residual

    def risk(self, linear_predictor: Floats) -> Floats:
        """Higher for those predicted to fail sooner. This linear predictor is a log time, so it runs the other way."""
        return -linear_predictor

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
