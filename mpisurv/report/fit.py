"""The report on a fitted regression."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtr

from mpisurv.design.features import Bend, Spline
from mpisurv.design.schema import INTERCEPT
from mpisurv.design.terms import Design
from mpisurv.model.curves import HazardCurve, ParametricCurve
from mpisurv.model.effects import effects
from mpisurv.model.file import save_model
from mpisurv.model.fit import Z95, Average, Fit
from mpisurv.model.model import FINE_GRAY, Competitor, Model, named
from mpisurv.model.term_tests import linearity_tests, overall_test, term_tests
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.report import fit_figures, forest, penalised, penalised_figures
from mpisurv.report.data import baselines
from mpisurv.report.effects import draw_effects, draw_interactions, effect_columns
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
from mpisurv.report.residuals import draw_drifts, drift_columns, influence_block
from mpisurv.report.spread import spread_block, spread_keys

Tests = dict[str, dict[str, ChiSquare]]

MOST_WEIGHTS = 15
MOST_IN_JSON = 500  # columns, past which the covariance is in the model file alone
WITHHELD = {
    "cox": "The likelihood-ratio test and the tests of proportional hazards are withheld, since they assume",
    "aft": "The likelihood-ratio test is withheld, since it assumes",
    FINE_GRAY: "The likelihood-ratio test and the tests of proportionality are withheld, since they assume",
}
READINGS = {
    "time": "A time ratio multiplies the time to the event for each unit of a covariate, or against its baseline "
    "level: below 1 is sooner.",
    "hazard": "A hazard ratio multiplies the rate of the event for each unit of a covariate, or against its baseline "
    "level: above 1 is sooner.",
    "subdistribution hazard": "A subdistribution hazard ratio multiplies -log(1 - the absolute risk of the event) for "
    "each unit of a covariate, or against its baseline level: above 1, more have had the event by any time. It is no "
    "ratio of rates among the event-free, since a covariate also raises it by preventing competing events.",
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
    if found := fit.penalised:
        outcome = penalised.held_out_block(fit, found)
        figures["coefficients.png"] = partial(penalised_figures.draw_leading, fit, found)
        files["path.csv"] = lambda path: write_csv(path, penalised.path_columns(fit, found))
        figures["path.png"] = partial(penalised_figures.draw_paths, fit, found)
        if found.folds:
            files["cross_validation.csv"] = lambda path: write_csv(path, [penalised.validation_columns(fit, found)])
            figures["cross_validation.png"] = partial(penalised_figures.draw_losses, fit, found)
    if fit.average:
        figures["weights.png"] = partial(fit_figures.draw_weights, fit.model, fit.average)
    if isinstance(curve := fit.model.curve, HazardCurve) and fit.model.has_curves:
        files["baseline_hazard.csv"] = partial(_write_baseline, fit.model, curve)
        figures["baseline_hazard.png"] = partial(fit_figures.draw_baseline, fit.model, curve)
    model = fit.model
    if model.competitors:
        files["competing_events.csv"] = lambda path: write_csv(path, _competitor_columns(model))
    if drifts := fit.drifts:
        files["schoenfeld.csv"] = lambda path: write_csv(path, drift_columns(drifts))
        figures["schoenfeld.png"] = partial(draw_drifts, model, drifts)
    if shown := effects(model):
        files["effects.csv"] = lambda path: write_csv(path, effect_columns(model, shown))
    if curves := [effect for effect in shown if effect.modifier is None]:
        figures["effects.png"] = partial(draw_effects, model, curves)
    if interactions := [effect for effect in shown if effect.modifier is not None]:
        figures["interactions.png"] = partial(draw_interactions, model, interactions)
    reading = f"{READINGS[model.ratio]} The linear predictor estimates {model.target}."
    if offset := model.schema.options.offset:
        reading += f" It includes the offset {offset!r}."
    if fit.average and model.errors:
        reading += " Standard errors and intervals belong to the largest model, not to the averaged coefficients."
    described = penalised.shown_terms(fit, found) if found else model.schema
    tests = _tests(model)
    warnings = [*fit.remarks.warnings, *fit.sample.warnings]
    blocks = (
        opening(fit.title, fit.sample),
        NOTHING
        if model.converged
        else alert(line("NOT CONVERGED. The numbers below are not estimates; see the warnings.")),
        outcome,
        signpost("Estimates"),
        penalised.leading_block(fit, found) if found else _coefficient_table(fit),
        lines(paragraph(reading), baselines(described), paragraph(_about_design(model))),
        _term_tests(tests),
        _likelihood(fit),
        influence_block(fit.influential),
        spread_block(fit),
        _competitors(model),
        _weights(fit.average) if fit.average else NOTHING,
        bullets("Assumed", fit.remarks.assumptions),
        warning_list(warnings),
    )
    return Report(blocks, _document(fit, tests), warnings, files, figures)


def _tests(model: Model) -> Tests:
    """By their keys in the JSON. Selection leaves a sequential fit's tests without their meaning."""
    if model.covariance is None or model.method == "sequential":
        return {}
    return {"term_tests": term_tests(model), "linearity_tests": linearity_tests(model)}


def _wald_test(fit: Fit) -> ChiSquare | None:
    """With robust errors, it takes the place of the likelihood-ratio test."""
    has_one = fit.sample.units and fit.model.covariance is not None and len(fit.model.slopes)
    return overall_test(fit.model) if has_one else None


def _document(fit: Fit, tests: Tests) -> dict[str, Any]:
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
        "wald": wald.to_dict() if (wald := _wald_test(fit)) else None,
        "influential_rows": fit.influential and list(map(asdict, fit.influential)),
    }
    if competitors := fit.model.competitors:
        document["competing_models"] = {each.cause: _competitor_keys(each, fit.model) for each in competitors}
    for key, by_name in {**tests, "proportional_hazards": fit.proportional_hazards or {}}.items():
        document[key] = {name: test.to_dict() for name, test in by_name.items()} or None
    if design := fit.model.schema.design:
        document["formula"] = next(iter(fit.model.schema.options.formula), None)
        document["knots"] = _knots(design) or None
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


def _coefficient_columns(fit: Fit) -> dict[str, Any]:
    names, values = list(fit.model.coefficients), np.array(list(fit.model.coefficients.values()))
    slopes = np.where(np.array(names, object) == INTERCEPT, np.nan, values)
    with np.errstate(over="ignore"):
        columns = {"term": names, "coefficient": values, fit.model.ratio_column: np.exp(slopes)}
        if fit.standard_errors:
            errors = np.array(list(fit.standard_errors.values()))
            columns |= {"lower": np.exp(slopes - Z95 * errors), "upper": np.exp(slopes + Z95 * errors)}
            columns |= {"standard_error": errors, "p": 2 * ndtr(-np.abs(values / errors))}
    if found := fit.penalised:
        intercept = [np.nan] * (len(names) - len(fit.deviations))
        columns["per_standard_deviation"] = np.append(intercept, fit.model.slopes * fit.deviations)
        if found.penalty == "stack":
            columns["best_lasso"] = np.append(intercept, found.paths[0].slopes[found.paths[0].best])
    if fit.average:
        columns["largest_model"] = list(fit.model.estimates.values())
        if largest_errors := fit.model.errors:
            columns["largest_model_standard_error"] = list(largest_errors.values())
    return columns


def _coefficient_table(fit: Fit) -> Block:
    unreadable = {INTERCEPT, *fit.model.schema.basis_columns}

    def ratios(name: str, *values: float) -> str:
        return "" if name in unreadable or np.isnan(values).any() else " to ".join(map(ratio, values))

    def interval(name: str, value: float, error: float) -> str:
        return ratios(name, value - Z95 * error, value + Z95 * error)

    coefficients, kind = fit.model.coefficients, fit.model.ratio
    columns = {
        "Term": list(coefficients),
        "Coefficient": [number(value) for value in coefficients.values()],
        f"{kind.capitalize()} ratio": [ratios(*each) for each in coefficients.items()],
    }
    if errors := fit.standard_errors:
        columns["95% interval"] = [interval(name, value, errors[name]) for name, value in coefficients.items()]
        columns["Std. error"] = [number(error, 3) for error in errors.values()]
        columns["p"] = [p_value(p) for p in _coefficient_columns(fit)["p"]]
    if fit.average:
        largest = fit.model.estimates
        columns["Largest model"] = [number(value) for value in largest.values()]
        if errors := fit.model.errors:
            columns["Std. error"] = [number(error, 3) for error in errors.values()]
            columns[f"Its {kind} ratio, 95%"] = [interval(name, value, errors[name]) for name, value in largest.items()]
    return (
        table(list(columns), zip(*columns.values(), strict=True)) if coefficients else line("There are no covariates.")
    )


def _knots(design: Design) -> dict[str, tuple[float, ...]]:
    curved = (feature for feature in design.features if isinstance(feature, Spline | Bend))
    return {feature.name: feature.all_knots for feature in curved}


def _about_design(model: Model) -> str:
    design = model.schema.design
    if design is None:
        return ""
    sentences = []
    if any(len(product) > 1 for product in design.products):
        sentences.append(
            "A term that is also in an interaction has its ratio where the others in it are zero, at their "
            "baseline or at their first knot. The interaction's own ratio multiplies that."
        )
    if any(isinstance(feature, Bend) for feature in design.features):
        sentences.append(
            "bend(x)[k] is how far the effect lies, at x = k, from the straight line between the 5th and 95th "
            "percentiles. The coefficient of x is that line's slope. Beyond the 0.5th and 99.5th percentiles, "
            "the effect stays level."
        )
    sentences += [
        f"The cells of {term.name} are against the last, {term.against}." for term in design.terms if term.against
    ]
    for spline in design.features:
        if isinstance(spline, Spline):
            sentences.append(f"{spline.name} has knots at {', '.join(map(number, spline.all_knots))}.")
    if _knots(design):
        sentences.append("Read a curve from the figure of effects, or from effects.csv.")
    return " ".join(sentences)


def _term_tests(tests: Tests) -> Block:
    """Left out where every term is one column, whose test is beside its coefficient."""
    by_term = tests.get("term_tests", {})
    if all(test.df == 1 for test in by_term.values()):
        return NOTHING
    return sections(
        _test_table("Wald tests of whole terms (a small p: the term matters, given the others)", by_term),
        _test_table("Wald tests of linearity (a small p: the effect is curved)", tests["linearity_tests"]),
    )


def _test_table(title: str, tests: dict[str, ChiSquare]) -> Block:
    rows = [[name, number(test.statistic, 3), str(test.df), p_value(test.p)] for name, test in tests.items()]
    return lines(heading(title), table(["Term", "Chi-square", "df", "p"], rows)) if rows else NOTHING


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
    if test := _wald_test(fit):
        result = "there are too few clusters for one" if np.isnan(test.statistic) else chi_square(test)
        sentences.append(f"Wald test against no covariates: {result}.")
    if fit.sample.units and fit.model.method in WITHHELD:
        sentences.append(f"{WITHHELD[fit.model.method]} independent rows of equal weight.")
    if fit.concordance is not None:
        rows = f"an even sample of {details['concordance_rows']:,}" if "concordance_rows" in details else "these"
        sentences.append(f"Harrell's concordance is {fit.concordance:.3f} in {rows} rows, which flatter their own fit.")
    proportional = "Tests of proportional hazards (a small p: the hazard ratio changes with time)"
    return sections(paragraph(" ".join(sentences)), _test_table(proportional, fit.proportional_hazards or {}))


def _competitors(model: Model) -> Block:
    if not model.competitors:
        return NOTHING
    sentences = ["For absolute risks, the model also holds a fit of each competing event: see competing_events.csv."]
    sentences += [each.note for each in model.competitors if each.note]
    if model.schema.options.offset:
        sentences.append("The offset belongs to the event's model alone.")
    return paragraph(" ".join(sentences))


def _competitor_keys(competitor: Competitor, model: Model) -> dict[str, Any]:
    curve = competitor.curve
    coefficients = named(model.schema, competitor.centre, competitor.level, competitor.slopes)
    keys: dict[str, Any] = {"events": competitor.events, "coefficients": coefficients, "note": competitor.note or None}
    if isinstance(curve, ParametricCurve):
        return {"method": "aft", **keys, "scale": curve.scale}
    del coefficients[INTERCEPT]
    return {"method": "cox", **keys}


def _competitor_columns(model: Model) -> Iterator[dict[str, Any]]:
    for competitor in model.competitors:
        keys = _competitor_keys(competitor, model)
        terms = len(keys["coefficients"])
        yield {
            "cause": [competitor.cause] * terms,
            "method": [keys["method"]] * terms,
            "term": list(keys["coefficients"]),
            "coefficient": list(keys["coefficients"].values()),
        }


def _weights(average: Average) -> Block:
    shown = average.heaviest(MOST_WEIGHTS)
    rows = [[f"{average.weights[at]:.3f}", label] for at, label in zip(shown, average.labels(shown), strict=True)]
    total = average.weights.sum() if average.count == len(average.weights) else 1.0
    rest = total - average.weights[shown].sum()
    closing = f"The other {average.count - len(shown):,} add up to {rest:.3f}." if rest >= 0.0005 else ""
    header = "Model" + " (+ adds to the line above)" * any(label.startswith("+ ") for _, label in rows)
    title = heading(f"Weights of the {average.description}")
    return lines(title, table(["Weight", header], rows, left=(1,)), paragraph(closing, "  "), _about_blend(average))


def _about_blend(average: Average) -> Block:
    if average.penalties is None or len(average.weights) == 1:
        return NOTHING
    ridge = average.weights[average.penalties > 0].sum()
    terms = [f"{term} {weight:.2f}" for term, weight in average.term_weights().items()]
    rest = f" and {len(terms) - MOST_WEIGHTS:,} lighter ones" if len(terms) > MOST_WEIGHTS else ""
    return paragraph(
        f"Forward models, which add the most telling term at each step, have {1 - ridge:.0%} of the weight. "
        f"Ridge fits, which keep every term and shrink them all, have {ridge:.0%}. "
        f"The weight of the models that hold each term is: {', '.join(terms[:MOST_WEIGHTS])}{rest}."
    )


def _write_baseline(model: Model, curve: HazardCurve, path: Path) -> None:
    strata = {"stratum": np.array(model.schema.stratum_labels, object)[curve.stratum]} if model.schema.strata else {}
    with np.errstate(over="ignore"):
        hazards = {
            "cumulative_hazard": np.exp(curve.log_hazard - curve.reference),
            "at_typical_event": np.exp(curve.log_hazard),
        }
    write_csv(path, [{**strata, "time": curve.time, **hazards}])
