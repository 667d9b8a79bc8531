"""What a model keeps so that it can put a band round a predicted curve."""

from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Floats, Ints


@dataclass(frozen=True)
class HazardErrors:
    """Of a Cox model's cumulative hazard H, in units of H. With q = x - centre - means, a row's has the variance

    variance + 2 q'links + q' (the covariance of the slopes) q
    """

    variance: Floats  # (steps,): of the baseline, were the slopes known
    knots: Ints  # (K,): the steps at which the next two are kept. Between them, they are linear in log H.
    means: Floats  # (K, p): x - centre, averaged over the risk sets so far
    links: Floats | None = None  # (K, p): with robust errors, the covariance of the baseline with the slopes

    @property
    def is_robust(self) -> bool:
        return self.links is not None


@dataclass(frozen=True)
class ParametricErrors:
    """The covariances of the level, and of the log of the scale, with [level, slopes, log scale]."""

    level: Floats
    log_scale: Floats
    is_robust: bool

    def of_linear_predictor(self, centred: Floats, slope_covariance: Floats) -> tuple[Floats, Floats]:
        """For each row of x - centre, the variance of level + row @ slopes, and its covariance with the log scale."""
        level_variance = self.level[0]
        level_with_log_scale = self.log_scale[0]
        slopes = slice(1, -1)
        variance = level_variance + 2 * centred @ self.level[slopes] + np.vecdot(centred @ slope_covariance, centred)
        return variance, level_with_log_scale + centred @ self.log_scale[slopes]

    @property
    def log_scale_variance(self) -> float:
        return self.log_scale[-1]


CurveErrors = HazardErrors | ParametricErrors
