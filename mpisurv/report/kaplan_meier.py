"""The report on Kaplan-Meier curves."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.model.kaplan_meier import Group, SurvivalCurves
from mpisurv.report.figures import figure
from mpisurv.report.formats import sample_keys, write_csv
from mpisurv.report.layout import bullets, chi_square, heading, number, sections, table
from mpisurv.report.report import Report


def kaplan_meier_report(result: SurvivalCurves) -> Report:
    groups = [_keys(result, group) for group in result.groups]
    interval = f"{result.level * 100:g}% interval"
    medians = [
        [g["group"], f"{g['rows']:,}", f"{g['events']:,}", number(g["median"]), _between(*g["median_interval"])]
        for g in groups
    ]
    readings = [
        [
            g["group"],
            number(at["time"]),
            f"{at['at_risk']:,}",
            number(at["survival"]),
            number(at["standard_error"], 3),
            _between(at["lower"], at["upper"]),
        ]
        for g in groups
        for at in g["at"]
    ]
    first = 0 if result.by else 1  # without groups, no column for them
    label, left = result.by or "", (0,) if result.by else ()
    text = sections(
        heading("Kaplan-Meier estimate of survival", result.sample),
        table([label, "Rows", "Events", "Median", interval][first:], (row[first:] for row in medians), left),
        table(
            [label, "Time", "At risk", "Survival", "Std. error", interval][first:],
            (row[first:] for row in readings),
            left,
        ),
        "Greenwood's standard errors, with intervals on the log scale. A dash: not reached in follow-up.",
        _log_rank(result),
        bullets("Warnings", result.warnings),
    )
    document = {
        "method": "kaplan-meier",
        **sample_keys(result.sample),
        "by": result.by,
        "level": result.level,
        "curves": groups,
    }
    if result.log_rank:
        document["log_rank"] = {**result.log_rank.test.to_dict(), "expected": result.log_rank.expected}
    batches = ({"group": [group.label] * len(group.curve.time), **asdict(group.curve)} for group in result.groups)
    files = {
        "kaplan_meier.csv": lambda path: write_csv(path, batches),
        "kaplan_meier.png": lambda path: _draw(result, path),
    }
    return Report(text, document, result.warnings, files)


def _log_rank(result: SurvivalCurves) -> str:
    if result.log_rank is None:
        return ""
    pairs = zip(result.groups, result.log_rank.expected, strict=True)
    rows = ([group.label, f"{group.curve.events.sum():,}", number(expected)] for group, expected in pairs)
    return f"Log-rank test of equal survival: {chi_square(result.log_rank.test)}\n" + table(
        [result.by or "", "Events", "Expected"], rows
    )


def _keys(result: SurvivalCurves, group: Group) -> dict[str, Any]:
    curve = group.curve
    at = {
        "time": result.at,
        "at_risk": group.at_risk,
        "survival": curve.read(curve.survival, result.at),
        "standard_error": curve.read(curve.standard_error, result.at, start=0.0),
        "lower": curve.read(curve.lower, result.at),
        "upper": curve.read(curve.upper, result.at),
    }
    return {
        "group": group.label,
        "rows": group.rows,
        "events": int(curve.events.sum()),
        "median": curve.median(curve.survival),
        "median_interval": [curve.median(curve.lower), curve.median(curve.upper)],
        "at": [dict(zip(at, values, strict=True)) for values in zip(*at.values(), strict=True)],
        "curve": asdict(curve),
    }


def _between(lower: float, upper: float) -> str:
    return "-" if np.isnan(lower) else f"{number(lower)} to {number(upper)}"


def _draw(result: SurvivalCurves, path: Path) -> None:
    with figure(path, f"Kaplan-Meier survival, with {result.level * 100:g}% band") as axes:
        lines = []
        for index, group in enumerate(result.groups):
            curve = group.curve
            time, survival, lower, upper = np.c_[[0, 1, 1, 1], [curve.time, curve.survival, curve.lower, curve.upper]]
            lines += axes.step(
                time, survival, where="post", color=f"C{index}", linestyle=("-", "--", ":", "-.")[index // 8 % 4]
            )
            axes.fill_between(time, lower, upper, step="post", color=f"C{index}", alpha=0.15, linewidth=0)
        axes.set(xlabel=result.time_column, ylabel="Survival", ylim=(0, 1.02), xlim=(0, None))
        if result.by:
            labels = [f"{group.label} (n = {group.rows:,})" for group in result.groups]
            axes.legend(
                lines, labels, title=result.by, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(lines) // 18
            )
