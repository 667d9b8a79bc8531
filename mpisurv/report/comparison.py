"""The report on a held-out comparison."""

from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from mpisurv.metrics.comparison import CLEAR, Comparison, Standing
from mpisurv.metrics.pooling import is_error
from mpisurv.model.fit import Z95
from mpisurv.report.calibration import calibration_keys, draw_calibration, write_calibration
from mpisurv.report.figures import Drawing, Figures, label_rows, panel_grid, rows_height
from mpisurv.report.formats import Columns, as_columns, sample_keys, write_csv
from mpisurv.report.images import slice_keys, slice_note
from mpisurv.report.layout import (
    NOTHING,
    Block,
    column_table,
    heading,
    lines,
    opening,
    paragraph,
    sections,
    signpost,
    table,
    warning_list,
)
from mpisurv.report.numbers import fixed
from mpisurv.report.report import Files, Report
from mpisurv.report.scores import estimate_keys, interval, reading, score_title

CAVEAT = (
    "The intervals allow for chance in the held-out rows, but not in the fits, which add about as much again. "
    f"So a method is called better or worse only past {CLEAR:.2f} standard errors, where an interval reaches {Z95:.2f}."
)


def comparison_report(result: Comparison) -> Report:
    standings = result.standings
    labels = {method: method if each.converged else f"{method} (NOT CONVERGED)" for method, each in standings.items()}
    warnings = [*result.warnings, *result.sample.warnings]
    blocks = (
        opening(f"Held-out comparison, leaving out {result.held_out}", result.sample),
        paragraph(slice_note(result.image)),
        signpost("Scores"),
        _scores_table(result, labels),
        paragraph(f"{reading(result.basis)} {_best(result)}"),
        *map(paragraph, result.notes),
        _differences(result, labels),
        _by_site(result) if result.folds[0].startswith("site") else NOTHING,
        warning_list(warnings),
    )
    files: Files = {"comparison.csv": partial(write_csv, batches=[_columns(result)])}
    figures: Figures = {"comparison.png": partial(_draw, result, labels)}
    calibration = {
        labels[method]: each.calibration for method, each in standings.items() if any(each.calibration.values())
    }
    if calibration:
        files["calibration.csv"] = partial(write_calibration, calibration)
        figures["calibration.png"] = partial(draw_calibration, calibration, result.basis.events_compete)
    return Report(blocks, _document(result), warnings, files, figures)


def _reference(result: Comparison) -> str:
    return next(iter(result.standings))


def _score_names(result: Comparison) -> list[str]:
    return list(result.standings[_reference(result)].scores)


def _scores_table(result: Comparison, labels: dict[str, str]) -> Block:
    names = _score_names(result)
    rows = (
        [labels[method], *(fixed(standing.scores[name].value) for name in names)]
        for method, standing in result.standings.items()
    )
    return table(["Method", *map(score_title, names)], rows)


def _differences(result: Comparison, labels: dict[str, str]) -> Block:
    reference, *others = result.standings
    if not others:
        return NOTHING
    rows = []
    for name, method in product(_score_names(result), others):
        standing = result.standings[method]
        gap = standing.differences[name]
        cells = fixed(gap.value, sign="+"), interval(gap, "+"), standing.verdict(name)
        rows.append([score_title(name), labels[method], *cells])
    differences = table(["Score", "Method", "Difference", "95% interval", ""], rows, left=(0, 1, 4))
    return sections(lines(heading(f"Differences from {reference}"), differences), paragraph(CAVEAT))


def _by_site(result: Comparison) -> Block:
    columns = {"Left out": result.folds, "Events": [f"{events:,}" for events in result.fold_events]}
    for method, standing in result.standings.items():
        columns[method] = list(map(fixed, standing.by_fold["concordance"]))
    return lines(heading("Harrell's C at each site"), column_table(columns))


def _document(result: Comparison) -> dict[str, Any]:
    return {
        **sample_keys(result.sample),
        **slice_keys(result.image),
        "converged": all(standing.converged for standing in result.standings.values()),
        "notes": [*result.sample.notes, *result.notes],
        "folds": result.folds,
        "reference": _reference(result),
        "methods": {method: _standing_keys(standing) for method, standing in result.standings.items()},
        **asdict(result.basis),
    }


def _standing_keys(standing: Standing) -> dict[str, Any]:
    return {
        **estimate_keys(standing.scores),
        "converged": standing.converged,
        "differences": {
            name: {"value": gap.value, "interval": gap.interval, "verdict": standing.verdict(name) or None}
            for name, gap in standing.differences.items()
        },
        "by_fold": standing.by_fold,
        "calibration": calibration_keys(standing.calibration),
    }


def _columns(result: Comparison) -> Columns:
    records = []
    for method, standing in result.standings.items():
        for name, gap in standing.differences.items():
            lower, upper = gap.interval
            difference = {"difference": gap.value, "difference_lower": lower, "difference_upper": upper}
            records.append({"method": method, "score": name, **asdict(standing.scores[name]), **difference})
    return as_columns(records)


def _best(result: Comparison) -> str:
    concordances = _values(result, "concordance")
    if len(concordances) < 2:
        return ""
    best = f"The highest concordance is that of {max(concordances, key=concordances.__getitem__)}"
    brier = next((name for name in _score_names(result) if name.startswith("brier")), "")
    errors = _values(result, brier) if brier else {}
    if len(errors) < 2:
        return f"{best}."
    return f"{best}, and the lowest {score_title(brier)} that of {min(errors, key=errors.__getitem__)}."


def _values(result: Comparison, name: str) -> dict[str, float]:
    """One score, for each method that converged and has it."""
    values = {method: each.scores[name].value for method, each in result.standings.items() if each.converged}
    return {method: value for method, value in values.items() if not np.isnan(value)}


def _draw(result: Comparison, labels: dict[str, str]) -> Drawing:
    reference = _reference(result)
    names = _score_names(result)
    rows = np.arange(len(labels))
    title = f"Held-out differences from {reference}, with 95% intervals"
    caption = "Beside each method is its own score. Only an interval well clear of zero shows a difference."
    with panel_grid(title, caption, len(names), rows_height(len(rows)), 4.8) as (drawing, panels):
        for axes, name in zip(panels, names, strict=True):
            gaps = [each.differences[name] for each in result.standings.values()]
            if np.isnan(result.standings[reference].scores[name].value):
                axes.text(0.5, 0.5, f"{reference} has no such score", ha="center", transform=axes.transAxes)
                axes.set_xticks([])
            else:
                axes.axvline(0, color="black", linewidth=0.8)
                axes.locator_params(axis="x", nbins=5)
            axes.errorbar([gap.value for gap in gaps], rows, xerr=[Z95 * gap.standard_error for gap in gaps], fmt="o")
            label_rows(
                axes,
                [f"{labels[method]}  {fixed(each.scores[name].value)}" for method, each in result.standings.items()],
            )
            axes.set_xlabel(f"{score_title(name)} ({'left' if is_error(name) else 'right'} is better)")
    return drawing
