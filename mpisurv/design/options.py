"""The options that say how to read a table, grouped by how long they last. None and () mean "not given".

A list holds the texts as they were typed. Only the table can tell whether a comma parts two names or is in one.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mpisurv.design.formula import parse
from mpisurv.design.names import folded_name, list_items
from mpisurv.design.settings import setting
from mpisurv.errors import InputError, listed, require_among
from mpisurv.wording import offered, option

DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
# The roles that give each row a weight, a sampling unit or an offset, and the datasets that hold them.
ROW_ROLES = {
    "weights": "weight",
    "counts": "count",
    "cluster": "cluster",
    "survey_strata": "survey_stratum",
    "offset": "offset",
}
LABEL_ROLES = ("cluster", "survey_strata")  # the others are numbers

# The time to which rows that are only to be predicted have survived: the name of a column, or one time for all.
Given = str | float | None


@dataclass(frozen=True)
class RoleOptions:
    """What the columns mean. A model stores these, and applies them to new tables."""

    time: str | None = setting(None, "COL", "The time of the event or of censoring. Default: time.")
    event: str | None = setting(None, "COL", "Whether the event was seen. Default: event.")
    event_value: tuple[str, ...] = setting((), "A,B", "The values that mean the event.")
    censored_value: tuple[str, ...] = setting(
        (), "A,B", "Those that mean censored; the rest compete. Empty is (missing)."
    )
    all_events: bool = setting(False, "", "There is no event column, and nobody is censored.")
    last_seen: str | None = setting(None, "COL", "The time, or end date, of rows whose own is empty.")
    start_date: str | None = setting(None, "COL", "In place of --time: the date at which time starts.")
    end_date: str | None = setting(None, "COL", "The date of the event or of censoring.")
    time_unit: str | None = setting(None, "UNIT", "Of dates and durations: days (default), weeks, months or years.")
    entry: str | None = setting(None, "COL", "The time, or date, at which a row came under observation.")
    id: str | None = setting(None, "COL", "An identifier, carried through to predictions.")
    covariates: tuple[str, ...] | None = setting(None, "A,B", "Default: every column with no other role.")
    formula: tuple[str, ...] = setting((), "EXPR", "In place of --covariates, as in R: 'ns(age, 3) + sex*log(bili)'.")
    exclude: tuple[str, ...] = setting((), "A,B", "Columns to leave out.")
    categorical: tuple[str, ...] = setting((), "A,B", "Numeric columns to treat as labels.")
    baseline: tuple[str, ...] = setting((), "COL=LEVEL", "The level that others are compared with.")
    missing_level: tuple[str, ...] = setting((), "A,B", "Columns where missing is a level of its own.")
    missing_value: tuple[str, ...] = setting((), "A,B", "More words or numbers that mean missing, such as -99.")
    min_time: float | None = setting(None, "T", "Raise smaller times to T.")
    strata: tuple[str, ...] = setting((), "A,B", "A Cox baseline hazard for each value, or a stratified log-rank test.")
    weights: str | None = setting(None, "COL", "Sampling or propensity weights. The errors are then robust.")
    counts: str | None = setting(None, "COL", "How many times each row occurs.")
    cluster: str | None = setting(None, "COL", "Rows that share a value may be correlated. The errors are then robust.")
    survey_strata: str | None = setting(None, "COL", "A survey's strata, whose sampling units are the clusters.")
    offset: str | None = setting(None, "COL", "Is added to the linear predictor, with a coefficient of one.")


@dataclass(frozen=True)
class FilterOptions:
    """Which rows are used. These are recorded and never applied again: no new row is left out unasked."""

    where: str | None = setting(None, "EXPR", "Keep the rows that meet this SQL condition.")
    drop_missing: bool = setting(False, "", "Leave out rows that lack a cell in use.")
    keep_missing: bool = setting(False, "", "Keep rows that lack a covariate, with NaN there. Only a scan fits them.")
    keep_extremes: bool = setting(False, "", "Fit wild values as they are, even if they move the fit.")


@dataclass(frozen=True)
class FileOptions:
    """How one file was saved, where it leaves a doubt. The next may differ."""

    sheet: str | None = setting(None, "NAME", "The sheet of a workbook.")
    encoding: str | None = setting(None, "NAME", "If not UTF-8, UTF-16 or Windows-1252.")
    decimal: str | None = setting(None, "point|comma", "The decimal mark: settles 1.234 and 1,234.")
    date_order: str | None = setting(None, "dmy|mdy", "Settles 01/02/2024.")


@dataclass(frozen=True)
class TableOptions(FileOptions, FilterOptions, RoleOptions):
    def __post_init__(self) -> None:
        if self.min_time is not None and not 0 < self.min_time < math.inf:
            raise InputError(f"{option('min_time')} must be a positive number, not {self.min_time:g}.")
        if bool(self.start_date) != bool(self.end_date) or (self.end_date and self.time):
            raise InputError(
                f"Give the follow-up either as {option('time')}, "
                f"or as both {option('start_date')} and {option('end_date')}."
            )
        if self.all_events and (self.event or self.event_value or self.censored_value):
            raise InputError(f"{option('all_events')} is for data with no event column, so leave out one or the other.")
        if self.all_events and self.last_seen:
            raise InputError(f"Rows that were only last seen are censored, so leave out {option('all_events')}.")
        if self.counts and (self.weights or self.survey_strata):
            other = "weights" if self.weights else "survey_strata"
            raise InputError(
                f"{option('counts')} cannot go with {option(other)}. If the rows need both, give each subject a row."
            )
        if bare := [choice for choice in self.baseline if "=" not in choice]:
            raise InputError(f"{option('baseline')} takes COLUMN=LEVEL, such as sex=m, not {listed(bare)}.")
        for text in self.formula:
            parse(text)  # a slip in it is found before any data are read
        require_among(option("time_unit"), self.time_unit or "days", tuple(DAYS_IN))
        require_among(option("decimal"), self.decimal or "point", ("point", "comma"))
        require_among(option("date_order"), self.date_order or "dmy", ("dmy", "mdy"))

    @property
    def time_column(self) -> str:
        return self.span_to(self.end_date) if self.end_date else self.time or "time"

    @property
    def event_column(self) -> str:
        return self.event or "event"

    @property
    def row_roles(self) -> dict[str, str]:
        """The column of each of ROW_ROLES that has one."""
        return {role: name for role in ROW_ROLES if (name := getattr(self, role))}

    @property
    def known_unit(self) -> str | None:
        """The unit of time, if dates or durations made it known."""
        return self.time_unit or ("days" if self.end_date else None)

    def span_to(self, date_column: str) -> str:
        """The name of the time from the start date to this one."""
        return f"{self.time_unit or 'days'} to {date_column}"

    @property
    def baselines(self) -> dict[str, str]:
        """The chosen level, by column."""
        return {name.strip(): level.strip() for name, _, level in (each.partition("=") for each in self.baseline)}


def inherited_roles(fitted: TableOptions, given: TableOptions, names: Callable[[str], Iterable[str]]) -> dict[str, str]:
    """The `row_roles` of a model's new rows. `names` gives the columns that could have a role.

    The model's offset is needed. Its other columns serve if they are there, unless they are excluded or replaced.
    """
    if given.offset and not fitted.offset:
        raise InputError(f"The model has no offset, so leave out {option('offset')}.")
    replaced = ["weights", "survey_strata"] if given.counts else []
    replaced += ["counts"] if given.weights or given.survey_strata else []
    excluded = set(map(folded_name, list_items(given.exclude, fitted.row_roles.values())))
    kept = {
        role: name
        for role, name in fitted.row_roles.items()
        if role == "offset"
        or (role not in replaced and folded_name(name) in {*map(folded_name, names(role))} - excluded)
    }
    return kept | given.row_roles


def lacking_offset(name: str, source: str) -> InputError:
    other = f", or name its counterpart with {option('offset')}" if offered("where") else ""
    return InputError(f"The model adds the offset {name!r}, and {source} has no such column. Add it{other}.")
