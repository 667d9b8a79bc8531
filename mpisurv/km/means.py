"""Restricted means: the area under each group's curve up to a time, and the differences between groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.censoring.jumps import unit_weights
from mpisurv.censoring.risk_sets import Seen, StepWeights, sampling_weights
from mpisurv.censoring.stretches import stretches
from mpisurv.design.outcomes import Outcomes, Units
from mpisurv.inference.sandwich import robust_variance
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.parallel.comm import Comm

TILE_ROWS = 8192


@dataclass(frozen=True)
class Mean:
    """A restricted mean, or the difference of two, with a normal interval."""

    estimate: float
    standard_error: float
    lower: float
    upper: float

    @property
    def p(self) -> float:
        """Of the test that it is zero."""
        return ChiSquare((self.estimate / self.standard_error) ** 2, 1).p if self.standard_error > 0 else np.nan


@dataclass(frozen=True)
class RestrictedMeans:
    end: float
    level: float
    areas: Floats  # of each group
    covariance: Floats  # (groups, groups)

    @property
    def means(self) -> list[Mean]:
        return list(map(self._mean, self.areas, np.diag(self.covariance)))

    @property
    def differences(self) -> list[Mean]:
        """Each later group's mean, less the first's."""
        variances = np.diag(self.covariance) + self.covariance[0, 0] - 2 * self.covariance[0]
        return list(map(self._mean, self.areas - self.areas[0], variances))[1:]

    def _mean(self, estimate: float, variance: float) -> Mean:
        error = float(np.sqrt(np.maximum(variance, 0)))
        reach = NormalDist().inv_cdf((1 + self.level) / 2) * error
        return Mean(float(estimate), error, float(estimate - reach), float(estimate + reach))


def restricted_means(
    outcomes: Outcomes, membership: Ints, groups: int, end: float, level: float, comm: Comm
) -> RestrictedMeans:
    """From the rows, and so exact however the stored curves are thinned. Collective."""
    areas = np.empty(groups)
    greenwood = np.empty(groups)  # their variances, for independent subjects with one cause
    influence = np.empty(len(outcomes))
    for group in range(groups):
        rows = membership == group
        areas[group], greenwood[group], influence[rows] = _area(outcomes[rows], end, comm)
    if outcomes.units is None and outcomes.competing is None and not outcomes.is_weighted:
        return RestrictedMeans(end, level, areas, np.diag(greenwood))

    def tiles() -> Iterator[tuple[slice, Floats]]:
        """A column for each group, since a cluster or a survey's stratum may have rows in several."""
        for start in range(0, len(outcomes), TILE_ROWS):
            rows = slice(start, start + TILE_ROWS)
            yield rows, influence[rows, None] * (membership[rows, None] == np.arange(groups))

    return RestrictedMeans(end, level, areas, robust_variance(outcomes.units or Units(), tiles, groups, comm))


def _area(outcomes: Outcomes, end: float, comm: Comm) -> tuple[float, float, Floats]:
    """The area under 1 - F, Greenwood's variance of it, and each row's influence on it. Collective.

    At a step u, F rises by S(u-) d_k / Y, and the time lost by that x (end - u). With `later` the time lost at later
    steps, and g Greenwood's term, a row's influence on the time lost is its weight times the sum over steps of

        (end - u) S(u-) / Y x (has the event - at risk x d_k / Y)  -  later x (fails / (Y - d) - at risk x g)

    Where no event competes, the area from u to the end is (end - u) S(u) - later.
    """
    ended = outcomes.of_any_cause
    [stretch] = stretches(ended, comm, is_whole=True)
    sets = StepWeights.of(stretch, Seen.of(stretch, ended), sampling_weights(ended, comm))
    rise = sets.rise(outcomes.event)
    width = np.maximum(end - stretch.time[sets.is_step], 0)
    lost = width * rise
    later = np.cumsum(lost[::-1])[::-1] - lost + stretch.holders.after(lost.sum(), "sum")
    remaining = width * sets.share * sets.surviving - later

    influence = outcomes.event * sets.at_events(width * sets.share)
    influence -= ended.event * sets.at_events(later / np.where(sets.surviving > 0, sets.surviving, np.inf))
    influence -= sets.while_at_risk(lost / sets.at_risk - later * sets.greenwood)
    total, variance = stretch.holders.sum([lost.sum(), remaining**2 @ sets.greenwood])
    return end - total, variance, -unit_weights(outcomes) * influence
