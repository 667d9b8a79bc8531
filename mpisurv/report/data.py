"""Reports on a data set: what `convert` wrote, and what `info` found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpisurv.data.baseline_table import BaselineTable
from mpisurv.data.description import Description
from mpisurv.data.hdf5 import Header
from mpisurv.design.schema import Schema
from mpisurv.errors import counted, listed
from mpisurv.report.baseline_table import baseline_block, baseline_keys, write_baseline_table
from mpisurv.report.formats import sample_keys
from mpisurv.report.images import image_keys, images_block
from mpisurv.report.layout import (
    NOTHING,
    Block,
    column_table,
    left_out_rows,
    line,
    lines,
    opening,
    paragraph,
    sections,
    table,
    warning_list,
)
from mpisurv.report.numbers import counted_strata, number
from mpisurv.report.report import Files, Report

MOST_LISTED = 200  # columns; of more, the text has only the first few, and the JSON has all
FIRST_FEW = 20
ROLES = {
    "weights": "weights",
    "counts": "counts",
    "cluster": "clusters",
    "survey_strata": "survey strata",
    "offset": "offset",
}


def conversion_report(target: Path, files: Mapping[str, Header], by_site: bool) -> Report:
    first = next(iter(files.values()))
    rows = sum(header.rows for header in files.values())
    left_out = Counter[str]()
    for header in files.values():
        left_out += Counter(header.left_out)
    sites = {name: header.rows for name, header in files.items()} if by_site else {}
    listing = [[*(header.site.levels or ()), name, f"{header.rows:,}"] for name, header in files.items() if header.site]
    in_sites = f", in {counted(len(sites), 'site file')}" if by_site else ""
    wrote = f"Wrote {counted(rows, 'row')} to {target}{in_sites}."
    covariates = paragraph(f"Covariates: {_shortened(first.schema.names, ', ') or 'none'}.", rest="  ")
    blocks = (
        lines(
            line(wrote),
            left_out_rows(left_out),
            *map(paragraph, first.notes),
            covariates,
            *map(paragraph, _roles(first.schema)),
            baselines(first.schema),
            images_block(first.schema.image),
        ),
        table(["Site", "File", "Rows"], listing, left=(0, 1)) if sites else NOTHING,
        warning_list(first.warnings or ()),
    )
    document = {"output": str(target), "rows": rows, "left_out": left_out, "columns": first.schema.columns}
    document |= {"notes": first.notes, **image_keys(first.schema.image)}
    if sites:
        document["sites"] = sites
    return Report(blocks, document, first.warnings or ())


def _roles(schema: Schema) -> list[str]:
    roles = "; ".join(f"{ROLES[role]} {name!r}" for role, name in schema.options.row_roles.items())
    return [f"Roles: {roles}."] if roles else []


def info_report(found: Description, stored_bytes: int, baseline: BaselineTable | None = None) -> Report:
    facts = _facts(found, stored_bytes)
    blocks = (
        lines(opening("Survival data", found.sample), *map(paragraph, facts), images_block(found.schema.image)),
        NOTHING if baseline and baseline.by else _ranges(found),
        baseline_block(baseline) if baseline else NOTHING,
        warning_list(found.sample.warnings),
    )
    document = _description_keys(found, stored_bytes)
    files: Files = {}
    if baseline:
        document |= baseline_keys(baseline)
        files["baseline_table.csv"] = partial(write_baseline_table, baseline, found.schema.options.time_column)
    return Report(blocks, document, found.sample.warnings, files)


def _facts(found: Description, stored_bytes: int) -> list[str]:
    schema = found.schema
    facts = [
        f"Follow-up in {schema.options.time_column!r} runs from {number(found.shortest)} to "
        f"{number(found.longest)}; the time at risk is {number(found.time_at_risk)} in all.",
        f"{counted(len(schema.terms), 'covariate')} in {counted(len(schema.columns), 'column')}; "
        f"{_size(stored_bytes)} on disk.",
    ]
    if competing := found.sample.competing:
        counts = "; ".join(f"{count:,} with {cause!r}" for cause, count in competing.items())
        facts.append(f"Competing events: {counts}.")
    facts += _roles(schema)
    if found.strata:
        facts.append(f"Stratified by {listed(schema.options.strata)}: {counted_strata(found.strata)}.")
    if found.late_entries:
        facts.append(f"Late entry: {counted(found.late_entries, 'row')}.")
    if found.zero_times:
        facts.append(f"Zero times: {counted(found.zero_times, 'row')}. A model of log time needs --min-time.")
    return facts


def _description_keys(found: Description, stored_bytes: int) -> dict[str, Any]:
    columns = found.schema.columns
    document: dict[str, Any] = {
        **sample_keys(found.sample),
        "columns": columns,
        "levels": {term.name: term.levels for term in found.schema.terms if term.levels},
        "means": dict(zip(columns, found.mean, strict=True)),
        "follow_up": {"shortest": found.shortest, "longest": found.longest, "time_at_risk": found.time_at_risk},
        "image_shape": None,
        **image_keys(found.schema.image),
        "strata": found.schema.stratum_labels or None,
        "zero_times": found.zero_times,
        "late_entries": found.late_entries,
        "bytes": stored_bytes,
    }
    if roles := found.schema.options.row_roles:
        document["roles"] = roles
    if found.strata:
        document["stratum_count"] = found.strata
    if found.missing.any():
        document["missing"] = dict(zip(columns, found.missing, strict=True))
    return document


def _ranges(found: Description) -> Block:
    width = found.schema.width
    shown = slice(width if width <= MOST_LISTED else FIRST_FEW)
    columns = {
        "Column": found.schema.columns[shown],
        "Least": list(map(number, found.least[shown])),
        "Weighted mean" if found.schema.options.weights else "Mean": list(map(number, found.mean[shown])),
        "Greatest": list(map(number, found.greatest[shown])),
    }
    if found.missing.any():
        columns["Missing"] = [f"{cells:,}" for cells in found.missing[shown]]
    ranges = column_table(columns) if found.schema.columns else NOTHING
    return sections(ranges, _other_columns(found) if width > MOST_LISTED else NOTHING, baselines(found.schema))


def _other_columns(found: Description) -> Block:
    least, greatest, missing = (each[FIRST_FEW:] for each in (found.least, found.greatest, found.missing))
    extent = f"from {number(np.fmin.reduce(least))} to {number(np.fmax.reduce(greatest))}"
    text = f"The other {len(least):,} columns run {extent}."
    if constant := np.count_nonzero(least == greatest):
        text += f" Constant: {constant:,} of them."
    if missing.any():
        text += f" Missing: {counted(int(missing.sum()), 'cell')}, in {np.count_nonzero(missing):,} of them."
    return paragraph(f"{text} --json gives every column's mean.")


def _shortened(items: Sequence[str], between: str) -> str:
    if len(items) <= MOST_LISTED:
        return between.join(items)
    return f"{between.join(items[:FIRST_FEW])} and {len(items) - FIRST_FEW:,} more"


def baselines(schema: Schema) -> Block:
    named = [f"{term.name} = {term.levels[0]}" for term in schema.terms if term.levels]
    return paragraph(f"Baseline levels: {_shortened(named, '; ')}.", rest="  ") if named else NOTHING


def _size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
