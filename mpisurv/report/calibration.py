"""Observed against predicted, in groups of rows: as a table, a file and a figure."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.metrics.calibration import CalibrationGroup
from mpisurv.report.figures import Drawing, panel_grid
from mpisurv.report.formats import as_columns, write_csv
from mpisurv.report.layout import Block, heading, lines, table
from mpisurv.report.numbers import fixed

Calibrations = Mapping[str, Mapping[str, Sequence[CalibrationGroup]]]  # by method, then by time


def calibration_keys(by_time: Mapping[str, Sequence[CalibrationGroup]]) -> dict[str, Any]:
    return {label: list(map(asdict, groups)) for label, groups in by_time.items()}


def write_calibration(methods: Calibrations, path: Path) -> None:
    rows = [
        {"method": method, "time": float(label), **asdict(group)}
        for method, times in methods.items()
        for label, groups in times.items()
        for group in groups
    ]
    write_csv(path, [as_columns(rows)])


def _shown(groups: Sequence[CalibrationGroup], as_risk: bool) -> Sequence[CalibrationGroup]:
    """Where events compete, one minus the risk is no survival: it takes in those whom another event ended."""
    if not as_risk:
        return groups
    return [
        CalibrationGroup(group.rows, 1 - group.predicted, 1 - group.observed, 1 - group.upper, 1 - group.lower)
        for group in reversed(groups)
    ]


def calibration_table(label: str, groups: Sequence[CalibrationGroup], seen: str, as_risk: bool) -> Block:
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
        heading(f"Calibration: {_quantity(as_risk)} {label}"),
        table([seen, "Predicted", "Observed", "95% interval"], rows, left=()),
    )


def draw_calibration(methods: Calibrations, as_risk: bool) -> Drawing:
    labels = list(next(iter(methods.values())))
    title = "Calibration: Kaplan-Meier against predicted survival"
    if as_risk:
        title = "Calibration: Aalen-Johansen against predicted risk"
    caption = "Rows are grouped by their prediction. The groups of a well calibrated model lie on the dashed line."
    with panel_grid(title, caption, len(labels), 4.8, 5.2) as (drawing, panels):
        for axes, label in zip(panels, labels, strict=True):
            for method, times in methods.items():
                _draw_groups(axes, _shown(times[label], as_risk), method)
            ends = [*axes.get_xlim(), *axes.get_ylim()]
            limits = max(min(ends), -0.02), min(max(ends), 1.02)  # the same both ways
            axes.axline((0, 0), slope=1, color="black", linewidth=0.8, linestyle="--")
            axes.set(xlim=limits, ylim=limits)
            axes.set(xlabel=f"Predicted {_quantity(as_risk)} {label}", ylabel="Observed, with 95% interval")
        panels[0].legend(loc="upper left")
    return drawing


def _draw_groups(axes: Any, groups: Sequence[CalibrationGroup], method: str) -> None:
    predicted = [group.predicted for group in groups]
    observed = [group.observed for group in groups]
    below = [group.observed - group.lower for group in groups]
    above = [group.upper - group.observed for group in groups]
    reach = np.abs(np.nan_to_num([below, above]))
    axes.errorbar(predicted, observed, reach, marker="o", markersize=4, linewidth=1, elinewidth=0.6, label=method)


def _quantity(as_risk: bool) -> str:
    return "risk of the event by" if as_risk else "survival at"
