"""The likelihood of log T = intercept + x'b + sigma * error, in the parameters (b / sigma, 1 / sigma).

There it is concave, unless rows enter late. Its value and derivatives take one pass and one Allreduce.
"""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.kernels import error_laws
from mpisurv.kernels.tiles import add_weighted_rows, multiply
from mpisurv.numerics.moments import weighted_products

LAWS = {"weibull": error_laws.EXTREME_VALUE, "lognormal": error_laws.NORMAL, "loglogistic": error_laws.LOGISTIC}


@dataclass(frozen=True)
class Evaluation:
    log_likelihood: float
    score: Floats
    information: Floats

    def derivatives(self) -> tuple[Floats, Floats]:
        return self.score, self.information


@dataclass(frozen=True)
class Likelihood:
    """A point is the multipliers of the standardised [x, log time, 1] that make up the standardised residual."""

    blocks: Blocks
    logged: Outcomes
    law: int
    origin: Floats  # of [x, log time], as is the scale
    scale: Floats

    def __call__(self, point: Floats) -> Evaluation:
        """Collective."""
        size, units = len(point), np.append(self.scale, 1.0)
        multipliers, sums = point / units, np.zeros((size + 1, size + 1))
        if multipliers[-2] <= 0:
            return Evaluation(-np.inf, np.zeros(size), np.eye(size))
        for rows, x in self.blocks.tiles():
            tile, fitted = self.logged[rows], np.empty(len(x))
            multiply(x, self.origin[:-1], multipliers[:-2], fitted)
            sums += self._sums(x, fitted, tile.time, tile.event, multipliers)
            if tile.entry is not None:  # divide by the chance of lasting until entry
                late = np.isfinite(tile.entry)
                sums -= self._sums(x[late], fitted[late], tile.entry[late], np.zeros(late.sum(), bool), multipliers)
        sums[-1, -1] -= self.logged.time @ self.logged.event  # so that it is a density of time, not of log time
        sums = self.blocks.comm.sum(sums)
        events, precision = self.blocks.sample.events, multipliers[-2]
        value, score, information = sums[-1, -1] + events * np.log(precision), sums[-1, :-1], sums[:-1, :-1]
        score[-2] += events / precision
        information[-2, -2] += events / precision**2
        return Evaluation(value if np.isfinite(value) else -np.inf, score / units, information / np.outer(units, units))

    def _sums(self, x: Floats, fitted: Floats, y: Floats, event: Bools, multipliers: Floats) -> Floats:
        """The information, with the score and then the value in an extra last row."""
        centred, sums = y - self.origin[-1], np.zeros((len(multipliers) + 1,) * 2)
        slope, curvature = np.empty((2, len(x)))
        residuals = fitted + multipliers[-2] * centred + multipliers[-1]
        sums[-1, -1] = error_laws.log_likelihood(self.law, residuals, event, slope, curvature)
        add_weighted_rows(x, self.origin[:-1], slope, sums[-1, :-3])
        sums[-1, -3:-1] = slope @ centred, slope.sum()
        sums[:-1, :-1] = weighted_products(x, y, curvature, self.origin)[0]
        return sums
