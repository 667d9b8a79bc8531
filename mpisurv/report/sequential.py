"""The report on sequential estimation."""

from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from mpisurv.report.figures import AMBER, RED, Drawing, Figures, figure, log_scale
from mpisurv.report.fit import fit_report
from mpisurv.report.formats import Columns, write_csv
from mpisurv.report.layout import NOTHING, column_table, paragraph, sections, signpost
from mpisurv.report.numbers import number
from mpisurv.report.report import Files, Report
from mpisurv.sequential.estimation import Sequential


def sequential_report(result: Sequential) -> Report:
    rule = result.rule
    estimate = result.estimate
    selected = list(compress(result.fit.model.schema.columns, estimate.selected))
    # The confidence set is (b - centre)' covariance^-1 (b - centre) <= bound, in the selected coefficients.
    centre = estimate.slopes[estimate.selected]
    reach = np.sqrt(estimate.bound * np.diag(estimate.covariance))
    longest = np.sqrt(estimate.bound * np.linalg.eigvalsh(estimate.covariance).max(initial=0)) if selected else np.nan

    taken = result.fit.sample.rows
    if result.status == "stopped":
        ending = f"Stopped after {taken:,} of {result.available:,} subjects."
    else:
        ending = f"Did not stop in {taken:,} subjects."
    if selected:
        ending += (
            f" The {rule.level * 100:g}% confidence set is an ellipsoid in the {len(selected)} selected coefficients, "
            f"with longest semi-axis {number(longest, 3)}. It spans:"
        )
    spans = {"Selected": selected, "From": list(map(number, centre - reach)), "To": list(map(number, centre + reach))}
    outcome = sections(signpost("Stopping"), paragraph(ending), column_table(spans) if selected else NOTHING)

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
    looks: Columns = {
        "subjects": [look.subjects for look in result.looks],
        "semi_axis": [look.semi_axis for look in result.looks],
        "selected": [int(look.selected.sum()) for look in result.looks],
        "settled": [int(look.settled) for look in result.looks],
    }
    files: Files = {**report.files, "precision.csv": partial(write_csv, batches=[looks])}
    figures: Figures = {"precision.png": partial(_draw, result), **report.figures}
    return replace(report, document=document, files=files, figures=figures)


def _draw(result: Sequential) -> Drawing:
    looks = result.looks
    precision = result.rule.precision
    subjects = np.array([look.subjects for look in looks])
    sizes = np.array([look.semi_axis for look in looks])
    unsettled = np.array([not look.settled for look in looks], bool)
    caption = "Above, the size of the confidence set at each look. Below, how many coefficients were selected."
    with figure("Precision against sample size", caption, height=5.5, panels=(2, 1)) as (drawing, (upper, lower)):
        upper.get_gridspec().set_height_ratios([3, 1])
        lower.sharex(upper)
        upper.plot(subjects, sizes, label="Longest semi-axis")
        dots = {"color": AMBER, "markersize": 3, "label": "Selection not yet firm"}
        upper.plot(subjects[unsettled], sizes[unsettled], ".", **dots)
        upper.axhline(precision, color=RED, linestyle="--", label=f"Wanted: {precision:g}")
        if result.status == "stopped":
            upper.plot(subjects[-1], sizes[-1], "o", color="black", label=f"Stopped at {subjects[-1]:,}")
        log_scale(upper, "y")
        upper.set_ylabel("Precision")
        upper.legend()
        lower.step(subjects, [look.selected.sum() for look in looks], where="post")
        lower.locator_params(axis="y", integer=True)
        lower.set(xlabel="Subjects", ylabel="Selected", ylim=(-0.3, len(result.estimate.selected) + 0.3))
    return drawing
