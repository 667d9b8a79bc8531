"""A fit's numbers for programs: the keys of its JSON, and the columns of its CSV files."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import ndtr

from mpisurv.design.features import Bend, Spline
from mpisurv.design.schema import INTERCEPT
from mpisurv.design.terms import Design
from mpisurv.model.curves import HazardCurve, ParametricCurve
from mpisurv.model.fit import Z95, Fit
from mpisurv.model.model import Competitor, Model, named
from mpisurv.model.term_tests import linearity_tests, overall_test, term_tests
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.report import penalised
from mpisurv.report.formats import Columns, sample_keys
from mpisurv.report.spread import spread_keys

Tests = dict[str, dict[str, ChiSquare]]  # by key in the JSON, and then by term

MOST_IN_JSON = 500  # columns, past which the covariance is in the model file alone


def tests_of_terms(model: Model) -> Tests:
    """Selection leaves a sequential fit's tests without their meaning."""
    if model.covariance is None or model.method == "sequential":
        return {}
    return {"term_tests": term_tests(model), "linearity_tests": linearity_tests(model)}


def wald_test(fit: Fit) -> ChiSquare | None:
    """With robust errors, it takes the place of the likelihood-ratio test."""
    has_one = fit.sample.units and fit.model.covariance is not None and len(fit.model.slopes)
    return overall_test(fit.model) if has_one else None


def fit_keys(fit: Fit, tests: Tests) -> dict[str, Any]:
    covariance = fit.model.covariance if len(fit.model.slopes) <= MOST_IN_JSON else None
    document: dict[str, Any] = {
        "method": fit.model.method,
        **sample_keys(fit.sample),
        "converged": fit.model.converged,
        "target": fit.model.target,
        "coefficients": fit.model.coefficients,
        "standard_errors": fit.standard_errors,
        "covariance": None if fit.average else covariance,
        "concordance": fit.concordance,
        "likelihood_ratio": fit.likelihood_ratio and fit.likelihood_ratio.to_dict(),
        "wald": wald.to_dict() if (wald := wald_test(fit)) else None,
        "influential_rows": fit.influential and list(map(asdict, fit.influential)),
    }
    if competitors := fit.model.competitors:
        document["competing_models"] = {each.cause: _competitor_keys(each, fit.model) for each in competitors}
    for key, by_name in {**tests, "proportional_hazards": fit.proportional_hazards or {}}.items():
        document[key] = {name: test.to_dict() for name, test in by_name.items()} or None
    if design := fit.model.schema.design:
        document["formula"] = next(iter(fit.model.schema.options.formula), None)
        document["knots"] = knots(design) or None
    if average := fit.average:
        document |= {
            "candidates": average.candidates,
            "weights": average.weights,
            "penalties": average.penalties,
            "term_weights": None if average.penalties is None else average.term_weights(),
            "spread": spread_keys(fit),
            "candidate_count": average.count,
            "largest_model": fit.model.estimates,
            "largest_model_standard_errors": fit.model.errors,
            "largest_model_covariance": covariance,
        }
    if fit.penalised:
        document |= penalised.penalised_keys(fit, fit.penalised)
    document |= {**fit.remarks.details, "assumptions": fit.remarks.assumptions}
    return {key: value for key, value in document.items() if value is not None}


def coefficient_columns(fit: Fit) -> Columns:
    names = list(fit.model.coefficients)
    values = np.array(list(fit.model.coefficients.values()))
    log_ratios = np.where(np.array(names, object) == INTERCEPT, np.nan, values)
    columns: dict[str, Any] = {"term": names, "coefficient": values}
    with np.errstate(over="ignore"):
        columns[fit.model.ratio_column] = np.exp(log_ratios)
        if fit.standard_errors:
            errors = np.array(list(fit.standard_errors.values()))
            columns["lower"] = np.exp(log_ratios - Z95 * errors)
            columns["upper"] = np.exp(log_ratios + Z95 * errors)
            columns["standard_error"] = errors
            columns["p"] = 2 * ndtr(-np.abs(values / errors))
    if found := fit.penalised:
        intercept = [np.nan] if INTERCEPT in names else []
        columns["per_standard_deviation"] = np.append(intercept, fit.model.slopes * fit.deviations)
        if found.penalty == "stack":
            lasso = found.paths[0]
            columns["best_lasso"] = np.append(intercept, lasso.slopes[lasso.best])
    if fit.average:
        columns["largest_model"] = list(fit.model.estimates.values())
        if largest_errors := fit.model.errors:
            columns["largest_model_standard_error"] = list(largest_errors.values())
    return columns


def knots(design: Design) -> dict[str, tuple[float, ...]]:
    curved = (feature for feature in design.features if isinstance(feature, Spline | Bend))
    return {feature.name: feature.all_knots for feature in curved}


def _competitor_keys(competitor: Competitor, model: Model) -> dict[str, Any]:
    curve = competitor.curve
    coefficients = named(model.schema, competitor.centre, competitor.level, competitor.slopes)
    keys: dict[str, Any] = {"events": competitor.events, "coefficients": coefficients, "note": competitor.note or None}
    if isinstance(curve, ParametricCurve):
        return {"method": "aft", **keys, "scale": curve.scale}
    del coefficients[INTERCEPT]
    return {"method": "cox", **keys}


def competitor_columns(model: Model) -> Iterator[Columns]:
    for competitor in model.competitors:
        keys = _competitor_keys(competitor, model)
        terms = len(keys["coefficients"])
        yield {
            "cause": [competitor.cause] * terms,
            "method": [keys["method"]] * terms,
            "term": list(keys["coefficients"]),
            "coefficient": list(keys["coefficients"].values()),
        }


def baseline_columns(model: Model, curve: HazardCurve) -> Columns:
    strata = {"stratum": np.array(model.schema.stratum_labels, object)[curve.stratum]} if model.schema.strata else {}
    with np.errstate(over="ignore"):
        hazards = {
            "cumulative_hazard": np.exp(curve.log_hazard - curve.reference),
            "at_typical_event": np.exp(curve.log_hazard),
        }
    return {**strata, "time": curve.time, **hazards}
