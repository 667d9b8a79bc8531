"""The report on a fitted regression."""

from functools import partial
from typing import Any

import numpy as np

from mpisurv.model.file import save_model
from mpisurv.model.fit import Z95, Average, Fit
from mpisurv.report import fit_figures
from mpisurv.report.data import baselines
from mpisurv.report.formats import sample_keys, write_csv
from mpisurv.report.layout import bullets, heading, number, paragraph, ratio, sections, table
from mpisurv.report.report import Files, Report
from mpisurv.schema import INTERCEPT

MOST_WEIGHTS = 15


def fit_report(fit: Fit) -> Report:
    files: Files = {
        "model.h5": partial(save_model, fit.model),
        "coefficients.csv": lambda path: write_csv(path, [_coefficient_columns(fit)]),
        "coefficients.png": partial(fit_figures.draw_coefficients, fit),
        "weights.png": partial(fit_figures.draw_weights, fit),
        "kaplan_meier.png": partial(fit_figures.draw_kaplan_meier, fit),
    }
    return Report(_text(fit), _document(fit), fit.remarks.warnings, files)


def _document(fit: Fit) -> dict[str, Any]:
    return {
        "method": fit.model.method,
        **sample_keys(fit.sample),
        "converged": fit.model.converged,
        "target": fit.model.target,
        "coefficients": fit.model.coefficients,
        "candidates": fit.average.candidates,
        "weights": fit.average.weights,
        "largest_model": fit.average.largest_model,
        **({"largest_model_standard_errors": errors} if (errors := fit.average.largest_model_standard_errors) else {}),
        "candidate_count": fit.average.count,
        **fit.remarks.details,
        "assumptions": fit.remarks.assumptions,
    }


def _coefficient_columns(fit: Fit) -> dict[str, Any]:
    coefficients, errors = fit.model.coefficients, fit.average.largest_model_standard_errors
    with np.errstate(over="ignore"):
        return {
            "term": list(coefficients),
            "coefficient": list(coefficients.values()),
            "time_ratio": np.append(np.nan, np.exp(fit.model.slopes)),
            "largest_model": list(fit.average.largest_model.values()),
            **({"largest_model_standard_error": list(errors.values())} if errors else {}),
        }


def _text(fit: Fit) -> str:
    model = fit.model
    rows = [
        [
            name,
            number(value),
            "" if name == INTERCEPT else ratio(value),
            number(fit.average.largest_model[name]),
        ]
        for name, value in model.coefficients.items()
    ]
    header = ["Term", "Coefficient", "Time ratio", "Largest model"]
    if errors := fit.average.largest_model_standard_errors:
        header += ["Std. error", "Its time ratio, 95%"]
        for row, (name, value) in zip(rows, fit.average.largest_model.items(), strict=True):
            reach = Z95 * errors[name]
            row += [
                number(errors[name], 3),
                "" if name == INTERCEPT else f"{ratio(value - reach)} to {ratio(value + reach)}",
            ]
    reading = (
        "A time ratio multiplies the time to the event for each unit of a covariate, or against its baseline "
        f"level: below 1 is sooner. The linear predictor estimates {model.target}."
    )
    if errors:
        reading += " Standard errors and intervals belong to the largest model, not to the averaged coefficients."
    return sections(
        heading(fit.title, fit.sample),
        "" if model.converged else "NOT CONVERGED. The numbers below are not estimates; see the warnings.",
        table(header, rows),
        "\n".join([paragraph(reading), *baselines(model.schema)]),
        _weights(fit.average),
        bullets("Assumed", fit.remarks.assumptions),
        bullets("Warnings", fit.remarks.warnings),
    )


def _weights(average: Average) -> str:
    shown = average.heaviest(MOST_WEIGHTS)
    rows = [[f"{average.weights[at]:.3f}", label] for at, label in zip(shown, average.labels(shown), strict=True)]
    rest, others = (
        max(average.weights.sum(), average.count > len(average.weights)) - average.weights[shown].sum(),
        average.count - len(shown),
    )
    closing = f"\n  The other {others:,} add up to {rest:.3f}." if rest >= 0.0005 else ""
    header = "Model" + " (+ adds to the line above)" * any(label.startswith("+ ") for _, label in rows)
    title = paragraph(f"Weights of the {average.description}")
    return f"{title}\n{table(['Weight', header], rows, left=(1,))}{closing}"
