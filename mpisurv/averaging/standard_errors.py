"""The covariance of the Buckley-James fit, by the sandwich J^-1 V J^-T.

V is the variance of its equations, and J their derivative. The least-squares formula would treat imputed times as
data, and be far too small under heavy censoring.

Both are worked out for steps of about one standard error: of the level, along p directions of the slopes, and of any
coefficients of the spread. The level's equation is that the law's mean is zero.

J comes from the subsample. So does V, unless it is robust: whole units are then needed, and it comes from all the rows.
"""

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
from mpisurv.numerics.moments import Moments
from mpisurv.parallel.comm import Comm

WORST_CONDITION = 1e8


def sandwich(everyone: Blocks, sample: Subsample, fit: BuckleyJames) -> Floats:
    """Of the intercept and the slopes; NaN if the score is too flat to tell. Collective."""
    blocks = sample.blocks
    centre = sample.events.mean[:-1]
    steps = _slope_steps(sample.events, fit.last.law.variance)
    residuals = blocks.logged().minus(passes.linear_predictor(blocks, centre, fit.last.slopes))
    equations = Equations(blocks, residuals, lambda _, x: (x - centre) @ steps, len(steps), len(steps))

    # A step of the level takes one from every residual, and so from their mean, and changes nothing else.
    changes, mean_changes = equations.changes()
    derivative = np.pad(changes, (1, 0))
    derivative[0] = np.append(-1, mean_changes)
    del changes
    if units := everyone.outcomes.units:
        variance = _in_sample(Influences(everyone, fit.residuals, centre).variance(units), steps, sample.share)
    else:
        variance, mean_variance = equations.variance()
        variance = np.pad(variance, (1, 0))
        variance[0, 0] = mean_variance
    covariance = _covariance(_in_user_units(1.0, steps, centre), derivative, variance, blocks.comm)
    return _in_all_rows(covariance, sample, is_robust=bool(units))


def sandwich_with_spread(everyone: Blocks, sample: Subsample, fit: LocationScale) -> tuple[Floats, Floats]:
    """The same; and that of the spread's [linear, squared] coefficients. Collective."""
    blocks, columns = sample.blocks, fit.estimate.columns
    located = 1 + len(fit.centre)
    residuals, spreads = fit.estimate.residuals(blocks)
    [parts] = passes.part_moments(blocks, spreads, [residuals.weights * residuals.event / spreads**2])
    steps = _slope_steps(passes.pooled(blocks, parts), fit.law.variance)
    scale_step = 1 / np.sqrt(sample.events.weight + RIDGE)
    level_step = scale_step * np.sqrt(fit.law.variance) / fit.mean_precision

    def of_tile(rows: slice, x: Floats) -> Floats:
        """The part of the level's step that is the same in every row is added below."""
        precision = 1 / spreads[rows, None]
        level = level_step * (precision - fit.mean_precision)
        return np.hstack([level, (x - fit.centre) @ steps * precision, scale_step * columns.of_tile(x)])

    equations = Equations(blocks, residuals, of_tile, located, located + len(columns))
    derivative, mean_changes = equations.changes()
    derivative[0] = mean_changes
    derivative[0, 0] -= level_step * fit.mean_precision
    if units := everyone.outcomes.units:
        all_residuals, all_spreads = fit.estimate.residuals(everyone)
        variance = Influences(everyone, all_residuals, fit.centre, columns, all_spreads).variance(units)
        variance /= 1 - columns.rank / freedom(everyone)  # the spread is fitted to these units, and so evens them out
        variance = _in_sample(variance, block_diag(steps, scale_step * np.eye(len(columns))), sample.share)
    else:
        variance, mean_variance = equations.variance()
        variance[0] = variance[:, 0] = 0
        variance[0, 0] = mean_variance
    ridge = RIDGE * scale_step**2 * np.eye(len(columns))
    derivative[located:, located:] -= ridge
    variance[located:, located:] += ridge

    by_step = np.zeros((located + len(columns.used), len(variance)))
    by_step[:located, :located] = _in_user_units(level_step, steps, fit.centre)
    by_step[located:, located:] = scale_step * columns.to_powers
    covariance = _covariance(by_step, derivative, variance, blocks.comm)
    of_location = _in_all_rows(covariance[:located, :located], sample, is_robust=bool(units))
    of_spread = covariance[located:, located:] * sample.share
    return of_location, of_spread


def _slope_steps(events: Moments, variance: float) -> Floats:
    """(p, p), a step in each column: sigma (X'X)^(-1/2). The symmetric root treats all covariates alike."""
    scale = events.spread[:-1]
    values, vectors = np.linalg.eigh(events.scatter[:-1, :-1] / np.outer(scale, scale))
    root = (vectors / np.sqrt(values)) @ vectors.T
    return max(np.sqrt(variance), 1e-9) * root / scale[:, None]


def _in_user_units(level_step: float, steps: Floats, centre: Floats) -> Floats:
    """How the intercept and the slopes change with each step. The intercept is level - centre @ slopes."""
    changes = np.pad(steps, (1, 0))
    changes[0] = np.append(level_step, -centre @ steps)
    return changes


def _covariance(by_step: Floats, derivative: Floats, variance: Floats, comm: Comm) -> Floats:
    """A V A', with A = by_step J^-1. Collective."""
    lengths = np.sqrt(np.diag(variance)[1:, None]) + 1e-300
    if comm.broadcast(len(lengths) and not np.linalg.cond(derivative[1:, 1:] / lengths) < WORST_CONDITION):
        return np.full((len(by_step), len(by_step)), np.nan)
    sensitivity = np.linalg.solve(derivative.T, by_step.T).T
    covariance = sensitivity @ variance @ sensitivity.T
    np.fill_diagonal(covariance, np.maximum(np.diag(covariance), 0))
    return comm.broadcast(covariance)


def _in_sample(variance: Floats, steps: Floats, share: float) -> Floats:
    """From that of [the law's mean, U] in all the rows, to that for the steps' columns in this share of them."""
    change = block_diag(1 / np.sqrt(share), steps * np.sqrt(share))
    return change.T @ variance @ change


def _in_all_rows(covariance: Floats, sample: Subsample, is_robust: bool) -> Floats:
    """A sample's chance excess of some column is in J and in V, and half cancels. A robust V has none of it."""
    ratios = sample.error_ratios**2 / np.sqrt(sample.share) if is_robust else sample.error_ratios
    return ratios[:, None] * covariance * ratios
