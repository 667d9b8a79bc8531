"""The variances of curves at each step: the infinitesimal jackknife, as in R's `survfit`.

A row's influence is its weight times the curve's derivative in that weight, and the variance is the sum of the squares
of the units' influences. Rows that are independent, and at risk from the start, need only running sums. Others need
`jumps.py`, and all the times at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.censoring.jumps import StepGains, covariance_by_jumps, unit_weights
from mpisurv.censoring.risk_sets import RowWeights, StepWeights
from mpisurv.design.outcomes import Outcomes
from mpisurv.parallel.comm import Comm


@dataclass(frozen=True)
class Jackknife:
    """For the stretches of one sweep, whose event is that of any cause. Every method is collective."""

    needs_jumps: bool  # and so a sweep of one stretch
    squares: RowWeights | None  # otherwise the rows' squared weights, unless each subject counts as one

    @classmethod
    def of(cls, outcomes: Outcomes, comm: Comm) -> Self:
        units = outcomes.units
        if outcomes.entry is not None or (units and not units.are_rows):
            return cls(True, None)
        if outcomes.weight is None or (outcomes.is_counted and not units):
            return cls(False, None)
        return cls(False, RowWeights.of(lambda rows: np.square(outcomes.weights[rows]), comm))

    def log_survival_variance(self, sets: StepWeights) -> Floats:
        """Of the log of the Kaplan-Meier curve."""
        own, drift = _on_log_survival(sets)
        covariance = self._covariance(sets, [sets.stretch.rows.event], [StepGains([own], drift)])
        return np.maximum(covariance[0, 0], 0)

    def incidence_variance(self, sets: StepWeights, is_of_cause: Bools, rise: Floats) -> Floats:
        """Of the Aalen-Johansen curve F = sum S(u-) d_k / Y, given its `rise` from the stretch's rows of a cause.

        With L the influence on -log S, that on F is K + (1 - F) L, where K gains S(u-) x the influence on d_k / Y,
        less (1 - F(u)) x the gain in L. With one cause K is zero, and this is the Kaplan-Meier curve's.
        """
        spared = 1 - sets.stretch.sum_through(rise)
        own, drift = _on_log_survival(sets)
        per_row = rise / sets.at_risk
        of_other_cause = -(per_row + spared * own)
        k = StepGains([sets.share + of_other_cause, of_other_cause], per_row - spared * drift)
        failed = [is_of_cause, sets.stretch.rows.event & ~is_of_cause]
        v = self._covariance(sets, failed, [k, StepGains([own, own], drift)])
        return np.maximum(v[0, 0] + 2 * spared * v[0, 1] + spared**2 * v[1, 1], 0)

    def _covariance(self, sets: StepWeights, failed: Sequence[Bools], influences: Sequence[StepGains]) -> Floats:
        """(m, m, steps), from m influences and the rows that fail in each way.

        Before a step, an independent row at risk has the influence -w Q, where Q is the sum of the earlier drift q.
        With D and B the sums of w^2 over those that fail there in one way, and over those that survive, it gains

            B (q q' + q Q' + Q q')  +  the sum over the ways of  D (own own' - own Q' - Q own')
        """
        if self.needs_jumps:
            return covariance_by_jumps(sets, failed, influences)
        stretch = sets.stretch
        surviving = sets.surviving
        if self.squares:
            surviving = np.where(surviving > 0, self.squares.surviving(stretch)[sets.is_step], 0)
        squares = np.square(unit_weights(stretch.rows))
        failing = [sets.ending(squares * way) for way in failed]
        drifted = [stretch.sum_before(each.drift) for each in influences]

        covariance = np.empty((len(influences), len(influences), len(surviving)))
        for j, k in combinations_with_replacement(range(len(influences)), 2):
            one, other = influences[j], influences[k]
            gain = surviving * (one.drift * (other.drift + drifted[k]) + drifted[j] * other.drift)
            for weight, own, others in zip(failing, one.own, other.own, strict=True):
                gain += weight * (own * (others - drifted[k]) - drifted[j] * others)
            covariance[j, k] = covariance[k, j] = stretch.sum_through(gain)
        return covariance


def _on_log_survival(sets: StepWeights) -> tuple[Floats, Floats]:
    """A step adds log Y - log (Y - d) to -log S. So own = 1 / Y, and drift = d / (Y (Y - d))."""
    return 1 / sets.at_risk, sets.greenwood
