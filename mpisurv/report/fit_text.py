"""The tables and sentences of a fit's summary."""

import numpy as np

from mpisurv.design.features import Bend, Spline
from mpisurv.design.schema import INTERCEPT
from mpisurv.model.fit import LIGHTEST, Z95, Average, Fit
from mpisurv.model.model import FINE_GRAY, Model
from mpisurv.numerics.chi_square import ChiSquare
from mpisurv.report.fit_data import Tests, coefficient_columns, knots, wald_test
from mpisurv.report.layout import (
    NOTHING,
    Block,
    column_table,
    heading,
    line,
    lines,
    paragraph,
    sections,
    table,
)
from mpisurv.report.numbers import chi_square, number, p_value, ratio, ratio_interval

MOST_WEIGHTS = 15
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


def how_to_read(fit: Fit) -> Block:
    model = fit.model
    sentences = [READINGS[model.ratio], f"The linear predictor estimates {model.target}."]
    if offset := model.schema.options.offset:
        sentences.append(f"It includes the offset {offset!r}.")
    if fit.average and model.errors:
        sentences.append("Standard errors and intervals belong to the largest model, not to the averaged coefficients.")
    return paragraph(" ".join(sentences))


def coefficient_table(fit: Fit) -> Block:
    model = fit.model
    coefficients = model.coefficients
    if not coefficients:
        return line("There are no covariates.")
    without_ratio = {INTERCEPT, *model.schema.basis_columns}
    errors = model.errors or {}

    def shown_ratio(name: str, value: float) -> str:
        return "" if name in without_ratio or np.isnan(value) else ratio(value)

    def shown_interval(name: str, value: float) -> str:
        return "" if name in without_ratio else ratio_interval(value, Z95 * errors[name])

    intervals = [shown_interval(*each) for each in model.estimates.items() if errors]
    shown_errors = [number(error, 3) for error in errors.values()]
    columns = {
        "Term": list(coefficients),
        "Coefficient": list(map(number, coefficients.values())),
        f"{model.ratio.capitalize()} ratio": [shown_ratio(*each) for each in coefficients.items()],
    }
    if fit.average:
        columns["Largest model"] = list(map(number, model.estimates.values()))
        if errors:
            columns["Std. error"] = shown_errors
            columns[f"Its {model.ratio} ratio, 95%"] = intervals
    elif errors:
        columns["95% interval"] = intervals
        columns["Std. error"] = shown_errors
        columns["p"] = list(map(p_value, coefficient_columns(fit)["p"]))
    return column_table(columns)


def design_block(model: Model) -> Block:
    design = model.schema.design
    if design is None:
        return NOTHING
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
    if knots(design):
        sentences.append("Read a curve from the figure of effects, or from effects.csv.")
    return paragraph(" ".join(sentences))


def term_tests_block(tests: Tests) -> Block:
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


def likelihood_block(fit: Fit) -> Block:
    details = fit.remarks.details
    sentences = []
    if "scale" in details:
        error = details.get("log_scale_standard_error")
        with_error = f", with standard error {number(error, 3)}" if error else ""
        sentences.append(f"The scale is {number(details['scale'])}.")
        sentences.append(f"Its log is {number(details['log_scale'])}{with_error}.")
    if "log_likelihood" in details:
        sentences.append(f"The log-likelihood is {details['log_likelihood']:,.2f}.")
    if test := fit.likelihood_ratio:
        sentences.append(f"Likelihood-ratio test against no covariates: {chi_square(test)}.")
    if test := wald_test(fit):
        result = "there are too few clusters for one" if np.isnan(test.statistic) else chi_square(test)
        sentences.append(f"Wald test against no covariates: {result}.")
    if fit.sample.units and fit.model.method in WITHHELD:
        sentences.append(f"{WITHHELD[fit.model.method]} independent rows of equal weight.")
    if fit.concordance is not None:
        rows = f"an even sample of {details['concordance_rows']:,}" if "concordance_rows" in details else "these"
        sentences.append(f"Harrell's concordance is {fit.concordance:.3f} in {rows} rows, which flatter their own fit.")
    proportional = "Tests of proportional hazards (a small p: the hazard ratio changes with time)"
    return sections(paragraph(" ".join(sentences)), _test_table(proportional, fit.proportional_hazards or {}))


def competitors_block(model: Model) -> Block:
    if not model.competitors:
        return NOTHING
    sentences = ["For absolute risks, the model also holds a fit of each competing event: see competing_events.csv."]
    sentences += [each.note for each in model.competitors if each.note]
    if model.schema.options.offset:
        sentences.append("The offset belongs to the event's model alone.")
    return paragraph(" ".join(sentences))


def weights_block(average: Average) -> Block:
    shown = average.heaviest(MOST_WEIGHTS)
    rows = [[f"{average.weights[at]:.3f}", label] for at, label in zip(shown, average.labels(shown), strict=True)]
    total = average.weights.sum() if average.count == len(average.weights) else 1.0
    rest = total - average.weights[shown].sum()
    closing = f"The other {average.count - len(shown):,} add up to {rest:.3f}." if rest >= LIGHTEST else ""
    is_nested = any(label.startswith("+ ") for _, label in rows)
    header = "Model (+ adds to the line above)" if is_nested else "Model"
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
