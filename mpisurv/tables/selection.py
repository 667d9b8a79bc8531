"""Which rows of a table are used. Every other row is either counted, by reason, or refused."""

import re
from collections.abc import Sequence

import duckdb

from mpisurv.data.validation import FILTER, LATE_ENTRY, NEGATIVE
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError, listed
from mpisurv.tables import dates, numbers
from mpisurv.tables.encoding import SPREADSHEET_ERROR
from mpisurv.tables.roles import Roles
from mpisurv.tables.table import Table

QUOTING = """It is SQL: put text in 'single quotes', and a name with a dot or a space in "double quotes"."""


def load_wanted(table: Table, roles: Roles, options: TableOptions, most_rows: int | None) -> list[str]:
    """Load the columns in use, with numbers and dates spelled plainly, and apply --where. Returns notes."""
    used = [*roles.required, *roles.covariates, *filter(None, [roles.id]), *mentioned(table, options.where)]
    used = list(dict.fromkeys(used))
    table.load(used, most_rows)
    quantities = [name for name in used if name not in (roles.id, *roles.dates, *roles.labels)]
    notes = numbers.respell(table, quantities, roles.labels, options.decimal)
    if roles.dates:
        dates.add_spans(table, roles.dates[0], roles.dates[1:], options)
    apply_where(table, options.where)
    for name in roles.dates:
        table.refuse("wanted", dates.not_a_date(table, name), name, *dates.NOT_A_DATE)
    return notes


def mentioned(table: Table, where: str | None) -> list[str]:
    """The columns that a --where expression might use."""
    text = (where or "").casefold()
    return [name for name in table.names if text and re.search(rf"(?<!\w){_as_quoted(name)}(?!\w)", text)]


def _as_quoted(name: str) -> str:
    return re.escape(name.casefold().replace('"', '""'))


def apply_where(table: Table, where: str | None) -> None:
    """Make the views `judged`, which is `cells` with the flag "#wanted", and `wanted`, its flagged rows."""
    names = mentioned(table, where)
    folded = [name.casefold() for name in names]
    if twins := [name for name in names if folded.count(name.casefold()) > 1]:
        raise InputError(f"--where cannot tell the columns {listed(twins)} apart. Rename one.")
    words = table.count("cells", [table.is_word(name) for name in names])
    typed = [
        duckdb.SQLExpression(table.cell(name) if has_words else table.number(name)).alias(name)
        for name, has_words in zip(names, words, strict=True)
    ]
    try:
        condition = duckdb.SQLExpression(where or "true").cast(duckdb.sqltype("BOOLEAN"))
        flag = duckdb.CoalesceOperator(condition, duckdb.ConstantExpression(False)).alias("#wanted")
        with_names = table.database.view("cells").select(duckdb.StarExpression(), *typed)
        with_names.select(duckdb.SQLExpression("COLUMNS('^#([0-9]+|row|empty)$')"), flag).create_view("judged")
        table.count("judged", ['"#wanted"'] * bool(where))
    except duckdb.Error as error:
        if unknown := re.search(r'Referenced column "(.+?)" (was )?not found', str(error)):
            try:
                table.find(unknown[1])
            except InputError as suggestion:
                raise InputError(f"Cannot use --where {where!r}. {suggestion} {QUOTING}") from error
        raise InputError(
            f"Cannot use --where {where!r}. {str(error).splitlines()[0].rstrip('.!')}. {QUOTING}"
        ) from error
    table.query('CREATE VIEW wanted AS FROM judged WHERE "#wanted" AND NOT "#empty"')


def keep_complete(
    table: Table, roles: Roles, numeric: set[str], options: TableOptions, no_image: str | None = None
) -> list[str]:
    """Make the views `sorted_out`, in which "#reason" indexes the reasons returned, and `kept`, with no reason."""
    missing = {
        name: f"{table.number(name) if name in numeric else table.cell(name)} IS NULL" for name in roles.required
    }
    counts = table.count("wanted", list(missing.values()))
    incomplete = [name for name, count in zip(missing, counts, strict=True) if count]
    if incomplete and not options.drop_missing:
        name, others = incomplete[0], len(incomplete) - 1
        remedy = "Give --drop-missing to leave such rows out"
        remedy += ", or --exclude the column." if name in roles.covariates and options.covariates is None else "."
        remedy += " With --missing-level they are a category." * (name in roles.covariates and name not in numeric)
        remedy += f" Cells are also missing in {listed(incomplete[1:])}." if others else ""
        table.refuse("wanted", missing[name], name, "is missing or infinite", remedy)
    reasons = {"empty": '"#empty"', f"not meeting --where {options.where}": 'NOT "#wanted"'}
    reasons |= {f"missing {name}": missing[name] for name in incomplete}
    reasons |= {"missing image": no_image} if no_image else {}
    cases = " ".join(f"WHEN {condition} THEN {index}" for index, condition in enumerate(reasons.values()))
    table.query(f'CREATE VIEW sorted_out AS SELECT *, CASE {cases} END AS "#reason" FROM judged')
    table.query('CREATE VIEW kept AS FROM sorted_out WHERE "#reason" IS NULL')
    return list(reasons)


def refuse_error_cells(table: Table, names: Sequence[str]) -> None:
    """Among labels, a spreadsheet's #REF! would pass for a level, or for a censored row."""
    for name in filter(table.is_text, names):
        cell = table.cell(name)
        failed = f"starts_with({cell}, '#') AND regexp_full_match({cell}, '{SPREADSHEET_ERROR}')"
        table.refuse("kept", failed, name, "holds a spreadsheet's error", "Correct those cells, or empty them.")


def refuse_impossible_times(table: Table, roles: Roles, min_time: float | None) -> None:
    for at, name in enumerate(filter(None, (roles.time, roles.entry)), 1):
        shown, problem = (
            (roles.dates[at], (f"is before {roles.dates[0]!r}", FILTER)) if roles.dates else (name, NEGATIVE)
        )
        table.refuse("kept", f"{table.number(name)} < 0", shown, *problem)
    if roles.time and roles.entry:
        too_late = f"{table.number(roles.entry)} >= greatest({table.number(roles.time)}, '{min_time or 0!r}'::DOUBLE)"
        table.refuse("kept", too_late, roles.dates[2] if roles.dates else roles.entry, *LATE_ENTRY)
