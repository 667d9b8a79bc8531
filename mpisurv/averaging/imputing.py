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
from mpisurv.numerics.quadratic import Quadratic, Scaling
from mpisurv.wording import option

SPREAD_P = 0.01  # below which the spread is taken to vary
EVENTS_PER_COEFFICIENT = 10  # of the slopes and the spread together
FEWEST_EVENTS = 5  # behind each part of the spread
AMPLE_EVENTS = 100  # the same, if that fit fails
IDLE = 5.0  # standard deviations of the errors, below the least residual of an event
UNITS_PER_COEFFICIENT = 2  # of the spread. A robust score statistic cannot pass the number of units.
SPARE_UNITS = 10
MOST_SPREAD_COLUMNS = 300  # the test's cost grows with their square


@dataclass(frozen=True)
class _Largest:
    """The model with every term, whose fitted value is level + (x - centre) @ slopes."""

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
    remarks.details["steps"] = fit.steps
    if fit.converged:
        largest, findings = _with_errors(blocks, fit, settings, remarks)
    else:
        remarks.not_converged(
            f"The Buckley-James iteration did not converge in {MAX_STEPS} steps. Try fewer covariates."
        )
        largest = _of_constant_spread(fit, covariance=None)
        findings = None
    largest = _without_idle_rows(blocks, fit, largest)
    _assume(remarks, largest, late_entry=logged.entry is not None)

    scaling = Scaling(largest.centre, largest.moments.spread[:-1], largest.level, column_terms(blocks))
    loss = _loss(largest, scaling, fit.moments.weight)
    return Problem(
        "the mean of log time",
        logged,
        largest.response,
        largest.weight,
        scaling,
        loss.with_variance(_variance(largest, loss.gram, scaling.scale, blocks.sample.events)),
        covariance=largest.covariance,
        spread=largest.spread,
        spread_findings=findings,
    )


def _loss(largest: _Largest, scaling: Scaling, total_weight: float) -> Quadratic:
    """(b - B)' G (b - B) + the imputed residuals' sum of squares, with B the largest fit and G its Gram matrix.

    That is least squares on the imputed times, which at the fixed point gives the fit back.
    """
    squares = scaling.least_squares(largest.moments)
    squares.gram[0, 1:] = squares.gram[1:, 0] = 0  # the level at this centre does not depend on the slopes
    solution = np.append(0.0, largest.slopes * scaling.scale)
    cross = squares.gram @ solution
    return replace(squares, cross=cross, offset=solution @ cross + total_weight * largest.imputed_variance)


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
    least_event, _ = blocks.comm.extent(np.where(residuals.event, residuals.time, np.inf))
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


def _with_errors(
    blocks: Blocks, fit: BuckleyJames, settings: AveragingSettings, remarks: Remarks
) -> tuple[_Largest, SpreadFindings | None]:
    """The same fit, or one whose spread varies if a test says that it does; with its covariance. Collective."""
    with progress.stage("standard errors"):
        sample = subsample(blocks, fit)
    findings = None
    with progress.stage("spread"):
        is_exact = blocks.comm.broadcast(fit.last.law.variance < 1e-12)
        if settings.spread == "auto" and blocks.schema.columns and not is_exact:
            largest, findings = _with_spread(blocks, fit, sample, remarks)
            if largest:
                return largest, findings
    with progress.stage("standard errors"):
        return _of_constant_spread(fit, sandwich(blocks, sample, fit)), findings


def _with_spread(
    blocks: Blocks, fit: BuckleyJames, sample: Subsample, remarks: Remarks
) -> tuple[_Largest | None, SpreadFindings]:
    """There is no fit if the spread is to stay constant. Collective."""
    if len(fit.last.slopes) > MOST_SPREAD_COLUMNS:
        return None, SpreadFindings(why_constant=f"It is not tested with over {MOST_SPREAD_COLUMNS} columns.")
    columns = SpreadColumns.of(sample.blocks, fit.moments, FEWEST_EVENTS)
    if why := _why_untested(blocks, columns):
        return None, SpreadFindings(why_constant=why)
    start = scaled.SlopesAndSpreads(columns, fit.level, fit.last.slopes, np.zeros(len(columns)))
    test = scaled.spread_test(blocks, fit, sample, start)
    if not test.p < SPREAD_P:
        return None, SpreadFindings(test)

    found, steps = scaled.location_scale(blocks, sample, start)
    if found is None:
        columns = SpreadColumns.of(sample.blocks, fit.moments, AMPLE_EVENTS)
        if columns.rank < test.df:
            found, steps = scaled.location_scale(blocks, sample, replace(start, columns=columns))
    remarks.details["spread_steps"] = steps
    if found is None or not columns.rank:
        remarks.warnings.append(
            "The spread of log time depends on the covariates, but the fit that allows for that did not converge. "
            "This one takes it as constant, so its slopes may be biased. Very coarse times or a curved effect can do "
            f"that: try {option('splines', True)}, or fewer covariates."
        )
        return None, SpreadFindings(test, "A test says that it is not, but that fit failed: see the warnings.")

    covariance, spread_covariance = sandwich_with_spread(blocks, sample, found)
    spread = blocks.comm.broadcast(replace(found.coefficients.spread, ranking_time=_typical_time(blocks, fit)))
    effects = dict(zip(blocks.schema.columns, columns.effects(spread, spread_covariance), strict=True))
    largest = replace(_of_varying_spread(blocks, fit, found), covariance=covariance, spread=spread)
    return largest, SpreadFindings(test, effects=effects)


def _why_untested(blocks: Blocks, columns: SpreadColumns) -> str | None:
    """Why these data cannot bear a test of the spread, if they cannot. Collective."""
    events = _effective_events(blocks)
    needed = EVENTS_PER_COEFFICIENT * (len(columns.centre) + columns.rank)
    if events < needed:
        worth = f", and with their weights these are worth {events:,.0f}" if blocks.outcomes.is_weighted else ""
        return f"A test of that would need {needed:,} events{worth}."
    if not columns.rank:
        return "Too few events carry any column for a test of that."
    lacking = UNITS_PER_COEFFICIENT * columns.rank + SPARE_UNITS - freedom(blocks)
    if lacking > 0:
        return f"A test of that would need {(blocks.sample.units or 0) + lacking:,.0f} {unit_noun(blocks)}."
    return None


def _typical_time(blocks: Blocks, fit: BuckleyJames) -> float:
    """The geometric mean of the times, which the fit has seen without any offset. Collective."""
    offsets = 0.0 if blocks.offset is None else float(blocks.comm.sum(blocks.outcomes.weights @ blocks.offset))
    return float(np.exp(fit.moments.mean[-1] + offsets / fit.moments.weight))


def _effective_events(blocks: Blocks) -> float:
    """How many of equal weight would tell as much (Kish). Collective."""
    outcomes = blocks.outcomes
    if not outcomes.is_weighted:
        return blocks.sample.events
    weight = outcomes.weights[outcomes.event]
    total, squares = blocks.comm.broadcast(blocks.comm.sum([weight.sum(), weight @ weight]))
    return total**2 / squares


def _of_constant_spread(fit: BuckleyJames, covariance: Floats | None) -> _Largest:
    return _Largest(
        fit.moments.mean[:-1],
        fit.level,
        fit.last.slopes,
        fit.last.law,
        fit.last.imputed_variance,
        fit.moments,
        fit.response,
        fit.logged.weights,
        covariance=covariance,
    )


def _of_varying_spread(blocks: Blocks, constant: BuckleyJames, fit: scaled.LocationScale) -> _Largest:
    """With s a row's spread and r its standardised residual, its weight is divided by s^2, and

        response = log time + s (imputed r - r).

    Collective.
    """
    coefficients = fit.coefficients
    residuals, spreads = coefficients.residuals(blocks)
    response = fit.law.imputed(residuals)
    squares = np.einsum("i,i,i", residuals.weights, response, response)  # with no array as long as the data
    imputed_variance = float(blocks.comm.sum(squares)) / constant.moments.weight
    response -= residuals.time
    response *= spreads
    response += constant.logged.time
    del residuals
    weight = blocks.outcomes.weights / spreads**2
    [parts] = passes.part_moments(blocks, response, [weight])
    moments = passes.pooled(blocks, parts)
    level = coefficients.level + float((fit.centre - coefficients.columns.centre) @ coefficients.slopes)
    return _Largest(fit.centre, level, coefficients.slopes, fit.law, imputed_variance, moments, response, weight)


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
