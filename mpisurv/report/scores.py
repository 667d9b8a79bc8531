"""The report on one model's scores."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from mpisurv.metrics.estimate import Estimate
from mpisurv.metrics.integrated import INTEGRATED
from mpisurv.metrics.scoring import Basis, Scores
from mpisurv.report.calibration import calibration_keys, calibration_table, draw_calibration, write_calibration
from mpisurv.report.figures import Figures
from mpisurv.report.formats import as_columns, sample_keys, write_csv
from mpisurv.report.images import slice_keys, slice_note
from mpisurv.report.layout import opening, paragraph, signpost, table, warning_list
from mpisurv.report.numbers import fixed
from mpisurv.report.report import Files, Report
from mpisurv.wording import command

TITLES = {
    "concordance": "Harrell's C",
    "uno_concordance": "Uno's C",
    "brier": "Brier",
    "auc": "AUC",
    INTEGRATED: "Integrated Brier",
}


def reading(basis: Basis) -> str:
    """How to read the scores."""
    ranks = "Concordance and AUC run" if basis.null_brier else "Concordance runs"
    sentences = [f"{ranks} from 0.5 for a coin toss to 1 for a perfect ranking."]
    if basis.null_brier or basis.integrated_to:
        predicted = "risk of the event" if basis.events_compete else "survival"
        sentences.append(f"The Brier score is the mean squared error of the predicted {predicted}, so lower is better.")
    for label, null in basis.null_brier.items():
        sentences.append(f"At {label}, ignoring the covariates would score {fixed(null)}.")
    if basis.null_integrated_brier is not None:
        sentences.append(
            f"The integrated score is its mean over the times from 0 to {basis.integrated_to:.15g}, "
            f"where ignoring the covariates would score {fixed(basis.null_integrated_brier)}."
        )
    return " ".join(sentences)


def score_title(name: str) -> str:
    kind, _, time = name.partition("_at_")
    return f"{TITLES[kind]} at {time}" if time else TITLES[kind]


def interval(estimate: Estimate, sign: str = "") -> str:
    lower, upper = estimate.interval
    return "-" if np.isnan(lower) else f"{lower:{sign}.4f} to {upper:{sign}.4f}"


def estimate_keys(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    errors = {name: each.standard_error for name, each in estimates.items()}
    return {**{name: each.value for name, each in estimates.items()}, "standard_errors": errors}


def scores_report(result: Scores) -> Report:
    rows = [[score_title(name), fixed(each.value), interval(each)] for name, each in result.estimates.items()]
    pairs = ", ".join(f"{count:,} {kind}" for kind, count in result.pairs.items())
    as_risk = result.basis.events_compete
    seen = "Rows" if result.sample.counted is None else "Subjects"
    horizon = [f"Uno's C counts the events up to {result.horizon:g}."] if result.horizon < np.inf else []
    blocks = (
        opening(f"Scores of the {result.method} model", result.sample),
        paragraph(slice_note(result.image)),
        signpost("Scores"),
        table(["Score", "Value", "95% interval"], rows),
        paragraph(f"Pairs: {pairs} in risk. {reading(result.basis)}"),
        paragraph(" ".join([*horizon, *result.notes])),
        *(calibration_table(label, groups, seen, as_risk) for label, groups in result.calibration.items()),
        paragraph(f"On the rows that a model was fitted to, scores flatter it. {command('compare')} holds rows out."),
        warning_list(result.sample.warnings),
    )
    document = {
        "method": result.method,
        **sample_keys(result.sample),
        **slice_keys(result.image),
        **estimate_keys(result.estimates),
        "horizon": result.horizon,
        "notes": [*result.sample.notes, *result.notes],
        "pairs": result.pairs,
        "null_brier": result.basis.null_brier,
        "calibration": calibration_keys(result.calibration),
        **asdict(result.basis),
    }
    estimates = as_columns([{"score": name, **asdict(each)} for name, each in result.estimates.items()])
    files: Files = {"scores.csv": partial(write_csv, batches=[estimates])}
    figures: Figures = {}
    if result.calibration:
        files["calibration.csv"] = partial(write_calibration, {result.method: result.calibration})
        figures["calibration.png"] = partial(draw_calibration, {result.method: result.calibration}, as_risk)
    return Report(blocks, document, result.sample.warnings, files, figures)
