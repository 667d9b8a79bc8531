"""Which column of a table plays which part."""

from dataclasses import dataclass

from mpisurv.design.options import TableOptions
from mpisurv.design.schema import MAX_COLUMNS, choose, too_many_columns
from mpisurv.errors import InputError
from mpisurv.tables.table import Table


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
    dates: list[str]  # the start, the end and any entry, from which `time` and `entry` are then made
    baselines: dict[str, str]
    missing_level: set[str]

    @property
    def required(self) -> list[str]:
        """Those in which a missing cell matters."""
        times: list[str | None] = [*self.dates] if self.dates else [self.time, self.entry]
        covariates = [name for name in self.covariates if name not in self.missing_level]
        named = [times[0], self.event, *times[1:], self.site, *self.strata, *covariates]
        return list(dict.fromkeys(name for name in named if name))

    @property
    def labels(self) -> list[str]:
        """Those that are read as labels, even if they hold numbers."""
        covariates = [name for name in self.covariates if name in self.categorical]
        return [name for name in (self.event, self.site, *self.strata, *covariates) if name]


def assign_roles(table: Table, options: TableOptions, site: str | None, outcomes: bool) -> Roles:
    def find(name: str | None, flag: str) -> str | None:
        try:
            return table.find(name) if name else None
        except InputError as error:
            raise InputError(f"{error} Name the right one with {flag}.") from error

    time = event = entry = start = None
    if outcomes:
        start = find(options.start_date, "--start-date")
        time = find(options.end_date, "--end-date") or find(
            options.time_column, "--time, or give --start-date and --end-date"
        )
        event, entry = find(options.event_column, "--event"), find(options.entry, "--entry")
        if options.time_unit and not start:
            raise InputError("--time-unit goes with --start-date and --end-date.")
    identifier, site = find(options.id, "--id"), find(site, "--site")
    baselines = {table.find(name): level for name, level in options.baselines.items()}
    categorical = {*map(table.find, options.categorical), *baselines}
    covariates = choose(options, table.names, table.source)
    if options.covariates is None:
        covariates = [name for name in covariates if name not in (start, time, event, entry, identifier, site)]
        unclaimed = {name.casefold(): name for name in covariates if name not in categorical}
        for role, meaning in (("entry", "late entry"), ("time", "the follow-up")):
            if role in unclaimed and (start or role == "entry"):
                raise InputError(
                    f"Column {unclaimed[role]!r} looks like {meaning}, but would be a covariate. "
                    f"Give it as --{role}, or name it in --covariates or --exclude."
                )
        if identifier is None and (identifier := unclaimed.get("id")):
            covariates.remove(identifier)
    for role, name in (("event", event), ("entry", entry), ("start date", start)):
        if time and time == name:
            raise InputError(f"Column {time!r} cannot be both the {'end date' if start else 'time'} and the {role}.")
    strata = [table.find(name) for name in options.strata]
    if leaked := {start, time, event} & {*covariates, *strata}:
        raise InputError(
            f"Column {leaked.pop()!r} is part of the outcome, so it cannot be a covariate or a stratum too."
        )
    if len(covariates) > MAX_COLUMNS:
        raise too_many_columns(len(covariates))
    dates = [name for name in (start, time, entry) if name and start]
    if start and time:
        time, entry = options.span_to(time), entry and options.span_to(entry)
        if taken := {time, entry} & {*covariates, *strata}:
            raise InputError(f"The name {taken.pop()!r} is that of the follow-up. Rename that column, or --exclude it.")
    missing_level = set(map(table.find, options.missing_level)) & set(covariates)
    return Roles(time, event, entry, identifier, site, covariates, categorical, strata, dates, baselines, missing_level)
