"""The arguments and options that commands share."""

import math
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields, replace
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Argument, Option

from mpisurv.design.names import folded_name
from mpisurv.design.options import FileOptions, TableOptions
from mpisurv.design.penalising import Penalising
from mpisurv.design.settings import typed_as
from mpisurv.errors import InputError
from mpisurv.wording import option

Data = Annotated[
    list[Path],
    Argument(metavar="DATA", help="An HDF5 file, several site files or their folder, or a table."),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A result folder, or its model.h5.")]
Folder = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="Also write the results and figures here.")
]
Force = Annotated[bool, Option("--force", help="Replace earlier results.")]
Seed = Annotated[int, Option(metavar="S", min=0, help="Fixes what is drawn at random.")]
BlockCount = Annotated[
    int | None, Option(metavar="K", help="Blocks of rows, for os and gei. Default: one for each rank.")
]

PANELS = {each.name: "Table options" for each in fields(TableOptions)}
PANELS |= {each.name: "Where the file leaves a doubt" for each in fields(FileOptions)}
PENALTY_PANEL = {each.name: "For many columns" for each in fields(Penalising)}


def flags(kind: type) -> list[Parameter]:
    """An option for each field of a dataclass of settings. Those that it takes by position come first."""
    declared = {each.name: each for each in fields(kind)}
    panels = PENALTY_PANEL if issubclass(kind, Penalising) else PANELS
    return [_flag(declared[name], panels.get(name)) for name in signature(kind).parameters]


def _flag(declared: Field[Any], panel: str | None) -> Parameter:
    kind = typed_as(declared)
    default = Parameter.empty if declared.default is MISSING else declared.default
    if kind is bool:
        default = False
    elif get_origin(kind) is tuple or declared.name == "where":
        kind = list[str]
        default = None
    flag = Option(
        option(declared.name),
        metavar=declared.metadata["metavar"] or None,
        help=declared.metadata["help"],
        rich_help_panel=panel,
        callback=(lambda given: given != declared.default) if kind is bool else None,  # a switch flips its default
    )
    return Parameter(declared.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, flag])


def table_options(where: list[str] | None, **given: Any) -> TableOptions:
    """From the values of flags(TableOptions). Options that take lists may be repeated, and add up."""
    given = {name: value for name, value in given.items() if value is not None}
    lists: dict[str, Any] = {name: tuple(texts) for name, texts in given.items() if isinstance(texts, list)}
    if where:
        given["where"] = where[0] if len(where) == 1 else " AND ".join(f"({each})" for each in where)
    return TableOptions(**given | lists)


def with_adjusters(table: TableOptions, adjust: Sequence[str] | None) -> TableOptions:
    """Naming a column in --adjust adds it to any --covariates."""
    if table.covariates is None:
        return table
    named = set(map(folded_name, split(table.covariates)))
    pieces = (piece for text in adjust or () for piece in text.split(","))
    more = ",".join(piece for piece in pieces if folded_name(piece) not in named)
    return replace(table, covariates=(more, *table.covariates)) if more else table


def split(given: Sequence[str] | None) -> tuple[str, ...]:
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
