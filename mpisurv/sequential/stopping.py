"""Adaptive shrinkage estimation: which variables matter after k subjects, and how well they are known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from mpisurv.arrays import Bools, Floats, Ints
from mpisurv.sequential.subjects import GrowingFits, Subjects
from mpisurv.settings import SequentialSettings


@dataclass(frozen=True)
class Look:
    """The state after some number of subjects."""

    subjects: int
    selected: Bools
    semi_axis: float = np.nan  # also when the fit failed, which early on just means "go on"
    settled: bool = False  # whether the selection is firm enough to stop on
    fitted: bool = False

    def stops(self, rule: SequentialSettings) -> bool:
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


@dataclass(frozen=True)
class _Ranking:
    """The order in which each fit would take its p variables."""

    places: Ints  # (fits, p): each variable's place in that order, from 0
    deviances: Floats  # (fits, p + 1): of keeping only the first 0, 1, ..., p, up to a constant for each fit


def looks_at(subjects: Subjects, fits: GrowingFits, rule: SequentialSettings) -> list[Look]:
    """One for each fit. They are worked out together, since each alone is less work than a NumPy call.

    With V the covariance of the selected slopes, and q the quantile of chi-square for their number, the confidence
    ellipsoid's longest semi-axis is sqrt(q * the largest eigenvalue of V).
    """
    selected, settled = _selection(subjects, fits, rule)
    selected &= fits.converged[:, None]
    settled &= fits.converged

    # Zeros in the rows and columns of the other variables leave the largest eigenvalue as it is.
    both_selected = selected[:, :, None] & selected[:, None, :]  # (fits, p, p)
    largest = np.linalg.eigvalsh(fits.covariances * both_selected)[:, -1]
    semi_axes = np.sqrt(_quantile(rule.level, selected.sum(axis=1)) * largest)
    by_fit = zip(
        fits.counts.tolist(), selected, semi_axes.tolist(), settled.tolist(), fits.converged.tolist(), strict=True
    )
    return [Look(*state) for state in by_fit]


def estimate_at(subjects: Subjects, look: Look, rule: SequentialSettings) -> ConfidenceSet:
    """Refitted on the selected variables, but only now: a refit inside the rule rewards dropping a true one."""
    selected = look.selected
    fitted = np.ones_like(selected) if rule.as_published and look.fitted else selected  # the paper does not refit
    slopes = np.zeros(len(selected))
    slopes[fitted], covariance = subjects.refit(look.subjects, fitted)
    covariance = covariance[np.ix_(selected[fitted], selected[fitted])]
    bound = float(_quantile(rule.level, len(covariance)))
    if look.stops(rule):  # stretched until its longest semi-axis is just the precision
        bound = rule.precision**2 / np.linalg.eigvalsh(covariance)[-1]
    return ConfidenceSet(slopes * selected, covariance, selected, bound)


def _quantile(level: float, degrees: int | Ints) -> Floats:
    """Of chi-square; NaN with no variables."""
    return np.where(degrees, chdtri(np.maximum(degrees, 1), 1 - level), np.nan)


def _selection(subjects: Subjects, fits: GrowingFits, rule: SequentialSettings) -> tuple[Bools, Bools]:
    """The variables that each fit selects, (fits, p), and whether its choice is settled, (fits,).

    The variables are ranked, and after n subjects the first m are kept, for the m with the least

        BIC(m) = deviance(m) + m log n.

    The choice is settled if twice that penalty makes the same one. The paper has no such test.
    """
    count, width = fits.slopes.shape
    if not rule.select:
        return np.ones((count, width), bool), np.ones(count, bool)
    ranking = _by_size(subjects, fits) if rule.as_published else _by_evidence(fits)
    penalties = np.outer(np.log(fits.counts), np.arange(width + 1))
    kept = np.argmin(ranking.deviances + penalties, axis=1)
    kept_if_stricter = np.argmin(ranking.deviances + 2 * penalties, axis=1)
    return ranking.places < kept[:, None], rule.as_published | (kept == kept_if_stricter)


def _by_evidence(fits: GrowingFits) -> _Ranking:
    """By falling |z|, for z = slope / standard error. Wald's statistic stands in for the deviance.

    Put the variables in order from the weakest, and factor the slopes' correlations as R = L L'. Dropping the d
    weakest has the statistic

        W(d) = z[:d]' R[:d, :d]^-1 z[:d].

    L is lower triangular, so R[:d, :d] = L[:d, :d] L[:d, :d]'. One solve, u = L^-1 z, therefore serves every d:

        W(d) = u[0]^2 + ... + u[d - 1]^2.

    Each array below has the fits along its first axis.
    """
    count, width = fits.slopes.shape
    errors = np.sqrt(np.diagonal(fits.covariances, axis1=1, axis2=2))  # (fits, p)
    z = fits.slopes / errors
    correlations = fits.covariances / errors[:, None, :] / errors[:, :, None]  # (fits, p, p)

    weakest_first = np.argsort(np.abs(z), axis=1)
    z = np.take_along_axis(z, weakest_first, axis=1)
    correlations = np.take_along_axis(correlations, weakest_first[:, :, None], axis=1)
    correlations = np.take_along_axis(correlations, weakest_first[:, None, :], axis=2)

    lower = np.linalg.cholesky(correlations)
    u = np.linalg.solve(lower, z[:, :, None])[:, :, 0]
    by_dropped = np.zeros((count, width + 1))  # W(0), ..., W(p)
    by_dropped[:, 1:] = np.cumsum(u**2, axis=1)

    strongest_first = weakest_first[:, ::-1]
    return _Ranking(places=np.argsort(strongest_first, axis=1), deviances=by_dropped[:, ::-1])


def _by_size(subjects: Subjects, fits: GrowingFits) -> _Ranking:
    """The paper's: by falling |slope|. The deviance is -2 log likelihood, with the dropped slopes set to zero."""
    count, width = fits.slopes.shape
    largest_first = np.argsort(-np.abs(fits.slopes), axis=1)
    places = np.argsort(largest_first, axis=1)
    deviances = np.zeros((count, width + 1))
    for fit in np.flatnonzero(fits.converged):
        rows = subjects.first(fits.counts[fit])
        for kept in range(width + 1):
            slopes = fits.slopes[fit] * (places[fit] < kept)
            deviances[fit, kept] = -2 * rows.at(slopes).log_likelihood
    return _Ranking(places, deviances)
