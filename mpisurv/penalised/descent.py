"""Proximal Newton steps for many fits at once, in a working set of the terms. One metric serves them all.

With g the gradient of the log-likelihood over N at the slopes b, and H the metric, a step d minimises

    -g'd + d'Hd / 2 + the penalty at b + d

which needs no rows. A pass over the rows then gives the next g. A round is one such step of every unfinished fit.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.kernels import coordinates
from mpisurv.penalised.loss import ALL, Objective
from mpisurv.penalised.terms import Terms

MOST_ROUNDS = 200
MOST_SWEEPS = 5000
USUAL_ROUNDS = 3
PATIENCE = 4  # rounds beyond the usual, after which a new metric is worth its cost
FORCING = 0.05  # a step is solved for until its own violation is this share of the fit's
# A fit is done when no score is further from where it should be than this many of its standard errors:
OF_FOLDS = 0.02
OF_PATH = 0.01
OF_STRENGTH = 0.004  # and, for the fit to all rows, than this share of lambda
EXACTLY = {4: 1e-4, 8: 1e-7}  # standard errors, for the fit at a given lambda, by the bytes in a cell of x
NEAR_ENOUGH = 0.5  # standard errors, for a fit that can get no further
ROUNDING = {4: 1e-7, 8: 1e-13}  # in the objective, likewise
STIFFENING = 3  # of a fit's metric, after a step that went uphill
SOFTENING = 1.5  # and after one that did not
STIFFEST = 1e3  # a fit that needs shorter steps is in the grain of its score, or at the end of its digits
LEAST_CURVATURE = 1e-6  # as for a column that follows the strata; it is about one half for most


@dataclass
class Fits:
    """Each row of each array belongs to one fit."""

    folds: Ints  # the one that it leaves out, or ALL
    strengths: Floats  # lambda
    slopes: Floats  # (fits, p), as are the
    gradients: Floats  # of the log-likelihood, over N
    values: Floats  # minus the log-likelihood, over N; NaN if there is none
    variances: Floats
    predictors: Array  # (fits, rows), as are the
    residuals: Array

    @classmethod
    def at_zero(cls, objective: Objective, folds: Ints) -> Self:
        """Collective."""
        slopes = np.zeros((len(folds), objective.x.shape[1]))
        return cls.at(objective, folds, np.zeros(len(folds)), slopes)

    @classmethod
    def at(cls, objective: Objective, folds: Ints, strengths: Floats, slopes: Floats) -> Self:
        """Two products with x. Collective."""
        predictors = slopes.astype(objective.x.dtype) @ objective.x.T
        residuals = np.empty_like(predictors)
        values, variances = objective.loss.evaluate(predictors, folds, residuals)
        values = np.full(len(folds), np.nan) if values is None else values / objective.loss.sizes[folds]
        gradients = objective.scores(residuals, folds)
        return cls(folds, strengths, slopes, gradients, values, variances, predictors, residuals)

    def __getitem__(self, chosen: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def __setitem__(self, chosen: Ints, fits: Self) -> None:
        for each in fields(self):
            getattr(self, each.name)[chosen] = getattr(fits, each.name)


def rise_in_loss(before: Fits, chosen: Ints, after: Fits) -> Floats:
    """From the chosen fits. With no likelihood, it is reckoned from the gradients at both ends of the step."""
    steps = after.slopes - before.slopes[chosen]
    mean_gradients = (after.gradients + before.gradients[chosen]) / 2
    by_gradients = -np.sum(steps * mean_gradients, axis=1)
    return np.where(np.isnan(after.values), by_gradients, after.values - before.values[chosen])


class Metric:
    """H, the information over N, in float32. It only gives directions, so the answer keeps all its digits."""

    def __init__(self, matrix: Array, terms: Terms) -> None:
        self.matrix = matrix
        self.terms = terms
        self._factors: dict[float, tuple[Floats, bool]] = {}  # by strength

    @cached_property
    def bounds(self) -> Floats:
        """The greatest eigenvalue of each term's block."""
        starts = self.terms.starts
        bounds = self.matrix.diagonal()[starts[:-1]].astype(float)
        for term in np.flatnonzero(self.terms.sizes > 1):
            span = slice(starts[term], starts[term + 1])
            bounds[term] = np.linalg.eigvalsh(self.matrix[span, span])[-1]
        return bounds

    def minimum(self, slopes: Floats, gradient: Floats, strength: float, tolerance: float) -> Floats:
        """Of -g'd + d'Hd / 2 + the penalty, at slopes + d."""
        terms = self.terms
        if not terms.lasso.any():
            unbalanced = gradient - strength * terms.at_columns(terms.ridge) * slopes
            return slopes + cho_solve(self._factor(strength), unbalanced)
        slopes = slopes.copy()
        problem = self.matrix, terms.starts, self.bounds, strength * terms.lasso, strength * terms.ridge
        coordinates.descend(*problem, tolerance, MOST_SWEEPS, gradient.copy(), slopes)
        return slopes

    def _factor(self, strength: float) -> tuple[Floats, bool]:
        """Of H + the ridge. The last is kept, for the other folds and rounds."""
        if strength not in self._factors:
            self._factors.clear()
            whole = self.matrix.astype(float)
            whole[np.diag_indices_from(whole)] += strength * self.terms.at_columns(self.terms.ridge)
            self._factors[strength] = cho_factor(whole.T, overwrite_a=True, check_finite=False)
        return self._factors[strength]


class Descent:
    """Slopes outside the working set stay at zero. Every method is collective."""

    def __init__(self, objective: Objective, terms: Terms, working: Bools) -> None:
        self.working = working
        self._terms, self.columns = terms.among(working)
        self._objective = objective.in_columns(self.columns)
        self._comm = objective.loss.comm
        self._metric: Metric | None = None
        self._extra_rounds = 0  # since the metric was made

    def solve(self, fits: Fits, exactly_at: float | None) -> bool:
        """In place, for fits in the working set's columns. Says whether those of ALL converged.

        A step that goes uphill is taken again with the metric made stiffer, which shortens it and keeps its zeros.
        """
        if not len(self.columns):
            return True
        stiffness = np.ones(len(fits.folds))
        self._metric = self._metric or self._new_metric(fits)
        for rounds in range(MOST_ROUNDS):
            if rounds > USUAL_ROUNDS:
                self._extra_rounds += 1
            if self._extra_rounds >= PATIENCE:
                self._metric = self._new_metric(fits)
            violations = self._terms.violations(fits.slopes, fits.gradients, fits.strengths).max(axis=1)
            tolerances = self._tolerances(fits, self._metric, exactly_at)
            moving = self._comm.broadcast(np.flatnonzero((violations > tolerances) & (stiffness < STIFFEST)))
            if not len(moving):
                break

            step_tolerances = np.maximum(FORCING * violations, tolerances / 4)
            slopes = self._steps(fits, self._metric, moving, stiffness, step_tolerances)
            trials = Fits.at(self._objective, fits.folds[moving], fits.strengths[moving], slopes)
            is_taken, stiffness[moving] = self._comm.broadcast(self._judged(fits, moving, trials, stiffness[moving]))
            fits[moving[is_taken]] = trials if is_taken.all() else trials[is_taken]
        is_near = violations <= NEAR_ENOUGH * self._errors(fits, self._metric)
        return self._comm.broadcast(bool(is_near[fits.folds == ALL].all()))

    def _new_metric(self, fits: Fits) -> Metric:
        """At the last fit, which has the least strength and, if any does, all the rows."""
        self._extra_rounds = 0
        loss = self._objective.loss
        fold = int(fits.folds[-1])
        x = self._objective.x.astype(np.float32, copy=False)
        information = loss.information(x, fits.predictors[-1].astype(float), fold)
        matrix = (information / loss.sizes[fold]).astype(np.float32)
        del information
        diagonal = np.maximum(matrix.diagonal(), 0)
        matrix[np.diag_indices_from(matrix)] = diagonal * (1 + 1e-4) + LEAST_CURVATURE  # above float32's rounding
        return Metric(matrix, self._terms)

    def _errors(self, fits: Fits, metric: Metric) -> Floats:
        """The standard error of a typical column's gradient."""
        return np.sqrt(metric.bounds.mean() * fits.variances / self._objective.loss.sizes[fits.folds])

    def _tolerances(self, fits: Fits, metric: Metric, exactly_at: float | None) -> Floats:
        errors = self._errors(fits, metric)
        of_all = np.where(fits.strengths == exactly_at, EXACTLY[self._objective.x.itemsize], OF_PATH) * errors
        of_folds = OF_FOLDS * errors
        of_strength = np.where(fits.strengths > 0, OF_STRENGTH * fits.strengths, np.inf)
        if not self._terms.alpha and len(self.columns) > self._objective.loss.sizes[ALL]:
            # With more columns than rows, all of ridge's scores are small long before its predictions settle.
            of_strength /= np.sqrt(len(self.columns))
            of_folds = np.minimum(of_folds, of_strength)
        return np.where(fits.folds == ALL, np.minimum(of_all, of_strength), of_folds)

    def _steps(self, fits: Fits, metric: Metric, moving: Ints, stiffness: Floats, tolerances: Floats) -> Floats:
        """The new slopes of the fits that are moving. The ranks share the work.

        To multiply H by the stiffness is to divide the rest of the step's problem by it.
        """
        comm = self._comm
        slopes = np.zeros((len(moving), len(self.columns)))
        for at in range(comm.rank, len(moving), comm.size):
            fit = moving[at]
            scaled = (each[fit] / stiffness[fit] for each in (fits.gradients, fits.strengths, tolerances))
            slopes[at] = metric.minimum(fits.slopes[fit], *scaled)
        return comm.sum(slopes)

    def _judged(self, fits: Fits, moving: Ints, trials: Fits, stiffness: Floats) -> tuple[Bools, Floats]:
        """Which steps to take, and each fit's next stiffness."""
        cost_before = self._terms.cost(fits.slopes[moving], trials.strengths)
        cost_after = self._terms.cost(trials.slopes, trials.strengths)
        rise = rise_in_loss(fits, moving, trials) + cost_after - cost_before
        is_taken = rise <= ROUNDING[self._objective.x.itemsize]
        return is_taken, np.where(is_taken, np.maximum(stiffness / SOFTENING, 1), stiffness * STIFFENING)
