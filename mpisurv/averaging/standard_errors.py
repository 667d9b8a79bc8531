"""The covariance of the Buckley-James fit, by the sandwich A J^-1 V J^-T A'.

The least-squares formula would treat imputed times as data, and be far too small under heavy censoring.

There are k = 1 + p + q unknowns: the level, the p slopes, and q coefficients of the spread, if that varies. The level's
equation is that the law's mean is zero, and the others are the U of `equations.py`. Those are step functions, with no
derivative at a point. So each unknown is measured in steps of about one standard error, and then

    J  (k, k)   is the change in each equation (row) for a step of each unknown (column),
    V  (k, k)   is the variance of the equations,
    A  (., k)   is the change in each of the user's coefficients for a step of each unknown.

J comes from the subsample. So does V, unless it is robust: whole units are then needed, and it comes from all the rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from mpisurv.arrays import Floats
from mpisurv.averaging.buckley_james import BuckleyJames
from mpisurv.averaging.equations import Equations
from mpisurv.averaging.influence import Influences, freedom
from mpisurv.averaging.location_scale import RIDGE, LocationScale
from mpisurv.averaging.subsample import Subsample
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.outcomes import Units
from mpisurv.numerics.moments import Moments
from mpisurv.parallel.comm import Comm

WORST_CONDITION = 1e8
LEVEL = 0  # its place among the unknowns, and that of its equation
OTHERS = slice(1, None)


@dataclass(frozen=True)
class _Steps:
    """Of about one standard error in each unknown."""

    centre: Floats  # (p,): the level is the fitted value here
    level: float
    slopes: Floats  # (p, p): each column is one step
    spread: float = 0.0  # the same for each of its q coefficients

    @property
    def to_coefficients(self) -> Floats:
        """(1 + p, 1 + p): A, for the intercept and the slopes. The intercept is level - centre @ slopes."""
        changes = block_diag(self.level, self.slopes)
        changes[LEVEL, OTHERS] = -self.centre @ self.slopes
        return changes


def sandwich(everyone: Blocks, sample: Subsample, fit: BuckleyJames) -> Floats:
    """(1 + p, 1 + p), of the intercept and the slopes; NaN if the equations are too flat to tell. Collective."""
    centre = sample.events.mean[:-1]
    steps = _Steps(centre, 1.0, _slope_steps(sample.events, fit.last.law.variance))
    residuals = sample.blocks.logged().minus(passes.linear_predictor(sample.blocks, centre, fit.last.slopes))
    equations = Equations(sample.blocks, residuals, lambda _, x: (x - centre) @ steps.slopes, len(centre))

    # A step of the level takes one from every residual, and so from their mean, and changes nothing else.
    derivative = block_diag(-1.0, np.empty_like(steps.slopes))
    derivative[OTHERS, OTHERS], derivative[LEVEL, OTHERS] = equations.changes()

    if units := everyone.outcomes.units:
        robust = Influences(everyone, fit.residuals, centre).variance(units)
        variance = _in_sample(robust, steps.slopes, sample.share)
    else:
        of_equations, of_mean = equations.variance()
        variance = block_diag(of_mean, of_equations)
        del of_equations  # with thousands of columns, each such matrix counts
    covariance = _covariance(steps.to_coefficients, derivative, variance, everyone.comm)
    return _in_all_rows(covariance, sample, is_robust=bool(units))


def sandwich_with_spread(everyone: Blocks, sample: Subsample, fit: LocationScale) -> tuple[Floats, Floats]:
    """The same; and (2p, 2p), that of the spread's [linear, squared] coefficients. Collective."""
    equations, steps = _equations_with_spread(sample, fit)
    units = everyone.outcomes.units

    # The level's column serves only to make its step. Its U gives way to the law's mean, in J and in V.
    derivative, mean_changes = equations.changes()
    derivative[LEVEL] = mean_changes
    derivative[LEVEL, LEVEL] -= steps.level * fit.mean_precision
    if units:
        variance = _robust_with_spread(everyone, units, fit, steps, sample.share)
    else:
        of_equations, of_mean = equations.variance()
        variance = block_diag(of_mean, of_equations[OTHERS, OTHERS])

    columns = fit.coefficients.columns
    ridge = RIDGE * steps.spread**2 * np.eye(len(columns))
    derivative[equations.scale, equations.scale] -= ridge
    variance[equations.scale, equations.scale] += ridge

    to_coefficients = block_diag(steps.to_coefficients, steps.spread * columns.to_powers)
    covariance = _covariance(to_coefficients, derivative, variance, everyone.comm)
    of_location = _in_all_rows(covariance[equations.location, equations.location], sample, is_robust=bool(units))
    return of_location, covariance[equations.scale, equations.scale] * sample.share


def _equations_with_spread(sample: Subsample, fit: LocationScale) -> tuple[Equations, _Steps]:
    """A step of the location moves a standardised residual by 1 / s times as much as it moves the fit. Collective."""
    blocks = sample.blocks
    columns = fit.coefficients.columns
    residuals, spreads = fit.coefficients.residuals(blocks)
    [parts] = passes.part_moments(blocks, spreads, [residuals.weights * residuals.event / spreads**2])
    spread_step = 1 / np.sqrt(sample.events.weight + RIDGE)
    steps = _Steps(
        fit.centre,
        level=spread_step * np.sqrt(fit.law.variance) / fit.mean_precision,
        slopes=_slope_steps(passes.pooled(blocks, parts), fit.law.variance),
        spread=spread_step,
    )

    def of_tile(rows: slice, x: Floats) -> Floats:
        """(rows, k). Without the part of the level's step that is the same in every row, which moves only the mean."""
        precision = 1 / spreads[rows, None]
        of_level = steps.level * (precision - fit.mean_precision)
        of_slopes = (x - fit.centre) @ steps.slopes * precision
        return np.hstack([of_level, of_slopes, steps.spread * columns.of_tile(x)])

    return Equations(blocks, residuals, of_tile, 1 + len(fit.centre), len(columns)), steps


def _robust_with_spread(everyone: Blocks, units: Units, fit: LocationScale, steps: _Steps, share: float) -> Floats:
    """(k, k): V, for the subsample. Collective."""
    columns = fit.coefficients.columns
    residuals, spreads = fit.coefficients.residuals(everyone)
    variance = Influences(everyone, residuals, fit.centre, columns, spreads).variance(units)
    variance /= 1 - columns.rank / freedom(everyone)  # the spread is fitted to these units, and so evens them out
    return _in_sample(variance, block_diag(steps.slopes, steps.spread * np.eye(len(columns))), share)


def _slope_steps(events: Moments, variance: float) -> Floats:
    """(p, p): sigma (X'X)^(-1/2), over the events. The symmetric root treats all covariates alike."""
    scale = events.spread[:-1]
    values, vectors = np.linalg.eigh(events.scatter[:-1, :-1] / np.outer(scale, scale))
    root = (vectors / np.sqrt(values)) @ vectors.T
    return max(np.sqrt(variance), 1e-9) * root / scale[:, None]


def _covariance(to_coefficients: Floats, derivative: Floats, variance: Floats, comm: Comm) -> Floats:
    """A J^-1 V J^-T A'; or NaN if J is nearly singular, with each equation in its standard deviations. Collective."""
    deviations = np.sqrt(np.diag(variance)[OTHERS, None]) + 1e-300
    is_flat = len(deviations) and not np.linalg.cond(derivative[OTHERS, OTHERS] / deviations) < WORST_CONDITION
    if comm.broadcast(is_flat):
        return np.full((len(to_coefficients), len(to_coefficients)), np.nan)
    sensitivity = np.linalg.solve(derivative.T, to_coefficients.T).T  # A J^-1
    covariance = sensitivity @ variance @ sensitivity.T
    np.fill_diagonal(covariance, np.maximum(np.diag(covariance), 0))
    return comm.broadcast(covariance)


def _in_sample(variance: Floats, steps: Floats, share: float) -> Floats:
    """From V of [the law's mean, U] in all the rows, to that for the steps' columns in this share of them.

    A mean's variance falls as the rows grow, and a sum's rises.
    """
    change = block_diag(1 / np.sqrt(share), steps * np.sqrt(share))
    return change.T @ variance @ change


def _in_all_rows(covariance: Floats, sample: Subsample, is_robust: bool) -> Floats:
    """From the subsample's, by how the least-squares errors of each coefficient compare.

    A sample's chance excess of some column is in J and in V, and half cancels. A robust V has none of it.
    """
    ratios = sample.error_ratios**2 / np.sqrt(sample.share) if is_robust else sample.error_ratios
    return ratios[:, None] * covariance * ratios
