"""The report on Kaplan-Meier curves."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.censoring.kaplan_meier import KaplanMeierCurve
from mpisurv.errors import listed
from mpisurv.model.kaplan_meier import Group, SurvivalCurves
from mpisurv.report.figures import COLOURS, Drawing, Figures, figure
from mpisurv.report.formats import sample_keys, write_csv
from mpisurv.report.layout import Block, heading, lines, opening, paragraph, signpost, table, warning_list
from mpisurv.report.numbers import chi_square, counted_strata, number
from mpisurv.report.report import Files, Report

Shown = list[tuple[Group, KaplanMeierCurve]]  # each group, and its curve as it is written and drawn


def kaplan_meier_report(result: SurvivalCurves) -> Report:
    shown = list(zip(result.groups, result.shown_curves(), strict=True))
    groups = [_keys(result, group, curve) for group, curve in shown]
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
    label, left = _column_name(result), (0,) if result.by else ()
    size = "Rows" if result.sample.counted is None else "Subjects"
    warnings = [*result.warnings, *result.sample.warnings]
    blocks = (
        opening("Kaplan-Meier estimate of survival", result.sample),
        signpost("Median survival"),
        table([label, size, "Events", "Median", interval][first:], (row[first:] for row in medians), left),
        signpost("Survival over time"),
        table(
            [label, "Time", "At risk", "Survival", "Std. error", interval][first:],
            (row[first:] for row in readings),
            left,
        ),
        paragraph(_explanation(result)),
        _log_rank(result),
        warning_list(warnings),
    )
    document: dict[str, Any] = {
        "method": "kaplan-meier",
        **sample_keys(result.sample),
        "by": result.by if len(result.by) > 1 else next(iter(result.by), None),
        "level": result.level,
        "curves": groups,
    }
    if result.log_rank:
        document["log_rank"] = {**result.log_rank.test.to_dict(), "expected": result.log_rank.expected}
        if result.log_rank.strata:
            document["log_rank"] |= {"stratified_by": result.options.strata, "strata": result.log_rank.strata}
    if result.withheld:
        document["log_rank_withheld"] = result.withheld
    files: Files = {"kaplan_meier.csv": partial(_write, shown)}
    figures: Figures = {"kaplan_meier.png": partial(_draw, result, shown)}
    return Report(blocks, document, warnings, files, figures)


def _write(shown: Shown, path: Path) -> None:
    write_csv(path, ({"group": [group.label] * len(curve.time), **_columns(curve)} for group, curve in shown))


def _columns(curve: KaplanMeierCurve) -> dict[str, Any]:
    return {name: column for name, column in vars(curve).items() if isinstance(column, np.ndarray)}


def _column_name(result: SurvivalCurves) -> str:
    """The labels of several columns' groups name those columns themselves."""
    return result.by[0] if len(result.by) == 1 else "Group"


def _explanation(result: SurvivalCurves) -> str:
    errors = "Greenwood's standard errors"
    if result.sample.units is not None:
        units = "clusters" if result.groups[0].clusters else "rows"
        within = " within the survey's strata" if result.sample.survey_strata else ""
        errors = f"Robust standard errors (the infinitesimal jackknife of the {units}{within})"
    words = f"{errors}, with intervals on the log scale. A dash: not reached in follow-up."
    if result.options.weights:
        words += " Survival and medians are weighted. The numbers of rows, of events and at risk are of the rows seen."
    return words


def _log_rank(result: SurvivalCurves) -> Block:
    found = result.log_rank
    if found is None:
        return paragraph(result.withheld)
    pairs = zip(result.groups, found.expected, strict=True)
    rows = ([group.label, f"{group.curve.events.sum():,}", number(expected)] for group, expected in pairs)
    events = table([_column_name(result), "Events", "Expected"], rows)
    if not found.strata:
        return lines(heading(f"Log-rank test of equal survival: {chi_square(found.test)}"), events)
    within = f"within {counted_strata(found.strata)} of {listed(result.options.strata)}"
    if not found.test.df:
        return paragraph(f"There is no log-rank test, since no event tells the groups apart {within}.")
    title = heading(f"Stratified log-rank test of equal survival: {chi_square(found.test)}")
    return lines(title, paragraph(f"The groups are compared {within}. The curves are not adjusted."), events)


def _keys(result: SurvivalCurves, group: Group, shown: KaplanMeierCurve) -> dict[str, Any]:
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
        **({"values": group.values} if len(group.values) > 1 else {}),
        "rows": group.rows,
        "events": int(curve.events.sum()),
        "median": curve.median(curve.survival),
        "median_interval": [curve.median(curve.lower), curve.median(curve.upper)],
        "at": [dict(zip(at, values, strict=True)) for values in zip(*at.values(), strict=True)],
        "curve": _columns(shown),
    }


def _between(lower: float, upper: float) -> str:
    return "-" if np.isnan(lower) else f"{number(lower)} to {number(upper)}"


def _draw(result: SurvivalCurves, shown: Shown) -> Drawing:
    caption = "The share still free of the event. The band holds at each time, not for the whole curve at once."
    name = "Weighted Kaplan-Meier" if result.options.weights else "Kaplan-Meier"
    with figure(f"{name} survival, with {result.level * 100:g}% band", caption) as (drawing, axes):
        steps = []
        for index, (_, curve) in enumerate(shown):
            colour = COLOURS[index % len(COLOURS)]
            time, survival, lower, upper = np.c_[[0, 1, 1, 1], [curve.time, curve.survival, curve.lower, curve.upper]]
            steps += axes.step(
                time, survival, where="post", color=colour, linestyle=("-", "--", ":", "-.")[index // 8 % 4]
            )
            axes.fill_between(time, lower, upper, step="post", color=colour, alpha=0.15, linewidth=0)
        axes.set(xlabel=result.options.time_column, ylabel="Survival", ylim=(0, 1.02), xlim=(0, None))
        if result.by:
            labels = [f"{group.label} (n = {group.rows:,})" for group in result.groups]
            title = result.by[0] if len(result.by) == 1 else None
            axes.legend(steps, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(steps) // 18)
    return drawing
