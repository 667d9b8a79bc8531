"""What a table's columns are: their roles, their levels, and how the event is coded."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from mpisurv.dataset.table import Table
from mpisurv.errors import InputError, listed
from mpisurv.schema import MAX_COLUMNS, TableOptions, Term, too_many_columns

MAX_LEVELS = 1000
MAX_UNASKED_LEVELS = 100
PLAIN_NUMBERS = "Correct the table (numbers take a decimal point, and no commas)"
EVENT_CODINGS = (("0", "1"), ("false", "true"), ("no", "yes"))  # (censored, event)
ALMOST_A_NUMBER = r"[-+<>=~$€£ ]*[0-9][0-9.,'' ]*%?"  # such as <0.1, 3,5 or 12%


@dataclass(frozen=True)
class Roles:
    """The columns in use, by the names that the table gives them."""

    time: str | None
    event: str | None
    entry: str | None
    id: str | None
    site: str | None
    covariates: list[str]
    categorical: set[str]
    strata: list[str]

    @property
    def required(self) -> list[str]:
        """Those in which a missing cell matters."""
        named = [self.time, self.event, self.entry, self.site, *self.strata, *self.covariates]
        return list(dict.fromkeys(name for name in named if name))


def assign_roles(table: Table, options: TableOptions, site: str | None, outcomes: bool) -> Roles:
    def find(name: str | None, flag: str) -> str | None:
        try:
            return table.find(name) if name else None
        except InputError as error:
            raise InputError(f"{error} Name the right one with {flag}.") from error

    time = find(options.time_column if outcomes else None, "--time")
    event = find(options.event_column if outcomes else None, "--event")
    entry = find(options.entry if outcomes else None, "--entry")
    identifier, site = find(options.id, "--id"), find(site, "--site")
    covariates = options.choose(table.names, table.source)
    if options.covariates is None:
        covariates = [name for name in covariates if name not in (time, event, entry, identifier, site)]
        unclaimed = {name.casefold(): name for name in covariates if name not in options.categorical}
        if "entry" in unclaimed:
            raise InputError(
                f"Column {unclaimed['entry']!r} looks like late entry, but would be a covariate. "
                "Give it as --entry, or name it in --covariates or --exclude."
            )
        if identifier is None and (identifier := unclaimed.get("id")):
            covariates.remove(identifier)
    if time and time in (event, entry):
        raise InputError(f"Column {time!r} cannot be both the time and the {'event' if time == event else 'entry'}.")
    strata = [table.find(name) for name in options.strata]
    if leaked := {time, event} & {*covariates, *strata}:
        raise InputError(
            f"Column {leaked.pop()!r} is part of the outcome, so it cannot be a covariate or a stratum too."
        )
    if len(covariates) > MAX_COLUMNS:
        raise too_many_columns(len(covariates))
    return Roles(
        time, event, entry, identifier, site, covariates, {table.find(name) for name in options.categorical}, strata
    )


def numeric_columns(table: Table, view: str, roles: Roles) -> set[str]:
    """The columns to read as numbers. A column of numbers with a stray word is refused, never made categorical."""
    times = [name for name in (roles.time, roles.entry) if name]
    open_names = [name for name in roles.covariates if name not in roles.categorical]
    names = list(dict.fromkeys(times + open_names))
    words = dict(zip(names, table.count(view, [table.is_word(name) for name in names]), strict=True))
    for name in filter(words.get, names):
        if name in times:
            table.refuse(view, table.is_word(name), name, "is not a number", PLAIN_NUMBERS + ".")
        numberlike = f"{table.number(name)} IS NOT NULL OR regexp_full_match({table.text(name)}, '{ALMOST_A_NUMBER}')"
        if table.count(view, [numberlike])[0]:
            remedy = f"{PLAIN_NUMBERS}, or give --categorical if the column's values are labels."
            table.refuse(view, table.is_word(name), name, "is not a number", remedy)
    return {name for name in names if not words[name]}


def categorical_term(table: Table, view: str, name: str, asked: bool) -> Term:
    levels = distinct_labels(table, view, name, MAX_LEVELS + 1)
    [rows] = table.count(view, ["true"])
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has more than {MAX_LEVELS:,} different values, too many for a categorical "
            "covariate. Give it as --id, or leave it out with --exclude."
        )
    if not asked and len(levels) > min(MAX_UNASKED_LEVELS, max(2, rows / 2)):
        raise InputError(
            f"Column {name!r} has {len(levels):,} different values in {rows:,} rows, like an identifier or a date. "
            "Give it as --id, leave it out with --exclude, or confirm it with --categorical."
        )
    folded = [level.casefold() for level in levels]
    if not asked and len(set(folded)) < len(levels):
        alike = [level for level in levels if folded.count(level.casefold()) > 1]
        raise InputError(
            f"Column {name!r} has levels that differ only in letter case: {listed(alike)}. "
            "Correct the table, or confirm that they differ with --categorical."
        )
    return Term(name, tuple(levels))


def distinct_labels(table: Table, view: str, name: str, most: int) -> list[str]:
    """Up to `most` of a column's labels, in order."""
    cells = f"SELECT DISTINCT {table.cell(name)} FROM {view} WHERE {table.cell(name)} IS NOT NULL"
    found = table.query(f"SELECT DISTINCT {table.text(name)} FROM ({cells}) LIMIT {most}")
    return in_order(label for (label,) in found)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers in numeric order, then words in alphabetical order."""
    return sorted(labels, key=lambda label: (_as_number(label), label.casefold(), label))


def event_labels(table: Table, view: str, name: str, event_value: str | None) -> tuple[list[str], list[str]]:
    """The labels that mean an event, and those that mean censored. The coding is never guessed."""
    labels = distinct_labels(table, view, name, MAX_LEVELS + 1)
    if len(labels) > MAX_LEVELS:
        raise InputError(f"Column {name!r} has more than {MAX_LEVELS:,} values. Is it the right --event?")
    if event_value is None:
        meanings = {_meaning(label) for label in labels}
        event_value = next((coding[1] for coding in EVENT_CODINGS if meanings <= set(map(_meaning, coding))), None)
        if event_value is None:
            raise InputError(
                f"Column {name!r} holds {listed(labels)}. Say which means the event with --event-value; "
                "the others will count as censored."
            )
    else:
        everywhere = distinct_labels(table, "cells", name, MAX_LEVELS + 1)
        if _meaning(event_value) not in map(_meaning, everywhere):
            raise InputError(f"--event-value {event_value!r} matches no row. Column {name!r} holds {listed(labels)}.")
    events = [label for label in labels if _meaning(label) == _meaning(event_value)]
    return events, [label for label in labels if label not in events]


def _meaning(label: str) -> str | float:
    number = _as_number(label)
    return number if number < math.inf else label.strip().casefold()


def _as_number(label: str) -> float:
    """Infinity for a word, which so sorts last."""
    try:
        return float(label) if math.isfinite(float(label)) and "_" not in label else math.inf
    except ValueError:
        return math.inf
