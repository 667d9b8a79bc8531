"""The default's treatment of censoring: the largest Buckley-James model, with a spread that varies if it must."""

from dataclasses import dataclass, replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.averaging import location_scale as scaled
from mpisurv.averaging.buckley_james import MAX_STEPS, BuckleyJames, buckley_james
from mpisurv.averaging.influence import freedom, unit_noun
from mpisurv.averaging.methods import AveragingSettings
from mpisurv.averaging.spread_columns import SpreadColumns
from mpisurv.averaging.standard_errors import sandwich, sandwich_with_spread
from mpisurv.averaging.subsample import Subsample, subsample
from mpisurv.averaging.treatments import SHORT_FOLLOW_UP, Problem, column_terms
from mpisurv.censoring.imputation import ResidualLaw
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.job import progress
from mpisurv.model.fit import Remarks, SpreadFindings
from mpisurv.model.spread import Spread
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.quadratic import Scaling
from mpisurv.wording import option

SPREAD_P = 0.01  # below which the spread is taken to vary
EVENTS_PER_COEFFICIENT = 10  # of the slopes and the spread together
FEWEST_EVENTS, AMPLE_EVENTS = 5, 100  # behind each part of the spread: at first, and then if that fit fails
IDLE = 5.0  # standard deviations of the errors, below the least residual of an event
UNITS_PER_COEFFICIENT, SPARE_UNITS = 2, 10  # of the spread. A robust score statistic cannot pass the number of units.
MOST_SPREAD_COLUMNS = 300  # the test's cost grows with their square


@dataclass(frozen=True)
class _Largest:
    """The fitted value is level + (x - centre) @ slopes."""

    centre: Floats
    level: float
    slopes: Floats
    law: ResidualLaw
    imputed_variance: float
    moments: Moments  # of x, weighted by `weight`
    response: Floats  # this rank's log times, with the censored ones imputed
    weight: Floats
    spread: Spread | None = None
    covariance: Floats | None = None


def imputed(blocks: Blocks, settings: AveragingSettings, remarks: Remarks) -> Problem:
    """Least squares on log times whose censored ones are imputed, with each weight over the square of the spread."""
    blocks = _weighed_in_events(blocks)
    logged = blocks.logged()
    with progress.stage("imputing"):
        fit = buckley_james(blocks, logged)
    last = fit.last
    largest = _Largest(
        fit.moments.mean[:-1],
        fit.level,
        last.slopes,
        last.law,
        last.imputed_variance,
        fit.moments,
        fit.response,
        logged.weights,
    )
    remarks.details["steps"] = fit.steps
    findings = None
    if fit.converged:
        with progress.stage("standard errors"):
            sample = subsample(blocks, fit)
        with progress.stage("spread"):
            largest, findings = _with_spread(blocks, fit, sample, largest, settings, remarks)
        if largest.spread is None:
            with progress.stage("standard errors"):
                largest = replace(largest, covariance=sandwich(blocks, sample, fit))
    else:
        remarks.not_converged(
            f"The Buckley-James iteration did not converge in {MAX_STEPS} steps. Try fewer covariates."
        )
    largest = _without_idle_rows(blocks, fit, largest)
    _assume(remarks, largest, logged.entry is not None)

    scaling = Scaling(largest.centre, largest.moments.spread[:-1], largest.level, column_terms(blocks))
    squares = scaling.least_squares(largest.moments)
    squares.gram[0, 1:] = squares.gram[1:, 0] = 0  # the level at this centre does not depend on the slopes
    solution = np.append(0.0, largest.slopes * scaling.scale)
    cross = squares.gram @ solution  # at the fixed point, least squares on the imputed times gives the fit back
    loss = replace(squares, cross=cross, offset=solution @ cross + fit.moments.weight * largest.imputed_variance)
    loss = loss.with_variance(_variance(largest, loss.gram, scaling.scale, blocks.sample.events))
    problem = Problem("the mean of log time", logged, largest.response, largest.weight, scaling, loss)
    return replace(problem, covariance=largest.covariance, spread=largest.spread, spread_findings=findings)


def _weighed_in_events(blocks: Blocks) -> Blocks:
    """With weights of sampling whose mean over the events is one. Collective.

    Steps, tolerances and the spread's ridge are all measured in events, which a case-cohort design weighs lightly.
    """
    outcomes = blocks.outcomes
    if not (outcomes.is_weighted and blocks.sample.events):
        return blocks
    total = blocks.comm.broadcast(blocks.comm.sum(outcomes.weights.sum(where=outcomes.event)))
    return replace(blocks, outcomes=replace(outcomes, weight=outcomes.weights * (blocks.sample.events / total)))


def _without_idle_rows(blocks: Blocks, fit: BuckleyJames, largest: _Largest) -> _Largest:
    """A row that was censored long before any event could be expected tells nothing, and so has not moved the fit.

    But with a wild covariate it would be most of the Gram matrix, and so of the penalty on every term. Collective.
    """
    residuals = fit.residuals
    least_event = -blocks.comm.max(-residuals.time.min(where=residuals.event, initial=np.inf))
    is_idle = residuals.time < least_event - IDLE * np.sqrt(fit.last.law.variance)
    if not blocks.comm.any(is_idle.any()):
        return largest
    weight = largest.weight * ~is_idle
    [parts] = passes.part_moments(blocks, largest.response, [weight])
    moments = passes.pooled(blocks, parts)
    level = largest.level + float((moments.mean[:-1] - largest.centre) @ largest.slopes)
    return replace(largest, centre=moments.mean[:-1], level=level, moments=moments, weight=weight)


def _variance(largest: _Largest, gram: Floats, scale: Floats, events: int) -> float:
    """What a useless column takes from the loss, on average: trace(gram covariance) / p."""
    covariance = largest.covariance
    if covariance is not None and len(scale) and np.isfinite(covariance).all():
        return float(scale @ (gram[1:, 1:] * covariance[1:, 1:]) @ scale) / len(scale)
    # Without a sandwich, a rough guess: imputed residuals vary less than the errors do, while the slopes vary more.
    return largest.law.variance**2 / max(largest.imputed_variance, 1e-100) * events / (events - len(gram))


def _with_spread(
    blocks: Blocks,
    fit: BuckleyJames,
    sample: Subsample,
    constant: _Largest,
    settings: AveragingSettings,
    remarks: Remarks,
) -> tuple[_Largest, SpreadFindings | None]:
    """The `constant` fit, unless a test says that the spread varies. Collective."""
    width, events = len(constant.slopes), _effective_events(blocks)
    is_exact = blocks.comm.broadcast(fit.last.law.variance < 1e-12)
    if settings.spread == "constant" or not width or is_exact:
        return constant, None
    if width > MOST_SPREAD_COLUMNS:
        return constant, SpreadFindings(why_constant=f"It is not tested with over {MOST_SPREAD_COLUMNS} columns.")
    columns = SpreadColumns.of(sample.blocks, fit.moments, FEWEST_EVENTS)
    if events < (needed := EVENTS_PER_COEFFICIENT * (width + columns.rank)):
        worth = f", and with their weights these are worth {events:,.0f}" if blocks.outcomes.is_weighted else ""
        return constant, SpreadFindings(why_constant=f"A test of that would need {needed:,} events{worth}.")
    if not columns.rank:
        return constant, SpreadFindings(why_constant="Too few events carry any column for a test of that.")
    if (lacking := UNITS_PER_COEFFICIENT * columns.rank + SPARE_UNITS - freedom(blocks)) > 0:
        why = f"A test of that would need {(blocks.sample.units or 0) + lacking:,.0f} {unit_noun(blocks)}."
        return constant, SpreadFindings(why_constant=why)
    start = scaled.Estimate(columns, fit.level, fit.last.slopes, np.zeros(len(columns)))
    test = scaled.spread_test(blocks, fit, sample, start)
    if not test.p < SPREAD_P:
        return constant, SpreadFindings(test)

    found, steps = scaled.location_scale(blocks, sample, start)
    if found is None and (columns := SpreadColumns.of(sample.blocks, fit.moments, AMPLE_EVENTS)).rank < test.df:
        found, steps = scaled.location_scale(blocks, sample, replace(start, columns=columns))
    remarks.details["spread_steps"] = steps
    if found is None or not columns.rank:
        remarks.warnings.append(
            "The spread of log time depends on the covariates, but the fit that allows for that did not converge. "
            "This one takes it as constant, so its slopes may be biased. Very coarse times or a curved effect can do "
            f"that: try {option('splines', True)}, or fewer covariates."
        )
        return constant, SpreadFindings(test, "A test says that it is not, but that fit failed: see the warnings.")
    covariance, spread_covariance = sandwich_with_spread(blocks, sample, found)
    offsets = 0.0 if blocks.offset is None else float(blocks.comm.sum(blocks.outcomes.weights @ blocks.offset))
    ranking_time = float(np.exp(fit.moments.mean[-1] + offsets / fit.moments.weight))
    spread = blocks.comm.broadcast(replace(found.estimate.spread, ranking_time=ranking_time))
    effects = dict(zip(blocks.schema.columns, columns.effects(spread, spread_covariance), strict=True))
    largest = replace(_weighted(blocks, found, fit.moments.weight), covariance=covariance, spread=spread)
    return largest, SpreadFindings(test, effects=effects)


def _effective_events(blocks: Blocks) -> float:
    """How many of equal weight would tell as much (Kish). Collective."""
    outcomes = blocks.outcomes
    if not outcomes.is_weighted:
        return blocks.sample.events
    weight = outcomes.weights[outcomes.event]
    total, squares = blocks.comm.broadcast(blocks.comm.sum([weight.sum(), weight @ weight]))
    return total**2 / squares


def _weighted(blocks: Blocks, fit: scaled.LocationScale, total_weight: float) -> _Largest:
    """Collective."""
    estimate = fit.estimate
    residuals, spreads = estimate.residuals(blocks)
    imputed = fit.law.imputed(residuals)
    imputed_variance = float(blocks.comm.sum((imputed * residuals.weights) @ imputed)) / total_weight
    response = blocks.logged().time + spreads * (imputed - residuals.time)
    del residuals, imputed
    weight = spreads**-2
    weight *= blocks.outcomes.weights
    [parts] = passes.part_moments(blocks, response, [weight])
    level = estimate.level + float((fit.centre - estimate.columns.centre) @ estimate.slopes)
    moments = passes.pooled(blocks, parts)
    return _Largest(fit.centre, level, estimate.slopes, fit.law, imputed_variance, moments, response, weight)


def _assume(remarks: Remarks, largest: _Largest, late_entry: bool) -> None:
    law = "one error law, of any shape, for all of them" if largest.spread is None else "one shape of error law"
    remarks.assumptions += [
        f"Log time is linear in the terms, with {law}.",
        "Given the covariates, censoring says nothing about the time of the event.",
    ]
    if late_entry:
        remarks.assumptions.append(
            "Given the covariates, late entry says nothing about the time of the event. Times before enough rows "
            "have entered are unseen, so the intercept and the curves are for those who outlast them."
        )
    if (left := largest.law.survival[-1]) > SHORT_FOLLOW_UP:
        others = (
            "Time ratios and survival curves do not depend on it."
            if largest.spread is None
            else "The time ratios are those of that understated mean. Survival curves within follow-up are sound."
        )
        remarks.assumptions.append(
            f"The top {left:.0%} of the error law lies beyond follow-up, so the intercept understates the mean "
            f"log time. {others}"
        )
