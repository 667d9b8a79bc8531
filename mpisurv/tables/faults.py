"""The words for the lines and cells that a tally found amiss. Part of the rules."""

from collections.abc import Collection, Iterator

from mpisurv.data.validation import TIME_FAULTS, WEIGHT_FAULTS, missing_remedy, time_fault, weight_fault
from mpisurv.errors import InputError, listed
from mpisurv.tables.reading import Reader
from mpisurv.tables.roles import Roles
from mpisurv.tables.tally import WHOLE_ROW, Tally
from mpisurv.wording import offered, option, using

NOT_A_DATE = (
    "Write dates like 2024-01-31, 31/01/2024 or 31 Jan 2024, with a year of four digits, from 1800 to 2199. "
    "In a spreadsheet, give the cells a date format."
)


def line_faults(tally: Tally) -> Iterator[InputError]:
    for flaw in ("ragged", "quote"):
        if seen := tally.sightings.get((WHOLE_ROW, flaw)):
            origin, row = tally.place(seen.row)
            more = f" There are {seen.count:,} such lines." if seen.count > 1 else ""
            yield InputError(origin.line_name(row) + seen.text + more)
    for path, encoding in sorted(tally.encodings):
        if encoding != "utf-8" and (path, "utf-8") in tally.encodings:
            yield InputError(f"Only part of {path} is UTF-8 text. Save it again in one encoding, or give --encoding.")
    if tally.stopped:  # short of the foot
        return
    for origin, foot in tally.feet.items():
        total = foot.rows[-1] if foot.label else foot.summary_row()
        if total is not None:
            _, row = tally.place(total)
            sign = f"is marked {foot.label!r}" if foot.label else "holds the sums or the means of those above it,"
            yield InputError(
                f"{origin.line_name(row)} {sign} like a row of totals. Remove it or, if it is a subject, move it up."
            )


def cell_faults(tally: Tally, reader: Reader, numeric: Collection[str]) -> Iterator[InputError]:
    roles = reader.roles
    quantities = {*roles.times, roles.given, roles.last_seen, *numeric, *roles.amounts.values()}
    sighted = {name for name, _ in tally.sightings}
    for name in filter(sighted.__contains__, reader.names):
        is_date = roles.read_as.get(name) == "date" or bool(reader.where and name in reader.where.dates)
        doubt = _date_doubt() if is_date else _mark_doubt()
        if roles.read_as.get(name) == "date":
            yield from tally.fault(name, "word", "is not a date", NOT_A_DATE)
            problem = "has day and month in the other order than the rest of its dates"
            yield from tally.fault(name, "other order", problem, "Write all its dates one way.")
        elif name in quantities:
            may_be_labels = name in numeric and not roles.model and name not in roles.amounts.values()
            yield from tally.fault(name, "word", "is not a number", _about_numbers(may_be_labels))
        else:
            yield from tally.fault(name, "error", "holds a spreadsheet's error", "Correct those cells, or empty them.")
        if name in (*roles.times, roles.given):
            yield from tally.fault(name, "named", "is no time", "Are the time and the event swapped?")
            for amiss in TIME_FAULTS:
                yield from tally.fault(name, amiss, *time_fault(amiss, roles.start))
        if name == roles.weight:
            role = "counts" if roles.options.counts else "weights"
            for amiss in WEIGHT_FAULTS:
                yield from tally.fault(name, f"{amiss} weight", *weight_fault(amiss, role))
        yield from tally.fault(name, "garbled", "is not a date", NOT_A_DATE)
        unsettled = tally.fault(name, "doubt", *doubt) if is_date or name in quantities else []
        yield from unsettled or tally.fault(name, "unclear", *doubt)


def _about_numbers(may_be_labels: bool) -> str:
    remedy = "Correct the table (a number has no unit, and the same decimal mark as the rest)"
    labels = f", or give {option('categorical')} if the column's values are labels" if may_be_labels else ""
    return f"{remedy}{labels}. If that cell means missing, name it in {option('missing_value')}."


def _date_doubt() -> tuple[str, str]:
    return (
        "could have the day or the month first",
        f"Give {option('date_order', 'dmy')} or {option('date_order', 'mdy')}.",
    )


def _mark_doubt() -> tuple[str, str]:
    return (
        "has a mark that could be for decimals or for thousands",
        f"Say which is the decimal mark with {option('decimal', 'point')} or {option('decimal', 'comma')}.",
    )


def missing_cells(
    tally: Tally, roles: Roles, numeric: Collection[str], lopsided: Collection[str]
) -> Iterator[InputError]:
    """One fault for all the columns that one remedy serves. It would not serve the `lopsided` ones."""
    leave_out = f"leave such rows out{using('drop_missing')}"
    role_of = {name: role for role, name in roles.options.row_roles.items()}
    lacking = [name for name in roles.required if (name, "missing") in tally.sightings and name not in lopsided]
    for name in filter(role_of.__contains__, lacking):
        yield from tally.fault(name, "missing", "is missing or infinite", missing_remedy(role_of[name]))
    if incomplete := [name for name in lacking if name not in role_of]:
        name, *others = incomplete
        remedy = f"Fill those cells in, or {leave_out}."
        if name in roles.covariates and roles.options.covariates is None and offered("exclude"):
            remedy += f" Or {option('exclude')} the column."
        if name in roles.covariates and name not in numeric and not roles.model:
            remedy += f" With {option('missing_level')} they are a category."
        remedy += f" Cells are also missing in {listed(others)}." if others else ""
        yield from tally.fault(name, "missing", "is missing or infinite", remedy)
