"""The report on sequential estimation."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpisurv.report.figures import AMBER, RED, Drawing, Figures, figure, log_scale
from mpisurv.report.fit import fit_report
from mpisurv.report.formats import Columns, write_csv
from mpisurv.report.layout import NOTHING, paragraph, sections, signpost, table
from mpisurv.report.numbers import number
from mpisurv.report.report import Files, Report
from mpisurv.sequential.estimation import Sequential


def sequential_report(result: Sequential) -> Report:
    rule, estimate, taken = result.rule, result.estimate, result.fit.sample.rows
    selected = [name for name, chosen in zip(result.fit.model.schema.columns, estimate.selected, strict=True) if chosen]
    centre, reach = estimate.slopes[estimate.selected], np.sqrt(estimate.bound * np.diag(estimate.covariance))
    longest = np.sqrt(estimate.bound * np.linalg.eigvalsh(estimate.covariance).max(initial=0)) if selected else np.nan
    ending = (
        f"Stopped after {taken:,} of {result.available:,} subjects."
        if result.status == "stopped"
        else f"Did not stop in {taken:,} subjects."
    )
    about_set = (
        f" The {rule.level * 100:g}% confidence set is an ellipsoid in the {len(selected)} selected coefficients, with "
        f"longest semi-axis {number(longest, 3)}. It spans:"
    )
    spans = (
        [name, number(value - half), number(value + half)]
        for name, value, half in zip(selected, centre, reach, strict=True)
    )
    outcome = sections(
        signpost("Stopping"),
        paragraph(ending + about_set * bool(selected)),
        table(["Selected", "From", "To"], spans) if selected else NOTHING,
    )
    report = fit_report(result.fit, outcome)
    document = {
        **report.document,
        "status": result.status,
        "selected": selected,
        "rows_available": result.available,
        "rows_needed": result.needed,
        "precision": rule.precision,
        "level": rule.level,
        "confidence_set": {
            "centre": centre,
            "covariance": estimate.covariance,
            "bound": estimate.bound,
            "longest_semi_axis": longest,
        },
    }
    path: Columns = {
        "subjects": [look.subjects for look in result.looks],
        "semi_axis": [look.semi_axis for look in result.looks],
        "selected": [int(look.selected.sum()) for look in result.looks],
        "settled": [int(look.settled) for look in result.looks],
    }
    files: Files = {**report.files, "precision.csv": partial(write_csv, batches=[path])}
    figures: Figures = {"precision.png": partial(_draw, result), **report.figures}
    return replace(report, document=document, files=files, figures=figures)


def _draw(result: Sequential) -> Drawing:
    looks, precision = result.looks, result.rule.precision
    subjects, axis = np.array([look.subjects for look in looks]), np.array([look.semi_axis for look in looks])
    unsettled = np.array([not look.settled for look in looks], bool)
    caption = "Above, the size of the confidence set at each look. Below, how many coefficients were selected."
    with figure("Precision against sample size", caption, height=5.5, panels=(2, 1)) as (drawing, (upper, lower)):
        upper.get_gridspec().set_height_ratios([3, 1])
        lower.sharex(upper)
        upper.plot(subjects, axis, label="Longest semi-axis")
        upper.plot(subjects[unsettled], axis[unsettled], ".", color=AMBER, markersize=3, label="Selection not yet firm")
        upper.axhline(precision, color=RED, linestyle="--", label=f"Wanted: {precision:g}")
        if result.status == "stopped":
            upper.plot(subjects[-1], axis[-1], "o", color="black", label=f"Stopped at {subjects[-1]:,}")
        log_scale(upper, "y")
        upper.set_ylabel("Precision")
        upper.legend()
        lower.step(subjects, [look.selected.sum() for look in looks], where="post")
        lower.locator_params(axis="y", integer=True)
        lower.set(xlabel="Subjects", ylabel="Selected", ylim=(-0.3, len(result.estimate.selected) + 0.3))
    return drawing
