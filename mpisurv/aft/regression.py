"""Weibull, log-normal and log-logistic regression, as R's `survreg`."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpisurv.aft.likelihood import CONSTANT, PRECISION, SLOPES, Derivatives, Likelihood
from mpisurv.aft.residuals import row_residuals
from mpisurv.arrays import Floats
from mpisurv.averaging.candidates import require_few_subsets
from mpisurv.averaging.likelihoods import average_likelihood
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_estimable, require_varied_times
from mpisurv.data.margins import checked_margins
from mpisurv.data.validation import require_positive_times
from mpisurv.design.schema import Schema
from mpisurv.inference.scores import InPlace, RowScores
from mpisurv.job import progress
from mpisurv.kernels.error_laws import LAWS
from mpisurv.metrics.apparent import fitted_concordance
from mpisurv.model.curve_errors import ParametricErrors
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.fit import Detail, Fit, Remarks
from mpisurv.model.likelihood_fits import (
    Inference,
    design_effect,
    independent_censoring,
    keeps_bands,
    not_converged,
    warm_start_sample,
)
from mpisurv.model.model import Model, named
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.moments import Moments
from mpisurv.numerics.newton import Maximum, maximise
from mpisurv.settings import DISTRIBUTIONS, AftSettings

TARGET = "the log of the median time"
WEIBULL_TARGET = "the log of the time by which 63% fail"

# The places in an estimate as users know it, which is [level, slopes, log sigma].
LEVEL, EFFECTS, LOG_SCALE = 0, slice(1, -1), -1
COEFFICIENTS = slice(0, -1)


def aft(blocks: Blocks, settings: AftSettings, detail: Detail = Detail.SUMMARY) -> Fit:
    """Collective: every rank returns the same, but for any residuals of its own rows."""
    comm, schema, remarks = blocks.comm, blocks.schema, Remarks()
    require_few_subsets(schema, settings.averaging)
    require_positive_times(blocks)
    sample = warm_start_sample(blocks)
    origin, _, scale = checked_margins(blocks, sample, lambda rows: rows.logged().time, partial(_check, schema))
    likelihood = Likelihood(blocks, blocks.logged(), LAWS[settings.distribution], origin, scale)
    with progress.stage("fitting"):
        best = _maximum(likelihood, sample)
    remarks.details |= {"distribution": settings.distribution, "steps": best.steps}
    remarks.assumptions += _assumptions(blocks, settings)

    centre, spread = origin[:-1], scale[:-1]
    estimate, derivative = _natural(best.point, scale[-1])

    def in_units(estimate: Floats) -> tuple[float, Floats]:
        """The log time at the centre, and the slopes."""
        return float(origin[-1] + estimate[LEVEL]), estimate[EFFECTS] / spread

    found = Inference()
    largest = average = None
    if best.converged:
        found = _inference(likelihood, best, derivative / np.r_[1, spread, 1][:, None], detail, remarks)
    else:
        _explain(best, schema, remarks)
    if settings.averaging and best.converged:
        largest = np.array(list(named(schema, centre, *in_units(estimate)).values()))
        covariance = derivative @ np.linalg.solve(best.information, derivative.T)
        information = np.linalg.inv(covariance[COEFFICIENTS, COEFFICIENTS])
        averaged, average = average_likelihood(
            blocks, estimate[COEFFICIENTS], information, settings.averaging, remarks, found.design_effect
        )
        # The scale follows the coefficients along the profile likelihood.
        move = covariance[LOG_SCALE, COEFFICIENTS] @ information @ (averaged - estimate[COEFFICIENTS])
        estimate = comm.broadcast(np.append(averaged, estimate[LOG_SCALE] + move))
        del remarks.details["log_scale_standard_error"]
    sigma = float(np.exp(estimate[LOG_SCALE]))
    remarks.details |= {"scale": sigma, "log_scale": float(estimate[LOG_SCALE])}

    target = WEIBULL_TARGET if settings.distribution == "weibull" else TARGET
    curve = ParametricCurve(settings.distribution, sigma)
    model = Model(schema, "aft", target, centre, *in_units(estimate), curve, blocks.longest_time(), remarks.converged)
    bands = found.bands if keeps_bands(blocks, detail, settings.average) else None
    model = replace(model, covariance=found.covariance, largest=largest, bands=bands)
    kaplan_meier = sketch(likelihood.logged if blocks.offset is None else blocks.outcomes.logged(), comm)
    del likelihood  # it holds a log time for each row
    concordance = fitted_concordance(model, blocks, remarks) if detail >= Detail.SUMMARY else None
    title = f"{DISTRIBUTIONS[settings.distribution]} AFT regression{', model-averaged' if settings.average else ''}"
    return found.added_to(Fit(title, model, blocks.sample, remarks, spread, kaplan_meier, average), concordance)


def aft_model(blocks: Blocks, settings: AftSettings) -> tuple[Model, list[str]]:
    return aft(blocks, settings, Detail.MODEL).model_and_warnings


def _check(schema: Schema, events: Moments, everyone: Moments) -> None:
    require_estimable(events, schema, everyone)
    require_varied_times(everyone)


def _assumptions(blocks: Blocks, settings: AftSettings) -> list[str]:
    name = DISTRIBUTIONS[settings.distribution]
    return [
        f"Time has a {name} distribution, which the covariates stretch without changing its shape.",
        independent_censoring(blocks),
    ]


def _inference(
    likelihood: Likelihood, best: Maximum[Derivatives], derivative: Floats, detail: Detail, remarks: Remarks
) -> Inference:
    """The `derivative` is that of [level, slopes, log sigma], in the user's units. Collective."""
    blocks, units = likelihood.blocks, likelihood.logged.units
    sensitivity = blocks.comm.broadcast(np.linalg.solve(best.information, derivative.T))
    scores = RowScores(blocks, InPlace(), partial(likelihood.row_scores, best.point), sensitivity)
    covariance = blocks.comm.broadcast(derivative @ sensitivity)
    found = Inference()
    if units:
        with progress.stage("robust errors"):
            robust = scores.covariance(units)
            found.design_effect = design_effect(covariance[EFFECTS, EFFECTS], robust[EFFECTS, EFFECTS])
            remarks.warnings += scores.doubts(units, robust, covariance, first=1)
            covariance = robust
    found.bands = ParametricErrors(covariance[LEVEL], covariance[LOG_SCALE], bool(units))

    # The intercept is level - centre @ slopes.
    to_intercept = np.eye(len(covariance))
    to_intercept[EFFECTS, LEVEL] = -likelihood.origin[:-1]
    covariance = to_intercept.T @ covariance @ to_intercept
    scores = replace(scores, sensitivity=sensitivity @ to_intercept)
    found.covariance = covariance[COEFFICIENTS, COEFFICIENTS]
    errors = np.sqrt(np.diag(covariance))
    remarks.details["log_likelihood"] = best.last.log_likelihood * blocks.sample.mean_weight
    remarks.details["log_scale_standard_error"] = errors[LOG_SCALE]

    if detail >= Detail.SUMMARY and blocks.schema.terms and not units:
        with progress.stage("testing"):
            found.likelihood_ratio = _against_null(likelihood, best, remarks)
    if detail >= Detail.DIAGNOSTICS:
        with progress.stage("residuals"):
            found.influential = scores.most_influential(errors[EFFECTS], first=1) if blocks.schema.terms else None
            if detail >= Detail.RESIDUALS:
                found.residuals = blocks.labels() | row_residuals(likelihood, best.point, scores)
    return found


def _maximum(likelihood: Likelihood, sample: Blocks | None) -> Maximum[Derivatives]:
    blocks = likelihood.blocks
    # No effects, and a scale wide enough that no row starts far out in a tail.
    least, greatest = blocks.comm.extent(likelihood.logged.time)
    start = np.zeros(len(likelihood.origin) + 1)
    start[PRECISION] = min(1.0, 10 * likelihood.scale[-1] / (greatest - least))
    if sample is not None:
        rough = maximise(replace(likelihood, blocks=sample, logged=sample.logged()), start, blocks.comm)
        if rough.converged and (best := maximise(likelihood, rough.point, blocks.comm)).converged:
            return best
    return maximise(likelihood, start, blocks.comm)


def _natural(point: Floats, time_scale: float) -> tuple[Floats, Floats]:
    """[level, slopes, log sigma] for the standardised x, and its derivative with respect to the point.

    With the multipliers m, sigma = time_scale / m[PRECISION], and each coefficient is -sigma x its own m.
    """
    size = len(point)
    precision = point[PRECISION]
    sigma = time_scale / precision
    places = np.arange(size)
    sources = np.append(places[CONSTANT], places[SLOPES])  # in the point, of each coefficient
    coefficients = -sigma * point[sources]

    derivative = np.zeros((size, size))
    derivative[places[COEFFICIENTS], sources] = -sigma
    derivative[COEFFICIENTS, PRECISION] = -coefficients / precision
    derivative[LOG_SCALE, PRECISION] = -1 / precision
    return np.append(coefficients, np.log(sigma)), derivative


def _explain(best: Maximum[Derivatives], schema: Schema, remarks: Remarks) -> None:
    """Every parameter is divided by the scale, so if that runs away no column is to blame."""
    if best.unbounded[PRECISION] and best.point[PRECISION] < 1:  # the spread of log time, over the scale
        remarks.not_converged("The scale runs to infinity, as it can under late entry. Try another distribution.")
    elif best.unbounded[PRECISION]:
        remarks.not_converged("The scale runs to zero: the covariates fit the event times exactly. Use fewer of them.")
    else:
        not_converged(replace(best, unbounded=best.unbounded[SLOPES]), schema, remarks)


def _against_null(likelihood: Likelihood, best: Maximum[Derivatives], remarks: Remarks) -> ChiSquare | None:
    blocks = likelihood.blocks
    bare = Blocks.from_arrays(np.empty((len(blocks), 0)), blocks.outcomes, blocks.comm)
    bare = replace(bare, offset=blocks.offset)
    without_x = replace(likelihood, blocks=bare, origin=likelihood.origin[-1:], scale=likelihood.scale[-1:])
    null = _maximum(without_x, warm_start_sample(bare))
    if not null.converged:
        return None
    remarks.details["null_log_likelihood"] = null.last.log_likelihood
    return ChiSquare(2 * (best.last.log_likelihood - null.last.log_likelihood), len(best.point) - 2)
