"""Buckley-James when the spread depends on the covariates: log T = level + x'b + s e, with s = exp(z'g).

With r the standardised residual, v its law's variance, x~ = (x - xbar) / s, and xbar weighted by 1 / s, the fit solves

    U_b = sum x~ M[r - m(r)] / v = 0,      U_g = sum z M[r (r - m(r)) / v - 1] - RIDGE g = 0,      the law's mean = 0.

`equations.py` has the notation, and V, the variance of U. V also stands for minus its derivative in the steps.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from mpisurv.arrays import Floats
from mpisurv.averaging.buckley_james import BuckleyJames
from mpisurv.averaging.equations import Equations
from mpisurv.averaging.influence import Influences, freedom
from mpisurv.averaging.spread_columns import PowerSums, SpreadColumns
from mpisurv.averaging.subsample import Subsample
from mpisurv.censoring.imputation import ResidualLaw, residual_law
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Outcomes
from mpisurv.job import progress
from mpisurv.model.spread import Spread
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.fixed_point import Anderson

RIDGE = 10.0  # as if about five more events had shown a constant spread
TOLERANCE = 0.01  # on the squared score statistic
MAX_STEPS = 80
PLAIN_STEPS = 20  # after which the law is smoothed
STEPS_PER_START = 10  # after which V is worked out again
WARM_START = 0.2  # from the fit to a sample that is a smaller share than this
LOST = 100  # times the events: a squared score statistic that nothing near the fit can have
STALE = 0.1  # a root-mean-square change in the log of the spread


@dataclass(frozen=True)
class SlopesAndSpreads:
    """The level is the fitted value at the columns' own centre."""

    columns: SpreadColumns
    level: float
    slopes: Floats  # b
    log_spreads: Floats  # g

    @property
    def spread(self) -> Spread:
        return self.columns.spread(self.log_spreads)

    def residuals(self, blocks: Blocks) -> tuple[Outcomes, Floats]:
        """Standardised; and each row's spread. One pass."""
        spreads, fitted = self.spread.with_fitted(blocks, self.slopes)
        fitted += self.level
        return standardise(blocks.logged(), fitted, spreads), spreads


def standardise(logged: Outcomes, fitted: Floats, spreads: Floats) -> Outcomes:
    """Turn log times into (log time - fitted) / spread. In place, since they are as long as the data."""
    for column in (logged.time, logged.entry):
        if column is not None:
            column -= fitted
            column /= spreads
    return logged


@dataclass(frozen=True)
class LocationScale:
    """Some coefficients, and what all the rows say of them."""

    coefficients: SlopesAndSpreads
    law: ResidualLaw
    score: Floats  # [U_b, U_g]
    centre: Floats  # xbar
    mean_precision: float  # of 1 / s


def spread_test(blocks: Blocks, fit: BuckleyJames, sample: Subsample, start: SlopesAndSpreads) -> ChiSquare:
    """The score test of g = 0, with U from all the rows and V from the sample. Collective.

    With A = V_gb V_bb^-1 and u = U_g - A U_b, the statistic is u' (V_gg - A V_bg)^-1 u.
    With robust errors V only stands for the derivative, in A, and the variance of u comes from all the units.
    """
    columns = start.columns
    sums = PowerSums.zeros(len(columns.centre))
    for rows, x in blocks.tiles():
        tile = fit.residuals[rows]
        excess = fit.last.law.excess(tile) * tile.weights
        sums.add(columns, x, precision=excess, imputed=excess, excess=excess)  # only the last is used
    scale_score = sums.across(blocks.comm).excess_by_z(columns)
    to_location_score = 1 / (columns.scale * fit.last.law.variance)  # from the score of Buckley and James's own fit

    variance = _variance(sample, start, columns.centre, fit.last.law)
    b = slice(0, len(start.slopes))
    g = slice(len(start.slopes), None)
    explained = np.linalg.lstsq(variance[b, b], variance[b, g])[0].T  # A, (q, p)
    u = scale_score - explained @ (fit.last.score * to_location_score)
    if units := blocks.outcomes.units:
        to_u = np.hstack([-explained * to_location_score, np.eye(len(columns))])
        robust = Influences(blocks, fit.residuals, columns.centre, columns).variance(units)
        variance_of_u = to_u @ robust[1:, 1:] @ to_u.T  # without the law's mean
        if blocks.sample.survey_strata:
            # A survey's variance is about its strata's means. Few units then inflate the statistic, unless it is
            # about zero, as that of plain clusters is.
            variance_of_u += np.outer(u, u) / freedom(blocks)
    else:
        variance_of_u = variance[g, g] - explained @ variance[b, g]
    statistic = u @ np.linalg.lstsq(variance_of_u, u, rcond=1e-9)[0]
    return blocks.comm.broadcast(ChiSquare(float(statistic), columns.rank))


def location_scale(blocks: Blocks, sample: Subsample, start: SlopesAndSpreads) -> tuple[LocationScale | None, int]:
    """The fit, or None if it does not converge; and the steps taken over all the rows. Collective."""
    if sample.share < WARM_START:
        rough, _ = _solve(sample.blocks, sample.whole, start, tolerance=len(start.columns))
        start = rough.coefficients if rough else start
    return _solve(blocks, sample, start, TOLERANCE)


def _solve(
    blocks: Blocks, sample: Subsample, start: SlopesAndSpreads, tolerance: float
) -> tuple[LocationScale | None, int]:
    """Two passes a step. Collective."""
    comm = blocks.comm
    events = sample.events.weight / sample.share
    coefficients = start
    coordinates = None
    for steps in range(1, MAX_STEPS + 1):
        with progress.stage(f"step {steps}"):
            here = _evaluate(blocks, coefficients, smooth=steps > PLAIN_STEPS)
            if coordinates is None or steps % STEPS_PER_START == 1 or comm.broadcast(coordinates.is_stale(here)):
                variance = _variance(sample, coefficients, here.centre, here.law, tamed=True)
                coordinates = comm.broadcast(_Coordinates.at(here, variance, events))
                anderson = Anderson(longest_move=1 + np.sqrt(events) / 4)
        if coordinates is None:
            break
        step = coordinates.step(here)
        statistic, point = comm.broadcast((step @ step, anderson.next_point(coordinates.point(coefficients), step)))
        if statistic < tolerance:
            return here, steps
        if not statistic < LOST * events:
            break
        coefficients = comm.broadcast(coordinates.coefficients(point))
    return None, steps


@dataclass(frozen=True)
class _Coordinates:
    """Those in which every direction has a standard error of about one: [L' (b scale, g), level at xbar / unit]."""

    origin: LocationScale
    factor: Floats  # L, where L L' = V + ridge
    unit: float

    @classmethod
    def at(cls, here: LocationScale, variance: Floats, events: float) -> "_Coordinates | None":
        """None if V is singular, as when the events are fitted exactly."""
        ridge = np.append(np.zeros(len(here.centre)), np.full(len(here.coefficients.columns), RIDGE))
        try:
            factor = np.linalg.cholesky(variance + np.diag(ridge))
        except np.linalg.LinAlgError:
            return None
        return cls(here, factor, np.sqrt(here.law.variance / events) / here.mean_precision)

    def is_stale(self, here: LocationScale) -> bool:
        """V changes with the spread, and far from the fit Anderson would take that for curvature, and turn back.

        After an overshoot it is better to keep V, so that Anderson can find the point between.
        """
        moved = here.coefficients.log_spreads - self.origin.coefficients.log_spreads
        way = self.point(here.coefficients) - self.point(self.origin.coefficients)
        return bool(np.linalg.norm(moved) > STALE and way @ self.step(here) > 0)

    def point(self, coefficients: SlopesAndSpreads) -> Floats:
        columns = coefficients.columns
        level = coefficients.level + (self.origin.centre - columns.centre) @ coefficients.slopes
        whitened = np.append(coefficients.slopes * columns.scale, coefficients.log_spreads) @ self.factor
        return np.append(whitened, level / self.unit)

    def coefficients(self, point: Floats) -> SlopesAndSpreads:
        columns = self.origin.coefficients.columns
        slopes, log_spreads = self._unwhitened(point[:-1])
        level = point[-1] * self.unit - (self.origin.centre - columns.centre) @ slopes
        return replace(self.origin.coefficients, level=level, slopes=slopes, log_spreads=log_spreads)

    def step(self, here: LocationScale) -> Floats:
        """V^-1 U, and the change of level that takes the law's mean to zero."""
        step = solve_triangular(self.factor, here.score, lower=True)
        slopes, _ = self._unwhitened(step)
        level = here.law.mean / here.mean_precision - (here.centre - self.origin.centre) @ slopes
        return np.append(step, level / self.unit)

    def _unwhitened(self, whitened: Floats) -> tuple[Floats, Floats]:
        """b and g."""
        scale = self.origin.coefficients.columns.scale
        both = solve_triangular(self.factor, whitened, lower=True, trans="T")
        return both[: len(scale)] / scale, both[len(scale) :]


def _evaluate(blocks: Blocks, coefficients: SlopesAndSpreads, smooth: bool) -> LocationScale:
    """Collective."""
    columns = coefficients.columns
    residuals, spreads = coefficients.residuals(blocks)
    law = residual_law(residuals, blocks.comm, smooth)
    sums = PowerSums.zeros(len(columns.centre))
    for rows, x in blocks.tiles():
        tile = residuals[rows]
        precision = tile.weights / spreads[rows]
        sums.add(columns, x, precision, law.imputed(tile) * precision, law.excess(tile) * tile.weights)
    sums = sums.across(blocks.comm)

    shift = sums.x_by_precision / sums.precision  # from the columns' centre to xbar
    location_score = (sums.x_by_imputed - shift * sums.imputed) / columns.scale / law.variance
    scale_score = sums.excess_by_z(columns) - RIDGE * coefficients.log_spreads
    mean_precision = sums.precision / float(blocks.comm.sum(residuals.weights.sum()))
    return LocationScale(
        coefficients, law, np.append(location_score, scale_score), columns.centre + shift, mean_precision
    )


def _variance(
    sample: Subsample, coefficients: SlopesAndSpreads, centre: Floats, law: ResidualLaw, tamed: bool = False
) -> Floats:
    """V in all the rows, for x in standard deviations. Collective."""
    columns = coefficients.columns
    residuals, spreads = coefficients.residuals(sample.blocks)

    def of_tile(rows: slice, x: Floats) -> Floats:
        return np.hstack([(x - centre) / (columns.scale * law.variance) / spreads[rows, None], columns.of_tile(x)])

    equations = Equations(sample.blocks, residuals, of_tile, len(centre), len(columns))
    variance, _ = equations.variance(tamed)
    return variance / sample.share
