"""The report on Kaplan-Meier and Aalen-Johansen curves."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.arrays import Array
from mpisurv.censoring.kaplan_meier import Incidence, KaplanMeierCurve
from mpisurv.errors import listed
from mpisurv.km.groups import Group, SurvivalCurves
from mpisurv.report.curve_figures import draw_incidence, draw_survival
from mpisurv.report.figures import Figures
from mpisurv.report.formats import sample_keys, write_csv
from mpisurv.report.layout import NOTHING, Block, heading, lines, opening, paragraph, signpost, table, warning_list
from mpisurv.report.numbers import chi_square, counted_strata, number, p_value
from mpisurv.report.report import Files, Report

COUNTING = ("time", "at_risk", "events", "censored")  # the columns that are no estimates
FROM_ZERO = ("risk", "standard_error")  # of survival's curve; the others start from one
Keys = dict[str, Any]  # of a group, in the JSON


def kaplan_meier_report(result: SurvivalCurves) -> Report:
    shown = result.shown_curves()
    groups = [_keys(result, group, curve) for group, curve in zip(result.groups, shown, strict=True)]
    if result.means:
        for keys, mean in zip(groups, result.means.means, strict=True):
            keys["restricted_mean"] = {"to": result.means.end, **vars(mean)}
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
    files: Files = {"kaplan_meier.csv": partial(_write_survival, result, shown)}
    figures: Figures = {"kaplan_meier.png": partial(draw_survival, result, shown)}
    if result.competes:
        files["cumulative_incidence.csv"] = partial(_write_incidence, result, shown)
        figures["cumulative_incidence.png"] = partial(draw_incidence, result, shown)
    return Report(blocks, _document(result, groups), warnings, files, figures)


# The text.


def _medians(result: SurvivalCurves, groups: Sequence[Keys]) -> Block:
    size = "Rows" if result.sample.counted is None else "Subjects"
    rows = [
        [g["group"], f"{g['rows']:,}", f"{g['events']:,}", number(g["median"]), _between(*g["median_interval"])]
        for g in groups
    ]
    return _by_group(result, [size, "Events", "Median", _interval(result)], rows)


def _readings(result: SurvivalCurves, groups: Sequence[Keys]) -> Block:
    last = {"risk": "Risk", "event_free": "Event-free"} if result.competes else {"risk": "Risk"}
    rows = [
        [g["group"], number(at["time"]), f"{at['at_risk']:,}", *_cells(at, "survival"), *(number(at[k]) for k in last)]
        for g in groups
        for at in g["at"]
    ]
    return _by_group(result, ["Time", "At risk", "Survival", "Std. error", _interval(result), *last.values()], rows)


def _incidence(result: SurvivalCurves, groups: Sequence[Keys]) -> Block:
    if not result.competes:
        return NOTHING
    rows = [
        [g["group"], cause["cause"], number(at["time"]), *_cells(at, "risk")]
        for g in groups
        for cause in g["incidence"]
        for at in cause["at"]
    ]
    header = [result.options.event_column, "Time", "Risk", "Std. error", _interval(result)]
    return lines(heading("Cumulative incidence of each cause"), _by_group(result, header, rows, words=1))


def _means(result: SurvivalCurves) -> Block:
    if result.means is None:
        return NOTHING
    end, labels = number(result.means.end, 12), [group.label for group in result.groups]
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


# The JSON and the CSV files.


def _document(result: SurvivalCurves, groups: Sequence[Keys]) -> dict[str, Any]:
    document: dict[str, Any] = {
        "method": "kaplan-meier",
        **sample_keys(result.sample),
        "by": result.by if len(result.by) > 1 else next(iter(result.by), None),
        "level": result.level,
        "curves": groups,
    }
    if result.means and result.by:
        first, *later = (group.label for group in result.groups)
        document["restricted_mean_differences"] = [
            {"group": label, "reference": first, **vars(difference), "p": difference.p}
            for label, difference in zip(later, result.means.differences, strict=True)
        ]
    strata = result.log_rank and result.log_rank.strata
    within = {"stratified_by": result.options.strata, "strata": strata} if strata else {}
    if result.log_rank:
        document["log_rank"] = {**result.log_rank.test.to_dict(), "expected": result.log_rank.expected, **within}
    if result.gray:
        causes = {cause: test.to_dict() for cause, test in zip(result.causes, result.gray, strict=True)}
        document["gray"] = {**result.gray[0].to_dict(), "causes": causes, **within}
    if result.withheld:
        document["log_rank_withheld"] = result.withheld
    if result.gray_withheld:
        document["gray_withheld"] = result.gray_withheld
    return document


def _keys(result: SurvivalCurves, group: Group, shown: KaplanMeierCurve) -> Keys:
    curve = group.curve
    heights = {name: column for name, column in _columns(curve).items() if name not in COUNTING}
    at = {name: curve.read(column, result.at, float(name not in FROM_ZERO)) for name, column in heights.items()}
    keys = {
        "group": group.label,
        **({"values": group.values} if len(group.values) > 1 else {}),
        "rows": group.rows,
        "events": int(curve.events.sum()),
        "median": curve.median(curve.survival),
        "median_interval": [curve.median(curve.lower), curve.median(curve.upper)],
        "at": _records({"time": result.at, "at_risk": group.at_risk, **at}),
        "curve": _columns(shown),
    }
    if result.competes:
        each = zip(result.causes, curve.incidence, shown.incidence, strict=True)
        keys["incidence"] = [
            {"cause": cause, **_cause_keys(curve, exact, result.at), "curve": vars(thinned)}
            for cause, exact, thinned in each
        ]
    return keys


def _cause_keys(curve: KaplanMeierCurve, cause: Incidence, times: Array) -> Keys:
    at = {name: curve.read(column, times, 0.0) for name, column in vars(cause).items() if name not in COUNTING}
    return {"events": int(cause.events.sum()), "at": _records({"time": times, **at})}


def _records(columns: Mapping[str, Array]) -> list[Keys]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _columns(curve: KaplanMeierCurve) -> dict[str, Array]:
    names = (*COUNTING, "survival", "standard_error", "lower", "upper", "risk", "event_free")
    return {name: column for name in names if (column := getattr(curve, name)) is not None}


def _write_survival(result: SurvivalCurves, shown: Sequence[KaplanMeierCurve], path: Path) -> None:
    pairs = zip(result.groups, shown, strict=True)
    write_csv(path, ({"group": [group.label] * len(curve.time), **_columns(curve)} for group, curve in pairs))


def _write_incidence(result: SurvivalCurves, shown: Sequence[KaplanMeierCurve], path: Path) -> None:
    batches = (
        {
            "group": [group.label] * len(curve.time),
            "cause": [cause] * len(curve.time),
            "time": curve.time,
            "at_risk": curve.at_risk,
            **vars(incidence),
        }
        for group, curve in zip(result.groups, shown, strict=True)
        for cause, incidence in zip(result.causes, curve.incidence, strict=True)
    )
    write_csv(path, batches)
