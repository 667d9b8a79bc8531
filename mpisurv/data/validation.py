"""Checks on HDF5 data, which need not have come through `convert`. Tables share those of times and weights."""

from dataclasses import fields, replace

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.hdf5 import Header
from mpisurv.design.agreement import disagreement
from mpisurv.design.images import best_known
from mpisurv.design.names import list_items
from mpisurv.design.options import ROW_ROLES, TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError, counted
from mpisurv.wording import offered, option, using

TIME_FAULTS = ("negative", "zero", "late")
WEIGHT_FAULTS = ("negative", "fractional", "enormous")
LARGEST_COUNT = 1e12  # so that sums of them stay exact
EXIT, ENTRY = range(2)  # the two times of a row
# The others act when a table is converted.
ANY_DATA_OPTIONS = (
    "covariates",
    "formula",
    "exclude",
    "min_time",
    "strata",
    "keep_extremes",
    "censored_value",
    *ROW_ROLES,
)


def impossible_times(
    time: Floats, entry: Floats | None, min_time: float, log_time: bool = False
) -> dict[tuple[int, str], Bools]:
    """The rows with each of TIME_FAULTS, in the time of EXIT or of ENTRY."""
    found = {(EXIT, "negative"): time < 0}
    if log_time and not min_time:
        found[EXIT, "zero"] = time == 0
    if entry is not None:
        found[ENTRY, "negative"] = entry < 0
        found[ENTRY, "late"] = (entry >= np.maximum(time, min_time)) & (time >= 0)
    return found


def time_fault(amiss: str, start_date: str | None = None) -> tuple[str, str]:
    """The problem, and its remedy."""
    remedy = f"Correct those cells, or leave such rows out{using('where')}."
    if amiss == "zero":
        raising = f"raise them with {option('min_time')}, say to half the unit of time"
        return (
            f"is the same as {start_date!r}" if start_date else "is zero",
            f"A model of log time needs positive times: {raising}.",
        )
    if amiss == "late":
        return "is at or after the time", f"A row is at risk on (entry, time]. {remedy}"
    return f"is before {start_date!r}" if start_date else "is negative", remedy


def impossible_weights(weight: Floats, role: str) -> dict[str, Bools]:
    """The rows with each of WEIGHT_FAULTS. A missing weight has none."""
    weight = np.where(np.isfinite(weight), weight, 0.0)
    found = {"negative": weight < 0}
    if role == "counts":
        found |= {"fractional": (weight > 0) & (weight % 1 > 0), "enormous": weight > np.float64(LARGEST_COUNT)}
    return found


def weight_fault(amiss: str, role: str) -> tuple[str, str]:
    """The problem, and its remedy."""
    if amiss == "negative":
        code = f" If that is a code for missing, name it in {option('missing_value')}."
        return "is negative", f"A {role[:-1]} is zero or more. Correct those cells.{code}"
    problem = "is not a whole number" if amiss == "fractional" else f"is beyond {LARGEST_COUNT:g}"
    return problem, f"A count is how many times a row occurs. For weights of sampling, give {option('weights')}."


def missing_remedy(role: str, can_drop: bool = True) -> str:
    """Leaving rows out is safe only if they are no part of the sample, so it is never the first remedy."""
    remedy = {
        "weights": "Fill those cells in, with 0 for a row that is outside the sample.",
        "counts": "Fill those cells in, with 1 for a row that occurs once.",
        "cluster": "Fill those cells in, with a label of its own for a row that is independent of all others.",
        "survey_strata": "Fill those cells in, from the survey's design.",
        "offset": "Fill those cells in, with 0 for no offset.",
    }[role]
    if can_drop and offered("drop_missing"):
        remedy += f" Only if the other rows can stand for them, leave them out{using('drop_missing')}."
    return remedy


def weightless(name: str) -> str:
    """The reason for leaving such rows out."""
    return f"with zero {name}"


def check_headers(headers: dict[str, Header], options: TableOptions, outcomes: bool) -> None:
    standard = best_known([header.schema.image for header in headers.values()])
    first_name, first = next((name, header) for name, header in headers.items() if header.schema.image is standard)
    for name, header in headers.items():
        if outcomes and (lacking := {"time", "event"} - header.datasets):
            raise InputError(f"{name} has no dataset /{max(lacking)}. See docs/formats.md.")
        if header is not first and (difference := _difference(first, header)):
            raise InputError(
                f"The sites {first_name} and {name} disagree: {difference}. "
                "Convert them together, with `mpisurv convert --site`."
            )
        _refuse_late_options(name, header, options)
    if not any(header.rows for header in headers.values()):
        raise InputError(f"{first_name} has no rows.")


def require_same_outcome(fitted: TableOptions, stored: TableOptions, given: TableOptions, source: str) -> None:
    """As in a table, another column than a model's serves only if the user names it. Some files name none."""
    columns = {"event": (fitted.event_column, stored.event)}
    if not (fitted.known_unit and stored.known_unit):  # which `disagreement` compares
        columns["end_date" if stored.end_date else "time"] = (fitted.time_column, stored.end_date or stored.time)
    for role, (expected, held) in columns.items():
        if held and held.casefold() != expected.casefold() and not getattr(given, role):
            start = f"{option('start_date', stored.start_date)} " if role == "end_date" else ""
            raise InputError(
                f"The model was fitted to {expected!r}, and {source} holds {held!r} in its place. "
                f"Only if they mean the same, in the same unit, give {start}{option(role, held)}."
            )


def with_outcomes(blocks: Blocks, time: Floats, event: Floats, entry: Floats | None, min_time: float | None) -> Blocks:
    """The blocks with these outcomes, once they are shown to be possible. Collective."""
    options = blocks.schema.options
    names = (options.time_column, options.entry or "entry", "event")
    for name, values in zip(names, (time, entry, event), strict=True):
        if values is not None:
            blocks.refuse(~np.isfinite(values), name, "is missing or infinite", "Correct the file.")
    blocks.refuse((event != 0) & (event != 1), "event", "is not 0 or 1", "In HDF5, 1 is an event and 0 is censored.")
    for (at, amiss), rows in impossible_times(time, entry, min_time or 0).items():
        blocks.refuse(rows, names[at], *time_fault(amiss))
    if min_time and min_time > (options.min_time or 0):
        if raised := blocks.comm.count(np.count_nonzero(time < min_time)):
            blocks = blocks.noted(raised_note(raised, min_time))
        time = np.maximum(time, min_time)
        blocks = blocks.with_options(min_time=min_time)
    return blocks.with_outcomes(Outcomes(time, event == 1, entry))


def surviving_to(blocks: Blocks, given: Floats | float) -> Blocks:
    """Rows without outcomes, with these times as their entries."""
    entry = np.full(len(blocks), given, float)
    return replace(blocks, outcomes=replace(blocks.outcomes, entry=entry))


def idle_entry_note(name: str) -> str:
    return f"These rows have {name!r}. For survival from then on, give {option('given', name)}."


def raised_note(rows: int, min_time: float, of: str = "") -> str:
    return f"{option('min_time')} raised the time to {min_time:g} in {counted(rows, 'row')}{of}."


def require_positive_times(blocks: Blocks) -> None:
    """For models of log time. Collective."""
    blocks.refuse(blocks.outcomes.time == 0, blocks.schema.options.time_column, *time_fault("zero"))


def _difference(one: Header, other: Header) -> str | None:
    unshared = one.datasets ^ other.datasets
    if "stratum" in unshared or _strata_form(one) != _strata_form(other):
        return "their strata differ"
    for dataset in ROW_ROLES.values():
        if dataset in unshared:
            return f"only one has /{dataset}, in a file of format version 2"
    if one.schema.options.formula != other.schema.options.formula:
        return "their formulas differ"
    return "only one has entry times" if "entry" in unshared else disagreement(one.schema, other.schema)


def _strata_form(header: Header) -> object:
    """What sites must share: the columns that make their strata, and how many labels name one."""
    columns = header.schema.options.strata
    widths = {len(columns)} if header.schema.many_strata else {len(each) for each in header.schema.strata or [()]}
    return list(map(str.casefold, columns)), widths


def _refuse_late_options(source: str, header: Header, options: TableOptions) -> None:
    """An option that comes too late is refused, never ignored. Repeating one that was applied is harmless."""
    for name in (each.name for each in fields(options) if each.name not in ANY_DATA_OPTIONS):
        given = getattr(options, name)
        if not given or _was_applied(name, given, header):
            continue
        raise InputError(
            f"{option(name)} acts on tables, and {source} was converted without it, or with "
            "another value. Give it to `mpisurv convert`, or use the table as DATA."
        )


def _was_applied(name: str, given: object, header: Header) -> bool:
    applied = getattr(header.schema.options, name)
    if str(given).casefold() == str(applied).casefold() or (given == name and name in header.datasets):
        return True
    if not isinstance(given, tuple):
        return False
    if name == "categorical":
        applied = [term.name for term in header.schema.terms if term.levels]
    return {item.casefold() for item in list_items(given, applied)} <= {item.casefold() for item in applied}
