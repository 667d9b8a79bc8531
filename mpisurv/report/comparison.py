"""The report on a held-out comparison."""

from dataclasses import asdict
from functools import partial

import numpy as np

from mpisurv.metrics.comparison import CLEAR, Comparison
from mpisurv.metrics.pooling import is_error
from mpisurv.model.fit import Z95
from mpisurv.report.figures import Drawing, Figures, label_rows, panel_grid, rows_height
from mpisurv.report.formats import records, sample_keys, write_csv
from mpisurv.report.images import slice_keys, slice_note
from mpisurv.report.layout import NOTHING, heading, lines, opening, paragraph, signpost, table, warning_list
from mpisurv.report.numbers import fixed
from mpisurv.report.report import Files, Report
from mpisurv.report.scores import draw_calibration, estimate_keys, interval, reading, score_title, write_calibration

CAVEAT = (
    "The intervals allow for chance in the held-out rows, but not in the fits, which add about as much again. "
    f"So a method is called better or worse only past {CLEAR:.2f} standard errors, where an interval reaches {Z95:.2f}."
)


def comparison_report(result: Comparison) -> Report:
    standings = result.standings
    reference, first = next(iter(standings.items()))
    names = list(first.scores)
    labels = {method: method + " (NOT CONVERGED)" * (not each.converged) for method, each in standings.items()}
    scores = (
        [labels[method], *(fixed(each.scores[name].value) for name in names)] for method, each in standings.items()
    )
    gaps = [
        [
            score_title(name),
            labels[method],
            fixed(each.differences[name].value, sign="+"),
            interval(each.differences[name], "+"),
            each.verdict(name),
        ]
        for name in names
        for method, each in standings.items()
        if method != reference
    ]
    by_site = (
        [fold, f"{result.fold_events[at]:,}", *(fixed(each.by_fold["concordance"][at]) for each in standings.values())]
        for at, fold in enumerate(result.folds)
    )
    differences = table(["Score", "Method", "Difference", "95% interval", ""], gaps, (0, 1, 4))
    warnings = [*result.warnings, *result.sample.warnings]
    blocks = (
        opening(f"Held-out comparison, leaving out {result.held_out}", result.sample),
        paragraph(slice_note(result.image)),
        signpost("Scores"),
        table(["Method", *map(score_title, names)], scores),
        paragraph(f"{reading(result.basis)} {_best(result)}"),
        *map(paragraph, result.notes),
        lines(heading(f"Differences from {reference}"), differences) if gaps else NOTHING,
        paragraph(CAVEAT) if gaps else NOTHING,
        lines(heading("Harrell's C at each site"), table(["Left out", "Events", *standings], by_site))
        if result.folds[0].startswith("site")
        else NOTHING,
        warning_list(warnings),
    )
    document = {
        **sample_keys(result.sample),
        **slice_keys(result.image),
        "converged": all(each.converged for each in standings.values()),
        "notes": [*result.sample.notes, *result.notes],
        "folds": result.folds,
        "reference": reference,
        "methods": {
            method: {
                **estimate_keys(each.scores),
                "converged": each.converged,
                "differences": {
                    name: {"value": gap.value, "interval": gap.interval, "verdict": each.verdict(name) or None}
                    for name, gap in each.differences.items()
                },
                "by_fold": each.by_fold,
                "calibration": {label: list(map(asdict, groups)) for label, groups in each.calibration.items()},
            }
            for method, each in standings.items()
        },
        **asdict(result.basis),
    }
    rows = [
        {
            "method": method,
            "score": name,
            **asdict(each.scores[name]),
            "difference": gap.value,
            "difference_lower": gap.interval[0],
            "difference_upper": gap.interval[1],
        }
        for method, each in standings.items()
        for name, gap in each.differences.items()
    ]
    files: Files = {"comparison.csv": partial(write_csv, batches=[records(rows)])}
    figures: Figures = {"comparison.png": partial(_draw, result, labels)}
    calibration = {
        labels[method]: each.calibration for method, each in standings.items() if any(each.calibration.values())
    }
    if calibration:
        files["calibration.csv"] = partial(write_calibration, calibration)
        figures["calibration.png"] = partial(draw_calibration, calibration, result.basis.events_compete)
    return Report(blocks, document, warnings, files, figures)


def _best(result: Comparison) -> str:
    concordances = _values(result, "concordance")
    if len(concordances) < 2:
        return ""
    best = f"The highest concordance is that of {max(concordances, key=concordances.__getitem__)}"
    brier = next((name for name in next(iter(result.standings.values())).scores if name.startswith("brier")), "")
    errors = _values(result, brier) if brier else {}
    if len(errors) < 2:
        return f"{best}."
    return f"{best}, and the lowest {score_title(brier)} that of {min(errors, key=errors.__getitem__)}."


def _values(result: Comparison, name: str) -> dict[str, float]:
    """One score, for each method that converged and has it."""
    values = {method: each.scores[name].value for method, each in result.standings.items() if each.converged}
    return {method: value for method, value in values.items() if not np.isnan(value)}


def _draw(result: Comparison, labels: dict[str, str]) -> Drawing:
    reference, first = next(iter(result.standings.items()))
    names, rows = list(first.scores), np.arange(len(labels))
    title = f"Held-out differences from {reference}, with 95% intervals"
    caption = "Beside each method is its own score. Only an interval well clear of zero shows a difference."
    with panel_grid(title, caption, len(names), rows_height(len(rows)), 4.8) as (drawing, panels):
        for axes, name in zip(panels, names, strict=True):
            gaps = [each.differences[name] for each in result.standings.values()]
            if np.isnan(first.scores[name].value):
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
