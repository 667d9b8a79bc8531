"""The numbers of `km` for programs: the keys of its JSON, and its CSV files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mpisurv.arrays import Array
from mpisurv.censoring.kaplan_meier import Incidence, KaplanMeierCurve
from mpisurv.km.groups import Group, SurvivalCurves
from mpisurv.report.formats import as_records, sample_keys, write_csv

COUNTING = ("time", "at_risk", "events", "censored")  # the columns that are no estimates
FROM_ZERO = ("risk", "standard_error")  # of survival's curve; the others start from one
Keys = dict[str, Any]  # of a group, in the JSON


def curves_keys(result: SurvivalCurves, groups: Sequence[Keys]) -> dict[str, Any]:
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


def keys_by_group(result: SurvivalCurves, shown: Sequence[KaplanMeierCurve]) -> list[Keys]:
    """`shown` are the groups' curves, thinned. Readings and medians come from the whole ones."""
    groups = [_group_keys(result, group, curve) for group, curve in zip(result.groups, shown, strict=True)]
    if result.means:
        for keys, mean in zip(groups, result.means.means, strict=True):
            keys["restricted_mean"] = {"to": result.means.end, **vars(mean)}
    return groups


def _group_keys(result: SurvivalCurves, group: Group, shown: KaplanMeierCurve) -> Keys:
    curve = group.curve
    heights = {name: column for name, column in _columns(curve).items() if name not in COUNTING}
    at = {name: curve.read(column, result.at, 0.0 if name in FROM_ZERO else 1.0) for name, column in heights.items()}
    keys = {
        "group": group.label,
        **({"values": group.values} if len(group.values) > 1 else {}),
        "rows": group.rows,
        "events": int(curve.events.sum()),
        "median": curve.median(curve.survival),
        "median_interval": [curve.median(curve.lower), curve.median(curve.upper)],
        "at": as_records({"time": result.at, "at_risk": group.at_risk, **at}),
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
    return {"events": int(cause.events.sum()), "at": as_records({"time": times, **at})}


def _columns(curve: KaplanMeierCurve) -> dict[str, Array]:
    names = (*COUNTING, "survival", "standard_error", "lower", "upper", "risk", "event_free")
    return {name: column for name in names if (column := getattr(curve, name)) is not None}


def write_survival(result: SurvivalCurves, shown: Sequence[KaplanMeierCurve], path: Path) -> None:
    pairs = zip(result.groups, shown, strict=True)
    write_csv(path, ({"group": [group.label] * len(curve.time), **_columns(curve)} for group, curve in pairs))


def write_incidence(result: SurvivalCurves, shown: Sequence[KaplanMeierCurve], path: Path) -> None:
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
