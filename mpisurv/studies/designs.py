"""The papers' simulation designs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, Protocol

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import INTERCEPT, Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, require_among


@dataclass(frozen=True)
class Draw:
    x: Floats
    outcomes: Outcomes
    mean: Floats  # the true linear predictor
    history: Any = None  # what an adaptive design needs in order to go on
    images: Floats | None = None


class SimulationDesign(Protocol):
    adaptive: ClassVar[bool]  # whether a row depends on earlier ones

    @property
    def coefficients(self) -> dict[str, float]:
        """The true ones, of the columns that are seen."""

    def draw(self, random: np.random.Generator, rows: int, after: Draw | None = None) -> Draw: ...


def schema_of(design: SimulationDesign) -> Schema:
    image = getattr(design, "layout", None)
    numeric = (Term(name) for name in design.coefficients if name != INTERCEPT)
    return Schema(tuple(getattr(design, "terms", numeric)), image=image)


@dataclass(frozen=True)
class NormalDesign:
    """log T = intercept + x'slopes + a normal error, with standard normal x. log C is uniform from 0 up."""

    adaptive: ClassVar[bool] = False
    intercept: float
    slopes: tuple[float, ...]
    variance: float
    censored: float  # the share of rows
    hidden: int = 0  # the last columns, which no model sees

    def __post_init__(self) -> None:
        most = 1 - self._log_time.cdf(0)
        if not 0 <= self.censored < most:
            raise InputError(f"--censored must be at least 0 and, in this design, below {most:.3f}.")

    @property
    def coefficients(self) -> dict[str, float]:
        seen = self.slopes[: len(self.slopes) - self.hidden]
        return {INTERCEPT: self.intercept, **{f"x{j + 1}": slope for j, slope in enumerate(seen)}}

    @cached_property
    def censoring_limit(self) -> float:
        """The c at which P(log T > uniform(0, c)) is the censored share.

        With excess(a) = E max(log T - a, 0), that chance is (excess(0) - excess(c)) / c.
        """
        law = self._log_time
        unit = NormalDist()

        def excess(limit: float) -> float:
            z = (limit - law.mean) / law.stdev
            return law.stdev * (unit.pdf(z) - z * unit.cdf(-z))

        return _falling_root(lambda limit: (excess(0) - excess(limit)) / limit - self.censored)

    def draw(self, random: np.random.Generator, rows: int, after: Draw | None = None) -> Draw:
        x = random.standard_normal((rows, len(self.slopes)))
        mean = self.intercept + np.einsum("ij,j", x, self.slopes)  # not BLAS, whose rounding varies with threads
        log_time = mean + random.normal(0, math.sqrt(self.variance), rows)
        limit = random.uniform(0, self.censoring_limit, rows)
        seen = np.ascontiguousarray(x[:, : len(self.slopes) - self.hidden])
        return Draw(seen, Outcomes(np.exp(np.minimum(log_time, limit)), log_time <= limit), mean)

    @property
    def _log_time(self) -> NormalDist:
        return NormalDist(self.intercept, math.sqrt(sum(slope**2 for slope in self.slopes) + self.variance))


def distributed(r2: float = 0.5, censored: float = 0.4, columns: int = 49) -> NormalDesign:
    """The first paper's: coefficient j is 1.5 / j, for the intercept and 49 or more columns, `columns` of them seen."""
    if not 0.001 <= r2 < 1:
        raise InputError(f"--r2 must be from 0.001 to below 1, not {r2:g}.")
    slopes = tuple(1.5 / j for j in range(2, max(columns, 49) + 2))
    explained = sum(slope**2 for slope in slopes)
    return NormalDesign(1.5, slopes, explained * (1 - r2) / r2, censored, hidden=len(slopes) - columns)


def scalable(example: int = 1, censored: float = 0.35, columns: int | None = None) -> NormalDesign:
    """The second paper's three examples. With `columns`, the slopes of the first repeat to that length."""
    if example not in (1, 2, 3) or (columns is not None and example != 1):
        raise InputError("--example must be 1, 2 or 3, and only example 1 takes --columns.")
    if example == 2:
        falling = (math.sqrt(2) / j for j in range(2, 6))
        return NormalDesign(intercept=math.sqrt(2), slopes=(*falling, 0.7), variance=1.0, censored=censored, hidden=1)
    if example == 3:
        return NormalDesign(intercept=0.9, slopes=(0.6, 0.3), variance=0.4, censored=censored)
    slopes: tuple[float, ...] = (0.5, 0.3, 0.5, 0.3)
    if columns is not None:
        slopes = (slopes * columns)[:columns]
    return NormalDesign(intercept=0.9, slopes=slopes, variance=0.9, censored=censored)


@dataclass(frozen=True)
class AdaptiveDesign:
    """Cox's model with baseline hazard t^2. Each subject's x is normal about the mean of all earlier ones."""

    adaptive: ClassVar[bool] = True
    slopes: tuple[float, ...] = (-1.2, 2.0, *[0.0] * 8)

    @property
    def coefficients(self) -> dict[str, float]:
        return {f"x{j + 1}": slope for j, slope in enumerate(self.slopes)}

    def draw(self, random: np.random.Generator, rows: int, after: Draw | None = None) -> Draw:
        earlier, mean = after.history if after else (0, np.zeros(len(self.slopes)))
        noise = random.standard_normal((rows, len(self.slopes)))
        # Subject j moves the running mean by its own noise / j.
        means = mean + np.cumsum(noise / np.arange(earlier + 1, earlier + rows + 1)[:, None], axis=0)
        x = noise + np.vstack([mean, means[:-1]])
        predictor = np.einsum("ij,j", x, self.slopes)
        # The cumulative hazard, exp(predictor) t^3 / 3, is exponential at the time of the event.
        time = np.cbrt(3 * random.exponential(size=rows) * np.exp(-predictor))
        limit = random.uniform(0, 12, rows)
        return Draw(x, Outcomes(np.minimum(time, limit), time <= limit), predictor, (earlier + rows, means[-1]))


def sequential(columns: int = 10) -> AdaptiveDesign:
    """The sequential paper's: slopes of -1.2 and 2, and then zeros."""
    return AdaptiveDesign((-1.2, 2.0, *[0.0] * columns)[:columns])


ERROR_LAWS: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "normal": lambda random, rows: random.normal(0, 0.5, rows),
    "lognormal": lambda random, rows: (random.lognormal(0, 2.5, rows) - math.exp(3.125)) / 50,
    "cauchy": lambda random, rows: np.minimum(np.abs(random.standard_cauchy(rows)), 1000) / 10,
}


@dataclass(frozen=True)
class ImageDesign:
    """log T = <image, theta> + error, with standard normal pixels. C is uniform from 0 up, on the scale of time."""

    adaptive: ClassVar[bool] = False
    theta: Floats
    errors: str
    censored: float

    @property
    def layout(self) -> ImageLayout:
        return ImageLayout(self.theta.shape)

    @property
    def coefficients(self) -> dict[str, float]:
        return {}

    @cached_property
    def censoring_limit(self) -> float:
        """Tuned on a large sample of its own."""
        random = np.random.default_rng(0)
        time = self._times(random.normal(0, np.linalg.norm(self.theta), 200_000), random)
        return uniform_limit(time, self.censored)

    def draw(self, random: np.random.Generator, rows: int, after: Draw | None = None) -> Draw:
        images = random.standard_normal((rows, *self.theta.shape))
        mean = np.einsum("ijk,jk", images, self.theta)
        time = self._times(mean, random)
        limit = random.uniform(0, self.censoring_limit, rows)
        return Draw(np.empty((rows, 0)), Outcomes(np.minimum(time, limit), time <= limit), mean, images=images)

    def _times(self, mean: Floats, random: np.random.Generator) -> Floats:
        return np.exp(np.minimum(mean + ERROR_LAWS[self.errors](random, len(mean)), 600))


def trace(
    shape: tuple[int, ...] = (20, 20), errors: str = "normal", censored: float = 0.2, seed: int = 1
) -> ImageDesign:
    """The trace paper's: five unit singular values, on eigenvectors of a sample covariance. Symmetric if square."""
    require_among("--errors", errors, tuple(ERROR_LAWS))
    if not 0 <= censored <= 0.99:
        raise InputError("--censored must be from 0 to 0.99.")
    random = np.random.default_rng([seed, 2**32])
    rank = min(5, *ImageLayout(shape).shape)  # which refuses a shape that is too large
    left, right = (np.linalg.svd(random.standard_normal((100, side)), full_matrices=False)[2][:rank] for side in shape)
    return ImageDesign(left.T @ (left if shape[0] == shape[1] else right), errors, censored)


def uniform_limit(time: Floats, censored: float) -> float:
    """The c at which C, uniform from 0 to c, censors this share of such times: P(C < T) = E min(T, c) / c."""
    return _falling_root(lambda limit: float(np.minimum(time, limit).mean()) / limit - censored)


def _falling_root(function: Callable[[float], float]) -> float:
    """Where a falling function of a positive number crosses zero, by bisection."""
    low = 1e-9
    high = 1e12
    while high > low * (1 + 1e-12):
        middle = math.sqrt(low * high)
        if function(middle) > 0:
            low = middle
        else:
            high = middle
    return high
