"""Checks on HDF5 data, which need not have come through `convert`."""

from dataclasses import fields, replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks
from mpisurv.data.hdf5 import Header
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError, counted, listed

FILTER = "Correct the table, or leave such rows out with --where."
NEGATIVE = ("is negative", FILTER)
LATE_ENTRY = ("is at or after the time", f"A row is at risk on (entry, time]. {FILTER}")
ANY_DATA_OPTIONS = ("covariates", "exclude", "min_time", "strata")  # the others act when a table is converted


def check_headers(headers: dict[str, Header], options: TableOptions, outcomes: bool) -> None:
    first_name, first = next(iter(headers.items()))
    for name, header in headers.items():
        if outcomes and (lacking := {"time", "event"} - header.datasets):
            raise InputError(f"{name} has no dataset /{max(lacking)}. See docs/formats.md.")
        if difference := _difference(first, header):
            raise InputError(
                f"The sites {first_name} and {name} disagree: {difference}. "
                "Convert them together, with `mpisurv convert --site`."
            )
        _refuse_late_options(name, header, options)
    if not any(header.rows for header in headers.values()):
        raise InputError(f"{first_name} has no rows.")


def with_outcomes(blocks: Blocks, time: Floats, event: Floats, entry: Floats | None, min_time: float | None) -> Blocks:
    """The blocks with these outcomes, once they are shown to be possible. Collective."""
    options, sample, schema = blocks.schema.options, blocks.sample, blocks.schema
    for name, values in ((options.time_column, time), (options.entry or "entry", entry)):
        if values is not None:
            blocks.refuse(~np.isfinite(values), name, "is missing or infinite", "Correct the file.")
            blocks.refuse(values < 0, name, *NEGATIVE)
    blocks.refuse((event != 0) & (event != 1), "event", "is not 0 or 1", "In HDF5, 1 is an event and 0 is censored.")
    if min_time and min_time > (options.min_time or 0):
        if raised := blocks.comm.count(np.count_nonzero(time < min_time)):
            sample = replace(sample, notes=(*sample.notes, raised_note(raised, min_time)))
        time = np.maximum(time, min_time)
        schema = replace(schema, options=replace(options, min_time=min_time))
    if entry is not None:
        blocks.refuse(entry >= time, options.entry or "entry", *LATE_ENTRY)
        entry = entry if blocks.comm.any(entry.any()) else None
    sample = replace(sample, events=blocks.comm.count(np.count_nonzero(event)))
    return replace(blocks, schema=schema, sample=sample, outcomes=Outcomes(time, event == 1, entry))


def raised_note(rows: int, min_time: float, of: str = "") -> str:
    return f"--min-time raised the time to {min_time:g} in {counted(rows, 'row')}{of}."


def require_positive_times(blocks: Blocks) -> None:
    """For models of log time. Collective."""
    remedy = "A model of log time needs positive times: raise them with --min-time, say to half the unit of time."
    blocks.refuse(blocks.outcomes.time == 0, blocks.schema.options.time_column, "is zero", remedy)


def _difference(one: Header, other: Header) -> str | None:
    if one.schema.names != other.schema.names:
        unshared = set(one.schema.names) ^ set(other.schema.names)
        return f"only one has {listed(sorted(unshared))}" if unshared else "their columns are in different orders"
    for term, twin in zip(one.schema.terms, other.schema.terms, strict=True):
        if term != twin:
            first, second = (listed(each.levels) if each.levels else "numbers" for each in (term, twin))
            return f"{term.name!r} holds {first} in one, and {second} in the other"
    first_options, second_options = one.schema.options, other.schema.options
    if first_options.event == second_options.event and first_options.event_value != second_options.event_value:
        return f"their --event-value is {first_options.event_value} and {second_options.event_value}"
    units = [(each.time_unit or "days") if each.end_date else None for each in (first_options, second_options)]
    if all(units) and units[0] != units[1]:
        return f"their times are in {units[0]} and {units[1]}"
    images = one.schema.image, other.schema.image
    if any(images) and not (images[0] and images[1] and images[0].matches(images[1])):
        return "their images differ in shape, grid or preparation"
    if one.schema.strata != other.schema.strata or "stratum" in one.datasets ^ other.datasets:
        return "their strata differ"
    return "only one has entry times" if "entry" in one.datasets ^ other.datasets else None


def _refuse_late_options(name: str, header: Header, options: TableOptions) -> None:
    """An option that comes too late is refused, never ignored. Repeating one that was applied is harmless."""
    stored = header.schema.options
    for option in fields(options):
        given, applied = getattr(options, option.name), getattr(stored, option.name)
        if option.name in ANY_DATA_OPTIONS or not given or str(given).casefold() == str(applied).casefold():
            continue
        if given == option.name and option.name in header.datasets:
            continue
        if isinstance(given, tuple) and set(map(str.casefold, given)) <= set(map(str.casefold, applied)):
            continue
        if option.name == "categorical" and set(given) <= {term.name for term in header.schema.terms if term.levels}:
            continue
        raise InputError(
            f"--{option.name.replace('_', '-')} acts on tables, and {name} was converted without it, or with "
            "another value. Give it to `mpisurv convert`, or use the table as DATA."
        )
