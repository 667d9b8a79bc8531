"""What a report shows of a fit's residuals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpisurv.model.fit import Z95
from mpisurv.model.model import Model
from mpisurv.model.residuals import Drift, Drifts, Influence
from mpisurv.report.figures import COLOURS, Drawing, panel_grid, ratio_ticks, shortened
from mpisurv.report.fit_figures import titled
from mpisurv.report.formats import Columns, write_csv
from mpisurv.report.layout import NOTHING, Block, heading, lines, paragraph, table
from mpisurv.report.numbers import number
from mpisurv.report.report import Report

TIME_TICKS = 6


def with_residuals(report: Report, batches: Iterable[Columns]) -> Report:
    return replace(report, files=report.files | {"residuals.csv": lambda path: write_csv(path, batches)})


def influence_block(rows: list[Influence] | None) -> Block:
    if not rows:
        return NOTHING
    cells = ([each.row, each.term, number(each.dfbeta, 3), f"{each.in_standard_errors:+.2f}"] for each in rows)
    return lines(
        heading("The most influential rows"),
        table(["Row", "Term", "dfbeta", "In std. errors"], cells, left=(0, 1)),
        paragraph("Without the row, that term's coefficient would be lower by about its dfbeta.", "  "),
    )


def drift_columns(drifts: Drifts) -> Iterator[Columns]:
    for drift in drifts.terms:
        for at, column in enumerate(drift.columns or [drift.term]):
            periods = len(drifts.ends)
            yield {
                "term": [column] * periods,
                "measure": ["log hazard ratio" if drift.columns else "multiple of the fitted effect"] * periods,
                "up_to_time": drifts.ends,
                "share_of_events": drifts.shares,
                "mean": drift.means[:, at],
                "smoothed": drift.smoothed[:, at],
                "standard_error": drift.errors[:, at],
            }


def draw_drifts(model: Model, drifts: Drifts) -> Drawing:
    title = titled(model, "Hazard ratios over time")
    caption = (
        "Scaled Schoenfeld residuals: their mean in each period, and a smooth curve with its 95% band. Under "
        "proportional hazards it stays near the dashed line, which is the fit. The events are spread evenly across."
    )
    with panel_grid(title, caption, len(drifts.terms), 3.3, 5.2) as (drawing, panels):
        for axes, drift in zip(panels, drifts.terms, strict=True):
            _draw_drift(axes, drift, drifts)
            axes.set_xlabel(model.schema.options.time_column)
    return drawing


def _draw_drift(axes: Any, drift: Drift, drifts: Drifts) -> None:
    through = np.cumsum(drifts.shares)
    middles = through - drifts.shares / 2
    curves = []
    for at, colour in enumerate(COLOURS[: len(drift.fitted)]):
        smoothed = drift.smoothed[:, at]
        reach = Z95 * drift.errors[:, at]
        curves += axes.plot(middles, smoothed, color=colour)
        axes.fill_between(middles, smoothed - reach, smoothed + reach, color=colour, alpha=0.15, linewidth=0)
        axes.plot(middles, drift.means[:, at], "o", color=colour, markersize=2.5, alpha=0.6)
        axes.axhline(drift.fitted[at], color=colour, linestyle="--", linewidth=0.9)
    ticks = np.unique(np.searchsorted(through, (np.arange(TIME_TICKS) + 0.5) / TIME_TICKS))
    axes.set_xticks(through[ticks], [number(time, 3) for time in drifts.ends[ticks]])
    axes.set(xlim=(0, 1), ylabel="Hazard ratio" if drift.columns else "Multiple of the fitted effect")
    axes.set_title(shortened(drift.columns[0] if len(drift.columns) == 1 else drift.term, 48), fontsize="medium")
    if drift.columns:
        ratio_ticks(axes.yaxis)
    if len(drift.columns) > 1:
        axes.legend(curves, [shortened(name, 28) for name in drift.columns], fontsize="x-small", ncols=2)
