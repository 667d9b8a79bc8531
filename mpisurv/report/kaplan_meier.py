"""The report on Kaplan-Meier and Aalen-Johansen curves."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from mpisurv.errors import listed
from mpisurv.km.groups import SurvivalCurves
from mpisurv.report.curve_data import Keys, curves_keys, keys_by_group, write_incidence, write_survival
from mpisurv.report.curve_figures import draw_incidence, draw_survival
from mpisurv.report.figures import Figures
from mpisurv.report.layout import NOTHING, Block, heading, lines, opening, paragraph, signpost, table, warning_list
from mpisurv.report.numbers import chi_square, counted_strata, number, p_value
from mpisurv.report.report import Files, Report


def kaplan_meier_report(result: SurvivalCurves) -> Report:
    shown = result.shown_curves()
    groups = keys_by_group(result, shown)
    warnings = [*result.warnings, *result.sample.warnings]
    blocks = (
        opening(f"{result.estimator} estimate of survival", result.sample),
        signpost("Median survival"),
        _medians(result, groups),
        signpost("Survival over time"),
        _readings(result, groups),
        paragraph(_explanation(result)),
        _incidence(result, groups),
        _means(result),
        _gray(result),
        _log_rank(result),
        warning_list(warnings),
    )
    files: Files = {"kaplan_meier.csv": partial(write_survival, result, shown)}
    figures: Figures = {"kaplan_meier.png": partial(draw_survival, result, shown)}
    if result.competes:
        files["cumulative_incidence.csv"] = partial(write_incidence, result, shown)
        figures["cumulative_incidence.png"] = partial(draw_incidence, result, shown)
    return Report(blocks, curves_keys(result, groups), warnings, files, figures)


def _medians(result: SurvivalCurves, groups: Sequence[Keys]) -> Block:
    size = "Rows" if result.sample.counted is None else "Subjects"
    rows = []
    for group in groups:
        counts = f"{group['rows']:,}", f"{group['events']:,}"
        rows.append([group["group"], *counts, number(group["median"]), _between(*group["median_interval"])])
    return _by_group(result, [size, "Events", "Median", _interval(result)], rows)


def _readings(result: SurvivalCurves, groups: Sequence[Keys]) -> Block:
    header = ["Time", "At risk", "Survival", "Std. error", _interval(result), "Risk"]
    if result.competes:
        header.append("Event-free")

    def cells(at: Keys) -> list[str]:
        found = [number(at["time"]), f"{at['at_risk']:,}", *_cells(at, "survival"), number(at["risk"])]
        return [*found, number(at["event_free"])] if result.competes else found

    return _by_group(result, header, [[group["group"], *cells(at)] for group in groups for at in group["at"]])


def _incidence(result: SurvivalCurves, groups: Sequence[Keys]) -> Block:
    if not result.competes:
        return NOTHING
    rows = [
        [group["group"], cause["cause"], number(at["time"]), *_cells(at, "risk")]
        for group in groups
        for cause in group["incidence"]
        for at in cause["at"]
    ]
    header = [result.options.event_column, "Time", "Risk", "Std. error", _interval(result)]
    return lines(heading("Cumulative incidence of each cause"), _by_group(result, header, rows, words=1))


def _means(result: SurvivalCurves) -> Block:
    if result.means is None:
        return NOTHING
    end = number(result.means.end, 12)
    labels = [group.label for group in result.groups]
    meaning = "The area under the curve"
    if result.competes:
        meaning += f": {end} less the time lost to the event. Time after a competing event does not count as lost"
    columns = ["Std. error", _interval(result)]
    means = [[label, *_cells(vars(mean), "estimate")] for label, mean in zip(labels, result.means.means, strict=True)]
    differences = [
        [label, *_cells(vars(each), "estimate"), p_value(each.p)]
        for label, each in zip(labels[1:], result.means.differences, strict=True)
    ]
    return lines(
        heading(f"Restricted mean survival, up to {end}"),
        paragraph(f"{meaning}."),
        _by_group(result, ["Mean", *columns], means),
        paragraph(f"Each less that of {labels[0]!r}:" if differences else ""),
        _by_group(result, ["Difference", *columns, "p"], differences) if differences else NOTHING,
    )


def _gray(result: SurvivalCurves) -> Block:
    if not result.gray:
        return paragraph(result.gray_withheld)
    name = "Stratified Gray's test" if result.log_rank and result.log_rank.strata else "Gray's test"
    rows = (
        [cause, number(test.statistic), str(test.df), p_value(test.p) if test.df else "-"]
        for cause, test in zip(result.causes, result.gray, strict=True)
    )
    return lines(
        heading(f"{name} of equal risk: {chi_square(result.gray[0])}"),
        table([result.options.event_column, "Chi-square", "df", "p"], rows),
    )


def _by_group(result: SurvivalCurves, header: list[str], rows: list[list[str]], words: int = 0) -> Block:
    """Each row starts with its group, which is shown only if there are groups. Then come `words` columns of text."""
    if not result.by:
        return table(header, (row[1:] for row in rows), range(words))
    return table([_column_name(result), *header], rows, range(words + 1))


def _cells(keys: Mapping[str, float], name: str) -> list[str]:
    """An estimate, its error, and its interval."""
    return [number(keys[name]), number(keys["standard_error"], 3), _between(keys["lower"], keys["upper"])]


def _between(lower: float, upper: float) -> str:
    return "-" if np.isnan(lower) else f"{number(lower)} to {number(upper)}"


def _interval(result: SurvivalCurves) -> str:
    return f"{result.level * 100:g}% interval"


def _column_name(result: SurvivalCurves) -> str:
    """The labels of several columns' groups name those columns themselves."""
    return result.by[0] if len(result.by) == 1 else "Group"


def _explanation(result: SurvivalCurves) -> str:
    errors = "Standard errors by the infinitesimal jackknife" if result.competes else "Greenwood's standard errors"
    if result.sample.units is not None:
        units = "clusters" if result.groups[0].clusters else "rows"
        within = " within the survey's strata" if result.sample.survey_strata else ""
        errors = f"Robust standard errors (the infinitesimal jackknife of the {units}{within})"
    scale = "scale of log risk" if result.competes else "log scale"
    words = f"{errors}, with intervals on the {scale}. A dash: not reached in follow-up."
    if result.competes:
        words = (
            "Risk is the absolute risk of the event, while the others compete, and survival is one minus that. "
            f"The median is where it reaches one half. Event-free is the chance of no event of any kind. {words}"
        )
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
    equal = "cause-specific hazards" if result.competes else "survival"
    if not found.strata:
        return lines(heading(f"Log-rank test of equal {equal}: {chi_square(found.test)}"), events)
    within = f"within {counted_strata(found.strata)} of {listed(result.options.strata)}"
    if not found.test.df:
        return paragraph(f"There is no log-rank test, since no event tells the groups apart {within}.")
    title = heading(f"Stratified log-rank test of equal {equal}: {chi_square(found.test)}")
    return lines(title, paragraph(f"The groups are compared {within}. The curves are not adjusted."), events)
