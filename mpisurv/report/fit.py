"""The report on a fitted regression."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtr

from mpisurv.design.schema import INTERCEPT
from mpisurv.model.curves import HazardCurve
from mpisurv.model.file import save_model
from mpisurv.model.fit import Z95, Average, Fit
from mpisurv.model.model import Model
from mpisurv.report import fit_figures, forest
from mpisurv.report.data import baselines
from mpisurv.report.figures import Figures
from mpisurv.report.formats import sample_keys, write_csv
from mpisurv.report.layout import (
    NOTHING,
    Block,
    alert,
    bullets,
    heading,
    line,
    lines,
    opening,
    paragraph,
    sections,
    signpost,
    table,
    warning_list,
)
from mpisurv.report.numbers import chi_square, number, p_value, ratio
from mpisurv.report.report import Files, Report

MOST_WEIGHTS = 15
READINGS = {
    "time": "A time ratio multiplies the time to the event for each unit of a covariate, or against its baseline "
    "level: below 1 is sooner.",
    "hazard": "A hazard ratio multiplies the rate of the event for each unit of a covariate, or against its baseline "
    "level: above 1 is sooner.",
}


def fit_report(fit: Fit, outcome: Block = NOTHING) -> Report:
    """`outcome` is anything to put before the coefficients."""
    files: Files = {
        "model.h5": partial(save_model, fit.model),
        "coefficients.csv": lambda path: write_csv(path, [_coefficient_columns(fit)]),
    }
    figures: Figures = {
        "coefficients.png": partial(forest.draw_coefficients, fit),
        "kaplan_meier.png": partial(fit_figures.draw_kaplan_meier, fit),
    }
    if fit.average:
        figures["weights.png"] = partial(fit_figures.draw_weights, fit.model, fit.average)
    if isinstance(curve := fit.model.curve, HazardCurve):
        files["baseline_hazard.csv"] = partial(_write_baseline, fit.model, curve)
        figures["baseline_hazard.png"] = partial(fit_figures.draw_baseline, fit.model, curve)
    model = fit.model
    reading = f"{READINGS[model.curve.ratio]} The linear predictor estimates {model.target}."
    if fit.average and fit.average.largest_model_standard_errors:
        reading += " Standard errors and intervals belong to the largest model, not to the averaged coefficients."
    warnings = [*fit.remarks.warnings, *fit.sample.warnings]
    blocks = (
        opening(fit.title, fit.sample),
        NOTHING
        if model.converged
        else alert(line("NOT CONVERGED. The numbers below are not estimates; see the warnings.")),
        outcome,
        signpost("Estimates"),
        _coefficient_table(fit),
        lines(paragraph(reading), baselines(model.schema)),
        _likelihood(fit),
        _weights(fit.average) if fit.average else NOTHING,
        bullets("Assumed", fit.remarks.assumptions),
        warning_list(warnings),
    )
    return Report(blocks, _document(fit), warnings, files, figures)


def _document(fit: Fit) -> dict[str, Any]:
    document: dict[str, Any] = {
        "method": fit.model.method,
        **sample_keys(fit.sample),
        "converged": fit.model.converged,
        "target": fit.model.target,
        "coefficients": fit.model.coefficients,
        "standard_errors": fit.standard_errors,
        "likelihood_ratio": fit.likelihood_ratio and fit.likelihood_ratio.to_dict(),
        "proportional_hazards": {name: test.to_dict() for name, test in (fit.proportional_hazards or {}).items()}
        or None,
    }
    if average := fit.average:
        document |= {
            "candidates": average.candidates,
            "weights": average.weights,
            "candidate_count": average.count,
            "largest_model": average.largest_model,
            "largest_model_standard_errors": average.largest_model_standard_errors,
        }
    document |= {**fit.remarks.details, "assumptions": fit.remarks.assumptions}
    return {key: value for key, value in document.items() if value is not None}


def _coefficient_columns(fit: Fit) -> dict[str, Any]:
    names, values = list(fit.model.coefficients), np.array(list(fit.model.coefficients.values()))
    slopes = np.where(np.array(names, object) == INTERCEPT, np.nan, values)
    with np.errstate(over="ignore"):
        columns = {"term": names, "coefficient": values, f"{fit.model.curve.ratio}_ratio": np.exp(slopes)}
        if fit.standard_errors:
            errors = np.array(list(fit.standard_errors.values()))
            columns |= {"lower": np.exp(slopes - Z95 * errors), "upper": np.exp(slopes + Z95 * errors)}
            columns |= {"standard_error": errors, "p": 2 * ndtr(-np.abs(values / errors))}
    if fit.average:
        columns["largest_model"] = list(fit.average.largest_model.values())
        if largest_errors := fit.average.largest_model_standard_errors:
            columns["largest_model_standard_error"] = list(largest_errors.values())
    return columns


def _coefficient_table(fit: Fit) -> Block:
    def ratios(name: str, *values: float) -> str:
        return "" if name == INTERCEPT or np.isnan(values).any() else " to ".join(map(ratio, values))

    def interval(name: str, value: float, error: float) -> str:
        return ratios(name, value - Z95 * error, value + Z95 * error)

    coefficients, kind = fit.model.coefficients, fit.model.curve.ratio
    columns = {
        "Term": list(coefficients),
        "Coefficient": [number(value) for value in coefficients.values()],
        f"{kind.title()} ratio": [ratios(*each) for each in coefficients.items()],
    }
    if errors := fit.standard_errors:
        columns["95% interval"] = [interval(name, value, errors[name]) for name, value in coefficients.items()]
        columns["Std. error"] = [number(error, 3) for error in errors.values()]
        columns["p"] = [p_value(p) for p in _coefficient_columns(fit)["p"]]
    if fit.average:
        largest = fit.average.largest_model
        columns["Largest model"] = [number(value) for value in largest.values()]
        if errors := fit.average.largest_model_standard_errors:
            columns["Std. error"] = [number(error, 3) for error in errors.values()]
            columns[f"Its {kind} ratio, 95%"] = [interval(name, value, errors[name]) for name, value in largest.items()]
    return (
        table(list(columns), zip(*columns.values(), strict=True)) if coefficients else line("There are no covariates.")
    )


def _likelihood(fit: Fit) -> Block:
    details, sentences = fit.remarks.details, []
    if "scale" in details:
        error = details.get("log_scale_standard_error")
        spread = f", with standard error {number(error, 3)}" if error else ""
        sentences.append(f"The scale is {number(details['scale'])}. Its log is {number(details['log_scale'])}{spread}.")
    if "log_likelihood" in details:
        sentences.append(f"The log-likelihood is {details['log_likelihood']:,.2f}.")
    if test := fit.likelihood_ratio:
        sentences.append(f"Likelihood-ratio test against no covariates: {chi_square(test)}.")
    tests = [
        [name, number(test.statistic, 3), str(test.df), p_value(test.p)]
        for name, test in (fit.proportional_hazards or {}).items()
    ]
    proportional = heading("Tests of proportional hazards (a small p: the hazard ratio changes with time)")
    return sections(
        paragraph(" ".join(sentences)),
        lines(proportional, table(["Term", "Chi-square", "df", "p"], tests)) if tests else NOTHING,
    )


def _weights(average: Average) -> Block:
    shown = average.heaviest(MOST_WEIGHTS)
    rows = [[f"{average.weights[at]:.3f}", label] for at, label in zip(shown, average.labels(shown), strict=True)]
    total = average.weights.sum() if average.count == len(average.weights) else 1.0
    rest = total - average.weights[shown].sum()
    closing = f"The other {average.count - len(shown):,} add up to {rest:.3f}." if rest >= 0.0005 else ""
    header = "Model" + " (+ adds to the line above)" * any(label.startswith("+ ") for _, label in rows)
    title = heading(f"Weights of the {average.description}")
    return lines(title, table(["Weight", header], rows, left=(1,)), paragraph(closing, "  "))


def _write_baseline(model: Model, curve: HazardCurve, path: Path) -> None:
    strata = {"stratum": np.array(model.schema.stratum_labels, object)[curve.stratum]} if model.schema.strata else {}
    with np.errstate(over="ignore"):
        hazards = {
            "cumulative_hazard": np.exp(curve.log_hazard - curve.reference),
            "at_typical_event": np.exp(curve.log_hazard),
        }
    write_csv(path, [{**strata, "time": curve.time, **hazards}])
