"""The arguments and options that commands share."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpisurv.averaging.methods import CANDIDATES, CRITERIA
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError

Data = Annotated[
    list[Path],
    Argument(metavar="DATA", help="An HDF5 file, several site files or their folder, or a table."),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A result folder, or its model.h5.")]
Folder = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="Also write the results and figures here.")
]
Force = Annotated[bool, Option("--force", help="Replace earlier results.")]
Candidates = Annotated[
    str | None, Option(metavar="RULE|FILE", help=f"{', '.join(CANDIDATES)}, or a file with one model a line.")
]
Criterion = Annotated[str | None, Option(metavar="NAME", help=f"One of {', '.join(CRITERIA)}.")]
Phi = Annotated[float, Option(metavar="X", help="The Mallows penalty for each coefficient.")]
Strata = Annotated[list[str] | None, Option(metavar="A,B", help="For Cox: a baseline hazard for each of their values.")]
Seed = Annotated[int, Option(metavar="S", min=0, help="Fixes what is drawn at random.")]


def _table(metavar: str, text: str, panel: str = "Table options") -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _file(metavar: str, text: str) -> Any:
    return _table(metavar, text, "Where the file leaves a doubt")


def table_options(
    time: Annotated[str | None, _table("COL", "The time of the event or of censoring. Default: time.")] = None,
    event: Annotated[str | None, _table("COL", "Whether the event was seen. Default: event.")] = None,
    event_value: Annotated[str | None, _table("V", "The value that means an event; others are censored.")] = None,
    start_date: Annotated[str | None, _table("COL", "In place of --time: the date at which time starts.")] = None,
    end_date: Annotated[str | None, _table("COL", "The date of the event or of censoring.")] = None,
    time_unit: Annotated[str | None, _table("UNIT", "Between dates: days (default), weeks, months or years.")] = None,
    entry: Annotated[str | None, _table("COL", "The time, or date, at which a row came under observation.")] = None,
    id: Annotated[str | None, _table("COL", "An identifier, carried through to predictions.")] = None,
    covariates: Annotated[list[str] | None, _table("A,B", "Default: every column with no other role.")] = None,
    exclude: Annotated[list[str] | None, _table("A,B", "Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _table("A,B", "Numeric columns to treat as labels.")] = None,
    baseline: Annotated[list[str] | None, _table("COL=LEVEL", "The level that others are compared with.")] = None,
    missing_level: Annotated[list[str] | None, _table("A,B", "Columns where missing is a level of its own.")] = None,
    where: Annotated[list[str] | None, _table("EXPR", "Keep the rows that meet this SQL condition.")] = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Leave out rows that lack a cell in use.", rich_help_panel="Table options")
    ] = False,
    min_time: Annotated[float | None, _table("T", "Raise smaller times to T.")] = None,
    sheet: Annotated[str | None, _file("NAME", "The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, _file("NAME", "If not UTF-8, UTF-16 or Windows-1252.")] = None,
    decimal: Annotated[str | None, _file("point|comma", "The decimal mark: settles 1.234 and 1,234.")] = None,
    date_order: Annotated[str | None, _file("dmy|mdy", "Settles 01/02/2024.")] = None,
) -> TableOptions:
    """Options that take lists may be repeated, and add up."""
    conditions = where[0] if where and len(where) == 1 else " AND ".join(f"({each})" for each in where or ())
    return TableOptions(
        time=time,
        event=event,
        event_value=event_value,
        entry=entry,
        id=id,
        covariates=split(covariates) if covariates else None,
        exclude=split(exclude),
        categorical=split(categorical),
        where=conditions or None,
        drop_missing=drop_missing,
        min_time=min_time,
        start_date=start_date,
        end_date=end_date,
        time_unit=time_unit,
        baseline=tuple(
            each for text in baseline or () for each in re.split(r",(?=[^,=]+=)", text)
        ),  # levels hold commas
        missing_level=split(missing_level),
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
    )


def split(given: list[str] | None) -> tuple[str, ...]:
    return tuple(item.strip() for text in given or () for item in text.split(",") if item.strip())


def times(given: list[str] | None, most: int = 1000) -> dict[str, float]:
    """The times of --at, each under the label that the user typed."""
    try:
        parsed = {label: float(label) for label in split(given)}
    except ValueError as error:
        raise InputError(f"--at takes times between commas, such as 365,730: {error}.") from error
    if not all(0 <= time < math.inf for time in parsed.values()):
        raise InputError("The times of --at must be finite, and not negative.")
    if len(parsed) > most:
        raise InputError(f"--at takes at most {most:,} times here.")
    return parsed
