"""Weibull, log-normal and log-logistic regression, as R's `survreg`."""

from dataclasses import replace

import numpy as np

from mpisurv.aft.likelihood import LAWS, Evaluation, Likelihood
from mpisurv.arrays import Floats
from mpisurv.averaging.candidates import require_few_subsets
from mpisurv.averaging.likelihoods import average_likelihood
from mpisurv.censoring.kaplan_meier import sketch
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.identifiability import require_estimable, require_varied_times
from mpisurv.data.validation import require_positive_times
from mpisurv.design.schema import Schema
from mpisurv.job import progress
from mpisurv.metrics.apparent import fitted_concordance
from mpisurv.model.curves import ParametricCurve
from mpisurv.model.fit import Fit, Remarks
from mpisurv.model.likelihood_fits import not_converged, warm_start_sample
from mpisurv.model.model import Model, named
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.numerics.newton import Maximum, maximise
from mpisurv.settings import DISTRIBUTIONS, AftSettings


def aft(blocks: Blocks, settings: AftSettings, tests: bool = True) -> Fit:
    """Collective: every rank returns the same. Without `tests`, only what predictions need is worked out."""
    comm, schema, remarks, name = blocks.comm, blocks.schema, Remarks(), DISTRIBUTIONS[settings.distribution]
    require_few_subsets(schema, settings.averaging)
    require_positive_times(blocks)
    logged = blocks.outcomes.logged()
    with progress.stage("moments"):
        events, everyone = passes.event_and_all_moments(blocks, logged.time, logged.event)
        require_estimable(events, schema, everyone)
        require_varied_times(everyone)
    origin, scale = comm.broadcast((events.mean, everyone.spread))
    likelihood = Likelihood(blocks, logged, LAWS[settings.distribution], origin, scale)
    with progress.stage("fitting"):
        best = _maximum(likelihood)
    estimate, derivative = _natural(best.point, scale[-1])

    def in_units(coefficients: Floats) -> tuple[float, Floats]:
        return float(origin[-1] + coefficients[0]), coefficients[1:] / scale[:-1]

    remarks.details |= {"distribution": settings.distribution, "steps": best.steps}
    leaving = "censoring says" if logged.entry is None else "censoring and late entry say"
    remarks.assumptions += [
        f"Time has a {name} distribution, which the covariates stretch without changing its shape.",
        f"Given the covariates, {leaving} nothing about the time of the event.",
    ]
    stated = largest = average = ratio = None
    if not best.converged:
        _explain(best, schema, remarks)
    else:
        covariance = derivative @ np.linalg.solve(best.information, derivative.T)
        stated = comm.broadcast(_in_user_units(covariance[:-1, :-1], origin[:-1], scale[:-1]))
        remarks.details |= {
            "log_likelihood": best.last.log_likelihood,
            "log_scale_standard_error": np.sqrt(covariance[-1, -1]),
        }
        if tests and schema.terms:
            with progress.stage("testing"):
                ratio = _against_null(likelihood, best, remarks)
        if settings.averaging:
            information = np.linalg.inv(covariance[:-1, :-1])
            largest = np.array(list(named(schema, origin[:-1], *in_units(estimate[:-1])).values()))
            averaged, average = average_likelihood(blocks, estimate[:-1], information, settings.averaging, remarks)
            # The scale follows the coefficients along the profile likelihood.
            log_scale = estimate[-1] + covariance[-1, :-1] @ information @ (averaged - estimate[:-1])
            estimate = comm.broadcast(np.append(averaged, log_scale))
            del remarks.details["log_scale_standard_error"]

    remarks.details |= {"scale": float(np.exp(estimate[-1])), "log_scale": float(estimate[-1])}
    target = (
        "the log of the time by which 63% fail" if settings.distribution == "weibull" else "the log of the median time"
    )
    curve = ParametricCurve(settings.distribution, remarks.details["scale"])
    model = Model(
        schema, "aft", target, origin[:-1], *in_units(estimate[:-1]), curve, blocks.longest_time(), remarks.converged
    )
    model = replace(model, covariance=stated, largest=largest)
    concordance = fitted_concordance(model, blocks, remarks) if tests else None
    title = f"{name} AFT regression{', model-averaged' if settings.average else ''}"
    return Fit(
        title, model, blocks.sample, remarks, scale[:-1], sketch(logged, comm), average, ratio, concordance=concordance
    )


def aft_model(blocks: Blocks, settings: AftSettings) -> tuple[Model, list[str]]:
    return aft(blocks, settings, tests=False).model_and_warnings


def _maximum(likelihood: Likelihood) -> Maximum[Evaluation]:
    blocks = likelihood.blocks
    # No effects, and a scale wide enough that no row starts far out in a tail.
    least, greatest = blocks.comm.extent(likelihood.logged.time)
    start = np.zeros(len(likelihood.origin) + 1)
    start[-2] = min(1.0, 10 * likelihood.scale[-1] / (greatest - least))
    if (sample := warm_start_sample(blocks)) is not None:
        rough = maximise(replace(likelihood, blocks=sample, logged=sample.outcomes.logged()), start, blocks.comm)
        if rough.converged and (best := maximise(likelihood, rough.point, blocks.comm)).converged:
            return best
    return maximise(likelihood, start, blocks.comm)


def _natural(point: Floats, time_scale: float) -> tuple[Floats, Floats]:
    """[intercept, slopes, log sigma] for the standardised x, and its derivative with respect to the point."""
    size, sigma = len(point), time_scale / point[-2]
    order = np.append(size - 1, np.arange(size - 2))
    derivative = np.zeros((size, size))
    derivative[np.arange(size - 1), order] = -sigma
    derivative[:, -2] = np.append(sigma * point[order], -1.0) / point[-2]
    return np.append(-sigma * point[order], np.log(sigma)), derivative


def _in_user_units(covariance: Floats, centre: Floats, scale: Floats) -> Floats:
    """From that of [level, standardised slopes]. The intercept is level - centre @ slopes."""
    units = np.append(1.0, scale)
    stated = covariance / np.outer(units, units)
    stated[0] -= centre @ stated[1:]
    stated[:, 0] -= stated[:, 1:] @ centre
    return stated


def _explain(best: Maximum[Evaluation], schema: Schema, remarks: Remarks) -> None:
    """Every parameter is divided by the scale, so if that runs away no column is to blame."""
    if best.unbounded[-2] and best.point[-2] < 1:  # the spread of log time, over the scale
        remarks.not_converged("The scale runs to infinity, as it can under late entry. Try another distribution.")
    elif best.unbounded[-2]:
        remarks.not_converged("The scale runs to zero: the covariates fit the event times exactly. Use fewer of them.")
    else:
        not_converged(replace(best, unbounded=best.unbounded[:-2]), schema, remarks)


def _against_null(likelihood: Likelihood, best: Maximum[Evaluation], remarks: Remarks) -> ChiSquare | None:
    blocks = likelihood.blocks
    bare = Blocks.from_arrays(np.empty((len(blocks), 0)), blocks.outcomes, blocks.comm)
    null = _maximum(replace(likelihood, blocks=bare, origin=likelihood.origin[-1:], scale=likelihood.scale[-1:]))
    if not null.converged:
        return None
    remarks.details["null_log_likelihood"] = null.last.log_likelihood
    return ChiSquare(2 * (best.last.log_likelihood - null.last.log_likelihood), len(best.point) - 2)
