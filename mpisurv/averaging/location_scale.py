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
from mpisurv.averaging.spread_columns import SpreadColumns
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
MAX_STEPS, PLAIN_STEPS, STEPS_PER_START = 80, 20, 10
WARM_START = 0.2  # from the fit to a sample that is a smaller share than this
LOST = 100  # times the events: a squared score statistic that no estimate near the fit can have
STALE = 0.1  # a root-mean-square change in the log of the spread


@dataclass(frozen=True)
class Estimate:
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
        return blocks.logged().minus(fitted).over(spreads), spreads


@dataclass(frozen=True)
class LocationScale:
    """An estimate, and what all the rows say of it."""

    estimate: Estimate
    law: ResidualLaw
    score: Floats  # [U_b, U_g]
    centre: Floats  # xbar
    mean_precision: float  # of 1 / s


def spread_test(blocks: Blocks, fit: BuckleyJames, sample: Subsample, start: Estimate) -> ChiSquare:
    """The score test of g = 0, with U from all the rows and V from the sample. Collective.

    With A = V_gb V_bb^-1 and u = U_g - A U_b, the statistic is u' (V_gg - A V_bg)^-1 u.
    With robust errors V only stands for the derivative, in A, and the variance of u comes from all the units.
    """
    columns, located = start.columns, len(start.slopes)
    totals = np.zeros((4, located))
    total = 0.0
    for rows, x in blocks.tiles():
        tile = fit.residuals[rows]
        excess = fit.last.law.excess(tile) * tile.weights
        columns.add_sums(x, excess, excess, excess, totals)
        total += excess.sum()
    score = columns.third_by_z(blocks.comm.sum(totals), float(blocks.comm.sum(total)))

    variance = _variance(sample, start, columns.centre, fit.last.law)
    explained = np.linalg.lstsq(variance[:located, :located], variance[:located, located:])[0].T
    score -= explained @ (fit.last.score / columns.scale / fit.last.law.variance)
    if units := blocks.outcomes.units:
        to_u = np.hstack([-explained / columns.scale / fit.last.law.variance, np.eye(len(columns))])
        left = to_u @ Influences(blocks, fit.residuals, columns.centre, columns).variance(units)[1:, 1:] @ to_u.T
        if blocks.sample.survey_strata:
            # A survey's variance is about its strata's means. Few units then inflate the statistic, unless it is
            # about zero, as that of plain clusters is.
            left += np.outer(score, score) / freedom(blocks)
    else:
        left = variance[located:, located:] - explained @ variance[:located, located:]
    statistic = score @ np.linalg.lstsq(left, score, rcond=1e-9)[0]
    return blocks.comm.broadcast(ChiSquare(float(statistic), columns.rank))


def location_scale(blocks: Blocks, sample: Subsample, start: Estimate) -> tuple[LocationScale | None, int]:
    """The fit, or None if it does not converge; and the steps taken over all the rows. Collective."""
    if sample.share < WARM_START:
        rough, _ = _solve(sample.blocks, sample.whole, start, tolerance=len(start.columns))
        start = rough.estimate if rough else start
    return _solve(blocks, sample, start, TOLERANCE)


def _solve(blocks: Blocks, sample: Subsample, start: Estimate, tolerance: float) -> tuple[LocationScale | None, int]:
    """Two passes a step. Collective."""
    comm = blocks.comm
    events = sample.events.weight / sample.share
    estimate = start
    coordinates = None
    for steps in range(1, MAX_STEPS + 1):
        with progress.stage(f"step {steps}"):
            here = _evaluate(blocks, estimate, smooth=steps > PLAIN_STEPS)
            if coordinates is None or steps % STEPS_PER_START == 1 or comm.broadcast(coordinates.is_stale(here)):
                variance = _variance(sample, estimate, here.centre, here.law, tamed=True)
                coordinates = comm.broadcast(_Coordinates.at(here, variance, events))
                anderson = Anderson(longest_move=1 + np.sqrt(events) / 4)
        if coordinates is None:
            break
        step = coordinates.step(here)
        statistic, point = comm.broadcast((step @ step, anderson.next_point(coordinates.point(estimate), step)))
        if statistic < tolerance:
            return here, steps
        if not statistic < LOST * events:
            break
        estimate = comm.broadcast(coordinates.estimate(point))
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
        ridge = np.append(np.zeros(len(here.centre)), np.full(len(here.estimate.columns), RIDGE))
        try:
            factor = np.linalg.cholesky(variance + np.diag(ridge))
        except np.linalg.LinAlgError:
            return None
        return cls(here, factor, np.sqrt(here.law.variance / events) / here.mean_precision)

    def is_stale(self, here: LocationScale) -> bool:
        """V changes with the spread, and far from the fit Anderson would take that for curvature, and turn back.

        After an overshoot it is better to keep V, so that Anderson can find the point between.
        """
        moved = here.estimate.log_spreads - self.origin.estimate.log_spreads
        way = self.point(here.estimate) - self.point(self.origin.estimate)
        return bool(np.linalg.norm(moved) > STALE and way @ self.step(here) > 0)

    def point(self, estimate: Estimate) -> Floats:
        columns = estimate.columns
        level = estimate.level + (self.origin.centre - columns.centre) @ estimate.slopes
        return np.append(
            np.append(estimate.slopes * columns.scale, estimate.log_spreads) @ self.factor, level / self.unit
        )

    def estimate(self, point: Floats) -> Estimate:
        columns = self.origin.estimate.columns
        slopes, log_spreads = self._coefficients(point[:-1])
        level = point[-1] * self.unit - (self.origin.centre - columns.centre) @ slopes
        return replace(self.origin.estimate, level=level, slopes=slopes, log_spreads=log_spreads)

    def step(self, here: LocationScale) -> Floats:
        """V^-1 U, and the change of level that takes the law's mean to zero."""
        step = solve_triangular(self.factor, here.score, lower=True)
        slopes, _ = self._coefficients(step)
        level = here.law.mean / here.mean_precision - (here.centre - self.origin.centre) @ slopes
        return np.append(step, level / self.unit)

    def _coefficients(self, whitened: Floats) -> tuple[Floats, Floats]:
        scale = self.origin.estimate.columns.scale
        coefficients = solve_triangular(self.factor, whitened, lower=True, trans="T")
        return coefficients[: len(scale)] / scale, coefficients[len(scale) :]


def _evaluate(blocks: Blocks, estimate: Estimate, smooth: bool) -> LocationScale:
    """Collective."""
    comm, columns = blocks.comm, estimate.columns
    residuals, spreads = estimate.residuals(blocks)
    law = residual_law(residuals, comm, smooth)
    totals = np.zeros((4, len(columns.centre)))  # x by 1 / s and by imputed / s; c and c^2 by the excess
    sums = np.zeros(4)  # of those three, and of the rows' weights
    for rows, x in blocks.tiles():
        tile = residuals[rows]
        precision = tile.weights / spreads[rows]
        imputed = law.imputed(tile) * precision
        excess = law.excess(tile) * tile.weights
        columns.add_sums(x, precision, imputed, excess, totals)
        sums += precision.sum(), imputed.sum(), excess.sum(), tile.weights.sum()
    totals = comm.sum(totals)
    total_precision, total_imputed, total_excess, total_weight = comm.sum(sums)

    shift = totals[0] / total_precision
    location = (totals[1] - shift * total_imputed) / columns.scale / law.variance
    scale = columns.third_by_z(totals, total_excess) - RIDGE * estimate.log_spreads
    mean_precision = total_precision / total_weight
    return LocationScale(estimate, law, np.append(location, scale), columns.centre + shift, mean_precision)


def _variance(sample: Subsample, estimate: Estimate, centre: Floats, law: ResidualLaw, tamed: bool = False) -> Floats:
    """V in all the rows, for x in standard deviations. Collective."""
    columns = estimate.columns
    residuals, spreads = estimate.residuals(sample.blocks)

    def of_tile(rows: slice, x: Floats) -> Floats:
        return np.hstack([(x - centre) / (columns.scale * law.variance) / spreads[rows, None], columns.of_tile(x)])

    equations = Equations(sample.blocks, residuals, of_tile, len(centre), len(centre) + len(columns))
    return equations.variance(tamed)[0] / sample.share
