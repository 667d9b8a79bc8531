"""Proximal Newton steps for many fits at once, in a working set of the terms. One metric serves them all."""

from dataclasses import dataclass, fields, replace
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
OF_PENALTY = 0.004  # and, for the fit to all rows, than this share of lambda
EXACTLY = {4: 1e-4, 8: 1e-7}  # standard errors, for the fit at a given lambda, by the bytes in a cell of x
NEAR_ENOUGH = 0.5  # standard errors, for a fit that can get no further
ROUNDING = {4: 1e-7, 8: 1e-13}  # in the objective, likewise
STIFFEST = 1e3  # a fit that needs shorter steps is in the grain of its score, or at the end of its digits
LEAST_CURVATURE = 1e-6  # as for a column that follows the strata; it is about one half for most


@dataclass
class Fits:
    """Each row of each array belongs to one fit."""

    folds: Ints
    penalties: Floats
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
    def at(cls, objective: Objective, folds: Ints, penalties: Floats, slopes: Floats) -> Self:
        """Two products with x. Collective."""
        predictors = slopes.astype(objective.x.dtype) @ objective.x.T
        residuals = np.empty_like(predictors)
        values, variances = objective.loss.evaluate(predictors, folds, residuals)
        values = np.full(len(folds), np.nan) if values is None else values / objective.loss.sizes[folds]
        return cls(
            folds, penalties, slopes, objective.scores(residuals, folds), values, variances, predictors, residuals
        )

    def __getitem__(self, chosen: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def __setitem__(self, chosen: Ints, fits: Self) -> None:
        for each in fields(self):
            getattr(self, each.name)[chosen] = getattr(fits, each.name)


def rise_in_loss(before: Fits, after: Fits) -> Floats:
    """Where there is no likelihood, it is reckoned from the gradients at both ends of the step."""
    by_gradients = -np.sum((after.slopes - before.slopes) * (after.gradients + before.gradients), axis=1) / 2
    return np.where(np.isnan(before.values), by_gradients, after.values - before.values)


class Metric:
    """H, the information over N, in float32. It only gives directions, so the answer keeps all its digits."""

    def __init__(self, matrix: Array, terms: Terms) -> None:
        self.matrix = matrix
        self.terms = terms
        self._factors: dict[float, tuple[Floats, bool]] = {}  # by penalty

    @cached_property
    def bounds(self) -> Floats:
        """The greatest eigenvalue of each term's block."""
        starts = self.terms.starts
        bounds = self.matrix.diagonal()[starts[:-1]].astype(float)
        for term in np.flatnonzero(self.terms.sizes > 1):
            span = slice(starts[term], starts[term + 1])
            bounds[term] = np.linalg.eigvalsh(self.matrix[span, span])[-1]
        return bounds

    def minimum(self, slopes: Floats, gradient: Floats, penalty: float, tolerance: float) -> Floats:
        """Of -g'd + d'Hd / 2 + the penalty, at slopes + d."""
        terms = self.terms
        if not terms.lasso.any():
            unbalanced = gradient - penalty * terms.at_columns(terms.ridge) * slopes
            return slopes + cho_solve(self._factor(penalty), unbalanced)
        slopes = slopes.copy()
        problem = self.matrix, terms.starts, self.bounds, penalty * terms.lasso, penalty * terms.ridge
        coordinates.descend(*problem, tolerance, MOST_SWEEPS, gradient.copy(), slopes)
        return slopes

    def _factor(self, penalty: float) -> tuple[Floats, bool]:
        """Of H + the ridge. The last is kept, for the other folds and rounds."""
        if penalty not in self._factors:
            self._factors.clear()
            whole = self.matrix.astype(float)
            whole[np.diag_indices_from(whole)] += penalty * self.terms.at_columns(self.terms.ridge)
            self._factors[penalty] = cho_factor(whole.T, overwrite_a=True, check_finite=False)
        return self._factors[penalty]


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
            self._extra_rounds += rounds > USUAL_ROUNDS
            if self._extra_rounds >= PATIENCE:
                self._metric = self._new_metric(fits)
            violations = self._terms.violations(fits.slopes, fits.gradients, fits.penalties).max(axis=1)
            tolerances = self._tolerances(fits, self._metric, exactly_at)
            moving = self._comm.broadcast(np.flatnonzero((violations > tolerances) & (stiffness < STIFFEST)))
            if not len(moving):
                break

            finely = np.maximum(FORCING * violations, tolerances / 4)
            slopes = self._steps(fits, self._metric, moving, stiffness, finely)
            trials = Fits.at(self._objective, fits.folds[moving], fits.penalties[moving], slopes)
            is_taken, stiffness[moving] = self._comm.broadcast(self._judged(fits, moving, trials, stiffness[moving]))
            fits[moving[is_taken]] = trials if is_taken.all() else trials[is_taken]
        is_near = violations <= NEAR_ENOUGH * self._errors(fits, self._metric)
        return self._comm.broadcast(bool(is_near[fits.folds == ALL].all()))

    def _new_metric(self, fits: Fits) -> Metric:
        """At the last fit, which has the least penalty and, if any does, all the rows."""
        self._extra_rounds = 0
        loss = self._objective.loss
        fold = int(fits.folds[-1])
        x = self._objective.x.astype(np.float32, copy=False)
        matrix = (loss.information(x, fits.predictors[-1].astype(float), fold) / loss.sizes[fold]).astype(np.float32)
        diagonal = np.maximum(matrix.diagonal(), 0)
        matrix[np.diag_indices_from(matrix)] = diagonal * (1 + 1e-4) + LEAST_CURVATURE  # above float32's rounding
        return Metric(matrix, self._terms)

    def _errors(self, fits: Fits, metric: Metric) -> Floats:
        """The standard error of a typical column's gradient."""
        return np.sqrt(metric.bounds.mean() * fits.variances / self._objective.loss.sizes[fits.folds])

    def _tolerances(self, fits: Fits, metric: Metric, exactly_at: float | None) -> Floats:
        errors = self._errors(fits, metric)
        of_all = np.where(fits.penalties == exactly_at, EXACTLY[self._objective.x.itemsize], OF_PATH) * errors
        of_folds = OF_FOLDS * errors
        of_penalty = np.where(fits.penalties > 0, OF_PENALTY * fits.penalties, np.inf)
        if not self._terms.alpha and len(self.columns) > self._objective.loss.sizes[ALL]:
            # With more columns than rows, all of ridge's scores are small long before its predictions settle.
            of_penalty /= np.sqrt(len(self.columns))
            of_folds = np.minimum(of_folds, of_penalty)
        return np.where(fits.folds == ALL, np.minimum(of_all, of_penalty), of_folds)

    def _steps(self, fits: Fits, metric: Metric, moving: Ints, stiffness: Floats, tolerances: Floats) -> Floats:
        """The new slopes of the fits that are moving. The ranks share the work."""
        comm = self._comm
        slopes = np.zeros((len(moving), len(self.columns)))
        for at in range(comm.rank, len(moving), comm.size):
            fit = moving[at]
            scaled = (each[fit] / stiffness[fit] for each in (fits.gradients, fits.penalties, tolerances))
            slopes[at] = metric.minimum(fits.slopes[fit], *scaled)
        return comm.sum(slopes)

    def _judged(self, fits: Fits, moving: Ints, trials: Fits, stiffness: Floats) -> tuple[Bools, Floats]:
        """Which steps to take, and each fit's next stiffness."""
        before = replace(fits, predictors=fits.values, residuals=fits.values)[moving]  # without copying the long ones
        costs = [self._terms.cost(each.slopes, each.penalties) for each in (before, trials)]
        rise = rise_in_loss(before, trials) + costs[1] - costs[0]
        is_taken = rise <= ROUNDING[self._objective.x.itemsize]
        return is_taken, np.where(is_taken, np.maximum(stiffness / 1.5, 1), stiffness * 3)
