"""What a model keeps so that it can put a band round a predicted curve."""

from dataclasses import dataclass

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


CurveErrors = HazardErrors | ParametricErrors
