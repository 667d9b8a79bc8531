"""The baseline table: for reading, as JSON, and as CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data.baseline_table import BaselineTable, Levels, Numbers
from mpisurv.report.formats import write_csv
from mpisurv.report.layout import WIDTH, Block, heading, lines, paragraph, sections, table
from mpisurv.report.numbers import number

STATISTICS = ("mean", "sd", "least", "lower_quartile", "median", "upper_quartile", "greatest")
CSV_COLUMNS = ("group", "kind", "variable", "level", "count", "share", "missing", *STATISTICS, "total")
INDENT = "  "
LEAST_ABREAST = 3  # all rows and two groups stay together, however wide
READING = (
    "A skewed column has its median and quartiles, and any other its mean and SD. A level's share is of the cells "
    "that are not missing. Follow-up runs to any event or to censoring."
)
WEIGHTED = " The counts and the time at risk are of the rows seen. Percentages, means, SDs and quartiles are weighted."
DIFFERENCES = " SMD is the weighted standardised difference between the groups, or its mean over their pairs."


def baseline_block(found: BaselineTable) -> Block:
    """A table that is too wide for a terminal is cut into several, one under another."""
    header = [found.by or "", "All", *found.labels[1:]]
    differences = found.differences
    rows = [[*header, "SMD"] if differences else header, *_rows(found, differences)]
    panels = [[[row[at] for at in (0, *panel)] for row in rows] for panel in _panels(rows)]
    tables = sections(*(table(first, rest) for first, *rest in panels))
    title = "Weighted baseline table" if found.is_weighted else "Baseline table"
    if found.by:
        title += f", by {found.by}"
    reading = READING
    if found.is_weighted:
        reading += WEIGHTED
    if differences:
        reading += DIFFERENCES
    return sections(lines(heading(title), tables), paragraph(reading))


def baseline_keys(found: BaselineTable) -> dict[str, Any]:
    overall, *groups = (_group_keys(found, at) for at in range(len(found.labels)))
    keys = {"by": found.by, "overall": overall, "groups": groups}
    differences = found.differences
    return {**keys, "standardised_differences": differences} if differences else keys


def write_baseline_table(found: BaselineTable, time_column: str, path: Path) -> None:
    differences = found.differences
    names = (*CSV_COLUMNS, "standardised_difference") if differences else CSV_COLUMNS

    def columns(at: int) -> dict[str, list[Any]]:
        keys = _group_keys(found, at)
        is_overall = at == 0
        own = _csv_lines(keys, time_column, differences if is_overall else {})
        written = [{"group": keys["group"], **line} for line in own]
        return {name: [line.get(name) for line in written] for name in names}

    write_csv(path, map(columns, range(len(found.labels))))


def _rows(found: BaselineTable, differences: Mapping[str, float]) -> Iterator[list[str]]:
    blank = [""] if differences else []
    yield ["Subjects" if found.is_counted else "Rows", *(f"{rows:,}" for rows in found.rows), *blank]
    yield ["Events", *_counts(found.events, found.event_shares), *blank]
    if causes := found.competing:
        for cause, counts, shares in zip(causes.names, causes.counts, causes.shares, strict=True):
            yield [f"Competing: {cause}", *_counts(counts, shares), *blank]
    yield ["Time at risk", *map(number, found.time_at_risk), *blank]
    yield ["Follow-up, median (Q1; Q3)", *_medians(found.follow_up), *blank]
    for name, column in found.covariates.items():
        first, *others = _covariate_rows(name, column)
        yield [*first, _difference(differences[name])] if differences else first
        yield from ([*row, *blank] for row in others)


def _covariate_rows(name: str, column: Numbers | Levels) -> Iterator[list[str]]:
    if isinstance(column, Levels):
        yield [name, *[""] * len(column.missing)]
        for level, counts, shares in zip(column.names, column.counts, column.shares, strict=True):
            yield [INDENT + level, *_counts(counts, shares)]
    elif column.ones is not None:
        yield [f"{name} = 1", *_counts(column.ones, column.mean)]
    elif column.is_skewed:
        yield [f"{name}, median (Q1; Q3)", *_medians(column)]
    else:
        yield [f"{name}, mean (SD)", *_means(column)]
    if column.missing[0]:
        yield [INDENT + "(missing)", *(f"{missing:,}" for missing in column.missing)]


def _difference(value: float) -> str:
    return f"{value:.3f}" if np.isfinite(value) else "-"


def _counts(counts: Ints, shares: Floats) -> list[str]:
    return ["-" if np.isnan(share) else f"{count:,} ({share:.1%})" for count, share in zip(counts, shares, strict=True)]


def _means(column: Numbers) -> list[str]:
    return [_with_spread(mean, [number(sd, 3)]) for mean, sd in zip(column.mean, column.sd, strict=True)]


def _medians(column: Numbers) -> list[str]:
    quartiles = zip(column.median, column.lower_quartile, column.upper_quartile, strict=True)
    return [_with_spread(median, map(number, outer)) for median, *outer in quartiles]


def _with_spread(centre: float, spread: Iterable[str]) -> str:
    return "-" if np.isnan(centre) else f"{number(centre)} ({'; '.join(spread)})"


def _panels(rows: Sequence[Sequence[str]]) -> list[list[int]]:
    """The columns of each table, besides the first, which all have."""
    first, *widths = (len(INDENT) + max(map(len, column)) for column in zip(*rows, strict=True))
    panels: list[list[int]] = [[]]
    used = first
    for at, width in enumerate(widths, 1):
        if used + width > WIDTH and len(panels[-1]) >= LEAST_ABREAST:
            panels.append([])
            used = first
        panels[-1].append(at)
        used += width
    return panels


def _group_keys(found: BaselineTable, at: int) -> dict[str, Any]:
    return {
        "group": found.labels[at],
        "rows": found.rows[at],
        "events": found.events[at],
        **({"event_share": found.event_shares[at]} if found.is_weighted else {}),
        **({"competing_events": _column_keys(found.competing, at)["levels"]} if found.competing else {}),
        "time_at_risk": found.time_at_risk[at],
        "follow_up": _column_keys(found.follow_up, at),
        "covariates": {name: _column_keys(column, at) for name, column in found.covariates.items()},
    }


def _column_keys(column: Numbers | Levels, at: int) -> dict[str, Any]:
    if isinstance(column, Numbers):
        return {name: getattr(column, name)[at] for name in ("count", "missing", *STATISTICS)}
    counted = zip(column.names, column.counts[:, at], column.shares[:, at], strict=True)
    return {
        "count": column.counts[:, at].sum(),
        "missing": column.missing[at],
        "levels": {level: {"count": count, "share": share} for level, count, share in counted},
    }


def _csv_lines(group: dict[str, Any], time_column: str, differences: Mapping[str, float]) -> Iterator[dict[str, Any]]:
    yield {"kind": "rows", "count": group["rows"]}
    yield {
        "kind": "events",
        "count": group["events"],
        "share": group.get("event_share", group["events"] / group["rows"]),
    }
    for cause, counted in group.get("competing_events", {}).items():
        yield {"kind": "competing", "level": cause, **counted}
    yield {"kind": "follow_up", "variable": time_column, **group["follow_up"], "total": group["time_at_risk"]}
    for name, column in group["covariates"].items():
        kind = "categorical" if "levels" in column else "numeric"
        yield {"kind": kind, "variable": name, **column, "standardised_difference": differences.get(name)}
        for level, counted in column.get("levels", {}).items():
            yield {"kind": "level", "variable": name, "level": level, **counted}
