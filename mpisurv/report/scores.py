"""The report on one model's scores, and the calibration figure."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.metrics.calibration import CalibrationGroup
from mpisurv.metrics.estimate import Estimate
from mpisurv.metrics.integrated import INTEGRATED
from mpisurv.metrics.scoring import Basis, Scores
from mpisurv.report.figures import Drawing, Figures, panel_grid
from mpisurv.report.formats import records, sample_keys, write_csv
from mpisurv.report.images import slice_keys, slice_note
from mpisurv.report.layout import Block, heading, lines, opening, paragraph, signpost, table, warning_list
from mpisurv.report.numbers import fixed
from mpisurv.report.report import Files, Report
from mpisurv.wording import command

Calibrations = Mapping[str, Mapping[str, Sequence[CalibrationGroup]]]  # by method, then by time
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
    blocks = (
        opening(f"Scores of the {result.method} model", result.sample),
        paragraph(slice_note(result.image)),
        signpost("Scores"),
        table(["Score", "Value", "95% interval"], rows),
        paragraph(f"Pairs: {pairs} in risk. {reading(result.basis)}"),
        paragraph(
            " ".join(
                [f"Uno's C counts the events up to {result.horizon:g}."] * (result.horizon < np.inf) + result.notes
            )
        ),
        *(_calibration_table(label, groups, seen, as_risk) for label, groups in result.calibration.items()),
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
        "calibration": {label: list(map(asdict, groups)) for label, groups in result.calibration.items()},
        **asdict(result.basis),
    }
    estimates = records([{"score": name, **asdict(each)} for name, each in result.estimates.items()])
    files: Files = {"scores.csv": partial(write_csv, batches=[estimates])}
    figures: Figures = {}
    if result.calibration:
        files["calibration.csv"] = partial(write_calibration, {result.method: result.calibration})
        figures["calibration.png"] = partial(draw_calibration, {result.method: result.calibration}, as_risk)
    return Report(blocks, document, result.sample.warnings, files, figures)


def write_calibration(methods: Calibrations, path: Path) -> None:
    rows = [
        {"method": method, "time": float(label), **asdict(group)}
        for method, times in methods.items()
        for label, groups in times.items()
        for group in groups
    ]
    write_csv(path, [records(rows)])


def _shown(groups: Sequence[CalibrationGroup], as_risk: bool) -> Sequence[CalibrationGroup]:
    """Where events compete, one minus the risk is no survival: it takes in those whom another event ended."""
    if not as_risk:
        return groups
    return [
        CalibrationGroup(group.rows, 1 - group.predicted, 1 - group.observed, 1 - group.upper, 1 - group.lower)
        for group in reversed(groups)
    ]


def _calibration_table(label: str, groups: Sequence[CalibrationGroup], seen: str, as_risk: bool) -> Block:
    rows = (
        [
            f"{group.rows:,}",
            fixed(group.predicted, 3),
            fixed(group.observed, 3),
            "-" if np.isnan(group.lower) else f"{group.lower:.3f} to {group.upper:.3f}",
        ]
        for group in _shown(groups, as_risk)
    )
    return lines(
        heading(f"Calibration: {'risk of the event by' if as_risk else 'survival at'} {label}"),
        table([seen, "Predicted", "Observed", "95% interval"], rows, left=()),
    )


def draw_calibration(methods: Calibrations, as_risk: bool) -> Drawing:
    labels = list(next(iter(methods.values())))
    title = "Calibration: Kaplan-Meier against predicted survival"
    if as_risk:
        title = "Calibration: Aalen-Johansen against predicted risk"
    quantity = "risk of the event by" if as_risk else "survival at"
    caption = "Rows are grouped by their prediction. The groups of a well calibrated model lie on the dashed line."
    with panel_grid(title, caption, len(labels), 4.8, 5.2) as (drawing, panels):
        for axes, label in zip(panels, labels, strict=True):
            for method, times in methods.items():
                _, predicted, observed, lower, upper = np.array(
                    [list(asdict(group).values()) for group in _shown(times[label], as_risk)]
                ).T
                reach = np.abs(np.nan_to_num([observed - lower, upper - observed]))
                axes.errorbar(
                    predicted, observed, reach, marker="o", markersize=4, linewidth=1, elinewidth=0.6, label=method
                )
            limits = (
                max(min(axes.get_xlim()[0], axes.get_ylim()[0]), -0.02),
                min(max(axes.get_xlim()[1], axes.get_ylim()[1]), 1.02),
            )
            axes.axline((0, 0), slope=1, color="black", linewidth=0.8, linestyle="--")
            axes.set(
                xlabel=f"Predicted {quantity} {label}", ylabel="Observed, with 95% interval", xlim=limits, ylim=limits
            )
        panels[0].legend(loc="upper left")
    return drawing
