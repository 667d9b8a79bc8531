"""The Buckley-James fit: the fixed point of "impute the censored log times, then least squares".

With r = log time - ybar - (x - xbar) @ b, and each censored r replaced by its mean under the Kaplan-Meier law of all
of them, the slopes b solve

    score = sum of weight (x - xbar) imputed = 0.

A plain step would add G^-1 score to b, with G a Gram matrix. Anderson's method mixes the last few such steps.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mpisurv.arrays import Floats
from mpisurv.censoring.imputation import ResidualLaw, residual_law
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_estimable, require_varied_times
from mpisurv.data.passes import event_and_all_moments
from mpisurv.design.outcomes import Outcomes
from mpisurv.job import progress
from mpisurv.numerics.fixed_point import Anderson
from mpisurv.numerics.moments import Moments

TOLERANCE = 1e-4  # on the squared score statistic: about 0.01 standard errors
MAX_STEPS = 100
PLAIN_STEPS = 30  # after so many steps, or so many that stalled, the law is smoothed
STALLED_STEPS = 4
LONGEST_MOVE = 0.25  # root-mean-square change in the fit, in standard deviations of log time


@dataclass(frozen=True)
class Iterate:
    """What some slopes imply."""

    slopes: Floats
    law: ResidualLaw
    imputed_mean: float
    imputed_variance: float
    score: Floats  # (p,)


@dataclass(frozen=True)
class BuckleyJames:
    moments: Moments  # of [x, log time], over all rows
    events: Moments  # and over those with an event
    last: Iterate
    logged: Outcomes  # of this rank's rows
    residuals: Outcomes  # theirs, at the last step
    steps: int
    converged: bool

    @property
    def level(self) -> float:
        """The fitted value at the mean of x."""
        return float(self.moments.mean[-1]) + self.last.law.mean + self.last.imputed_mean

    @property
    def response(self) -> Floats:
        """This rank's log times, with the censored ones imputed."""
        response = self.last.law.imputed(self.residuals)
        response += self.last.law.mean
        response -= self.residuals.time
        response += self.logged.time
        return response


def buckley_james(blocks: Blocks, logged: Outcomes) -> BuckleyJames:
    """Two passes over x a step, with one Allreduce of histograms and one of the score. Collective."""
    events, everyone = event_and_all_moments(blocks, logged.time, logged)
    require_estimable(events, blocks.schema, everyone, events)
    require_varied_times(everyone)

    # G = L L' is the event rows' Gram matrix, scaled up. With all rows', one wild censored x would fake convergence.
    # The iteration is on the point L' b, and starts from least squares on the events.
    scaled_up = everyone.weight / events.weight
    factor = np.linalg.cholesky(events.scatter[:-1, :-1] * scaled_up)
    point = solve_triangular(factor, events.scatter[:-1, -1] * scaled_up, lower=True)
    deviation = float(everyone.spread[-1])  # of log time
    search = _Search(point, LONGEST_MOVE * deviation * np.sqrt(everyone.weight))

    for steps in range(1, MAX_STEPS + 1):
        with progress.stage(f"step {steps}"):
            slopes = solve_triangular(factor, search.point, lower=True, trans="T")
            last, residuals = _iterate(blocks, logged, everyone, slopes, search.is_smooth)
        step = solve_triangular(factor, last.score, lower=True)
        statistic = step @ step / max(last.imputed_variance, 1e-16 * deviation**2)
        statistic, next_point = blocks.comm.broadcast((statistic, search.anderson.next_point(search.point, step)))
        if statistic < TOLERANCE:
            break
        search.move(next_point, statistic, steps)
    return BuckleyJames(everyone, events, last, logged, residuals, steps, converged=bool(statistic < TOLERANCE))


class _Search:
    """Where the iteration stands.

    Ties and few events make the score chatter. Chatter magnifies rounding, until the order of the rows shows in the
    answer. So as soon as progress stalls, the search starts afresh from its best point, with a smoothed score.
    """

    def __init__(self, point: Floats, longest_move: float) -> None:
        self.point = point
        self.anderson = Anderson(longest_move)
        self.is_smooth = False
        self._longest_move = longest_move
        self._best_point = point
        self._least_statistic = np.inf
        self._stalls = 0

    def move(self, next_point: Floats, statistic: float, steps: int) -> None:
        """The statistic is that of the point that is left."""
        if statistic < self._least_statistic:
            self._least_statistic = statistic
            self._best_point = self.point
        elif statistic > self._least_statistic:
            self._stalls += 1
        self.point = next_point
        if not self.is_smooth and (self._stalls == STALLED_STEPS or steps >= PLAIN_STEPS):
            self.point = self._best_point
            self.anderson = Anderson(self._longest_move)
            self.is_smooth = True


def _iterate(
    blocks: Blocks, logged: Outcomes, everyone: Moments, slopes: Floats, smooth: bool
) -> tuple[Iterate, Outcomes]:
    """And the residuals. Each tile is imputed while it is in cache, so that little is as long as the data."""
    centre = everyone.mean[:-1]
    fitted = passes.linear_predictor(blocks, centre, slopes)
    fitted += everyone.mean[-1]
    residuals = logged.minus(fitted)
    law = residual_law(residuals, blocks.comm, smooth)

    score = np.zeros(len(slopes))
    total = squares = 0.0
    for rows, x in blocks.stored_tiles():
        imputed = law.imputed(residuals[rows])
        weighted = imputed if logged.weight is None else imputed * logged.weight[rows]
        blocks.products.add_weighted_rows(x, centre, weighted, score)
        total += weighted.sum()
        squares += float(weighted @ imputed)
    sums = blocks.comm.sum(np.r_[total, squares, score])
    mean, mean_square = sums[:2] / everyone.weight
    return Iterate(slopes, law, mean, mean_square - mean**2, score=sums[2:]), residuals
