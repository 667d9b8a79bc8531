"""The Buckley-James fit: the fixed point of "impute the censored log times, then least squares"."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mpisurv.arrays import Floats
from mpisurv.censoring.imputation import ResidualLaw, residual_law
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_estimable, require_varied_times
from mpisurv.design.outcomes import Outcomes
from mpisurv.job import progress
from mpisurv.numerics.fixed_point import Anderson
from mpisurv.numerics.moments import Moments

TOLERANCE = 1e-4  # on the squared score statistic: about 0.01 standard errors
STALLED_STEPS, PLAIN_STEPS, MAX_STEPS = 4, 30, 100
LONGEST_MOVE = 0.25  # root-mean-square change in the fit, in standard deviations of log time


@dataclass(frozen=True)
class Iterate:
    """What some slopes imply. Residuals are log time - (x - xbar) @ slopes - ybar."""

    slopes: Floats
    law: ResidualLaw
    imputed_mean: float
    imputed_variance: float
    score: Floats  # the weighted sum of (x - xbar) * imputed


@dataclass(frozen=True)
class BuckleyJames:
    moments: Moments  # of [x, log time], over all rows
    events: Moments
    last: Iterate
    response: Floats  # this rank's log times, with the censored ones imputed
    residuals: Outcomes  # of this rank's rows, at the last step
    steps: int
    converged: bool

    @property
    def level(self) -> float:
        """The fitted value at the mean of x."""
        return float(self.moments.mean[-1]) + self.last.law.mean + self.last.imputed_mean


def buckley_james(blocks: Blocks, logged: Outcomes) -> BuckleyJames:
    """Two passes over x a step, with one Allreduce of histograms and one of the score. Collective."""
    events, everyone = passes.event_and_all_moments(blocks, logged.time, logged)
    require_estimable(events, blocks.schema, everyone, events)

    require_varied_times(everyone)

    # Steps are measured by the event rows' Gram matrix. With all rows', one wild censored x fakes convergence.
    factor = np.linalg.cholesky(events.scatter[:-1, :-1] * (everyone.weight / events.weight))
    point = solve_triangular(factor, events.scatter[:-1, -1] * (everyone.weight / events.weight), lower=True)
    spread = float(everyone.spread[-1])
    longest_move = LONGEST_MOVE * spread * np.sqrt(everyone.weight)

    anderson, smooth = Anderson(longest_move), False
    best_point, least, stalled, response = point, np.inf, 0, np.empty(len(blocks))
    for steps in range(1, MAX_STEPS + 1):
        # Ties and few events make the score chatter. Chatter magnifies rounding, until the order of
        # the rows shows in the answer, so go on with a smoothed score as soon as progress stalls.
        if not smooth and (stalled == STALLED_STEPS or steps > PLAIN_STEPS):
            anderson, point, smooth = Anderson(longest_move), best_point, True
        with progress.stage(f"step {steps}"):
            slopes = solve_triangular(factor, point, lower=True, trans="T")
            last, residuals = _iterate(blocks, logged, everyone, slopes, smooth, response)
        step = solve_triangular(factor, last.score, lower=True)
        statistic = step @ step / max(last.imputed_variance, 1e-16 * spread**2)
        statistic, next_point = blocks.comm.broadcast((statistic, anderson.next_point(point, step)))
        if statistic < TOLERANCE:
            break
        stalled += statistic > least
        if statistic < least:
            best_point, least = point, statistic
        point = next_point
        if steps < MAX_STEPS:
            del residuals  # so that two sets are never held at once
    return BuckleyJames(everyone, events, last, response, residuals, steps, converged=bool(statistic < TOLERANCE))


def _iterate(
    blocks: Blocks, logged: Outcomes, everyone: Moments, slopes: Floats, smooth: bool, response: Floats
) -> tuple[Iterate, Outcomes]:
    """Fills in `response`. Each tile is imputed while it is in cache, so that little is as long as the data."""
    centre, score, sums = everyone.mean[:-1], np.zeros(len(slopes)), np.zeros(2)
    fitted = passes.linear_predictor(blocks, centre, slopes)
    fitted += everyone.mean[-1]
    residuals = logged.minus(fitted)
    law = residual_law(residuals, blocks.comm, smooth)
    for rows, x in blocks.stored_tiles():
        imputed = law.imputed(residuals[rows])
        weighted = imputed if logged.weight is None else imputed * logged.weight[rows]
        blocks.products.add_weighted_rows(x, centre, weighted, score)
        sums += weighted.sum(), weighted @ imputed
        response[rows] = fitted[rows] + law.mean + imputed
    totals = blocks.comm.sum(np.append(score, sums / everyone.weight))
    return Iterate(slopes, law, totals[-2], totals[-1] - totals[-2] ** 2, totals[:-2]), residuals
