"""Adaptive shrinkage estimation: which variables matter after k subjects, and how well they are known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.sequential.subjects import Fits, Subjects
from mpisurv.settings import Rule


@dataclass(frozen=True)
class Look:
    """The state after some number of subjects."""

    subjects: int
    selected: Bools
    semi_axis: float = np.nan  # also when the fit failed, which early on just means "go on"
    settled: bool = False  # whether the selection is firm enough to stop on
    fitted: bool = False

    def stops(self, rule: Rule) -> bool:
        return self.settled and self.semi_axis <= rule.precision


@dataclass(frozen=True)
class ConfidenceSet:
    """In the user's units. Outside the selected variables, the slopes and the confidence set are zero."""

    slopes: Floats
    covariance: Floats  # of the selected
    selected: Bools
    bound: float  # the set is (z - slopes)' covariance^-1 (z - slopes) <= bound

    def covers(self, slopes: Floats) -> bool:
        gap = (slopes - self.slopes)[self.selected]
        return not slopes[~self.selected].any() and bool(gap @ np.linalg.solve(self.covariance, gap) <= self.bound)


def looks_at(subjects: Subjects, fits: Fits, rule: Rule) -> list[Look]:
    """One for each fit. They are worked out together, since each alone is less work than a NumPy call."""
    width = fits.slopes.shape[1]
    selected, settled = np.ones(fits.slopes.shape, bool), np.ones(len(fits.counts), bool)
    if rule.select:
        turn, deviances = _by_size(subjects, fits) if rule.as_published else _by_evidence(fits)
        penalties = np.outer(np.log(fits.counts), np.arange(width + 1))
        kept, stricter = (np.argmin(deviances + times * penalties, axis=1) for times in (1, 2))
        selected, settled = turn < kept[:, None], rule.as_published | (kept == stricter)
    selected, settled = selected & fits.converged[:, None], settled & fits.converged
    widest = np.linalg.eigvalsh(fits.covariances * selected[:, None] * selected[:, :, None])[:, -1]
    semi_axes = np.sqrt(_quantile(rule.level, selected.sum(axis=1)) * widest)
    return list(
        map(Look, fits.counts.tolist(), selected, semi_axes.tolist(), settled.tolist(), fits.converged.tolist())
    )


def estimate_at(subjects: Subjects, look: Look, rule: Rule) -> ConfidenceSet:
    """Refitted on the selected variables, but only now: a refit inside the rule rewards dropping a true one."""
    chosen, slopes = look.selected, np.zeros(len(look.selected))
    fitted = np.ones_like(chosen) if rule.as_published and look.fitted else chosen
    slopes[fitted], covariance = subjects.refit(look.subjects, fitted)
    covariance = covariance[np.ix_(chosen[fitted], chosen[fitted])]
    bound = float(_quantile(rule.level, len(covariance)))
    if look.stops(rule):  # stretched until its longest semi-axis is just the precision
        bound = rule.precision**2 / np.linalg.eigvalsh(covariance)[-1]
    return ConfidenceSet(slopes * chosen, covariance, chosen, bound)


def _quantile(level: float, degrees: int | Ints) -> Floats:
    """Of chi-square; NaN with no variables."""
    return np.where(degrees, chdtri(np.maximum(degrees, 1), 1 - level), np.nan)


def _by_evidence(fits: Fits) -> tuple[Ints, Floats]:
    """Each variable's turn by falling z, and Wald's statistic for dropping all but the first 0, 1, ..."""
    errors, each = np.sqrt(np.diagonal(fits.covariances, 0, 1, 2)), np.arange(len(fits.counts))[:, None]
    weakest = np.argsort(np.abs(fits.slopes) / errors)
    correlations = fits.covariances / errors[:, None] / errors[:, :, None]
    roots = np.linalg.cholesky(correlations[each[:, None], weakest[:, None], weakest[:, :, None]])
    whitened = np.linalg.solve(roots, (fits.slopes / errors)[each, weakest, None])[..., 0]
    return np.argsort(weakest[:, ::-1]), np.c_[np.cumsum(whitened**2, axis=1)[:, ::-1], np.zeros(len(errors))]


def _by_size(subjects: Subjects, fits: Fits) -> tuple[Ints, Floats]:
    """The paper's: turns by falling size, and the deviance with all but the first 0, 1, ... set to zero."""
    turn = np.argsort(np.argsort(-np.abs(fits.slopes)))
    deviances = np.zeros((len(turn), turn.shape[1] + 1))
    for at in np.flatnonzero(fits.converged):
        rows, slopes = subjects.first(fits.counts[at]), fits.slopes[at]
        deviances[at] = [-2 * rows.at(slopes * (turn[at] < kept)).log_likelihood for kept in range(len(slopes) + 1)]
    return turn, deviances
