"""The rules for tables, files and frames alike: a pure function from a tally to a schema, or to all its faults."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import itemgetter

from mpisurv.data.census import Census
from mpisurv.data.validation import idle_entry_note, raised_note
from mpisurv.design.agreement import level_positions
from mpisurv.design.causes import besides, censoring, named_causes
from mpisurv.design.levels import MISSING_LEVEL, are_codes, in_order, meaning, merged, merged_strata, with_baseline
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, TooEarly, counted, listed, refuse_all
from mpisurv.tables import dates
from mpisurv.tables.column import JOINER
from mpisurv.tables.events import event_coding, lopsided_losses
from mpisurv.tables.faults import cell_faults, line_faults, missing_cells
from mpisurv.tables.reading import Reader
from mpisurv.tables.roles import Roles
from mpisurv.tables.tally import KEPT, MAX_LEVELS, STRATA, WHOLE_ROW, Tally
from mpisurv.wording import offered, option, using

MAX_UNASKED_LEVELS = 100
# Such as 12% or 3.5 kg.
NUMBERLIKE = re.compile("[-+<>=~$€£\N{MINUS SIGN} ]*[0-9][0-9.,' ]*[%$€£]?|[0-9]+[.,][0-9]+ ?[A-Za-zµ/]+")
BAND = re.compile(r"[<>]=? ?[-$€£]?[0-9][0-9.,]*%?")  # as <=20 is, though like a number


@dataclass
class Plan:
    """How to turn the kept rows into stored ones. Each mapping of labels gives their codes."""

    schema: Schema
    levels: dict[str, dict[str, int]] = field(default_factory=dict)  # by categorical covariate
    strata: dict[str, int] = field(default_factory=dict)
    events: dict[str, int] | None = None
    codes: dict[str, int] = field(default_factory=dict)  # of the rows with no event, if the schema has `codes`
    rows: dict[str, int] = field(default_factory=dict)  # by site, in order; without sites, under ""
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # by site, and then by reason
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    census: Census | None = None  # of a survey: this rank's, once all have counted


def apply_rules(tally: Tally, reader: Reader) -> Plan:
    """Each rule adds to the plan, or to the faults. A fault ends only its own rule, so that all are told at once."""
    roles = reader.roles
    options = replace(roles.options, missing_value=reader.spelling.missing_values)
    plan = Plan(Schema((), options), notes=list(tally.notes))
    for path in sorted(path for path, encoding in tally.encodings if encoding != "utf-8"):
        plan.notes.append(f"{path.name} was read as Windows-1252. If its letters look wrong, give --encoding.")
    if reader.spelling.mark == "," and not options.decimal:
        plan.notes.append("Commas in numbers are read as decimal marks.")
    numeric = {name for name in roles.covariates if _is_numeric(name, tally, roles)}
    faults = [*line_faults(tally), *cell_faults(tally, reader, numeric)]

    terms = []
    for at, name in enumerate(roles.covariates):
        try:
            if name in numeric:
                terms.append(_numeric_term(name, tally, roles, plan))
            else:
                fitted = roles.model.terms[at] if roles.model else None
                terms.append(_categorical_term(name, fitted, tally, roles, plan))
        except InputError as fault:
            faults.append(fault)
    with _noting(faults):
        plan.schema = replace(plan.schema, terms=tuple(terms))
    for rule in (_count_rows, _code_strata, _settle_time, _code_events):
        with _noting(faults):
            rule(tally, reader, plan)
    lopsided = _lopsided(tally, roles, plan)
    faults += lopsided.values()
    if not options.drop_missing:
        faults += missing_cells(tally, roles, numeric, lopsided)
    if tally.stopped or not plan.rows:  # what more rows might cure is then beside the point
        faults = [fault for fault in faults if not isinstance(fault, TooEarly)] or faults
    if tally.stopped:
        last = faults.pop() if faults else f"A column of labels has more than {MAX_LEVELS:,} values."
        faults.append(InputError(f"{last} The reading stopped after {counted(tally.count, 'row')}."))
    refuse_all(roles.source, faults)
    return plan


def _lopsided(tally: Tally, roles: Roles, plan: Plan) -> dict[str, InputError]:
    """By column, the faults of those whose missing cells go with the outcome. Only a whole table can show that."""
    if tally.stopped:
        return {}
    faults = dict(lopsided_losses(tally, roles, plan.events))
    if plan.events and plan.schema.causes:  # what only the dead have, whatever they died of
        ended = besides(tally.event_labels, plan.schema.censored)
        faults = dict(lopsided_losses(tally, roles, ended)) | faults
    return faults


@contextmanager
def _noting(faults: list[InputError]) -> Iterator[None]:
    try:
        yield
    except InputError as fault:
        faults.append(fault)


def _is_numeric(name: str, tally: Tally, roles: Roles) -> bool:
    """A column of numbers with a stray word is still one of numbers, and so is refused: it never turns categorical."""
    if name in roles.categorical or roles.model:
        return name not in roles.categorical
    if (name, "category") in tally.traits:
        return False
    words = tally.labels.get(name, ())
    if name in roles.options.strata and not roles.many_strata:  # read as labels, though a formula may use it too
        return all(isinstance(meaning(word), float) for word in words)
    if (name, "numbers") in tally.traits or (name, "doubt") in tally.sightings:
        return True
    if not words:  # in the rows that are kept, which may be none
        return (name, "word") not in tally.sightings
    return any(NUMBERLIKE.fullmatch(word) and not BAND.fullmatch(word) for word in words)


def _numeric_term(name: str, tally: Tally, roles: Roles, plan: Plan) -> Term:
    if name in roles.options.missing_level:
        raise InputError(
            f"{option('missing_level')} is for categorical columns, and {name!r} holds numbers. "
            f"Give {option('categorical')} too if they are labels."
        )
    if (named := tally.sightings.get((name, "named"))) and not roles.model:
        plan.notes.append(f"Column {name!r} is read as numbers, with a label such as {named.text!r} as its code.")
    return Term(name)


def _categorical_term(name: str, fitted: Term | None, tally: Tally, roles: Roles, plan: Plan) -> Term:
    counts = tally.labels.get(name, Counter())
    if fitted and fitted.levels:
        plan.levels[name] = level_positions(name, counts, fitted.levels)
        return fitted
    confirmed = name in roles.categorical or (name, "category") in tally.traits
    _require_levels(name, counts, confirmed)
    if len(set(merged(counts).values())) < 2 and (name, "gaps") in tally.traits:
        counts = counts + Counter([MISSING_LEVEL])  # a single level has no column in which to store a NaN
    level_of = merged(counts)
    levels = in_order(level_of.values(), tally.orders.get(name, ()))
    if not confirmed:
        _require_plausible(name, levels, sum(rows for (_, fate), rows in tally.fates.items() if fate == KEPT))
    if (baseline := roles.options.baselines.get(name)) is not None:
        if not (chosen := with_baseline(levels, baseline)):
            raise TooEarly(f"The baseline {name}={baseline} names no level in use. The column has {listed(levels)}.")
        levels = chosen
    position = {level: at for at, level in enumerate(levels)}
    plan.levels[name] = {label: position[level] for label, level in level_of.items()}
    plan.notes += _merging_note(name, level_of)
    return Term(name, tuple(levels))


def _require_levels(name: str, counts: Counter[str], confirmed: bool) -> None:
    labels = [label for label in counts if label != MISSING_LEVEL][:MAX_LEVELS]
    if not confirmed and labels and all(map(dates.interpretations, labels)):
        raise InputError(
            f"Column {name!r} holds dates. Turn them into numbers, such as years, leave it out{using('exclude')}, "
            f"or give {option('categorical')} if each date is a level."
        )
    if len(counts) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has more than {MAX_LEVELS:,} different values, too many for a categorical covariate. "
            f"{_as_identifier()} it out{using('exclude')}."
        )


def _require_plausible(name: str, levels: list[str], rows: int) -> None:
    """Unless the user says that the column is categorical."""
    if len(levels) > min(MAX_UNASKED_LEVELS, max(2, rows / 2)):
        raise TooEarly(
            f"Column {name!r} has {len(levels):,} different values in {rows:,} rows, like an identifier. "
            f"{_as_identifier()} it out{using('exclude')}, or confirm it with {option('categorical')}."
        )
    spellings = Counter(level.casefold() for level in levels)
    if alike := [level for level in levels if spellings[level.casefold()] > 1]:
        raise InputError(
            f"Column {name!r} has levels that differ only in letter case: {listed(alike)}. "
            f"Correct the table, or confirm that they differ with {option('categorical')}."
        )


def _as_identifier() -> str:
    return f"Give it as {option('id')}, or leave" if offered("id") else "Leave"


def _merging_note(name: str, level_of: dict[str, str]) -> list[str]:
    others = [f"{label!r} as {level!r}" for label, level in level_of.items() if label != level]
    shown = ", ".join([*others[:5], "..."] if len(others) > 5 else others)
    return [f"In {name!r}, other spellings are read alike: {shown}."] if others else []


def _count_rows(tally: Tally, reader: Reader, plan: Plan) -> None:
    """Rows that are left out, and are of no site that remains, count with the first."""
    source = reader.roles.source
    column = reader.roles.site
    sites = in_order(site for site, fate in tally.fates if fate == KEPT)
    if len(sites) > MAX_LEVELS:
        raise InputError(f"Column {column!r} has more than {MAX_LEVELS:,} values, which is the limit on sites.")
    if len({site.casefold() for site in sites}) < len(sites):
        raise InputError(f"Column {column!r} has sites that differ only in letter case: {listed(sites)}.")
    plan.rows = {site: tally.fates[site, KEPT] for site in sites}
    plan.left_out = {site: Counter() for site in sites or [""]}
    first = next(iter(plan.left_out.values()))
    for site, fate in sorted(tally.fates, key=itemgetter(1)):  # in the order of the reasons
        if fate != KEPT:
            plan.left_out.get(site, first)[reader.reasons[fate]] += tally.fates[site, fate]
    if not sites:
        why = "; ".join(f"{counted(rows, 'row')} {reason}" for reason, rows in first.items())
        raise TooEarly(f"No rows of {source} are left: {why}." if why else f"{source} has no rows.")


def _code_strata(tally: Tally, reader: Reader, plan: Plan) -> None:
    if reader.roles.many_strata:
        plan.schema = replace(plan.schema, many_strata=True)
        return
    counts = {tuple(label.split(JOINER)): rows for label, rows in tally.labels.get(STRATA, Counter()).items()}
    strata, position = merged_strata(counts)
    plan.schema = replace(plan.schema, strata=strata or None)
    plan.strata = {JOINER.join(stratum): at for stratum, at in position.items()}
    for name in reader.roles.options.strata:
        labels = tally.labels.get(name, Counter())
        plan.notes += _merging_note(name, merged(labels, are_codes(labels)))


def _settle_time(tally: Tally, reader: Reader, plan: Plan) -> None:
    roles = reader.roles
    options = plan.schema.options
    durations = [name for name in roles.read_as if (name, "duration") in tally.traits]
    if roles.model and (durations or roles.start) and not (roles.model.options.known_unit or options.time_unit):
        raise InputError(
            f"Say with {option('time_unit')} what unit of time the model was fitted in. If it is none of those, "
            "store the times as plain numbers in that unit."
        )
    if options.time_unit and not (durations or roles.start or roles.model):
        raise InputError(
            f"{option('time_unit')} goes with {option('start_date')} and {option('end_date')}, or with durations."
        )
    unit = options.time_unit or "days"
    if roles.start and roles.outcomes:
        plan.notes.append(f"Time is in {unit} from {roles.start} to {options.end_date}.")
    if roles.last_seen:
        plan.notes.append(f"Where {roles.end} is empty, the follow-up ends at {roles.last_seen}.")
    if roles.idle_entry:
        plan.notes.append(idle_entry_note(roles.idle_entry))
    if options.entry == "_t0" and roles.outcomes:
        plan.notes.append("Rows enter at _t0, as in Stata.")
    if durations:
        plan.notes.append(f"The durations in {listed(durations)} are in {unit}.")
        plan.schema = replace(plan.schema, options=replace(options, time_unit=unit))
    if options.min_time and (raised := tally.sightings.get((WHOLE_ROW, "raised"))):
        plan.notes.append(raised_note(raised.count, options.min_time, " of the whole table" if roles.site else ""))


def _code_events(tally: Tally, reader: Reader, plan: Plan) -> None:
    name = reader.roles.event
    if reader.roles.outcomes and not name:
        own_time = f" with its own {reader.roles.end}" if reader.roles.last_seen else ""
        plan.notes.append(f"Every row{own_time} is an event.")
    if name and tally.labels.get(name):
        coding = event_coding(name, tally, replace(reader.roles, options=plan.schema.options))
        plan.events = dict.fromkeys(coding.events, 1)
        plan.schema = replace(plan.schema, options=coding.options)
        _code_causes(coding.others, tally.labels[name], plan)
        plan.notes.append(plan.schema.event_note(coding.options.event_value or coding.events[:1] or ["1"]))
        plan.warnings += coding.warnings


def _code_causes(codes: list[str], counts: Counter[str], plan: Plan) -> None:
    """As this table alone shows them. Other sites, or a model, have their say when the rows are loaded."""
    position = {meaning(code): at for at, code in enumerate(codes)}
    plan.codes = {label: position[meaning(label)] for label in counts if meaning(label) in position}
    censored = censoring(codes, plan.schema.options.censored_value)
    rows = dict.fromkeys([] if censored is None else besides(codes, censored), 0)
    for label, at in plan.codes.items():
        if codes[at] in rows:
            rows[codes[at]] += counts[label]
    plan.schema = plan.schema.with_codes(codes, censored, named_causes(rows))
