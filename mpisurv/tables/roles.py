"""Which column of a table plays which part."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from mpisurv.design.causes import among
from mpisurv.design.features import Factor
from mpisurv.design.formula import formula_variables, parse, require_one_choice
from mpisurv.design.levels import MISSING_LEVEL, meaning
from mpisurv.design.names import TRANSPOSE, find_column, folded_name, list_items, names_features, names_subjects
from mpisurv.design.options import (
    LABEL_ROLES,
    ROW_ROLES,
    Given,
    RoleOptions,
    TableOptions,
    inherited_roles,
    lacking_offset,
)
from mpisurv.design.schema import Schema
from mpisurv.design.terms import require_few_columns
from mpisurv.errors import InputError, refuse_all
from mpisurv.tables.spelling import ReadAs
from mpisurv.tables.suspects import may_be_entry, may_be_frequency
from mpisurv.wording import offered, option, using

LIST_ROLES = ("exclude", "categorical", "missing_level", "strata")


@dataclass(frozen=True)
class Roles:
    """The columns in use, by the names that the table gives them."""

    source: str  # what messages call the table
    options: TableOptions  # with those names, and with each list split into its items
    covariates: list[str]
    site: str | None = None
    outcomes: bool = True  # whether the time and the event are read
    log_time: bool = False  # whether a time must be above zero
    model: Schema | None = None  # whose terms the covariates are, in order

    subject: str | None = None  # the identifier, or a column with no role that is named like one
    suspects: list[str] = field(default_factory=list)  # unchosen columns, named like a time of entry or a frequency
    many_strata: bool = False  # whether there are too many to list
    given: str | None = None  # without outcomes: the time, or date, to which each row has survived
    idle_entry: str | None = None  # without outcomes: the model's column of entry, if it is here and nothing is given

    @property
    def times(self) -> list[str]:
        """The column at which follow-up ends, and any at which it is entered: times, or dates."""
        named = [self.options.end_date or self.options.time, self.options.entry]
        return [name for name in named if name and self.outcomes]

    @property
    def end(self) -> str:
        """The first of those. Only rows with outcomes have one."""
        return self.times[0]

    @property
    def start(self) -> str | None:
        return self.options.start_date if self.outcomes or self.given else None

    @property
    def event(self) -> str | None:
        return self.options.event if self.outcomes else None

    @property
    def last_seen(self) -> str | None:
        return self.options.last_seen if self.outcomes else None

    @property
    def weight(self) -> str | None:
        """The column of weights, or of counts."""
        return self.options.weights or self.options.counts

    @cached_property
    def amounts(self) -> dict[str, str]:
        """The columns of any weights, counts and offset, by role."""
        return {role: name for role, name in self.options.row_roles.items() if role not in LABEL_ROLES}

    @cached_property
    def keyed(self) -> list[str]:
        """The columns whose labels are turned into codes, and never listed."""
        options = self.options
        names = [options.cluster, options.survey_strata, *(options.strata if self.many_strata else ())]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def empty_is_a_code(self) -> bool:
        """In the event's column."""
        return MISSING_LEVEL in list_items((*self.options.event_value, *self.options.censored_value), ())

    @property
    def open_entry(self) -> str | None:
        """The time's column, if late entry could be given as a number and is not."""
        return None if self.options.entry or self.start else self.end

    @cached_property
    def read_as(self) -> dict[str, ReadAs]:
        """Of the columns in use but the identifier and the `keyed`, in the order in which missing cells are counted."""
        labels = [self.event, self.site, *(() if self.many_strata else self.options.strata)]
        found: dict[str | None, ReadAs] = dict.fromkeys(
            [self.start, *self.times, self.last_seen], "date" if self.start else "quantity"
        )
        found |= dict.fromkeys(labels, "label")
        for name in self.covariates:
            found.setdefault(name, "label" if name in self.categorical else "quantity")
        for name in self.amounts.values():
            found.setdefault(name, "quantity")
        found.setdefault(self.given, "date" if self.start else "quantity")
        return {name: reading for name, reading in found.items() if name}

    @cached_property
    def categorical(self) -> set[str]:
        return {*self.options.categorical, *self.options.baselines}

    @cached_property
    def required(self) -> list[str]:
        """Those in which a missing cell matters."""
        optional = {*(self.covariates if self.options.keep_missing else self.options.missing_level)}
        optional -= {*self.times, self.given, self.site, *self.amounts.values(), *self.keyed}
        in_use = dict.fromkeys([*self.read_as, *self.keyed])
        return [name for name in in_use if name not in optional and name != self.last_seen]


def assign_roles(
    names: Collection[str],
    source: str,
    options: TableOptions,
    site: str | None = None,
    outcomes: bool = True,
    model: Schema | None = None,
    given: Given = None,
) -> Roles:
    """With a `model`, the table is read as the model's own was."""
    names = dict.fromkeys(names)  # for quick look-ups in a wide table
    require_one_choice(options.formula, options.covariates)
    if model:
        options = _as_for(model, options, names, outcomes)
        if options.offset and folded_name(options.offset) not in map(folded_name, names):
            raise lacking_offset(options.offset, source)

    finder = _Finder(names, source)
    found = _one_column_roles(options, finder, outcomes, given)
    lists = {role: finder.several(getattr(options, role)) for role in LIST_ROLES}
    if found.get("time") == "_t" and "_t0" in names and "_t0" not in lists["exclude"]:  # as Stata's stset makes them
        found["entry"] = found["entry"] or "_t0"
    chosen = None if options.covariates is None else finder.several(options.covariates)
    baselines = tuple(f"{finder.one(name)}={level}" for name, level in _baselines(options, names).items())
    site = finder.one(site, "site")
    finder.refuse_faults(lacks_time=outcomes and not (found["time"] or found["end_date"]))
    options = replace(options, **found, **lists, covariates=chosen, baseline=baselines)  # type: ignore[arg-type]

    if chosen is None:
        taken = {*options.exclude, *options.strata, *found.values(), site}
        covariates = [name for name in names if name not in taken]
    else:
        set_aside = set() if model else {*options.exclude, *options.strata}
        covariates = [name for name in chosen if name not in set_aside]
    many_strata = bool(model and model.many_strata and outcomes)
    roles = Roles(source, options, covariates, site, outcomes, model=model, many_strata=many_strata)
    if isinstance(given, str):
        roles = replace(roles, given=options.entry)
    elif given is None and not outcomes and options.entry:
        entries = (name for name in names if folded_name(name) == folded_name(options.entry or ""))
        roles = replace(roles, idle_entry=next(entries, None))
    if options.formula and not model:
        roles = _with_formula(roles, names)
    if roles.options.covariates is None:
        roles = _with_default_covariates(roles)
    _require_one_role_each(roles)
    require_few_columns(len(roles.covariates))
    missing_level = tuple(name for name in options.missing_level if name in roles.covariates)
    roles = replace(roles, options=replace(roles.options, missing_level=missing_level))
    return _with_suspects(roles, names) if outcomes else roles


@dataclass
class _Finder:
    """Finds a table's own name for each that a user typed. Those that it cannot find are refused together."""

    names: Collection[str]
    source: str
    faults: list[InputError] = field(default_factory=list)

    def one(self, typed: str | None, role: str = "", hint: str = "") -> str | None:
        try:
            return find_column(typed, self.names, self.source) if typed else None
        except InputError as error:
            if role:
                self.faults.append(InputError(f"{error} Name the right one with {option(role)}{hint}."))
            elif not any(str(fault).startswith(str(error)) for fault in self.faults):  # it may be in several lists
                self.faults.append(error)
            return None

    def several(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.one(typed) or "" for typed in list_items(texts, self.names))

    def refuse_faults(self, lacks_time: bool) -> None:
        """If the whole table seems to be misread, or on its side, then that is the one thing to say."""
        if not self.faults:
            return
        first = next(iter(self.names), "")
        if len(self.names) == 1 and offered("encoding") and re.search(r"\W", first):
            raise InputError(f"{self.faults[0]} Names must stand between commas, semicolons, tabs, bars or spaces.")
        if lacks_time and names_features(first):
            raise InputError(f"{self.faults[0]} The first column is {first!r}, as when each row is a gene. {TRANSPOSE}")
        refuse_all(self.source, self.faults)


def _one_column_roles(options: TableOptions, finder: _Finder, outcomes: bool, given: Given) -> dict[str, str | None]:
    """The table's name for each, by its option."""
    found = {"id": finder.one(options.id, "id")}
    for role in ROW_ROLES:
        found[role] = finder.one(getattr(options, role), role) if outcomes or role == "offset" else None
    if outcomes:
        for role in ("start_date", "end_date", "entry", "last_seen"):
            found[role] = finder.one(getattr(options, role), role)
        by_dates = f", or give {option('start_date')} and {option('end_date')}"
        found["time"] = None if options.end_date else finder.one(options.time_column, "time", by_dates)
        is_implied = options.last_seen and not options.event and "event" not in map(folded_name, finder.names)
        uncensored = f" or, if nobody is censored, give {option('all_events')}"
        found["event"] = (
            None if options.all_events or is_implied else finder.one(options.event_column, "event", uncensored)
        )
    if isinstance(given, str):
        found["entry"] = finder.one(given, "given")
        start = options.start_date
        found["start_date"] = start and _start_of_given(start, given, finder.names, finder.source)
    return found


def _start_of_given(start: str, given: str, names: Collection[str], source: str) -> str:
    try:
        return find_column(start, names, source)
    except InputError as error:
        raise InputError(f"The model counts time from {start!r}, so {given!r} is a date too. {error}") from error


def _with_formula(roles: Roles, names: Collection[str]) -> Roles:
    """A full stop stands for the default covariates, which then get their checks. Otherwise all count as chosen."""
    options = roles.options
    dot = [name for name in roles.covariates if folded_name(name) != "id" or options.id or name in roles.categorical]
    used = formula_variables(options.formula, names, dot, set(options.exclude), roles.source)
    formulas = [parse(text, names) for text in options.formula]
    features = (feature for formula in formulas for product in formula.products for feature in product)
    factors = {feature.expression for feature in features if isinstance(feature, Factor)}
    options = replace(options, categorical=(*options.categorical, *filter(factors.__contains__, options.missing_level)))
    if not any(formula.has_dot for formula in formulas):
        return replace(roles, covariates=used, options=replace(options, covariates=tuple(used)))
    taken = {*dot, *used}
    identifier = options.id or next((name for name in roles.covariates if name not in taken), None)
    return replace(roles, covariates=used, options=replace(options, id=identifier))


def _with_suspects(roles: Roles, names: Collection[str]) -> Roles:
    """Find the columns that are named as if they should have a role: the subject, a time of entry, a frequency."""
    options = roles.options
    taken = {*roles.read_as, *roles.keyed, *options.exclude, *options.strata}
    unused = [name for name in names if name not in taken]
    subject = options.id or next(filter(names_subjects, unused), None)
    subject = None if subject in options.exclude or options.cluster else subject
    unchosen = unused + (roles.covariates if options.covariates is None else [])
    suspects = [
        name
        for name in unchosen
        if name not in (subject, options.id) and (may_be_entry(name, roles.open_entry) or may_be_frequency(name))
    ]
    return replace(roles, subject=subject, suspects=suspects)


def _baselines(options: TableOptions, names: Collection[str]) -> dict[str, str]:
    """Levels hold commas too, so only one before a column's name and an equals sign parts two choices."""
    choices = []
    for text in options.baseline:
        choices += re.split(rf",(?=\s*(?:{'|'.join(map(re.escape, names))})\s*=)", text, flags=re.IGNORECASE)
    return replace(options, baseline=tuple(choices)).baselines


def _with_default_covariates(roles: Roles) -> Roles:
    """A column named for a role is no covariate unasked."""
    options = roles.options
    unclaimed = {folded_name(name): name for name in roles.covariates if name not in roles.categorical}
    suspects = {"entry": "late entry"}
    suspects |= {"time": "the follow-up"} if roles.start else {}
    suspects |= {"event": "the event"} if options.all_events else {}
    for role in sorted(suspects.keys() & unclaimed.keys()):
        choose = f"name it in {option('covariates')}" if offered("covariates") else "rename it"
        raise InputError(
            f"Column {unclaimed[role]!r} looks like {suspects[role]}, but would be a covariate. "
            f"Give it as {option(role)}, {choose}, or leave it out{using('exclude')}."
        )
    identifier = options.id or unclaimed.get("id")
    covariates = [name for name in roles.covariates if name != identifier]
    return replace(roles, options=replace(options, id=identifier), covariates=covariates)


def _require_one_role_each(roles: Roles) -> None:
    options = roles.options
    end = roles.end if roles.times else None
    for role, name in (
        ("event", options.event),
        ("entry", options.entry),
        ("start date", roles.start),
        ("last seen", roles.last_seen),
    ):
        if end and end == name:
            raise InputError(
                f"Column {end!r} cannot be both the {'end date' if roles.start else 'time'} and the {role}."
            )
    for role, name in options.row_roles.items():
        if name in (end, roles.event, roles.last_seen, roles.start):
            raise InputError(f"Column {name!r} is part of the outcome, so it cannot be the {option(role)} too.")
    predictors = {*roles.covariates, *options.strata}
    dates = [roles.start, *roles.times, roles.given] if roles.start else []
    if leaked := {end, roles.event, roles.last_seen, *dates} & predictors:
        raise InputError(
            f"Column {leaked.pop()!r} is part of the outcome, so it cannot be a covariate or a stratum too."
        )


def _as_for(model: Schema, given: TableOptions, names: Collection[str], outcomes: bool) -> TableOptions:
    """The model's roles, apart from those that are given anew. Its baselines are in its terms."""
    fitted = model.options
    if given.time_unit and fitted.known_unit not in (None, given.time_unit):
        raise InputError(f"The model counts time in {fitted.known_unit}, so leave out {option('time_unit')}.")
    spare = {folded_name(name) for name in names} - {folded_name(name) for name in model.names}
    if given.time or given.end_date:
        fitted = replace(fitted, time=None, start_date=None, end_date=None, last_seen=None, time_unit=fitted.known_unit)
    if given.all_events or given.event not in (None, fitted.event):
        fitted = replace(fitted, event=None, event_value=(), censored_value=())
    given_events = set(map(meaning, list_items(given.event_value, ())))
    if given.event_value and given_events != set(map(meaning, fitted.event_value)):
        fitted = replace(fitted, censored_value=())
    if among(fitted.event_value, list_items(given.censored_value, ())):
        fitted = replace(fitted, event_value=())
    if given.all_events:
        fitted = replace(fitted, last_seen=None)
    if given.event or given.event_value or "event" in spare:
        fitted = replace(fitted, all_events=False)
    still_unused = spare - {folded_name(given.id or "")}
    roles = {role.name: getattr(given, role.name) or getattr(fitted, role.name) for role in fields(RoleOptions)}
    roles |= dict.fromkeys(ROW_ROLES) | inherited_roles(fitted, given, lambda _: names)
    roles |= {
        "id": given.id or next((name for name in (fitted.id, "id") if name and folded_name(name) in spare), None),
        "covariates": tuple(model.names),
        "formula": (),
        "exclude": (*given.exclude, *(name for name in fitted.exclude if folded_name(name) in still_unused)),
        "categorical": tuple(term.name for term in model.terms if term.levels),
        "baseline": (),
        "missing_level": tuple(term.name for term in model.terms if MISSING_LEVEL in (term.levels or ())),
        "missing_value": (*fitted.missing_value, *given.missing_value),
        "strata": fitted.strata if model.strata or (model.many_strata and outcomes) else model.site_column(spare),
    }
    return replace(given, **roles)
