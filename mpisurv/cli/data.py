"""Commands that prepare and look at data."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpisurv.cli.images import with_steps
from mpisurv.cli.job import Job
from mpisurv.cli.options import Data, Folder, Force, split, times
from mpisurv.design.image_options import ImageOptions, Preparation
from mpisurv.design.names import folded_name, list_items
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.job.output import Output
from mpisurv.methods import KM, function


def convert(
    job: Job,
    table: TableOptions,
    pictures: ImageOptions | None,
    steps: Preparation,
    tables: Annotated[
        list[Path], Argument(metavar="TABLE", help="Text, Parquet, Excel, SAS or Stata files, or a folder of parts.")
    ],
    out: Annotated[Path, Argument(metavar="OUT.h5", help="The file to write; with --site, a folder.")],
    site: Annotated[str | None, Option(metavar="COL", help="Write one file for each value of this column.")] = None,
    shuffle: Annotated[int | None, Option(metavar="SEED", help="Mix the rows.")] = None,
    force: Force = False,
) -> None:
    """Convert tables to HDF5, which ranks can read in blocks."""
    from mpisurv.report.data import conversion_report
    from mpisurv.tables.convert import convert
    from mpisurv.tables.loading import is_table

    target = Output(out, force, ("site-*.h5",)) if site else Output.hdf5(out, force)
    comm = job.comm
    for path in tables if comm.is_root else ():
        if path.exists() and not is_table(path):
            raise InputError(f"{path} is HDF5 already. convert takes tables.")
    job.reserve(target, tables)
    with target.staged() if comm.is_root else nullcontext(out) as draft:
        written = convert(tables, comm.broadcast(draft), table, comm, site, shuffle, with_steps(pictures, steps))
    job.deliver(lambda: conversion_report(out, written, by_site=bool(site)))


def info(
    job: Job,
    table: TableOptions,
    data: Data,
    by: Annotated[
        str | None, Option(metavar="COL", help="A baseline table, with a group for each value of this column.")
    ] = None,
    output: Folder = None,
    force: Force = False,
) -> None:
    """Describe a data set: rows, events, columns, follow-up and size; or make its baseline table."""
    from mpisurv.data.baseline_table import MOST_COVARIATES, baseline_table
    from mpisurv.data.description import describe
    from mpisurv.report.data import info_report
    from mpisurv.tables.loading import input_files, open_data

    folder = job.result_folder("description", output, force, data)
    if by:
        table = job.comm.broadcast(_reading_groups(table, by, data) if job.comm.is_root else table)
    with open_data(data, table, job.comm, to_fit=False, uses=("stratum", "image")) as blocks:
        found = describe(blocks, missing_allowed=bool(by))
        is_wanted = by or (output and len(blocks.schema.terms) <= MOST_COVARIATES)
        baseline = baseline_table(blocks, by) if is_wanted else None
    job.deliver(lambda: info_report(found, sum(file.stat().st_size for file in input_files(data)), baseline), folder)


def km(
    job: Job,
    table: TableOptions,
    settings: dict[str, Any],
    data: Data,
    by: Annotated[
        list[str] | None, Option(metavar="A,B", help="One curve for each value, or each combination of values.")
    ] = None,
    at: Annotated[list[str] | None, Option(metavar="T,...", help="The times at which to show survival.")] = None,
    output: Folder = None,
    force: Force = False,
) -> None:
    from mpisurv.data.sampling import without_offset
    from mpisurv.km.groups import require_groups_for_strata
    from mpisurv.tables.loading import is_table, open_data

    folder = job.result_folder("Kaplan-Meier estimate", output, force, data)
    shown = list(times(at).values())
    columns = tuple(text for text in by or () if split([text]))
    # No other covariate is in use, so none can cost a row for being missing.
    excluded = table.exclude
    for name in (*columns, *split(columns)):
        excluded = _without(excluded, name)
    table = replace(table, covariates=columns, exclude=excluded)
    if by and job.comm.broadcast(job.comm.is_root and is_table(data[0])):
        table = replace(table, categorical=columns)
    with open_data(data, table, job.comm, uses=("stratum",) if table.strata else ()) as blocks:
        strata = blocks.schema.options.strata if table.strata else ()
        require_groups_for_strata(list(list_items(columns, [*blocks.schema.names, *strata])), strata)
        blocks = blocks if table.offset else without_offset(blocks)
        curves = KM(**settings).fit(blocks, by=blocks.schema.names if columns else (), at=shown)
    job.deliver(lambda: function(KM.report)(curves), folder)


def _reading_groups(table: TableOptions, by: str, data: list[Path]) -> TableOptions:
    """The options, changed so that the column `by` is read whichever covariates were chosen."""
    from mpisurv.data.hdf5 import open_file, read_header
    from mpisurv.tables.loading import data_files, is_table

    first = data_files(data)[0]
    covariates = table.covariates
    if is_table(first):
        table = replace(table, keep_missing=table.keep_missing or not table.drop_missing)
        if folded_name(by) in map(folded_name, (table.time_column, table.event_column)):
            return table
        table = replace(table, categorical=(*table.categorical, by))
    else:
        with open_file(first) as file:
            header = read_header(file, str(first))
        stored = [*header.schema.names, *([header.site.name] if header.site else [])]
        if folded_name(by) not in map(folded_name, stored):
            return table
        if covariates is None and header.site:
            covariates = tuple(header.schema.names)  # a site's own column is read only if it is asked for
    if covariates is not None:
        covariates = (*_without(covariates, by), by)
    return replace(table, covariates=covariates, exclude=_without(table.exclude, by))


def _without(texts: tuple[str, ...], name: str) -> tuple[str, ...]:
    """A list option, less one of its items."""
    lists = (text.split(",") for text in texts if folded_name(text) != folded_name(name))
    return tuple(",".join(item for item in items if folded_name(item) != folded_name(name)) for items in lists)
